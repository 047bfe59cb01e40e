"""Walks a policy through a log, letting it learn only from what it might have shown itself.

The policy keeps an impression with a chance in proportion to its own probability of that ad over
the log's. What it keeps is then distributed as its own traffic would be. On a uniform log that
is the replay method of Li et al. (2011); otherwise the rejection sampling of Dudik et al. (2012).

Only the gain from features is measured so. As many rehearsals as runs take the same walk on clicks
drawn afresh, and show how much of an outcome is luck in learning.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.policies import FloatArray
from consumer.policies.allocator import every_ad
from consumer.policies.contest import Indices
from producer_sim.evaluate.evidence import Evidence
from producer_sim.evaluate.log_learner import LogLearner
from producer_sim.evaluate.log_schedule import Schedule, batches

_CELLS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Walk:
    weights: FloatArray
    """For each impression, the mean over the runs. Its expectation is 1 in a sound log."""
    shown: FloatArray
    """For each pair, the impressions that a run would have given it."""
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
    rng, walkers = np.random.default_rng(seed), plan.players
    weights = np.zeros(len(evidence.ad))
    shown, learned = np.zeros((walkers, evidence.ad_counts.sum())), 0
    for batch, _, member, sizes, pairs in batches(evidence, plan):
        chances = learner.allocator(pairs, batch, member).shares(every_ad((walkers, *pairs.shape)))
        shown[:, pairs] += chances * sizes[:, None]
        for part in slices(len(batch), max(1, _CELLS_AT_ONCE // walkers)):
            rows, ad = batch[part], evidence.ad[batch[part]]
            pair, logged = pairs[member[part], ad], chances[:, member[part], ad]
            weights[rows], run, place, clicked = sampled(
                evidence, plan, rows, logged, rates[pair], rng
            )
            learner.learn(run, pair[place], rows[place], clicked)
            learned += int(np.count_nonzero(run < plan.runs))
    earned = np.add.reduceat(shown[plan.runs :] * worth, evidence.first_pairs, axis=1)
    return Walk(weights, shown[: plan.runs].mean(axis=0), learned / plan.runs, earned)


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
    run, place = kept.nonzero()
    drawn = rng.random(len(place)) < rates[place]
    clicked = np.where(run < plan.runs, evidence.clicked[rows][place], drawn)
    return Sample(ratios[: plan.runs].mean(axis=0), run, place, clicked)


class Gain(NamedTuple):
    """Of the goal, by campaign."""

    value: FloatArray
    variance: FloatArray
    along: FloatArray
    """By row, adding up to `value`."""


def gain(evidence: Evidence, ours: Walk, other: Walk, worth: FloatArray) -> Gain:
    """Estimate how much more one walk earns, doubly robustly. `worth` is by [world, pair].

    The ads' rates account for which ads each walk shows, and weighted residuals for to whom.
    Weights are clipped where one click would outweigh the chance variation of all the campaign's.
    """
    campaign, pair, mean = evidence.campaign, evidence.pair, worth.mean(axis=0)
    most = np.maximum(evidence.ad_counts, np.sqrt(np.bincount(campaign, evidence.clicked)))[
        campaign
    ]
    extra = np.minimum(ours.weights, most) - np.minimum(other.weights, most)
    residual, shifted = evidence.earned - mean[pair], ours.shown - other.shown
    by_ads = np.add.reduceat(shifted * mean, evidence.first_pairs)
    along = extra * residual + (by_ads / evidence.impressions)[campaign]
    # Where no heavy impression happens to be clicked, its own residual understates the risk.
    usual = (np.bincount(campaign, residual**2) / evidence.impressions)[campaign]
    noise = np.maximum(*(np.bincount(campaign, extra**2 * each) for each in (residual**2, usual)))
    unweighted = (shifted - np.bincount(pair, extra)) * worth
    doubt = np.add.reduceat(unweighted, evidence.first_pairs, axis=1).var(axis=0, ddof=1)
    luck = ours.earned.var(axis=0, ddof=1) + other.earned.var(axis=0, ddof=1)
    return Gain(np.bincount(campaign, along).astype(float), noise + doubt + luck, along)


def slices(length: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, length, size))
