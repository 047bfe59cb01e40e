"""Fits the feature model: a logistic regression whose effects have Normal priors, term by term.

A term and the terms that it refines can explain the same clicks, so updating one at a time would
take hundreds of sweeps to settle which does. Each step therefore moves a term's parents with the
term's own effects integrated out, and then the term.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from consumer.policies.beta import FloatArray
from consumer.policies.contest import Indices
from consumer.policies.factors_design import LEVEL, Groups, Keys, Term, find, sums
from consumer.policies.factors_variances import learned_variance, prior_variance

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

    def of(self, groups: Groups) -> FloatArray:
        """Return the effects of today's groups, with 0 for the new ones."""
        if len(groups) == len(self.values) and all(
            np.array_equal(getattr(self, name), getattr(groups, name))
            for name in ("keys", "segments", "ads")
        ):
            return self.values.copy()
        segments = find(self.keys, groups.keys).take(groups.segments)
        places = find((self.segments << 32) + self.ads, (segments << 32) + groups.ads)
        return np.append(self.values, 0.0).take(places)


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
        if last:
            self.effects = {term: last[term].of(groups) for term, groups in design.items()}
            self.variances = {term: last[term].variance for term in design}
        else:
            self.effects = {term: np.zeros(len(groups)) for term, groups in design.items()}
            self.effects[LEVEL] += np.log(
                (clicks.sum() + 0.5) / ((impressions - clicks).sum() + 0.5)
            )
            self.variances = {term: prior_variance(term, self._features) for term in design}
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
            term: Effects(own.keys, own.segments, own.ads, self.effects[term], self.variances[term])
            for term, own in self.design.items()
        }

    def _step(self, term: Term, learning: bool = True) -> float:
        """Update a term, its variance and its parents. Return about how far, in standard errors."""
        groups, effects, variance = self.design[term], self.effects[term], self.variances[term]
        score, precision = (sums(groups.of_cell, each) for each in self.residuals())
        score = (score + precision * effects) / (1 + variance * precision)
        moved, parents_variance, owed = self._move_parents(groups, score, precision, variance)

        # A group says less of its term's variance where finer terms or parents may explain it.
        diluted = precision / (1 + self._dilution.pop(term, 0.0))
        inflation = 1 + variance * diluted
        own_score = score * inflation - owed * diluted
        freedom = inflation / (inflation + diluted * parents_variance)
        learned = learned_variance(term, self._features, own_score, diluted, freedom)
        learned = learned if learning else variance
        wanted = score * learned * (1 + variance * precision) / (1 + learned * precision)
        step = _limited(moved + wanted - effects)
        effects += step - moved
        self.variances[term] = learned
        self._log_odds += step.take(groups.of_cell)
        errors = math.sqrt((step * step * np.minimum(precision, _FINEST_PRECISION)).max())
        # Terms can trade effects while no cell moves, which shows only in their variances.
        before, after = math.sqrt(variance), math.sqrt(learned)
        return max(errors, abs(after - before) / (0.05 + 0.2 * before))

    def _move_parents(
        self, groups: Groups, score: FloatArray, precision: FloatArray, variance: float
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Move each parent in turn, and take what it explains out of `score`.

        Return, for each group, how far its parents moved, their variance without its counts, and
        how much further they would have moved but for their priors.
        """
        moved, parents_variance, owed = np.zeros((3, len(groups)))
        passed_on = precision / (1 + variance * precision)
        for parent, within in groups.parents.items():
            effects, prior = self.effects[parent], 1 / self.variances[parent]
            total = sums(within, passed_on)
            lost = sums(within, precision) / total - 1
            self._dilution[parent] = self._dilution.get(parent, 0.0) + lost
            total += prior
            step = _limited((sums(within, score) - effects * prior) / total)
            effects += step
            owed += (effects * prior / total).take(within)
            step = step.take(within)
            moved += step
            score -= step * passed_on
            parents_variance += 1 / np.maximum(total.take(within) - passed_on, prior)
        return moved, parents_variance, owed


def rate_of(log_odds: FloatArray) -> FloatArray:
    rates: FloatArray = 1 / (1 + np.exp(-_limited(log_odds, _LARGEST_LOG_ODDS)))
    return rates


def _limited(values: FloatArray, most: float = _LONGEST_STEP) -> FloatArray:
    """Do as `np.clip`, in a fraction of its time on small arrays."""
    return np.minimum(np.maximum(values, -most), most)
