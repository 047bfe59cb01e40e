"""One run of a world with features, played for the demo's report."""

import numpy as np

from consumer.campaigns import Policy, Rules
from consumer.policies import FloatArray
from producer_sim.evaluate.feature_play import FeatureLearner, play_audience, run_of
from producer_sim.evaluate.plan import Plan
from producer_sim.evaluate.scenario import Scenario
from producer_sim.feature_worlds import FEATURE_WORLDS, Audience
from producer_sim.report import Curve, Preferences

WORLD, FEATURE = "by-device", "device"
_ROUNDS, _DELAY = 1_000_000, 10_000
"""Both are longer than the world's own, so that the rarest device has traffic to learn from."""
_NEXT_VISITORS = 100_000


def showcase(seed: int = 0) -> Preferences:
    world = FEATURE_WORLDS[WORLD]
    plan, features = Plan(_ROUNDS, 1, _DELAY, seed), tuple(world.features)
    audience, _, rng = run_of(world, plan, 0)
    learner, by_features = _played("adaptive", "adaptive + features", plan)
    _, plain = _played("thompson", "thompson", plan)
    contexts, column = np.arange(len(audience.shares)), features.index(FEATURE)
    visitors = np.ceil(audience.shares * _NEXT_VISITORS).astype(np.int64)
    shares = learner.choose(contexts, visitors, rng) / visitors[:, None]
    assert learner.model
    alpha, beta = learner.model.beliefs(audience.values)
    most = _ROUNDS * float(audience.shares @ audience.rates.max(axis=1))
    return Preferences(
        world=WORLD,
        feature=FEATURE,
        values=world.features[FEATURE],
        ads=[f"Ad {number + 1}" for number in range(world.ads)],
        true_rates=_by_value(audience, column, audience.rates),
        learned_rates=_by_value(audience, column, (alpha / (alpha + beta))[:, :-1]),
        shares=_by_value(audience, column, shares),
        importance=dict(zip(features, learner.model.importance.tolist(), strict=True)),
        curves=[by_features, plain, Curve("best possible", [_ROUNDS], [most], reference=True)],
        delay=_DELAY,
    )


def _played(policy: Policy, name: str, plan: Plan) -> tuple[FeatureLearner, Curve]:
    world = FEATURE_WORLDS[WORLD]
    audience, batches, rng = run_of(world, plan, 0)
    scenario = Scenario(Rules(policy, features=tuple(world.features)))
    learner = FeatureLearner(policy, scenario, None, audience.values, world.ads)
    outcome = play_audience(learner, audience.rates, batches, plan.rounds, rng)
    return learner, Curve(name, outcome.curve_rounds, outcome.curve_clicks)


def _by_value(audience: Audience, feature: int, by_context: FloatArray) -> FloatArray:
    """Average [context, ad] over the visitors who have each value, as [ad, value]."""
    values = audience.values[:, feature]
    visitors = np.eye(values.max() + 1)[values] * audience.shares[:, None]
    means: FloatArray = by_context.T @ visitors / visitors.sum(axis=0)
    return means
