"""The level of each period: a factor that all ads share, such as the time of day gives.

Counts are by [run, ad, period]. `exposure` is impressions, less those whose rewards are pending.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.policies.beta import FloatArray
from consumer.policies.cycles import Calendar, daily_cycle

# The level is a product of corrections, over windows that reach this many periods each way.
_REACHES = (8, 2, 0)
# Below this variance of its log, the level is too steady to confuse ads with each other.
_STEADY = 0.002
# The part of the variance between neighbouring periods that is taken for noise, not for a trend.
_NOISE = 0.3
# The log of a level is kept within this.
_FURTHEST = 8
# The leader is the ad shown most over about this many of the latest clicks.
_RECENT_CLICKS = 50
# Here an ad's rate starts from this many clicks at the campaign's rate.
_PRIOR_CLICKS = 2
# A window's weight in the estimate of the level's variance is capped at about this many clicks.
_WELL_MEASURED = 100
# A window that is off by this squared z-score is followed, however steady the others are.
_OUTLIER = 12
_TINY = 1e-9


class Levels(NamedTuple):
    rates: FloatArray
    """By [run, ad], at a level of 1."""
    levels: FloatArray
    """By [run, period], as is `cycle`, which is the part that the time of day explains."""
    cycle: FloatArray
    variance: FloatArray
    """By [run, 1]: how much the log of the level varies, apart from the cycle."""
    trust: FloatArray
    """By [run, ad, period]: the weight of counts whose times of day a long period has lost."""
    doubt: FloatArray
    """By [run, ad]: the variance that doubt about the levels adds to the log of its rate."""


def fit_levels(exposure: FloatArray, clicks: FloatArray, calendar: Calendar) -> Levels:
    """The level stays at 1 unless the clicks vary beyond chance."""
    by_period = clicks.sum(axis=1)
    rates = _rates(exposure, clicks.sum(axis=2), np.ones(by_period.shape))
    expected = _expected(rates, exposure)
    waves = daily_cycle(by_period, expected, calendar)
    cycle = np.exp(waves @ calendar.waves.T)
    cycle *= (_total(expected) + _TINY) / (_total(expected * cycle) + _TINY)
    rest, variances = _smoothed(by_period, expected * cycle)
    levels, swing = cycle * rest, _total(waves * waves) / 2
    trust, doubt = np.ones(clicks.shape), np.zeros(rates.shape)
    (runs,) = np.nonzero((swing + _total(variances))[:, 0] > _STEADY)
    if len(runs):
        exposed = exposure[runs] * levels[runs, None]
        trust[runs] = _trust(exposed * rates[runs, :, None], swing[runs] * calendar.hidden)
        covariance = _covariance(swing[runs], variances[runs], calendar)
        levels[runs], doubt[runs] = _joint(
            exposure[runs] * trust[runs], clicks[runs] * trust[runs], levels[runs], covariance
        )
        exposure, clicks = exposure * trust, clicks * trust
    rates = _rates(exposure, clicks.sum(axis=2), levels)
    return Levels(rates, levels, cycle, _total(variances), trust, doubt)


def _trust(expected: FloatArray, hidden: FloatArray) -> FloatArray:
    """An ad with a small share of a long period may have had it all at noon, or all at night."""
    others = 1 - expected / (expected.sum(axis=1, keepdims=True) + _TINY)
    trust: FloatArray = 1 / (1 + hidden[:, None] * expected * others * others)
    return trust


def _covariance(swing: FloatArray, variances: FloatArray, calendar: Calendar) -> FloatArray:
    """Return the prior covariance of the log levels, by [run, period, period]."""
    periods = len(calendar.waves)
    shapes = np.array([calendar.waves @ calendar.waves.T, calendar.closeness(), np.eye(periods)])
    sizes = np.concatenate([swing, _total(variances), _NOISE * variances[:, -1:]], axis=1)
    covariance: FloatArray = (sizes @ shapes.reshape(3, -1)).reshape(-1, periods, periods)
    return covariance


def _joint(
    exposure: FloatArray, clicks: FloatArray, levels: FloatArray, covariance: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Take a Newton step on rates and levels together, and return the levels and ads' doubts.

    Fitting them in turn would take hundreds of sweeps, as ads are seldom shown side by side.
    """
    by_ad, by_period = clicks.sum(axis=2), clicks.sum(axis=1)
    rates = _rates(exposure, by_ad, levels)
    cells = exposure * levels[:, None] * rates[..., None]
    expected = cells.sum(axis=1)
    profiles = cells / (by_ad + _PRIOR_CLICKS)[..., None]
    curvature = -(cells.mT @ profiles)
    diagonal = np.arange(levels.shape[1])
    curvature[:, diagonal, diagonal] += expected
    pull = by_period - expected + (curvature @ np.log(levels)[..., None])[..., 0]
    # Ads are compared with the latest leader, so only the doubt that they do not share counts.
    leaders = np.arange(len(cells)), leader_of(exposure, expected)
    contrasts = (profiles - profiles[leaders][:, None]).mT
    system = covariance @ curvature
    system[:, diagonal, diagonal] += 1
    solved = np.linalg.solve(system, covariance @ np.concatenate([pull[..., None], contrasts], 2))
    moved = np.exp(np.clip(solved[..., 0], -_FURTHEST, _FURTHEST))
    # The rates that go with the step, so that what is left over is only what the prior smoothed.
    shift = (profiles @ np.log(moved / levels)[..., None])[..., 0]
    rest, _ = _smoothed(by_period, _expected(rates * np.exp(-shift), exposure) * moved)
    return moved * rest, np.maximum((contrasts * solved[..., 1:]).sum(axis=1), 0)


def leader_of(exposure: FloatArray, expected: FloatArray) -> NDArray[np.intp]:
    """Return the ad that each run has shown most of late. `expected` is clicks by [run, period]."""
    recent = np.exp((expected - onwards(expected)) / _RECENT_CLICKS)
    leaders: NDArray[np.intp] = (exposure @ recent[..., None])[..., 0].argmax(axis=1)
    return leaders


def onwards(values: FloatArray) -> FloatArray:
    """Sum from each period to the last."""
    return values[..., ::-1].cumsum(axis=-1)[..., ::-1]


def _expected(rates: FloatArray, exposure: FloatArray) -> FloatArray:
    return (rates[:, None] @ exposure)[:, 0]


def _rates(exposure: FloatArray, clicks: FloatArray, levels: FloatArray) -> FloatArray:
    shown = (exposure @ levels[..., None])[..., 0]
    pooled = (_total(clicks) + 0.5) / (_total(shown) + 1)
    rates: FloatArray = (clicks + _PRIOR_CLICKS) / (shown + _PRIOR_CLICKS / pooled)
    return rates


def _smoothed(clicks: FloatArray, expected: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Each correction is a Gamma posterior's mean. Its prior's variance is fitted by moments."""
    levels, variances = np.ones(clicks.shape), []
    for reach in _REACHES:
        window = _window(clicks.shape[1], reach)
        seen, due = clicks @ window, (expected * levels) @ window + _TINY
        squares, weights = (seen - due) ** 2, (due + _WELL_MEASURED) ** -2
        information = _total(weights * due * due) + _TINY
        # Windows overlap, which widens the standard error that the excess must pass.
        error = np.sqrt((2 + 3 * reach) * _total(weights * weights * due * (due + 0.5)))
        variances.append(np.maximum(_total(weights * (squares - due)) - error, 0) / information)
        local = np.maximum(variances[-1], (squares - _OUTLIER * (due + 1)) / (due * due))
        levels *= (1 + local * seen) / (1 + local * due)
    return levels, np.concatenate(variances, axis=1)


@lru_cache(maxsize=64)
def _window(periods: int, reach: int) -> FloatArray:
    index = np.arange(periods)
    window: FloatArray = (abs(index - index[:, None]) <= reach).astype(float)
    return window


def _total(values: FloatArray) -> FloatArray:
    total: FloatArray = values.sum(axis=-1, keepdims=True)
    return total
