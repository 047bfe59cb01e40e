"""How many runs a log gets, and after which of its impressions they learn."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from consumer.policies import FloatArray
from consumer.policies.contest import Indices
from producer_sim.evaluate.evidence import Evidence

# Only the lowest propensity makes a walk's sampling exact, and it would keep almost nothing.
_PACE_QUANTILE = 0.05
_GROWTHS = (0.02, 0.05, 0.1, 0.25, 0.5, 1.0)


class _Runs(NamedTuple):
    budget: int
    """Probabilities over all runs of one policy, a second or two's worth. Each round adds one."""
    fewest: int
    enough: int
    """Batches grow faster until this many are affordable."""
    most: int


_WORLDS, _WALKS = _Runs(500_000, 5, 30, 100), _Runs(2_000_000, 2, 5, 20)


@dataclass(frozen=True)
class Schedule:
    runs: int
    """Worlds to play in, or walks through the log. Each takes two players."""
    delay: int
    growth: float
    """The policy learns after `delay` more rounds, or this share of all so far if that is more."""
    pace: FloatArray
    """For each campaign, about the share of its impressions that a policy learns from."""
    step: Indices
    """For each impression, how often its campaign's policy has learned before it."""
    starts: Indices
    """For each step, the rounds before it."""

    @property
    def players(self) -> int:
        return 2 * self.runs


class Batch(NamedTuple):
    """One step of some campaigns that have equally many ads."""

    rows: Indices
    campaigns: Indices
    member: Indices
    """For each row, its place in `campaigns`."""
    sizes: Indices
    pairs: Indices
    """By [campaign, ad]."""


def for_worlds(evidence: Evidence, runs: int | None, delay: int | None) -> Schedule:
    """Fewer than a few worlds could give no interval."""
    pace = np.ones(len(evidence.campaigns))
    return _affordable(evidence, pace, runs and max(runs, _WORLDS.fewest), delay or 1, 0, _WORLDS)


def for_walks(evidence: Evidence, runs: int | None, delay: int | None, fit_cost: int) -> Schedule:
    """`fit_cost` is what learning once costs a run, in probabilities."""
    impressions = evidence.impressions
    ranked = evidence.propensity[np.lexsort((evidence.propensity, evidence.campaign))]
    pace = ranked[np.cumsum(impressions) - impressions + (impressions * _PACE_QUANTILE).astype(int)]
    # The first few rounds teach too little to be worth a fit each.
    delay = delay or int(np.clip((impressions * pace).max() / 200, 10, 100))
    runs = runs and min(max(runs, _WALKS.fewest), _WALKS.most)
    return _affordable(evidence, pace, runs, delay, fit_cost, _WALKS)


def batches(evidence: Evidence, plan: Schedule) -> Iterator[Batch]:
    keys = evidence.ad_counts[evidence.campaign] * (plan.step.max() + 1) + plan.step
    order, first_pairs = keys.argsort(stable=True), evidence.first_pairs.astype(np.intp)
    for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        campaigns, member, sizes = np.unique(
            evidence.campaign[rows].astype(np.intp), return_inverse=True, return_counts=True
        )
        pairs = first_pairs[campaigns, None] + np.arange(evidence.ad_counts[campaigns[0]])
        yield Batch(rows, campaigns, member, sizes, pairs)


def _affordable(
    evidence: Evidence, pace: FloatArray, runs: int | None, delay: int, fit_cost: int, limits: _Runs
) -> Schedule:
    """Learn as often, and run as many times, as the budget allows."""
    rounds = evidence.impressions * pace
    budget = limits.budget + int(rounds.sum())
    for growth in _GROWTHS:
        ends = np.array([*_batch_ends(rounds.max(), delay, growth)])
        work = int(((ends.searchsorted(rounds) + 1) * (evidence.ad_counts + fit_cost)).sum())
        if work * limits.enough <= budget:
            break
    affordable = min(max(budget // work, limits.fewest), limits.most)
    step = ends.searchsorted(evidence.turn * pace[evidence.campaign], side="right")
    return Schedule(runs or affordable, delay, growth, pace, step, np.append(0, ends))


def _batch_ends(rounds: float, delay: int, growth: float) -> Iterator[int]:
    end = 0
    while end <= rounds:
        end += max(delay, int(end * growth))
        yield end
