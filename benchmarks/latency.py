"""How long one caller waits: for a selection, and for a click to take effect."""

import json
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from random import Random

import numpy as np

from benchmarks.bench import Bench
from benchmarks.open_loop import REQUESTS_PER_S, sending
from benchmarks.service import KAFKA_CLIENTS, Service, warmed
from benchmarks.sheet import Figures, Sheet, require, seconds_until
from benchmarks.topics import EventTopics, Publisher
from benchmarks.traffic import Record, Shape
from benchmarks.usage import Reading, cpu_s, on_cores
from consumer.campaigns import DEFAULT_POLICY, Campaign, Rules
from consumer.client import Client
from consumer.views.reader import Reader
from producer_sim.stack import Process, RedisServer, Worker, free_port
from producer_sim.stack.process import HOST

_TIMEOUT_S, _POLL_S = 5, 0.0005
_APART = "HTTP, on a core apart"
_ROUTES = {"one Redis": 4, "two Redis": 2, "HTTP": 2, _APART: 2}
"""How requests reach the worker, and the target for p99 beside ingest over p99 when idle."""
_SETTLE_S, _CATCH_UP_S = 1, 300
_BACKGROUND_PER_S = 5000


def one_at_a_time(bench: Bench, sheet: Sheet) -> None:
    """One request at a time through Client, against a bare redis-py pub/sub echo."""
    calls = bench.size(5000, quick=500)

    def run(call: Callable[[], None], server: Process) -> Figures:
        waits_s, own_s, server_s = [], time.thread_time(), cpu_s(server)
        for _ in range(calls):
            started_s = time.perf_counter()
            call()
            waits_s.append(time.perf_counter() - started_s)
        return _percentiles(waits_s) | {
            "caller CPU µs each": (time.thread_time() - own_s) / calls * 1e6,
            "server CPU µs each": (cpu_s(server) - server_s) / calls * 1e6,
        }

    with warmed(bench, Shape()) as (service, counter):
        counter.stop()
        worker = service.worker("serve").start()
        with _selecting(service) as select, _echoing(service) as (echo, peer):
            contenders = {"Client": partial(run, select, worker), "echo": partial(run, echo, peer)}
            sheet.interleave(contenders, bench.runs(5))
    sheet.ratio("Client", "echo", "median ms", "<=", 1.5)


def beside_ingest(bench: Bench, sheet: Sheet) -> None:
    """Requests on a fixed schedule, with ingest idle and at full speed."""
    topics = EventTopics(bench, Shape())
    topics.fill(bench.size(1_000_000, quick=150_000))
    for name in KAFKA_CLIENTS:
        contenders = {
            f"{name}, {route}": partial(_idle_and_busy, bench, topics, name, route)
            for route in _ROUTES
        }
        contenders[f"{name}, no requests"] = partial(_ingest_alone, bench, topics, name)
        sheet.interleave(contenders, bench.runs())
        alone = sheet.medians(f"{name}, no requests")["events/s"]
        for route, bound in _ROUTES.items():
            sheet.figure(f"{name}, {route}", "busy / idle p99", "<=", bound)
            share = sheet.medians(f"{name}, {route}")["events/s"] / alone
            sheet.notes.append(f"{name}, {route}: ingest keeps {share:.0%} of its rate.")
    sheet.notes.append(
        f"Times are in ms, from when each of {REQUESTS_PER_S} requests a second was due. The PINGs "
        "go to the store's Redis during ingest. Kafka and the sender share this machine."
    )


def freshness(bench: Bench, sheet: Sheet) -> None:
    """From a click acknowledged by Kafka to a selection that reflects it."""
    clicks = bench.size(100, quick=20)
    for name in KAFKA_CLIENTS:
        with warmed(bench, Shape(), kafka_client=name) as (service, counter):
            service.worker("serve").start()
            for events_per_s in (0, _BACKGROUND_PER_S):
                case = f"{name}, beside {events_per_s:,} events/s"
                with service.topics.feeding(events_per_s):
                    for _ in range(bench.runs(2)):
                        delays_s = _click_delays(service, bench.fresh_name(), clicks)
                        sheet.add(case, _percentiles(delays_s))
                sheet.figure(case, "p99 ms", "<", 100)
            service.catch_up(counter)
    sheet.notes.append("A click is reflected once a plain request's `probability` has moved.")


def _percentiles(waits_s: Sequence[float]) -> Figures:
    median, p99, worst = np.percentile(np.array(waits_s) * 1000, [50, 99, 100]).tolist()
    return {"median ms": median, "p99 ms": p99, "worst ms": worst}


@contextmanager
def _selecting(service: Service) -> Iterator[Callable[[], None]]:
    shape = service.topics.traffic.shape
    campaign, ads = shape.campaign_names[0], set(shape.ad_names)
    with Client(service.settings) as client:

        def select() -> None:
            ad = client.select(campaign, timeout=_TIMEOUT_S).ad
            require(ad in ads, "an ad of another campaign was chosen")

        select()
        yield select


@contextmanager
def _echoing(service: Service) -> Iterator[tuple[Callable[[], None], Process]]:
    message = json.dumps({"request_id": "1", "campaign": "campaign-0000", "reply_to": "x" * 38})
    sent, peer = message.encode(), service.peer("echo", "ping", "pong").start()
    with service.redis.client() as redis, redis.pubsub() as replies:
        peer.wait_until(lambda: redis.pubsub_numsub("ping")[0][1])
        replies.subscribe("pong")
        replies.get_message(timeout=_TIMEOUT_S)

        def echo() -> None:
            redis.publish("ping", sent)
            reply = replies.get_message(timeout=_TIMEOUT_S)
            require(reply and reply["data"] == sent, "the echo differs")

        yield echo, peer


def _idle_and_busy(bench: Bench, topics: EventTopics, kafka_client: str, route: str) -> Figures:
    with ExitStack() as stack:
        settings = {"kafka_client": kafka_client}
        if route == "two Redis":
            second = stack.enter_context(RedisServer(bench.folder / bench.fresh_name()))
            settings["requests_redis_url"] = second.url
        elif route.startswith("HTTP"):
            settings["api"] = f"{HOST}:{free_port()}"
        serving_cores = os.sched_getaffinity(0)
        if route == _APART and len(serving_cores) > 1:
            *others, last_core = sorted(serving_cores)
            stack.enter_context(on_cores(set(others), bench.kafka))
            serving_cores = {last_core}
        service = stack.enter_context(Service(bench, topics, **settings))
        service.list_ads()
        campaign = topics.traffic.shape.campaign_names[0]
        with ExitStack() as sender:
            with on_cores(serving_cores):
                service.worker("serve").start()
                waits = sender.enter_context(
                    sending(service.env, campaign, over_http="api" in settings)
                )
            counter, first, last = _catch_up(service)
            time.sleep(_SETTLE_S)
            idle_from_s = time.perf_counter()
            time.sleep(bench.size(5, quick=1))
        service.catch_up(counter)
    idle = _between(waits.requests, idle_from_s, math.inf)
    busy, pings = (_between(w, first.wall_s, last.wall_s) for w in (waits.requests, waits.pings))
    return {
        "busy / idle p99": busy["p99 ms"] / idle["p99 ms"],
        "idle median": idle["median ms"],
        "idle p99": idle["p99 ms"],
        "busy median": busy["median ms"],
        "busy p99": busy["p99 ms"],
        "PING p99": pings["p99 ms"],
    } | last.since(first, "events")


def _ingest_alone(bench: Bench, topics: EventTopics, kafka_client: str) -> Figures:
    with Service(bench, topics, kafka_client=kafka_client) as service:
        service.list_ads()
        counter, first, last = _catch_up(service)
        service.catch_up(counter)
    return last.since(first, "events")


def _catch_up(service: Service) -> tuple[Worker, Reading, Reading]:
    """Count the topics. The readings enclose the time at full speed."""
    events, counter = service.topics.events(), service.worker("ingest").start(wait=False)
    readings: list[Reading] = []
    deadline_s = time.perf_counter() + _CATCH_UP_S
    while (counted := service.counted()) < events:
        if counted > events / 10:
            readings.append(Reading.take(counted, counter, service.redis))
        counter.check()
        require(time.perf_counter() < deadline_s, f"stalled at {counted:,} of {events:,} events")
        time.sleep(0.1)
    require(len(readings) > 1, "the events were counted too soon to take a rate")
    return counter, readings[0], readings[-1]


def _between(waits: list[tuple[float, float]], from_s: float, to_s: float) -> Figures:
    return _percentiles([wait_s for due_s, wait_s in waits if from_s <= due_s < to_s])


def _click_delays(service: Service, campaign: str, clicks: int) -> list[float]:
    """Click two equal ads in turn: `a` is the likelier after its click, and level after `b`'s."""
    publisher, pause = Publisher(service.env, linger_ms=0), Random(0)
    service.store.catalog.edit(campaign, lambda _: Campaign(Rules(DEFAULT_POLICY)).with_ads("ab"))
    ids = [f"{campaign}-{number}" for number in range(2 * clicks)]
    publisher.send(_record(id=id, campaign=campaign, ad="ab"[n % 2]) for n, id in enumerate(ids))
    publisher.flush()
    seconds_until(
        lambda: Reader(service.store).counts(campaign).impressions.sum() == len(ids), _POLL_S
    )
    delays_s = []
    with Client(service.settings) as client:

        def a_leads_is(expected: bool) -> bool:
            choice = client.select(campaign, timeout=_TIMEOUT_S)
            return (abs((choice.probability or 0) - 0.5) > 0.005) == expected

        for number, id in enumerate(ids[:clicks]):
            reflected = partial(a_leads_is, number % 2 == 0)
            time.sleep(pause.uniform(0, 0.02))
            require(not reflected(), "the probability moved before the click")
            publisher.send([_record(id=id)])
            publisher.flush()
            delays_s.append(seconds_until(reflected, _POLL_S))
    return delays_s


def _record(**event: str) -> Record:
    return "ad" not in event, event["id"].encode(), json.dumps(event).encode()
