"""A reader's copy of a shard's journal: what was counted, and is not yet folded into books."""

from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from consumer.ledger import delays, orders
from consumer.ledger.orders import Orders
from consumer.ledger.rows import Integers, Rows

NONCE = 8
LINE = np.dtype([("slot_and_kind", "<u4"), ("second", "<u4"), ("count", "<u2")])
_SLOT_BITS, SLOT_MASK = 24, 2**24 - 1
_IMPRESSIONS, _CLICKS = range(2)
"""The kind of a line of clicks is `_CLICKS` plus the bucket of their delay."""
_CREDITED, _WITHDRAWN = 128, 192
"""The same for a conversion, whose count is 0. The line after it holds its value."""


class OrderLines(NamedTuple):
    """Conversions, one by one, in the order that they were counted."""

    tally: Integers
    second: Integers
    value: Integers
    sign: Integers
    """-1 for one that is withdrawn."""
    delay: Integers
    """Its bucket."""

    def where(self, chosen: Any) -> "OrderLines":
        return OrderLines(*(column[chosen] for column in self))

    def orders(self) -> Orders:
        return orders.single(self.tally, self.second, self.value, self.sign)

    def by_delay(self) -> Integers:
        return np.bincount(self.delay, self.sign, delays.BUCKETS).astype(np.int64)


NO_ORDER_LINES = OrderLines(*np.zeros((len(OrderLines._fields), 0), np.int64))


class Checkpoint(NamedTuple):
    """A place between two entries. Its nonce exposes a Redis that has gone back in time."""

    end: int
    """The number of the entry after it."""
    nonce: bytes
    """Of the entry before it. Empty where that has been folded."""


class Journal:
    def __init__(self) -> None:
        self.start = 0
        self.checkpoint = Checkpoint(0, b"")
        self._lines = bytearray()
        self._lines_before = [0]
        """How many lines this copy has taken in before each entry from `start` on, and in all."""

    def update(self, start: int, first: int, entries: list[bytes]) -> None:
        """Take in the entries from number `first` on, and drop those before `start`."""
        if first == start:
            self._lines, self._lines_before, self.start = bytearray(), [0], first
            self.checkpoint = Checkpoint(first, b"")
        else:
            del self._lines[: self._line_at(start) * LINE.itemsize]
            del self._lines_before[: start - self.start]
            self.start = start
        if entries:
            sizes = ((len(entry) - NONCE) // LINE.itemsize for entry in entries)
            self._lines_before += accumulate(sizes, initial=self._lines_before.pop())
            self._lines += b"".join([entry[NONCE:] for entry in entries])
            self.checkpoint = Checkpoint(first + len(entries), entries[-1][:NONCE])

    def slots(self) -> Integers:
        """The slots that have lines, in order."""
        slots = self._table()["slot_and_kind"] & SLOT_MASK
        has_lines = np.zeros(slots.max(initial=0) + 1, bool)
        has_lines[slots] = True
        return np.flatnonzero(has_lines)

    def rows(self, slots: Integers, starts: Integers, end: int) -> tuple[Rows, OrderLines]:
        """Return the lines of `slots` in the entries before `end`, each from its entry in `starts`.

        A row's tally is an index into `slots`.
        """
        columns, sold = self._lines_of(slots, starts, end), NO_ORDER_LINES
        if not columns[-1].all():
            counted = columns[-1] > 0
            sold = self._order_lines(*(column[~counted] for column in columns[:-1]))
            columns = [column[counted] for column in columns]
        _, tally, kinds, seconds, counts = columns
        shown = counts * (kinds == _IMPRESSIONS)
        return Rows(tally, seconds, np.zeros_like(tally), shown, counts - shown), sold

    def delays(self, slots: Integers, starts: Integers, end: int) -> Rows:
        """Return the delays of the clicks among the same lines."""
        _, tally, kinds, seconds, counts = self._lines_of(slots, starts, end, clicks=True)
        return delays.by_day(tally, kinds - _CLICKS, seconds, counts)

    def _order_lines(
        self, places: Integers, tally: Integers, kinds: Integers, seconds: Integers
    ) -> OrderLines:
        after, withdrawn = self._table().take(places + 1), kinds >= _WITHDRAWN
        values = (after["count"].astype(np.int64) << 32 | after["second"]) - 1
        buckets = np.minimum(kinds - np.where(withdrawn, _WITHDRAWN, _CREDITED), delays.BUCKETS - 1)
        return OrderLines(tally, seconds, values, 1 - 2 * withdrawn, buckets)

    def _lines_of(
        self, slots: Integers, starts: Integers, end: int, *, clicks: bool = False
    ) -> list[Integers]:
        """Return columns of their places, tallies, kinds, seconds and counts."""
        lines = self._table()[: self._line_at(end)]
        numbers = np.zeros(slots.max(initial=0) + 2, np.int32)
        numbers[slots] = np.arange(1, len(slots) + 1)
        found = numbers.take(lines["slot_and_kind"] & SLOT_MASK, mode="clip")
        if clicks:
            # Read as signed, the kinds of conversions are negative.
            found *= lines["slot_and_kind"].view("<i4") >= _CLICKS << _SLOT_BITS
        places = np.flatnonzero(found)
        tally = found[places].astype(np.int64) - 1
        if starts.max(initial=0) > self.start:
            entries = starts.clip(self.start, self.checkpoint.end) - self.start
            firsts = np.array(self._lines_before)[entries] - self._lines_before[0]
            unfolded = places >= firsts[tally]
            places, tally = places[unfolded], tally[unfolded]
        own = lines if len(places) == len(lines) else lines.take(places)
        columns = own["slot_and_kind"] >> _SLOT_BITS, own["second"], own["count"]
        return [places, tally, *(column.astype(np.int64) for column in columns)]

    def _table(self) -> np.ndarray:
        return np.frombuffer(self._lines, LINE)

    def _line_at(self, entry: int) -> int:
        return self._lines_before[max(0, entry - self.start)] - self._lines_before[0]
