"""Reads the offset range of every partition, cheaply enough to repeat every few seconds."""

import time
from collections import defaultdict
from typing import Any

from kafka import OffsetSpec
from kafka.errors import LeaderNotAvailableError, NotLeaderForPartitionError
from kafka.protocol.consumer import ListOffsetsRequest

from consumer.kafka.access import require_topic
from consumer.kafka.admin import Admin, raise_for
from consumer.kafka.connection import TIMEOUT_MS
from consumer.partitions import OffsetRange, Partition

_Leaders = dict[str, list[int]]
"""For each topic, the broker that leads each of its partitions."""

_READ_UNCOMMITTED, _READ_COMMITTED = 0, 1
_QUERIES = (
    (OffsetSpec.EARLIEST, _READ_UNCOMMITTED),
    (OffsetSpec.LATEST, _READ_COMMITTED),
    (OffsetSpec.LATEST, _READ_UNCOMMITTED),
)
"""An OffsetRange's three offsets. Asked in this order, the readable end cannot pass the end."""
_RETRY_S = 0.1


class OffsetRangeReader:
    """Safe to share between threads. Raises KafkaError."""

    def __init__(self, admin: Admin, topics: list[str]) -> None:
        self._admin = admin
        self._topics = topics
        self._plan = _Plan({})

    def read(self) -> dict[Partition, OffsetRange]:
        """Waits for a leader that is moving."""
        deadline_s = time.monotonic() + TIMEOUT_MS / 1000
        while True:
            try:
                return self._read_once()
            except NotLeaderForPartitionError:
                if time.monotonic() > deadline_s:
                    raise
                time.sleep(_RETRY_S)

    def _read_once(self) -> dict[Partition, OffsetRange]:
        leaders, topic_ids = {}, {}
        for topic in self._admin.metadata(self._topics).topics:
            require_topic(topic)
            by_number = {each.partition_index: each.leader_id for each in topic.partitions}
            leaders[topic.name] = [by_number[number] for number in range(len(by_number))]
            topic_ids[topic.name] = str(topic.topic_id or "")
        if (plan := self._plan).leaders != leaders:
            plan = self._plan = _Plan(leaders)
        starts, readable_ends, ends = (self._offsets(plan, *query) for query in _QUERIES)
        return {
            at: OffsetRange(start, readable_end, end, topic_ids[name])
            for name, partitions in plan.partitions.items()
            for at, start, readable_end, end in zip(
                partitions, starts[name], readable_ends[name], ends[name], strict=True
            )
        }

    def _offsets(self, plan: "_Plan", spec: Any, isolation: int) -> dict[str, list[int]]:
        found: dict[str, dict[int, int]] = defaultdict(dict)
        for broker, topics in plan.rows[spec].items():
            # Version 2 is the first that knows of transactions.
            request = ListOffsetsRequest(isolation_level=isolation, topics=topics, min_version=2)
            for topic in self._admin.ask(request, broker).topics:
                offsets = found[topic.name]
                for each in topic.partitions:
                    if each.error_code:
                        raise_for(each.error_code, Partition(topic.name, each.partition_index))
                    offsets[each.partition_index] = each.offset
        return {
            name: [found[name][at.number] for at in partitions]
            for name, partitions in plan.partitions.items()
        }


class _Plan:
    """The contents of the requests. They are slow to build, so are kept until a leader changes."""

    def __init__(self, leaders: _Leaders) -> None:
        self.leaders = leaders
        self.partitions = {
            name: [Partition(name, number) for number in range(len(leaders[name]))]
            for name in sorted(leaders)
        }
        led: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for name, brokers in leaders.items():
            for number, broker in enumerate(brokers):
                if broker < 0:
                    raise LeaderNotAvailableError(f"{Partition(name, number)} has no leader")
                led[broker][name].append(number)
        self.rows = {
            spec: {broker: _rows(topics, spec) for broker, topics in led.items()}
            for spec in (OffsetSpec.EARLIEST, OffsetSpec.LATEST)
        }


def _rows(topics: dict[str, list[int]], spec: Any) -> list[Any]:
    topic_row = ListOffsetsRequest.ListOffsetsTopic
    partition_row = topic_row.ListOffsetsPartition
    # Every field is given, since a default is looked up again at each encoding.
    fields = {"timestamp": int(spec), "current_leader_epoch": -1}
    return [
        topic_row(
            name=name, partitions=[partition_row(partition_index=n, **fields) for n in numbers]
        )
        for name, numbers in topics.items()
    ]
