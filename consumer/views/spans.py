"""A campaign's counts over a span of time, by period and ad, with its repairs applied."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.ledger import periods
from consumer.ledger.history import History
from consumer.ledger.names import ad_and_group
from consumer.ledger.orders import Orders
from consumer.ledger.periods import LENGTHS_S, Resolution
from consumer.ledger.rows import Integers, Rows, concatenate, firsts_of
from consumer.views.ad_index import AdIndex
from consumer.views.sums import excluded

_ROWS_A_STEP = 50_000
"""Small steps reuse their memory, which is faster than asking the system for more."""


class Span(NamedTuple):
    since_s: int | None
    until_s: int


class Period(NamedTuple):
    resolution: Resolution
    since_s: int | None
    until_s: int
    """Both ends are within the span. An undated period has no beginning."""
    rows: slice


def covering(rows: Rows, span: Span, now_s: int) -> Span:
    """Widen a span until it splits no period: none that is stored, and none that soon will be."""
    since_s, until_s = periods.widened(*span, now_s)
    # Widening goes by age alone, and so knows nothing of years.
    years = rows.where(rows.resolution == Resolution.YEAR)
    ends_s = periods.ends_s(years)
    starts_s = ends_s - LENGTHS_S[Resolution.YEAR]
    if since_s is not None:
        since_s = int(starts_s[ends_s > since_s].min(initial=since_s))
    return Span(since_s, int(ends_s[starts_s < until_s].max(initial=until_s)))


def undated_left_out(rows: Rows, span: Span) -> int | None:
    """When undated counts were stored, if the span leaves them out but may overlap them."""
    undated = rows.where(rows.resolution == Resolution.UNDATED)
    missed = ~periods.within(undated, *span) & (undated.start_s > (span.since_s or 0))
    return int(undated.start_s[missed].max()) if missed.any() else None


def rows_by_ad(history: History, index: AdIndex, span: Span, least: Resolution) -> Rows:
    """The span's rows after repairs, in periods no shorter than `least`.

    Their `tally` is the ad's place in `index.ads`, which must know every name of the history.
    """
    places, parts = _places(history, index), []
    for first in range(0, history.rows.size, _ROWS_A_STEP):
        rows = history.rows.where(slice(first, first + _ROWS_A_STEP))
        left_out = excluded(history.names, rows, index.record.exclusions)
        rows = rows.where(periods.within(rows, *span) & ~left_out)
        rows = rows._replace(tally=places[rows.tally])
        parts.append(_lengthened(rows, np.maximum(rows.resolution, least)).summed())
    return concatenate(parts)


def totals_by_tally(history: History, index: AdIndex, span: Span) -> NDArray[np.float64]:
    """The span's impressions and clicks after repairs, with a column for each name."""
    left_out = excluded(history.names, history.rows, index.record.exclusions)
    rows = history.rows.where(periods.within(history.rows, *span) & ~left_out)
    return rows.by_tally(len(history.names))


def orders_within(history: History, index: AdIndex, span: Span) -> Orders:
    """The span's orders after repairs. Their `tally` is still a place in `history.names`."""
    rows = history.orders.as_rows()
    left_out = excluded(history.names, rows, index.record.exclusions)
    return history.orders.where(periods.within(rows, *span) & ~left_out)


def sales_by_ad(history: History, index: AdIndex, span: Span) -> tuple[Integers, Integers]:
    """The span's conversions and their value, in the order of `index.ads`."""
    orders = orders_within(history, index, span)
    return orders.totals(_places(history, index)[orders.tally], len(index.ads))


def by_period_with_sales(
    rows: Rows, history: History, index: AdIndex, span: Span, least: Resolution
) -> tuple[Rows, list[Period], tuple[Integers, Integers]]:
    """As `by_period`, and the conversions and the value of each row.

    An order may have been rolled up before its impression, so the periods are found for both.
    """
    sold = rows_by_ad(History(history.names, history.orders.as_rows()), index, span, least)
    parts = rows._replace(tally=2 * rows.tally), sold._replace(tally=2 * sold.tally + 1)
    both, found = by_period(concatenate(parts), span)
    ads, is_sale = np.divmod(both.tally, 2)
    firsts = firsts_of((both.start_s << 3 | both.resolution) << 24 | ads)
    impressions, clicks, conversions, value = (
        np.add.reduceat(column * own, firsts)
        for own in (1 - is_sale, is_sale)
        for column in both.sums
    )
    edges = [*firsts.searchsorted([each.rows.start for each in found]).tolist(), len(firsts)]
    found = [each._replace(rows=slice(*edges[at : at + 2])) for at, each in enumerate(found)]
    rows = both.where(firsts)._replace(tally=ads[firsts], impressions=impressions, clicks=clicks)
    return rows, found, (conversions, value)


def by_period(rows: Rows, span: Span) -> tuple[Rows, list[Period]]:
    """Sum what `rows_by_ad` gives into periods that do not overlap, oldest first."""
    undated = rows.resolution == Resolution.UNDATED
    undated_s = int(rows.start_s[undated].max(initial=0))
    rows = _lengthened(rows, _longest_around(rows))
    rows.start_s[undated] = 0
    rows = rows.summed()
    changes = np.diff(rows.start_s << 3 | rows.resolution, prepend=-1)
    edges = [*np.flatnonzero(changes).tolist(), rows.size]
    found = []
    for own in map(slice, edges, edges[1:]):
        start_s, kind = int(rows.start_s[own.start]), Resolution(rows.resolution[own.start])
        if kind == Resolution.UNDATED:
            found.append(Period(kind, None, undated_s, own))
        else:
            until_s = min(start_s + int(LENGTHS_S[kind]), span.until_s)
            found.append(Period(kind, max(start_s, span.since_s or 0), until_s, own))
    return rows, found


def _places(history: History, index: AdIndex) -> Integers:
    return np.array([index.row_of[ad_and_group(name)[0]] for name in history.names], np.int64)


def _longest_around(rows: Rows) -> Integers:
    """Rows roll up at different moments, so a stored day takes in the hours that lie in it."""
    resolution = rows.resolution.copy()
    for longer in (Resolution.DAY, Resolution.YEAR):
        if (shorter := resolution < longer).any() and (stored := resolution == longer).any():
            numbers = rows.start_s // LENGTHS_S[longer]
            resolution[shorter & np.isin(numbers, numbers[stored])] = longer
    return resolution


def _lengthened(rows: Rows, resolution: Integers) -> Rows:
    start_s = rows.start_s - rows.start_s % LENGTHS_S[resolution]
    return rows._replace(start_s=start_s, resolution=resolution)
