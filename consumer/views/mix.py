"""How often each context comes: as in the impressions, but with the values of recent requests.

Impressions alone would not do, as most may be from before the features were listed.
"""

from typing import NamedTuple

import numpy as np

from consumer.policies import FloatArray
from consumer.policies.contest import Indices
from consumer.store.requested import HALF_LIFE_S, Feature, Summary
from consumer.views.numbering import UNKNOWN
from consumer.views.segments import CellIndex

_PRIOR_REQUESTS = 20
"""The impressions weigh as much as so many requests."""
_SWEEPS, _SETTLED = 30, 1e-6
_SEEDS, _SEED_WEIGHT = 2000, 1e-4
_NEGLIGIBLE, _TINY = 1e-3, 1e-9


class Mix(NamedTuple):
    contexts: Indices
    """The numbers of the values, as [context, feature]. A context may be there twice."""
    weights: FloatArray
    """Each is above 0, and they sum to 1."""

    def where(self, chosen: Indices) -> "Mix":
        return _mix(self.contexts[chosen], self.weights[chosen])

    def sampled(self, most: int) -> "Mix":
        """Stand for the whole with `most` contexts, 2 or more. Common ones keep their weights."""
        if len(self.weights) <= most:
            return self
        common = self.weights > 1 / (most - 1)
        kept, rest = np.flatnonzero(common), np.flatnonzero(~common)
        cumulative, draws = self.weights[rest].cumsum(), most - len(kept)
        step = cumulative[-1] / draws
        drawn = rest[cumulative.searchsorted((np.arange(draws) + 0.5) * step)]
        weights = np.append(self.weights[kept], np.full(draws, step))
        return Mix(self.contexts[np.append(kept, drawn)], weights)

    def by_value(self, feature: int, values: int) -> FloatArray:
        """Return each value's share of the visitors, and last that of those with none."""
        shares = np.bincount(self.contexts[:, feature] % (values + 1), self.weights, values + 1)
        return shares.astype(float, copy=False)


def mix_of(
    index: CellIndex, impressions: FloatArray, requested: Summary | None, now_s: float
) -> Mix:
    """`impressions` are by tally."""
    if not len(index.contexts):
        return Mix(np.full((1, len(index.features)), UNKNOWN), np.ones(1))
    shown = np.bincount(index.context_of_tally, impressions, len(index.contexts))
    mix = _mix(index.contexts, shown.astype(float) + _TINY)
    if requested is None:
        return mix
    left = 0.5 ** (max(0, now_s - requested.at_s) / HALF_LIFE_S)
    targets = {
        place: _target(mix.by_value(place, len(numbers)), numbers, requested.features[name], left)
        for place, (name, numbers) in enumerate(zip(index.features, index.numbers, strict=True))
        if name in requested.features
    }
    return _raked(mix, targets)


def _target(
    shown: FloatArray, numbers: dict[str | None, int], feature: Feature, left: float
) -> FloatArray:
    """Return each value's share of the requests, in the order of `Mix.by_value`."""
    requests = np.zeros(len(shown))
    for value, count in feature.values.items():
        requests[numbers.get(value, UNKNOWN)] += count
    # Requests with a value too rare to be named are spread like the impressions of such values.
    unnamed, rare = max(0, feature.given - requests.sum()), shown * (requests == 0)
    rare[UNKNOWN] = _TINY
    requests += unnamed * rare / rare.sum()
    requests[UNKNOWN] += max(0, feature.requests - feature.given)
    both: FloatArray = requests * left + _PRIOR_REQUESTS * shown
    return both / float(both.sum())


def _raked(mix: Mix, targets: dict[int, FloatArray]) -> Mix:
    """Reweigh the contexts until each feature's values have these shares."""
    counted = len(mix.weights)
    for feature in targets:
        # Requests may lack a value that impressions have, so such contexts must be there to grow.
        seeds = mix.sampled(_SEEDS)
        blanked = np.where(np.arange(mix.contexts.shape[1]) == feature, UNKNOWN, seeds.contexts)
        weights = np.append(mix.weights, seeds.weights * _SEED_WEIGHT)
        mix = _mix(np.concatenate([mix.contexts, blanked]), weights)
    for _ in range(_SWEEPS):
        before = mix.weights
        for feature, target in targets.items():
            scale = target / np.maximum(mix.by_value(feature, len(target) - 1), 1e-200)
            weights = np.maximum(mix.weights * scale[mix.contexts[:, feature]], 1e-100)
            mix = _mix(mix.contexts, weights)
        if np.abs(mix.weights - before).sum() < _SETTLED:
            break
    added = counted + mix.weights[counted:].argsort()
    grown = added[mix.weights[added].cumsum() > _NEGLIGIBLE]
    return mix.where(np.append(np.arange(counted), grown))


def _mix(contexts: Indices, weights: FloatArray) -> Mix:
    return Mix(contexts, weights / weights.sum())
