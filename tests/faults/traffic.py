"""Seeded impressions and clicks, as untidy as the counting rules can still decide.

No id is used twice, copies agree, and all records of an id reach Kafka within half a window. One
that cannot, say because the broker is down, is dropped: only what is in the log matters.
Conversions may be held back for a third of their own window more.
"""

import itertools
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from confluent_kafka import Producer

from consumer.settings import Settings

CAMPAIGNS = {campaign: [f"ad-{n}" for n in range(20)] for campaign in ("home", "feed", "search")}
ADS = [(campaign, ad) for campaign, ads in CAMPAIGNS.items() for ad in [*ads, "unlisted"]]
FEATURES = {"home": ["device", "member"], "feed": ["device"]}
CONTEXTS = [
    *(f'{{"device": "{each}", "member": true, "page": 7}}' for each in ("phone", "tablet", "tv")),
    '{"device": "phone", "member": false}',
    '{"member": true}',
    '"not an object"',
]

ORPHAN_SHARE = 0.02
CLICK_SHARE = 0.25
COPY_SHARE = 0.1
SALE_SHARE = 0.15
"""Of all visits, so most conversions have no click."""
RIVAL_SHARE = 0.3
"""Of conversions: those for the last order, which may be another impression's."""
BAD_VALUES = ["-1.5", '"12.50"']
JUNK_SHARE_OF_TICKS = 0.05
MISDATED_SHARE = 0.08
HOUR_MS = 3_600_000
OLDEST_MS = [6 * HOUR_MS, 20 * 24 * HOUR_MS, 200 * 24 * HOUR_MS, -HOUR_MS]
"""A misdated visit is up to one of these old: hours, days, months, or ahead of the clock."""
TICK_S = 0.05


class Record(NamedTuple):
    due_s: float
    born_s: float
    topic: str
    value: str


class Visits:
    """Makes up records, and holds each back for a time of its own: a click may come first."""

    def __init__(self, settings: Settings, seed: int | str, misdated: float = MISDATED_SHARE):
        self._settings = settings
        self._misdated = misdated
        self._window_s = settings.window_ms / 1000
        self._random = random.Random(seed)
        self._ids = (f"{seed}-{n}" for n in itertools.count())
        self._held: list[Record] = []
        self._last_order = ""
        self._sent_with: dict[int, str] = {}
        """The id that the last order was sent with, by `ts`."""

    def tick(self, now_s: float, count: int) -> list[Record]:
        """Make about `count` records, and return those that are due."""
        made = []
        while len(made) < count:
            made += self._visit(now_s)
        if self._random.random() < JUNK_SHARE_OF_TICKS:
            made.append((self._random.choice(self._settings.topics), '{"id": "cut sho'))
        spread_s, delay = self._window_s / 10, self._random.random
        late_s = {self._settings.conversions_topic: self._settings.conversion_window_ms / 3000}
        for topic, value in made:
            born_s = now_s + (late_s[topic] * delay() if topic in late_s and delay() < 0.5 else 0)
            self._held.append(Record(born_s + spread_s * delay(), born_s, topic, value))
        held, self._last_order = self._held, ""
        self._held = [record for record in held if record.due_s > now_s]
        return sorted(record for record in held if record.due_s <= now_s)

    def _visit(self, now_s: float) -> list[tuple[str, str]]:
        chance, settings = self._random.random, self._settings
        age_ms = int(chance() * self._random.choice(OLDEST_MS)) if chance() < self._misdated else 0
        name, ts = next(self._ids), int(now_s * 1000) - age_ms
        campaign, ad = self._random.choice(ADS)
        records = []
        if orphan := chance() < ORPHAN_SHARE:
            name = f"orphan-{name}"
        else:
            value = (
                f'{{"id": "{name}", "campaign": "{campaign}", "ad": "{ad}", "ts": {ts}, '
                f'"context": {self._random.choice(CONTEXTS)}}}'
            )
            records.append((settings.impressions_topic, value))
        while chance() < CLICK_SHARE or (orphan and not records):
            value = f'{{"id": "{name}", "ts": {ts + self._delay_ms(settings.window_ms)}}}'
            records.append((settings.clicks_topic, value))
        while settings.conversions_topic and chance() < SALE_SHARE:
            records.append((settings.conversions_topic, self._conversion(name, ts)))
        # One from the future is dated by its arrival, which a copy would leave in doubt.
        return records + [record for record in records if age_ms >= 0 and chance() < COPY_SHARE]

    def _conversion(self, name: str, shown_ms: int) -> str:
        """No two for one order have the same `ts`, unless they have the same id."""
        chance, order = self._random.random, self._last_order
        ts = shown_ms + self._delay_ms(self._settings.conversion_window_ms)
        if not order or chance() > RIVAL_SHARE or self._sent_with.get(ts, name) != name:
            order, self._sent_with = f'"order-{next(self._ids)}"', {}
        self._last_order, self._sent_with[ts] = order, name
        units = int(self._random.lognormvariate(12, 2))
        value = f"{units // 10_000}.{units % 10_000:04}"
        if chance() < 0.2:
            value = self._random.choice(["null", "0"] * 20 + BAD_VALUES)
        order = order if chance() < 0.8 else "null"
        return f'{{"id": "{name}", "ts": {ts}, "order": {order}, "value": {value}}}'

    def _delay_ms(self, window: int) -> int:
        if self._random.random() < 0.8:
            return self._random.randrange(window)
        return self._random.choice([-window - 1, -window, -1, window, window + 1, 5 * window])


def producer(settings: Settings, options: dict) -> Producer:
    return Producer(
        {
            "bootstrap.servers": settings.kafka,
            # Records have no key, so an impression, its copy and its click each go anywhere.
            "sticky.partitioning.linger.ms": 0,
            "topic.metadata.refresh.interval.ms": 500,
            "metadata.max.age.ms": 900_000,
            "reconnect.backoff.max.ms": 250,
            "compression.type": "lz4",
            "log_level": 0,
        }
        | options
    )


class Traffic:
    """Publishes `rate` records a second from a thread, inside a `with` block."""

    def __init__(self, settings: Settings, seed: int, rate: int) -> None:
        self.delivered = 0
        self._rate = rate
        self._visits = Visits(settings, seed)
        self._patience_s = settings.window_ms / 4000
        self._producer = producer(
            settings,
            {"message.timeout.ms": settings.window_ms // 5, "on_delivery": self._on_delivery},
        )
        self._turn = threading.RLock()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._publish, name="traffic", daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_) -> None:
        self._closed.set()
        self._thread.join()
        self._producer.flush()

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._turn:
            self._producer.flush()
            yield

    def _publish(self) -> None:
        last_s = time.time()
        while not self._closed.wait(TICK_S):
            with self._turn:
                now_s = time.time()
                count, last_s = round(self._rate * min(now_s - last_s, 5 * TICK_S)), now_s
                for record in self._visits.tick(now_s, count):
                    if time.time() - record.born_s < self._patience_s:
                        self._producer.produce(record.topic, record.value)
                self._producer.poll(0)

    def _on_delivery(self, error, _record) -> None:
        self.delivered += error is None


def publish_backlog(
    settings: Settings,
    windows: int,
    count: int,
    *,
    seed: str = "backlog",
    ago_s: float = 0,
    stamp: Callable[[int, int], int] = lambda _number, true_ms: true_ms,
) -> None:
    """Publish about `count` records, as if they had come over `windows` that ended `ago_s`.

    `stamp` gives each its producer's stamp, from its number and the time that it was due.
    """
    visits, sender = Visits(settings, seed, misdated=0), producer(settings, {"linger.ms": 50})
    ticks, step_s = 20 * windows, settings.window_ms / 20_000
    start_s, numbers = time.time() - ago_s - ticks * step_s, itertools.count()
    for tick in range(ticks):
        for record in visits.tick(start_s + tick * step_s, count // ticks):
            stamp_ms = stamp(next(numbers), int(record.due_s * 1000))
            sender.produce(record.topic, record.value, timestamp=stamp_ms)
        sender.poll(0)
        if len(sender) > 50_000:
            sender.flush()
    sender.flush()
