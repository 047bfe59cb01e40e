"""Plays each policy on the same matrix, totals or world."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np

from consumer.campaigns import DEFAULT_CAMPAIGN, Policy
from consumer.errors import InputError
from consumer.policies import FloatArray
from producer_sim.evaluate.figures import Strata
from producer_sim.evaluate.plan import Plan, Wishes, default_runs, plan_for
from producer_sim.evaluate.play import CURVE_POINTS, Outcome, play_matrix, play_world
from producer_sim.evaluate.posterior import Posterior
from producer_sim.evaluate.scenario import Scenario
from producer_sim.readers import Counts, Matrix, Totals
from producer_sim.shops import Shop, fixed_offers
from producer_sim.worlds import World, fixed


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
    strata: Strata = None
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
            return played(**asdict(_unhurried(policy, under, plan)))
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
        world = _priced(world, scenario.prices_of((DEFAULT_CAMPAIGN, ad) for ad in ads))

    def play(policy: Policy, under: Scenario) -> Outcome:
        priors = under.own_priors((DEFAULT_CAMPAIGN, ad) for ad in ads)
        return play_world(policy, world, under, priors, scenario.rules.goal, **asdict(plan))

    return Comparison(plan, notes, ads, play, scenario)


def on_totals(totals: Totals, wishes: Wishes, scenario: Scenario) -> Comparison:
    """Each run plays one campaign, at rates drawn from what its counts support. They take turns."""
    names = [name for name, counts in totals.campaigns.items() if counts.impressions.any()]
    campaigns = [_shown(totals.campaigns[name]) for name in names]
    if not campaigns:
        raise InputError("no ad in the file has impressions, so there are no rates to simulate")
    ads_by_campaign = {name: counts.ads for name, counts in zip(names, campaigns, strict=True)}
    scenario = scenario.fitted(ads_by_campaign, "a file of totals")
    scenario.check_goal("a file of totals")
    plan = _plan_for_totals(campaigns, wishes, scenario)
    turns = np.resize(np.random.default_rng(plan.seed).permutation(len(campaigns)), plan.runs)
    # Campaigns with equally many ads are played together, so runs are in order of that number.
    turns = np.array(sorted(turns, key=lambda turn: len(campaigns[turn].ads)))
    groups: dict[int, list[int]] = {}
    for turn in turns.tolist():
        groups.setdefault(len(campaigns[turn].ads), []).append(turn)
    rates = _drawn_rates(campaigns, groups, plan.seed)

    def play(policy: Policy, under: Scenario) -> Outcome:
        parts = []
        for number, (ads, group) in enumerate(groups.items()):
            world = World(totals.description, ads, fixed(rates[ads]), plan.rounds)
            pairs = [(names[turn], ad) for turn in group for ad in campaigns[turn].ads]
            world = _priced(world, scenario.prices_of(pairs).reshape(-1, ads))
            own = under.own_priors(pairs)
            priors = own and (own[0].reshape(-1, ads), own[1].reshape(-1, ads))
            share = replace(_unhurried(policy, under, plan), runs=len(group))
            share = replace(share, seed=plan.seed + number)
            parts.append(
                play_world(policy, world, under, priors, scenario.rules.goal, **asdict(share))
            )
        return _joined(parts)

    if not any(counts.clicks.any() for counts in campaigns):
        flaw = "there are no clicks in the file"
        return Comparison(plan, [totals.description], [], play, scenario, flaw=flaw)
    notes = [totals.description, "Each run draws the ads' rates from what their counts support."]
    if unshown := sum(int((c.impressions == 0).sum()) for c in totals.campaigns.values()):
        notes.append(f"Ads with no impressions are left out: {unshown:,}.")
    if len(campaigns) == 1:
        return Comparison(plan, notes, campaigns[0].ads, play, scenario)
    notes.append(
        f"Each run plays one campaign, of {min(plan.runs, len(campaigns)):,} in turn, "
        "so the figures are for the average campaign."
    )
    balanced = plan.runs > len(campaigns) and plan.runs % len(campaigns) == 0
    return Comparison(plan, notes, [], play, scenario, turns if balanced else None)


def _drawn_rates(
    campaigns: Sequence[Counts], groups: Mapping[int, list[int]], seed: int
) -> dict[int, FloatArray]:
    """Return rates by [run, ad] for each group of runs. Every policy meets the same."""
    posterior = Posterior(
        np.concatenate([counts.impressions for counts in campaigns], dtype=float),
        np.concatenate([counts.clicks for counts in campaigns], dtype=float),
        np.array([len(counts.ads) for counts in campaigns]),
    )
    rng = np.random.default_rng([seed, 1])
    rates = {ads: np.empty((len(group), ads)) for ads, group in groups.items()}
    for ads, group in groups.items():
        turns = np.array(group)
        for turn, runs in Counter(group).items():
            rates[ads][turns == turn] = posterior.draw(rng, runs, turn)
    return rates


def _priced(world: World, prices: FloatArray) -> World:
    return replace(world, shop=Shop(fixed_offers(prices)))


def _shown(counts: Counts) -> Counts:
    (kept,) = counts.impressions.nonzero()
    return Counts([counts.ads[ad] for ad in kept], counts.impressions[kept], counts.clicks[kept])


def _plan_for_totals(campaigns: Sequence[Counts], wishes: Wishes, scenario: Scenario) -> Plan:
    sizes = [len(counts.ads) for counts in campaigns]
    ads = sum(sizes) // len(sizes)
    rounds = wishes.rounds or sum(int(c.impressions.sum()) for c in campaigns) // len(campaigns)
    runs = default_runs(ads, campaigns=len(campaigns))
    # The delay goes by the work of the default runs, so that --runs never changes what is measured.
    work = max(ads, ads * runs // 100) + 4 * (len(set(sizes)) - 1)
    runs = wishes.runs or runs
    plan = plan_for(wishes, rounds=rounds, runs=runs, ads=work, integrals=scenario.moves_shares)
    plan.check_size(ads)
    return plan


def _unhurried(policy: Policy, scenario: Scenario, plan: Plan) -> Plan:
    """Where ads never change, a policy that learns nothing can be played in long batches."""
    if policy != "uniform" or scenario.rules.unproven_cap < 1:
        return plan
    return replace(plan, delay=max(plan.delay, plan.rounds // CURVE_POINTS))


def _joined(parts: Sequence[Outcome]) -> Outcome:
    curves, runs = [part.curve_clicks for part in parts], [len(part.clicks) for part in parts]
    earned = [part.earned for part in parts if part.earned is not None]
    return replace(
        parts[0],
        earned=np.concatenate(earned) if earned else None,
        clicks=np.concatenate([part.clicks for part in parts]),
        regret=np.concatenate([part.regret for part in parts]),
        curve_clicks=np.average(curves, axis=0, weights=runs).tolist(),
    )
