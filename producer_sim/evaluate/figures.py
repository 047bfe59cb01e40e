"""Summaries of many runs, each with a 95% interval."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from consumer.policies import FloatArray, interval
from producer_sim.report import Figure

# With fewer runs, even the worst is too often below the 95th percentile to bound it.
RUNS_FOR_PERCENTILE = 72
_Z_95 = 1.959964
# The correlation between campaigns' errors. One model draws all their rates, and its bias does
# not average out. In simulated files that bias is up to a tenth of one campaign's standard error.
_SHARED_DOUBT = 0.1**2


@dataclass(frozen=True)
class Design:
    """How the runs were laid out, which decides what an interval must allow for."""

    drawn_campaigns: int = 0
    """How many campaigns a figure averages, if their rates are drawn from counts and not known."""
    strata: NDArray[np.intp] | None = None
    """Each run's campaign, if all have equally many, so that their differences are no error."""
    plays: int = 1
    """How often each run is played on the same rates. The plays of a run are adjacent."""

    def first_plays(self, values: FloatArray) -> FloatArray:
        """Return one value for each run. Unlike a run's plays, these are independent."""
        return values[:: self.plays]


KNOWN_RATES = Design()


def mean(values: FloatArray, design: Design = KNOWN_RATES) -> Figure:
    """The interval allows for the simulation's error, and for any doubt about the rates.

    More runs remove the first but not the second.
    """
    value, by_play = float(values.mean()), values.reshape(-1, design.plays)
    runs, by_run = len(by_play), by_play.mean(axis=1)
    strata = np.zeros(runs, np.intp) if design.strata is None else design.strata
    means = np.bincount(strata, by_run) / np.bincount(strata)
    freedom = runs - len(means)
    if not freedom:
        return Figure(value)
    between = np.square(by_run - means[strata]).sum() / freedom
    variance = between / runs
    if design.plays > 1:
        luck = by_play.var(axis=1, ddof=1).mean() / design.plays
        left_in_average = _SHARED_DOUBT + (1 - _SHARED_DOUBT) / design.drawn_campaigns
        variance += _doubt(between, luck, runs) * left_in_average
    elif design.drawn_campaigns:
        # The doubt cannot be told from luck and from campaigns' differences, so count them all.
        variance += between / design.drawn_campaigns
    margin = _student(freedom) * math.sqrt(variance)
    return Figure(value, value - margin, value + margin)


def amount(values: FloatArray, design: Design = KNOWN_RATES, most: float = math.inf) -> Figure:
    """Return the mean, with an interval that stops at `most`, and at 0 if no run is below that."""
    return within(mean(values, design), 0 if values.min() >= 0 else -math.inf, most)


def within(figure: Figure, least: float, most: float = math.inf) -> Figure:
    value, low, high = (
        each if each is None else min(max(each, least), most)
        for each in (figure.value, figure.low, figure.high)
    )
    return Figure(value or 0.0, low, high, figure.unit)


def over_worlds(values: FloatArray, more_variance: FloatArray | float) -> tuple[FloatArray, ...]:
    """Return the mean of [world, 2 plays, ...] and its margin for the doubt about the world."""
    worlds, means = len(values), values.mean(axis=1)
    between, luck = means.var(axis=0, ddof=1), values.var(axis=1, ddof=1).mean(axis=0) / 2
    doubt = _doubt(between, luck, worlds) + between / worlds
    margin = np.sqrt(_student(worlds - 1) ** 2 * doubt + _Z_95**2 * more_variance)
    return means.mean(axis=0), margin


def positive(value: FloatArray, margin: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the interval of a log-normal, which reaches further up than down, and never to 0."""
    variance = np.log1p((margin / _Z_95 / np.maximum(value, 1e-100)) ** 2)
    reach = _Z_95 * np.sqrt(variance)
    return value * np.exp(-variance / 2 - reach), value * np.exp(
        np.maximum(reach - variance / 2, 0)
    )


def ratio(values: FloatArray, reference: FloatArray, design: Design = KNOWN_RATES) -> Figure | None:
    """Return the ratio of two means whose runs are paired, by the delta method."""
    base = reference.mean()
    if base <= 0:
        return None
    value = values.mean() / base
    found = mean(value + (values - value * reference) / base, design)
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


def _doubt(between: FloatArray, luck: FloatArray | float, draws: int) -> FloatArray:
    """Return the part of the variance between draws that is due to their rates.

    That is what the plays' luck leaves, plus a standard error for having measured the luck.
    """
    return np.asarray(np.maximum(between - luck, 0) + luck * math.sqrt(2 / draws))


@cache
def _student(freedom: int) -> float:
    """Return the 97.5th percentile of Student's t, which is a symmetric Beta stretched."""
    shape = np.array([freedom / 2])
    x = float(interval(shape, shape)[1][0])
    return (x - 0.5) * math.sqrt(freedom / (x * (1 - x)))
