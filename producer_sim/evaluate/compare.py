"""Plays each policy on the same matrix or world."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial

from consumer.campaigns import DEFAULT_CAMPAIGN, Policy
from consumer.policies import FloatArray
from producer_sim.evaluate.figures import KNOWN_RATES, Design
from producer_sim.evaluate.plan import Plan, Wishes, default_runs, plan_for
from producer_sim.evaluate.play import CURVE_POINTS, Outcome, play_matrix, play_world
from producer_sim.evaluate.scenario import Scenario
from producer_sim.readers import Matrix
from producer_sim.shops import Shop, fixed_offers
from producer_sim.worlds import World


@dataclass(frozen=True)
class Comparison:
    plan: Plan
    notes: list[str]
    """Sentences on what is played."""
    ads: list[str]
    """Empty where the runs are of several campaigns."""
    play: Callable[[Policy, Scenario], Outcome]
    """Does the work, which can take a while."""
    scenario: Scenario
    design: Design = KNOWN_RATES
    flaw: str | None = None
    """Why there is nothing to play."""


def on_matrix(matrix: Matrix, wishes: Wishes, scenario: Scenario) -> Comparison:
    scenario = scenario.fitted({DEFAULT_CAMPAIGN: matrix.ads}, "a matrix")
    scenario.check_goal("a matrix", prices=False)
    ads, rounds = len(matrix.ads), wishes.rounds or len(matrix.cells)
    runs = wishes.runs or default_runs(ads, visitors=rounds)
    plan = plan_for(wishes, rounds=rounds, runs=runs, ads=ads, integrals=scenario.moves_shares)
    plan.check_size(ads)

    def play(policy: Policy, under: Scenario) -> Outcome:
        priors = under.own_priors((DEFAULT_CAMPAIGN, ad) for ad in matrix.ads)
        played = partial(play_matrix, policy, matrix.cells, under, priors)
        if policy != "ucb" or under.moves_shares:
            return played(**asdict(unhurried(policy, under, plan)))
        # Nothing here is random, so every run is the same.
        one = played(**asdict(replace(plan, runs=1)))
        return replace(one, clicks=one.clicks.repeat(runs), regret=one.regret.repeat(runs))

    notes = [matrix.description]
    if rounds > len(matrix.cells):
        notes.append("After the last visitor, the file starts again.")
    return Comparison(plan, notes, matrix.ads, play, scenario)


def on_world(world: World, wishes: Wishes, scenario: Scenario) -> Comparison:
    ads = [f"Ad {number + 1}" for number in range(world.ads)]
    scenario = replace(scenario, pace=scenario.pace or world.pace)
    scenario = scenario.fitted({DEFAULT_CAMPAIGN: ads}, "a world")
    runs = wishes.runs or default_runs(world.ads)
    plan = Plan(wishes.rounds or world.rounds, runs, wishes.delay or world.delay, wishes.seed)
    plan.check_size(world.ads)
    notes = [f"A simulated world: {world.summary}."]
    if world.shop:
        plan.check_orders()
        notes += ["Its ads have their own prices, or none."] * bool(scenario.prices)
        scenario = replace(scenario, prices={})
    else:
        scenario.check_goal("this world")
        world = priced(world, scenario.prices_of((DEFAULT_CAMPAIGN, ad) for ad in ads))

    def play(policy: Policy, under: Scenario) -> Outcome:
        priors = under.own_priors((DEFAULT_CAMPAIGN, ad) for ad in ads)
        return play_world(policy, world, under, priors, scenario.rules.goal, **asdict(plan))

    return Comparison(plan, notes, ads, play, scenario)


def priced(world: World, prices: FloatArray) -> World:
    return replace(world, shop=Shop(fixed_offers(prices)))


def unhurried(policy: Policy, scenario: Scenario, plan: Plan) -> Plan:
    """Where ads never change, a policy that learns nothing can be played in long batches."""
    if policy != "uniform" or scenario.rules.unproven_cap < 1:
        return plan
    return replace(plan, delay=max(plan.delay, plan.rounds // CURVE_POINTS))
