"""The flags that give a campaign's rules, for `campaigns set` and `adlever-sim evaluate`."""

from collections.abc import Callable, Mapping
from typing import Any

import click
import msgspec
from msgspec.structs import asdict

from consumer.campaigns import GOALS, Campaign, Prior, Rules
from consumer.errors import InputError


class _Share(click.FloatRange):
    name = "share"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return super().convert(value, param, ctx)
        except click.BadParameter:
            self.fail(f"{value!r} is not a share from 0 to 1, like 0.05 for 5%", param, ctx)


_NONE = {"none", "off", "0"}
_SHARE = _Share(0, 1)
_OPTIONS = [
    click.option("--goal", type=click.Choice(GOALS), help="What to earn the most of."),
    click.option("--prior", metavar="ALPHA,BETA", help="A Beta prior of your own, or none."),
    click.option(
        "--half-life", metavar="TIME", help="How fast evidence fades, such as 7d, or none."
    ),
    click.option("--floor", type=_SHARE, help="The least share for each ad, such as 0.01."),
    click.option("--unproven-cap", type=_SHARE, help="The most share for unproven ads together."),
    click.option("--holdout", type=_SHARE, help="The share served uniformly, to measure lift."),
    click.option(
        "--features", metavar="KEY,...", help="What to learn by, such as device,country, or none."
    ),
]


def rule_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add a flag for each rule but the policy. Pass their values to `parse_changes`."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def parse_changes(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the value of each rule whose flag was given."""
    changes = {rule: value for rule, value in flags.items() if value is not None}
    if "prior" in changes:
        changes["prior"] = parse_prior(changes["prior"])
    if changes.get("half_life", "").lower() in _NONE:
        changes["half_life"] = None
    if (features := changes.get("features")) is not None:
        if "=" in features:
            raise InputError(f"--features takes names, such as device,country, not {features!r}")
        cleared = features.lower() in {"none", ""}
        changes["features"] = () if cleared else tuple(map(str.strip, features.split(",")))
    return changes


def changed(rules: Rules, changes: Mapping[str, Any]) -> Rules:
    """Raises InputError if a rule is out of bounds."""
    return Campaign(Rules(**{**asdict(rules), **changes})).checked().rules


def parse_prior(text: str) -> Prior | None:
    if text.lower() in _NONE:
        return None
    try:
        alpha, beta = map(float, text.split(","))
        return msgspec.convert({"alpha": alpha, "beta": beta}, Prior)
    except ValueError:
        raise InputError(f"--prior: {text!r} is not two numbers from 0.01 up, like 2,98") from None
