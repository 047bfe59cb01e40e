"""Deletes closed sets of tallies, after detaching the ids and the orders that have their slots.

A freed slot is handed out again, and its next owner must not get their clicks or conversions.
"""

from collections.abc import Callable, Mapping
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from consumer.ledger.rows import Integers
from consumer.store import remembered
from consumer.store.books import TALLIES_A_BOOK, slot_bytes, slots_in
from consumer.store.catalog import Catalog
from consumer.store.folding import fold
from consumer.store.journal import NONCE
from consumer.store.ledger import Ledger
from consumer.store.remembered import Table
from consumer.store.scripts import script
from consumer.store.shard import Shard

_SLOTS = 2**23
"""In the join, this is added to the slot of an impression that has its click."""
_BUCKETS_A_CALL = 500


def purge(
    shard: Shard,
    catalog: Catalog,
    closed_by_ms: Mapping[str, int],
    window_s: float,
    working: Callable[[], None] = lambda: None,
) -> None:
    """Delete each campaign's sets that were closed by its time. It may be cut off at any point."""
    slots = {name: _closed_slots(shard, name, at_ms) for name, at_ms in closed_by_ms.items()}
    if not (due := {name: closed_by_ms[name] for name in slots if len(slots[name])}):
        return
    freed = np.zeros(_SLOTS, bool)
    freed[np.concatenate(list(slots.values()))] = True
    # A slot passes from each table to the next and into the journal, so this order misses none.
    if _may_be_in_join(shard, max(due.values()), window_s):
        _detach(shard, "join", freed, working)
    if shard.state().conversion_entries:
        _detach(shard, "clicked", freed, working)
        _detach(shard, "orders", freed, working)
    if _clear_journal(Ledger(shard), catalog, freed):
        for name, at_ms in due.items():
            script("shard", "purge").run(shard.server, shard.keys, name, at_ms)


def _clear_journal(ledger: Ledger, catalog: Catalog, freed: NDArray[np.bool_]) -> bool:
    """Fold it if it has lines of these slots. Return False if that must wait for a rebuild."""
    ledger.read({})
    if not freed[ledger.journal.slots()].any():
        return True
    if ledger.shard.state().is_pinned:
        return False
    fold(ledger, catalog)
    return True


def _closed_slots(shard: Shard, campaign: str, closed_by_ms: int) -> Integers:
    find = script("shard", "closed", flags="no-writes")
    found = find.run(shard.server, shard.keys, campaign, closed_by_ms)
    ads, pages = (slots_in(each + bytes(NONCE)) for each in found)
    return np.append(ads, pages[:, None] + np.arange(TALLIES_A_BOOK))


def _may_be_in_join(shard: Shard, closed_ms: int, window_s: float) -> bool:
    """The join is by far the largest table, and has mostly dropped such ids days ago."""
    read_s = min((each.earliest_s for each in shard.positions().values()), default=0)
    return read_s < closed_ms / 1000 + 2 * window_s


def _detach(
    shard: Shard, table: Table, freed: NDArray[np.bool_], working: Callable[[], None]
) -> None:
    detach, size = script("shard", "detach"), remembered.SIZES[table]
    for part, buckets in enumerate(remembered.parts(shard, table)):
        slots = remembered.Entries.of(table, buckets).slots % _SLOTS
        sizes = np.fromiter(map(len, buckets.values()), int) // size
        places = np.repeat(np.arange(len(buckets)), sizes)
        places, slots = places[freed[slots]], slots[freed[slots]]
        fields = list(compress(buckets, np.bincount(places)))
        own = b"".join(map(slot_bytes, np.unique(slots).tolist()))
        for first in range(0, len(fields), _BUCKETS_A_CALL):
            some = fields[first : first + _BUCKETS_A_CALL]
            detach.run(shard.server, shard.keys, table, size, part, own, *some)
        working()
