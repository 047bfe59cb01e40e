"""Backlogs with the default window of an hour. Their records carry their producers' stamps."""

import json
import random
import time
from contextlib import contextmanager

import pytest
from confluent_kafka.admin import NewTopic

from tests.core.conftest import Adlever
from tests.faults import deployments
from tests.faults.fleet import metric
from tests.faults.rig import CLIENTS, Rig
from tests.faults.sampling import sampling
from tests.faults.traffic import producer, publish_backlog
from tests.faults.waiting import eventually

pytestmark = [pytest.mark.apache_kafka, pytest.mark.timeout(900)]

WINDOWS = 24
HOUR_MS = 3_600_000
ROOM_BYTES = 7_000_000
"""Enough for a window's ids, but not for the 200,000 below which workers do not pace themselves."""
ANY_STAMP = {"message.timestamp.after.max.ms": str(2**62)}
"""Before Kafka 4, that was the default."""
WINDOWS_OF_HOURS = {"ADLEVER_WINDOW": "1h", "ADLEVER_CONVERSION_WINDOW": "3h"}
REDIS_FULL = 'adlever_alarm{cause="redis_full"}'


@contextmanager
def empty_rig(folder, broker, click_config=None, conversions=False):
    """Its clicks are spread thin: left alone, they would run far ahead of the impressions."""
    with (
        deployments.single(folder / "redis") as redis,
        Rig(folder, broker, redis, conversions=conversions, **WINDOWS_OF_HOURS) as rig,
    ):
        topics = [
            NewTopic(rig.settings.impressions_topic, 2, config=ANY_STAMP),
            NewTopic(rig.settings.clicks_topic, 5, config=ANY_STAMP | (click_config or {})),
            *(NewTopic(name, 2, config=ANY_STAMP) for name in rig.settings.conversions_topics),
            NewTopic(rig.settings.dead_letters_topic, 1),
        ]
        for done in rig.admin.create_topics(topics).values():
            done.result()
        yield rig


def with_wrong_clocks(number, true_ms):
    """Two long runs of wrong stamps, and a scattering of absurd ones."""
    if 100_000 <= number < 110_000:
        return true_ms + 15 * HOUR_MS
    if 600_000 <= number < 610_000:
        return true_ms - 10 * HOUR_MS
    return {0: 1, 1: 2 * true_ms}.get(number % 5000, true_ms)


@pytest.fixture(scope="module")
def backlog(broker, tmp_path_factory):
    """A little live traffic, and then a copy of an old day.

    That is several times the join that workers allow themselves before they keep in step.
    """
    with empty_rig(tmp_path_factory.mktemp("backlog"), broker) as rig:
        publish_backlog(rig.settings, 1, 5000, seed="live")
        publish_backlog(rig.settings, WINDOWS, 1_000_000, ago_s=86_400, stamp=with_wrong_clocks)
        yield rig


@pytest.fixture
def rig(backlog):
    """The same log, with nothing counted."""
    yield backlog
    for worker in list(backlog.fleet.workers):
        backlog.fleet.kill(worker)
    backlog.redis.primaries()[0].start()


def count_backlog(rig, clients):
    """Return the most entries that the join held."""
    with sampling(rig.join_entries, 0.05) as entries:
        for client in clients:
            rig.fleet.add(ADLEVER_KAFKA_CLIENT=client)
        rig.catch_up()
    rig.verify()
    assert not rig.fleet.crashes()
    return max(entries)


def leave_room(rig, size_bytes):
    (server,) = rig.redis.primaries()
    limit = deployments.info(server, "memory")["used_memory"] + size_bytes
    deployments.command(server, "CONFIG", "SET", "maxmemory", limit)
    return server, limit


@pytest.mark.parametrize("client", CLIENTS)
def test_the_join_expires_while_workers_catch_up(rig, client):
    most = count_backlog(rig, [client] * 3)
    impressions = sum(shown for shown, _ in rig.counts().values())
    assert rig.oracle.events() > 1_000_000
    assert impressions / WINDOWS < most < impressions / 2


def test_a_redis_too_small_for_the_backlog_makes_room_by_itself(rig):
    server, limit = leave_room(rig, ROOM_BYTES)
    count_backlog(rig, [*CLIENTS, CLIENTS[0]])
    assert any("Redis is full" in worker.log() for worker in rig.fleet.workers)
    assert deployments.info(server, "memory")["used_memory_peak"] < 2 * limit


@pytest.mark.parametrize("clicks_stamped_by", ["CreateTime", "LogAppendTime"])
def test_a_rebuild_agrees_with_the_live_count(broker, tmp_path, clicks_stamped_by):
    stamps = {"message.timestamp.type": clicks_stamped_by}
    with empty_rig(tmp_path, broker, stamps, conversions=True) as rig:
        for client in CLIENTS:
            rig.fleet.add(ADLEVER_KAFKA_CLIENT=client)
        publish_backlog(rig.settings, 1, 5000, seed="live")
        rig.recover_partitions()
        publish_backlog(rig.settings, WINDOWS, 150_000, ago_s=86_400)
        rig.fleet.kill(rig.fleet.workers[0])
        rig.verify()
        leave_room(rig, 30_000_000)  # With ample room, this backlog would not be read ahead.
        said = Adlever(rig.env)("store", "rebuild", "--yes").stderr
        rig.verify()
        assert "reading a backlog once for its times" in said


def test_a_log_that_cannot_be_joined_in_the_memory_allowed_raises_an_alarm(broker, tmp_path):
    """Its times are shuffled, so any id may be needed until the very end."""
    with empty_rig(tmp_path, broker) as rig:
        sender, chance = producer(rig.settings, {}), random.Random(0)
        yesterday_ms = int(time.time() * 1000) - 24 * HOUR_MS
        times = [yesterday_ms - chance.randrange(24 * HOUR_MS) for _ in range(80_000)]
        for topic, step in zip(rig.settings.topics, (1, -10), strict=True):
            for name, ts in list(enumerate(times))[::step]:
                event = {"id": f"{name}", "campaign": "home", "ad": "a", "ts": ts}
                sender.produce(topic, json.dumps(event), timestamp=ts)
        sender.flush()
        server, _ = leave_room(rig, 1_500_000)
        worker = rig.fleet.add()
        eventually("the alarm", lambda: metric(worker, REDIS_FULL))
        eventually("the reason", lambda: "raise maxmemory" in worker.get("/readyz").text)
        deployments.command(server, "CONFIG", "SET", "maxmemory", 0)
        rig.verify()
        assert rig.counts() == {("home", "a"): (80_000, 8_000)}
        eventually("the alarm to end", lambda: not metric(worker, REDIS_FULL))
