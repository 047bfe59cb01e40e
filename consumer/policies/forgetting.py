"""How much of each period's counts an ad's evidence keeps.

Evidence that may be off by a variance v, in the log of the rate, is worth at most 1 / v clicks.
"""

import numpy as np

from consumer.policies.beta import FloatArray
from consumer.policies.changes import Segments
from consumer.policies.levels import Levels, onwards

# When the level sinks, each ad may have fallen by this part of that, more or less.
_UNEVEN_FALL = 0.35
# A fall counts only beyond this part of the largest rise so far, as the level may come back again.
_RECOVERY = 0.5
# An ad that has changed once may have moved by this much more since the change.
_AGAIN = 0.15
# The present level is that of about this many of the latest clicks.
_PRESENT_CLICKS = 300
_MEASURED_CLICKS = 30
_TINY = 1e-12


def remembered(found: Segments, exposure: FloatArray, ages_s: FloatArray) -> FloatArray:
    """Return weights from 0 to 1, by [run, ad, period]. All are 1 while nothing has moved."""
    fit, since = found.fit, found.since
    kept: FloatArray = (np.arange(len(ages_s)) >= since[..., None]) * fit.trust
    expected = exposure * fit.levels[:, None] * fit.rates[..., None]
    drift = _UNEVEN_FALL * _fall_since(fit, expected.sum(axis=1))[:, None]
    if since.any():
        ages_s = np.maximum(ages_s, 1)
        drift = drift + (_AGAIN * (since > 0) / ages_s[since])[..., None] * ages_s
    # An ad's periods share one error, which is `drift` times a standard normal.
    kept /= 1 + drift * np.vecdot(kept * drift, expected)[..., None]
    kept /= (1 + fit.doubt * np.vecdot(kept, expected))[..., None]
    return kept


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
