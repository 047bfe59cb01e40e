"""The latest snapshot of each campaign, within a bound on their size."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from consumer.policies.holds import Hold
from consumer.records import Record, is_same
from consumer.serve.exhaustion import has_unsaved_exhaustion
from consumer.serve.scheduled import Scheduled
from consumer.serve.segmented import snapshot_of
from consumer.serve.snapshot import CacheBudget, Snapshot
from consumer.views.counts import Counts
from consumer.views.sums import Sums

LARGE = 1000
"""A campaign is large with more ads or tallies than this."""
_CACHED_ADS = 300_000
"""The bound on the sum of `Entry.size`, which measures memory in ads."""
_OVERHEAD_ADS = 15
_AD_BYTES, _TALLIES_AN_AD = 1000, 4


@dataclass(slots=True)
class Entry:
    snapshot: Snapshot
    selector: Snapshot | Scheduled
    """What answers requests: the snapshot itself, unless an ad's start or end is to come."""
    used_s: float = -math.inf
    """When a request last came. This alone is written by the thread that answers."""
    read_s: float = -math.inf
    """When its counts were last read from Redis."""
    spent_s: float = 0
    """The processor time that its last refresh took."""
    recheck_s: float = -math.inf
    """When the campaign's record is next to be read."""
    is_warned: bool = False
    """Whether the log has said that its goal can get no evidence."""

    @property
    def record(self) -> Record:
        return self.snapshot.counts.record

    @property
    def is_large(self) -> bool:
        index = self.snapshot.counts.index
        return len(index.names) > LARGE or len(index.ads) > LARGE

    @property
    def size(self) -> int:
        index = self.snapshot.counts.index
        ads = max(len(index.ads), len(index.names) // _TALLIES_AN_AD)
        return ads + self.snapshot.contexts_bytes // _AD_BYTES + _OVERHEAD_ADS


class Cache:
    """One thread changes it. Any may read `entries`, and call `build`."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.unsaved_exhaustion: dict[str, Counts] = {}
        """For `ExhaustionWriter`: counts whose exhausted ads differ from their record's."""
        self._budget = CacheBudget()
        self._size = 0

    @property
    def is_under_half_full(self) -> bool:
        return self._size < _CACHED_ADS // 2

    def build(
        self,
        name: str,
        record: Record,
        sums: Sums,
        holds: Mapping[str, Hold],
        last: Snapshot | None,
    ) -> Snapshot:
        """Return a snapshot of these counts, or `last` itself if nothing has changed."""
        if last is None:
            return snapshot_of(name, Counts(record, sums, time.time(), holds=holds), self._budget)
        edited = not is_same(record, last.counts.record)
        record = record if edited else last.counts.record
        counts = Counts(record, sums, time.time(), last.counts.index, holds, last.counts.latest_fit)
        if not counts.differs_from(last.counts):
            return last
        snapshot = snapshot_of(name, counts, self._budget, last)
        # An edit must take effect at once, so its snapshot is not warmed up first.
        if not edited:
            snapshot.warm_up_like(last)
        return snapshot

    def unfitted(
        self, name: str, record: Record, sums: Sums, holds: Mapping[str, Hold]
    ) -> Snapshot:
        """Return a provisional snapshot from totals alone, with no model of time or features."""
        counts = Counts(record, replace(sums, past=None), time.time(), holds=holds)
        counts.is_provisional = True
        return snapshot_of(name, counts, self._budget, refit=False)

    def provisional(self, last: Snapshot, record: Record, holds: Mapping[str, Hold]) -> Snapshot:
        """Apply an edit quickly, by reusing the counts and the fitted models of `last`."""
        if is_same(record, last.counts.record) and last.counts.has_holds(holds):
            return last
        return self._without_refit(last, record, holds)

    def put(self, snapshot: Snapshot) -> Entry:
        name, counts = snapshot.name, snapshot.counts
        has_schedule = math.isfinite(counts.index.availability.until_s)
        selector = Scheduled(snapshot, self._advance) if has_schedule else snapshot
        if entry := self.entries.get(name):
            self._size -= entry.size
            entry.snapshot, entry.selector = snapshot, selector
        else:
            entry = self.entries[name] = Entry(snapshot, selector)
        self._size += entry.size
        if has_unsaved_exhaustion(counts):
            self.unsaved_exhaustion[name] = counts
        else:
            self.unsaved_exhaustion.pop(name, None)
        return entry

    def trim(self) -> None:
        """Evict the least recently used, but first those with no ads, which anyone can name."""
        if self._size > _CACHED_ADS:
            worth = {n: (e.size > _OVERHEAD_ADS, e.used_s) for n, e in self.entries.items()}
            for name in sorted(worth, key=worth.__getitem__):
                self._size -= self.entries.pop(name).size
                if self._size <= _CACHED_ADS * 0.9:
                    break

    def _advance(self, last: Snapshot) -> Snapshot:
        return self._without_refit(last, last.counts.record, last.counts.holds)

    def _without_refit(self, last: Snapshot, record: Record, holds: Mapping[str, Hold]) -> Snapshot:
        counts = last.counts.edited(record, time.time(), holds)
        return snapshot_of(last.name, counts, self._budget, last, refit=False)
