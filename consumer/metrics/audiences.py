"""The gauges of who prefers what, for the campaigns that have features."""

import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from consumer.metrics import catalogue
from consumer.metrics.catalogue import Metric
from consumer.policies import FloatArray
from consumer.records import Record
from consumer.store.requested import Requested
from consumer.views.audience import Audience
from consumer.views.counts import Counts
from consumer.views.segments import Segments

_Sample = tuple[Metric, tuple[str, ...], float]

VALUES, ADS = 10, 5
"""So many values of each feature have series, and for each value so many ads."""
_PATIENCE_S = 1.0


class _Figures(NamedTuple):
    record: Record
    segments: Segments
    shares: FloatArray
    importance: dict[str, float]
    by_value: list[list[_Sample]]
    at_s: float


class Audiences:
    """Keeps each campaign's figures, as a scrape has time to work out only so many anew."""

    def __init__(self) -> None:
        self._figures: dict[str, _Figures] = {}

    def update(self, campaigns: Mapping[str, Counts], requested: Requested) -> None:
        """The oldest figures go first. An edited campaign never keeps its own."""
        names = [
            n for n, c in campaigns.items() if c.record.campaign.rules.features and c.index.ads
        ]
        last = {name: self._figures[name] for name in names if name in self._figures}
        summaries, until_s = requested.lately(time.time(), names), time.monotonic() + _PATIENCE_S
        figures = {}
        for name in sorted(names, key=lambda name: last[name].at_s if name in last else 0):
            counts, own = campaigns[name], last.get(name)
            if not (own and time.monotonic() > until_s and _fits(own, counts)):
                audience = Audience(counts, summaries.get(name), own.segments if own else None)
                own = _figures_of(name, audience)
            figures[name] = own
        self._figures = {name: figures[name] for name in names}

    def shares(self, campaign: str) -> FloatArray | None:
        return own.shares if (own := self._figures.get(campaign)) else None

    def samples(self, most: int) -> Iterator[_Sample]:
        """Values have `most` series in all. Each campaign's commonest come before any's rarer."""
        ranked: list[tuple[int, list[_Sample]]] = []
        for name, own in self._figures.items():
            for feature, importance in own.importance.items():
                yield catalogue.FEATURE_IMPORTANCE, (name, feature), importance
            ranked += enumerate(own.by_value)
        for _, samples in sorted(ranked, key=lambda pair: pair[0]):
            if (most := most - len(samples)) < 0:
                return
            yield from samples


def _fits(figures: _Figures, counts: Counts) -> bool:
    same_order = figures.segments.index.ads.active_ads == counts.index.active_ads
    return same_order and figures.record == counts.record


def _figures_of(name: str, audience: Audience) -> _Figures:
    ads, importance, ranked = audience.counts.index.active_ads, audience.importance, []
    for feature in importance:
        commonest = audience.preferences(feature, VALUES + 1, effort=1 / len(importance))
        preferences = [each for each in commonest if each.value is not None]
        for rank, (value, visitors, best, shares) in enumerate(preferences[:VALUES]):
            labels = name, feature, str(value)
            samples: list[_Sample] = [(catalogue.VALUE_VISITORS, labels, visitors)]
            for place in np.argsort(-best, kind="stable")[:ADS].tolist():
                samples += [
                    (catalogue.VALUE_CHANCE_OF_BEST, (*labels, ads[place]), float(best[place])),
                    (catalogue.VALUE_TRAFFIC_SHARE, (*labels, ads[place]), float(shares[place])),
                ]
            ranked.append((rank, samples))
    by_value = [samples for _, samples in sorted(ranked, key=lambda pair: pair[0])]
    record, at_s = audience.counts.record, time.monotonic()
    return _Figures(record, audience.segments, audience.shares, importance, by_value, at_s)
