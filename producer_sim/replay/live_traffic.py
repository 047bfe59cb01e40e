"""Looks back through the impressions' topic for events that no replay published."""

import logging
import time
from collections.abc import Iterator, Mapping

from confluent_kafka import Consumer, KafkaError, TopicPartition

from consumer.campaigns import DEFAULT_CAMPAIGN
from consumer.errors import UnavailableError
from consumer.kafka.connection import librdkafka_options
from consumer.kafka.decoders import decoders
from consumer.settings import Settings

ID_MARK = "replayed."
"""Starts the id of every event of a log's replay."""

Offsets = Mapping[int, int]
"""By partition of the impressions' topic."""

_RECORDS_A_READ = 10_000


def live_campaigns(
    settings: Settings, starts: Offsets, ends: Offsets, patience_ms: int
) -> set[str]:
    """Return the campaigns that had live impressions between these offsets, as far as Kafka
    still holds them."""
    decoder = decoders(settings)[settings.impressions_topic]
    mark, live = f'"{ID_MARK}'.encode(), set[str]()
    for values in _values(settings, starts, ends, patience_ms):
        for events in decoder.decode([value for value in values if mark not in value]).columns:
            live.update(DEFAULT_CAMPAIGN if n is None else str(n) for n, _ in events.ads or ())
    return live


def _values(
    settings: Settings, starts: Offsets, ends: Offsets, patience_ms: int
) -> Iterator[list[bytes]]:
    topic = settings.impressions_topic
    unread = {number: end for number, end in ends.items() if end > starts.get(number, 0)}
    reader = Consumer(
        librdkafka_options(settings)
        | {
            # The library insists on a group, which this reader neither joins nor commits to.
            "group.id": settings.namespace,
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "earliest",
            "logger": logging.Logger("librdkafka", logging.CRITICAL + 1),
        }
    )
    try:
        reader.assign([TopicPartition(topic, number, starts.get(number, 0)) for number in unread])
        heard_s = time.monotonic()
        while unread:
            values = []
            for record in reader.consume(_RECORDS_A_READ, 0.1):
                error, number = record.error(), record.partition() or 0
                if error and error.code() != KafkaError._PARTITION_EOF:
                    continue
                heard_s = time.monotonic()
                if error or (record.offset() or 0) >= unread.get(number, 0):
                    unread.pop(number, None)
                else:
                    values.append(record.value() or b"")
            if time.monotonic() - heard_s > patience_ms / 1000:
                raise UnavailableError(f"Kafka at {settings.kafka} did not let {topic} be read")
            yield values
    finally:
        reader.close()
