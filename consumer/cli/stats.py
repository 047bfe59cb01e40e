import time
from collections.abc import Callable, Iterable
from typing import Any

import click
from msgspec.structs import asdict, replace

from consumer.campaigns import DEFAULT_CAMPAIGN
from consumer.cli.campaign_file import Repairs
from consumer.cli.differences import describe_exclusion
from consumer.cli.edits import NAME, TIME_HELP, no_such_campaign, not_chosen_by, parse_span
from consumer.cli.figures import percent, rate_of
from consumer.cli.options import settings_options
from consumer.cli.stats_features import (
    PERIODS,
    PREFIX,
    breakdown,
    breakdown_as_json,
    feature_named,
    print_breakdown,
)
from consumer.cli.stats_goal import goal_as_json, print_goal, warn_of_goal, worth_columns
from consumer.cli.stats_lift import lift_as_json, print_lift
from consumer.cli.stats_periods import periods_as_json, print_periods
from consumer.ledger.periods import Resolution
from consumer.ledger.rows import Rows
from consumer.policies.holds import Hold
from consumer.records import Record
from consumer.settings import Settings
from consumer.store import Store
from consumer.terminal import json_option, note, print_json, print_table, say
from consumer.times import format_end, format_s, format_span
from consumer.views import sold, spans
from consumer.views.ad_index import AdIndex
from consumer.views.audience import chooses_by_context, traffic_shares
from consumer.views.counts import Counts
from consumer.views.reader import Reader
from consumer.views.segments import CellIndex
from consumer.views.spans import by_period, covering, rows_by_ad, totals_by_tally, undated_left_out
from consumer.views.standings import Standing, standings

_HEADER = ["ad", "state", "impressions", "clicks", "rate", "95% interval", "best", "share"]
_COUNT_COLUMNS = 5
_LEAST_PENDING_SHOWN, _MUCH_PENDING = 0.01, 0.25
_CHANGES_SHOWN = 10
_WHY_HELD = {
    "silent": "other ads are being tried, to see whether theirs come",
    "overdue": "the campaign's other impressions are coming; its own may be on their way",
    "unseen": "the campaign's other impressions are coming; check the name that it is reported by",
}


@click.command()
@click.argument("campaign", type=NAME, default=DEFAULT_CAMPAIGN)
@click.option("--since", metavar="TIME", help=f"{TIME_HELP}.  [default: the beginning]")
@click.option("--until", metavar="TIME", help="The first moment to leave out.  [default: now]")
@click.option(
    "--by",
    metavar="hour|day|FEATURE",
    help=f"Show each period in UTC, or each value of a feature. {PREFIX}day is a feature so named.",
)
@json_option
@settings_options
def stats(
    settings: Settings,
    campaign: str,
    since: str | None,
    until: str | None,
    by: str | None,
    as_json: bool,
) -> None:
    """Show each ad's counts, its rate, its chance of being the best and its share of traffic.

    With --since, --until or --by, show the counts of a span of time, or who prefers what.
    """
    if by is not None and by not in PERIODS:
        _show_feature(Store(settings), campaign, since, until, by, as_json)
    elif since is None and until is None and by is None:
        _show_standings(Store(settings), campaign, as_json)
    else:
        _show_span(Store(settings), campaign, since, until, by, as_json)


def _show_standings(store: Store, name: str, as_json: bool) -> None:
    counts = _existing(name, Reader(store, past=True).counts(name))
    ads = _standings(store, name, counts)
    warn_of_goal(store, name, counts)
    if as_json:
        print_json(_as_json(name, counts, ads))
        return
    more = worth_columns(counts) | _more_columns(ads)
    rows = ([*_row(each), *(cell(each) for cell in more.values())] for each in ads)
    print_table(*_with_sales([*_HEADER, *more], rows, ads), text=2)
    say(f"{name}: {_totals(ads)}, {counts.record.campaign.rules.policy}")
    if since_s := counts.sums.selling_since_s:
        shown = counts.impressions.sum() - counts.selling.impressions.sum()
        say(f"before conversions were on, until {format_s(since_s)}: {shown:,.0f} impressions")
    if chooses_by_context(counts):
        say("`share` follows the features, and `best` ignores them; --by FEATURE shows each value")
    if counts.record.campaign.rules.sticky:
        say("sticky: a user's impressions are not independent, so intervals may be too narrow")
    print_goal(counts)
    print_lift(counts)
    _print_repairs(counts.record)
    _print_times(counts, ads)
    for each in ads:
        if each.held:
            say(f"{each.ad!r} {_held(each.held)}")


def _show_span(
    store: Store, name: str, since: str | None, until: str | None, by: str | None, as_json: bool
) -> None:
    record, reader = store.catalog.record(name), Reader(store, lift=as_json, past=as_json)
    history = reader.history(name, record)
    # Read second, so that it knows every ad that the history has.
    counts = _existing(name, reader.counts_under({name: record})[name])
    asked = parse_span(since, until)
    span = covering(history.rows, asked, int(time.time()))
    least = Resolution[(by or "year").upper()]
    rows, periods, sales = rows_by_ad(history, counts.index, span, least), None, None
    ads = _counted_in(rows, _standings(store, name, counts))
    if counts.sales:
        ads = sold.with_sales(ads, spans.sales_by_ad(history, counts.index, span))
    if by and counts.sales:
        rows, periods, sales = spans.by_period_with_sales(rows, history, counts.index, span, least)
    elif by:
        rows, periods = by_period(rows, span)
    if by in record.campaign.rules.features:
        note(f"these are periods; `--by {PREFIX}{by}` shows the feature of that name")
    if as_json:
        shown = {"since": format_end(span.since_s), "until": format_s(span.until_s), "by": by}
        listed = (
            None if periods is None else periods_as_json(rows, periods, counts.index.ads, sales)
        )
        print_json(_as_json(name, counts, ads) | shown | {"periods": listed})
        return
    if periods:
        print_periods(rows, periods, counts.index.ads, sales)
        say("")
    lines = (_row(each)[:_COUNT_COLUMNS] for each in ads)
    print_table(*_with_sales(_HEADER[:_COUNT_COLUMNS], lines, ads), text=2)
    widened = " (widened to whole periods)" if span != asked else ""
    say(f"{name} {format_span(*span)}{widened}: {_totals(ads)}")
    _print_undated(undated_left_out(history.rows, span))
    _print_repairs(record)


def _show_feature(
    store: Store, name: str, since: str | None, until: str | None, by: str, as_json: bool
) -> None:
    record, reader = store.catalog.record(name), Reader(store, lift=False)
    counts = _existing(name, reader.counts_under({name: record})[name])
    feature = feature_named(by, name, record.campaign.rules)
    counted, undated_s, when = None, None, ""
    ends: dict[str, str | None] = {"since": None, "until": None}
    if since is not None or until is not None:
        history, asked = reader.history(name, record), parse_span(since, until)
        span = covering(history.rows, asked, int(time.time()))
        index = AdIndex(record, history.names, set())
        orders = spans.orders_within(history, index, span)
        counted = CellIndex(index), totals_by_tally(history, index, span), orders
        undated_s = undated_left_out(history.rows, span)
        ends = {"since": format_end(span.since_s), "until": format_s(span.until_s)}
        when = f" {format_span(*span)}" + (" (widened to whole periods)" if span != asked else "")
    shown = breakdown(store, name, counts, feature, counted)
    if as_json:
        print_json(breakdown_as_json(name, counts, shown) | ends)
        return
    print_breakdown(shown, only_counts=bool(counted))
    totals = f"{shown.impressions:,} impressions, {shown.clicks:,} clicks{sold.in_words([shown])}"
    say(f"{name}{when}: {totals}")
    _print_undated(undated_s)
    _print_repairs(record)
    if advice := not_chosen_by(name, record.campaign.rules):
        say(advice)


def _standings(store: Store, name: str, counts: Counts) -> list[Standing]:
    names = [name] if chooses_by_context(counts) else []
    requested = store.requested.lately(time.time(), names).get(name)
    return sold.with_sales(list(standings(counts, traffic_shares(counts, requested))), counts.sales)


def _existing(name: str, counts: Counts) -> Counts:
    record = counts.record
    if counts.index.ads or record.listed or record.exclusions or record.merges:
        return counts
    raise no_such_campaign(name)


def _counted_in(rows: Rows, ads: list[Standing]) -> list[Standing]:
    """The ads as they stand now, but with the counts of these rows."""
    sums = rows.by_tally(len(ads)).astype(int).tolist()
    return [
        replace(each, impressions=impressions, clicks=clicks, rate=rate_of(impressions, clicks))
        for each, impressions, clicks in zip(ads, *sums, strict=True)
    ]


def _as_json(name: str, counts: Counts, ads: list[Standing]) -> dict[str, Any]:
    impressions, clicks = _sums(ads)
    return (
        {"campaign": name, "rules": asdict(counts.record.campaign.rules)}
        | {"impressions": impressions, "clicks": clicks, **sold.total(ads), "ads": ads}
        | goal_as_json(counts)
        | lift_as_json(counts)
        | {"repairs": Repairs.of(counts.record)}
    )


def _sums(ads: list[Standing]) -> tuple[int, int]:
    return sum(each.impressions for each in ads), sum(each.clicks for each in ads)


def _totals(ads: list[Standing]) -> str:
    impressions, clicks = _sums(ads)
    rate = percent(rate_of(impressions, clicks))
    return f"{impressions:,} impressions, {clicks:,} clicks, rate {rate}{sold.in_words(ads)}"


def _with_sales(
    header: list[str], rows: Iterable[list[str]], ads: list[Standing]
) -> tuple[list[str], list[list[str]]]:
    """Where conversions are counted, they follow the interval of the rate, or else the rate."""
    at = _COUNT_COLUMNS + 1
    titles, cells = sold.cells(ads[0]) if ads else {}, map(sold.cells, ads)
    wider = [[*row[:at], *own.values(), *row[at:]] for row, own in zip(rows, cells, strict=True)]
    return [*header[:at], *titles, *header[at:]], wider


def _row(each: Standing) -> list[str]:
    return [
        each.ad,
        f"{each.state}, held" if each.held else each.state,
        f"{each.impressions:,}",
        f"{each.clicks:,}",
        percent(each.rate),
        f"{each.low:.2%} to {each.high:.2%}",
        percent(each.chance_of_best, ".1%"),
        percent(each.share, ".1%"),
    ]


def _more_columns(ads: list[Standing]) -> dict[str, Callable[[Standing], str]]:
    """Those that have something to show."""
    columns: dict[str, Callable[[Standing], str]] = {}
    if any((each.pending or 0) >= _LEAST_PENDING_SHOWN for each in ads):
        columns["pending"] = lambda each: percent(each.pending, ".0%")
    if any(each.prior for each in ads):
        columns["prior"] = lambda each: str(each.prior or "-")
    return columns


def _print_times(counts: Counts, ads: list[Standing]) -> None:
    policy = counts.record.campaign.rules.policy
    changed = [each for each in ads if each.changed and each.state != "retired"]
    for each in changed[:_CHANGES_SHOWN]:
        since = (
            "it is judged by its counts since" if policy == "adaptive" else "all its counts weigh"
        )
        say(f"{each.ad!r} changed its rate at about {each.changed}; {since}")
    if (more := len(changed) - _CHANGES_SHOWN) > 0:
        say(f"{more:,} more ads changed, which --json lists")
    if policy in ("thompson", "ucb") and counts.fit:
        pending = counts.fit.pending[counts.index.active].max(initial=0)
        if changed or pending >= _MUCH_PENDING:
            say(
                f"{policy} never forgets, and takes a pending click for a miss; "
                "the policy `adaptive` allows for both"
            )


def _print_undated(at_s: int | None) -> None:
    if at_s:
        say(f"counts from before {format_s(at_s)} have no dates, and are left out")


def _print_repairs(record: Record) -> None:
    if record.resets:
        say(f"reset: {format_s(record.reset_ms // 1000)}")
    for each in record.exclusions:
        say(f"excluded: {describe_exclusion(each)}")
    for name, into in sorted(record.merges.items()):
        say(f"merged: {name!r} into {into!r}")


def _held(hold: Hold) -> str:
    return (
        f"is held to {hold.share:.0%}: its last {hold.selections:,} selections had "
        f"{hold.impressions:,} impressions, and {_WHY_HELD[hold.reason]}"
    )
