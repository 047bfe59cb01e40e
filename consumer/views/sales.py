"""Reads a campaign's orders from its books and the journal."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from consumer.ledger import delays, orders, periods
from consumer.ledger.orders import Orders
from consumer.records import Record
from consumer.store.books import TallySet
from consumer.store.ledger import Ledger
from consumer.views.kept import Kept, Shelf
from consumer.views.sums import Lens, Sums

_KEPT_ROWS = 1_000_000
_ORDERS = Shelf(lambda book: book.order_sizes, Ledger.order_segments)
_UNREPAIRED = Lens((), 0, {}, None)


def orders_since_s(found: Orders, turned_on_s: int, window_s: float, now_s: float) -> int:
    """Return the start of the first period in which every click could earn orders, or 0 for all.

    Orders that are much older than `turned_on_s` show that a rebuild or a replay has covered the
    time before it.
    """
    if not turned_on_s:
        return 0
    earlier = found.where(found.start_s < turned_on_s).as_rows()
    if (periods.ends_s(earlier) < turned_on_s - 2 * window_s).any():
        return 0
    return periods.widened(None, turned_on_s, int(now_s))[1]


class Sales:
    """It fetches only the segments that it has not seen."""

    def __init__(self) -> None:
        self._kept: Kept[Orders] = Kept(lambda each: each.length, _KEPT_ROWS, _ORDERS)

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
        found = orders.concatenate(own._replace(tally=own.tally + at) for at, own in parts)
        found = found.settled(sums.names, record.cuts_s)
        found = Lens.of(record, lift=False).included_orders(sums.names, found)
        return replace(sums, orders=found, order_delays=by_delay.clip(0))
