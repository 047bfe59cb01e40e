"""What the admin connection reads from a real broker."""

from contextlib import ExitStack, closing

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions

from consumer.errors import KafkaUnavailableError
from consumer.kafka.source import source_type
from consumer.kafka.topics import Topics, create_topics
from consumer.partitions import Partition
from consumer.settings import Settings
from tests.core.test_kafka import eventually

pytestmark = pytest.mark.apache_kafka


@pytest.mark.parametrize("client", ["kafka-python", "librdkafka"])
def test_readers_are_the_members_of_the_group_with_their_partitions(env, client):
    one_topic = {"ADLEVER_CLICKS_TOPIC": env["ADLEVER_IMPRESSIONS_TOPIC"]}
    settings = Settings.load(env | one_topic, kafka_client=client)
    create_topics(settings, partitions=1)
    only = Partition(settings.clicks_topic, 0)
    with Topics(settings) as topics:
        eventually(topics.readers, [])
        with ExitStack() as stack:
            sources = []

            def readers():
                for source in sources:
                    source.poll(0.05, 1)
                return sorted(topics.readers() or [])

            for expected in [[only]], [[], [only]]:
                sources.append(stack.enter_context(closing(source_type(settings)(settings))))
                eventually(readers, expected)
        eventually(topics.readers, [])


def test_offset_ranges_follow_transactions_deletions_and_new_partitions(env):
    settings = Settings.load(env)
    create_topics(settings, partitions=2)
    topic, options = settings.clicks_topic, {"bootstrap.servers": settings.kafka}
    admin, producer = AdminClient(options), Producer(options | {"transactional.id": topic})
    producer.init_transactions(60)
    for records, committed in [(3, True), (2, False)]:
        producer.begin_transaction()
        for _ in range(records):
            producer.produce(topic, "{}", partition=1)
        producer.flush(30)
        if committed:
            producer.commit_transaction(60)
    for done in admin.delete_records([TopicPartition(topic, 1, 2)]).values():
        done.result()
    with Topics(settings) as topics:

        def offsets():
            return [
                offsets[:3] for at, offsets in topics.offset_ranges().items() if at.topic == topic
            ]

        eventually(offsets, [(0, 0, 0), (2, 4, 6)])
        admin.create_partitions([NewPartitions(topic, 3)])[topic].result()
        producer.abort_transaction(60)
        eventually(offsets, [(0, 0, 0), (2, 7, 7), (0, 0, 0)])
        assert len({offsets.topic_id for offsets in topics.offset_ranges().values()} - {""}) == 2


def test_the_check_names_every_missing_topic(env):
    settings = Settings.load(env)
    with Topics(settings) as topics:
        with pytest.raises(KafkaUnavailableError) as raised:
            topics.check()
        assert all(name in str(raised.value) for name in settings.topics)
        assert settings.dead_letters_topic in str(raised.value)
        create_topics(settings, partitions=1)
        topics.check()


def test_offset_ranges_come_from_each_partitions_own_leader():
    """librdkafka's mock cluster stands in for three brokers."""
    producer = Producer({"test.mock.num.brokers": 3, "log_level": 0})
    topics, expected, leaders = [f"topic-{n}" for n in range(5)], {}, set()
    for topic in topics:
        cluster = producer.list_topics(topic, timeout=30)
        for number, partition in cluster.topics[topic].partitions.items():
            leaders.add(partition.leader)
            expected[topic, number] = len(expected)
            for _ in range(expected[topic, number]):
                producer.produce(topic, "{}", partition=number)
    assert producer.flush(30) == 0
    assert len(leaders) > 1
    settings = Settings.load(
        {},
        kafka=",".join(f"{broker.host}:{broker.port}" for broker in cluster.brokers.values()),
        kafka_api_version="2.3",
        impressions_topic=",".join(topics),
        clicks_topic=topics[0],
    )
    with Topics(settings) as admin:
        assert {at: offsets.end for at, offsets in admin.offset_ranges().items()} == expected
