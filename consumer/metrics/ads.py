"""The gauges of single ads. Each is worked out for the ads of all campaigns at once."""

from collections.abc import Callable, Iterable, Mapping
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from consumer.ledger.orders import UNITS
from consumer.metrics import catalogue
from consumer.metrics.beliefs import KeptBeliefs
from consumer.metrics.catalogue import Metric
from consumer.metrics.exposition import Samples
from consumer.policies import FloatArray
from consumer.views.counts import Counts

_Mask = NDArray[np.bool_]


def with_gauges(campaigns: Mapping[str, Counts], max_ads: int) -> dict[str, Counts]:
    """The campaigns of which an ad has gauges."""
    ends = np.cumsum([0, *(len(counts.index.ads) for counts in campaigns.values())])
    before = np.append(0, _chosen(campaigns.values(), max_ads).cumsum())[ends]
    return dict(compress(campaigns.items(), np.diff(before).tolist()))


def add_gauges(
    samples: Samples, campaigns: Mapping[str, Counts], kept: KeptBeliefs, max_ads: int
) -> int:
    """Return how many ads got them."""
    if not campaigns:
        return 0
    chosen = _chosen(campaigns.values(), max_ads)
    labels = [(name, ad) for name, counts in campaigns.items() for ad in counts.index.ads]
    for metric, values in _columns(campaigns, kept).items():
        present = chosen & ~np.isnan(values)
        samples.extend(metric.name, compress(labels, present.tolist()), values[present].tolist())
    return int(chosen.sum())


def _chosen(campaigns: Iterable[Counts], max_ads: int) -> _Mask:
    """Active ads get series first, and the others share what room is left."""
    active = np.array(
        [state == "active" for each in campaigns for state in each.index.states], bool
    )
    room = max_ads - active.sum()
    return np.where(active, active.cumsum() <= max_ads, (~active).cumsum() <= room)


def _columns(campaigns: Mapping[str, Counts], kept: KeptBeliefs) -> dict[Metric, FloatArray]:
    """NaN is a series that is absent."""

    def column(of: Callable[[str, Counts], NDArray[np.number] | None]) -> FloatArray:
        found = [(of(name, counts), len(counts.index.ads)) for name, counts in campaigns.items()]
        if all(own is None for own, _ in found):
            return np.full(sum(ads for _, ads in found), np.nan)
        return np.concatenate([np.full(ads, np.nan) if own is None else own for own, ads in found])

    shown = column(lambda _, counts: counts.impressions)
    selling = column(lambda _, counts: counts.sales and counts.selling.impressions)
    shown[shown == 0] = selling[selling == 0] = np.nan
    conversions = column(lambda _, counts: counts.sales and counts.selling.conversions)
    value = column(lambda _, counts: counts.sales and counts.selling.value)
    return {
        catalogue.REWARD_RATE: column(lambda _, counts: counts.clicks) / shown,
        catalogue.REWARD_RATE_LOW: column(lambda name, _: kept[name].low),
        catalogue.REWARD_RATE_HIGH: column(lambda name, _: kept[name].high),
        catalogue.TRAFFIC_SHARE: column(lambda name, _: kept[name].share),
        catalogue.CHANCE_OF_BEST: column(lambda name, _: kept[name].chance_of_best),
        catalogue.CONVERSION_RATE: conversions / selling,
        catalogue.CONVERSION_VALUE_RATE: value / UNITS / selling,
        catalogue.WORTH: column(
            lambda name, counts: None if counts.goal == "clicks" else kept[name].worth.mean
        ),
    }
