"""Makes the topics, and asks the brokers what they hold."""

from contextlib import suppress
from types import TracebackType
from typing import Self

from kafka import TopicPartition
from kafka.admin import ConfigResource
from kafka.errors import (
    GroupAuthorizationFailedError,
    IncompatibleBrokerVersion,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
)
from kafka.protocol.admin import DescribeGroupsRequest
from kafka.protocol.consumer.metadata import ConsumerProtocolAssignment
from kafka.protocol.metadata import FindCoordinatorRequest

from consumer.errors import KafkaUnavailableError
from consumer.kafka.access import Access, missing_rights
from consumer.kafka.admin import Admin
from consumer.kafka.connection import TIMEOUT_MS, explained, kafka_python_options
from consumer.kafka.offset_ranges import OffsetRangeReader
from consumer.partitions import OffsetRange, Partition
from consumer.settings import Settings

DEFAULT_PARTITIONS = 6
_MS_TO_MAKE_A_PARTITION = 100
_SETTLED_STATES = ("Stable", "Empty", "Dead")
"""A group that never existed is Dead. One whose coordinator cannot answer has no state."""


class Topics:
    """An admin connection. It blocks, for a few seconds at most, and raises UnavailableError."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        with explained(settings):
            self._admin = Admin(**kafka_python_options(settings))
        self._offset_ranges = OffsetRangeReader(self._admin, settings.topics)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._admin.close()

    def access(self) -> Access:
        with explained(self._settings):
            return Access.of(self._admin, self._settings)

    def check(self) -> None:
        """Raise KafkaUnavailableError, naming every ACL and topic that a worker would lack."""
        if problems := self.access().problems():
            raise KafkaUnavailableError(". ".join(problems))

    def missing(self) -> list[str]:
        """The topics that do not exist. Raises if an ACL is missing, as that can hide a topic."""
        access = self.access()
        if access.denied:
            raise missing_rights(*access.denied)
        return access.absent

    def create(self, name: str, partitions: int, replicas: int | None) -> None:
        with explained(self._settings):
            topic = {
                "num_partitions": partitions,
                "replication_factor": replicas or min(3, self.broker_count()),
                # The broker's clock, not each producer's, then says when a record arrived.
                "configs": {"message.timestamp.type": "LogAppendTime"},
            }
            try:
                with suppress(TopicAlreadyExistsError):
                    self._admin.create_topics({name: topic})
            except TopicAuthorizationFailedError:
                raise missing_rights(f"Create on topic {name}") from None
            self._admin.wait_for_topics([name], TIMEOUT_MS + partitions * _MS_TO_MAKE_A_PARTITION)

    def broker_count(self) -> int:
        with explained(self._settings):
            return len(self._admin.metadata([]).brokers)

    def offset_ranges(self) -> dict[Partition, OffsetRange]:
        """What each partition of the event topics holds."""
        with explained(self._settings):
            return self._offset_ranges.read()

    def stamped_by_broker(self) -> bool:
        """Whether the broker stamps the records of every event topic. False if it will not say."""
        key, names = "message.timestamp.type", self._settings.topics
        resources = [ConfigResource("topic", name, [key]) for name in names]
        with explained(self._settings):
            try:
                configs = self._admin.describe_configs(resources, config_filter="all")["topic"]
            except IncompatibleBrokerVersion:
                return False
        return all(configs[name].get(key, {}).get("value") == "LogAppendTime" for name in names)

    def read_before(self, partitions: list[Partition]) -> bool:
        """Whether the consumer group has ever committed a record of these partitions."""
        group = self._settings.namespace
        with explained(self._settings):
            asked = [TopicPartition(*partition) for partition in partitions]
            offsets = self._admin.list_group_offsets({group: asked})[group]
        return any(committed.offset > 0 for committed in offsets.values())

    def readers(self) -> list[list[Partition]] | None:
        """The partitions of each member of the consumer group.

        None during a rebalance, and where the broker cannot say.
        """
        if self._settings.kafka_api_version:
            return None
        group = self._settings.namespace
        with explained(self._settings):
            # Asked each time, since kafka-python would remember a coordinator that has moved.
            coordinator = self._admin.ask(FindCoordinatorRequest(key=group, max_version=3))
            if coordinator.error_code == GroupAuthorizationFailedError.errno:
                raise missing_rights(f"Read on group {group}")
            if coordinator.error_code:
                return None
            request = DescribeGroupsRequest(groups=[group], include_authorized_operations=False)
            (described,) = self._admin.ask(request, coordinator.node_id).groups
        if described.group_state not in _SETTLED_STATES:
            return None
        return [_assigned(member.member_assignment) for member in described.members]


def _assigned(assignment: bytes) -> list[Partition]:
    topics = ConsumerProtocolAssignment.decode(assignment).assigned_partitions if assignment else ()
    return sorted(Partition(each.topic, number) for each in topics for number in each.partitions)


def create_topics(
    settings: Settings, partitions: int = DEFAULT_PARTITIONS, replicas: int | None = None
) -> list[str]:
    """Create the topics that are missing, and return their names. Raises if an ACL is missing."""
    with Topics(settings) as topics:
        missing = topics.missing()
        for name in missing:
            topics.create(name, partitions if name in settings.topics else 1, replicas)
        # A broker lists the rights on a topic only once it exists.
        if missing and (denied := topics.access().denied):
            raise missing_rights(*denied)
    return missing
