"""Plays each policy on a totals file: each run is one campaign, at rates drawn from its counts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

import numpy as np
from numpy.typing import NDArray

from consumer.campaigns import Policy
from consumer.policies import FloatArray
from consumer.policies.contest import Indices
from producer_sim.evaluate.compare import Comparison, priced, unhurried
from producer_sim.evaluate.figures import Design
from producer_sim.evaluate.plan import Plan, Wishes, default_runs, plan_for
from producer_sim.evaluate.play import Outcome, play_world
from producer_sim.evaluate.posterior import Posterior
from producer_sim.evaluate.scenario import Scenario
from producer_sim.readers import Counts, Totals
from producer_sim.worlds import World, fixed

# An ad is hardly shown if it has under this part of an even share of its campaign's impressions,
# and fewer than this many clicks, both seen and expected at the campaign's rate.
_LEAST_SHARE, _FEWEST_CLICKS = 0.1, 3


def on_totals(totals: Totals, wishes: Wishes, scenario: Scenario) -> Comparison:
    """Campaigns take turns, so the figures are for the average one."""
    names = [name for name, counts in totals.campaigns.items() if counts.impressions.any()]
    campaigns = [_shown(totals.campaigns[name]) for name in names]
    ads_by_campaign = {name: counts.ads for name, counts in zip(names, campaigns, strict=True)}
    scenario = scenario.fitted(ads_by_campaign, "a file of totals")
    scenario.check_goal("a file of totals")
    plan = _plan(campaigns, wishes, scenario)
    groups = _groups(campaigns, plan)
    rates = _drawn_rates(campaigns, groups, plan.seed)
    design = _design(np.concatenate(list(groups.values())), len(campaigns))

    def play(policy: Policy, under: Scenario) -> Outcome:
        parts = []
        for number, (ads, group) in enumerate(groups.items()):
            turns, drawn = (each.repeat(design.plays, axis=0) for each in (group, rates[ads]))
            pairs = [(names[turn], ad) for turn in turns for ad in campaigns[turn].ads]
            world = World(totals.description, ads, fixed(drawn), plan.rounds)
            world = priced(world, scenario.prices_of(pairs).reshape(-1, ads))
            own = under.own_priors(pairs)
            priors = own and (own[0].reshape(-1, ads), own[1].reshape(-1, ads))
            part = replace(unhurried(policy, under, plan), runs=len(turns), seed=plan.seed + number)
            parts.append(
                play_world(policy, world, under, priors, scenario.rules.goal, **asdict(part))
            )
        return _joined(parts)

    if not any(counts.clicks.any() for counts in campaigns):
        flaw = "there are no clicks in the file"
        return Comparison(plan, [totals.description], [], play, scenario, flaw=flaw)
    ads = campaigns[0].ads if len(campaigns) == 1 else []
    return Comparison(plan, _notes(totals, campaigns, plan), ads, play, scenario, design)


def _shown(counts: Counts) -> Counts:
    (kept,) = counts.impressions.nonzero()
    return Counts([counts.ads[ad] for ad in kept], counts.impressions[kept], counts.clicks[kept])


def _plan(campaigns: Sequence[Counts], wishes: Wishes, scenario: Scenario) -> Plan:
    sizes = [len(counts.ads) for counts in campaigns]
    ads = sum(sizes) // len(sizes)
    rounds = wishes.rounds or sum(int(c.impressions.sum()) for c in campaigns) // len(campaigns)
    runs = default_runs(ads, campaigns=len(campaigns))
    # The delay goes by the work of the default runs, so that --runs never changes what is measured.
    work = max(ads, ads * runs // 100) + 4 * (len(set(sizes)) - 1)
    runs = wishes.runs or runs
    if runs > len(campaigns):
        runs += -runs % len(campaigns)
    plan = plan_for(wishes, rounds=rounds, runs=runs, ads=work, integrals=scenario.moves_shares)
    plan.check_size(ads)
    return plan


def _groups(campaigns: Sequence[Counts], plan: Plan) -> dict[int, Indices]:
    """Return each run's campaign, grouped by its number of ads. A group is played at once."""
    turns = np.resize(np.random.default_rng(plan.seed).permutation(len(campaigns)), plan.runs)
    sizes = np.array([len(counts.ads) for counts in campaigns])[turns]
    return {ads: turns[sizes == ads] for ads in np.unique(sizes).tolist()}


def _design(turns: Indices, campaigns: int) -> Design:
    """Where each campaign has several runs, a second play tells luck from doubt about the rates."""
    return Design(campaigns, turns, plays=2) if len(turns) > campaigns else Design(campaigns)


def _drawn_rates(
    campaigns: Sequence[Counts], groups: Mapping[int, Indices], seed: int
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
        for turn, runs in Counter(group.tolist()).items():
            drawn = posterior.draw(rng, runs, turn)
            rates[ads][group == turn] = _borrowed(drawn, _hardly_shown(campaigns[turn]), rng)
    return rates


def _hardly_shown(counts: Counts) -> NDArray[np.bool_]:
    shares = counts.impressions / counts.impressions.sum()
    clicks = np.maximum(counts.clicks, shares * counts.clicks.sum())
    return np.asarray((shares * len(shares) < _LEAST_SHARE) & (clicks < _FEWEST_CLICKS))


def _borrowed(
    rates: FloatArray, hardly_shown: NDArray[np.bool_], rng: np.random.Generator
) -> FloatArray:
    """In each [run, ad], give a hardly shown ad the rate of one of the others, picked at random.

    Its own draws are nearly all prior. A policy would find the high ones, and so be credited with
    more than any ad in the file has earned.
    """
    (others,) = (~hardly_shown).nonzero()
    lenders = rng.choice(others, (len(rates), np.count_nonzero(hardly_shown)))
    rates[:, hardly_shown] = np.take_along_axis(rates, lenders, axis=1)
    return rates


def _notes(totals: Totals, campaigns: Sequence[Counts], plan: Plan) -> list[str]:
    notes = [totals.description, "Each run draws the ads' rates from what their counts support."]
    if unshown := sum(int((c.impressions == 0).sum()) for c in totals.campaigns.values()):
        notes.append(f"Ads with no impressions are left out: {unshown:,}.")
    if hardly_shown := sum(np.count_nonzero(_hardly_shown(counts)) for counts in campaigns):
        notes.append(
            f"Ads too little shown to judge are played at other ads' rates: {hardly_shown:,}. "
            "If one of them is really the best, a policy that learns will earn more than this says."
        )
    if len(campaigns) > 1:
        notes.append(
            f"Each run plays one campaign, of {min(plan.runs, len(campaigns)):,} in turn, "
            "so the figures are for the average campaign."
        )
    return notes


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
