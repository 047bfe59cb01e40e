"""When a log's rates changed, when each ad could be shown, and what the logger knew at first."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.policies import FloatArray
from consumer.policies.contest import Indices
from producer_sim.evaluate.evidence import Evidence

PERIODS = 32
"""Each campaign's impressions are cut into this many, between which a rate may change."""

# A change must lower the deviance by this much, as chance does for about one ad in a thousand.
_CHANGE_DEVIANCE = 16.0
_LEVEL_STEPS = 3
# An ad was away if, at the share that it has next to a gap, it missed this many impressions.
_MISSED_IMPRESSIONS = 30
_EDGE_ROWS = 5
_STEADY_PERIODS = 4
# A campaign opens with a favourite if one of these first rows has this many even shares.
_OPENING_ROWS, _FAVOURITE_SHARES = 20, 1.5


class Reading(NamedTuple):
    """One account of a log's changes: an ad's rate is that of its stretch, times a level."""

    stretch: Indices
    """By [pair, period]. They are numbered from 0, pair after pair."""
    level: FloatArray
    """By [pair, period], and the same for all of a campaign's ads."""
    cost: FloatArray
    """By campaign: the deviance, plus a penalty for each change."""


def readings(evidence: Evidence, shown: FloatArray, clicks: FloatArray) -> list[Reading]:
    """Counts are by [pair, period].

    When the one ad that has the traffic falls, it may have fallen alone or with all the others.
    So where a campaign's rate moves, there is a reading for each.
    """
    level, changes = _levels(evidence, shown, clicks)
    alone = _reading(evidence, shown, clicks, np.ones(shown.shape), 0 * changes)
    return [alone, _reading(evidence, shown, clicks, level, changes)] if changes.any() else [alone]


def presence(evidence: Evidence, period: Indices) -> tuple[Indices, Indices]:
    """Return each pair's first turn, and the turn after its last.

    An ad that a bandit starves is there all the while. So one has gone only if no bandit would
    have dropped it.
    """
    firsts, lasts = _edge_rows(evidence)
    start, stop = evidence.turn[firsts[:, 0]], evidence.turn[lasts[:, 0]] + 1
    turns = evidence.impressions[evidence.owner]
    came = start * _share(evidence, firsts) > _MISSED_IMPRESSIONS
    # Chance can keep an ad out of the first batch, and being untried then gives it a large share.
    came &= period[firsts[:, 0]] > 0
    went = (turns - stop) * _share(evidence, lasts) > _MISSED_IMPRESSIONS
    went &= _was_steady(evidence, period, period[lasts[:, 0]])
    went &= _had_fixed_share(evidence, period, lasts) | _was_winning(evidence, period, lasts)
    return np.where(came, start, 0), np.where(went, stop, turns)


def disfavour(evidence: Evidence) -> FloatArray:
    """Return by pair how far the logger had turned from the ad before the log first shows it.

    It is 0 down to half an even share, and then grows about as the z-score of so small a chance.
    It is 0 for all the ads of a campaign that opens with no favourite, or whose split is fixed.
    """
    firsts, _ = _edge_rows(evidence)
    share = np.minimum(_seen_share(evidence, firsts), evidence.propensity[firsts[:, 0]])
    shortfall = np.maximum(-np.log(2 * evidence.ad_counts[evidence.owner] * share), 0)
    (opening,) = (evidence.turn < _OPENING_ROWS).nonzero()
    campaign = evidence.campaign[opening]
    favoured = evidence.propensity[opening] * evidence.ad_counts[campaign] > _FAVOURITE_SHARES
    has_favourite = np.bincount(campaign, favoured) > 0
    moved = evidence.propensity != evidence.propensity[firsts[evidence.pair, 0]]
    has_learned = has_favourite & (np.bincount(evidence.campaign, moved) > 0)
    return np.asarray((np.sqrt(1 + 2 * shortfall) - 1) * has_learned[evidence.owner])


def by_period(evidence: Evidence, period: Indices, weights: FloatArray | None) -> FloatArray:
    """Add rows up by [pair, period]."""
    sums = np.bincount(evidence.pair * PERIODS + period, weights, len(evidence.names) * PERIODS)
    return sums.reshape(-1, PERIODS).astype(float)


def _edge_rows(evidence: Evidence) -> tuple[Indices, Indices]:
    """Return each pair's first few rows and its last few, by [pair, row] from the edge inwards."""
    order, shown = evidence.pair.argsort(stable=True), np.bincount(evidence.pair)
    steps = np.minimum(np.arange(_EDGE_ROWS), shown[:, None] - 1)
    ends = shown.cumsum()[:, None]
    return order[ends - shown[:, None] + steps], order[ends - 1 - steps]


def _share(evidence: Evidence, rows: Indices) -> FloatArray:
    """Of the traffic round these [pair, row]. A holdout's propensities alone would overstate it."""
    least = evidence.propensity[rows].min(axis=1)
    return np.asarray(np.minimum(_seen_share(evidence, rows), least))


def _seen_share(evidence: Evidence, rows: Indices) -> FloatArray:
    return np.asarray((_EDGE_ROWS - 1) / np.maximum(np.ptp(evidence.turn[rows], axis=1), 1))


def _had_fixed_share(evidence: Evidence, period: Indices, lasts: Indices) -> NDArray[np.bool_]:
    """Whether an ad's propensity stood still up to its last rows, as under a floor or a holdout."""
    pair, last = evidence.pair, np.median(evidence.propensity[lasts], axis=1)
    recent = period >= period[lasts[:, 0]][pair] - _STEADY_PERIODS
    same = np.bincount(pair, recent & (evidence.propensity == last[pair]))
    return np.asarray(same > 0.8 * np.bincount(pair, recent))


def _was_winning(evidence: Evidence, period: Indices, lasts: Indices) -> NDArray[np.bool_]:
    """Whether an ad earned at least what its campaign's impressions did after it."""
    counts = np.array([by_period(evidence, period, each) for each in (None, evidence.earned)])
    onwards = np.add.reduceat(counts, evidence.first_pairs, axis=1)[..., ::-1].cumsum(axis=-1)
    shown, earned = counts.sum(axis=-1)
    later_shown, later_earned = onwards[..., ::-1][:, evidence.owner, period[lasts[:, 0]]]
    return np.asarray(earned * later_shown >= later_earned * shown)


def _was_steady(evidence: Evidence, period: Indices, last: Indices) -> NDArray[np.bool_]:
    """Whether an ad was shown throughout the time before its last period, unlike one on trial."""
    before = last[:, None] - np.arange(1, _STEADY_PERIODS + 1)
    shown = np.take_along_axis(by_period(evidence, period, None), before.clip(0), axis=1)
    return np.asarray((before[:, -1] >= 0) & (shown.min(axis=1) > shown.max(axis=1) / 4))


def _reading(
    evidence: Evidence, shown: FloatArray, clicks: FloatArray, level: FloatArray, changes: Indices
) -> Reading:
    stretch, exposure = _stretches(clicks, shown * level), shown * level
    rates = (_sums(stretch, clicks) / np.maximum(_sums(stretch, exposure), 1e-9))[stretch]
    fit = (clicks * np.log(np.maximum(rates * level, 1e-300))).sum(axis=1)
    cost = _CHANGE_DEVIANCE * (stretch[:, -1] - stretch[:, 0]) - 2 * fit
    cost = np.add.reduceat(cost, evidence.first_pairs) + _CHANGE_DEVIANCE * changes
    return Reading(stretch, level, cost)


def _levels(
    evidence: Evidence, shown: FloatArray, clicks: FloatArray
) -> tuple[FloatArray, Indices]:
    """Return the factor that a campaign's ads share, and by campaign how often it changes."""
    level, all_clicks = np.ones(shown.shape), np.add.reduceat(clicks, evidence.first_pairs)
    for _ in range(_LEVEL_STEPS):
        rates = clicks.sum(axis=1) / np.maximum((shown * level).sum(axis=1), 1e-9)
        expected = np.add.reduceat(shown * rates[:, None], evidence.first_pairs)
        stretch = _stretches(all_clicks, expected)
        factors = (_sums(stretch, all_clicks) + 0.5) / (_sums(stretch, expected) + 0.5)
        level = factors[stretch][evidence.owner]
    return level, stretch[:, -1] - stretch[:, 0]


def _sums(stretch: Indices, values: FloatArray) -> FloatArray:
    return np.bincount(stretch.ravel(), values.ravel()).astype(float)


def _stretches(clicks: FloatArray, exposure: FloatArray) -> Indices:
    """Number the stretches of each [series, period], by binary segmentation of Poisson rates."""
    starts = np.zeros(clicks.shape, bool)
    starts[:, 0] = True
    sums = np.pad(np.array([clicks, exposure]).cumsum(axis=-1), [(0, 0), (0, 0), (1, 0)])
    series = np.flatnonzero(sums[0, :, -1] > 3)
    while len(series):
        gains = _gains_of_cuts(sums[:, series], starts[series])
        worthwhile = gains.max(axis=1) > _CHANGE_DEVIANCE
        series = series[worthwhile]
        starts[series, gains.argmax(axis=1)[worthwhile]] = True
    return np.asarray(starts.cumsum().reshape(starts.shape) - 1)


def _gains_of_cuts(sums: FloatArray, starts: NDArray[np.bool_]) -> FloatArray:
    """Return the fall in deviance if each period started a stretch. `sums` are running totals."""
    periods = np.broadcast_to(np.arange(PERIODS), starts.shape)
    first = np.maximum.accumulate(np.where(starts, periods, 0), axis=1)
    after = np.minimum.accumulate(np.where(starts, periods, PERIODS)[:, ::-1], axis=1)[:, ::-1]

    def fit(start: Indices, stop: Indices) -> FloatArray:
        to_start, to_stop = (np.take_along_axis(sums, end[None], -1) for end in (start, stop))
        clicks, exposure = to_stop - to_start
        return np.asarray(clicks * np.log(np.maximum(clicks, 1e-9) / np.maximum(exposure, 1e-9)))

    return 2 * (fit(first, periods) + fit(periods, after) - fit(first, after))
