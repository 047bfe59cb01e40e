"""Rewards for each impression, from weighted impressions, and how far to trust them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from consumer.policies import FloatArray

Z_95 = 1.959964


@dataclass(frozen=True)
class Rates:
    """One entry for each group of impressions. A group with no weight has a rate of 0."""

    rate: FloatArray
    variance: FloatArray
    """Of the rate. Never less than the effective sample size implies."""
    effective: FloatArray
    """How many impressions of equal weight would say as much (Kish)."""
    most: float = 1.0
    """The largest reward."""

    def interval(
        self, extra_variance: FloatArray | float = 0.0, z: FloatArray | float = Z_95
    ) -> tuple[FloatArray, FloatArray]:
        """Return Wilson's interval, which stays honest where clicks are few or absent."""
        rate, variance = self.rate / self.most, (self.variance + extra_variance) / self.most**2
        spread = rate * (1 - rate)
        size = np.where(spread > 0, _ratio(spread, variance), self.effective)
        pull = z * z
        centre = rate * size + pull / 2
        reach = z * np.sqrt(spread * size + pull / 4)
        scale = self.most / (size + pull)
        return np.maximum(centre - reach, 0) * scale, (centre + reach) * scale


def self_normalised(
    weights: FloatArray,
    rewards: NDArray[np.bool_] | FloatArray,
    groups: NDArray[np.int32] | None = None,
) -> Rates:
    """Return weighted rewards over weighted impressions, for each group or for all as one.

    Weights of 1 for a match and 0 for the rest make this the replay method's estimate.
    """
    group = np.zeros(len(weights), np.int32) if groups is None else groups
    total, squares = np.bincount(group, weights), np.bincount(group, weights**2)
    (hits,) = rewards.nonzero()
    weight, reward = weights[hits], rewards[hits].astype(float)
    most = float(reward.max()) if len(hits) else 1.0

    def sums(of_weight: int, of_reward: int) -> FloatArray:
        powers = weight**of_weight * reward**of_reward
        return np.bincount(group[hits], powers, len(total)).astype(float)

    rate = np.minimum(_ratio(sums(1, 1), total), most)
    # Where no heavy impression happens to be clicked, the residuals alone understate the risk.
    residuals = sums(2, 2) - 2 * rate * sums(2, 1) + squares * rate**2
    spread = np.maximum(_ratio(sums(1, 2), total) - rate**2, 0)
    variance = _ratio(np.maximum(residuals, squares * spread), total**2)
    return Rates(rate, variance, _ratio(total**2, squares), most)


def _ratio(above: NDArray[np.number], below: NDArray[np.number]) -> FloatArray:
    ratio: FloatArray = np.divide(above, below, out=np.zeros(len(above)), where=below > 0)
    return ratio
