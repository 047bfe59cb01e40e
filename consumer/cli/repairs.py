"""The commands that repair a campaign's counts: `exclude`, `merge`, `reset` and `delete`."""

import time

import click
from msgspec.structs import replace

from consumer.cli.edits import NAME, TIME_HELP, existing_record, made_live, parse_span
from consumer.cli.options import settings_options
from consumer.cli.previews import Mode, approved, mode_options, previews_of, report
from consumer.errors import InputError
from consumer.ledger.rows import Rows
from consumer.records import Record, Reset
from consumer.repairs import excluding, merging, no_such_ad
from consumer.settings import Settings
from consumer.store import Store, resets
from consumer.terminal import note
from consumer.times import format_s, format_span
from consumer.views.ad_index import AdIndex
from consumer.views.reader import Reader
from consumer.views.spans import Span, covering, undated_left_out


@click.command()
@click.argument("campaign", type=NAME)
@click.option("--since", metavar="TIME", help=f"{TIME_HELP}.  [default: the beginning]")
@click.option("--until", metavar="TIME", help="The first moment to keep.  [default: now]")
@click.option("--ad", "ads", type=NAME, multiple=True, help="Only this ad. May be repeated.")
@mode_options
@settings_options
def exclude(
    settings: Settings,
    campaign: str,
    since: str | None,
    until: str | None,
    ads: tuple[str, ...],
    mode: Mode,
) -> None:
    """Leave out the impressions of a span of time, with their clicks."""
    if since is None and until is None:
        raise InputError("say what to exclude with --since, --until or both")
    asked, store = parse_span(since, until), Store(settings)
    record = existing_record(store, campaign)
    names, rows, _ = Reader(store).history(campaign, record)
    known = AdIndex(record, names, set()).row_of.keys() | record.merges.keys()
    for ad in sorted(set(ads) - known):
        raise no_such_ad(ad)
    span = covering(rows, asked, int(time.time()))

    def edit(record: Record) -> Record:
        return made_live(excluding(record, *span, ads))

    previews = previews_of(store, {campaign: edit})
    _note_reach(asked, span, rows)
    if approved(mode, previews, f"Exclude these counts of {campaign!r}?"):
        if (wider := covering(rows, asked, int(time.time()))) != span:
            # Periods grew while the question waited for its answer.
            span = wider
            previews = previews_of(store, {campaign: edit})
            _note_reach(asked, span, rows)
        store.catalog.change(campaign, edit, "campaigns exclude")
    report(mode, "excluded", [campaign], previews)


@click.command()
@click.argument("campaign", type=NAME)
@click.argument("name", type=NAME, metavar="FROM")
@click.argument("into", type=NAME)
@mode_options
@settings_options
def merge(settings: Settings, campaign: str, name: str, into: str, mode: Mode) -> None:
    """Count the events of FROM for INTO, past and future. FROM leaves the campaign's list."""
    store = Store(settings)
    existing_record(store, campaign)
    counts = Reader(store, lift=False).counts(campaign).by_ad()
    seen = {ad: impressions for ad, (impressions, _) in counts.items()}

    def edit(record: Record) -> Record:
        return made_live(merging(record, name, into, seen))

    previews = previews_of(store, {campaign: edit})
    if approved(mode, previews, f"Merge {name!r} into {into!r}?"):
        store.catalog.change(campaign, edit, "ads merge")
    report(mode, "merged", [campaign], previews)


@click.command()
@click.argument("campaign", type=NAME)
@mode_options
@settings_options
def reset(settings: Settings, campaign: str, mode: Mode) -> None:
    """Start a campaign's counts afresh. Its ads and rules stay. It can be undone for a week."""
    _reset(Store(settings), campaign, mode, unlist=False)


@click.command()
@click.argument("campaign", type=NAME)
@mode_options
@settings_options
def delete(settings: Settings, campaign: str, mode: Mode) -> None:
    """Remove a campaign with its ads, rules, repairs and counts. It can be undone for a week."""
    _reset(Store(settings), campaign, mode, unlist=True)


def _reset(store: Store, name: str, mode: Mode, *, unlist: bool) -> None:
    def foreseen(record: Record) -> Record:
        new = Reset(max(int(time.time() * 1000), record.reset_ms + 1))
        record = replace(record, resets=(*record.resets, new))
        return resets.unlisted(record) if unlist else record

    existing_record(store, name)
    previews = previews_of(store, {name: foreseen})
    if approved(mode, previews, f"Delete {name!r}?" if unlist else f"Drop the counts of {name!r}?"):
        resets.reset(store, name, unlist=unlist)
    report(mode, "deleted" if unlist else "reset", [name], previews)


def _note_reach(asked: Span, span: Span, rows: Rows) -> None:
    """Say where an exclusion does more or less than its flags suggest."""
    if span != asked:
        note(f"widened to whole periods: {format_span(*span)}")
    if span.until_s > time.time() + 1:
        note(f"impressions that are still to come are left out too, until {format_s(span.until_s)}")
    if at_s := undated_left_out(rows, span):
        at = format_s(at_s + 1)
        note(f"undated counts from before the upgrade stay; `--until {at}` alone excludes them")
