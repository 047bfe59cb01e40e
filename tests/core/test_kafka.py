"""A worker process on real Kafka, with each client library."""

import json
import subprocess
import time
from contextlib import closing

import confluent_kafka
import kafka
import pytest

from consumer.client import Client, SelectionError
from consumer.kafka.samples import sample
from consumer.settings import Settings
from consumer.store import Store
from consumer.views.reader import Reader
from producer_sim.stack import EmbeddedBroker
from tests.core.conftest import Adlever
from tests.core.counting import impression
from tests.core.test_registry import IMPRESSION
from tests.servers.names import fresh_names
from tests.servers.registry import SchemaRegistry, frame
from tests.servers.tools import require
from tests.service.watching import metric


def eventually(read, expected, timeout_s=60):
    deadline_s = time.monotonic() + timeout_s
    while (value := read()) != expected and time.monotonic() < deadline_s:
        time.sleep(0.05)
    assert value == expected


class Service:
    def __init__(self, env, start_worker):
        self.adlever = Adlever(env)
        self.adlever("init", "--partitions", "2")
        self.settings = Settings.load(env)
        self.store = Store(self.settings)
        self.start = lambda: start_worker(env)

    def produce(self, topic, values, **options):
        producer = confluent_kafka.Producer({"bootstrap.servers": self.settings.kafka} | options)
        for value in values:
            producer.produce(topic, json.dumps(value) if isinstance(value, dict) else value)
        assert producer.flush(30) == 0

    def read(self, topic, count):
        options = {"bootstrap.servers": self.settings.kafka, "auto.offset.reset": "earliest"}
        with closing(confluent_kafka.Consumer(options | {"group.id": topic})) as consumer:
            consumer.subscribe([topic])
            return consumer.consume(count, 30)

    def counts(self):
        return Reader(self.store).counts("default").by_ad()


@pytest.fixture(params=["kafka-python", "librdkafka"])
def service(request, env, start_worker):
    return Service(env | {"ADLEVER_KAFKA_CLIENT": request.param}, start_worker)


def test_every_codec_and_producer_is_counted_from_the_earliest_record(service):
    impressions, clicks = service.settings.topics
    codecs = ["none", "gzip", "snappy", "lz4", "zstd"]
    for codec in codecs:
        shown = [{"id": f"{codec}{i}", "ad": codec, "more": "x" * 300} for i in range(200)]
        service.produce(impressions, shown, **{"compression.type": codec, "linger.ms": 50})
    options = {"api_version": service.settings.kafka_api_version, "compression_type": "snappy"}
    with closing(
        kafka.KafkaProducer(bootstrap_servers=service.settings.kafka, **options)
    ) as python:
        python.send(impressions, b'{"id": "p", "ad": "python"}', key=b"any").get(30)
    lines = "".join(json.dumps({"id": f"{codec}7"}) + "\n" for codec in codecs)
    kcat = [require("kcat"), "-P", "-b", service.settings.kafka, "-t", clicks]
    subprocess.run(kcat, input=lines, text=True, check=True, timeout=60)
    service.start()
    eventually(service.counts, dict.fromkeys(codecs, (200, 1)) | {"python": (1, 0)})


def test_keys_and_headers_of_any_bytes_stop_nothing(service):
    topic, address = service.settings.impressions_topic, service.settings.kafka
    kcat = [require("kcat"), "-P", "-b", address, "-t", topic, "-K", "|", "-H", b"caf\xe9=\xff"]
    lines = b'\xff\xfe|{"id": 1, "ad": "a"}\n|{"id": 2, "ad": "a"}\n'
    subprocess.run(kcat, input=lines, check=True, timeout=60)
    service.start()
    eventually(service.counts, {"a": (2, 0)})


def test_junk_goes_to_dead_letters_and_stops_nothing(service):
    worker, topic = service.start(), service.settings.impressions_topic
    junk = {b"not json": "not_json", None: "empty", b'{"id": "x"}': "invalid_event"}
    junk[b"x" * 300_000] = "too_large"
    service.produce(topic, [*junk, {"id": "good", "ad": "a"}])
    eventually(service.counts, {"a": (1, 0)})
    sources = {(str(m.partition()), str(m.offset())): m.value() for m in service.read(topic, 5)}
    letters = service.read(service.settings.dead_letters_topic, 4)
    assert len(letters) == 4
    for letter in letters:
        headers = {name: value.decode() for name, value in letter.headers()}
        source = sources[headers["partition"], headers["offset"]]
        assert (headers["topic"], headers["reason"]) == (topic, junk[source])
        assert letter.value() == (source and source[:64_000])
    eventually(lambda: metric(worker, "events_total", kind="any", outcome="dead_letter"), 4)


@pytest.mark.apache_kafka
@pytest.mark.parametrize("client", ["kafka-python", "librdkafka"])
def test_several_topics_in_several_formats_outlast_their_registry(client, env, start_worker):
    web, app, taps = (f"{env['ADLEVER_NAMESPACE']}-{name}" for name in ("web", "app", "taps"))
    topics = {"ADLEVER_IMPRESSIONS_TOPIC": f"{web},{app}", "ADLEVER_CLICKS_TOPIC": f"{web},{taps}"}
    with SchemaRegistry() as registry:
        service = Service(
            env | topics | registry.settings | {"ADLEVER_KAFKA_CLIENT": client}, start_worker
        )
        avro, framed = registry.avro(IMPRESSION), registry.json()
        in_avro = [avro(impression(f"app{n}", "app", None, None)) for n in range(20)]
        clicks = [framed({"id": "w"}), {"id": "app1"}]
        service.produce(web, [{"type": "impression", "id": "w", "ad": "web"}, {"email": "a@b.c"}])
        worker = service.start()
        eventually(service.counts, {"web": (1, 0)})
        registry.answer = 503, b""
        service.produce(app, [*in_avro, frame(99, b"?")])
        service.produce(taps, clicks)
        service.produce(web, [{"type": "click", "id": "app2"}])
        eventually(lambda: "HTTP 503" in worker.get("/readyz").text, True)
        registry.answer = None
        eventually(service.counts, {"web": (1, 1), "app": (20, 2)})
        (letter,) = service.read(service.settings.dead_letters_topic, 1)
        assert dict(letter.headers())["reason"] == b"unknown_schema"
        eventually(lambda: worker.get("/readyz").status, 200)
        service.adlever("ads", "add", "default", "web", "app")
        report = service.adlever("doctor").stdout
    assert f"{web}: 3 recent record(s): 1 impression(s), 1 click(s), 1 ignored, 0 invalid" in report
    assert (
        f"{app}: 21 recent record(s): 20 impression(s), 0 click(s), 0 ignored, 1 invalid" in report
    )


def test_a_sample_holds_the_newest_records_on_the_embedded_broker_too(tmp_path):
    with EmbeddedBroker(tmp_path) as broker:
        settings = Settings.load(broker.settings)
        broker.create_topics(settings.topics)
        producer = confluent_kafka.Producer({"bootstrap.servers": broker.address})
        for n in range(3000):
            producer.produce(settings.impressions_topic, b"%d" % n, partition=n % 2)
        assert producer.flush(30) == 0
        ((topic, records),) = sample(settings).items()
    assert topic == settings.impressions_topic
    assert sorted(int(record.value) for record in records) == list(range(1000, 3000))


def test_a_rebuild_works_on_the_embedded_broker_too(tmp_path, counting, start_worker):
    with EmbeddedBroker(tmp_path) as broker:
        env = counting.env | broker.settings | fresh_names()
        settings = Settings.load(env)
        broker.create_topics([*settings.topics, settings.dead_letters_topic])
        producer = confluent_kafka.Producer({"bootstrap.servers": broker.address})
        producer.produce(settings.impressions_topic, json.dumps(impression(1)))
        assert producer.flush(30) == 0
        worker, reader = start_worker(env, role="ingest"), Reader(Store(settings))
        worker.wait_until(lambda: reader.counts("home").by_ad())
        assert "in force" in Adlever(env)("store", "rebuild", "--yes").stdout
        assert Reader(Store(settings)).counts("home").by_ad() == {"a": (1, 0)}
        worker.kill()


@pytest.mark.apache_kafka
def test_aborted_transactions_are_not_events_and_lag_still_reaches_zero(service):
    topic = service.settings.impressions_topic
    options = {"bootstrap.servers": service.settings.kafka, "transactional.id": topic}
    producer = confluent_kafka.Producer(options)
    producer.init_transactions(60)
    service.start()
    for ad, end in [("kept", producer.commit_transaction), ("aborted", producer.abort_transaction)]:
        producer.begin_transaction()
        producer.produce(topic, json.dumps({"id": ad, "ad": ad}), partition=0)
        producer.flush(30)
        end(60)
    eventually(lambda: service.store.positions()[topic, 0].offset, 4)
    assert service.counts() == {"kept": (1, 0)}
    assert [record.offset for record in sample(service.settings)[topic]] == [0]
    options = {"bootstrap.servers": service.settings.kafka, "group.id": service.settings.namespace}
    with closing(confluent_kafka.Consumer(options)) as lag_tool:
        at = [confluent_kafka.TopicPartition(topic, 0)]
        eventually(lambda: lag_tool.committed(at, 30)[0].offset, 4)


@pytest.mark.apache_kafka
def test_init_is_safe_to_repeat_and_has_the_broker_stamp_records(env):
    adlever, settings = Adlever(env), Settings.load(env)
    assert len(adlever.json("init")["created"]) == 3
    assert adlever.json("init")["created"] == []
    producer = confluent_kafka.Producer({"bootstrap.servers": settings.kafka})
    stamps = []
    producer.produce(
        settings.clicks_topic,
        "{}",
        timestamp=5,
        on_delivery=lambda _, m: stamps.append(m.timestamp()),
    )
    producer.flush(30)
    assert stamps[0][0] == confluent_kafka.TIMESTAMP_LOG_APPEND_TIME


def test_an_edit_is_in_force_on_every_worker_within_a_second(env, start_worker):
    adlever = Adlever(env)
    adlever("ads", "add", "home", "a", "b")
    for _ in range(2):
        start_worker(env, role="serve")
    with Client(Settings.load(env)) as client:

        def served():
            return {client.select("home", timeout=10).ad for _ in range(60)}

        assert served() == {"a", "b"}
        adlever("ads", "pause", "home", "a")
        time.sleep(1)
        assert served() == {"b"}
        reply = adlever.json("select", "home", "--timeout", "10")
        assert (reply["campaign"], reply["selections"][0]["probability"]) == ("home", 1)
        adlever("ads", "retire", "home", "b")
        time.sleep(1)
        with pytest.raises(SelectionError, match="no_eligible_ads"):
            served()
    assert "paused or retired" in adlever("select", "home", "--timeout", "10", code=1).stderr
