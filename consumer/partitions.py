"""Places in the Kafka log, as both the Kafka side and the store speak of them."""

from collections.abc import Collection
from typing import NamedTuple, Self

Span = tuple[int, int]
"""From one time up to another, in seconds."""

_NAMED = 3


class Partition(NamedTuple):
    topic: str
    number: int

    @classmethod
    def parse(cls, text: str) -> Self:
        topic, number = text.split(":")
        return cls(topic, int(number))

    def __str__(self) -> str:
        return f"{self.topic}:{self.number}"


def named(partitions: Collection[Partition]) -> str:
    """Name the first few, for a message."""
    first, more = sorted(partitions)[:_NAMED], len(partitions) - _NAMED
    return ", ".join(map(str, first)) + (f" and {more:,} more" if more > 0 else "")


class Position(NamedTuple):
    offset: int
    """The first record that is not counted yet."""
    watermark_s: int
    """No record from `offset` on is dated before this time."""
    topic_id: str
    """Empty where the broker gives none."""
    first_end: int = 0
    """Until `offset` reaches it: where the partition ended when the namespace first saw it."""
    holds: tuple[Span, ...] = ()
    """The times behind the watermark that the `ts` of an unread record may have, in order."""

    @property
    def earliest_s(self) -> int:
        return self.holds[0][0] if self.holds else self.watermark_s


class OffsetRange(NamedTuple):
    """The offsets that Kafka holds of a partition."""

    start: int
    readable_end: int
    """Below `end` while a transaction is open."""
    end: int
    topic_id: str
