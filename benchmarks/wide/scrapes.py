"""Scrapes of a real worker's /metrics, asked for as Prometheus asks."""

import gzip
import time
from contextlib import ExitStack
from itertools import product
from urllib.request import Request, urlopen

import numpy as np

from benchmarks.bench import Bench
from benchmarks.service import Service, warmed
from benchmarks.sheet import Figures, Sheet, require
from benchmarks.traffic import Shape
from benchmarks.usage import own_cpu_s
from consumer.campaigns import Policy, Rules
from consumer.ledger.history import History
from consumer.ledger.names import tally_name
from consumer.ledger.periods import LENGTHS_S, Resolution
from consumer.ledger.rows import Rows
from consumer.store.folding import adopt
from producer_sim.stack import Worker

_SIZES = {"10 ads": (1, 10), "10,000 ads": (1, 10_000), "1,000 campaigns": (1000, 10)}
_HEADERS = {"Accept": "application/openmetrics-text;version=1.0.0", "Accept-Encoding": "gzip"}
_HOURS, _IMPRESSIONS_AN_HOUR = 48, 100
_REPORTED_S = 1.5
"""What was counted has reached the supervisor by then."""
_INTERVAL_S, _EVENTS_A_SECOND = 15, 2000
"""These change the counts of nearly every ad between scrapes. A longer interval means more fits."""


def by_size(bench: Bench, sheet: Sheet) -> None:
    """/metrics on 10 ads, 10,000 ads and 1,000 campaigns, with two days of history."""
    for policy in ("adaptive", "thompson"):
        _under(policy, bench, sheet)


def _under(policy: Policy, bench: Bench, sheet: Sheet) -> None:
    sizes = bench.size(_SIZES, quick={"10 ads": (1, 10), "20 campaigns": (20, 10)})
    interval_s, workers = bench.size(_INTERVAL_S, quick=2), {}
    with ExitStack() as stack:
        for size, (campaigns, ads) in sizes.items():
            service, worker = stack.enter_context(
                warmed(bench, Shape(campaigns, ads, Rules(policy)))
            )
            add_history(service)
            workers[f"{size}, {policy}"] = service, worker
        later = ["changing"] * bench.runs(5) + ["still"] * bench.runs(5)
        due_s = time.monotonic()
        for state in ["first", *later]:
            for service, worker in workers.values() if state == "changing" else ():
                _count(service, worker, _EVENTS_A_SECOND * interval_s)
            time.sleep(max(_REPORTED_S, due_s - time.monotonic()))
            due_s = time.monotonic() + interval_s
            for name, (service, worker) in workers.items():
                sheet.add(f"{name}: {state}", _scrape(service, worker))
    for name, state in product(workers, ("changing", "still")):
        sheet.figure(f"{name}: {state}", "ms", "<=", 200)


def add_history(service: Service) -> None:
    """Every ad has counts in every hour. They are stored without passing through the worker."""
    shape, random = service.topics.traffic.shape, np.random.default_rng(0)
    (shard,), now_s, hour_s = service.store.shards(), int(time.time()), LENGTHS_S[Resolution.HOUR]
    start_s = ((now_s // hour_s - np.arange(_HOURS, 0, -1)) * hour_s).repeat(shape.ads)
    tally, resolution = (
        np.tile(np.arange(shape.ads), _HOURS),
        np.full_like(start_s, Resolution.HOUR),
    )
    for campaign in shape.campaign_names:
        impressions = 1 + random.poisson(_IMPRESSIONS_AN_HOUR, len(tally))
        clicks = random.binomial(impressions, 0.01 + 0.04 * (tally % 10) / 9)
        names = [tally_name(campaign, ad, "") for ad in shape.ad_names]
        rows = Rows(tally, start_s, resolution, impressions, clicks)
        adopt(shard, campaign, History(names, rows), now_s * 1000)


def _count(service: Service, worker: Worker, events: int) -> None:
    service.topics.fill(events)
    sent = service.topics.events()
    worker.wait_until(lambda: service.counted() >= sent)


def _scrape(service: Service, worker: Worker) -> Figures:
    """The CPU time is the supervisor's, which answers, and Redis's."""
    request = Request(f"http://{worker.address}/metrics", headers=_HEADERS)
    processes = worker, service.redis
    started_s, start_cpu_s = time.perf_counter(), np.array([*map(own_cpu_s, processes)])
    with urlopen(request, timeout=60) as response:
        body = response.read()
    wall_s, used_s = time.perf_counter() - started_s, [*map(own_cpu_s, processes)] - start_cpu_s
    lines = gzip.decompress(body).decode().splitlines()
    _check(service, lines)
    return {
        "ms": wall_s * 1000,
        "CPU ms": used_s[0] * 1000,
        "Redis CPU ms": used_s[1] * 1000,
        "series": sum(not line.startswith("#") for line in lines),
    }


def _check(service: Service, lines: list[str]) -> None:
    def total(metric: str) -> float:
        own = (line for line in lines if line.startswith(f"adlever_{metric}{{"))
        return sum(float(line.split()[-1]) for line in own)

    traffic, found = service.topics.traffic, total("impressions_total")
    require(found == traffic.impressions, f"{found:,.0f} impressions of {traffic.impressions:,}")
    require(round(total("traffic_share"), 3) == traffic.shape.campaigns, "shares do not add up")
