"""A campaign's figures before and after a repair."""

import time
from dataclasses import replace

from consumer.ledger.history import History
from consumer.ledger.rows import NO_ROWS
from consumer.policies.holds import Hold
from consumer.records import Record
from consumer.store import Store
from consumer.terminal import print_table, say
from consumer.views import sold
from consumer.views.counts import Counts
from consumer.views.past import Past
from consumer.views.reader import Reader
from consumer.views.sold import Sold
from consumer.views.standings import standings
from consumer.views.sums import NO_SUMS, Lens, Sums

_ADS_SHOWN = 20


class AdFigures(Sold):
    impressions: int
    clicks: int
    share: float | None = None


class Figures(Sold):
    impressions: int
    clicks: int
    ads: dict[str, AdFigures]


def figures_under(
    store: Store, name: str, before: Record, after: Record
) -> tuple[Figures, Figures]:
    """Where it can, it reads the ledger once for both, so that new events are no difference."""
    reader, holds = Reader(store), store.reviews.holds([name]).get(name, {})
    history = reader.history(name, before)
    layout, live = store.layout(), NO_SUMS
    sells = bool(history.orders.length or (layout and layout.conversions_topic))
    if before.campaign.rules.weighs_time or after.campaign.rules.weighs_time:
        live = Reader(store, lift=False, past=True).sums({name: before})[name]
    figures = _figures(history, live, before, holds, sells=sells)
    if after.reset_ms > before.reset_ms:
        history, holds = History([], NO_ROWS), {}
    elif after.reset_ms < before.reset_ms:
        history = reader.history(name, after)
    return figures, _figures(history, live, after, holds, sells=sells)


def print_figures(before: Figures, after: Figures) -> None:
    """The ads that change most, and the totals."""
    titles = sold.cells(before)
    none = AdFigures(0, 0, **(sold.ZERO if titles else {}))
    pairs = {
        ad: (before.ads.get(ad, none), after.ads.get(ad, none)) for ad in before.ads | after.ads
    }
    changed = [ad for ad, (old, new) in pairs.items() if _cells(old) != _cells(new)]
    changed.sort(key=lambda ad: -abs(pairs[ad][0].impressions - pairs[ad][1].impressions))
    totals = (
        AdFigures(each.impressions, each.clicks, **sold.total([each])) for each in (before, after)
    )
    rows = [*(_row(ad, *pairs[ad]) for ad in changed[:_ADS_SHOWN]), _row("(all ads)", *totals)]
    print_table(["ad", "impressions", "clicks", "rate", *titles, "share"], rows)
    if (more := len(changed) - _ADS_SHOWN) > 0:
        say(f"{more:,} more ads change, which --json lists")


def percent(value: float | None, spec: str = ".2%", absent: str = "-") -> str:
    return absent if value is None else format(value, spec)


def rate_of(impressions: int, clicks: int) -> float | None:
    return clicks / impressions if impressions else None


def _figures(
    history: History, live: Sums, record: Record, holds: dict[str, Hold], *, sells: bool
) -> Figures:
    """`live` gives only the delays, and how far events are read."""
    now_s, lens = time.time(), Lens.of(record, lift=False)
    sums = lens.add_up(history.names, history.rows, now_s)
    sums = replace(sums, orders=lens.included_orders(history.names, history.orders))
    if history.names and record.campaign.rules.weighs_time:
        parts = [(0, lens.dated(history.names, history.rows, now_s))]
        sums = replace(
            sums,
            past=live.past._replace(parts=parts) if live.past else Past(parts, [], now_s),
            order_delays=live.order_delays,
            orders_read_until_s=live.orders_read_until_s,
            order_window_s=live.order_window_s,
        )
    counts = Counts(record, sums, now_s, holds=holds)
    lines = [AdFigures(each.impressions, each.clicks, each.share) for each in standings(counts)]
    lines = sold.with_sales(lines, (counts.conversions, counts.value) if sells else None)
    ads, sales = dict(zip(counts.index.ads, lines, strict=True)), sold.total(lines) or sold.ZERO
    totals = int(counts.impressions.sum()), int(counts.clicks.sum())
    return Figures(*totals, ads, **(sales if sells else {}))


def _row(ad: str, before: AdFigures, after: AdFigures) -> list[str]:
    pairs = zip(_cells(before), _cells(after), strict=True)
    return [ad, *(old if old == new else f"{old} -> {new}" for old, new in pairs)]


def _cells(each: AdFigures) -> list[str]:
    rate = percent(rate_of(each.impressions, each.clicks))
    counts = f"{each.impressions:,}", f"{each.clicks:,}", rate, *sold.cells(each).values()
    return [*counts, percent(each.share, ".1%")]
