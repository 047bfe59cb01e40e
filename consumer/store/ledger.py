"""Reads one shard's part of the ledger, fetching only what it has not seen before."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain, groupby
from operator import attrgetter
from typing import Any

import numpy as np

from consumer.ledger import delays
from consumer.ledger import rows as row_codec
from consumer.ledger.history import History, combined
from consumer.ledger.rows import NO_ROWS, Integers, Rows, concatenate
from consumer.store.books import (
    TALLIES_A_BOOK,
    Book,
    Segment,
    TallySet,
    slot_bytes,
    slots_in,
    split,
)
from consumer.store.journal import NONCE, Journal
from consumer.store.scripts import script
from consumer.store.shard import Shard

_CAMPAIGNS_A_CALL = 50
_CACHED_TALLIES = 400_000
_RESET = b"\xfe"


class ChangedError(Exception):
    """What was being read has been folded or deleted since. Read it again.

    If that never helps, Redis has lost a key.
    """

    def __str__(self) -> str:
        return "part of the ledger has changed or is missing"


class Ledger:
    """For one thread. Any method may raise ChangedError and UnavailableError."""

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self.journal = Journal()
        self.exists = True
        """False if the last read found no shard: it is not made yet, or a rebuild replaced it."""
        self._known: dict[bytes, TallySet] = {}
        """The sets that were read, by first slot and nonce, which together fix their members."""
        self._known_tallies = 0

    def read(
        self,
        resets_ms: Mapping[str, int],
        journal_end: int | None = None,
        *,
        with_delays: bool = False,
    ) -> dict[str, list[TallySet]]:
        """Return each campaign's sets, but for those that were closed by its time.

        With a `journal_end`, they are as they stood when the journal ended there.
        """
        found: dict[str, list[TallySet]] = {}
        wanted = list(resets_ms.items())
        for first in range(0, len(wanted) or 1, _CAMPAIGNS_A_CALL):
            some = dict(wanted[first : first + _CAMPAIGNS_A_CALL])
            found |= self._read(some, journal_end, with_delays)
        return found

    def segments(self, wanted: Iterable[Segment]) -> dict[Segment, Rows]:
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
        return dict(zip(segments, map(row_codec.decode, stored), strict=True))

    def history(self, sets: Iterable[TallySet]) -> History:
        """Return every row of these sets."""
        parts = []
        for each in sets:
            stored = self.segments(segment for book in each.books for segment in book.sizes)
            rows = [
                each.placed(number, stored[segment])
                for number, book in enumerate(each.books)
                for segment in book.sizes
            ]
            parts.append(History(each.names, concatenate([*rows, each.dated(each.recent)])))
        return combined(parts)

    def names(self, slots: Integers) -> list[bytes | None]:
        """None for a slot that has no tally."""
        if not len(slots):
            return []
        with self.shard.server.holding(self.shard.keys.names) as redis:
            stored = redis.hmget(self.shard.keys.names, list(map(slot_bytes, slots.tolist())))
        return [name and name.removeprefix(_RESET) for name in stored]

    def _read(
        self, resets_ms: dict[str, int], journal_end: int | None, with_delays: bool
    ) -> dict[str, list[TallySet]]:
        arguments: list[Any] = [
            self.journal.start,
            *self.journal.mark,
            *chain.from_iterable(map(_pair, resets_ms.items())),
        ]
        read = script("shard", "read", flags="no-writes")
        reply: Any = read.run(self.shard.server, self.shard.keys, *arguments)
        self.exists = reply is not None
        reply = reply or (0, 0, [], [[]] * len(resets_ms))
        start, first, entries, stored = reply
        if None in entries:
            raise ChangedError
        self.journal.update(start, first, entries)
        sets = self._sets(list(chain.from_iterable(stored)))
        end = self.journal.mark.end if journal_end is None else journal_end
        folded = (book.journal_end for each in sets for book in each.books)
        if not max([start, *folded]) <= end <= self.journal.mark.end:
            raise ChangedError
        filled = iter(self._with_recent(sets, end, with_delays))
        return {c: [next(filled) for _ in own] for c, own in zip(resets_ms, stored, strict=True)}

    def _sets(self, stored: list[Any]) -> list[TallySet]:
        if self._known_tallies > _CACHED_TALLIES:
            self._known, self._known_tallies = {}, 0
        self._learn([members for _, _, members, _ in stored if _key(members) not in self._known])
        sets = []
        for closed_ms, undated, members, heads in stored:
            last = self._known[_key(members)]
            books = [
                book if book.nonce == (head or b"")[:NONCE] else Book.parse(book.first_slot, head)
                for book, head in zip(last.books, heads, strict=True)
            ]
            sets.append(TallySet(closed_ms, bool(undated), last.names, last.slots, books))
            self._known[_key(members)] = sets[-1]
        return sets

    def _learn(self, new: list[bytes]) -> None:
        """Fetch the names of these sets' members."""
        if not new:
            return
        slots = list(map(slots_in, new))
        names = iter(self.names(np.concatenate(slots)))
        for members, own in zip(new, slots, strict=True):
            found = [name for _ in own if (name := next(names))]
            if len(found) < len(own):
                raise ChangedError
            books = [Book.parse(first, None) for first in own[::TALLIES_A_BOOK].tolist()]
            self._known[_key(members)] = TallySet(0, False, found, own, books)
            self._known_tallies += len(own) + TALLIES_A_BOOK // 8

    def _with_recent(self, sets: list[TallySet], end: int, with_delays: bool) -> list[TallySet]:
        if not sets or end == self.journal.start:
            return sets
        slots = np.concatenate([each.slots for each in sets])
        books = [(each, n) for each in sets for n in range(len(each.books))]
        sizes = [min(TALLIES_A_BOOK, len(each.slots) - n * TALLIES_A_BOOK) for each, n in books]
        starts = np.repeat([each.books[n].journal_end for each, n in books], sizes)
        edges = np.cumsum([0, *(len(each.slots) for each in sets)])
        recent = dict(split(self.journal.rows(slots, starts, end), edges))
        late = self.journal.delays(slots, starts, end) if with_delays else NO_ROWS
        recent_delays = dict(split(late, edges * delays.BUCKETS))
        return [
            replace(each, recent=recent[n], recent_delays=recent_delays.get(n, NO_ROWS))
            if n in recent
            else each
            for n, each in enumerate(sets)
        ]


def _key(members: bytes) -> bytes:
    return members[:3] + members[-NONCE:]


def _pair(item: tuple[str, int]) -> tuple[bytes, int]:
    """A lone surrogate stands for a byte, so that a rebuild can name a set that no user could."""
    return item[0].encode(errors="surrogateescape"), item[1]
