"""Who a campaign's visitors are and what they prefer, for `adlever stats` and the gauges."""

import time
from functools import cached_property
from typing import NamedTuple

import numpy as np

from consumer.policies import FloatArray, chance_of_best
from consumer.policies.contest import Indices
from consumer.store.requested import Summary
from consumer.views.counts import Counts
from consumer.views.mix import Mix, mix_of
from consumer.views.numbering import UNKNOWN
from consumer.views.segments import Segments

_CONTEXTS, _CELLS = 10_000, 1_000_000
"""A share is a mean over contexts. Past so many, or pairs of one and an ad, it is over a sample."""
_CELLS_AT_ONCE = 100_000


class Preference(NamedTuple):
    """Of the visitors with one value of a feature. The arrays are by active ad."""

    value: str | None
    visitors: float
    """Their share of all visitors."""
    best: FloatArray
    """The chance of being best, for a visitor of whom nothing else is known."""
    shares: FloatArray


class Audience:
    """For a campaign with features and ads. `last` makes it quicker."""

    def __init__(
        self, counts: Counts, requested: Summary | None = None, last: Segments | None = None
    ) -> None:
        self.counts = counts
        self.segments = counts.segments(last)
        self._requested = requested
        self._active = counts.index.active

    @property
    def importance(self) -> dict[str, float]:
        """For each feature, the share of clicks that would be lost by choosing ads without it."""
        each = np.maximum(self.segments.factors.importance, 0).tolist()
        return dict(zip(self.segments.index.features, each, strict=True))

    @cached_property
    def shares(self) -> FloatArray:
        """Each active ad's share of the traffic, over all visitors."""
        return self._shares_of([self._mix]).ravel()

    def preferences(self, feature: str, most: int, effort: float = 1) -> list[Preference]:
        """Of the commonest values, commonest first. None is the visitors who have none.

        Less `effort` makes the sample of contexts that much smaller.
        """
        index = self.segments.index
        place = index.features.index(feature)
        values = [*index.numbers[place], None]
        visitors = self._mix.by_value(place, len(values) - 1)
        numbers = np.argsort(-visitors, kind="stable")[: min(most, np.count_nonzero(visitors))]
        column = self._mix.contexts[:, place] % len(values)
        order = column.argsort(kind="stable")
        edges = column[order].searchsorted(np.arange(len(values) + 1))
        mixes = [self._mix.where(order[edges[n] : edges[n + 1]]) for n in numbers]
        alone = np.full((len(numbers), len(index.features)), UNKNOWN)
        alone[:, place] = np.where(numbers < len(values) - 1, numbers, UNKNOWN)
        best, shares = self._chances_of_best(alone), self._shares_of(mixes, effort)
        rows = zip(numbers, best, shares, strict=True)
        return [Preference(values[n], float(visitors[n]), *figures) for n, *figures in rows]

    @cached_property
    def _mix(self) -> Mix:
        impressions = self.counts.sums.counts[0]
        return mix_of(self.segments.index, impressions, self._requested, time.time())

    def _chances_of_best(self, contexts: Indices) -> FloatArray:
        alpha, beta = self.segments.worth.contrasts(contexts)
        return chance_of_best(alpha[:, self._active], beta[:, self._active])

    def _shares_of(self, mixes: list[Mix], effort: float = 1) -> FloatArray:
        """Return a line for each mix."""
        allocator, ads = self.counts.allocator, len(self.counts.index.ads)
        shares = np.zeros((len(mixes), len(self._active)))
        if not len(self._active):
            return shares
        if not (chooses_by_context(self.counts) and self.segments.has_values):
            return shares + allocator.shares(self._active)
        most = int(min(_CONTEXTS, _CELLS / ads) * effort / len(mixes))
        mixes = [mix.sampled(max(2, most)) for mix in mixes]
        contexts, weights = map(np.concatenate, zip(*mixes, strict=True))
        lines = np.arange(len(mixes)).repeat([len(mix.weights) for mix in mixes])
        for first in range(0, len(lines), at_once := max(1, _CELLS_AT_ONCE // ads)):
            some = slice(first, first + at_once)
            each = allocator.among_each(self.segments.worth.draws(contexts[some]), self._active)
            np.add.at(shares, lines[some], each * weights[some, None])
        holdout = self.counts.record.campaign.rules.holdout
        return shares * (1 - holdout) + allocator.held_out(self._active) * holdout


def chooses_by_context(counts: Counts) -> bool:
    rules = counts.record.campaign.rules
    return bool(rules.features) and rules.policy == "adaptive"


def traffic_shares(counts: Counts, requested: Summary | None = None) -> FloatArray:
    """Each active ad's share of the traffic, with or without features."""
    if not len(counts.index.active):
        return np.zeros(0)
    if chooses_by_context(counts):
        return Audience(counts, requested).shares
    return counts.allocator.shares(counts.index.active)
