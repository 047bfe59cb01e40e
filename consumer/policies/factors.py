"""Click rates by who the visitor is.

An ad's odds in a context are a product of factors. All ads share one for each value and one for the
whole context. Each ad has its own for each value, each pair of values, and the whole context.
Each kind of factor stays near 1 until the counts show that it matters. docs/features.md has more.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from consumer.policies import adaptive
from consumer.policies.beta import FloatArray, Shapes
from consumer.policies.contest import Indices, preferring
from consumer.policies.factors_design import AD, LEVEL, Term, design, sums
from consumer.policies.factors_solver import Effects, Solver, rate_of
from consumer.policies.factors_table import ANY, Table

# Draws take this share of the variance that features add. It was fitted on simulated worlds.
_EXPLORED = 0.4
# Where ads compare differently from segment to segment, one that trails overall may still be best
# in some. So draws add up to this share to its level's variance, and half as much at this `spread`.
_MOST_WIDENING, _TYPICAL_SPREAD = 0.5, 0.04
# The table takes each term's variance alone, which understates it. With this factor, intervals and
# chances of being best hold about as often as they say in those worlds.
_CALIBRATION = 1.8

# A value's code is its number plus this. In the counts, missing is a value like any other.
_FIRST_CODE = ANY + 2
# The most sweeps, and the movement in standard errors below which they stop.
_COLD, _WARM = (40, 0.05), (4, 0.5)
# Cells with fewer impressions are left out, as their sums could underflow.
_FEWEST_IMPRESSIONS = 1e-9
# `importance` compares the ads in this many contexts at most, and in fewer if there are many ads.
_MOST_COMPARED = 1000
# An ad's rate over all visitors is taken from this many contexts at most.
_MOST_AVERAGED = 100


class Cells(NamedTuple):
    """Counts of one ad in one context. They may be fractions."""

    values: Indices
    """By [cell, feature]. Each feature's values are numbered from 0, and -1 is missing."""
    ads: Indices
    impressions: FloatArray
    clicks: FloatArray


class Factors:
    """What `fit` returns. It never changes, so threads may share it.

    The methods take `values` by [context, feature]. For -1, or a value that has no impressions,
    they give the average over that feature's traffic. They return Betas by [context, ad], with one
    more ad at the end that was never seen.
    """

    def __init__(
        self,
        solver: Solver,
        codes: Indices,
        ads: int,
        priors: Shapes | None,
        timing: adaptive.Timing | None,
    ) -> None:
        self._timing = timing
        self.terms: Mapping[Term, Effects] = solver.fitted()
        self.impressions = float(solver.impressions.sum())
        self.expected_clicks = solver.clicks - solver.residuals()[0]
        """By the fitted rates, for each cell that has impressions."""
        self._seen = np.zeros((codes.max(initial=0) + _FIRST_CODE + 1, codes.shape[1]), bool)
        self._seen[codes, np.arange(codes.shape[1])] = True
        self._seen[:_FIRST_CODE] = False
        self._traffic = _traffic(solver, codes)
        self._table = Table(solver, codes, ads + 2)

        # An ad's level is its log-odds before any feature. It gets `adaptive`'s prior and variance,
        # from the counts that the ad would have if all visitors had seen it alike.
        log_odds = np.full(ads + 1, solver.effects[LEVEL].sum())
        log_odds[solver.design[AD].ads] += solver.effects[AD]
        rates = self._average_rates(log_odds)
        self._counts = impressions, clicks = _standardised(solver, rates)
        given = np.full((2, ads + 1), np.nan)
        if priors is not None:
            given[:, : len(priors[0])] = priors
        self._prior = preferring((given[0], given[1]), adaptive.learned_prior(impressions, clicks))
        alpha, beta = self._prior[0] + clicks, self._prior[1] + (impressions - clicks)
        self._log_odds = log_odds + np.log(alpha / beta * (1 - rates) / rates)
        self._level_variance = 1 / alpha + 1 / beta

    def beliefs(self, values: Indices) -> Shapes:
        """Return what is believed of each ad's rate, for intervals."""
        log_odds, variances = self._look_up(values)
        own, shared = variances[:, :-1], variances[:, -1:]
        return _shapes(log_odds, self._level_variance + _CALIBRATION * own + shared)

    def contrasts(self, values: Indices) -> Shapes:
        """Return `beliefs` less the doubt that all ads share, for the chances of being best."""
        log_odds, variances = self._look_up(values)
        return _shapes(log_odds, self._level_variance + _CALIBRATION * variances[:, :-1])

    def draws(self, values: Indices) -> Shapes:
        """Return the Betas that `adaptive` draws from.

        Doubt that a context has too little traffic to resolve is no reason to explore there.
        As features switch off, these become the Betas of a campaign that has none.
        """
        log_odds, variances = self._look_up(values, exploring=True)
        spread = self._table.spread
        widening = 1 + _MOST_WIDENING * spread / (spread + _TYPICAL_SPREAD)
        variance = widening * self._level_variance + _EXPLORED * variances[:, :-1]
        posterior = _shapes(log_odds, variance)
        return adaptive.sharpened(*self._counts, self._prior, posterior, self._timing)

    @cached_property
    def importance(self) -> FloatArray:
        """For each feature, the share of clicks that would be lost by choosing ads without it.

        0.05 says that, by the fitted rates, showing each visitor the best ad would earn 5% fewer
        clicks if this one feature were unknown. Features that repeat each other split the credit.
        """
        most = _MOST_COMPARED // min(1 + len(self._level_variance) // 100, 20)
        values, traffic = _sampled(*self._traffic, most)
        lost = np.zeros(values.shape[1])
        if not len(traffic):
            return lost
        rates = rate_of(self._look_up(values)[0][:, :-1])
        best = traffic @ rates.max(axis=1)
        for feature in range(len(lost)):
            blind = np.where(np.arange(len(lost)) == feature, -1, values)
            chosen = self._look_up(blind)[0][:, :-1].argmax(axis=1)
            lost[feature] = 1 - traffic @ rates[np.arange(len(rates)), chosen] / best
        return np.maximum(lost, 0)

    def _average_rates(self, log_odds: FloatArray) -> FloatArray:
        """Return each ad's rate over all the traffic, given its own level."""
        values, traffic = _sampled(*self._traffic, _MOST_AVERAGED)
        if not len(traffic):
            return np.full(len(log_odds), 0.5)
        effects = self._table.look_up(values + _FIRST_CODE, exploring=False)[0]
        rates: FloatArray = traffic @ rate_of(log_odds + effects[:, :-1] + effects[:, -1:])
        return rates / float(traffic.sum())

    def _look_up(self, values: Indices, exploring: bool = False) -> tuple[FloatArray, FloatArray]:
        """Return log-odds by [context, ad], and their variances with the shared one last."""
        codes = np.minimum(values + _FIRST_CODE, len(self._seen) - 1)
        codes = np.where(self._seen[codes, np.arange(codes.shape[1])], codes, ANY)
        effects, variances = self._table.look_up(codes, exploring=exploring)
        return self._log_odds + effects[:, :-1] + effects[:, -1:], variances


def fit(
    cells: Cells,
    ads: int,
    last: Factors | None = None,
    priors: Shapes | None = None,
    timing: adaptive.Timing | None = None,
) -> Factors:
    """Fit a campaign of `ads` ads, in time and memory that grow as the cells do.

    `last` is a warm start, whose value numbers and ads are a prefix of today's.
    `priors` has NaN for an ad with none. One more at the end is for the ad never seen.
    `timing` always has that one.
    """
    if not (shown := cells.impressions > _FEWEST_IMPRESSIONS).all():
        cells = Cells._make(column[shown] for column in cells)
    codes = np.asarray(cells.values, np.intp) + _FIRST_CODE
    impressions = np.asarray(cells.impressions, float)
    # Rounding can leave a decayed click heavier than its impression.
    clicks = np.minimum(cells.clicks, impressions)
    groups = design(codes, np.asarray(cells.ads, np.intp), ads)
    if last and not (last.terms.keys() == groups.keys() and _near(last.impressions, impressions)):
        last = None
    solver = Solver(groups, impressions, clicks, last.terms if last else None)
    if not last:
        solver.rough_out()
    solver.settle(*(_WARM if last else _COLD))
    return Factors(solver, codes, ads, priors, timing)


def _near(before: float, impressions: FloatArray) -> bool:
    """Whether the counts have changed little enough for a few sweeps to follow them."""
    return bool(before / 1.5 < impressions.sum() < before * 1.5)


def _standardised(solver: Solver, rates: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each ad's counts as they would be at these rates, had everyone seen it alike."""
    groups = solver.design[AD]
    ads = groups.ads.take(groups.of_cell)
    surplus, precision = (sums(ads, each, len(rates)) for each in solver.residuals())
    impressions = precision / (rates * (1 - rates))
    return impressions, np.clip(impressions * rates + surplus, 0, impressions)


def _shapes(log_odds: FloatArray, variance: FloatArray) -> Shapes:
    """Return the Betas whose log-odds have this peak and about this variance."""
    odds = np.exp(np.minimum(np.maximum(log_odds, -30), 30))
    return (1 + odds) / variance, (1 + 1 / odds) / variance


def _traffic(solver: Solver, codes: Indices) -> tuple[Indices, FloatArray]:
    """Return each context's values and impressions."""
    contexts = solver.design[Term(tuple(range(codes.shape[1])), False)]
    impressions = sums(contexts.of_cell, solver.impressions)
    return codes[contexts.cells] - _FIRST_CODE, impressions


def _sampled(values: Indices, traffic: FloatArray, most: int) -> tuple[Indices, FloatArray]:
    """Keep the contexts of `most` evenly spaced impressions, weighed by how many each has."""
    if len(values) <= most:
        return values, traffic
    marks = (np.arange(most) + 0.5) / most * traffic.sum()
    kept, times = np.unique(traffic.cumsum().searchsorted(marks), return_counts=True)
    return values[kept], times.astype(float)
