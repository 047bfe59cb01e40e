"""How much of each period's counts an ad's evidence keeps.

Evidence that may be off by a variance v, in the log of the rate, is worth at most 1 / v clicks.
"""

import numpy as np
from numpy.typing import NDArray

from consumer.policies.beta import FloatArray
from consumer.policies.changes import Segments
from consumer.policies.drift import Spans, drift_variance, undrifted
from consumer.policies.levels import Levels, onwards

# When the level sinks, each ad may have fallen by this part of that, more or less.
_UNEVEN_FALL = 0.35
# Such a fall also looks like a random walk, so this much of its square is not counted as one.
_FALL_AS_WALK = 2
# A fall counts only beyond this part of the largest rise so far, as the level may come back again.
_RECOVERY = 0.5
# An ad that has changed once may have moved again since, by this part of that change.
_AGAIN = 0.15
# Evidence starts to fade once it is this old, and the campaign has since earned this many clicks
# for each ad. The second keeps the cost of trying ads again to a small share of the clicks.
_LIFE_S = 40 * 86_400
_LIFE_CLICKS_AN_AD = 4000
# An ad with this many clicks fades at half the pace. Measuring a close rival again costs most.
_FEW_CLICKS = 10
# The present level is that of about this many of the latest clicks.
_PRESENT_CLICKS = 300
_MEASURED_CLICKS = 30
_TINY = 1e-12


def remembered(
    found: Segments,
    exposure: FloatArray,
    clicks: FloatArray,
    arrived: FloatArray,
    ages_s: FloatArray,
    checking: NDArray[np.bool_],
) -> FloatArray:
    """Return weights from 0 to 1, by [run, ad, period]. They are 1 while nothing has moved.

    `checking` marks the runs whose latest fall is being checked, and is no reason to forget yet.
    """
    fit, since = found.fit, found.since
    current = np.arange(len(ages_s)) >= since[..., None]
    expected = exposure * fit.levels[:, None] * fit.rates[..., None]
    fall = _fall_since(fit, expected.sum(axis=1)) * ~checking[:, None]
    spans = Spans.of(ages_s)
    walk = drift_variance(found, arrived, spans) - _FALL_AS_WALK * fall[:, 0] ** 2
    error = _UNEVEN_FALL * fall[:, None]
    if since.any():
        before = (np.vecdot(clicks, ~current) + 0.5) / (np.vecdot(expected, ~current) + 0.5)
        size = np.minimum(abs(np.log(before)), 1)
        ages_s = np.maximum(ages_s, 1)
        error = error + (_AGAIN * size / ages_s[since])[..., None] * ages_s
    kept: FloatArray = current * fit.trust * _unexpired(clicks, ages_s)
    if (drifting := (walk > 0) & ~checking).any():
        kept *= undrifted(walk * drifting, kept * expected, spans)
    # An ad's periods are all off by their `error` times the same standard normal.
    kept /= 1 + error * np.vecdot(kept * error, expected)[..., None]
    kept /= (1 + fit.doubt * np.vecdot(kept, expected))[..., None]
    return kept


def _unexpired(clicks: FloatArray, ages_s: FloatArray) -> FloatArray:
    """An ad that is not shown can change unseen, so very old evidence fades."""
    by_period = clicks.sum(axis=1)
    since_clicks = (onwards(by_period) - by_period) / (_LIFE_CLICKS_AN_AD * clicks.shape[1])
    lives = np.minimum(np.append(ages_s[1:], 0) / _LIFE_S, since_clicks)
    pace = _FEW_CLICKS / (_FEW_CLICKS + clicks.sum(axis=2, keepdims=True))
    left: FloatArray = np.exp(np.minimum(1 - lives, 0)[:, None] * pace)
    return left


def _fall_since(fit: Levels, expected: FloatArray) -> FloatArray:
    """Return how far the log of the level has sunk since each period, apart from the daily cycle.

    The level is mostly read from the leaders, so a lasting fall may have been theirs alone.
    """
    trend = np.log(fit.levels / fit.cycle)
    latest = expected * np.exp((expected - onwards(expected)) / _PRESENT_CLICKS) + _TINY
    present = np.vecdot(latest, trend) / latest.sum(axis=1)
    measured = expected > _MEASURED_CLICKS
    lows = np.minimum.accumulate(np.where(measured, trend, np.inf), axis=1)
    rise = np.where(measured, trend - lows, 0).max(axis=1)
    fall: FloatArray = np.maximum(trend - (present + _RECOVERY * rise)[:, None], 0)
    return fall
