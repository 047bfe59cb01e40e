from contextlib import suppress
from typing import Any

import click
import msgspec

from consumer import limits
from consumer.campaigns import DEFAULT_CAMPAIGN
from consumer.cli.edits import NAME
from consumer.cli.options import settings_options
from consumer.client import Client
from consumer.client.call import Options, make_request
from consumer.errors import AdleverError
from consumer.settings import Settings
from consumer.store import Store
from consumer.terminal import json_option, note, print_json, print_table


def _parse_context(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    context: dict[str, Any] = {}
    for text in given:
        key, equals, value = text.partition("=")
        if text.lstrip().startswith("{"):
            try:
                context |= msgspec.json.decode(text)
            except (ValueError, RecursionError) as error:
                raise click.BadParameter(str(error)) from None
        elif key.strip() and equals:
            context[key.strip()] = value
        else:
            raise click.BadParameter(f"{text[:80]!r} is neither KEY=VALUE nor a JSON object")
    return context


def _note_skipped(settings: Settings, campaign: str, context: dict[str, Any]) -> None:
    with suppress(AdleverError):  # A user who may only select cannot read the campaign.
        features = Store(settings, timeout_s=1).catalog.record(campaign).campaign.rules.features
        if skipped := [key for key in context if key not in features]:
            listed = f"the features {', '.join(features)}" if features else "no features"
            note(f"skipped {', '.join(map(repr, skipped))}: campaign {campaign!r} has {listed}")


@click.command()
@click.argument("campaign", type=NAME, default=DEFAULT_CAMPAIGN)
@click.option("--count", type=click.IntRange(1, limits.COUNT), default=1, help="Slots to fill.")
@click.option(
    "--ad", "ads", type=NAME, metavar="AD", multiple=True, help="Choose only among these."
)
@click.option("--exclude", type=NAME, metavar="AD", multiple=True, help="Never choose these.")
@click.option("--user", help="The visitor, for the holdout and a sticky campaign.")
@click.option(
    "--context",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_parse_context,
    help="A fact about the visitor, such as device=phone. Or a JSON object of them.",
)
@click.option("--timeout", type=click.FloatRange(0, 3600), default=2.0, help="In seconds.")
@json_option
@settings_options
def select(
    settings: Settings,
    campaign: str,
    count: int,
    ads: tuple[str, ...],
    exclude: tuple[str, ...],
    user: str | None,
    context: dict[str, Any],
    timeout: float,
    as_json: bool,
) -> None:
    """Ask a worker which ad of CAMPAIGN to show. Nothing is counted until an impression is sent."""
    options = Options(ads=ads or None, exclude=exclude, user=user, context=context or None)
    request = make_request(campaign, count, options)
    with Client(settings) as client:
        call = client.call(request, timeout)
    if as_json and call.reply:
        print_json(call.reply)
    if not (call.reply and call.reply.selections):
        raise call.error()
    if context:
        _note_skipped(settings, campaign, context)
    if not as_json:
        rows = [[each.ad, each.id, f"{each.probability:.4f}"] for each in call.reply.selections]
        print_table(["ad", "id", "probability"], rows, text=2)
