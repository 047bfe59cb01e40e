"""Compares the store with Kafka, to catch what would make the counts silently wrong."""

import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from consumer.errors import HaltError
from consumer.kafka.topics import Topics
from consumer.partitions import OffsetRange, Partition, Position
from consumer.settings import Settings
from consumer.store import Store
from consumer.store.layout import Layout
from consumer.store.shard import Positions, Shard, lowest

CAUSES = (
    "topic_recreated",
    "retention_gap",
    "log_truncated",
    "clock_jumped",
    "evicting_policy",
    "format_newer",
    "settings_differ",
    "store_lost",
)
LOG_CHANGES = "topic_recreated", "log_truncated"
"""The causes after which Kafka lacks records that were counted, and no offset shows it."""
STORE_LOST = (
    "Redis lost its data, so counts were rebuilt from what Kafka retains; restore the campaigns "
    "with `adlever campaigns apply`, then clear this alarm with `adlever store accept`"
)
_CLOCKS_AGREE_S = 3600
_WAY_ON = "`adlever store accept` goes on from here"


class Break(NamedTuple):
    """A stored position that no longer fits its partition, and the nearest one that does."""

    cause: str
    message: str
    resume_at: Position


@dataclass(frozen=True)
class Survey:
    taken_s: float
    """No later than the moment that `ranges` describe."""
    answered_s: float
    """No earlier than that moment."""
    ranges: dict[Partition, OffsetRange]
    positions: list[Positions]
    """By shard."""
    halts: list[HaltError]
    room_bytes: float
    """Left below maxmemory on the fullest node. Infinite where Redis has no limit, or hides it."""

    @cached_property
    def lowest(self) -> Positions:
        return lowest(self.positions)

    @cached_property
    def lag(self) -> dict[Partition, int]:
        """Records not yet counted, hidden ones too."""
        stored = self.lowest
        return {
            at: max(0, offsets.end - (stored[at].offset if at in stored else offsets.start))
            for at, offsets in self.ranges.items()
        }

    @cached_property
    def hidden(self) -> dict[Partition, int]:
        """Records in or behind an open transaction, for the partitions that have any."""
        counts = {at: offsets.end - offsets.readable_end for at, offsets in self.ranges.items()}
        return {at: count for at, count in counts.items() if count > 0}

    @cached_property
    def readable(self) -> dict[Partition, int]:
        """Records that could be counted now, for the partitions with a position that have any."""
        counts = {at: lag - self.hidden.get(at, 0) for at, lag in self.lag.items() if lag}
        return {at: count for at, count in counts.items() if count > 0 and at in self.lowest}


def survey(store: Store, shards: list[Shard], topics: Topics) -> Survey:
    """Changes nothing."""
    # Both Kafka's offsets and the positions only rise. Each check gets the reading of the
    # positions that is sure to pass when all is well.
    before = [shard.positions() for shard in shards]
    # The earlier of two clocks, so that one that jumps ahead cannot expire the join.
    taken_s, ranges = min(time.time(), shards[0].clock_s()), topics.offset_ranges()
    after = [shard.positions() for shard in shards]
    halts = {
        found.message: HaltError(found.cause, f"{found.message}; {_WAY_ON}")
        for earlier, later in zip(before, after, strict=True)
        for found in breaks(earlier, ranges, later).values()
    }
    memories = [shard.memory() for shard in shards]
    evicting = evicting_policies(memories) - {store.accepted_policy()}
    found = [*halts.values(), *map(_eviction_halt, evicting)]
    return Survey(taken_s, time.time(), ranges, after, found, room_bytes(memories))


def room_bytes(memories: Iterable[dict[str, Any]]) -> float:
    limited = (each for each in memories if each.get("maxmemory"))
    rooms = (each["maxmemory"] - each.get("used_memory", 0) for each in limited)
    return float(min(rooms, default=math.inf))


def breaks(
    before: Positions, ranges: Mapping[Partition, OffsetRange], after: Positions
) -> dict[Partition, Break]:
    found = {}
    for at in sorted(before.keys() & after.keys() & ranges.keys()):
        (start, _, end, topic_id), position = ranges[at], after[at]
        if position.topic_id != topic_id and position.topic_id and topic_id:
            message = f"topic {at.topic} was deleted and made again"
            found[at] = Break("topic_recreated", message, Position(start, 0, topic_id))
        elif (promised := max(position.offset, position.first_end)) < start:
            message = (
                f"Kafka's retention removed {start - promised:,} records of {at} "
                "before they were counted"
            )
            found[at] = Break("retention_gap", message, position._replace(offset=start))
        elif min(before[at].offset, position.offset) > end:
            message = f"{at} was truncated to offset {end}, below the {position.offset} counted"
            found[at] = Break("log_truncated", message, position._replace(offset=end))
        elif position.watermark_s > time.time() + _CLOCKS_AGREE_S:
            message = "the store's time is over an hour ahead: a clock is wrong, or was"
            found[at] = Break("clock_jumped", message, position._replace(watermark_s=0, holds=()))
    return found


def evicting_policies(memories: Iterable[dict[str, Any]]) -> set[str]:
    """No key of adlever's expires, so only the allkeys policies can evict one."""
    policies = {memory.get("maxmemory_policy", "") for memory in memories}
    return {policy for policy in policies if policy.startswith("allkeys")}


def _eviction_halt(policy: str) -> HaltError:
    return HaltError(
        "evicting_policy",
        f"Redis's maxmemory-policy is {policy}, which may silently evict counts; set it to "
        f"noeviction, or else {_WAY_ON}",
    )


def claim_layout(store: Store, settings: Settings) -> Layout:
    """Make the settings the store's layout if it has none. Raises HaltError if it has another."""
    wanted = Layout.of(settings)
    while (stored := store.layout()) is None:
        store.replace_layout(None, wanted)
    stored.check_same(wanted)
    return stored


def first_positions(ranges: Mapping[Partition, OffsetRange], stored: Positions) -> Positions:
    """Return a position for each partition that has none in `stored`.

    A watermark of 0 holds back expiry until the partition has been read. What a topic holds when
    it is first seen was never promised, unlike what a partition that it gains later holds.
    """
    known = {at.topic for at in stored}
    return {
        at: Position(start, 0, topic_id, end if end > start and at.topic not in known else 0)
        for at, (start, _, end, topic_id) in ranges.items()
        if at not in stored
    }


def past_retention(positions: Positions, ranges: Mapping[Partition, OffsetRange]) -> Positions:
    """Return new positions where retention removed only records that were never promised."""
    return {
        at: position._replace(offset=ranges[at].start)
        for at, position in positions.items()
        if at in ranges and position.offset < ranges[at].start <= position.first_end
    }


def skipped(count: int) -> str:
    return (
        f"skipped {count:,} records from before this namespace's first start, which Kafka's "
        "retention removed before they were read"
    )
