"""Simulated campaigns whose click rates depend on who the visitor is."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from consumer.policies import FloatArray
from consumer.policies.contest import Indices

FEATURES: Mapping[str, tuple[str, ...]] = {
    "device": ("mobile", "desktop", "tablet"),
    "country": ("US", "IN", "GB", "DE", "BR", "FR", "CA", "JP", "AU", "ES", "IT", "MX"),
    "source": ("search", "direct", "social", "email", "referral"),
}
"""Each feature's values, from the commonest."""

# The standard deviation by which each ad, and each value, shifts the log of the rate.
_SHIFT = 0.3


@dataclass(frozen=True)
class Audience:
    """Every context of one run of a world."""

    values: Indices
    """By [context, feature]."""
    shares: FloatArray
    """Each context's share of the visitors."""
    rates: FloatArray
    """By [context, ad]."""


@dataclass(frozen=True)
class FeatureWorld:
    summary: str
    preferences: Mapping[tuple[str, ...], float]
    """For a feature or several together, the standard deviation of each ad's own log-rate shift."""
    features: Mapping[str, tuple[str, ...]] = field(default_factory=lambda: FEATURES)
    ads: int = 10
    median_rate: float = 0.02
    rounds: int = 200_000
    delay: int = 500

    def audience(self, rng: np.random.Generator) -> Audience:
        """Draw the rates. Features are independent, and a value's share goes as 1 / its rank."""
        names, sizes = list(self.features), [len(each) for each in self.features.values()]
        values = np.array(list(itertools.product(*map(range, sizes))), np.intp)
        shares = 1 / (values + 1).prod(axis=1)
        shifts = math.log(self.median_rate) + rng.normal(0, _SHIFT, (1, self.ads))
        for column, size in zip(values.T, sizes, strict=True):
            shifts = shifts + rng.normal(0, _SHIFT, (size, 1))[column]
        for together, spread in self.preferences.items():
            columns = [names.index(name) for name in together]
            table = rng.normal(0, spread, (*(sizes[column] for column in columns), self.ads))
            shifts = shifts + table[tuple(values.T[columns])]
        return Audience(values, shares / shares.sum(), np.minimum(1, np.exp(shifts)))


FEATURE_WORLDS = {
    "same-taste": FeatureWorld("10 ads near 2%; one is best for every visitor", {}),
    "by-device": FeatureWorld("10 ads near 2%; the best depends on device", {("device",): 0.4}),
    "by-two": FeatureWorld(
        "10 ads near 2%; the best depends on device and on country",
        {("device",): 0.3, ("country",): 0.3},
    ),
    "by-pair": FeatureWorld(
        "10 ads near 2%; the best depends mostly on the pair of device and country",
        {("device",): 0.15, ("country",): 0.15, ("device", "country"): 0.35},
    ),
}
