"""Walks a policy through a log, letting it learn only from what it might have shown itself.

The policy keeps an impression with a chance in proportion to its own probability of that ad over
the log's. What it keeps is then distributed as its own traffic would be. On a uniform log that
is the replay method of Li et al. (2011); otherwise the rejection sampling of Dudik et al. (2012).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.policies import FloatArray
from consumer.policies.contest import Indices
from consumer.policies.odds import every_ad
from producer_sim.evaluate.evidence import Evidence
from producer_sim.evaluate.log_learner import LogLearner

# Only the lowest propensity makes the sampling exact, and it would keep almost nothing.
_PACE_QUANTILE = 0.05
_GROWTHS = (0.02, 0.05, 0.1, 0.25, 0.5, 1.0)
_FEWEST_RUNS, _ENOUGH_RUNS, _MOST_RUNS = 2, 5, 20
# Probabilities that one policy may work out: a few seconds' worth.
_BUDGET = 2_000_000
_CELLS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Schedule:
    runs: int
    rehearsals: int
    """More runs, on clicks drawn afresh. They show how much of an outcome is luck in learning."""
    delay: int
    growth: float
    """The policy learns after `delay` more rounds, or this share of all so far if that is more."""
    pace: FloatArray
    """For each campaign, about the share of its impressions that a policy keeps."""
    step: Indices
    """For each impression, how often its campaign's policy has learned before it."""

    @property
    def walkers(self) -> int:
        return self.runs + self.rehearsals


@dataclass(frozen=True)
class Walk:
    weights: FloatArray
    """For each impression, the mean over the runs. Its expectation is 1 in a sound log."""
    kept: float
    """Impressions that a run learned from."""
    earned: FloatArray
    """[rehearsal, campaign]: what the policy would have earned of the goal, in expectation."""


class Sample(NamedTuple):
    """What the walkers make of some rows of the log."""

    weights: FloatArray
    """For each row."""
    run: Indices
    """With `place` and `clicked`, an entry for each row that a walker keeps."""
    place: Indices
    clicked: NDArray[np.bool_]


def schedule(
    evidence: Evidence, runs: int | None, delay: int | None, fit_cost: int = 0
) -> Schedule:
    """Learn as often, and run as many times, as the budget allows.

    `fit_cost` is what learning once costs a run, in probabilities.
    """
    impressions = evidence.impressions
    ranked = evidence.propensity[np.lexsort((evidence.propensity, evidence.campaign))]
    pace = ranked[np.cumsum(impressions) - impressions + (impressions * _PACE_QUANTILE).astype(int)]
    if not delay:
        # The first few rounds teach too little to be worth a fit each.
        delay = int(np.clip((impressions * pace).max() / 200, 10, 100)) if fit_cost else 1
    for growth in _GROWTHS:
        ends = np.array([*_batch_ends((impressions * pace).max(), delay, growth)])
        work = int(
            ((ends.searchsorted(impressions * pace) + 1) * (evidence.ad_counts + fit_cost)).sum()
        )
        if work * _ENOUGH_RUNS <= _BUDGET:
            break
    affordable = min(max(_BUDGET // work, _FEWEST_RUNS), _MOST_RUNS)
    step = ends.searchsorted(evidence.turn * pace[evidence.campaign], side="right")
    return Schedule(runs or affordable, affordable, delay, growth, pace, step)


def walk(
    learner: LogLearner,
    evidence: Evidence,
    plan: Schedule,
    rates: FloatArray,
    worth: FloatArray,
    seed: int,
) -> Walk:
    """Take the runs and the rehearsals in step. Rehearsals draw each ad's clicks at `rates`.

    `worth` is what an impression of each ad earns of the goal.
    """
    rng, walkers = np.random.default_rng(seed), plan.walkers
    first_pairs, weights = evidence.first_pairs.astype(np.intp), np.zeros(len(evidence.ad))
    shown, learned = np.zeros((walkers, evidence.ad_counts.sum())), 0
    for batch in _batches(evidence, plan):
        campaigns, member, sizes = np.unique(
            evidence.campaign[batch], return_inverse=True, return_counts=True
        )
        ads = np.arange(evidence.ad_counts[campaigns[0]])
        pairs = first_pairs[campaigns, None] + ads
        chances = learner.odds(pairs, batch, member).shares(every_ad((walkers, *pairs.shape)))
        shown[:, pairs] += chances * sizes[:, None]
        for part in slices(len(batch), max(1, _CELLS_AT_ONCE // walkers)):
            rows, ad = batch[part], evidence.ad[batch[part]]
            pair, logged = pairs[member[part], ad], chances[:, member[part], ad]
            weights[rows], run, place, clicked = sampled(
                evidence, plan, rows, logged, rates[pair], rng
            )
            learner.learn(run, pair[place], rows[place], clicked)
            learned += int(np.count_nonzero(run < plan.runs))
    earned = np.add.reduceat(shown[plan.runs :] * worth, first_pairs, axis=1)
    return Walk(weights, learned / plan.runs, earned)


def sampled(
    evidence: Evidence,
    plan: Schedule,
    rows: Indices,
    chances: FloatArray,
    rates: FloatArray,
    rng: np.random.Generator,
) -> Sample:
    """`chances` by [walker, row], and the rehearsals' `rates` by row, are of the logged ads."""
    ratios = chances / evidence.propensity[rows]
    kept = rng.random(ratios.shape) < ratios * plan.pace[evidence.campaign[rows]]
    by_run = kept / evidence.propensity[rows] if evidence.method == "replay" else ratios
    run, place = kept.nonzero()
    drawn = rng.random(len(place)) < rates[place]
    clicked = np.where(run < plan.runs, evidence.clicked[rows][place], drawn)
    return Sample(by_run[: plan.runs].mean(axis=0), run, place, clicked)


def _batch_ends(rounds: float, delay: int, growth: float) -> Iterator[int]:
    end = 0
    while end <= rounds:
        end += max(delay, int(end * growth))
        yield end


def _batches(evidence: Evidence, plan: Schedule) -> list[Indices]:
    """Group impressions by step. Campaigns with equally many ads take their steps together."""
    keys = evidence.ad_counts[evidence.campaign] * (plan.step.max() + 1) + plan.step
    order = keys.argsort(stable=True)
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def slices(length: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, length, size))
