"""`redis-cli --cluster reshard` of a large join, while events flow and a client selects."""

import json
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from threading import Event

import numpy as np
from redis.crc import key_slot

from benchmarks.bench import Bench
from benchmarks.joins import ENTRY, KNOWN_IDS, fill_join
from benchmarks.service import Service
from benchmarks.sheet import Figures, Sheet, require
from benchmarks.topics import EventTopics, Publisher
from benchmarks.traffic import Shape
from consumer.client import Client
from consumer.errors import SelectionError, UnavailableError
from consumer.store.shard import BUCKETS_A_PART, Shard
from consumer.terminal import note
from producer_sim.stack import RedisServer
from tests.servers.cluster import redis_cluster, reshard, slots_of

_EVENTS_PER_S = 10_000
_PROBE_PERIOD_S = 0.01
_SLOWLOG = ["slowlog-log-slower-than 1000", "slowlog-max-len 100000"]
_LARGEST, _LOST = "MB in the largest key", "selections lost"


def under_traffic(bench: Bench, sheet: Sheet) -> None:
    """Moving a shard with 36 million ids to another node of a Cluster, under traffic."""
    ids = bench.size(36_000_000, quick=2_000_000)
    topics = EventTopics(bench, Shape())
    with (
        redis_cluster(bench.folder / bench.fresh_name(), _SLOWLOG) as nodes,
        Service(bench, topics, redis_url=nodes[0].url) as service,
    ):
        service.list_ads()
        service.worker().start().stop()
        (shard,) = service.store.shards()
        note(f"filling the join with {ids:,} ids")
        fill_join(shard, ids)
        ways = {
            f"pub/sub through the {end}": partial(_move, service, nodes, end)
            for end in ("source", "target", "third node")
        }
        sheet.interleave(ways, bench.runs())
        _check_join(service, shard, ids)
        sheet.add("the shard", {_LARGEST: _largest_key_bytes(nodes) / 1e6})
    sheet.figure("the shard", _LARGEST, "<=", 64)
    sheet.target(_LOST, sum(run[_LOST] for way in ways for run in sheet.runs[way]), "<=", 0)


def _move(service: Service, nodes: list[RedisServer], through: str) -> Figures:
    """Move the shard between the first two nodes, with all the source's slots below its own."""
    slot = key_slot(service.store.shards()[0].keys.state.encode())
    source, target = sorted(nodes[:2], key=lambda node: slot not in slots_of(node))
    entry = {"source": source, "target": target, "third node": nodes[2]}[through]
    service.env |= entry.settings
    worker = service.worker().start()
    with Client(entry.url, service.settings.namespace) as client:
        select = partial(_select, client, service.topics.traffic.shape.campaign_names[0])
        worker.wait_until(select)
        with service.topics.feeding(_EVENTS_PER_S):
            time.sleep(2)
            slots = slots_of(source).index(slot) + 1
            figures = _watch(service, nodes, select, partial(reshard, source, target, slots))
    require(slot in slots_of(target), "the shard did not move")
    service.catch_up(worker)
    require(worker.stop() == 0 and "Traceback" not in worker.log(), "the worker failed")
    note(f"{through}: " + ", ".join(f"{value:,.1f} {unit}" for unit, value in figures.items()))
    return figures


def _watch(
    service: Service, nodes: list[RedisServer], select: Callable[[], bool], move: Callable[[], None]
) -> Figures:
    """Probe from before the move until the events that came during it are counted."""
    with ExitStack() as stack:
        clients = [stack.enter_context(node.client()) for node in nodes]
        for client in clients:
            client.slowlog_reset()
        with ExitStack() as probes:
            selections = probes.enter_context(_probing(select))
            counted = probes.enter_context(_probing(partial(_counted, service)))
            pings = [probes.enter_context(_probing(client.ping)) for client in clients]
            time.sleep(0.5)
            started_s = time.monotonic()
            move()
            moved_s, events = time.monotonic(), service.topics.events()
            nodes[0].wait_until(lambda: counted[-1][2] >= events)
        commands_us = [each["duration"] for client in clients for each in client.slowlog_get(-1)]
    ended_s, _, totals = np.array(counted).T
    rises_s = ended_s[np.diff(np.maximum.accumulate(totals), prepend=0) > 0]
    return {
        "ms, slowest selection": 1000 * max(took_s for _, took_s, _ in selections),
        "ms, longest command": max(commands_us, default=0) / 1000,
        "ms, slowest PING": 1000 * max(took_s for own in pings for _, took_s, _ in own),
        "s of reshard": moved_s - started_s,
        "s without counting": np.diff(rises_s).max(),
        "selections": len(selections),
        _LOST: sum(not served for _, _, served in selections),
        "load average": os.getloadavg()[0],
    }


@contextmanager
def _probing(probe: Callable[[], int]) -> Iterator[list[tuple[float, float, int]]]:
    """Yield a growing list of when each call ended, how long it took, and its result."""
    calls, done = [], Event()

    def keep_probing() -> None:
        while not done.wait(_PROBE_PERIOD_S):
            started_s, result = time.monotonic(), probe()
            calls.append((now_s := time.monotonic(), now_s - started_s, result))

    with ThreadPoolExecutor(1) as pool:
        prober = pool.submit(keep_probing)
        try:
            yield calls
        finally:
            done.set()
        prober.result()


def _select(client: Client, campaign: str) -> bool:
    with suppress(SelectionError):
        return bool(client.select(campaign))
    return False


def _counted(service: Service) -> int:
    with suppress(UnavailableError):
        return service.counted()
    time.sleep(0.05)  # Each failure costs a new connection.
    return 0


def _check_join(service: Service, shard: Shard, filled: int) -> None:
    """Copies of the known ids must count for nothing, and every entry must still be there."""
    publisher, shape = Publisher(service.env, linger_ms=5), service.topics.traffic.shape
    named = {"campaign": shape.campaign_names[0], "ad": shape.ad_names[0]}
    publisher.send((False, b"", json.dumps({"id": id} | named).encode()) for id in KNOWN_IDS)
    publisher.flush()
    worker = service.worker().start()
    service.catch_up(worker)
    worker.stop()
    parts = map(shard.keys.join_part, range(shard.state().buckets // BUCKETS_A_PART + 1))
    with shard.server.holding(shard.keys.state) as redis:
        found = sum(sum(map(len, redis.hvals(key))) for key in parts) // ENTRY.itemsize
    expected = filled + service.topics.traffic.impressions
    require(found == expected, f"the join holds {found:,} entries, and not {expected:,}")


def _largest_key_bytes(nodes: list[RedisServer]) -> int:
    sizes = []
    for node in nodes:
        with node.client() as redis:
            sizes += [redis.memory_usage(key, samples=0) for key in redis.scan_iter(count=1000)]
    return max(sizes)
