"""Kafka and Redis together, for as long as a `with` block lasts."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from producer_sim.guard import scratch_folder
from producer_sim.stack.apache_kafka import ApacheKafka
from producer_sim.stack.embedded_broker import EmbeddedBroker
from producer_sim.stack.redis_server import RedisServer

_TOPICS = {
    "ADLEVER_IMPRESSIONS_TOPIC": "ad-impressions",
    "ADLEVER_CLICKS_TOPIC": "ad-clicks",
    "ADLEVER_DEAD_LETTERS_TOPIC": "ad-dead-letters",
}
_CONVERSIONS = {"ADLEVER_CONVERSIONS_TOPIC": "ad-conversions"}


@dataclass(frozen=True)
class Servers:
    kafka: ApacheKafka | EmbeddedBroker
    redis: RedisServer
    topics: dict[str, str]

    @property
    def settings(self) -> dict[str, str]:
        return self.kafka.settings | self.redis.settings | self.topics

    def check(self) -> None:
        """Raise if either has ended."""
        self.kafka.check()
        self.redis.check()


@contextmanager
def local_servers(apache_kafka: bool = False, *, conversions: bool = False) -> Iterator[Servers]:
    """Run both with the topics made, and delete their data at the end."""
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(scratch_folder())
        redis = cleanup.enter_context(RedisServer(folder / "redis"))
        kafka = (ApacheKafka if apache_kafka else EmbeddedBroker)(folder / "kafka")
        cleanup.enter_context(kafka)
        servers = Servers(kafka, redis, _TOPICS | (_CONVERSIONS if conversions else {}))
        if isinstance(kafka, EmbeddedBroker):
            kafka.create_topics(servers.topics.values())
        else:
            _create_topics(servers.settings)
        yield servers


@contextmanager
def local_stack(apache_kafka: bool = False) -> Iterator[dict[str, str]]:
    """As `local_servers`, yielding the ADLEVER_* variables that reach them."""
    with local_servers(apache_kafka) as servers:
        yield servers.settings


def _create_topics(env: dict[str, str]) -> None:
    from consumer.kafka.topics import create_topics
    from consumer.settings import Settings

    create_topics(Settings.load(env=env))
