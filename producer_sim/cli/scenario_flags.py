"""From the flags of `evaluate` to the scenario that it plays."""

import math
from collections.abc import Mapping
from typing import Any, BinaryIO

from consumer import durations
from consumer.campaigns import Campaign
from consumer.cli.rule_options import changed
from consumer.errors import InputError
from producer_sim.evaluate.scenario import Scenario

_SLOWEST, _FASTEST = 1e-9, 1e12


def scenario_of(
    changes: Mapping[str, Any], file: BinaryIO | None, name: str | None, pace: str | None
) -> Scenario:
    """`changes` override the rules in the file."""
    if name is not None and file is None:
        raise InputError("--campaign picks from the file of --rules, so give that too")
    name, campaign = _campaign_in(file, name) if file else (None, Campaign())
    priors = {ad: listed.prior for ad, listed in campaign.ads.items() if listed.prior}
    rounds_a_second = None if pace is None else _parse_pace(pace)
    prices = {ad: listed.price for ad, listed in campaign.ads.items() if listed.price}
    # No simulated visitor comes back, so stickiness would change nothing.
    rules = changed(campaign.rules, {**changes, "sticky": False})
    return Scenario(rules, priors, name, rounds_a_second, prices=prices)


def _campaign_in(file: BinaryIO, name: str | None) -> tuple[str, Campaign]:
    from consumer.cli import campaign_file

    listed = {key: each.listed for key, each in campaign_file.read(file).items() if each.listed}
    if not listed:
        raise InputError("--rules: the file lists no campaign")
    if name is None and len(listed) == 1:
        [name] = listed
    if name is None or name not in listed:
        flaw = "several campaigns" if name is None else f"no campaign {name!r}"
        raise InputError(
            f"--rules: the file lists {flaw}; name one with --campaign, "
            f"such as {next(iter(listed))!r}"
        )
    return name, listed[name]


def _parse_pace(text: str) -> float:
    """Return rounds a second."""
    rounds, slash, time = text.partition("/")
    try:
        time_ms = durations.parse_ms(f"1{time}" if time.isalpha() else time) if slash else 1000
        pace = float(rounds) * 1000 / time_ms
    except (ValueError, ZeroDivisionError, InputError):
        pace = math.nan
    if not _SLOWEST <= pace <= _FASTEST:
        raise InputError(f"--pace: {text!r} is not a pace such as 20 (a second) or 50000/1d")
    return pace
