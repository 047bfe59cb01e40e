"""Carries clicked ids and orders over from the periods that a rebuild keeps.

Kafka may have lost an impression whose conversions are yet to come, or an order whose copies are.
Carrying them credits their orders again, in rows that the rebuild then drops for the kept ones.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from consumer.ledger import periods
from consumer.ledger.names import campaign_and_ad
from consumer.ledger.rows import Integers, Rows
from consumer.rebuild.snapshot import Snapshot
from consumer.store import remembered
from consumer.store.remembered import Entries
from consumer.store.shard import Shard

_ENTRIES_A_STEP = 100_000


class Carried:
    """Make it before the snapshot. What is credited between the two is still in Kafka, whereas an
    order from after the snapshot would be taken as counted in rows that lack it."""

    def __init__(self, old: list[Shard], working: Callable[[], None]) -> None:
        self._working = working
        self._entries = [
            [remembered.read(shard, table, working) for table in remembered.TABLES] for shard in old
        ]

    def write(
        self, snapshot: Snapshot, until_s: Mapping[str, int], new: list[Shard], plan: dict[str, Any]
    ) -> None:
        """`until_s` has each campaign's time, before which its periods are kept."""
        for tables, name_of in zip(self._entries, snapshot.names, strict=True):
            kept = {slot: name for slot, name in name_of.items() if until_s.get(_campaign(name))}
            slots = np.array(sorted(kept), np.int64)
            names = [kept[slot] for slot in slots.tolist()]
            ends_s = np.array([until_s[_campaign(name)] for name in names])
            for entries in _in_steps(tables):
                own = entries.where(np.isin(entries.slots, slots))
                own = own.where(
                    _period_starts_s(own.seconds) < ends_s[slots.searchsorted(own.slots)]
                )
                owners = own.owners(len(new))
                for number, shard in enumerate(new):
                    its = own.where(owners == number)
                    remembered.write(shard, its, slots.searchsorted(its.slots), names, plan)
                self._working()


def _campaign(name: bytes) -> str:
    return campaign_and_ad(name)[0]


def _in_steps(tables: list[Entries]) -> Iterator[Entries]:
    for entries in tables:
        for first in range(0, len(entries.raw), _ENTRIES_A_STEP):
            yield entries.where(slice(first, first + _ENTRIES_A_STEP))


def _period_starts_s(seconds: Integers) -> Integers:
    zeros = np.zeros_like(seconds)
    return periods.coarsened(Rows(zeros, seconds, zeros, zeros, zeros), int(time.time())).start_s
