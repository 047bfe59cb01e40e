"""Selections a second over pub/sub, with 512 requests in flight."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from random import Random

import numpy as np

from benchmarks.bench import Bench
from benchmarks.load import Load
from benchmarks.service import Service, warmed
from benchmarks.sheet import Figures, Sheet, require
from benchmarks.traffic import Shape, Tally
from producer_sim.stack import Process

_RING = 4096
_FEED_PER_S = 2000
_FEED_NOTE = f"Where counts change, a second worker counts {_FEED_PER_S:,} events/s from Kafka."


def ten_ads(bench: Bench, sheet: Sheet) -> None:
    """Selections among 10 ads, against River's sampler behind redis-py."""
    duration_s = _duration_s(bench)
    with warmed(bench, Shape()) as (ours, counter), Service(bench, ours.topics) as theirs:
        counter.stop()
        tally = ours.topics.traffic.tally()
        loads = _load(ours), _load(theirs)
        servers = ours.worker("serve").start(), _baseline(theirs, tally)
        contenders = {}
        for name, load, server in zip(("adlever", "baseline"), loads, servers, strict=True):
            load.warm_up()
            contenders[name] = partial(load.measure, server, duration_s)
        sheet.interleave(contenders, bench.runs())
    for name, load in zip(contenders, loads, strict=True):
        check_thompson(name, load.chosen, tally)
    sheet.ratio("adlever", "baseline", "replies/s", ">=", 5)


def many_ads(bench: Bench, sheet: Sheet) -> None:
    """Selections among 1,000 ads whose counts keep changing, against 10 ads."""
    with _serving(bench, Shape()) as few, _serving(bench, Shape(ads=1000)) as many:
        contenders = {
            "10 ads, still": partial(few, False),
            "10 ads, changing": partial(few, True),
            "1,000 ads, changing": partial(many, True),
        }
        sheet.interleave(contenders, bench.runs())
    sheet.ratio("1,000 ads, changing", "10 ads, still", "replies/s", ">=", 0.5)
    sheet.notes.append(_FEED_NOTE)


def many_campaigns(bench: Bench, sheet: Sheet) -> None:
    """Selections spread over 1,000 campaigns, against one campaign."""
    with _serving(bench, Shape()) as one, _serving(bench, Shape(campaigns=1000)) as many:
        contenders = {
            "1 campaign, still": partial(one, False),
            "1 campaign, changing": partial(one, True),
            "1,000 campaigns, still": partial(many, False),
            "1,000 campaigns, changing": partial(many, True),
        }
        sheet.interleave(contenders, bench.runs())
    for name in list(contenders)[2:]:
        sheet.ratio(name, "1 campaign, still", "replies/s", ">=", 0.7)
    sheet.notes.append(_FEED_NOTE)


def _duration_s(bench: Bench) -> float:
    return bench.size(2.0, quick=0.5)


@contextmanager
def _serving(bench: Bench, shape: Shape) -> Iterator[Callable[[bool], Figures]]:
    """Yield what times one run, with counts changing or not."""
    with warmed(bench, shape) as (service, counter):
        server, load = service.worker("serve").start(), _load(service)
        load.warm_up()

        def run(changing: bool) -> Figures:
            if not changing:
                return load.measure(server, _duration_s(bench))
            with service.topics.feeding(_FEED_PER_S):
                before = service.counted()
                figures = load.measure(server, _duration_s(bench))
                require(service.counted() > before, "the counts did not change")
            service.catch_up(counter)
            return figures

        yield run


def _load(service: Service) -> Load:
    names = service.topics.traffic.shape.campaign_names
    return Load(service, [{"campaign": name} for name in Random(0).choices(names, k=_RING)])


def _baseline(service: Service, tally: Tally) -> Process:
    channel = service.store.channels.select
    counts = json.dumps({ad: both for (_, ad), both in tally.items()})
    peer = service.peer("serving_baseline", channel.decode(), counts).start()
    with service.redis.client() as redis:
        peer.wait_until(lambda: redis.pubsub_numsub(channel)[0][1])
    return peer


def check_thompson(contender: str, chosen: Counter[str], tally: Tally) -> None:
    """Each ad was chosen about as often as its own Beta draw is the largest."""
    impressions, clicks = np.array(list(tally.values())).T
    draws = np.random.default_rng(0).beta(
        1 + clicks, 1 + impressions - clicks, (200_000, len(tally))
    )
    chances = np.bincount(draws.argmax(axis=1), minlength=len(tally)) / len(draws)
    replies = chosen.total()
    shares = np.array([chosen[ad] for _, ad in tally]) / replies
    gap = np.abs(shares - chances).max()
    require(gap < 0.01 + 2.5 / replies**0.5, f"{contender} is {gap:.1%} off Thompson sampling")
