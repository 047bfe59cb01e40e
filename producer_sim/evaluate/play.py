"""Plays many runs of one policy at once.

The keyword arguments are those of a `Plan`. `priors` are the ads' own, by [ad] or [run, ad].
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from consumer.campaigns import Goal, Policy
from consumer.policies import Allocator, FloatArray
from consumer.policies.allocator import every_ad
from consumer.policies.beta import Shapes
from consumer.policies.contest import Indices
from producer_sim.evaluate.in_flight import InFlight
from producer_sim.evaluate.learner import Learner
from producer_sim.evaluate.order_book import OrderBook
from producer_sim.evaluate.plan import default_pace
from producer_sim.evaluate.scenario import PLAIN, Scenario
from producer_sim.evaluate.till import Till
from producer_sim.report import Checkpoint, checkpoint_rounds
from producer_sim.worlds import Market, World

CURVE_POINTS = 200
# Past this, one integral for the batch is quicker than a draw for each of its rounds.
_MOST_ROUNDS_DRAWN = 16
_CHOICES_AT_ONCE = 1_000_000


@dataclass
class Outcome:
    rounds: int
    clicks: FloatArray
    """For each run, as is `regret`. Except on a matrix, both are expected from the ads shown."""
    regret: FloatArray
    curve_rounds: list[int] = field(default_factory=list)
    curve_clicks: list[float] = field(default_factory=list)
    """The mean over the runs of the clicks earned by each of `curve_rounds`."""
    checkpoints: list[Checkpoint] = field(default_factory=list)
    """What the first run had learned."""
    earned: FloatArray | None = None
    """For each run, in a goal other than clicks. `regret` is then in that goal too."""

    @property
    def in_goal(self) -> FloatArray:
        """What each run earned, in the unit of `regret`."""
        return self.clicks if self.earned is None else self.earned

    def add(self, shown: NDArray[np.int64], rates: FloatArray, worth: FloatArray) -> None:
        """Count a batch. `worth` is what an impression earns on average. All are by [run, ad]."""
        self.clicks += np.vecdot(shown, rates)
        self.regret += (shown * (worth.max(axis=1, keepdims=True) - worth)).sum(axis=1)
        if self.earned is not None:
            self.earned += np.vecdot(shown, worth)

    def record(self, played: int, impressions: FloatArray, clicks: FloatArray) -> None:
        """Note the state after a batch, if that is far enough from the last note."""
        last = self.curve_rounds[-1] if self.curve_rounds else 0
        if played * CURVE_POINTS // self.rounds == last * CURVE_POINTS // self.rounds:
            return
        self.curve_rounds.append(played)
        self.curve_clicks.append(float(self.clicks.mean()))
        if any(last < mark <= played for mark in checkpoint_rounds(self.rounds)):
            self.checkpoints.append(Checkpoint(played, impressions[0].copy(), clicks[0].copy()))


def play_matrix(
    policy: Policy,
    cells: NDArray[np.bool_],
    scenario: Scenario = PLAIN,
    priors: Shapes | None = None,
    *,
    rounds: int,
    runs: int,
    delay: int,
    seed: int,
    delay_growth: float = 0.0,
) -> Outcome:
    """Show an ad to each visitor in turn, starting again after the last.

    Regret is against the one ad that those visitors would have clicked most.
    """
    rng = np.random.default_rng(seed)
    visitors, ads = cells.shape
    impressions, clicks = np.zeros((2, runs, ads))
    learner = Learner(policy, scenario, priors, impressions, clicks, rounds=rounds)
    flat_impressions, flat_clicks = impressions.reshape(-1), clicks.reshape(-1)
    eligible, first_ads = every_ad(clicks.shape), np.arange(runs) * ads
    outcome = Outcome(rounds, np.zeros(runs), np.zeros(runs))
    for start, stop in _batches(0, rounds, delay, delay_growth):
        allocator = learner.allocator(start)
        if stop - start == 1:
            chosen = allocator.winners(rng)
            clicked = cells[start % visitors][chosen].astype(float)
            chosen += first_ads
            np.add.at(flat_impressions, chosen, 1.0)
            np.add.at(flat_clicks, chosen, clicked)
            outcome.clicks += clicked
        else:
            for first, last in _batches(start, stop, max(1, _CHOICES_AT_ONCE // runs)):
                shown = _shown(allocator, last - first, eligible, rng)
                chosen = _in_random_order(shown, rng)
                clicked = cells[np.arange(first, last) % visitors, chosen]
                impressions += shown
                np.add.at(flat_clicks, (chosen + first_ads[:, None])[clicked], 1.0)
                outcome.clicks += clicked.sum(axis=1)
        outcome.record(stop, impressions, clicks)
    laps, rest = divmod(rounds, visitors)
    outcome.regret = (laps * cells.sum(axis=0) + cells[:rest].sum(axis=0)).max() - outcome.clicks
    return outcome


def play_world(
    policy: Policy,
    world: World,
    scenario: Scenario = PLAIN,
    priors: Shapes | None = None,
    measure: Goal = "clicks",
    *,
    rounds: int,
    runs: int,
    delay: int,
    seed: int,
    delay_growth: float = 0.0,
) -> Outcome:
    """Regret is in expectation, against the best ad of the moment. Ads change between batches.

    It is in the unit of `measure`, whichever goal the policy has.
    """
    market_rng, rng, shop_rng = np.random.default_rng(seed).spawn(3)
    market, till, book = Market(world, runs, market_rng), None, None
    if world.shop and measure != "clicks":
        till = Till(world.shop, measure, market.rates, shop_rng, rng)
        if scenario.rules.goal != "clicks":
            book = OrderBook(till, scenario.rules, rounds, scenario.pace or default_pace(rounds))
    impressions, clicks, lagging = np.zeros((3, runs, world.ads))
    learner = Learner(policy, scenario, priors, impressions, clicks, lagging, rounds=rounds)
    in_flight = InFlight(world, lagging, rng) if world.has_late_clicks else None
    eligible = every_ad(clicks.shape)
    outcome = Outcome(
        rounds, np.zeros(runs), np.zeros(runs), earned=np.zeros(runs) if till else None
    )
    for start, stop in _batches(0, rounds, delay, delay_growth):
        for replaced in market.advance(start):
            learner.replace(*replaced)
            if in_flight:
                in_flight.drop(*replaced)
            if till:
                till.replace(*replaced, market.rates)
            if book:
                book.replace(*replaced)
        allocator = learner.allocator(start, book.earnings(start) if book else None)
        shown = _shown(allocator, stop - start, eligible, rng)
        clicked = rng.binomial(shown, market.rates)
        outcome.add(shown, market.rates, market.rates * till.per_click if till else market.rates)
        impressions += shown
        if till:
            till.sell(clicked, market.rates, start, stop)
        if book:
            book.add(clicked)
        if in_flight:
            learner.receive(in_flight.exchange(clicked, start, stop))
        else:
            clicks += clicked
        outcome.record(stop, impressions, clicks)
    return outcome


def _batches(start: int, stop: int, size: int, growth: float = 0.0) -> Iterator[tuple[int, int]]:
    while start < stop:
        end = min(stop, start + max(size, int(start * growth)))
        yield start, end
        start = end


def _shown(
    allocator: Allocator, rounds: int, eligible: Indices, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Return how often each [run, ad] wins in `rounds` rounds with nothing learned between."""
    if rounds > _MOST_ROUNDS_DRAWN or not allocator.is_bare_contest:
        return rng.multinomial(rounds, allocator.shares(eligible))
    winners = np.array([allocator.winners(rng) for _ in range(rounds)]) + eligible[:, 0]
    return np.bincount(winners.ravel(), minlength=eligible.size).reshape(eligible.shape)


def _in_random_order(shown: NDArray[np.int64], rng: np.random.Generator) -> Indices:
    """Return the ad for each [run, round]."""
    runs, ads = shown.shape
    in_order = np.tile(np.arange(ads), runs).repeat(shown.ravel()).reshape(runs, -1)
    return rng.permuted(in_order, axis=1)
