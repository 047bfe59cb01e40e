"""What each policy would have earned on the visitors of a log, where the log can tell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from consumer.campaigns import Policy
from consumer.policies import FloatArray
from producer_sim.evaluate import figures
from producer_sim.evaluate.evidence import Evidence, elapsed_s, gather, with_goal
from producer_sim.evaluate.log_contexts import Contexts, contexts_of
from producer_sim.evaluate.log_features import FIT_COST, walk_by_features
from producer_sim.evaluate.log_learner import LogLearner
from producer_sim.evaluate.log_orders import LogOrders
from producer_sim.evaluate.log_past import Pacing, Pasts, affordable_pacing
from producer_sim.evaluate.log_play import Played, play
from producer_sim.evaluate.log_schedule import Schedule, for_walks, for_worlds
from producer_sim.evaluate.log_walk import Gain, gain, walk
from producer_sim.evaluate.log_worlds import LogWorlds
from producer_sim.evaluate.scenario import PLAIN, Entrant, Scenario
from producer_sim.readers import Log
from producer_sim.report import Figure

FEWEST_IMPRESSIONS = 100
"""With fewer, an estimate would say more of the model than of the log."""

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
    regret: Figure
    """In the goal, against each campaign's best ad of the moment."""
    effective: float
    learned_from: float
    campaigns: list[Range | None]
    """The rate in each usable campaign, if that alone has enough to go on."""
    curve: FloatArray
    earned: FloatArray
    """Of the goal, by [world, play]."""
    more_variance: float
    """Of those earnings, beyond what the worlds show."""

    def lead_over(self, other: "Estimate") -> Figure:
        """Both played the same worlds, so this is surer than their own intervals suggest."""
        return _around(self.earned - other.earned, self.more_variance + other.more_variance)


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
    worlds: LogWorlds | None = None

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
    timed = bool(log.span_ms) and "adaptive" in policies
    times_s = elapsed_s(log, evidence, scenario.pace) if timed or scenario.rules.half_life else None
    plan = for_worlds(evidence, runs, delay)
    worlds = LogWorlds(evidence, plan.starts[plan.step], plan.runs, seed)
    setting = _Setting(evidence, worlds, times_s, timed, seed)
    estimates: dict[Entrant, Estimate | str] = {}
    plays: dict[Entrant, Played] = {}
    contexts = None
    for who, under in entrants.items():
        blind = under.with_features(())
        known = plays.get(Entrant(who.policy)) if blind.is_plain else None
        plays[who] = known or setting.play(who.policy, blind, plan)
        if who.policy == "adaptive" and under.rules.features:
            contexts, walks = (
                contexts_of(log, evidence.row),
                for_walks(evidence, runs, delay, FIT_COST),
            )
            gained, kept = setting.gain_from_features(under, contexts, walks)
            estimates[who] = replace(setting.estimate(plays[who], gained), learned_from=kept)
        else:
            estimates[who] = setting.estimate(plays[who])
    pooled, pacing = contexts.pooled if contexts else (), setting.pacing(plan)
    return LogResult(log.description, evidence, plan, scenario, estimates, pooled, pacing, worlds)


def curve_rounds(rounds: int) -> list[int]:
    return sorted({-(-rounds * point // _CURVE_POINTS) for point in range(1, _CURVE_POINTS + 1)})


def _hopeless(evidence: Evidence) -> str | None:
    if not evidence.campaigns:
        name, flaw = next(iter(evidence.left_out.items()))
        alone = len(evidence.left_out) == 1
        return flaw if alone else f"no campaign is usable: in {name!r}, {flaw}"
    if not evidence.earned.any():
        return f"the usable impressions have no {evidence.goal}"
    if (rounds := len(evidence.ad)) < FEWEST_IMPRESSIONS:
        return f"{rounds} impressions are usable, and an estimate needs {FEWEST_IMPRESSIONS}"
    return None


@dataclass(frozen=True)
class _Setting:
    """What all entrants share."""

    evidence: Evidence
    worlds: LogWorlds
    times_s: FloatArray | None
    timed: bool
    seed: int

    def pacing(self, plan: Schedule) -> Pacing | None:
        return affordable_pacing(self.evidence, plan.players) if self.timed else None

    def play(self, policy: Policy, scenario: Scenario, plan: Schedule) -> Played:
        orders = self._orders(scenario, plan)
        learner = self._learner(policy, scenario, plan, orders)
        return play(learner, orders, self.evidence, self.worlds, plan, self.seed)

    def gain_from_features(
        self, scenario: Scenario, contexts: Contexts, plan: Schedule
    ) -> tuple[Gain, float]:
        """Walk `adaptive` with them and without. Also return the impressions it learned from."""
        evidence, seed, pacing = self.evidence, self.seed, self.pacing(plan)
        rates = self.worlds.mean_click_rates()
        worth, plain = rates * self.worlds.orders.per_click, scenario.with_features(())
        learner = self._learner("adaptive", plain, plan, self._orders(plain, plan))
        blind = walk(learner, evidence, plan, rates.mean(axis=0), worth.mean(axis=0), seed)
        timed, orders = pacing.campaigns if pacing else (), self._orders(scenario, plan)
        seeing = walk_by_features(
            scenario, evidence, contexts, plan, self.times_s, timed, seed, orders
        )
        return gain(evidence, seeing, blind, worth), seeing.kept

    def estimate(self, played: Played, gained: Gain | None = None) -> Estimate:
        evidence, rounds = self.evidence, len(self.evidence.ad)
        value, variance, along = gained or (0.0, 0.0, 0.0)
        earned, more_variance = played.earned + value, float(np.sum(variance))
        totals, sizes = earned.sum(axis=-1), evidence.impressions
        [rate] = self._ranges(totals[..., None] / rounds, more_variance / rounds**2)
        ranges = self._ranges(earned / sizes, variance / sizes**2)
        error = played.shown**2 / np.maximum(self.worlds.sample_sizes, 1)
        return Estimate(
            rate=rate,
            regret=figures.within(_around(played.best[:, None] - totals, more_variance), 0),
            effective=float(rounds**2 / error.sum()),
            learned_from=rounds,
            campaigns=[
                one if size >= FEWEST_IMPRESSIONS else None
                for one, size in zip(ranges, sizes, strict=True)
            ],
            curve=np.cumsum(played.along + along).clip(0)[np.array(curve_rounds(rounds)) - 1],
            earned=totals,
            more_variance=more_variance,
        )

    def _ranges(self, rates: FloatArray, more_variance: FloatArray | float) -> list[Range]:
        value, margin = figures.over_worlds(rates, more_variance)
        # A gain that is mostly noise can leave too little for an interval on a log scale.
        low, high = figures.positive(value := value.clip(0), margin)
        columns = np.transpose([value, low, np.maximum(high, value + margin / 2)])
        most = np.inf if self.evidence.goal == "value" else 1
        return [Range(*row) for row in np.minimum(columns, most).tolist()]

    def _orders(self, scenario: Scenario, plan: Schedule) -> LogOrders | None:
        if scenario.rules.goal == "clicks":
            return None
        half_life_s = scenario.rules.half_life_ms / 1000
        return LogOrders(self.evidence, plan.players, plan.runs, half_life_s, self.seed)

    def _learner(
        self, policy: Policy, scenario: Scenario, plan: Schedule, orders: LogOrders | None
    ) -> LogLearner:
        evidence, times_s, pacing, pasts = self.evidence, self.times_s, self.pacing(plan), None
        if policy == "adaptive" and pacing and pacing.campaigns and times_s is not None:
            half_life_s = scenario.rules.half_life_ms / 1000
            pasts = Pasts(evidence, times_s, plan.players, pacing, half_life_s)
        return LogLearner(policy, scenario, evidence.names, plan.players, times_s, pasts, orders)


def _around(values: FloatArray, more_variance: float) -> Figure:
    value, margin = map(float, figures.over_worlds(values, more_variance))
    return Figure(value, value - margin, value + margin)
