"""Summaries of many runs, each with a 95% interval for the luck of the simulation."""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray

from consumer.policies import FloatArray, interval
from producer_sim.report import Figure

# With fewer runs, even the worst is too often below the 95th percentile to bound it.
RUNS_FOR_PERCENTILE = 72
_Z_95 = 1.959964

Strata = NDArray[np.intp] | None
"""Each run's campaign, where all have equally many runs, so that their differences are no luck."""


def mean(values: FloatArray, strata: Strata = None) -> Figure:
    value = float(values.mean())
    strata = np.zeros(len(values), np.intp) if strata is None else strata
    means = np.bincount(strata, values) / np.bincount(strata)
    freedom = len(values) - len(means)
    if not freedom:
        return Figure(value)
    error = math.sqrt(np.square(values - means[strata]).sum() / freedom / len(values))
    margin = _student(freedom) * error
    return Figure(value, value - margin, value + margin)


def amount(values: FloatArray, strata: Strata = None, most: float = math.inf) -> Figure:
    """Return the mean, with an interval that stops at `most`, and at 0 if no run is below that."""
    return within(mean(values, strata), 0 if values.min() >= 0 else -math.inf, most)


def within(figure: Figure, least: float, most: float = math.inf) -> Figure:
    value, low, high = (
        each if each is None else min(max(each, least), most)
        for each in (figure.value, figure.low, figure.high)
    )
    return Figure(value or 0.0, low, high, figure.unit)


def over_worlds(values: FloatArray, more_variance: FloatArray | float) -> tuple[FloatArray, ...]:
    """Return the mean of [world, 2 plays, ...] and its margin for the doubt about the world.

    The plays' own luck is taken out, less the error in measuring it.
    """
    worlds, means = len(values), values.mean(axis=1)
    between, luck = means.var(axis=0, ddof=1), values.var(axis=1, ddof=1).mean(axis=0) / 2
    doubt = np.maximum(between - luck, 0) + luck * math.sqrt(2 / worlds) + between / worlds
    margin = np.sqrt(_student(worlds - 1) ** 2 * doubt + _Z_95**2 * more_variance)
    return means.mean(axis=0), margin


def positive(value: FloatArray, margin: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the interval of a log-normal, which reaches further up than down, and never to 0."""
    variance = np.log1p((margin / _Z_95 / np.maximum(value, 1e-100)) ** 2)
    reach = _Z_95 * np.sqrt(variance)
    return value * np.exp(-variance / 2 - reach), value * np.exp(
        np.maximum(reach - variance / 2, 0)
    )


def ratio(values: FloatArray, reference: FloatArray, strata: Strata = None) -> Figure | None:
    """Return the ratio of two means whose runs are paired, by the delta method."""
    base = reference.mean()
    if base <= 0:
        return None
    value = values.mean() / base
    found = mean(value + (values - value * reference) / base, strata)
    return within(found, 0) if values.min() >= 0 else found


def percentile_95(values: FloatArray) -> Figure | None:
    """The share of all runs that lies below a sample's k-th smallest follows a Beta."""
    if len(values) < RUNS_FOR_PERCENTILE:
        return None
    ranks = np.arange(1.0, len(values) + 1)
    least, most = interval(ranks, ranks[::-1])
    ordered = np.sort(values)
    low, high = ordered[most <= 0.95][-1], ordered[least >= 0.95][0]
    return Figure(float(np.quantile(values, 0.95)), float(low), float(high))


@cache
def _student(freedom: int) -> float:
    """Return the 97.5th percentile of Student's t, which is a symmetric Beta stretched."""
    shape = np.array([freedom / 2])
    x = float(interval(shape, shape)[1][0])
    return (x - 0.5) * math.sqrt(freedom / (x * (1 - x)))
