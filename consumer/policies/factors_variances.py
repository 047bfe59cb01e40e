"""How much the effects of each term vary, learned from the counts.

This is what switches a useless feature off. A term's variance is 0 with some chance, and otherwise
log-normal. The model uses its posterior mean, so a term stays open while there is room for doubt.
"""

import math
from functools import cache

import numpy as np

from consumer.policies.beta import FloatArray
from consumer.policies.factors_design import AD, LEVEL, Term

_LEVEL_VARIANCE = 100.0

_DEVIATIONS = np.geomspace(0.005, 8, 75)
_VARIANCES = np.append(1e-12, _DEVIATIONS**2)
# Groups whose precisions are this close, in octaves, are summed before the likelihood is taken.
_BIN = 0.5

# How many features, and pairs of features, are expected to change how ads compare.
_FEATURES_EXPECTED, _PAIRS_EXPECTED = 0.9, 0.3
# Deviations in log-odds: between ads, between values, and of one ad's own between values.
_AD_DEVIATION, _SHARED_DEVIATION, _OWN_DEVIATION = 0.4, 0.3, 0.25
# The standard deviation of the log of each of those.
_VAGUENESS = 0.6


def prior_variance(term: Term, features: int) -> float:
    if term == LEVEL:
        return _LEVEL_VARIANCE
    return _mean(_log_prior(term, features))


def learned_variance(
    term: Term, features: int, score: FloatArray, precision: FloatArray, freedom: FloatArray
) -> float:
    """Return the posterior mean. Each group measures its effect as `score` over `precision`.

    `freedom` is the share of a degree of freedom that each group has left after its parents.
    """
    bins = (np.log2(precision + 1e-6) / _BIN + 20 / _BIN).astype(np.intp)
    counts = np.bincount(bins)
    (used,) = counts.nonzero()
    precisions = np.bincount(bins, precision)[used] / counts[used]
    squares = np.bincount(bins, score * score)[used]
    inflation = 1 + _VARIANCES[:, None] * precisions
    gain = _VARIANCES * (1 / inflation @ squares)
    cost = np.log(inflation) @ np.bincount(bins, freedom)[used]
    return _mean(_log_prior(term, features) + (gain - cost) / 2)


def _mean(log_weights: FloatArray) -> float:
    weights = np.exp(np.maximum(log_weights - log_weights.max(), -100))
    return float(weights @ _VARIANCES / weights.sum())


@cache
def _log_prior(term: Term, features: int) -> FloatArray:
    chance, deviation = _expectation(term, features)
    density = np.exp(-((np.log(_DEVIATIONS / deviation) / _VAGUENESS) ** 2) / 2)
    weights: FloatArray = np.append(1 - chance + 1e-300, chance * density / density.sum())
    return np.log(weights)


def _expectation(term: Term, features: int) -> tuple[float, float]:
    """Return the chance that a term matters, and the likely deviation of its effects if so."""
    order = len(term.features)
    if term == AD:
        return 1.0, _AD_DEVIATION
    if not term.by_ad:
        return (0.6 if order == 1 else 0.2), _SHARED_DEVIATION
    if order == 1:
        return _FEATURES_EXPECTED / max(features, 2), _OWN_DEVIATION
    if order == 2:
        return _PAIRS_EXPECTED / max(math.comb(features, 2), 2), _OWN_DEVIATION
    return 0.03, _OWN_DEVIATION
