"""Where the worker is in one partition: the next offset, and the watermark that goes with it.

A producer's stamps can be anything, so they never move a watermark. Three things do:

- A survey saw the partition end at some offset, and the worker has read that far.
- The broker stamped a record that the worker has read.
- The worker has read ahead through a backlog, and has an index of its times.
"""

from collections import deque
from typing import NamedTuple

from consumer.ingest.time_index import TimeIndex
from consumer.kafka.source import Run
from consumer.partitions import Position

MAX_CLOCK_LEAD_S = 60
"""A stamp further ahead of this machine's clock than this is certainly wrong."""
_IN_FLIGHT_S = 2
"""How long after its stamp a record may become visible in a partition's end offset."""
_CLOSE_SIGHTINGS = 32
"""A minute of surveys, so that the watermark catches up as soon as a transaction commits."""


class Sighting(NamedTuple):
    """A partition's end offset at a known time."""

    end: int
    after_s: int
    """The records from `end` on arrived after this time."""
    by_s: int
    """Those before `end` had arrived by this time."""


class Cursor:
    def __init__(self, position: Position) -> None:
        self.position = position
        self.index: TimeIndex | None = None
        """The times of the backlog ahead. It is dropped once the position leaves that backlog."""
        self.sightings: deque[Sighting] = deque()
        """Those that the position has not reached yet, oldest first."""

    def add_sighting(self, end: int, asked_s: float, answered_s: float, spacing_s: float) -> None:
        """While the worker lags far, only one sighting is kept for each `spacing_s`."""
        new, last = Sighting(end, int(asked_s) - _IN_FLIGHT_S, int(answered_s) + 1), self.sightings
        if last and last[-1].end == end:
            last[-1] = last[-1]._replace(after_s=new.after_s)
        elif len(last) < _CLOSE_SIGHTINGS or new.by_s >= last[-1].by_s + spacing_s:
            last.append(new)

    def arrived_by_s(self, offset: int, now_s: int) -> int:
        return next((each.by_s for each in self.sightings if each.end > offset), now_s)

    def advance(self, run: Run, now_s: int, *, stragglers: bool) -> None:
        """Move past `run`."""
        self.move(run.offsets[-1] + 1, _sure_stamp_s(run, -1, now_s), stragglers=stragglers)

    def advance_watermark_to(self, run: Run, now_s: int) -> None:
        """Stay before `run`, which is next, but move the watermark up to its arrival."""
        self.move(0, _sure_stamp_s(run, 0, now_s), stragglers=False)

    def move(self, offset: int, watermark_s: int = 0, *, stragglers: bool = True) -> None:
        """Move up to `offset` and `watermark_s`. The index or a sighting may raise the watermark.

        Stragglers are rare late records in a backlog. Without `stragglers` they get no holds, so
        the ids that they would match may expire first.
        """
        old = self.position
        offset, watermark_s = max(offset, old.offset), max(watermark_s, old.watermark_s)
        holds = old.holds
        if index := self._keep_index_for(offset):
            watermark_s = max(watermark_s, index.watermark_s(offset))
            holds = index.holds(offset, stragglers=stragglers)
        while self.sightings and self.sightings[0].end <= offset:
            watermark_s, holds = max(watermark_s, self.sightings.popleft().after_s), ()
        first_end = old.first_end if offset < old.first_end else 0
        self.position = Position(offset, watermark_s, old.topic_id, first_end, holds)

    def rewind(self, position: Position) -> None:
        """Go to a stored position. What is known of the records after it stays true."""
        self.position = position
        self._keep_index_for(position.offset)

    def _keep_index_for(self, offset: int) -> TimeIndex | None:
        if self.index and offset not in self.index.offsets:
            self.index = None
        return self.index


def _sure_stamp_s(run: Run, row: int, now_s: int) -> int:
    """0 unless a broker with a sound clock stamped the record."""
    stamp_s = run.stamps_ms[row] // 1000
    return stamp_s if run.stamped_by_broker and stamp_s <= now_s + MAX_CLOCK_LEAD_S else 0
