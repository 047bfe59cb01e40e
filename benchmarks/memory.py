"""Memory: Redis's for each impression in the window, and an idle worker's."""

import time
from contextlib import ExitStack
from functools import partial
from statistics import mean

from benchmarks.bench import Bench
from benchmarks.ingest import drain
from benchmarks.joins import fill_join
from benchmarks.service import KAFKA_CLIENTS, Service, warmed
from benchmarks.sheet import Figures, Sheet, seconds_until
from benchmarks.topics import EventTopics
from benchmarks.traffic import Shape
from benchmarks.usage import Reading, cpu_s, largest_resident_mb

_BYTES = "bytes an impression"
_MOST_BYTES = 32
_EVENTS_AN_IMPRESSION = 1.04


def growing(bench: Bench, sheet: Sheet) -> None:
    """Redis bytes for each impression, and the rate of ingest, at 1 and 10 million."""
    sizes = bench.size((1_000_000, 10_000_000), quick=(100_000, 300_000))
    more_events = bench.size(300_000, quick=60_000)

    def count_more(service: Service, kafka_client: str) -> Figures:
        service.env["ADLEVER_KAFKA_CLIENT"] = kafka_client
        service.topics.fill(more_events)
        return drain(service)

    with ExitStack() as stack:
        contenders = {}
        for size in sizes:
            topics = EventTopics(bench, Shape())
            service = stack.enter_context(Service(bench, topics, kafka_client="librdkafka"))
            empty_bytes = _used_bytes(service)
            topics.fill(round(size * _EVENTS_AN_IMPRESSION))
            drain(service)
            each = (_used_bytes(service) - empty_bytes) / topics.traffic.impressions
            sheet.add(f"{size:,} impressions", {_BYTES: each})
            sheet.figure(f"{size:,} impressions", _BYTES, "<=", _MOST_BYTES)
            for client in KAFKA_CLIENTS:
                contenders[f"{client} from {size:,}"] = partial(count_more, service, client)
        sheet.interleave(contenders, bench.runs())
    for client in KAFKA_CLIENTS:
        small, large = (f"{client} from {size:,}" for size in sizes)
        sheet.ratio(large, small, "events/s", ">=", 0.85)
    sheet.notes.append(
        f"Bytes are the growth of used_memory. Each run adds {more_events:,} events."
    )


def written(bench: Bench, sheet: Sheet) -> None:
    """Bytes that each event adds to the append-only file, and so to replication, at 7 million."""
    ids, events = bench.size((7_000_000, 300_000), quick=(100_000, 60_000))
    topics, name, unit = EventTopics(bench, Shape()), f"{ids:,} ids", "bytes an event"
    with Service(bench, topics) as service, service.redis.client() as redis:
        service.worker("ingest").start().stop()
        fill_join(service.store.shards()[0], ids)
        redis.config_set("auto-aof-rewrite-percentage", 0)
        redis.config_set("appendonly", "yes")
        seconds_until(lambda: not redis.info("persistence")["aof_rewrite_in_progress"])
        before = redis.info("persistence")["aof_current_size"]
        topics.fill(events)
        drain(service)
        sheet.add(name, {unit: (redis.info("persistence")["aof_current_size"] - before) / events})
    sheet.figure(name, unit, "<=", 140)


def expiring(bench: Bench, sheet: Sheet) -> None:
    """Redis bytes for each impression in a short window, while older ones expire."""
    window_s, events_per_s = bench.size((32, 33_000), quick=(4, 10_000))
    topics = EventTopics(bench, Shape())
    with Service(bench, topics, kafka_client="librdkafka", window=f"{window_s}s") as service:
        worker = service.worker("ingest").start()
        empty_bytes, samples = _used_bytes(service), []
        with topics.feeding(events_per_s):
            time.sleep(window_s / 2)
            started_s, counted = time.monotonic(), service.counted()
            time.sleep(window_s)
            steady = Reading.take(service.counted(), worker, service.redis)
            while time.monotonic() < started_s + 1.5 * window_s:
                samples.append(_used_bytes(service) - empty_bytes)
                time.sleep(0.1)
            cost = Reading.take(service.counted(), worker, service.redis).since(steady, "events")
            counted_per_s = (service.counted() - counted) / (time.monotonic() - started_s)
        service.catch_up(worker)
    in_window = counted_per_s * window_s * topics.traffic.impressions / topics.events()
    name = f"a window of {window_s} s"
    figures = {_BYTES: mean(samples) / in_window, "at the peak": max(samples) / in_window}
    sheet.add(name, figures | {"impressions in the window": in_window} | cost)
    sheet.figure(name, _BYTES, "<=", _MOST_BYTES)
    sheet.notes.append("Arrivals are kept to the second, which weighs more in so short a window.")


def idle(bench: Bench, sheet: Sheet) -> None:
    """CPU and memory of a worker with both roles and nothing to do."""
    duration_s = bench.size(6, quick=2)

    def rest(kafka_client: str) -> Figures:
        with warmed(bench, Shape(), kafka_client=kafka_client) as (service, counter):
            counter.stop()
            worker = service.worker().start()
            time.sleep(1)
            start_s = cpu_s(worker)
            time.sleep(duration_s)
            return {
                "% of a core": 100 * (cpu_s(worker) - start_s) / duration_s,
                "MB in the largest process": largest_resident_mb(worker),
            }

    sheet.interleave({name: partial(rest, name) for name in KAFKA_CLIENTS}, bench.runs(1))
    for name in KAFKA_CLIENTS:
        sheet.figure(name, "% of a core", "<", 2)
        sheet.figure(name, "MB in the largest process", "<", 150)
    sheet.notes.append("CPU is that of the worker's three processes together.")


def _used_bytes(service: Service) -> int:
    with service.redis.client() as redis:
        return int(redis.info("memory")["used_memory"])
