"""What each ad is expected to earn now, from all visitors and from each kind of visitor."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from consumer.policies import FloatArray, chance_of_best, interval
from consumer.policies.contest import Indices
from consumer.policies.holdout import LEVEL
from consumer.records import Exclusion, Record
from consumer.views.counts import Counts
from consumer.views.mix import mix_of
from consumer.views.numbering import UNKNOWN

_CONTEXTS, _CELLS = 1000, 200_000
"""Past so many contexts, or pairs of one and an ad, a sample stands for the visitors."""
_VALUES_JUDGED = 12


def for_judging(record: Record, since_s: int | None) -> Record:
    """The record under which a report reads a campaign.

    Under any policy, ads are judged by the beliefs of `adaptive`, which allow for time. The owner's
    priors are left out, as they are no evidence.
    """
    campaign = record.campaign
    rules = replace(campaign.rules, policy="adaptive", prior=None)
    listed = replace(campaign.with_fields(campaign.ads, prior=None), rules=rules)
    earlier = () if since_s is None else (Exclusion(None, since_s),)
    return replace(record, listed=listed, exclusions=record.exclusions + earlier)


class Segment(NamedTuple):
    """The visitors with one value of a feature."""

    value: str | None
    visitors: float
    leader: int
    chance: float
    """That their leader is their best ad."""
    rate: float
    advantage: float
    """Of their leader over the campaign's."""
    is_clear: bool
    """Whether their leader is all but sure to be better for them than the campaign's."""


class Preference(NamedTuple):
    feature: str
    segments: list[Segment]
    """The commonest first."""
    left_out: int

    @property
    def advantage(self) -> float:
        """What each segment's leader would add to the campaign's."""
        own = sum(each.visitors * each.rate for each in self.segments)
        return own / sum(e.visitors * e.rate / (1 + e.advantage) for e in self.segments) - 1


class Beliefs:
    """For a campaign with ads. Arrays are by its rows, and earnings are for one impression.

    With features, ads are compared as if all had met the same visitors.
    """

    def __init__(self, counts: Counts) -> None:
        worth = counts.allocator.worth
        self.alpha, self.beta, self.rates = worth.alpha, worth.beta, worth.mean
        self.low, self.high = worth.interval()
        self.audience_factors = np.ones(len(self.rates))
        """What an ad would earn from all visitors, over what it earns from those that it met."""
        self.audience_doubts = np.zeros(len(self.rates))
        """The variances of those factors' logs."""
        self._segments = None
        if counts.record.campaign.rules.features and counts.impressions.any():
            appeal = counts.fit and counts.fit.visitors.appeal
            if (segments := counts.segments(appeal.segments if appeal else None)).has_values:
                self._segments = segments
                self._mix = mix_of(segments.index, counts.sums.counts[0], None, 0)
                self._standardise()

    def advantage_by_context(self, ads: Indices, leader: int) -> float:
        """What showing each visitor the best of `ads` is expected to add to the leader."""
        if self._segments is None:
            return 0.0
        return float(self._weights @ self._by_context[:, ads].max(axis=1) / self.rates[leader] - 1)

    def preferences(self, ads: Indices, leader: int) -> list[Preference]:
        """Those of the features that have had two values or more, the strongest first."""
        if self._segments is None:
            return []
        index, found = self._segments.index, []
        for place, feature in enumerate(index.features):
            values = [*index.numbers[place], None]
            visitors = self._mix.by_value(place, len(values) - 1)
            numbers = np.argsort(-visitors, kind="stable")[: np.count_nonzero(visitors > 1e-6)]
            judged = numbers[:_VALUES_JUDGED]
            contexts = np.full((len(judged), len(index.features)), UNKNOWN)
            contexts[:, place] = np.where(judged < len(values) - 1, judged, UNKNOWN)
            segments = [
                _segment(values[n], float(visitors[n]), ads, leader, *lines)
                for n, *lines in zip(judged, *self._in(contexts), strict=True)
            ]
            if len(segments) > 1:
                found.append(Preference(feature, segments, len(numbers) - len(judged)))
        return sorted(found, key=lambda each: -each.advantage)

    def _in(self, contexts: Indices) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return Betas to compare and expected earnings, by [context, ad]."""
        assert self._segments
        worth = self._segments.worth
        alpha, beta = worth.contrasts(contexts)
        return alpha[:, :-1], beta[:, :-1], worth.earnings(contexts)[:, :-1]

    def _standardise(self) -> None:
        most = max(2, min(_CONTEXTS, _CELLS // len(self.rates)))
        contexts, self._weights = self._mix.sampled(most)
        self._by_context = self._in(contexts)[2]
        rates = self._weights @ self._by_context
        (alpha,), (beta,), (typical,) = self._in(np.full_like(contexts[:1], UNKNOWN))
        means = np.minimum(alpha / (alpha + beta) * rates / typical, 1 - 1e-9)
        self.audience_doubts = np.maximum(1 / alpha - 1 / self.alpha, 0)
        self.alpha, self.beta = alpha, alpha * (1 - means) / means
        self.low, self.high = (end * rates / means for end in interval(self.alpha, self.beta))
        self.audience_factors, self.rates = rates / self.rates, rates


def _segment(
    value: str | None,
    visitors: float,
    ads: Indices,
    overall: int,
    *lines: FloatArray,
) -> Segment:
    alpha, beta, rates = lines
    place = rates[ads].argmax()
    leader, chance = int(ads[place]), float(chance_of_best(alpha[ads], beta[ads])[place])
    pair = [leader, overall]
    is_clear = bool(chance_of_best(alpha[pair], beta[pair])[0] >= 1 - LEVEL)
    rate = float(rates[leader])
    return Segment(value, visitors, leader, chance, rate, rate / rates[overall] - 1, is_clear)
