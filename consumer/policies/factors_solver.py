"""Fits the feature model: a logistic regression whose effects have Normal priors, term by term.

A term and the terms that it refines can explain the same clicks, so updating one at a time would
take hundreds of sweeps to settle which does. Each step therefore moves a term's parents with the
term's own effects integrated out, and then the term.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from consumer.policies.beta import FloatArray
from consumer.policies.contest import Indices
from consumer.policies.factors_design import LEVEL, Groups, Keys, Term, find, sums
from consumer.policies.factors_variances import (
    exception_chance,
    learned_variance,
    local_variances,
    marginal_likelihood,
    prior_variance,
)

# Newton's method overshoots on the logistic curve if it takes longer steps than this in log-odds.
_LONGEST_STEP = 1.5
_LARGEST_LOG_ODDS = 30.0
# A rate is never worth settling beyond a standard error of 1%.
_FINEST_PRECISION = 1e4


@dataclass(frozen=True)
class Effects:
    """One term as it was fitted, in a form that outlasts the numbering of its groups."""

    keys: Keys
    segments: Indices
    ads: Indices
    values: FloatArray
    variance: float
    priors: FloatArray | float
    """Each group's prior variance, which is `variance` unless the term has exceptions."""
    evidence: float
    """As in `Learned`."""

    def for_groups(self, groups: Groups) -> tuple[FloatArray, FloatArray | float]:
        """Return the effects and the priors of today's groups, some of which may be new."""
        if all(
            np.array_equal(getattr(self, name), getattr(groups, name))
            for name in ("keys", "segments", "ads")
        ):
            return self.values.copy(), self.priors
        segments = find(self.keys, groups.keys).take(groups.segments)
        places = find((self.segments << 32) + self.ads, (segments << 32) + groups.ads)
        priors = self.priors
        if isinstance(priors, np.ndarray):
            priors = np.append(priors, self.variance).take(places)
        return np.append(self.values, 0.0).take(places), priors


class _Parents(NamedTuple):
    """For each group of a term, sums over the groups that hold it."""

    moved: FloatArray
    variance: FloatArray
    """What it would be without this group's counts."""
    owed: FloatArray
    """How much further they would have moved, but for their priors."""


class Solver:
    """The state of one fit. `last` is where it starts, and is not changed."""

    def __init__(
        self,
        design: Mapping[Term, Groups],
        impressions: FloatArray,
        clicks: FloatArray,
        last: Mapping[Term, Effects] | None,
    ) -> None:
        self.design, self.impressions, self.clicks = design, impressions, clicks
        self._features = max(len(term.features) for term in design)
        self.effects: dict[Term, FloatArray] = {}
        self.variances: dict[Term, float] = {}
        self.priors: dict[Term, FloatArray | float] = {}
        self._evidence = {term: last[term].evidence if last else 0.0 for term in design}
        for term, groups in design.items():
            if last:
                self.effects[term], self.priors[term] = last[term].for_groups(groups)
                self.variances[term] = last[term].variance
            else:
                self.effects[term] = np.zeros(len(groups))
                self.variances[term] = self.priors[term] = prior_variance(term, self._features)
        if not last:
            misses = (impressions - clicks).sum()
            self.effects[LEVEL] += math.log((clicks.sum() + 0.5) / (misses + 0.5))
        self._moving = [term for term in design if term != LEVEL and len(clicks)]
        # By group, how much finer terms have weakened its counts, since the term's last step.
        self._dilution: dict[Term, FloatArray] = {}
        self._log_odds = np.zeros(len(clicks))
        for term, groups in design.items():
            self._log_odds += self.effects[term].take(groups.of_cell)

    def rough_out(self) -> None:
        """Start from nothing. Coarse terms go first, lest fine ones take the credit for them."""
        for order in (0, 1, 1, 1):
            for term in self._moving:
                if len(term.features) <= order:
                    self._step(term, learning=False)
        self._dilution.clear()

    def settle(self, sweeps: int, tolerance: float) -> None:
        """Sweep until no group moves by `tolerance` standard errors, or `sweeps` times."""
        for _ in range(sweeps):
            if max([self._step(term) for term in self._moving[::-1]], default=0) < tolerance:
                return

    def residuals(self) -> tuple[FloatArray, FloatArray]:
        """Return each cell's clicks less those expected, and the variance of that."""
        rates = rate_of(self._log_odds)
        expected = self.impressions * rates
        return self.clicks - expected, expected * (1 - rates)

    def fitted(self) -> dict[Term, Effects]:
        return {
            term: Effects(
                own.keys,
                own.segments,
                own.ads,
                self.effects[term],
                self.variances[term],
                self.priors[term],
                self._evidence[term],
            )
            for term, own in self.design.items()
        }

    def _step(self, term: Term, learning: bool = True) -> float:
        """Update a term and its parents. Return about how far they moved, in standard errors."""
        groups, effects, prior = self.design[term], self.effects[term], self.priors[term]
        score, precision = (sums(groups.of_cell, each) for each in self.residuals())
        inflation = 1 + prior * precision
        score = (score + precision * effects) / inflation
        parents = self._move_parents(groups, score, precision, precision / inflation)
        change = self._learn(term, score, precision, parents) if learning else 0.0
        wanted = score * inflation / (1 / self.priors[term] + precision)
        step = _limited(parents.moved + wanted - effects)
        effects += step - parents.moved
        self._log_odds += step.take(groups.of_cell)
        return max(change, math.sqrt((step**2 * np.minimum(precision, _FINEST_PRECISION)).max()))

    def _move_parents(
        self, groups: Groups, score: FloatArray, precision: FloatArray, passed_on: FloatArray
    ) -> _Parents:
        """Move each parent in turn, and take what it explains out of `score`.

        `passed_on` is the precision that a group has left for its parents, after its own effect.
        """
        moved, variance, owed = np.zeros((3, len(groups)))
        dilutes = (passed_on < 0.99 * precision).any()
        for parent in groups.parents:
            within = groups.within(self.design[parent])
            effects, prior_precision = self.effects[parent], 1 / self.priors[parent]
            total = sums(within, passed_on)
            if dilutes:
                lost = sums(within, precision) / total - 1
                self._dilution[parent] = self._dilution.get(parent, 0.0) + lost
            total += prior_precision
            step = _limited((sums(within, score) - effects * prior_precision) / total)
            effects += step
            owed += (effects * prior_precision / total).take(within)
            step = step.take(within)
            moved += step
            score -= step * passed_on
            variance += 1 / np.maximum(total.take(within) - passed_on, 1e-3)
        return _Parents(moved, variance, owed)

    def _learn(
        self, term: Term, score: FloatArray, precision: FloatArray, parents: _Parents
    ) -> float:
        """Update a term's variances, and return how much they changed.

        A group says less of them where finer terms or its parents may explain its counts.
        """
        prior, before = self.priors[term], math.sqrt(self.variances[term])
        precision = precision / (1 + self._dilution.pop(term, 0.0))
        inflation = 1 + prior * precision
        own_score = score * inflation - parents.owed * precision
        freedom = inflation / (inflation + precision * parents.variance)
        likelihood = marginal_likelihood(own_score, precision, freedom)
        others = sum(self._evidence.values()) - self._evidence[term]
        variance, self._evidence[term] = learned_variance(
            term, self._features, likelihood, precision, others
        )
        self.variances[term] = self.priors[term] = variance
        if chance := exception_chance(term, self.design, self._features):
            alone = precision / (1 + precision * parents.variance)
            self.priors[term] = local_variances(
                variance, chance, score * (1 + prior * alone), alone
            )
        # Terms can trade effects while no cell moves, which shows only here.
        return abs(math.sqrt(variance) - before) / (0.05 + 0.2 * before)


def rate_of(log_odds: FloatArray) -> FloatArray:
    rates: FloatArray = 1 / (1 + np.exp(-_limited(log_odds, _LARGEST_LOG_ODDS)))
    return rates


def _limited(values: FloatArray, most: float = _LONGEST_STEP) -> FloatArray:
    """Do as `np.clip`, in a fraction of its time on small arrays."""
    return np.minimum(np.maximum(values, -most), most)
