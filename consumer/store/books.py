"""Books: the folded history of up to 256 tallies, each in a key of its own.

A book is a few segments of rows, which never change. As in a log-structured merge tree, a new
segment is merged with the last ones if they are not much larger. So a row is rewritten only a few
times, and is rolled up as it ages. Orders are in segments of their own, merged in the same way.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from consumer.ledger import delays, orders
from consumer.ledger import rows as row_codec
from consumer.ledger.orders import Orders
from consumer.ledger.periods import Resolution
from consumer.ledger.rows import NO_ROWS, Integers, Rows
from consumer.store.journal import NO_ORDER_LINES, NONCE, OrderLines

TALLIES_A_BOOK = 256
_SMALL_SEGMENT = 64
SLOT_BYTES = 3

_Dated = TypeVar("_Dated", Rows, Orders)
_Tallied = TypeVar("_Tallied", Rows, Orders, OrderLines)


class Segment(NamedTuple):
    book: int
    """The first slot of its book."""
    id: bytes


class Rewrite(NamedTuple):
    """One book's arguments for lua/books.lua."""

    first_slot: bytes
    old_nonce: bytes
    head: bytes
    segment: bytes
    replaced: bytes
    orders: bytes


class NewOrders(NamedTuple):
    """A segment of orders, and those that it takes the place of."""

    rows: Orders
    replaced: list[Segment]


class _Head(msgspec.Struct, omit_defaults=True):
    journal_end: int
    totals: bytes
    segments: list[tuple[bytes, int]]
    delays: bytes = b""
    orders: list[tuple[bytes, int]] = []
    order_delays: list[int] = []


_decode_head = msgspec.msgpack.Decoder(_Head).decode


@dataclass(frozen=True)
class Book:
    first_slot: int
    nonce: bytes
    """Of its head, and empty until it has one."""
    journal_end: int
    """It holds all of its lines from the journal's entries before this one."""
    totals: Rows
    sizes: dict[Segment, int]
    """Each segment's number of rows, oldest first."""
    stored_delays: bytes = b""
    order_sizes: dict[Segment, int] = field(default_factory=dict)
    order_delays: list[int] = field(default_factory=list)
    """Its conversions by bucket of delay. Empty if it has had none."""

    @cached_property
    def delays(self) -> Rows:
        """Those of its clicks, over all its tallies."""
        return row_codec.decode(self.stored_delays) if self.stored_delays else NO_ROWS

    @cached_property
    def by_tally(self) -> NDArray[np.float64]:
        """A line of impressions and a line of clicks, up to the last tally that has any."""
        return self.totals.by_tally(0)

    def with_delays(self, more: Rows, now_s: int) -> "Book":
        both = delays.pooled(row_codec.concatenate([self.delays, more]), now_s)
        return replace(self, stored_delays=row_codec.encode(both) if both.size else b"")

    def with_order_delays(self, more: OrderLines) -> "Book":
        both = more.by_delay() + (self.order_delays or 0)
        return replace(self, order_delays=both.clip(0).tolist())

    @classmethod
    def parse(cls, first_slot: int, stored: bytes | None) -> "Book":
        if not stored:
            return cls(first_slot, b"", 0, NO_ROWS, {})
        head = _decode_head(stored[NONCE:])
        sizes = {Segment(first_slot, id_): size for id_, size in head.segments}
        totals = row_codec.decode(head.totals)
        sold = {Segment(first_slot, id_): size for id_, size in head.orders}, head.order_delays
        return cls(first_slot, stored[:NONCE], head.journal_end, totals, sizes, head.delays, *sold)

    def segments_to_merge(self, size: int) -> list[Segment]:
        """The last segments, which a new one of `size` rows should be merged with."""
        return _to_merge(self.sizes, size)

    def order_segments_to_merge(self, size: int) -> list[Segment]:
        return _to_merge(self.order_sizes, size)

    def rewritten(
        self,
        gain: Rows,
        segment: Rows,
        replaced: list[Segment],
        journal_end: int,
        sold: NewOrders | None = None,
    ) -> Rewrite:
        """Add `gain` to the totals, and put `segment` in place of the `replaced` ones."""
        nonce = os.urandom(NONCE)
        replaced = replaced + sold.replaced if sold else replaced
        sizes, order_sizes = (
            [(each.id, size) for each, size in own.items() if each not in replaced]
            for own in (self.sizes, self.order_sizes)
        )
        stored_orders = b""
        if sold and sold.rows.length:
            stored_orders = os.urandom(NONCE) + orders.encode(sold.rows)
            order_sizes.append((stored_orders[:NONCE], sold.rows.length))
        sizes.append((nonce, segment.size))
        totals = row_codec.encode(_totals(row_codec.concatenate([self.totals, gain])))
        head = _Head(journal_end, totals, sizes, self.stored_delays, order_sizes, self.order_delays)
        return Rewrite(
            slot_bytes(self.first_slot),
            self.nonce,
            nonce + msgspec.msgpack.encode(head),
            row_codec.encode(segment),
            b"".join(each.id for each in replaced),
            stored_orders,
        )


@dataclass(frozen=True)
class TallySet:
    """A campaign's tallies on one shard: those that are open, or some that were closed together."""

    closed_ms: int
    """0 while it is open."""
    undated: bool
    names: list[bytes]
    slots: Integers
    books: list[Book]
    recent: Rows = NO_ROWS
    """What the journal holds for it, and its books do not."""
    recent_delays: Rows = NO_ROWS
    """Of those clicks, where they were asked for."""
    recent_orders: OrderLines = NO_ORDER_LINES

    def placed(self, book_number: int, rows: _Dated) -> _Dated:
        """Turn a book's rows into the set's."""
        return self.dated(rows._replace(tally=rows.tally + book_number * TALLIES_A_BOOK))

    def dated(self, rows: _Dated) -> _Dated:
        if not self.undated:
            return rows
        return rows._replace(
            start_s=np.full_like(rows.tally, self.closed_ms // 1000),
            resolution=np.full_like(rows.tally, Resolution.UNDATED),
        )

    def by_book(self, rows: Rows, sold: Orders) -> Iterator[tuple[Book, Rows, Orders]]:
        """Turn the set's rows and orders into those of each book that has any."""
        own_rows, own_orders = dict(split(rows, self._edges)), dict(split(sold, self._edges))
        for n in sorted(own_rows.keys() | own_orders.keys()):
            yield self.books[n], own_rows.get(n, NO_ROWS), own_orders.get(n, orders.NO_ORDERS)

    def with_delays_in_books(self, now_s: int) -> "TallySet":
        books = self.books.copy()
        for number, own in split(self.recent_delays, self._edges * delays.BUCKETS):
            books[number] = books[number].with_delays(own, now_s)
        for number, lines in split(self.recent_orders, self._edges):
            books[number] = books[number].with_order_delays(lines)
        return replace(self, books=books, recent_delays=NO_ROWS)

    @property
    def _edges(self) -> Integers:
        return np.arange(len(self.books) + 1) * TALLIES_A_BOOK


def split(rows: _Tallied, edges: Integers) -> Iterator[tuple[int, _Tallied]]:
    """Yield the number of each range of tallies that has rows, and those, renumbered from 0."""
    if len(edges) == 2 or not len(rows.tally):
        yield from [(0, rows)] if len(rows.tally) else []
        return
    rows = rows.where(rows.tally.argsort(kind="stable"))
    bounds = rows.tally.searchsorted(edges)
    for number in np.flatnonzero(np.diff(bounds)).tolist():
        own = rows.where(slice(bounds[number], bounds[number + 1]))
        yield number, own._replace(tally=own.tally - edges[number])


def slots_in(members: bytes) -> Integers:
    """`members` are slots end to end, and then a nonce."""
    digits = np.frombuffer(members[:-NONCE], np.uint8).reshape(-1, SLOT_BYTES)
    return np.asarray(digits @ np.array([1, 2**8, 2**16]))


def slot_bytes(slot: int) -> bytes:
    return slot.to_bytes(SLOT_BYTES, "little")


def _to_merge(sizes: dict[Segment, int], size: int) -> list[Segment]:
    replaced = []
    for segment, its_size in reversed(sizes.items()):
        if its_size > 2 * size + _SMALL_SEGMENT:
            break
        replaced.append(segment)
        size += its_size
    return replaced[::-1]


def _totals(rows: Rows) -> Rows:
    never = np.zeros(rows.size, np.int64)
    return rows._replace(start_s=never, resolution=never).summed()
