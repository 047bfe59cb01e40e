"""Finds the topics and the ACLs that a worker would lack, before it needs them."""

from dataclasses import dataclass
from typing import Any, Self

from kafka.admin import ACLOperation
from kafka.errors import (
    GroupAuthorizationFailedError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
)
from kafka.protocol.consumer import HeartbeatRequest

from consumer.errors import KafkaUnavailableError
from consumer.kafka.admin import Admin, raise_for
from consumer.settings import Settings


@dataclass(frozen=True)
class Access:
    absent: list[str]
    """Topics that do not exist. A forbidden one is not here, as Kafka will not say if it does."""
    denied: list[str]
    """ACLs, such as `Read on topic ad-clicks`."""
    denied_to_api: list[str]
    """Those that only the HTTP API needs, to write events."""

    @classmethod
    def of(cls, admin: Admin, settings: Settings) -> Self:
        needs = dict.fromkeys(settings.topics, "Read") | {settings.dead_letters_topic: "Write"}
        topics = {topic.name: topic for topic in admin.metadata(needs, with_rights=True).topics}
        absent = [name for name in needs if _is_absent(topics[name])]
        denied = [
            f"{operation} on topic {name}"
            for name, operation in needs.items()
            if _denies(topics[name], operation)
        ]
        if _denies_group(admin, settings.namespace):
            denied.append(f"Read on group {settings.namespace}")
        written = settings.impressions_topic, settings.clicks_topic, settings.conversions_topic
        unwritable = (name for name in needs if name in written and _denies(topics[name], "Write"))
        return cls(absent, denied, [f"Write on topic {name}" for name in unwritable])

    def problems(self) -> list[str]:
        rights = [missing_rights(*self.denied)] if self.denied else []
        return [str(error) for error in (*rights, *map(missing_topic, self.absent))]


def missing_topic(name: str) -> KafkaUnavailableError:
    return KafkaUnavailableError(f"Kafka has no topic {name}; `adlever init` creates it")


def missing_rights(*acls: str) -> KafkaUnavailableError:
    return KafkaUnavailableError(f"Kafka's ACLs must allow this user {', '.join(acls)}")


def require_topic(topic: Any) -> None:
    """Raise unless Metadata has described this topic of events."""
    if _is_absent(topic):
        raise missing_topic(topic.name)
    if topic.error_code == TopicAuthorizationFailedError.errno:
        raise missing_rights(f"Read on topic {topic.name}")
    raise_for(topic.error_code, topic.name)


def _is_absent(topic: Any) -> bool:
    return bool(topic.error_code == UnknownTopicOrPartitionError.errno)


def _denies(topic: Any, operation: str) -> bool:
    if topic.error_code:
        return bool(topic.error_code == TopicAuthorizationFailedError.errno)
    # The topic was just described, so a list without Describe is from a broker that keeps none.
    allowed = topic.authorized_operations or ()
    return ACLOperation.DESCRIBE in allowed and ACLOperation[operation.upper()] not in allowed


def _denies_group(admin: Admin, group: str) -> bool:
    """A heartbeat from no member changes nothing, and any broker checks its ACL first.

    Describing the group would need its coordinator, which a new cluster does not have yet.
    """
    response = admin.ask(HeartbeatRequest(group_id=group, generation_id=-1, member_id=""))
    return bool(response.error_code == GroupAuthorizationFailedError.errno)
