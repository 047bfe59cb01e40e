"""Sets aside the impressions from before a campaign's resets, or from before the migration.

Their counts are copied, not counted again. They still have to enter the join, so that their copies
are duplicates, and so that a click that is yet to come finds the tally that it belongs to.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from consumer.ingest.batches import Batch
from consumer.ledger.names import SEPARATOR, SET_ASIDE, campaign_and_ad, plain_name, tally_name
from consumer.partitions import OffsetRange, Partition
from consumer.rebuild.snapshot import Snapshot
from consumer.records import Reset, place_of
from consumer.settings import Settings
from consumer.store import folding, purging
from consumer.store.catalog import Catalog
from consumer.store.events import shard_of
from consumer.store.ledger import Ledger

_NOWHERE = "\0" * 257
"""The campaign of those whose counts are gone. It is too long to be anyone's."""


class Earlier:
    def __init__(self, snapshot: Snapshot, ranges: Mapping[Partition, OffsetRange]) -> None:
        self._snapshot = snapshot
        self._ranges = ranges
        self._resets: dict[str, list[Reset]] = {}
        """By campaign, oldest first. The migration counts as one."""
        kept = (own for each in snapshot.campaigns.values() for own in each.kept.values())
        self._kept_names = {name for own in kept for name in own.names}
        self._kept_names.update([plain_name(name) for name in self._kept_names])

    @property
    def has_any(self) -> bool:
        return bool(self._kept_names)

    def barriers(self, settings: Settings) -> list[dict[Partition, int]]:
        """Where the impressions' partitions stood at each reset, in the log's order."""
        places = {
            at: place_of(at, offsets.topic_id)
            for at, offsets in self._ranges.items()
            if at.topic in settings.impressions_topics
        }
        resets = (each for record in self._snapshot.records.values() for each in record.resets)
        barriers = (
            {at: max(own.get(place, 0) for own in reset.offsets) for at, place in places.items()}
            for reset in (self._snapshot.migration, *resets)
            if reset and reset.offsets
        )
        return sorted(barriers, key=lambda barrier: sum(barrier.values()))

    def set_aside(self, batch: Batch) -> None:
        """Give the batch's earlier impressions the tally names of the first reset after them."""
        campaigns = {name: campaign_and_ad(name)[0] for name in set(batch.names)}
        resets = [self._resets_of(campaigns[name]) for name in batch.names]
        # By impression, as each has a name of its own in the batch.
        places = np.full(len(batch.names) + 1, -1)
        for place in reversed(range(max(map(len, resets), default=0))):
            earlier = self._are_earlier(
                batch, [own[place] if own[place:] else None for own in resets]
            )
            places[batch.events["name"][earlier]] = place
        batch.contexts = batch.contexts or [b""] * len(batch.names)
        for at in np.flatnonzero(places[1:] >= 0).tolist():
            name, context = batch.names[at], batch.contexts[at]
            batch.names[at] = self._aside(name, int(places[at + 1]))
            # The campaign's features may have changed since, and no new cell is worth making.
            batch.contexts[at] = context if name + context in self._kept_names else b""

    def close(self, ledger: Ledger, catalog: Catalog, working: Callable[[], None]) -> None:
        """Close the tallies that were set aside, with no counts. The shard must be folded."""
        shard = ledger.shard
        shard.close(_NOWHERE, 1)
        purging.purge(shard, catalog, {_NOWHERE: 1}, math.inf, working)
        for campaign, resets in self._resets.items():
            for place, reset in enumerate(resets):
                field = campaign.encode() + SET_ASIDE * (place + 1)
                name = field.decode(errors="surrogateescape")
                for each in ledger.read({name: 0})[name]:
                    folding.drop_rows(ledger, each)
                    undated = reset is self._snapshot.migration
                    shard.close(campaign, reset.at_ms, field=field, undated=undated)

    def _resets_of(self, campaign: str) -> list[Reset]:
        if campaign not in self._resets:
            found = self._snapshot.migration, *self._snapshot.record(campaign).resets
            self._resets[campaign] = [each for each in found if each and any(each.offsets)]
        return self._resets[campaign]

    def _are_earlier(self, batch: Batch, resets: list[Reset | None]) -> NDArray[np.bool_]:
        """Mark the impressions from before their tally name's reset in `resets`."""
        events, distinct = batch.events, list({id(each): each for each in (None, *resets)}.values())
        number_of = {id(each): number for number, each in enumerate(distinct)}
        numbers = np.array([number_of[id(each)] for each in (None, *resets)])[events["name"]]
        shards = np.array([len(each.offsets) if each else 1 for each in distinct])[numbers]
        keys = numbers << 32 | shard_of(events, shards) << 16 | events["run"]
        cases, case = np.unique(keys, return_inverse=True)
        ends = [
            self._end(distinct[key >> 32], key >> 16 & 0xFFFF, batch.runs[key & 0xFFFF].partition)
            for key in cases.tolist()
        ]
        offset, ts_ms = np.array(ends, float).reshape(-1, 2)[case].T
        return np.asarray((events["offset"] < offset) | (events["ts_ms"] < ts_ms))

    def _end(self, reset: Reset | None, shard: int, at: Partition) -> tuple[float, float]:
        """An impression is earlier if its offset is below the first, or its `ts` the second."""
        if reset is None:
            return 0, -math.inf
        offsets, topic_id = reset.offsets[shard], self._ranges[at].topic_id
        if place_of(at._replace(number=0), topic_id) in offsets:
            return offsets.get(place_of(at, topic_id), 0), -math.inf
        # The topic is newer than the reset, but may hold copies of events that are older.
        return 0, reset.at_ms

    def _aside(self, name: bytes, place: int) -> bytes:
        if name in self._kept_names:
            return name.replace(SEPARATOR, SET_ASIDE * (place + 1) + SEPARATOR, 1)
        return tally_name(_NOWHERE, "", "")
