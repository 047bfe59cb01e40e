"""Requests with `exclude`, `count` and `ads` in a large campaign."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from random import Random
from typing import Any

import numpy as np

from benchmarks.bench import Bench
from benchmarks.load import IN_FLIGHT, Load
from benchmarks.service import warmed
from benchmarks.sheet import Figures, Sheet, require
from benchmarks.traffic import Shape
from consumer import limits
from consumer.client import Client
from consumer.views.reader import Reader

_RING = 4096
"""More different requests than the worker remembers the answers to."""
_LEADERS = 50
_TIMEOUT_S = 10


def forms(bench: Bench, sheet: Sheet) -> None:
    """`exclude`, `count` and `ads` among 10,000 ads, each request different."""
    with warmed(bench, shape := Shape(ads=10_000)) as (service, counter):
        counter.stop()
        server, name, random = service.worker("serve").start(), shape.campaign_names[0], Random(0)
        ads, counts = shape.ad_names, Reader(service.store).counts(name)
        leaders = [
            ads[row] for row in np.argsort(-counts.allocator.among(counts.index.active))[:_LEADERS]
        ]
        cases: dict[str, tuple[Callable[[], dict[str, Any]], int, int | None]] = {
            "plain": (dict, IN_FLIGHT, None),
            "exclude any 3": (lambda: {"exclude": random.sample(ads, 3)}, IN_FLIGHT, 50_000),
            "exclude 3 leaders": (
                lambda: {"exclude": random.sample(leaders, 3)},
                IN_FLIGHT,
                50_000,
            ),
            "count 10": (lambda: {"count": 10}, IN_FLIGHT, 20_000),
            "any 200 ads": (lambda: {"ads": random.sample(ads, 200)}, 128, 10_000),
        }
        contenders = {}
        for case, (form, in_flight, _) in cases.items():
            load = Load(service, [{"campaign": name} | form() for _ in range(_RING)])
            load.measure(server, 0.2, in_flight)
            contenders[case] = partial(load.measure, server, bench.size(1.0, quick=0.3), in_flight)
        sheet.interleave(contenders, bench.runs())
    for case, (*_, target) in cases.items():
        if target:
            sheet.figure(case, "replies/s", ">=", target)
    sheet.notes.append(
        f"The targets are for 300,000 plain replies/s. Leaders are of the top {_LEADERS}."
    )


def behind_the_costliest(bench: Bench, sheet: Sheet) -> None:
    """A small request's wait, while the same campaign has requests for 100 of 20,000 named ads."""
    with warmed(bench, shape := Shape(ads=limits.ADS_PER_CAMPAIGN)) as (service, counter):
        counter.stop()
        service.worker("serve").start()
        name, ads = shape.campaign_names[0], shape.ad_names
        with Client(service.settings) as small, Client(service.settings) as large:
            small.select(name, timeout=_TIMEOUT_S)

            def costly(number: int) -> None:
                # Each leaves out another ad, so that no answer is remembered.
                named = ads[:number] + ads[number + 1 :]
                slots = large.select_many(name, limits.COUNT, ads=named, timeout=_TIMEOUT_S)
                require(len(slots) == limits.COUNT, "a costly request got too few ads")

            def run(first: int) -> Figures:
                waits_ms = []
                with ThreadPoolExecutor(1) as pool:
                    *_, last = sent = [pool.submit(costly, first + number) for number in range(5)]
                    while not last.done():
                        started_s = time.perf_counter()
                        small.select(name, exclude=ads[:1], timeout=_TIMEOUT_S)
                        waits_ms.append((time.perf_counter() - started_s) * 1000)
                        time.sleep(0.001)
                for each in sent:
                    each.result()
                return {"longest ms": max(waits_ms), "median ms": float(np.median(waits_ms))}

            for number in range(bench.runs()):
                sheet.add("a small request", run(5 * number))
    sheet.figure("a small request", "longest ms", "<=", 20)
