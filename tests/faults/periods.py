"""Compares stored periods with the times of the events. It uses none of adlever's rolling up.

A period may have several rows, and lie inside a longer one that has rows of its own. So a period
stands here for all the rows inside it. It may hold no more than happened in it, and one that is
inside no other must hold all of that.
"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from consumer.records import Record
from consumer.views.reader import Reader

MINUTE_S, HOUR_S, DAY_S = 60, 3600, 86_400
LENGTHS_S = [1, MINUTE_S, HOUR_S, DAY_S, 364 * DAY_S]
"""By a row's resolution."""
HOURLY_FOR_S = 14 * DAY_S

Counts = dict[tuple[str, str], tuple[int, int]]
"""Impressions and clicks, by campaign and ad."""


class Span(NamedTuple):
    """A stored row, or events whose time is in this span: one second, unless it is in doubt.

    For orders, the last two fields hold conversions and their value in ten-thousandths.
    """

    campaign: str
    ad: str
    start_s: int
    end_s: int
    impressions: int
    clicks: int


def stored_rows(reader: Reader, campaigns: Iterable[str], *, orders: bool = False) -> list[Span]:
    found = []
    for campaign in campaigns:
        names, rows, sold = reader.history(campaign, Record())
        rows = sold.as_rows() if orders else rows
        ads = [name.split(b"\xff")[1].decode() for name in names]
        columns = rows.tally, rows.start_s, rows.resolution, rows.impressions, rows.clicks
        found += [
            Span(campaign, ads[tally], start_s, start_s + LENGTHS_S[resolution], *sums)
            for tally, start_s, resolution, *sums in np.column_stack(columns).tolist()
        ]
    return found


def totals(spans: Iterable[Span]) -> Counts:
    return {ad: tuple(own[:, 2:].sum(axis=0).tolist()) for ad, own in _by_ad(spans).items()}


def wrong_periods(
    stored: list[Span], events: list[Span], now_s: float, *, orders: bool = False
) -> list[str]:
    """Describe each difference. No fold may have had a later time than `now_s`."""
    found = [] if totals(stored) == totals(events) else ["the rows do not add up to the totals"]
    for row in stored:
        length_s = row.end_s - row.start_s
        if row.start_s % length_s or min(row.impressions, row.clicks) < 0:
            found.append(f"{row} is malformed")
        if length_s > HOUR_S and row.end_s > now_s - HOURLY_FOR_S:
            found.append(f"{row} is longer than an hour, and under 14 days old")
    rows, happened = _by_ad(stored), _by_ad(events)
    for ad in rows.keys() & happened.keys():
        differences = _differences(rows[ad], happened[ad], orders)
        found += [f"{'/'.join(ad)}: {each}" for each in differences]
    return found


def _differences(rows: np.ndarray, events: np.ndarray, orders: bool) -> Iterable[str]:
    held = _held_by_period(rows)
    starts_s, lengths_s = np.array(list(held)).T
    ends_s = starts_s + lengths_s
    most = _sums_up_to(events, 0, ends_s - 1) - _sums_up_to(events, 1, starts_s)
    least = _sums_up_to(events, 1, ends_s) - _sums_up_to(events, 0, starts_s - 1)
    for (period, sums), low, high in zip(held.items(), least, most, strict=True):
        outermost = not any(each in held for each in _around(*period)[1:])
        impossible = sums[1] > sums[0] and not orders
        if (sums > high).any() or (outermost and ((sums < low).any() or impossible)):
            start = datetime.fromtimestamp(period[0], UTC)
            yield f"the {period[1]} s from {start:%F %T} hold {sums}, and the events make {high}"


def _held_by_period(rows: np.ndarray) -> dict[tuple[int, int], np.ndarray]:
    """For the start and length of each period that has a row, the sums of the rows inside it."""
    periods = [(start_s, end_s - start_s) for start_s, end_s in rows[:, :2].tolist()]
    held = {period: np.zeros(2, int) for period in periods}
    for period, sums in zip(periods, rows[:, 2:], strict=True):
        for each in held.keys() & _around(*period):
            held[each] += sums
    return held


def _around(start_s: int, length_s: int) -> list[tuple[int, int]]:
    """A period, and then each longer one that it is in."""
    return [(start_s - start_s % each, each) for each in LENGTHS_S if each >= length_s]


def _sums_up_to(events: np.ndarray, column: int, times_s: np.ndarray) -> np.ndarray:
    """For each time, the sums of the events whose start (column 0) or end (1) is not after it."""
    events = events[events[:, column].argsort()]
    running = np.vstack([[0, 0], events[:, 2:].cumsum(axis=0)])
    return running[events[:, column].searchsorted(times_s, "right")]


def _by_ad(spans: Iterable[Span]) -> dict[tuple[str, str], np.ndarray]:
    grouped = defaultdict(list)
    for span in spans:
        grouped[span[:2]].append(span[2:])
    return {ad: np.array(own) for ad, own in grouped.items()}
