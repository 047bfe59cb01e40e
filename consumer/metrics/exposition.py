"""Prometheus's text format, for tens of thousands of series whose labels seldom change.

prometheus-client takes about 10 µs for a series, most of it to escape the labels. So it writes each
set of labels only once, and later scrapes put new values beside that text.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec
from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
)
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.utils import floatToGoString

from consumer.metrics import catalogue
from consumer.metrics.catalogue import Metric

Labels = tuple[str, ...]
"""Their values, in the order of the metric's `labels`."""

_FAMILIES: dict[str, Any] = {
    "counter": CounterMetricFamily,
    "gauge": GaugeMetricFamily,
    "histogram": HistogramMetricFamily,
}


class Samples:
    """The series of counters and gauges, as two lists for each metric's name."""

    def __init__(self) -> None:
        self.labels = defaultdict[str, list[Labels]](list)
        self.values = defaultdict[str, list[float]](list)

    def add(self, name: str, labels: Labels, value: float) -> None:
        self.labels[name].append(labels)
        self.values[name].append(float(value))

    def extend(self, name: str, labels: Iterable[Labels], values: Iterable[float]) -> None:
        self.labels[name] += labels
        self.values[name] += values


class _Collected(NamedTuple):
    family: Family

    def collect(self) -> list[Family]:
        return [self.family]


class Exposition:
    """For one thread. Every series gets the label `store`."""

    def __init__(self, store: str) -> None:
        self._store = store
        self._texts = defaultdict[Labels, dict[Labels, bytes]](dict)
        """By the labels' names and then their values: what stands between a name and a value."""
        self._last: dict[str, tuple[list[Labels], list[bytes]]] = {}
        """By metric: its labels, and their texts."""

    def text(self, samples: Samples, histograms: Mapping[str, Sequence[float]]) -> bytes:
        """A histogram is the count in each bucket and above the last, and then the sum."""
        if sum(map(len, self._texts.values())) > 2 * sum(map(len, samples.labels.values())):
            self._texts.clear()
        parts = []
        for metric in catalogue.ALL:
            if metric.name in histograms:
                parts.append(self._histogram(metric, histograms[metric.name]))
            elif labels := samples.labels.get(metric.name):
                parts += _written(_family(metric)), self._lines(metric, labels, samples)
        return b"".join(parts)

    def _lines(self, metric: Metric, labels: list[Labels], samples: Samples) -> bytes:
        if metric.name not in self._last or self._last[metric.name][0] != labels:
            self._last[metric.name] = labels, self._texts_of(metric.labels, labels)
        parts = [metric.name.encode(), b"", b"", b"\n"] * len(labels)
        parts[1::4], parts[2::4] = self._last[metric.name][1], _numbers(samples.values[metric.name])
        return b"".join(parts)

    def _texts_of(self, names: Labels, labels: list[Labels]) -> list[bytes]:
        texts = self._texts[names]
        if new := [each for each in labels if each not in texts]:
            family = GaugeMetricFamily("x", "", labels=(*names, "store"))
            for each in new:
                family.add_metric((*each, self._store), 0)
            _help, _type, *lines, _end = _written(family).split(b"\n")
            own = (line.removeprefix(b"x").removesuffix(b"0.0") for line in lines)
            texts.update(zip(new, own, strict=True))
        return [texts[each] for each in labels]

    def _histogram(self, metric: Metric, histogram: Sequence[float]) -> bytes:
        (*counts, total), family = histogram, _family(metric)
        bounds = [*map(floatToGoString, metric.buckets), "+Inf"]
        family.add_metric([self._store], list(zip(bounds, accumulate(counts), strict=True)), total)
        return _written(family)


def _family(metric: Metric) -> Any:
    return _FAMILIES[metric.kind](metric.name, metric.about, labels=(*metric.labels, "store"))


def _written(family: Family) -> bytes:
    return generate_latest(_Collected(family))


def _numbers(values: list[float]) -> list[bytes]:
    """JSON's numbers are Prometheus's too, but it has no infinity and no NaN."""
    encoded = msgspec.json.encode(values)
    if b"null" in encoded:
        return [text.encode() for text in map(floatToGoString, values)]
    return encoded[1:-1].split(b",")
