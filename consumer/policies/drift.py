"""Slow drift: each ad's log rate takes a random walk, whose variance the campaign's ads share.

It is learned from the ads with most clicks, and discounts the old evidence of all. Counts are by
[run, ad, period]. A variance is what builds up over the whole timeline.
"""

from typing import NamedTuple

import numpy as np

from consumer.policies.beta import FloatArray
from consumer.policies.changes import Indices, Segments

# Periods are joined into about this many spans, which grow with age.
_SPANS = 12
_VARIANCES = np.array([0, 0.0004, 0.0013, 0.004, 0.012, 0.035, 0.1, 0.3, 1])
# An ad's share of the clicks also moves with the drift of the others.
_SHARE_DRIFT = 1.5
# The prior odds that nothing drifts, and the posterior chance of that below which something does.
_STILL, _SURE = 30, 0.2
# Changes take up part of a walk, so what is left understates it by about this factor.
_UNDERSTATED = 3
# A period counts once this share of its rewards is in. An error in that share looks like drift.
_SETTLED = 0.9
# Of an ad's log rate at its start, around its mean.
_FIRST_VARIANCE = 0.2
_TINY = 1e-9


class Spans(NamedTuple):
    of_period: Indices
    members: FloatArray
    """By [period, span]: 1 where the period is in the span."""
    gaps: FloatArray
    """From each span to the next, or to now, as a share of the timeline."""

    @classmethod
    def of(cls, ages_s: FloatArray) -> "Spans":
        middles = np.maximum(ages_s + np.append(ages_s[1:], 0), 0) / (2 * max(ages_s[0], 1))
        marks, of_period = np.unique(-np.rint(np.sqrt(middles) * _SPANS), return_inverse=True)
        gaps = -np.diff((marks / _SPANS) ** 2, append=0)
        return cls(of_period, np.eye(len(marks))[of_period], gaps)


def drift_variance(found: Segments, arrived: FloatArray, spans: Spans) -> FloatArray:
    """Return each run's variance, which is 0 unless rates have moved beyond chance.

    A leader's own rate is well measured, but moves with the level too. Ads' shares of the clicks
    ignore the level, but are measured only while several are shown. So both are used.
    """
    fit, (exposure, clicks) = found.fit, found.largest * (arrived > _SETTLED)[:, None]
    seen, totals = clicks @ spans.members, clicks.sum(axis=2, keepdims=True)

    steady = (exposure * fit.cycle[:, None]) @ spans.members
    steady *= totals / (steady.sum(axis=2, keepdims=True) + _TINY)
    expected = exposure * totals / (exposure @ fit.levels[..., None] + _TINY)
    shares = expected / (expected.sum(axis=1, keepdims=True) + _TINY)
    due = shares * clicks.sum(axis=1, keepdims=True)
    of_rates, of_shares = _likelihoods(
        np.array([seen - steady, seen - due @ spans.members]),
        np.array([steady, (due * (1 - shares)) @ spans.members]),
        np.outer([1, _SHARE_DRIFT], _VARIANCES),
        spans.gaps,
    )
    # Two ads' shares mirror each other, so their likelihood holds the same evidence twice.
    is_pair = np.count_nonzero(found.largest[0].any(axis=2), axis=1) == 2
    posterior = (of_rates @ _prior()) * np.where(is_pair[:, None], np.sqrt(of_shares), of_shares)
    posterior /= posterior.sum(axis=1, keepdims=True)
    deviation = posterior @ np.sqrt(_VARIANCES) * (posterior[:, 0] < _SURE)
    return np.asarray(_UNDERSTATED * deviation**2)


def undrifted(variance: FloatArray, expected: FloatArray, spans: Spans) -> FloatArray:
    """Return the weight that a Kalman filter leaves to each period. `expected` is its clicks."""
    by_span = expected @ spans.members
    known, left = np.zeros(by_span.shape[:2]), np.empty(by_span.shape)
    for span, gap in enumerate(spans.gaps):
        known += by_span[..., span]
        left[..., span] = 1 / (1 + known * variance[:, None] * gap)
        known *= left[..., span]
    return left[..., ::-1].cumprod(axis=-1)[..., ::-1][..., spans.of_period]


def _prior() -> FloatArray:
    """By [variance of a rate, the ad's own part]: it is as likely to be all of it as any part."""
    count = len(_VARIANCES)
    odds: FloatArray = np.tri(count) / np.arange(1, count + 1)[:, None] + np.eye(count)
    odds[0, 0] *= _STILL
    return odds


def _likelihoods(
    surplus: FloatArray, precision: FloatArray, variances: FloatArray, gaps: FloatArray
) -> FloatArray:
    """Run a Kalman filter for each of `variances`, which are by [test, variance].

    Clicks beyond those due, and their precision, are by [test, run, ad, span]. The result is by
    [test, run, variance], with 1 for the likeliest.
    """
    shape = *variances.shape, *surplus.shape[1:3]
    mean, misfit, doubt = np.zeros(shape), np.zeros(shape), np.full(shape, _FIRST_VARIANCE)
    for span, gap in enumerate(gaps):
        weight = precision[:, None, ..., span]
        error, spread = surplus[:, None, ..., span] - weight * mean, 1 + doubt * weight
        misfit += np.log(spread) + error * error / (weight * spread + _TINY)
        doubt /= spread
        mean += doubt * error
        doubt += variances[..., None, None] * gap
    total = misfit.sum(axis=-1).mT
    return np.asarray(np.exp(np.maximum(total.min(axis=-1, keepdims=True) - total, -400) / 2))
