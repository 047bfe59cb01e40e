"""Requests with a context: how many a second, and how soon they reflect a click."""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import count
from random import Random
from statistics import median

from benchmarks.bench import Bench
from benchmarks.load import Load
from benchmarks.service import Service
from benchmarks.sheet import Figures, Sheet, require, seconds_until
from benchmarks.topics import EventTopics, Publisher
from benchmarks.traffic import Shape
from consumer.campaigns import Rules
from consumer.client import Client
from consumer.views.audience import traffic_shares
from consumer.views.reader import Reader
from producer_sim.stack import Process

_PLAIN = Shape(rules=Rules("adaptive"))
_FEATURED = Shape(
    rules=Rules("adaptive", features=("device", "country", "page")), feature_values=(4, 50, 10)
)
_RING, _FEED_PER_S = 4000, 2000
_TIMEOUT_S = 5
_CLICKS = 20
_NOTE = (
    "Each of the 2,000 contexts is as common as another, and there are 10 ads. "
    f"Where counts change, a second worker counts {_FEED_PER_S:,} events/s from Kafka."
)


def contexts(bench: Bench, sheet: Sheet) -> None:
    """Selections by 3 features in 2,000 contexts, against none and against Vowpal Wabbit."""
    duration_s = bench.size(3.0, quick=0.5)
    with (
        _serving(bench, _PLAIN) as plain,
        _serving(bench, _FEATURED) as featured,
        Service(bench, featured.service.topics) as theirs,
    ):
        featured.check_shares()
        peer, load = _vowpal_wabbit(theirs), _load(theirs)
        load.warm_up()
        peers_rate = partial(load.measure, peer, duration_s)
        contenders = {
            "plain, still": partial(plain.measure, duration_s),
            "plain, changing": partial(plain.measure_changing, duration_s),
            "contexts, still": partial(featured.measure, duration_s),
            "contexts, changing": partial(featured.measure_changing, duration_s),
            "Vowpal Wabbit": peers_rate,
            "Vowpal Wabbit, beside the events": partial(featured.while_changing, peers_rate),
        }
        sheet.interleave(contenders, bench.runs())
    for counts in ("still", "changing"):
        sheet.ratio(f"contexts, {counts}", f"plain, {counts}", "replies/s", ">=", 0.5)
        sheet.ratio(f"contexts, {counts}", "Vowpal Wabbit", "replies/s", ">=", 5)
    sheet.ratio("contexts, changing", "Vowpal Wabbit, beside the events", "replies/s", ">=", 5)
    sheet.notes.append(_NOTE)


def freshness(bench: Bench, sheet: Sheet) -> None:
    """From a click to a selection that reflects it, with 2,000 contexts and changing counts."""
    duration_s = bench.size(8.0, quick=2.0)
    with _serving(bench, _FEATURED) as served, served.service.topics.feeding(_FEED_PER_S):
        contenders = {
            "few requests": partial(_click_delays, served, duration_s, 1),
            "all it can answer": partial(_click_delays, served, duration_s, 512),
        }
        sheet.interleave(contenders, bench.runs())
    for name, runs in sheet.runs.items():
        sheet.target(f"{name}: longest ms", max(run["longest ms"] for run in runs), "<", 1000)
    sheet.notes += [_NOTE, "Beside the clicks, 1 request is kept in flight, or 512."]


class _Served:
    def __init__(self, service: Service, server: Process) -> None:
        self.service, self.server, self.load = service, server, _load(service)
        (self.campaign,) = service.topics.traffic.shape.campaign_names
        self.trials = count()

    def measure(self, duration_s: float) -> Figures:
        return self.load.measure(self.server, duration_s)

    def measure_changing(self, duration_s: float) -> Figures:
        return self.while_changing(partial(self.measure, duration_s))

    def while_changing(self, measure: Callable[[], Figures]) -> Figures:
        with self.service.topics.feeding(_FEED_PER_S):
            before = self.service.counted()
            figures = measure()
            require(self.service.counted() > before, "the counts did not change")
        return figures

    def check_shares(self) -> None:
        """Each ad is chosen about as often as `stats` says."""
        self.load.chosen = chosen = Counter[str]()
        self.measure(0.5)
        counts = Reader(self.service.store).counts(self.campaign)
        shares = zip(counts.index.active_ads, traffic_shares(counts), strict=True)
        gap = max(abs(chosen[ad] / chosen.total() - share) for ad, share in shares)
        require(gap < 0.03, f"the selections are {gap:.1%} off the shares of `stats`")


@contextmanager
def _serving(bench: Bench, shape: Shape) -> Iterator[_Served]:
    topics = EventTopics(bench, shape)
    topics.fill(bench.size(400_000, quick=40_000))
    with Service(bench, topics) as service:
        service.list_ads()
        service.catch_up(service.worker("ingest").start())
        served = _Served(service, service.worker("serve").start())
        served.load.warm_up()
        yield served


def _load(service: Service) -> Load:
    shape = service.topics.traffic.shape
    named = {"campaign": shape.campaign_names[0]}
    requests = [named | {"context": each} if each else named for each in shape.contexts]
    return Load(service, Random(0).sample(requests * (_RING // len(requests)), _RING))


def _vowpal_wabbit(service: Service) -> Process:
    channel, ads = service.store.channels.select, service.topics.traffic.shape.ad_names
    peer = service.peer("serving_vowpal_wabbit", channel.decode(), json.dumps(ads)).start()
    with service.redis.client() as redis:
        peer.wait_until(lambda: redis.pubsub_numsub(channel)[0][1])
    return peer


def _click_delays(served: _Served, duration_s: float, in_flight: int) -> Figures:
    """Click two new, equal ads in turn: the first leads after its click, and is level after."""
    service, trial, pause = served.service, next(served.trials), Random(0)
    ads, context = [f"a{trial}", f"b{trial}"], _FEATURED.contexts[0]
    ids = [f"{trial}-{number}" for number in range(10 * _CLICKS)]
    publisher = Publisher(service.env, linger_ms=0)
    shown = {"campaign": served.campaign, "context": context}
    events = ({"id": id, "ad": ads[number % 2]} | shown for number, id in enumerate(ids))
    publisher.send((False, each["id"].encode(), json.dumps(each).encode()) for each in events)
    publisher.flush()
    reader, delays_ms = Reader(service.store), []
    seconds_until(
        lambda: (
            sum(reader.counts(served.campaign).by_ad().get(ad, (0,))[0] for ad in ads) == len(ids)
        )
    )
    with Client(service.settings) as client, ThreadPoolExecutor(1) as pool:

        def first_leads_is(expected: bool) -> bool:
            choice = client.select(served.campaign, ads=ads, context=context, timeout=_TIMEOUT_S)
            return (abs((choice.probability or 0) - 0.5) > 0.03) == expected

        until_s = time.monotonic() + duration_s - 1
        loaded = pool.submit(served.load.measure, served.server, duration_s, in_flight)
        time.sleep(0.5)
        for number, id in enumerate(ids[:_CLICKS]):
            reflected = partial(first_leads_is, number % 2 == 0)
            time.sleep(pause.uniform(0, 0.3))
            require(not reflected(), "the probability moved before the click")
            publisher.send([(True, id.encode(), json.dumps({"id": id}).encode())])
            publisher.flush()
            delays_ms.append(1000 * seconds_until(reflected))
            if time.monotonic() > until_s:
                break
        rate = loaded.result()["replies/s"]
    figures = {"median ms": median(delays_ms), "longest ms": max(delays_ms)}
    return figures | {"clicks": len(delays_ms), "replies/s": rate}
