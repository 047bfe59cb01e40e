"""New Kafka topics, filled beforehand or fed at a steady rate."""

import multiprocessing
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection

from confluent_kafka import Producer

from benchmarks.bench import Bench
from benchmarks.sheet import require
from benchmarks.traffic import Record, Shape, Traffic
from consumer.kafka.topics import Topics, create_topics
from consumer.settings import Settings

_CHUNK = 10_000
_TICK_S = 0.005


class Publisher:
    def __init__(self, env: dict[str, str], linger_ms: int) -> None:
        self._topics = env["ADLEVER_IMPRESSIONS_TOPIC"], env["ADLEVER_CLICKS_TOPIC"]
        self._errors: list[object] = []
        self._producer = Producer(
            {
                "bootstrap.servers": env["ADLEVER_KAFKA"],
                "linger.ms": linger_ms,
                "enable.idempotence": True,
                "delivery.report.only.error": True,
                "on_delivery": lambda error, _record: self._errors.append(error),
                "log_level": 3,
            }
        )

    def send(self, records: Iterable[Record]) -> None:
        """Takes up to `_CHUNK` records at a time."""
        produce, topics = self._producer.produce, self._topics
        for is_click, key, value in records:
            produce(topics[is_click], value, key)
        while len(self._producer) > 4 * _CHUNK:
            self._producer.poll(_TICK_S)

    def flush(self) -> None:
        """Return as soon as Kafka has acknowledged everything."""
        unsent = self._producer.flush(60)
        require(not (unsent or self._errors), f"Kafka did not take every event: {self._errors[:1]}")


class EventTopics:
    """Made as `adlever init` makes them. Any number of contenders may read them."""

    def __init__(self, bench: Bench, shape: Shape) -> None:
        name = bench.fresh_name()
        self.traffic = Traffic(shape)
        self.env = bench.kafka.settings | {
            "ADLEVER_IMPRESSIONS_TOPIC": f"{name}-impressions",
            "ADLEVER_CLICKS_TOPIC": f"{name}-{'impressions' if shape.one_topic else 'clicks'}",
            "ADLEVER_DEAD_LETTERS_TOPIC": f"{name}-dead-letters",
        }
        create_topics(Settings.load(self.env))

    def events(self) -> int:
        with Topics(Settings.load(self.env)) as topics:
            return sum(offsets.end for offsets in topics.offset_ranges().values())

    def fill(self, events: int) -> None:
        publisher = Publisher(self.env, linger_ms=20)
        for sent in range(0, events, _CHUNK):
            publisher.send(self.traffic.records(min(_CHUNK, events - sent)))
        publisher.flush()
        os.sync()  # Or the kernel would write the log out while a contender is timed.

    @contextmanager
    def feeding(self, events_per_s: float) -> Iterator[None]:
        """Publish from another process, which cannot hold this one's interpreter lock."""
        ours, theirs = multiprocessing.Pipe()
        feeder = multiprocessing.get_context("spawn").Process(
            target=_feed, args=(self.env, self.traffic, events_per_s, theirs)
        )
        with theirs:
            feeder.start()
        try:
            ours.recv()
            yield
            ours.send("stop")
            self.traffic = ours.recv()
        finally:
            feeder.kill()
            feeder.join()


def _feed(env: dict[str, str], traffic: Traffic, events_per_s: float, parent: Connection) -> None:
    os.nice(10)  # It stands for producers on other machines.
    publisher = Publisher(env, linger_ms=5)
    publisher.send(traffic.records(1))
    publisher.flush()
    parent.send("connected")
    started_s, sent = time.monotonic(), 0
    while not parent.poll(_TICK_S):
        due = min(int((time.monotonic() - started_s) * events_per_s) - sent, _CHUNK)
        publisher.send(traffic.records(due))
        sent += due
    publisher.flush()
    parent.send(traffic)
