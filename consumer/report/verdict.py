"""Which ad leads, whether that is proven, and what choosing it now would cost.

Each ad's earnings for an impression are a Beta, on a scale that the ads share.
"""

import math
from typing import NamedTuple

import numpy as np

from consumer.policies import FloatArray, chance_of_best
from consumer.policies.beta import log_rate, masses
from consumer.policies.chances import grid_start, tabulate
from consumer.policies.holdout import LEVEL

TOLERATED_LOSS = 0.01
"""Of the leader's earnings."""
# The variance of the log of the ratio between two ads, where they differ. It is that of `adaptive`.
_SPREAD = 0.4


class Verdict(NamedTuple):
    leader: int
    """The ad that is expected to earn most, and so the one whose choice loses least."""
    chances: FloatArray
    """Each ad's chance of being the best."""
    is_proven: bool
    loss: float
    """What the best ad is expected to earn beyond the leader, as a share of the leader's."""


def verdict_on(alpha: FloatArray, beta: FloatArray) -> Verdict:
    leader = int((alpha / beta).argmax())
    chances = chance_of_best(alpha, beta)
    is_proven = bool(beats_all(alpha, beta) and chances[leader] >= 1 - LEVEL)
    mean = alpha[leader] / (alpha[leader] + beta[leader])
    return Verdict(leader, chances, is_proven, max(0.0, _expected_best(alpha, beta) / mean - 1))


def beats_all(alpha: FloatArray, beta: FloatArray) -> bool:
    """Whether the leader has passed a sequential test against each other ad.

    A chance of being best will not do: between equal ads it wanders, and passes 95% sooner or
    later. This is the Bayes factor against a tie, by Laplace's approximation. Where there is a tie
    it is a martingale, and so ever reaches 1 / LEVEL with probability LEVEL at most.
    """
    leader = (alpha / beta).argmax()
    own, others = (alpha[leader], beta[leader]), (np.delete(alpha, leader), np.delete(beta, leader))
    tied = (own[0] + others[0]) / (sum(own) + sum(others))
    log_ratio = sum(
        a * np.log(a / (a + b) / tied) + b * np.log(b / (a + b) / (1 - tied))
        for a, b in (own, others)
    )
    variance = sum(1 / shape for shape in (*own, *others))
    log_factors = log_ratio - np.log1p(_SPREAD / variance) / 2
    return len(alpha) > 1 and bool(log_factors.min() >= -math.log(LEVEL))


def _expected_best(alpha: FloatArray, beta: FloatArray) -> float:
    """Integrate the chance that the largest draw is above each rate."""
    if len(alpha) == 1:
        return float(alpha[0] / (alpha[0] + beta[0]))
    start = grid_start(alpha[None], beta[None], np.log(alpha / beta)[None])
    table = tabulate(alpha[None], beta[None], start)
    steps, below = table.steps[:, 0], table.below[:, 0].prod(axis=1)
    rates = np.exp(log_rate(start.item() + np.append(0, steps.cumsum())))
    stretch = rates * (1 - rates)
    slope = stretch * ((1 - below) * (1 - 2 * rates) - below * table.pull[:, 0].sum(axis=1))
    return float(rates[0] + masses((1 - below) * stretch, slope, steps).sum())
