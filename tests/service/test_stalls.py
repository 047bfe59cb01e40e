"""Records that wait although every server answers: the worker gets past it, or says why not."""

import json
import os
import signal
from contextlib import closing

import confluent_kafka
import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from consumer.settings import Settings
from consumer.store import Store
from consumer.store.folding import fold
from consumer.store.ledger import Ledger
from producer_sim.stack import ApacheKafka
from tests.core.conftest import Adlever
from tests.faults.waiting import eventually
from tests.servers.names import fresh_names
from tests.service.conftest import counts, impressions, produce, with_campaign
from tests.service.test_halts import Scene
from tests.service.watching import failed_checks, metric, processes, says

pytestmark = pytest.mark.apache_kafka

NO_STICKING = {"sticky.partitioning.linger.ms": 0}

each_client = pytest.mark.parametrize("client", ["kafka-python", "librdkafka"])


def findings(adlever):
    checks = json.loads(adlever("doctor", "--json", code=1).stdout)["checks"]
    return {each["message"]: each["status"] for each in checks if each["check"] == "counting"}


def test_an_open_transaction_shows_as_lag_and_raises_an_alarm(env, start_worker):
    scene = Scene(env | {"ADLEVER_WINDOW": "10s"}, start_worker)
    address = env["ADLEVER_KAFKA"]
    options = {"transactional.id": scene.topic, "transaction.timeout.ms": 600_000}
    holder = confluent_kafka.Producer({"bootstrap.servers": address} | options)
    holder.init_transactions(60)
    holder.begin_transaction()
    holder.produce(scene.topic, json.dumps(impressions("blue", 1)[0]))
    holder.flush(30)
    scene.show("green", 5)
    eventually("the lag", lambda: metric(scene.worker, "lag_records") == 6)
    scene.halts("open_transaction", f"an open transaction hides 6 records of {scene.topic}:0")
    assert metric(scene.worker, "lag_seconds") >= 10
    assert "adlever worker" not in failed_checks(scene.adlever)["counting"]
    holder.abort_transaction(60)
    scene.goes_on(red=10, green=5)
    eventually("no lag", lambda: metric(scene.worker, "lag_records") == 0)


@each_client
def test_partitions_that_nobody_reads_raise_an_alarm(env, client, start_worker):
    """Here another program in the same consumer group has taken half of them."""
    env = with_campaign(env) | {"ADLEVER_KAFKA_SESSION_TIMEOUT": "2s"}
    adlever, settings = Adlever(env), Settings.load(env)
    adlever("init", "--partitions", "2")
    worker = start_worker(env | {"ADLEVER_KAFKA_CLIENT": client}, "ingest")
    options = {"group.id": settings.namespace, "partition.assignment.strategy": "roundrobin"}
    stranger = confluent_kafka.Consumer({"bootstrap.servers": settings.kafka} | options)

    def beside_the_stranger(condition):
        return lambda: (stranger.consume(100, 0), condition())[1]

    with closing(stranger):
        stranger.subscribe(settings.topics)
        eventually("its share", beside_the_stranger(stranger.assignment))
        shown = impressions("red", 40)
        produce(settings.kafka, settings.impressions_topic, shown, **NO_STICKING)
        alarm = beside_the_stranger(lambda: metric(worker, "alarm", cause="no_reader"))
        eventually("the alarm", alarm)
        eventually("a rejoin", beside_the_stranger(lambda: "rejoining" in worker.log()))
        assert f"nobody reads {settings.impressions_topic}:" in worker.log()
    eventually("the counts", lambda: counts(adlever) == {"red": (40, 0)})
    worker.wait_until_ready()
    assert metric(worker, "alarm") == 0


def test_a_worker_whose_positions_another_keeps_moving_rejoins(env, start_worker):
    scene = Scene(env | {"ADLEVER_KAFKA_SESSION_TIMEOUT": "2s"}, start_worker)
    (shard,) = Store(Settings.load(scene.env)).shards()

    def rival_is_noticed():
        stored = shard.positions()
        shard.place(stored, {at: each._replace(watermark_s=1) for at, each in stored.items()})
        return "keeps counting the same partitions" in scene.worker.log()

    eventually("a rejoin", rival_is_noticed)
    scene.show("green", 5)
    scene.goes_on(red=10, green=5)


def test_retention_may_take_records_from_before_the_first_start(env, own_redis, start_worker):
    env = with_campaign(env | own_redis.settings)
    adlever, settings = Adlever(env), Settings.load(env)
    topic = settings.impressions_topic
    admin = AdminClient({"bootstrap.servers": settings.kafka})
    adlever("init", "--partitions", "1")
    produce(settings.kafka, topic, impressions("red", 30))
    with own_redis.client() as redis:
        redis.config_set("maxmemory", 1)  # Keeps the worker in its first catch-up.
        worker = start_worker(env, "ingest", wait=False)
        eventually("the first positions", Store(settings).positions)
        (deleted,) = admin.delete_records([TopicPartition(topic, 0, 12)]).values()
        deleted.result()
        eventually("the skip", lambda: metric(worker, "skipped_records_total") == 12)
        redis.config_set("maxmemory", 0)
    eventually("the rest", lambda: counts(adlever) == {"red": (18, 0)})
    worker.wait_until_ready()
    assert "skipped 12 records from before this namespace's first start" in worker.log()
    assert [status for text, status in findings(adlever).items() if "skipped 12" in text] == ["ok"]


def test_doctor_tells_of_a_process_that_keeps_ending(env, start_worker):
    scene, killed = Scene(env, start_worker), set()

    def kill_each_new_one():
        if (found := processes(scene.worker).get("ingest")) and found[0] not in killed:
            os.kill(found[0], signal.SIGKILL)
            killed.add(found[0])
        return len(killed) == 3

    eventually("three ends", kill_each_new_one)
    says(scene.worker, "/readyz", "keeps ending, last with exit code -9")
    assert "keeps ending" in failed_checks(scene.adlever)["counting"]


@pytest.fixture(scope="module")
def wide_env(redis_server, tmp_path_factory):
    """On a broker of its own, which the other tests' metadata need not carry."""
    with ApacheKafka(tmp_path_factory.mktemp("wide")) as kafka:
        env = kafka.settings | redis_server.settings | fresh_names()
        Adlever(env)("init", "--partitions", "1000")
        yield env


@each_client
def test_a_thousand_partitions_a_topic_are_kept_up_with(wide_env, client, start_worker):
    env = with_campaign(wide_env | {"ADLEVER_NAMESPACE": client, "ADLEVER_KAFKA_CLIENT": client})
    worker = start_worker(env, "ingest")
    topic, shown = env["ADLEVER_IMPRESSIONS_TOPIC"], impressions(client, 30_000)
    produce(env["ADLEVER_KAFKA"], topic, shown, **NO_STICKING)
    produce(env["ADLEVER_KAFKA"], env["ADLEVER_CLICKS_TOPIC"], shown[::10], **NO_STICKING)
    eventually("the counts", lambda: counts(Adlever(env)).get(client) == (30_000, 3_000))
    assert "rejoining" not in worker.log()


def test_failing_upkeep_shows_on_readyz_and_in_doctor_while_the_worker_stays_ready(
    env, own_redis, start_worker
):
    """This waits out the alarm's minute."""
    scene, redis = Scene(env | own_redis.settings, start_worker), own_redis.client()
    store = Store(Settings.load(scene.env))
    with closing(store.server):
        (shard,) = store.shards()
        fold(Ledger(shard), store.catalog)
    (book,) = redis.keys(f"{shard.keys.prefix}:book:*")
    saved = redis.dump(book)
    redis.delete(book)
    events = [each for ad in range(11_000) for each in impressions(str(ad), 1)]
    produce(env["ADLEVER_KAFKA"], scene.topic, events)
    words = "upkeep_failing: folding shard 0 keeps failing"
    eventually("the alarm", lambda: words in scene.worker.get("/readyz").text, patience_s=150)
    for path in ("/readyz", "/readyz/ingest"):
        status, text = scene.worker.get(path)
        assert (status, words in text) == (200, True)
    assert words in failed_checks(scene.adlever)["counting"]

    redis.restore(book, 0, saved)
    eventually("the alarm to end", lambda: scene.worker.get("/readyz").text == "ingest: ok\n")
    assert "counting" not in failed_checks(scene.adlever)
