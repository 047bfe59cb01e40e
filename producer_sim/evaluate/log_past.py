"""What the walkers through a log have kept, by period, weighed as a worker weighs its past."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.policies import FloatArray
from consumer.policies.adaptive import Timing
from consumer.policies.contest import Indices
from consumer.policies.fading import remaining
from consumer.policies.timeline import DELAY_BUCKETS, Timeline, Weights, period_starts_s, weigh
from producer_sim.evaluate.evidence import Evidence

# Weighing costs about as much again as this many ads do, over all walkers. The budget is in ads.
_OVERHEAD_ADS = 150
_BUDGET = 150_000

Tally = NDArray[np.bool_] | NDArray[np.int64]


class Weighed(NamedTuple):
    starts_s: NDArray[np.int64]
    weights: Weights
    sums: FloatArray
    """By [4, run, ad]: the evidence's impressions and clicks, then `Timing`'s shown and pending."""

    def timing(self, run: int) -> Timing:
        return Timing(self.sums[2, run], self.sums[3, run], self.weights.suspects[run])

    def period_of(self, times_s: FloatArray) -> Indices:
        return self.starts_s.searchsorted(times_s, "right") - 1


class Pacing(NamedTuple):
    """How often the budget lets campaigns be weighed."""

    stride: int
    """After every so many of a campaign's impressions."""
    campaigns: set[int]
    """Those that have more than that. The others are never weighed."""


class Past:
    """Of one campaign. Times are seconds from the log's start, and a click comes at once."""

    def __init__(self, runs: int, ads: int, half_life_s: float) -> None:
        self._half_life_s, self._as_of_s = half_life_s or math.inf, 0.0
        self._starts_s = np.zeros(1, np.int64)
        self._counts = np.zeros((4, runs, ads, 1))
        """Impressions and clicks, and then what the half-life has left of both."""
        self._new: list[tuple[Indices, Indices, FloatArray, Tally, Tally | int]] = []

    def add(
        self, run: Indices, ad: Indices, times_s: FloatArray, clicks: Tally, shown: Tally | int = 1
    ) -> None:
        self._new.append((run, ad, times_s, clicks, shown))

    def weighed(self, now_s: float, exposure: FloatArray | None = None) -> Weighed:
        """`exposure`, by [run, ad, period], replaces the impressions in looking for changes."""
        self._move_to(now_s)
        impressions, clicks, shown, clicked = self._counts
        if exposure is not None:
            impressions = exposure
        # With no time gone by, impressions of this very second would all count as pending.
        until_s = math.floor(now_s) + 0.999
        delays = np.zeros((len(clicks), DELAY_BUCKETS))
        weights = weigh(Timeline(self._starts_s, impressions, clicks, delays, 0, until_s))
        sums = [
            np.vecdot(shown, weights.impressions),
            np.vecdot(clicked, weights.clicks),
            shown.sum(axis=-1),
            np.vecdot(shown, 1 - weights.arrived[:, None]),
        ]
        return Weighed(self._starts_s, weights, np.array(sums))

    def _move_to(self, now_s: float) -> None:
        starts_s = period_starts_s(0, now_s)
        counts = np.zeros((*self._counts.shape[:-1], len(starts_s)))
        into, firsts = np.unique(
            starts_s.searchsorted(self._starts_s, "right") - 1, return_index=True
        )
        counts[..., into] = np.add.reduceat(self._counts, firsts, axis=-1)
        counts[2:] *= remaining(now_s - self._as_of_s, self._half_life_s)
        for run, ad, times_s, clicks, shown in self._new:
            cells = run, ad, starts_s.searchsorted(times_s, "right") - 1
            left = remaining(now_s - times_s, self._half_life_s)
            gains = np.array([np.ones(len(left)) * shown, clicks, left * shown, left * clicks])
            for line, gain in zip(counts, gains, strict=True):
                np.add.at(line, cells, gain)
        self._starts_s, self._counts, self._as_of_s, self._new = starts_s, counts, now_s, []


class Pasts:
    """The `Past` of each campaign, and what holds between one weighing and the next."""

    def __init__(
        self, evidence: Evidence, times_s: FloatArray, runs: int, pacing: Pacing, half_life_s: float
    ) -> None:
        self._evidence, self._times_s, self._stride = evidence, times_s, pacing.stride
        self._by_campaign = {
            campaign: Past(runs, evidence.ad_counts[campaign], half_life_s)
            for campaign in pacing.campaigns
        }
        self._due = np.full(len(evidence.campaigns), pacing.stride)
        shape = runs, len(evidence.names)
        self.fresh = np.array([np.ones(shape), np.zeros(shape)])
        """By [2, run, pair]: what a new impression weighs, and how much of it is pending."""
        self.suspects = np.zeros(shape, bool)

    def add(self, run: Indices, pair: Indices, rows: Indices, shown: Tally, clicks: Tally) -> None:
        campaigns = self._evidence.campaign[rows]
        for campaign in self._by_campaign.keys() & np.unique(campaigns).tolist():
            own = campaigns == campaign
            ad, times_s = pair[own] - self._evidence.first_pairs[campaign], self._times_s[rows[own]]
            self._by_campaign[campaign].add(run[own], ad, times_s, clicks[own], shown[own])

    def weigh_due(
        self, pairs: Indices, rows: Indices, member: Indices
    ) -> Iterator[tuple[Indices, float, FloatArray]]:
        """Before a batch, yield the pairs, the time and the sums of each campaign that is due."""
        firsts = rows[np.unique(member, return_index=True)[1]]
        campaigns, turns = self._evidence.campaign[firsts], self._evidence.turn[firsts]
        for at in np.flatnonzero(turns >= self._due[campaigns]).tolist():
            self._due[campaigns[at]] = (turns[at] // self._stride + 1) * self._stride
            own, now_s = pairs[at], float(self._times_s[firsts[at]])
            _, weights, sums = self._by_campaign[campaigns[at]].weighed(now_s)
            self.fresh[0][:, own] = weights.fresh
            self.fresh[1][:, own] = 1 - weights.arrived[:, -1:]
            self.suspects[:, own] = weights.suspects
            yield own, now_s, sums


def affordable_pacing(evidence: Evidence, walkers: int) -> Pacing:
    costs = _OVERHEAD_ADS + walkers * evidence.ad_counts.astype(float)
    stride = math.ceil(evidence.impressions @ costs / _BUDGET)
    return Pacing(stride, set(np.flatnonzero(evidence.impressions > stride).tolist()))
