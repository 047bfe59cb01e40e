"""Reads one shard's part of the ledger, fetching only what it has not seen before."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, groupby
from operator import attrgetter
from typing import Any

import numpy as np

from consumer.ledger import delays, orders
from consumer.ledger import rows as row_codec
from consumer.ledger.history import History, combined
from consumer.ledger.names import SEPARATOR
from consumer.ledger.orders import Orders
from consumer.ledger.rows import NO_ROWS, Integers, Rows, concatenate
from consumer.store.books import (
    SLOT_BYTES,
    TALLIES_A_BOOK,
    Book,
    Segment,
    TallySet,
    slot_bytes,
    split,
)
from consumer.store.journal import NO_ORDER_LINES, Journal
from consumer.store.members import NO_MEMBERS, Members, ads_of, cells_of
from consumer.store.members import ChangedError as ChangedError
from consumer.store.scripts import script
from consumer.store.shard import Shard

_CAMPAIGNS_A_CALL = 50
_CACHED_TALLIES = 1_000_000
_RESET = b"\xfe"


@dataclass
class _Known:
    """What was last read of one campaign."""

    reset_ms: int = -1
    heads_version: bytes = b""
    books: dict[int, Book] = field(default_factory=dict)
    """By first slot."""
    nonces: bytes = b""
    """The first slot and the nonce of each of those that has a head."""
    ads: dict[bytes, Members] = field(default_factory=dict)
    cells: dict[bytes, Members] = field(default_factory=dict)
    """These two are by the first slot of the set."""
    stored: list[Any] = field(default_factory=list)
    sets: list[TallySet] = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(len(each.names) + TALLIES_A_BOOK // 8 for each in self.sets)

    def arguments(self, campaign: str, reset_ms: int) -> tuple[bytes, int, bytes, bytes]:
        """A lone surrogate stands for a byte, so a rebuild can name a set that no user could."""
        version = self.heads_version if reset_ms == self.reset_ms else b""
        return campaign.encode(errors="surrogateescape"), reset_ms, version, self.nonces


class Ledger:
    """For one thread. Any method may raise ChangedError and UnavailableError."""

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self.journal = Journal()
        self.exists = True
        """False if the last read found no shard: it is not made yet, or a rebuild replaced it."""
        self._known: dict[str, _Known] = {}
        """By campaign, the last one read at the end."""
        self._known_tallies = 0

    def read(
        self,
        resets_ms: Mapping[str, int],
        journal_end: int | None = None,
        *,
        with_delays: bool = False,
    ) -> dict[str, list[TallySet]]:
        """Return each campaign's sets, but for those that were closed by its time.

        The cells of a set follow it as a set of their own.
        With a `journal_end`, they are as they stood when the journal ended there.
        """
        found: dict[str, list[TallySet]] = {}
        wanted = list(resets_ms.items())
        for first in range(0, len(wanted) or 1, _CAMPAIGNS_A_CALL):
            some = dict(wanted[first : first + _CAMPAIGNS_A_CALL])
            found |= self._read(some, journal_end, with_delays)
        return found

    def segments(self, wanted: Iterable[Segment]) -> dict[Segment, Rows]:
        return {each: row_codec.decode(own) for each, own in self._stored(wanted).items()}

    def order_segments(self, wanted: Iterable[Segment]) -> dict[Segment, Orders]:
        return {each: orders.decode(own) for each, own in self._stored(wanted).items()}

    def _stored(self, wanted: Iterable[Segment]) -> dict[Segment, bytes]:
        by_book = {book: list(own) for book, own in groupby(wanted, attrgetter("book"))}
        if not by_book:
            return {}
        keys = self.shard.keys
        with self.shard.server.holding(keys.state) as redis, redis.pipeline(False) as reads:
            for book, own in by_book.items():
                reads.hmget(keys.book(book), [segment.id for segment in own])
            stored = list(chain.from_iterable(reads.execute()))
        if None in stored:
            raise ChangedError
        segments = chain.from_iterable(by_book.values())
        return dict(zip(segments, stored, strict=True))

    def history(self, sets: Iterable[TallySet]) -> History:
        """Return every row of these sets. Their orders are not settled."""
        parts = []
        for each in sets:
            stored = self.segments(segment for book in each.books for segment in book.sizes)
            rows = [
                each.placed(number, stored[segment])
                for number, book in enumerate(each.books)
                for segment in book.sizes
            ]
            rows.append(each.dated(each.recent))
            parts.append(History(each.names, concatenate(rows), self._orders(each)))
        return combined(parts)

    def _orders(self, each: TallySet) -> Orders:
        stored = self.order_segments(at for book in each.books for at in book.order_sizes)
        folded = (
            each.placed(number, stored[segment])
            for number, book in enumerate(each.books)
            for segment in book.order_sizes
        )
        return orders.concatenate([*folded, each.dated(each.recent_orders.orders())])

    def names(self, slots: Integers) -> list[bytes | None]:
        """None for a slot that has no tally."""
        if not len(slots):
            return []
        with self.shard.server.holding(self.shard.keys.names) as redis:
            stored = redis.hmget(self.shard.keys.names, list(map(slot_bytes, slots.tolist())))
        return [name and name.removeprefix(_RESET) for name in stored]

    def campaigns(self, slots: Integers) -> set[str]:
        """The campaigns that these slots count for."""
        blocks = slots - slots % TALLIES_A_BOOK
        firsts, key = np.unique(blocks), self.shard.keys.pages
        with self.shard.server.holding(key) as redis:
            owners = redis.hmget(key, list(map(slot_bytes, firsts.tolist())))
        of_cells = np.isin(blocks, firsts[[owner is not None for owner in owners]])
        sets = np.array([int.from_bytes(each, "little") for each in set(owners) - {None}], np.int64)
        names = filter(None, self.names(np.concatenate([slots[~of_cells], sets])))
        return {name.partition(SEPARATOR)[0].decode(errors="surrogateescape") for name in names}

    def _read(
        self, resets_ms: dict[str, int], journal_end: int | None, with_delays: bool
    ) -> dict[str, list[TallySet]]:
        last = {campaign: self._known.get(campaign) or _Known() for campaign in resets_ms}
        wanted = (last[campaign].arguments(campaign, ms) for campaign, ms in resets_ms.items())
        arguments: list[Any] = [self.journal.start, *self.journal.checkpoint, *chain(*wanted)]
        read = script("shard", "read", flags="no-writes")
        reply: Any = read.run(self.shard.server, self.shard.keys, *arguments)
        self.exists = reply is not None
        start, first, entries, version, stored = reply or (0, 0, [], b"", [([], [])] * len(last))
        if None in entries:
            raise ChangedError
        self.journal.update(start, first, entries)
        known = dict(zip(last, self._updated(list(last.values()), stored), strict=True))
        for campaign, each in known.items():
            each.reset_ms, each.heads_version = resets_ms[campaign], version
        self._remember(known)
        sets = [each for own in known.values() for each in own.sets]
        end = self.journal.checkpoint.end if journal_end is None else journal_end
        folded = (book.journal_end for each in sets for book in each.books)
        if not max([start, *folded]) <= end <= self.journal.checkpoint.end:
            raise ChangedError
        filled = iter(self._with_recent(sets, end, with_delays))
        return {campaign: [next(filled) for _ in own.sets] for campaign, own in known.items()}

    def _updated(self, last: list[_Known], stored: list[Any]) -> list[_Known]:
        """`stored` has each campaign's sets and new heads, as lua/read.lua returns them."""
        pairs = list(zip(last, stored, strict=True))
        sets = [
            (members, known.ads.get(members[:SLOT_BYTES], NO_MEMBERS))
            for known, (own, _) in pairs
            for _, _, members, _ in own
        ]
        ads = ads_of(self.shard, sets, self.names)
        return [
            self._changed(known, own, heads, [next(ads) for _ in own])
            for known, (own, heads) in pairs
        ]

    def _changed(
        self, last: _Known, stored: list[Any], heads: list[bytes], ads: list[Members]
    ) -> _Known:
        if stored == last.stored and not heads:
            return last
        firsts = [int.from_bytes(first, "little") for first in heads[::2]]
        books = last.books | dict(zip(firsts, map(Book.parse, firsts, heads[1::2]), strict=True))
        known = _Known(stored=stored)
        for (closed_ms, undated, members, pages), own in zip(stored, ads, strict=True):
            first = members[:SLOT_BYTES]
            cells = cells_of(self.shard, pages, own, last.cells.get(first, NO_MEMBERS))
            known.ads[first], known.cells[first] = own, cells
            for _, names, slots in (own, cells) if pages else (own,):
                firsts = slots[::TALLIES_A_BOOK].tolist()
                own_books = [books.get(each) or Book.parse(each, None) for each in firsts]
                known.sets.append(TallySet(closed_ms, bool(undated), names, slots, own_books))
        known.books = {b.first_slot: b for each in known.sets for b in each.books if b.nonce}
        known.nonces = b"".join([slot_bytes(at) + book.nonce for at, book in known.books.items()])
        return known

    def _remember(self, read: dict[str, _Known]) -> None:
        for campaign in read.keys() & self._known.keys():
            self._known_tallies -= self._known.pop(campaign).size
        self._known_tallies += sum(each.size for each in read.values())
        while self._known and self._known_tallies > _CACHED_TALLIES:
            self._known_tallies -= self._known.pop(next(iter(self._known))).size
        self._known |= {campaign: each for campaign, each in read.items() if each.sets}

    def _with_recent(self, sets: list[TallySet], end: int, with_delays: bool) -> list[TallySet]:
        if not sets or end == self.journal.start:
            return sets
        slots = np.concatenate([each.slots for each in sets])
        books = [(each, n) for each in sets for n in range(len(each.books))]
        sizes = [min(TALLIES_A_BOOK, len(each.slots) - n * TALLIES_A_BOOK) for each, n in books]
        starts = np.repeat([each.books[n].journal_end for each, n in books], sizes)
        edges = np.cumsum([0, *(len(each.slots) for each in sets)])
        rows, order_lines = self.journal.rows(slots, starts, end)
        recent, sold = dict(split(rows, edges)), dict(split(order_lines, edges))
        late = self.journal.delays(slots, starts, end) if with_delays else NO_ROWS
        recent_delays = dict(split(late, edges * delays.BUCKETS))
        return [
            replace(
                each,
                recent=recent.get(n, NO_ROWS),
                recent_delays=recent_delays.get(n, NO_ROWS),
                recent_orders=sold.get(n, NO_ORDER_LINES),
            )
            if n in recent or n in sold
            else each
            for n, each in enumerate(sets)
        ]
