"""Reads some of the newest records of each topic, outside the consumer group."""

import time
from collections.abc import Mapping
from contextlib import closing
from typing import Any, NamedTuple

from kafka import KafkaConsumer, TopicPartition

from consumer.kafka import lean_batch
from consumer.kafka.connection import explained, kafka_python_options
from consumer.kafka.topics import Topics
from consumer.partitions import OffsetRange, Partition
from consumer.settings import Settings

# The most that is read from each topic.
_RECORDS = 2000
_BYTES = 16 * 1024 * 1024
_PARTITIONS = 32

_PATIENCE_S = 4


class Sampled(NamedTuple):
    partition: Partition
    offset: int
    stamp_ms: int
    value: bytes | None


def sample(settings: Settings) -> dict[str, list[Sampled]]:
    """Return records by topic, leaving out the topics that are empty. It takes a few seconds at
    most, and gives what it has by then. Raises UnavailableError."""
    with Topics(settings) as topics:
        ranges = topics.offset_ranges()
    wanted: dict[Any, range] = {}
    for topic in settings.topics:
        wanted |= _newest({at: offsets for at, offsets in ranges.items() if at.topic == topic})
    if not wanted:
        return {}
    lean_batch.install()
    with explained(settings):
        consumer = KafkaConsumer(
            **kafka_python_options(settings),
            group_id=None,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            allow_auto_create_topics=False,
            fetch_max_wait_ms=10,
            fetch_max_bytes=_BYTES,
        )
        with closing(consumer):
            return _read(consumer, wanted)


def _newest(ranges: Mapping[Partition, OffsetRange]) -> dict[Any, range]:
    """The last offsets of the partitions that hold most, which are least likely to be disused."""
    held = {at: range(offsets.start, offsets.readable_end) for at, offsets in ranges.items()}
    fullest = sorted(filter(held.get, held), key=lambda at: len(held[at]))[-_PARTITIONS:]
    return {TopicPartition(*at): held[at][-(_RECORDS // len(fullest)) :] for at in fullest}


def _read(consumer: Any, unread: dict[Any, range]) -> dict[str, list[Sampled]]:
    samples: dict[str, list[Sampled]] = {at.topic: [] for at in unread}
    room = dict.fromkeys(samples, _BYTES)
    consumer.assign(list(unread))
    for at, offsets in unread.items():
        consumer.seek(at, offsets.start)
    deadline_s = time.monotonic() + _PATIENCE_S
    while unread and time.monotonic() < deadline_s:
        for at, records in consumer.poll(100, _RECORDS).items():
            for record in records:
                if record.offset in unread[at] and room[at.topic] > 0:
                    room[at.topic] -= len(record.value or b"")
                    samples[at.topic].append(
                        Sampled(Partition(*at), record.offset, record.timestamp, record.value)
                    )
        for at, offsets in list(unread.items()):
            # The position also passes transaction markers, which are not records.
            if room[at.topic] <= 0 or (consumer.position(at, timeout_ms=0) or 0) >= offsets.stop:
                consumer.pause(at)
                del unread[at]
    return samples
