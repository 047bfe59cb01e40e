from datetime import UTC, datetime
from itertools import chain

import click
import structlog

from consumer.cli.options import all_settings_options
from consumer.errors import InputError
from consumer.ingest.accept import accept as accept_things
from consumer.kafka.topics import Topics
from consumer.ledger.orders import UNITS, format_value
from consumer.rebuild import Rebuild, rebuilding
from consumer.rebuild.reconcile import Totals
from consumer.settings import Settings
from consumer.store import Store
from consumer.terminal import json_option, note, print_json, print_table, say

_LOWERED_SHOWN = 10
_new_settings = click.option(
    "--new-settings", is_flag=True, help="Change the store's settings to this command's."
)


@click.group()
def store() -> None:
    """Go on after counting has stopped, or count again. Use the workers' own settings."""


@store.command()
@_new_settings
@json_option
@all_settings_options
def accept(settings: Settings, new_settings: bool, as_json: bool) -> None:
    """Keep the counts, and go on from things as they are.

    This skips records that retention removed, reads a recreated topic from its start, allows an
    evicting maxmemory-policy, and clears the alarm about lost data. With --new-settings it changes
    the windows or the topics. Workers resume by themselves. `adlever doctor` shows what is wrong.
    """
    with Topics(settings) as topics:
        accepted = accept_things(settings, Store(settings), topics, new_settings=new_settings)
    if as_json:
        print_json({"accepted": accepted})
        return
    for line in [f"accepted: {each}" for each in accepted] or ["there was nothing to accept"]:
        say(line)


@store.command()
@click.option("--yes", is_flag=True, help="Do not ask before the new counts replace the old.")
@click.option("--dry-run", is_flag=True, help="Only show what would change.")
@click.option(
    "--allow-lower", is_flag=True, help="Go on even if an ad or an exclusion would lose counts."
)
@_new_settings
@json_option
@all_settings_options
def rebuild(
    settings: Settings,
    yes: bool,
    dry_run: bool,
    allow_lower: bool,
    new_settings: bool,
    as_json: bool,
) -> None:
    """Count Kafka's log again, show what that changes, and then put it in force.

    Workers go on counting and serving meanwhile. Resets and repairs are honoured, and periods that
    Kafka no longer wholly holds keep their counts. With --new-settings it also changes the windows,
    the topics or the number of shards.
    """
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    with (
        Topics(settings) as topics,
        rebuilding(settings, Store(settings), topics, new_settings=new_settings) as job,
    ):
        job.count(note)
        loss = None if allow_lower else _loss(job)
        if not as_json:
            _preview(job)
        if goes_on := not (dry_run or loss):
            if not yes:
                click.confirm(
                    "Put the new counts in force (--yes does not ask)?", abort=True, err=True
                )
            job.switch()
    if as_json:
        print_json(_as_json(job) | {"rebuilding": goes_on})
    elif not loss:
        say("the new counts are in force" if goes_on else "nothing was changed")
    if loss:
        raise InputError(
            f"nothing was changed, because {loss}; check that ADLEVER_FIELDS and the other "
            "settings are the workers', or add --allow-lower"
        )


def _loss(job: Rebuild) -> str | None:
    if job.damaged:
        return f"the stored counts of {job.damaged[0]!r} are damaged, and would be replaced"
    if back := sum(each.unexcluded for each in job.changes):
        return f"{back:,} excluded impressions would get other times, and so count again"
    if not (losses := [each for change in job.changes for each in change.lowered.values()]):
        return None
    total = Totals(*map(sum, zip(*losses, strict=True)))
    return f"{len(losses):,} ad(s) would lose {_in_words(total)}"


def _in_words(loss: Totals) -> str:
    impressions, clicks, conversions, value = _cells(loss)
    if not (loss.conversions or loss.value):
        return f"{impressions} impressions and {clicks} clicks"
    sales = f"{conversions} conversions and {value} of value"
    return f"{impressions} impressions, {clicks} clicks, {sales}"


def _cells(totals: Totals) -> list[str]:
    return [*(f"{count:,}" for count in totals[:-1]), format_value(totals.value)]


def _shown(job: Rebuild) -> tuple[str, ...]:
    """The fields of `Totals` that this store has."""
    return Totals._fields if job.has_conversions else Totals._fields[:2]


def _preview(job: Rebuild) -> None:
    headings = ["campaign", *chain(*((name, "after") for name in _shown(job)))]
    rows = (
        [each.campaign, *chain(*zip(_cells(each.before), _cells(each.after), strict=True))]
        for each in job.changes
    )
    print_table(headings, (row[: len(headings)] for row in rows))
    lowered = [
        (loss, ad, each.campaign) for each in job.changes for ad, loss in each.lowered.items()
    ]
    for loss, ad, campaign in sorted(lowered, reverse=True)[:_LOWERED_SHOWN]:
        say(f"{ad!r} of {campaign!r} would lose {_in_words(loss)}")
    if len(lowered) > _LOWERED_SHOWN:
        say(f"{len(lowered) - _LOWERED_SHOWN:,} more ads would lose counts; --json lists them")
    if until := _kept_until(job):
        say(f"Kafka no longer holds all from before {until}, so those periods keep their counts")
    if job.refused:
        say(f"{job.refused:,} records are invalid or over a limit, and are not counted")


def _as_json(job: Rebuild) -> dict[str, object]:
    def fields(totals: Totals) -> dict[str, float]:
        every = totals._asdict() | {"value": totals.value / UNITS}
        return {name: every[name] for name in _shown(job)}

    campaigns = [
        {"campaign": each.campaign, "before": fields(each.before), "after": fields(each.after)}
        | {"lowered": {ad: fields(loss) for ad, loss in each.lowered.items()}}
        for each in job.changes
    ]
    return {"campaigns": campaigns, "kept_until": _kept_until(job), "refused": job.refused}


def _kept_until(job: Rebuild) -> str | None:
    until = min(datetime.fromtimestamp(job.kept_until_s, UTC), datetime.now(UTC))
    return f"{until:%Y-%m-%dT%H:%M:%SZ}" if job.kept_until_s else None
