"""Reads a campaign's orders from its books and the journal."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from consumer.ledger import delays, orders, periods
from consumer.ledger.orders import Orders
from consumer.records import Exclusion, Record
from consumer.store import Gap
from consumer.store.books import TallySet
from consumer.store.ledger import Ledger
from consumer.views.kept import Kept, Shelf
from consumer.views.sums import Lens, Sums

_KEPT_ROWS = 1_000_000
_ORDERS = Shelf(lambda book: book.order_sizes, Ledger.order_segments)
_UNREPAIRED = Lens((), 0, {}, None)


def orders_since_s(found: Orders, gap: Gap, window_s: float, now_s: float) -> int:
    """Return the start of the first period since which every click could earn orders, or 0 for all.

    Orders from well inside the gap show that a rebuild or a replay has covered it.
    """
    inside_s = gap.end_s - 2 * window_s
    if inside_s <= gap.start_s:
        return 0
    in_gap = found.where((gap.start_s <= found.start_s) & (found.start_s < gap.end_s))
    if (periods.ends_s(in_gap.as_rows()) < inside_s).any():
        return 0
    return periods.widened(None, gap.end_s, int(now_s))[1]


def selling_since_s(found: Orders, gap: Gap, window_s: float, now_s: float) -> int:
    """Return the time from which impressions count in rates of orders, or 0 for all.

    A rebuild covers only as much of the earlier time as Kafka held, which the first order shows.
    """
    if not (gap.end_s and found.length):
        return 0
    first_s = int(found.start_s.min())
    since_s = orders_since_s(found, gap, window_s, now_s)
    return since_s or periods.widened(first_s, first_s, int(now_s))[0] or 0


class _Sources(NamedTuple):
    """All that a campaign's orders are made from."""

    names: list[bytes]
    cuts_s: Sequence[int]
    exclusions: tuple[Exclusion, ...]
    firsts: tuple[int, ...]
    """For each part, the place of its first tally among the names."""
    parts: tuple[Orders, ...]

    def equals(self, other: "_Sources") -> bool:
        return self[:-1] == other[:-1] and all(map(Orders.equals, self.parts, other.parts))

    def joined(self) -> Orders:
        placed = zip(self.firsts, self.parts, strict=True)
        found = orders.concatenate(own._replace(tally=own.tally + at) for at, own in placed)
        lens = _UNREPAIRED._replace(exclusions=self.exclusions)
        return lens.included_orders(self.names, found.settled(self.names, self.cuts_s))


class Sales:
    """It fetches only the segments that it has not seen, and joins them only after a change."""

    def __init__(self) -> None:
        self._kept: Kept[Orders] = Kept(lambda each: each.length, _KEPT_ROWS, _ORDERS)
        self._last: dict[str, tuple[_Sources, Orders]] = {}

    def added_to(
        self,
        sums: Sums,
        campaign: str,
        record: Record,
        sets: Sequence[tuple[Ledger, TallySet]],
    ) -> Sums:
        """Return `sums`, which are of these sets, with their orders."""
        books = [book for _, each in sets for book in each.books if book.order_sizes]
        if not (books or any(len(each.recent_orders.tally) for _, each in sets)):
            return sums
        parts = self._kept.folded(campaign, _UNREPAIRED, sets, lambda _, rows: rows)
        first, by_delay = 0, np.zeros(delays.BUCKETS)
        for _, each in sets:
            parts.append((first, each.dated(each.recent_orders.orders())))
            first, by_delay = first + len(each.names), by_delay + each.recent_orders.by_delay()
        for book in books:
            by_delay += book.order_delays or 0
        firsts, rows = zip(*parts, strict=True)
        sources = _Sources(sums.names, record.cuts_s, record.exclusions, firsts, rows)
        return replace(sums, orders=self._joined(campaign, sources), order_delays=by_delay.clip(0))

    def _joined(self, campaign: str, sources: _Sources) -> Orders:
        if campaign not in self._last or not self._last[campaign][0].equals(sources):
            self._last = {name: own for name, own in self._last.items() if name in self._kept}
            self._last[campaign] = sources, sources.joined()
        return self._last[campaign][1]
