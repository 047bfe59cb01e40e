"""What each policy would have earned on the visitors of a log, where the log can tell."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from consumer.campaigns import Policy
from consumer.policies import FloatArray
from producer_sim.evaluate.evidence import Evidence, elapsed_s, gather, with_goal
from producer_sim.evaluate.log_contexts import contexts_of
from producer_sim.evaluate.log_features import FIT_COST, walk_by_features
from producer_sim.evaluate.log_learner import LogLearner
from producer_sim.evaluate.log_orders import LogOrders
from producer_sim.evaluate.log_past import Pacing, Pasts, affordable_pacing
from producer_sim.evaluate.log_walk import Schedule, Walk, schedule, walk
from producer_sim.evaluate.scenario import PLAIN, Entrant, Scenario
from producer_sim.evaluate.weighting import Rates, self_normalised
from producer_sim.readers import Log

LEAST_EFFECTIVE = 100
"""Below this effective sample size, an interval is no more to be trusted than its centre."""

_MOST_MISSING_WEIGHT = 0.05
_CURVE_POINTS = 200


@dataclass(frozen=True)
class Range:
    """An estimate and its 95% interval."""

    value: float
    low: float
    high: float

    def times(self, factor: float) -> "Range":
        return Range(self.value * factor, self.low * factor, self.high * factor)


@dataclass(frozen=True)
class Estimate:
    rate: Range
    regret: Range
    """In the goal, against each campaign's best ad."""
    effective: float
    learned_from: float
    campaigns: list[Range | None]
    """The rate in each usable campaign, if that alone has enough to go on."""
    curve: FloatArray


@dataclass(frozen=True)
class LogResult:
    description: str
    evidence: Evidence
    plan: Schedule | None
    """None where there was nothing to run."""
    scenario: Scenario
    entrants: dict[Entrant, Estimate | str]
    """A string says why there is no estimate."""
    pooled: Sequence[str] = ()
    """The features whose rarest values were taken for missing."""
    pacing: Pacing | None = None
    """Of `adaptive`'s allowance for time. None where it was not played, or there are no times."""

    @property
    def policies(self) -> dict[Policy, Estimate | str]:
        """Under the scenario's rules, if it has any."""
        ruled = not self.scenario.is_plain
        return {who.policy: one for who, one in self.entrants.items() if who.ruled == ruled}

    @property
    def rounds(self) -> int:
        return len(self.evidence.clicked)

    @property
    def logged_clicks(self) -> int:
        return int(self.evidence.clicked.sum())

    @property
    def logged(self) -> float:
        """Of the goal."""
        return float(self.evidence.earned.sum())


def evaluate_log(
    log: Log,
    *,
    policies: Sequence[Policy],
    scenario: Scenario = PLAIN,
    runs: int | None = None,
    rounds: int | None = None,
    seed: int = 0,
    delay: int | None = None,
) -> LogResult:
    """`log` must have been read with the scenario's features."""
    ads_by_campaign = {name: counts.ads for name, counts in log.campaigns.items()}
    scenario = scenario.fitted(ads_by_campaign, None if log.span_ms else "this log")
    scenario.check_goal("this log", orders=log.conversions is not None)
    evidence, entrants = gather(log, rounds), scenario.entrants(policies)
    evidence = with_goal(evidence, log, scenario.rules.goal, scenario.prices_of(evidence.names))
    if reason := _hopeless(evidence):
        return LogResult(log.description, evidence, None, scenario, dict.fromkeys(entrants, reason))
    by_features = any(_uses_features(who.policy, under) for who, under in entrants.items())
    contexts = contexts_of(log, evidence.row) if by_features else None
    # All share one schedule, so that none gains by learning more often.
    plan = schedule(evidence, runs, delay, FIT_COST * by_features)
    ads = self_normalised(1 / evidence.propensity, evidence.earned, evidence.pair)
    click_rates = self_normalised(1 / evidence.propensity, evidence.clicked, evidence.pair).rate
    best = _best_earnings(evidence, ads)
    timed = log.span_ms and "adaptive" in policies
    pacing = affordable_pacing(evidence, plan.walkers) if timed else None
    times_s = elapsed_s(log, evidence, scenario.pace) if timed or scenario.rules.half_life else None
    estimates: dict[Entrant, Estimate | str] = {}
    for who, under in entrants.items():
        orders = None
        if under.rules.goal != "clicks":
            half_life_s = under.rules.half_life_ms / 1000
            orders = LogOrders(evidence, plan.walkers, plan.runs, half_life_s, seed)
        if contexts and _uses_features(who.policy, under):
            campaigns = pacing.campaigns if pacing else ()
            walked = walk_by_features(
                under, evidence, contexts, plan, times_s, campaigns, seed, orders
            )
        else:
            learner = _learner(who.policy, under, evidence, plan.walkers, times_s, pacing, orders)
            walked = walk(learner, evidence, plan, click_rates, ads.rate, seed)
        estimates[who] = _unsupported(evidence, walked) or _estimate(evidence, walked, best)
    pooled = contexts.pooled if contexts else ()
    return LogResult(log.description, evidence, plan, scenario, estimates, pooled, pacing)


def curve_rounds(rounds: int) -> list[int]:
    return sorted({-(-rounds * point // _CURVE_POINTS) for point in range(1, _CURVE_POINTS + 1)})


def _uses_features(policy: Policy, scenario: Scenario) -> bool:
    return policy == "adaptive" and bool(scenario.rules.features)


def _learner(
    policy: Policy,
    scenario: Scenario,
    evidence: Evidence,
    walkers: int,
    times_s: FloatArray | None,
    pacing: Pacing | None,
    orders: LogOrders | None,
) -> LogLearner:
    pasts = None
    if policy == "adaptive" and pacing and pacing.campaigns and times_s is not None:
        pasts = Pasts(evidence, times_s, walkers, pacing, scenario.rules.half_life_ms / 1000)
    return LogLearner(policy, scenario, evidence.names, walkers, times_s, pasts, orders)


def _hopeless(evidence: Evidence) -> str | None:
    if evidence.campaigns:
        lack = f"the usable impressions have no {evidence.goal}"
        return None if evidence.earned.any() else lack
    name, flaw = next(iter(evidence.left_out.items()))
    return flaw if len(evidence.left_out) == 1 else f"no campaign is usable: in {name!r}, {flaw}"


def _unsupported(evidence: Evidence, walked: Walk) -> str | None:
    weights, sizes = walked.weights, evidence.impressions
    effective = self_normalised(weights, evidence.clicked).effective[0]
    if effective < LEAST_EFFECTIVE:
        return (
            f"the log agrees with the policy too seldom: the effective sample size is "
            f"{int(effective)}, and {LEAST_EFFECTIVE} is the least for an estimate"
        )
    # Weights average 1 only if the log might always have shown what the policy would.
    mean = np.bincount(evidence.campaign, weights) / sizes
    variance = np.maximum(np.bincount(evidence.campaign, weights**2) / sizes - mean**2, 0)
    error = np.sqrt(variance / sizes)
    astray = np.maximum(np.abs(mean - 1) - 3 * error, 0) * sizes
    if evidence.method == "snips" and astray.sum() > _MOST_MISSING_WEIGHT * sizes.sum():
        worst = int(astray.argmax())
        where = f" in {evidence.campaigns[worst]!r}" if len(sizes) > 1 else ""
        return (
            f"the weights{where} average {mean[worst]:.2f} instead of 1: the propensities are "
            "wrong, or the policy would show ads at times when the log never did"
        )
    return None


def _estimate(evidence: Evidence, walked: Walk, best: Range) -> Estimate:
    rounds, weights, earned = len(evidence.clicked), walked.weights, evidence.earned
    # The runs share one log, so they cannot show what other visitors would have taught the policy.
    luck = walked.earned.var(axis=0, ddof=1)
    overall = self_normalised(weights, earned)
    [rate] = _ranges(overall, luck.sum() / rounds**2)
    apart = self_normalised(weights, earned, evidence.campaign)
    ranges = _ranges(apart, luck / evidence.impressions**2)
    total = rate.times(rounds)
    gaps = best.value - total.value, best.low - total.high, best.high - total.low
    so_far = np.cumsum(weights * earned)[np.array(curve_rounds(rounds)) - 1]
    return Estimate(
        rate=rate,
        regret=Range(*(max(gap, 0.0) for gap in gaps)),
        effective=float(overall.effective[0]),
        learned_from=float(walked.kept),
        campaigns=[
            one if size >= LEAST_EFFECTIVE else None
            for one, size in zip(ranges, apart.effective, strict=True)
        ],
        curve=so_far / weights.mean(),
    )


def _ranges(rates: Rates, luck: FloatArray | float) -> list[Range]:
    """Add the variance of learning, at a correlation of a half: a lucky click sways both."""
    columns = rates.rate, *rates.interval(luck + np.sqrt(luck * rates.variance))
    return [Range(*row) for row in np.transpose(columns).tolist()]


def _best_earnings(evidence: Evidence, ads: Rates) -> Range:
    """Estimate the earnings of always showing each campaign's best ad.

    The ad with the highest rate in a log owes some of it to luck, so each half of the log picks
    a leader for the other half to measure. The bounds hold for all of a campaign's ads at once,
    and so for whichever is truly best.
    """
    z = [NormalDist().inv_cdf(1 - 0.025 / count) for count in evidence.ad_counts.tolist()]
    bounds = ads.interval(z=np.repeat(z, evidence.ad_counts))
    floor, ceiling = (np.maximum.reduceat(bound, evidence.first_pairs) for bound in bounds)
    one, other = (
        self_normalised(half / evidence.propensity, evidence.earned, evidence.pair)
        for half in (evidence.turn % 2, 1 - evidence.turn % 2)
    )
    leader = (_leaders_rate(evidence, one, other) + _leaders_rate(evidence, other, one)) / 2
    total, low, high = (float(rates @ evidence.impressions) for rates in (leader, floor, ceiling))
    return Range(min(max(total, low), high), low, high)


def _leaders_rate(evidence: Evidence, picks: Rates, measures: Rates) -> FloatArray:
    """The leader has the highest lower bound among the ads that both halves showed."""
    starts = evidence.first_pairs
    score = np.where(measures.effective > 0, picks.interval()[0], -1)
    leads = score == np.repeat(np.maximum.reduceat(score, starts), evidence.ad_counts)
    rates: FloatArray = np.add.reduceat(measures.rate * leads, starts)
    return rates / np.add.reduceat(leads.astype(float), starts)
