"""The names and slots of a set's tallies. Of a set that grows, only what is new is fetched."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from consumer.ledger.rows import Integers
from consumer.store.books import SLOT_BYTES, TALLIES_A_BOOK, slot_bytes, slots_in
from consumer.store.journal import NONCE
from consumer.store.shard import Shard

_PAGE = np.dtype([("first", "V3"), ("size", "<u2"), ("nonce", f"V{NONCE}")])
_PAGES_A_CALL = 32


class ChangedError(Exception):
    """What was being read has been folded or deleted since. Read it again.

    If that never helps, Redis has lost a key.
    """

    def __str__(self) -> str:
        return "part of the ledger has changed or is missing"


class Members(NamedTuple):
    stored: bytes
    """A set's members, or its pages. Their nonces make the same bytes mean the same names."""
    names: list[bytes]
    slots: Integers


NO_MEMBERS = Members(b"", [], np.zeros(0, np.int64))


def ads_of(
    shard: Shard,
    sets: Sequence[tuple[bytes, Members]],
    fetch: Callable[[Integers], list[bytes | None]],
) -> Iterator[Members]:
    """Yield each set's tallies that have no context, given its members and what was last read."""
    changed = [(stored, last) for stored, last in sets if stored != last.stored]
    worth_keeping = any(len(last.names) > TALLIES_A_BOOK for _, last in changed)
    versions = shard.state().slot_versions.encode() if worth_keeping else b""
    kept = {new: last.names if _only_grew(last, new, versions) else [] for new, last in changed}
    lacking = [slots_in(stored)[len(kept[stored]) :] for stored, _ in changed]
    fetched = iter(fetch(np.concatenate(lacking)) if lacking else ())
    for stored, last in sets:
        if stored == last.stored:
            yield last
            continue
        slots, names = slots_in(stored), kept[stored].copy()
        names += filter(None, islice(fetched, len(slots) - len(names)))
        if len(names) < len(slots):
            raise ChangedError
        yield Members(stored, names, slots)


def cells_of(shard: Shard, stored: bytes, ads: Members, last: Members) -> Members:
    """Return the cells in a set's pages."""
    if stored == last.stored:
        return last
    pages, known = np.frombuffer(stored, _PAGE), np.frombuffer(last.stored, _PAGE)
    both = min(len(pages), len(known))
    same = int(np.append(pages[:both] == known[:both], False).argmin())
    firsts = slots_in(pages["first"].tobytes() + bytes(NONCE))
    names = last.names[: same * TALLIES_A_BOOK]
    ad_names = dict(zip(map(slot_bytes, ads.slots.tolist()), ads.names, strict=True))
    try:
        for cells in _pages(shard, firsts[same:].tolist(), pages["size"][same:].tolist()):
            names += [ad_names[cell[:SLOT_BYTES]] + cell[SLOT_BYTES:] for cell in cells]
    except KeyError:
        raise ChangedError from None
    slots = (firsts[:, None] + np.arange(TALLIES_A_BOOK)).ravel()[: len(names)]
    return Members(stored, names, slots)


def _only_grew(last: Members, stored: bytes, versions: bytes) -> bool:
    """The same slots can have other names, in a Redis that went back in time."""
    return stored.startswith(last.stored[:-NONCE]) and last.stored[-NONCE:] in versions


def _pages(shard: Shard, firsts: list[int], sizes: list[int]) -> Iterator[list[bytes]]:
    """A page may have grown since its size was read. Raises ChangedError if it lacks a cell."""
    for at in range(0, len(firsts), _PAGES_A_CALL):
        some = slice(at, at + _PAGES_A_CALL)
        with shard.server.holding(shard.keys.state) as redis, redis.pipeline(False) as reads:
            for first in firsts[some]:
                reads.hgetall(shard.keys.page(first))
            stored = reads.execute()
        for page, size in zip(stored, sizes[some], strict=True):
            if len(page) < size:
                raise ChangedError
            # A page's slots differ only in their first byte.
            yield [page[slot] for slot in sorted(page)[:size]]
