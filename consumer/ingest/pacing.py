"""How much to read at a time, and from which partitions.

Partitions are kept abreast by their watermarks, so that the join can expire during a catch-up.
"""

import math
import time
from collections.abc import Mapping

from consumer.ingest.writer import Writer
from consumer.partitions import OffsetRange, Partition, Position
from consumer.settings import Settings

SMALL_JOIN = 200_000
"""Below this many entries a join takes a few megabytes, and pausing would only cost time."""
_AMPLE_BYTES = 64 * 1024 * 1024
"""With less room, even a small join is paced. What runs ahead cannot expire, and could fill it."""
LARGE_JOIN = 4_000_000
"""Above this many, about 120 MB, ids are no longer kept for a backlog's rare late records."""
_FULL_FOR_S = 3.0
"""Redis counts as full for this long after it last refused a batch."""
_TIGHT_FOR_S = 60.0
"""For this much longer even a small join is paced, or it would fill Redis again."""
_LEAST_LEAD_S = 10
_SMALL_CALL, _LARGE_CALL = 200, 2500
"""Events in one call of the count script."""
_BEHIND_EVENTS = 5_000


class CallSize:
    """A script blocks pub/sub while it runs, so calls are large only to clear a backlog.

    The writer keeps them small even then, while requests are flowing.
    """

    def __init__(self) -> None:
        self._backlog = 0
        """About how many events have come in full polls, one after another."""

    @property
    def events(self) -> int:
        return _LARGE_CALL if self._backlog > _BEHIND_EVENTS else _SMALL_CALL

    def polled(self, asked: int, got: int) -> None:
        if got < asked:
            self._backlog //= 2
        else:
            self._backlog = min(self._backlog + got, 4 * _BEHIND_EVENTS)


class Pressure:
    """How short of room the join is."""

    def __init__(self, writer: Writer, settings: Settings) -> None:
        self._writer = writer
        self._waiting_budget = settings.waiting_clicks
        self._refused_s = -math.inf

    def refused(self) -> None:
        """Note that Redis was over its maxmemory just now."""
        self._refused_s = time.monotonic()

    @property
    def full(self) -> bool:
        return time.monotonic() < self._refused_s + _FULL_FOR_S

    @property
    def crowds(self) -> tuple[bool, bool]:
        """Whether waiting clicks are past half their limit, and whether waiting conversions are."""
        half = self._waiting_budget // 2
        return self._writer.most_waiting > half, self._writer.most_pending > half

    def needs_pacing(self, room_bytes: float) -> bool:
        small = self._writer.entries <= SMALL_JOIN and room_bytes > _AMPLE_BYTES
        return self._tight or any(self.crowds) or not small

    @property
    def room_for_stragglers(self) -> bool:
        return not self._tight and self._writer.entries <= LARGE_JOIN

    @property
    def _tight(self) -> bool:
        return time.monotonic() < self._refused_s + _FULL_FOR_S + _TIGHT_FOR_S


def ahead(
    positions: Mapping[Partition, Position],
    ranges: Mapping[Partition, OffsetRange],
    settings: Settings,
    full: bool,
    crowded: bool,
    conversions_crowded: bool = False,
) -> set[Partition]:
    """Return the partitions that should wait for the slowest one with records left to read.

    A `full` Redis lets only the slowest move. When waiting clicks are `crowded`, clicks also stay
    behind every impression that they could be waiting for, and conversions likewise behind clicks.
    Nothing waits for conversions, as the join expires without them.
    """
    conversions = settings.conversions_only_topics
    behind = {
        partition: position
        for partition, position in positions.items()
        if partition in ranges
        and position.offset < ranges[partition].readable_end
        and partition.topic not in conversions
    }
    waiting: set[Partition] = set()
    if crowded:
        impressions = settings.impressions_topics
        unread_s = [each.earliest_s for at, each in behind.items() if at.topic in impressions]
        earliest_s = min(unread_s, default=math.inf)
        waiting = {
            partition
            for partition, position in positions.items()
            if partition.topic not in impressions and position.watermark_s >= earliest_s
        }
    if conversions_crowded:
        earliest_s = min((each.earliest_s for each in behind.values()), default=math.inf)
        waiting |= {
            at
            for at in positions
            if at.topic in conversions and positions[at].watermark_s >= earliest_s
        }
    slowest_s = min((behind[at].watermark_s for at in behind.keys() - waiting), default=math.inf)
    limit_s = slowest_s + (0 if full else max(settings.window_s // 4, _LEAST_LEAD_S))
    return waiting | {at for at, position in positions.items() if position.watermark_s > limit_s}
