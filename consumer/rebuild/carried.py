"""Carries clicked ids and orders over from the periods that a rebuild keeps.

Kafka may have lost an impression whose conversions are yet to come, or an order whose copies are.
Carrying them credits their orders again, in rows that the rebuild then drops for the kept ones.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from consumer.ledger import periods
from consumer.ledger.names import campaign_and_ad
from consumer.ledger.rows import Integers, Rows
from consumer.rebuild.snapshot import Snapshot
from consumer.store import remembered
from consumer.store.arbiter import Arbiter
from consumer.store.remembered import Entries
from consumer.store.shard import Shard

_ENTRIES_A_STEP = 100_000
_ELSEWHERE = 0
"""The slot of an order whose conversion another shard has."""


class Carried:
    """Make it before the snapshot. What is credited between the two is still in Kafka, whereas an
    order from after the snapshot would be taken as counted in rows that lack it."""

    def __init__(self, old: list[Shard], working: Callable[[], None]) -> None:
        self._old, self._working = old, working
        self._entries = [
            [remembered.read(shard, table, working) for table in remembered.TABLES] for shard in old
        ]

    def write(
        self, snapshot: Snapshot, until_s: Mapping[str, int], new: list[Shard], plan: dict[str, Any]
    ) -> None:
        """`until_s` has each campaign's time, before which its periods are kept."""
        kept_orders = []
        for (orders, clicked), name_of in zip(self._entries, snapshot.names, strict=True):
            kept = _Kept(name_of, until_s)
            kept_orders.append((kept, kept.among(orders)))
            for entries in kept_orders[-1][1], kept.among(clicked):
                self._write(entries, kept.places(entries), kept.names, new, plan)
            if not snapshot.damaged:
                # Orders from before a reset count for no ad, but their copies are still duplicates.
                hidden = orders.where(~np.isin(orders.slots, [_ELSEWHERE, *name_of]))
                self._write(hidden, np.full(len(hidden.raw), -1), [], new, plan)
        Arbiter(new).settle()
        # An order that a kept period holds must not lose to a copy that only the recount has.
        beaten = np.setdiff1d(self._standing(self._old), self._standing(new))
        for kept, orders in kept_orders:
            upheld = orders.where(np.isin(orders.conversions, beaten)).unbeatable()
            self._write(upheld, kept.places(upheld), kept.names, new, plan)

    def _write(
        self,
        entries: Entries,
        tally: Integers,
        names: list[bytes],
        new: list[Shard],
        plan: dict[str, Any],
    ) -> None:
        for step in _steps(entries):
            some = entries.where(step)
            owners = some.owners(len(new))
            for number, shard in enumerate(new):
                own = owners == number
                remembered.write(shard, some.where(own), tally[step][own], names, plan)
            self._working()

    def _standing(self, shards: list[Shard]) -> NDArray[np.void]:
        """The conversions that these shards have credited by now."""
        found = (remembered.read(shard, "orders", self._working) for shard in shards)
        return np.concatenate([each.conversions[each.slots != _ELSEWHERE] for each in found])


class _Kept:
    """The tallies of one old shard that have periods to keep."""

    def __init__(self, name_of: Mapping[int, bytes], until_s: Mapping[str, int]) -> None:
        slots = sorted(slot for slot, name in name_of.items() if until_s.get(_campaign(name)))
        self.names = [name_of[slot] for slot in slots]
        self._slots = np.array(slots, np.int64)
        self._ends_s = np.array([until_s[_campaign(name)] for name in self.names])

    def among(self, entries: Entries) -> Entries:
        """Return those whose impressions are in kept periods."""
        pieces = [entries.raw[:0]]
        for some in map(entries.where, _steps(entries)):
            own = some.where(np.isin(some.slots, self._slots))
            pieces.append(own.raw[_period_starts_s(own.seconds) < self._ends_s[self.places(own)]])
        return entries._replace(raw=np.vstack(pieces))

    def places(self, entries: Entries) -> Integers:
        """Where each one's name is in `names`."""
        return self._slots.searchsorted(entries.slots)


def _campaign(name: bytes) -> str:
    return campaign_and_ad(name)[0]


def _steps(entries: Entries) -> Iterator[slice]:
    for first in range(0, len(entries.raw), _ENTRIES_A_STEP):
        yield slice(first, first + _ENTRIES_A_STEP)


def _period_starts_s(seconds: Integers) -> Integers:
    zeros = np.zeros_like(seconds)
    return periods.coarsened(Rows(zeros, seconds, zeros, zeros, zeros), int(time.time())).start_s
