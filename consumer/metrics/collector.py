"""The supervisor's running totals. They outlive any one process, so counters never fall."""

import threading
import time
from collections import defaultdict
from contextlib import suppress
from itertools import filterfalse

import numpy as np

from consumer import limits
from consumer.campaigns import Campaign
from consumer.errors import AdleverError
from consumer.ledger.names import campaign_and_ad
from consumer.ledger.orders import UNITS
from consumer.metrics import catalogue
from consumer.metrics.catalogue import Metric
from consumer.metrics.exposition import Exposition, Labels, Samples
from consumer.metrics.recorder import Report, Series
from consumer.metrics.stored import UNLISTED_CAMPAIGNS, StoredGauges
from consumer.store import Store

_OTHERS = ""
"""The label of all that have no series of their own. No real ad or campaign has an empty name."""
_LISTING_AGE_S = 1.0
IDLE_S = 3600.0
_AD_COUNTERS = (
    catalogue.IMPRESSIONS,
    catalogue.CLICKS,
    catalogue.CONVERSIONS,
    catalogue.CONVERSION_VALUE,
)


class Collector:
    """Safe to share between threads. `name` is the label `store` of every series."""

    def __init__(
        self,
        store: Store,
        max_ads: int,
        *,
        counting: bool,
        conversions: bool = False,
        name: str = "",
    ) -> None:
        self._store = store
        self._stored, self._exposition = StoredGauges(store, max_ads), Exposition(name)
        self._scraping = threading.Lock()
        self._max_ads = max_ads
        self._counting, self._conversions = counting, conversions
        self._lock = threading.Lock()
        self._values: dict[Series, float] = defaultdict(float)
        self._histograms: dict[str, list[float]] = {
            metric.name: [0] * (len(metric.buckets) + 2)
            for metric in catalogue.ALL
            if metric.buckets and (conversions or metric is not catalogue.CONVERSION_DELAY)
        }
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
        new = {*report.impressions, *report.clicks, *report.orders[::2]}.difference(self._by_tally)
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
            for place, gains in enumerate((report.impressions, report.clicks)):
                for tally, gain in gains.items():
                    (self._by_tally.get(tally) or self._add_tally(tally))[place] += gain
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

    def scrape(self) -> bytes:
        """Scrapes take turns, so that a burst of them cannot multiply the memory of one."""
        with self._scraping:
            samples = self._read_stored()
            with self._lock:
                for (name, labels), value in self._values.items():
                    samples.add(name, labels, value)
                self._add_ad_counters(samples)
                histograms = dict(self._histograms)
            return self._exposition.text(samples, histograms)

    def _add_ad_counters(self, samples: Samples) -> None:
        totals = np.array(list(self._ads.values()), float).reshape(-1, 4) / [1, 1, 1, UNITS]
        metrics = _AD_COUNTERS if self._conversions else _AD_COUNTERS[:2]
        for metric, values in zip(metrics, totals.T, strict=False):
            samples.extend(metric.name, self._ads, values.tolist())

    def _read_stored(self) -> Samples:
        try:
            samples, is_up = self._stored.read(), True
        except AdleverError:
            samples, is_up = Samples(), False
        samples.add(catalogue.DEPENDENCY_UP.name, ("redis", "metrics"), is_up)
        if is_up and self._counting:
            self._listed = self._stored.listed
            self._start_counters(samples.labels[catalogue.TRAFFIC_SHARE.name])
        return samples

    def _start_counters(self, active: list[Labels]) -> None:
        """Counters start at 0, so that `rate()` sees an ad's first impressions."""
        with self._lock:
            self._free_idle_series()
            for labels in filterfalse(self._ads.__contains__, active):
                self._totals_of(*labels)
                # An ad that was among the others may have been listed since.
                self._by_tally.clear()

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
