"""Collects a role's measurements and health, for the supervisor to take as a `Report`."""

import threading
import time
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np
import structlog
from numpy.typing import NDArray

from consumer.errors import AdleverError, KafkaUnavailableError, RegistryUnavailableError
from consumer.metrics import catalogue
from consumer.metrics.catalogue import Metric
from consumer.store.known_slots import Shown

log = structlog.get_logger()

_SELDOM_S = 10.0
_DEPENDENCIES: dict[type, str] = {
    KafkaUnavailableError: "kafka",
    RegistryUnavailableError: "registry",
}

Series = tuple[str, tuple[str, ...]]
"""A metric's name and its label values."""


@dataclass
class Report:
    """What changed since the last report."""

    counters: dict[Series, float] = field(default_factory=dict)
    gauges: dict[Series, float] = field(default_factory=dict)
    histograms: dict[str, list[float]] = field(default_factory=dict)
    """The count in each bucket and above the last, and then the sum."""
    impressions: dict[bytes, int] = field(default_factory=dict)
    clicks: dict[bytes, int] = field(default_factory=dict)
    """These two are by tally name."""
    orders: list[Any] = field(default_factory=list)
    """Flat pairs, one for each conversion: tally name, value in `orders.UNITS`."""
    trouble: str | None = "starting"
    """Why the role is not ready."""
    alarm: str | None = None
    """What needs an operator although the role is ready."""
    stalled_s: float = 0
    """How long ago its loop last came round."""


class Recorder:
    """Safe to share between threads. Record once a batch, not once an event."""

    def __init__(self, role: str) -> None:
        self.news = threading.Event()
        """Set when there is something to report."""
        self.alarm: str | None = None
        """As in `Report`."""
        self._role = role
        self._lock = threading.Lock()
        self._report = Report()
        self._shown: list[Shown] = []
        self._clicked: list[bytes] = []
        self._trouble = self._report.trouble
        self._beat_s = time.monotonic()
        self._said_missing: dict[str, bool] = {}
        self._quiet_until_s: dict[str, float] = {}

    def add(self, metric: Metric, amount: float, *labels: str) -> None:
        series = metric.name, labels
        with self._lock:
            self._report.counters[series] = self._report.counters.get(series, 0) + amount
        self._announce()

    def set(self, metric: Metric, value: float, *labels: str) -> None:
        with self._lock:
            self._report.gauges[metric.name, labels] = value

    def add_by_ad(self, shown: list[Shown], clicked: list[bytes]) -> None:
        """They are added up once a report, as a batch may hold as many ads as events."""
        with self._lock:
            self._shown += shown
            self._clicked += clicked

    def add_orders(self, orders: list[Any]) -> None:
        with self._lock:
            self._report.orders += orders

    def observe(self, metric: Metric, value: float, times: int) -> None:
        with self._lock:
            histogram = self._histogram(metric)
            histogram[bisect_left(metric.buckets, value)] += times
            histogram[-1] += value * times

    def observe_all(self, metric: Metric, values: NDArray[np.float64]) -> None:
        counts = np.bincount(np.searchsorted(metric.buckets, values)).tolist()
        with self._lock:
            histogram = self._histogram(metric)
            for bucket, count in enumerate(counts):
                histogram[bucket] += count
            histogram[-1] += float(values.sum())

    def beat(self, trouble: str | None) -> None:
        """Say that the loop came round, and why the role is not ready if it is not."""
        self._beat_s = time.monotonic()
        if trouble != self._trouble:
            if trouble is None:
                log.info("ready")
            self._trouble = trouble
            self._announce()

    def reached(self, *dependencies: str) -> None:
        for dependency in dependencies:
            self.set(catalogue.DEPENDENCY_UP, 1, dependency, self._role)
            if self._said_missing.pop(dependency, False):
                log.info(f"{dependency.title()} answers again")

    def missed(self, error: AdleverError) -> None:
        dependency = _DEPENDENCIES.get(type(error), "redis")
        self.set(catalogue.DEPENDENCY_UP, 0, dependency, self._role)
        if self.seldom(dependency):
            self._said_missing[dependency] = True
            log.warning(f"waiting for {dependency.title()}", error=str(error))

    def seldom(self, topic: str) -> bool:
        """True at most once in a while for each topic, so that a fault cannot flood the log."""
        if due := time.monotonic() >= self._quiet_until_s.get(topic, 0):
            self._quiet_until_s[topic] = time.monotonic() + _SELDOM_S
        return due

    def take(self) -> Report:
        self.news.clear()
        with self._lock:
            report, self._report = self._report, Report()
            shown, clicked, self._shown, self._clicked = self._shown, self._clicked, [], []
        report.impressions, report.clicks = _by_name(shown), Counter(clicked)
        report.trouble, report.stalled_s = self._trouble, time.monotonic() - self._beat_s
        report.alarm = self.alarm
        return report

    def _announce(self) -> None:
        if not self.news.is_set():
            self.news.set()

    def _histogram(self, metric: Metric) -> list[float]:
        histograms = self._report.histograms
        if metric.name not in histograms:
            histograms[metric.name] = [0] * (len(metric.buckets) + 2)
        return histograms[metric.name]


def _by_name(shown: list[Shown]) -> Counter[bytes]:
    by_name = Counter[bytes]()
    for _, alike in groupby(sorted(shown, key=_list_of_names), _list_of_names):
        (names, *_), numbers = zip(*alike, strict=True)
        places, counts = np.unique(np.concatenate(numbers), return_counts=True)
        own = map(names.__getitem__, places.tolist())
        by_name.update(dict(zip(own, counts.tolist(), strict=True)))
    return by_name


def _list_of_names(shown: Shown) -> int:
    return id(shown.names)
