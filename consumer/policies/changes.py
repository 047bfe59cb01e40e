"""When an ad's rate changed, apart from the level that all ads share.

Counts are by [run, ad, period]. A change must show twice: in the ad's own rate, and in its share of
each period's clicks. The share ignores whatever hits all ads alike, such as a stalled topic.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.policies.beta import FloatArray
from consumer.policies.cycles import Calendar
from consumer.policies.levels import Levels, fit_levels, onwards

Indices = NDArray[np.intp]

# Squared z-scores. Each of the two tests must reach the first, and their sum the second.
_EACH = 5
_TOGETHER = 24
# What each must reach before the user is told.
_SURE = 16
# These suit this many ads with like clicks. More would pass by chance, so the bar rises with them.
_PEERS = 10
_SEARCHES = 3
_FEWEST_CLICKS = 8
_LARGEST = 6
_TINY = 1e-9


class Segments(NamedTuple):
    fit: Levels
    since: Indices
    """By [run, ad]: the first period after its last change, or 0."""
    told: Indices
    """Likewise, for the last change that is sure enough to tell the user."""
    largest: FloatArray
    """By [2, run, segment, period]: the exposure and clicks of the segments with most clicks."""


class _Found(NamedTuple):
    runs: Indices
    ads: Indices
    periods: Indices
    sure: NDArray[np.bool_]


def segment(
    exposure: FloatArray, clicks: FloatArray, calendar: Calendar, searches: int = _SEARCHES
) -> Segments:
    """Binary segmentation. What came before a change stays as an ad of its own, for the levels."""
    fit = fit_levels(exposure, clicks, calendar)
    since, told = np.zeros((2, *fit.rates.shape), np.intp)
    largest = _largest(exposure, clicks, fit.trust)
    found = _search(exposure, clicks, fit) if searches else None
    if found is None or not len(found.runs):
        return Segments(fit, since, told, largest)
    since[found.runs, found.ads] = found.periods
    told[found.runs, found.ads] = found.periods * found.sure
    runs, ads = np.unique(found.runs), since.shape[1]
    exposure, clicks = _split(since[runs], exposure[runs], clicks[runs])
    again = segment(exposure, clicks, calendar, searches - 1)
    for old, new in zip(fit, again.fit, strict=True):
        old[runs] = new[:, : old.shape[1]]
    since[runs] = np.maximum(since[runs], again.since[:, :ads])
    told[runs] = np.maximum(told[runs], again.told[:, :ads])
    largest[:, runs] = again.largest
    return Segments(fit, since, told, largest)


def _largest(exposure: FloatArray, clicks: FloatArray, trust: FloatArray) -> FloatArray:
    most = np.argsort(-clicks.sum(axis=2))[:, :_LARGEST]
    rows = np.arange(len(clicks))[:, None], most
    largest = np.zeros((2, len(clicks), _LARGEST, clicks.shape[2]))
    largest[:, :, : most.shape[1]] = [each[rows] * trust[rows] for each in (exposure, clicks)]
    return largest


def _split(since: Indices, *counts: FloatArray) -> list[FloatArray]:
    """Move the counts from before `since` to new rows."""
    before = np.arange(counts[0].shape[2]) < since[..., None]
    changed = np.argsort(-since, axis=1)[:, : np.count_nonzero(since, axis=1).max()]
    rows = np.arange(len(since))[:, None], changed
    return [np.concatenate([each * ~before, each[rows] * before[rows]], axis=1) for each in counts]


def _search(exposure: FloatArray, clicks: FloatArray, fit: Levels) -> _Found:
    exposure, clicks = exposure * fit.trust, clicks * fit.trust
    by_ad = clicks.sum(axis=2)
    runs, ads = np.nonzero(by_ad >= _FEWEST_CLICKS)
    excess, variance = own_step(exposure[runs, ads] * fit.cycle[runs], clicks[runs, ads])
    (moved,) = np.nonzero((excess * excess > _EACH * variance + _TINY).any(axis=1))
    runs, ads, excess, variance = runs[moved], ads[moved], excess[moved], variance[moved]
    own = score(excess, variance)

    expected = (fit.rates[:, None] @ exposure)[runs, 0]
    shares = np.minimum(exposure[runs, ads] * fit.rates[runs, ads, None] / (expected + _TINY), 1)
    due = clicks.sum(axis=1)[runs] * shares
    gain, gain_variance = _step(clicks[runs, ads] - due, due * (1 - shares))
    relative = score(gain, gain_variance)

    # Where the level often moves, a step in an ad's own rate says less.
    unusual = own / (1 + fit.variance[runs] * variance)
    passes = (gain * excess > 0) & (np.minimum(own, relative) > _EACH)
    raised = 2 * np.log(np.maximum(_peers(by_ad, runs, ads) / _PEERS, 1))
    passes &= unusual + relative > _TOGETHER + 2 * raised[:, None]
    strength = (own + relative) * passes
    best = np.arange(len(runs)), strength.argmax(axis=1)
    kept = _leading(runs, strength[best] * np.sign(gain[best]), len(clicks))
    sure = np.minimum(own[best], relative[best]) > _SURE + raised
    return _Found(runs[kept], ads[kept], best[1][kept], sure[kept])


def _peers(by_ad: FloatArray, runs: Indices, ads: Indices) -> Indices:
    """Count the ads of the same run that have half as many clicks as each of these, or more."""
    # Each run gets a range of its own, so that one search serves all.
    floors = np.arange(len(by_ad)) * (by_ad.max(initial=0) + 1)
    ordered = np.sort(by_ad + floors[:, None], axis=None)
    fewer = ordered.searchsorted(by_ad[runs, ads] / 2 + floors[runs])
    return np.asarray((runs + 1) * by_ad.shape[1] - fewer)


def _leading(runs: Indices, signed: FloatArray, count: int) -> NDArray[np.bool_]:
    """One ad's fall is the others' rise, so keep those that go the way of a run's strongest."""
    up, down = np.zeros((2, count))
    np.maximum.at(up, runs, signed)
    np.maximum.at(down, runs, -signed)
    return np.asarray(signed * np.where(up > down, 1, -1)[runs] > 0)


def own_step(exposure: FloatArray, clicks: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the clicks from each period on, beyond those of a steady rate, and their variance."""
    shown, clicked = onwards(exposure), onwards(clicks)
    part = shown / (shown[:, :1] + _TINY)
    due = clicked[:, :1] * part
    return clicked - due, due * (1 - part)


def _step(residuals: FloatArray, variances: FloatArray) -> tuple[FloatArray, FloatArray]:
    """A score test of a step at each period, allowing for the rate being estimated."""
    excess, variance = onwards(residuals), onwards(variances)
    part = variance / (variance[:, :1] + _TINY)
    return excess - excess[:, :1] * part, variance * (1 - part)


def score(excess: FloatArray, variance: FloatArray) -> FloatArray:
    """Return a squared z-score that also holds for small counts, as in Bernstein's inequality."""
    squared: FloatArray = excess * excess / (variance + abs(excess) / 3 + _TINY)
    return squared
