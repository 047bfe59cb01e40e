"""Reads a backlog once for its times alone, before it is counted.

Nobody saw these records arrive and the broker did not stamp them, so nothing else can tell which
ids they still need. Without an index, the join would have to hold the whole backlog.
"""

from collections.abc import Callable, Mapping

import numpy as np

from consumer.ingest.batches import Batcher
from consumer.ingest.cursor import Cursor
from consumer.ingest.time_index import TimeIndexBuilder
from consumer.kafka.source import Run
from consumer.partitions import OffsetRange, Partition

_SMALL_BACKLOG, _ROOMY_BACKLOG = 50_000, 500_000
_AMPLE_BYTES = 64 * 1024 * 1024
"""Four times what `_ROOMY_BACKLOG` takes in the join."""
_LEAST_GAP_S = 30


def held_whole(records: int, room_bytes: float) -> bool:
    """Whether a backlog is small enough to stay in the join whole, and so needs no index."""
    return records <= (_ROOMY_BACKLOG if room_bytes > _AMPLE_BYTES else _SMALL_BACKLOG)


def undated_end(cursor: Cursor, offsets: OffsetRange | None, window_s: int) -> int | None:
    """Return where the next records end, if nothing says to within a window when they arrived."""
    offset, watermark_s = cursor.position.offset, cursor.position.watermark_s
    if not (offsets and cursor.sightings) or cursor.index:
        return None
    end, _, by_s = cursor.sightings[0]
    end = min(end, offsets.readable_end)
    return end if offset < end and by_s - watermark_s > max(window_s, _LEAST_GAP_S) else None


class Lookahead:
    """Gives each cursor an index of the records from its position to its offset in `ends`."""

    def __init__(
        self,
        cursors: Mapping[Partition, Cursor],
        ends: Mapping[Partition, int],
        batcher: Batcher,
        builder: Callable[[], TimeIndexBuilder],
    ) -> None:
        self._cursors = cursors
        self._ends = ends
        self._batcher = batcher
        self.unfinished = {partition: builder() for partition in ends}

    def add(self, runs: list[Run]) -> None:
        for run in runs:
            if builder := self.unfinished.get(run.partition):
                by_s = self._cursors[run.partition].sightings[0].by_s
                offsets, times_s = self._batcher.times(run, by_s)
                inside = np.flatnonzero(offsets < self._ends[run.partition])
                builder.add(offsets[inside], times_s[inside])

    def finish(self, reached: Mapping[Partition, int]) -> list[Partition]:
        """Index the partitions that have been read far enough, and return them."""
        finished = [at for at in self.unfinished if reached.get(at, 0) >= self._ends[at]]
        for at in finished:
            cursor, builder = self._cursors[at], self.unfinished.pop(at)
            offsets = range(cursor.position.offset, self._ends[at])
            cursor.index = builder.build(offsets, cursor.position.watermark_s)
        return finished
