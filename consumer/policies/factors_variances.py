"""How much the effects of each term vary, learned from the counts.

This is what switches a useless feature off. A term's variance is 0 with some chance, and otherwise
log-normal. The model averages over its posterior, so a term stays open while in doubt.

Visitors may also have no preferences at all. So evidence against one preference term counts a
little against the others, and evidence for one counts for them.
"""

import math
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from consumer.policies.beta import FloatArray
from consumer.policies.factors_design import AD, LEVEL, Groups, Term

_LEVEL_VARIANCE = 100.0

_DEVIATIONS = np.geomspace(0.005, 8, 75)
_VARIANCES = np.append(1e-12, _DEVIATIONS**2)
# Groups whose precisions are this close, in octaves, are summed before the likelihood is taken.
_BIN = 0.5
# An ad that trails has about this share of the mean precision, which is mostly the leaders'.
_TRAILING = 0.1

# The chance that visitors have no preferences at all.
_INDIFFERENCE = 0.5
# Otherwise, how many features, and pairs of features, are expected to change how ads compare.
_FEATURES_EXPECTED, _PAIRS_EXPECTED = 1.2, 0.6
# The chance that a whole context of three features or more does, beyond its values and pairs.
_WHOLE_CHANCE = 0.02
# The chances that a feature, and a whole context, shift all ads alike.
_SHARED_CHANCE, _SHARED_WHOLE_CHANCE = 0.6, 0.2
# Deviations in log-odds: between ads, between values, and of one ad's own between values.
_AD_DEVIATION, _SHARED_DEVIATION, _OWN_DEVIATION = 0.4, 0.3, 0.2
# The standard deviation of the log of each of those.
_VAGUENESS = 0.6
# How many exceptions a campaign is expected to have, and the variance that being one adds.
_EXCEPTIONS, _EXCEPTION_VARIANCE = 0.25, 1.0
# Exceptions stay rare in a campaign with fewer pairs of ad and value than this.
_FEWEST_CASES = 30


class Learned(NamedTuple):
    variance: float
    evidence: float
    """The term's log Bayes factor for visitors having preferences. It is 0 for other terms."""


def prior_variance(term: Term, features: int) -> float:
    if term == LEVEL:
        return _LEVEL_VARIANCE
    mean = float(_prior(term, features) @ _VARIANCES)
    return mean * (1 - _INDIFFERENCE) if term.is_preference else mean


def learned_variance(
    term: Term, features: int, likelihood: FloatArray, precision: FloatArray, others: float
) -> Learned:
    """Return the variance that shrinks a trailing ad as much as the posterior does on average.

    The plain mean of a variance that may well be 0 would shrink the effects too little. One that
    suits the leaders would fall as their traffic grows, while the other ads go untested.
    `others` is the sum of the other terms' `evidence`.
    """
    weights, evidence = _prior(term, features) * likelihood, 0.0
    if term.is_preference:
        evidence = math.log(weights.sum() / likelihood[0])
        weights[0] += likelihood[0] * math.exp(-others) * _INDIFFERENCE / (1 - _INDIFFERENCE)
    weights /= 1 + _VARIANCES * (_TRAILING * precision.sum() / len(precision))
    return Learned(float(weights @ _VARIANCES / weights.sum()), evidence)


def marginal_likelihood(
    score: FloatArray, precision: FloatArray, freedom: FloatArray
) -> FloatArray:
    """Return the likelihood of each variance that a term may have, over that of the likeliest.

    Each group measures its effect as `score` over `precision`. `freedom` is the share of a degree
    of freedom that it has left after its parents.
    """
    bins = (np.log2(precision + 1e-6) / _BIN + 20 / _BIN).astype(np.intp)
    counts = np.bincount(bins)
    (used,) = counts.nonzero()
    precisions = np.bincount(bins, precision)[used] / counts[used]
    squares = np.bincount(bins, score * score)[used]
    inflation = 1 + _VARIANCES[:, None] * precisions
    gain = _VARIANCES * (1 / inflation @ squares)
    cost = np.log(inflation) @ np.bincount(bins, freedom)[used]
    logs = (gain - cost) / 2
    likelihood: FloatArray = np.exp(np.maximum(logs - logs.max(), -100))
    return likelihood


def local_variances(
    variance: float, chance: float, score: FloatArray, precision: FloatArray
) -> FloatArray:
    """Return each group's prior variance, which is larger where it looks like an exception.

    One ad may suit one value however little the feature matters otherwise. The result shrinks a
    group's effect as much as a mixture of the two cases would.
    """
    wider = variance + _EXCEPTION_VARIANCE
    ratio = (1 + variance * precision) / (1 + wider * precision)
    gain = _EXCEPTION_VARIANCE * ratio * (score / (1 + variance * precision)) ** 2
    log_odds = (gain + np.log(ratio)) / 2 + math.log(chance)
    odds = np.exp(np.minimum(log_odds, 50)) * ratio
    variances: FloatArray = (variance + odds * wider) / (1 + odds)
    return variances


def exception_chance(term: Term, design: Mapping[Term, Groups], features: int) -> float:
    """Return the prior chance that one of a term's groups is an exception.

    Only an ad and a single value can be. Each feature is expected to have as many as another.
    """
    if not term.by_ad or len(term.features) != 1:
        return 0.0
    return _EXCEPTIONS / max(features * len(design[term].keys) * len(design[AD]), _FEWEST_CASES)


@cache
def _prior(term: Term, features: int) -> FloatArray:
    """Return the chance of each variance, given that visitors may have preferences."""
    chance, deviation = _expectation(term, features)
    density = np.exp(-((np.log(_DEVIATIONS / deviation) / _VAGUENESS) ** 2) / 2)
    return np.append(1 - chance, chance * density / density.sum())


def _expectation(term: Term, features: int) -> tuple[float, float]:
    """Return the chance that a term matters, and the likely deviation of its effects if so."""
    order = len(term.features)
    if term == AD:
        return 1.0, _AD_DEVIATION
    if not term.by_ad:
        return (_SHARED_CHANCE if order == 1 else _SHARED_WHOLE_CHANCE), _SHARED_DEVIATION
    if order == 1:
        return _FEATURES_EXPECTED / max(features, 2), _OWN_DEVIATION
    if order == 2:
        return _PAIRS_EXPECTED / max(math.comb(features, 2), 2), _OWN_DEVIATION
    return _WHOLE_CHANCE, _OWN_DEVIATION
