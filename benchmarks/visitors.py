"""Requests with a context: how many a second, and how soon they reflect a click."""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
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
    delays_ms, pause = [], Random(0)
    with Client(served.service.settings) as client, ThreadPoolExecutor(1) as pool:
        pair = _Pair(served, client)
        until_s = time.monotonic() + duration_s - 1
        loaded = pool.submit(served.load.measure, served.server, duration_s, in_flight)
        time.sleep(0.5)
        for number in range(_CLICKS):
            reflected = partial(pair.first_leads_is, number % 2 == 0)
            pair.report_selections()
            time.sleep(pause.uniform(0, 0.3))
            require(not reflected(), "the probability moved before the click")
            pair.click(number)
            delays_ms.append(1000 * seconds_until(reflected))
            if time.monotonic() > until_s:
                break
        rate = loaded.result()["replies/s"]
    figures = {"median ms": median(delays_ms), "longest ms": max(delays_ms)}
    return figures | {"clicks": len(delays_ms), "replies/s": rate}


class _Pair:
    """Two new ads that are shown in turn, in one context."""

    def __init__(self, served: _Served, client: Client) -> None:
        self._campaign, self._client, self._trial = served.campaign, client, next(served.trials)
        self._ads, self._context = [f"a{self._trial}", f"b{self._trial}"], _FEATURED.contexts[0]
        self._publisher = Publisher(served.service.env, linger_ms=0)
        self._reported, self._selected = 0, 10 * _CLICKS
        self.report_selections()
        reader = Reader(served.service.store)

        def counted() -> int:
            by_ad = reader.counts(self._campaign).by_ad()
            return sum(by_ad.get(ad, (0,))[0] for ad in self._ads)

        seconds_until(lambda: counted() == self._reported)

    def first_leads_is(self, expected: bool) -> bool:
        self._selected += 1
        choice = self._client.select(
            self._campaign, ads=self._ads, context=self._context, timeout=_TIMEOUT_S
        )
        return (abs((choice.probability or 0) - 0.5) > 0.03) == expected

    def report_selections(self) -> None:
        """A worker would hold the ads to a small share if their selections never came back."""
        numbers = range(self._reported, self._selected // 2 * 2)
        shown = {"campaign": self._campaign, "context": self._context}
        self._send(False, [{"id": self._id(n), "ad": self._ads[n % 2]} | shown for n in numbers])
        self._reported = numbers.stop

    def click(self, number: int) -> None:
        self._send(True, [{"id": self._id(number)}])

    def _id(self, number: int) -> str:
        return f"{self._trial}-{number}"

    def _send(self, clicks: bool, events: Sequence[object]) -> None:
        self._publisher.send((clicks, b"pair", json.dumps(each).encode()) for each in events)
        self._publisher.flush()
