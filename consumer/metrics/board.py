"""The supervisor's running totals. They outlive any one process, so counters never fall."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate
from typing import Any

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
)
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.utils import floatToGoString

from consumer import limits
from consumer.campaigns import Campaign
from consumer.errors import AdleverError
from consumer.ledger.names import campaign_and_ad
from consumer.ledger.orders import UNITS
from consumer.metrics import catalogue
from consumer.metrics.audiences import Audiences
from consumer.metrics.catalogue import Metric
from consumer.metrics.recorder import Report, Series
from consumer.metrics.stored import UNLISTED_CAMPAIGNS, Sample, stored_samples
from consumer.store import Store
from consumer.views.reader import Reader

_OTHERS = ""
"""The label of all that have no series of their own. No real ad or campaign has an empty name."""
_LISTING_AGE_S = 1.0
IDLE_S = 3600.0


class Board:
    """A Prometheus collector. Safe to share between threads."""

    def __init__(
        self, store: Store, max_ads: int, *, counting: bool, conversions: bool = False
    ) -> None:
        self._store = store
        self._reader, self._reading = Reader(store), threading.Lock()
        self._audiences = Audiences()
        self._max_ads = max_ads
        self._counting, self._conversions = counting, conversions
        self._lock = threading.Lock()
        self._values: dict[Series, float] = defaultdict(float)
        self._histograms: dict[str, list[float]] = {}
        self._ads: dict[tuple[str, str], list[int]] = {}
        """Impressions, clicks, conversions, and their value in `UNITS`."""
        self._by_tally: dict[bytes, list[int]] = {}
        """The same totals, by the names that reports use."""
        self._campaigns: set[str] = set()
        self._own_series = self._late_campaigns = 0
        self._marked: dict[tuple[str, str], list[int]] = {}
        self._marked_s = -IDLE_S
        self._listed: dict[str, Campaign] = {}
        self._listed_s = -_LISTING_AGE_S

    def merge(self, report: Report) -> None:
        new = set(report.gains[::3] + report.orders[::2]).difference(self._by_tally)
        if new and self._own_series + len(new) > self._max_ads // 2:
            self._refresh_listed()
        with self._lock:
            for series, amount in report.counters.items():
                self._values[series] += amount
            self._values.update(report.gauges)
            for name, counts in report.histograms.items():
                totals = self._histograms.get(name, [0] * len(counts))
                self._histograms[name] = [a + b for a, b in zip(totals, counts, strict=True)]
            if len(self._by_tally) > limits.TALLIES:
                self._by_tally.clear()
            flat = iter(report.gains)
            for tally, impressions, clicks in zip(flat, flat, flat, strict=True):
                total = self._by_tally.get(tally) or self._add_tally(tally)
                total[0] += impressions
                total[1] += clicks
            for tally, units in zip(report.orders[::2], report.orders[1::2], strict=True):
                total = self._by_tally.get(tally) or self._add_tally(tally)
                total[2] += 1
                total[3] += units

    def add(self, metric: Metric, amount: float, *labels: str) -> None:
        with self._lock:
            self._values[metric.name, labels] += amount

    def set(self, metric: Metric, value: float, *labels: str) -> None:
        with self._lock:
            self._values[metric.name, labels] = value

    def value(self, metric: Metric, *labels: str) -> float:
        with self._lock:
            return self._values.get((metric.name, labels), 0)

    def collect(self) -> Iterator[Family]:
        families = {metric.name: _family(metric) for metric in catalogue.ALL}
        for metric, labels, value in self._stored():
            families[metric.name].add_metric(labels, value)
        with self._lock:
            for (name, labels), value in self._values.items():
                families[name].add_metric(labels, value)
            for labels, (impressions, clicks, conversions, units) in self._ads.items():
                families[catalogue.IMPRESSIONS.name].add_metric(labels, impressions)
                families[catalogue.CLICKS.name].add_metric(labels, clicks)
                if self._conversions:
                    families[catalogue.CONVERSIONS.name].add_metric(labels, conversions)
                    families[catalogue.CONVERSION_VALUE.name].add_metric(labels, units / UNITS)
            histograms = dict(self._histograms)
        for metric in catalogue.ALL:
            if metric.buckets and (self._conversions or metric is not catalogue.CONVERSION_DELAY):
                *counts, total = histograms.get(metric.name, [0] * (len(metric.buckets) + 2))
                bounds = [*map(floatToGoString, metric.buckets), "+Inf"]
                buckets = list(zip(bounds, accumulate(counts), strict=True))
                families[metric.name].add_metric((), buckets, total)
        return (family for family in families.values() if family.samples)

    def _stored(self) -> Iterable[Sample]:
        try:
            self._listed = self._store.catalog.campaigns()
            with self._reading:
                samples = stored_samples(
                    self._store, self._reader, self._listed, self._max_ads, self._audiences
                )
        except AdleverError:
            return [(catalogue.DEPENDENCY_UP, ("redis", "metrics"), 0)]
        if self._counting:
            # Counters start at 0, so that `rate()` sees an ad's first impressions.
            with self._lock:
                self._free_idle_series()
                for metric, labels, _ in samples:
                    if metric is catalogue.TRAFFIC_SHARE and labels not in self._ads:
                        self._totals_of(*labels)
                        # An ad that was among the others may have been listed since.
                        self._by_tally.clear()
        return [*samples, (catalogue.DEPENDENCY_UP, ("redis", "metrics"), 1)]

    def _free_idle_series(self) -> None:
        """Make room for new ads from those that are not active and have long been still."""
        if self._own_series < self._max_ads // 2 or time.monotonic() < self._marked_s + IDLE_S:
            return
        for (campaign, ad), totals in self._marked.items():
            listed = self._listed[campaign].ads.get(ad) if campaign in self._listed else None
            active = listed and listed.status(time.time()) == "active"
            if self._ads[campaign, ad] == totals and not active:
                del self._ads[campaign, ad]
                self._own_series -= 1
        self._by_tally.clear()
        self._marked = {labels: [*totals] for labels, totals in self._ads.items() if labels[1]}
        self._marked_s = time.monotonic()

    def _add_tally(self, tally: bytes) -> list[int]:
        return self._by_tally.setdefault(tally, self._totals_of(*campaign_and_ad(tally)))

    def _totals_of(self, campaign: str, ad: str) -> list[int]:
        """Half of the series are kept for listed ads, so that junk names cannot take them all."""
        if (campaign, ad) not in self._ads:
            listed = campaign in self._listed and ad in self._listed[campaign].ads
            if self._own_series < (self._max_ads if listed else self._max_ads // 2):
                self._own_series += 1
                self._campaigns.add(campaign)
            elif campaign in self._campaigns or campaign in self._listed:
                ad = _OTHERS
            elif self._late_campaigns < UNLISTED_CAMPAIGNS:
                self._late_campaigns += 1
                self._campaigns.add(campaign)
                ad = _OTHERS
            else:
                campaign = ad = _OTHERS
        return self._ads.setdefault((campaign, ad), [0, 0, 0, 0])

    def _refresh_listed(self) -> None:
        if time.monotonic() > self._listed_s + _LISTING_AGE_S:
            with suppress(AdleverError):
                self._listed = self._store.catalog.campaigns()
            self._listed_s = time.monotonic()


def _family(metric: Metric) -> Any:
    kinds = {
        "counter": CounterMetricFamily,
        "gauge": GaugeMetricFamily,
        "histogram": HistogramMetricFamily,
    }
    return kinds[metric.kind](metric.name, metric.about, labels=metric.labels)
