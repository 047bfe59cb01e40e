"""Plays a policy on visitors who have features, one run at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from consumer.campaigns import DEFAULT_CAMPAIGN, Policy
from consumer.errors import InputError
from consumer.policies import Allocator, FloatArray, factors
from consumer.policies.allocator import every_ad, shapes_of
from consumer.policies.beta import Shapes
from consumer.policies.contest import Indices, preferring
from consumer.policies.fading import faded_priors, remaining
from producer_sim.evaluate.compare import Comparison
from producer_sim.evaluate.plan import Plan, Wishes
from producer_sim.evaluate.play import Outcome
from producer_sim.evaluate.scenario import PLAIN, Scenario
from producer_sim.feature_worlds import Audience, FeatureWorld

Counts = NDArray[np.int64]

USUAL_RUNS = 8
# Past this many visitors in each context, an integral for each context is quicker than their draws.
_MOST_VISITORS_DRAWN = 30


class FeatureLearner:
    """One campaign's counts by [context, ad], and the choices that a worker would make from them.

    `values` is by [context, feature], for the features that the campaign lists.
    """

    def __init__(
        self, policy: Policy, scenario: Scenario, priors: Shapes | None, values: Indices, ads: int
    ) -> None:
        self._rules, self._priors = scenario.rules_for(policy), priors
        self._pace, self._played = scenario.pace or 1.0, 0
        if policy != "adaptive":
            values = values[:, :0]
        self._values, contexts = np.unique(values, axis=0, return_inverse=True)
        self._contexts = contexts.reshape(-1)
        self._impressions, self._clicks = np.zeros((2, len(self._values), ads))
        self._counted = np.zeros(0, np.intp)
        self.model: factors.Factors | None = None

    def choose(self, contexts: Indices, visitors: Counts, rng: np.random.Generator) -> Counts:
        """Return how often each [context, ad] is shown, with nothing learned meanwhile."""
        priors = self._priors and faded_priors(self._priors, self._played / self._pace, self._rules)
        impressions, clicks = self._impressions.sum(axis=0), self._clicks.sum(axis=0)
        if not self._values.size:
            allocator = Allocator(self._rules, impressions, clicks, priors)
            return rng.multinomial(visitors, allocator.shares(np.arange(len(clicks))))
        alpha, beta = self._draws(self._values[self._contexts[contexts]], priors)
        # To `Allocator`, each context is one more run of a campaign with the same totals.
        totals = (np.tile(each, (len(contexts), 1)) for each in (impressions, clicks))
        allocator = Allocator(self._rules, next(totals), next(totals), priors).with_draws(
            alpha, beta
        )
        if not allocator.is_bare_contest or visitors.mean() > _MOST_VISITORS_DRAWN:
            return rng.multinomial(visitors, allocator.shares(every_ad(alpha.shape)))
        rows, shown = np.arange(len(contexts)).repeat(visitors), np.zeros(alpha.shape, np.int64)
        np.add.at(shown, (rows, rng.beta(alpha[rows], beta[rows]).argmax(axis=1)), 1)
        return shown

    def learn(self, contexts: Indices, shown: Counts, clicked: Counts) -> None:
        """Under a half-life, a batch ages from its middle."""
        rounds, weight = int(shown.sum()), 1.0
        self._played += rounds
        if self._rules.half_life:
            weight = float(remaining(rounds / 2 / self._pace, self._rules.half_life_ms / 1000))
            self._impressions *= weight**2
            self._clicks *= weight**2
        rows, ads = shown.nonzero()
        cells = self._contexts[contexts[rows]] * shown.shape[1] + ads
        new = np.setdiff1d(cells[self._impressions.take(cells) == 0], self._counted)
        self._counted = np.append(self._counted, new)
        np.add.at(self._impressions.reshape(-1), cells, shown[rows, ads] * weight)
        np.add.at(self._clicks.reshape(-1), cells, clicked[rows, ads] * weight)

    def _draws(self, values: Indices, own: Shapes | None) -> Shapes:
        count, counted = self._clicks.shape[1], self._counted
        contexts, ads = np.divmod(counted, count)
        evidence = self._impressions.take(counted), self._clicks.take(counted)
        cells = factors.Cells(self._values[contexts], ads, *evidence)
        priors = preferring(own, shapes_of([self._rules.prior] * count))
        self.model = factors.fit(cells, count, self.model, priors)
        alpha, beta = self.model.draws(values)
        return alpha[:, :-1], beta[:, :-1]


def play_audience(
    learner: FeatureLearner,
    rates: FloatArray,
    batches: Iterable[Counts],
    rounds: int,
    rng: np.random.Generator,
) -> Outcome:
    """Play one run. Each batch counts the visitors of each context, and `rates` is [context, ad].

    Clicks and regret are in expectation. Regret is against the best ad for each visitor.
    """
    gaps = rates.max(axis=1, keepdims=True) - rates
    outcome, played = Outcome(rounds, np.zeros(1), np.zeros(1)), 0
    impressions, clicks = np.zeros((2, 1, rates.shape[1]))
    for visitors in batches:
        (contexts,) = visitors.nonzero()
        shown = learner.choose(contexts, visitors[contexts], rng)
        clicked = rng.binomial(shown, rates[contexts])
        learner.learn(contexts, shown, clicked)
        impressions += shown.sum(axis=0)
        clicks += clicked.sum(axis=0)
        played += int(shown.sum())
        outcome.clicks += (shown * rates[contexts]).sum()
        outcome.regret += (shown * gaps[contexts]).sum()
        outcome.record(played, impressions, clicks)
    return outcome


def run_of(
    world: FeatureWorld, plan: Plan, run: int
) -> tuple[Audience, Iterator[Counts], np.random.Generator]:
    """Return a run's rates and batches, which are the same for every policy, and its luck."""
    world_rng, rng = np.random.default_rng([plan.seed, run]).spawn(2)
    audience = world.audience(world_rng)
    sizes = (min(plan.delay, plan.rounds - start) for start in range(0, plan.rounds, plan.delay))
    return audience, (world_rng.multinomial(size, audience.shares) for size in sizes), rng


def play_feature_world(
    policy: Policy,
    world: FeatureWorld,
    plan: Plan,
    scenario: Scenario = PLAIN,
    priors: Shapes | None = None,
) -> Outcome:
    """The policy sees only the features that the scenario's rules list."""
    columns = [list(world.features).index(name) for name in scenario.rules.features]
    parts = []
    for run in range(plan.runs):
        audience, batches, rng = run_of(world, plan, run)
        learner = FeatureLearner(policy, scenario, priors, audience.values[:, columns], world.ads)
        parts.append(play_audience(learner, audience.rates, batches, plan.rounds, rng))
    return replace(
        parts[0],
        clicks=np.concatenate([part.clicks for part in parts]),
        regret=np.concatenate([part.regret for part in parts]),
        curve_clicks=np.mean([part.curve_clicks for part in parts], axis=0).tolist(),
    )


def on_feature_world(world: FeatureWorld, wishes: Wishes, scenario: Scenario) -> Comparison:
    """Raises InputError if the scenario lists a feature that the world lacks."""
    known = ", ".join(world.features)
    for name in scenario.rules.features:
        if name not in world.features:
            raise InputError(f"this world has no feature {name!r}; choose from {known}, or none")
    ads = [f"Ad {number + 1}" for number in range(world.ads)]
    scenario = scenario.fitted({DEFAULT_CAMPAIGN: ads}, "a world")
    rounds, delay = wishes.rounds or world.rounds, wishes.delay or world.delay
    plan = Plan(rounds, wishes.runs or USUAL_RUNS, delay, wishes.seed)
    plan.check_size(world.ads)

    def play(policy: Policy, under: Scenario) -> Outcome:
        priors = under.own_priors((DEFAULT_CAMPAIGN, ad) for ad in ads)
        return play_feature_world(policy, world, plan, under, priors)

    notes = [
        f"A simulated world: {world.summary}.",
        f"Visitors differ by {known}. Regret is against the best ad for each visitor.",
    ]
    return Comparison(plan, notes, ads, play, scenario)
