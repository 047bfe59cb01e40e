"""Plays a policy for as many rounds as a log has, in each of the worlds drawn from it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from consumer.policies import Allocator, FloatArray
from consumer.policies.allocator import every_ad
from producer_sim.evaluate.evidence import Evidence
from producer_sim.evaluate.log_learner import LogLearner
from producer_sim.evaluate.log_orders import LogOrders
from producer_sim.evaluate.log_schedule import Schedule, batches
from producer_sim.evaluate.log_worlds import LogWorlds


@dataclass(frozen=True)
class Played:
    """Earnings are of the goal, in expectation."""

    earned: FloatArray
    """By [world, play, campaign]."""
    best: FloatArray
    """By world: the earnings of always showing the best ad of the moment."""
    shown: FloatArray
    """By pair. This and `along` are means over all plays."""
    along: FloatArray
    """By row: what an impression earns at that point of the log."""


def play(
    learner: LogLearner,
    orders: LogOrders | None,
    evidence: Evidence,
    worlds: LogWorlds,
    plan: Schedule,
    seed: int,
) -> Played:
    """Each world is played twice, to tell a policy's luck from the doubt about the world."""
    rng, world = np.random.default_rng(seed), np.arange(plan.players) // 2
    earned, best = np.zeros((len(world), len(evidence.campaigns))), np.zeros(len(world))
    all_shown, along = np.zeros(len(evidence.names)), np.zeros(len(evidence.ad))
    for rows, campaigns, member, sizes, pairs in batches(evidence, plan):
        middles = rows[member.argsort(stable=True)[sizes.cumsum() - (sizes + 1) // 2]]
        present, rates = worlds.present(pairs, middles), worlds.click_rates(pairs, middles)
        worth = (rates * worlds.orders.per_click[:, pairs] * present)[world]
        chances = _among(learner.allocator(pairs, rows, member), present, len(world))
        each_round = np.vecdot(chances, worth)
        earned[:, campaigns] += each_round * sizes
        best += worth.max(axis=-1) @ sizes
        all_shown[pairs] += chances.mean(axis=0) * sizes[:, None]
        along[rows] = each_round.mean(axis=0)[member]
        shown = rng.multinomial(sizes, chances)
        run, place, ad = at = shown.nonzero()
        pair, clicks = pairs[place, ad], rng.binomial(shown[at], rates[world[run], place, ad])
        learner.add(run, pair, middles[place], shown[at], clicks)
        if orders:
            sold = worlds.orders.draw(world[run], pair, clicks, rng)
            orders.add(run, pair, clicks, *sold, learner.times_of(middles[place]))
    return Played(earned.reshape(worlds.count, 2, -1), best[::2], all_shown, along)


def _among(allocator: Allocator, present: NDArray[np.bool_], runs: int) -> FloatArray:
    """Return shares by [run, campaign, ad]. Campaigns with equally many ads present go together."""
    ads, counts = every_ad((runs, *present.shape)), present.sum(axis=1)
    if present.all():
        return allocator.shares(ads)
    chances = np.zeros(ads.shape)
    for count in np.unique(counts).tolist():
        eligible = ads[:, present & (counts == count)[:, None]].reshape(runs, -1, count)
        chances.flat[eligible] = allocator.shares(eligible)
    return chances
