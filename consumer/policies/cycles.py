"""The daily cycle of a campaign's click rate, and how levels at different times go together."""

from typing import NamedTuple

import numpy as np

from consumer.policies.beta import FloatArray

_DAY_S = 86_400
_HARMONICS = np.array([1, 2])
# Levels this far apart have little to do with each other, apart from the daily cycle.
_MEMORY_S = 3 * _DAY_S
# A period's weight in the fit of the cycle is capped at about this many clicks.
_WELL_MEASURED = 100
# The chi-squared that a cycle must pass, and the prior precision of each of its waves.
_CHANCE = 14
_PRECISION = 10


class Calendar(NamedTuple):
    """What follows from the periods' times alone."""

    waves: FloatArray
    """By [period, wave]: the mean of each daily sine and cosine over the period."""
    hidden: FloatArray
    """By [period]: the share of a daily cycle's variance that is inside it, and so unseen."""
    middles_s: FloatArray

    def closeness(self) -> FloatArray:
        """Return the correlation of two periods' levels, apart from the cycle."""
        close: FloatArray = np.exp(abs(self.middles_s - self.middles_s[:, None]) / -_MEMORY_S)
        return close


def calendar_of(starts_s: FloatArray, now_s: float) -> Calendar:
    lengths_s = np.diff(starts_s, append=max(now_s, starts_s[-1]))
    middles_s = starts_s + lengths_s / 2
    angles = middles_s[:, None] % _DAY_S * (2 * np.pi / _DAY_S * _HARMONICS)
    left = np.sinc(lengths_s[:, None] / _DAY_S * _HARMONICS)
    waves = np.concatenate([np.sin(angles) * left, np.cos(angles) * left], axis=1)
    return Calendar(waves, 1 - left[:, 0] ** 2, middles_s)


def daily_cycle(clicks: FloatArray, expected: FloatArray, calendar: Calendar) -> FloatArray:
    """Return each wave's size in the log of the level, by [run, wave]: 0 unless beyond chance.

    The counts are by [run, period].
    """
    columns = np.concatenate([calendar.waves, np.ones((len(calendar.waves), 1))], axis=1)
    capped = _WELL_MEASURED / (expected + _WELL_MEASURED)
    pull = ((clicks - expected) * capped) @ columns
    curvature = (columns.T * (expected * capped)[:, None]) @ columns
    sizes = np.linalg.solve(curvature + _PRECISION * np.eye(columns.shape[1]), pull[..., None])
    waves = sizes[:, :-1, 0]
    chi_squared = (waves * pull[:, :-1]).sum(axis=1, keepdims=True)
    cycle: FloatArray = np.clip(waves, -1, 1) * (1 - (_CHANCE / np.maximum(chi_squared, _CHANCE)))
    return cycle
