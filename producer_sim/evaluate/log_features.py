"""Walks `adaptive` through a log by its visitors' features, one campaign at a time."""

from collections.abc import Container, Iterator

import numpy as np
from numpy.typing import NDArray

from consumer.policies import Allocator, FloatArray, factors
from consumer.policies.contest import Indices
from consumer.policies.factors_worth import ByContext
from consumer.policies.fading import faded_priors, remaining
from consumer.policies.timeline import period_starts_s
from consumer.policies.worth import Earnings
from producer_sim.evaluate.evidence import Evidence
from producer_sim.evaluate.log_contexts import Contexts
from producer_sim.evaluate.log_orders import LogOrders
from producer_sim.evaluate.log_past import Past, Weighed
from producer_sim.evaluate.log_schedule import Schedule
from producer_sim.evaluate.log_walk import Walk, sampled, slices
from producer_sim.evaluate.scenario import Scenario

FIT_COST = 4000
"""A fit of the model takes about as long as working out this many probabilities."""
# An integral for each context gives steadier weights than a draw for each visitor. It is used
# while it costs no more than a fit, or than those draws.
_DRAWS_IN_AN_INTEGRAL = 15
_CELLS_AT_ONCE = 1 << 20


class _Campaign:
    """One campaign's impressions, numbered from 0, and the rules that they are played under."""

    def __init__(
        self,
        evidence: Evidence,
        contexts: Contexts,
        rows: Indices,
        scenario: Scenario,
        times_s: FloatArray | None,
    ) -> None:
        index = evidence.campaign[rows[0]]
        first, self.ads = int(evidence.first_pairs[index]), int(evidence.ad_counts[index])
        self.rows, self.pairs = rows, first + np.arange(self.ads)
        self.rules = scenario.rules_for("adaptive")
        self.priors = scenario.own_priors(evidence.names[first : first + self.ads])
        self.values, self.clicked = contexts.values, evidence.clicked[rows]
        self.context, self.ad = contexts.of_row[rows], evidence.ad[rows].astype(np.intp)
        self.times_s = np.zeros(len(rows)) if times_s is None else times_s[rows]

    def cells(self, rows: Indices, impressions: FloatArray, clicks: FloatArray) -> factors.Cells:
        """Add up what each of these impressions, and its click, weighs."""
        keys, cell = np.unique(self.context[rows] * self.ads + self.ad[rows], return_inverse=True)
        contexts, ads = np.divmod(keys, self.ads)
        sums = (np.bincount(cell, each, len(keys)).astype(float) for each in (impressions, clicks))
        return factors.Cells(self.values[contexts].astype(np.intp), ads, *sums)


class _Run:
    """The impressions that one run has kept, and the choices that a worker would make from them."""

    def __init__(self, campaign: _Campaign, number: int) -> None:
        self._campaign, self._number = campaign, number
        self._rows = np.zeros(0, np.intp)
        self._clicked, self._ordered = np.zeros((2, 0), bool)
        self._model: factors.Factors | None = None
        self._worth: ByContext | None = None

    def learn(self, rows: Indices, clicked: NDArray[np.bool_], ordered: NDArray[np.bool_]) -> None:
        """They change no choice until the next `refit`."""
        self._rows, self._clicked = np.append(self._rows, rows), np.append(self._clicked, clicked)
        self._ordered = np.append(self._ordered, ordered)

    def refit(self, now_s: float, weighed: Weighed | None, earnings: Earnings | None) -> None:
        campaign, rules = self._campaign, self._campaign.rules
        cells = campaign.cells(self._rows, *self._weights(now_s, weighed))
        shown, clicked = (
            np.bincount(cells.ads, each, campaign.ads).astype(float) for each in cells[2:]
        )
        priors = campaign.priors and faded_priors(campaign.priors, now_s, rules)
        timing = weighed.timing(self._number) if weighed else None
        self._allocator = allocator = Allocator(
            rules, shown, clicked, priors, timing=timing, earnings=earnings
        )
        self._model = factors.fit(
            cells, campaign.ads, self._model, allocator.given_priors, allocator.timing
        )
        orders = None
        if allocator.per_click and self._ordered.any():
            left, _ = self._weights(now_s, None)
            trials = left * self._clicked * allocator.per_click.trials
            orders = campaign.cells(self._rows, trials, left * self._ordered)
        self._worth = ByContext(self._model, allocator.per_click, orders, self._worth)

    def chances(self, values: Indices, context: Indices, rng: np.random.Generator) -> FloatArray:
        """Return each [visitor, ad]'s probability, or else 1 for an ad drawn with them."""
        assert self._worth
        ads, holdout = np.arange(self._campaign.ads), self._campaign.rules.holdout
        alpha, beta = self._worth.draws(values)
        affordable = max(FIT_COST / len(ads), len(context) / _DRAWS_IN_AN_INTEGRAL)
        if len(values) > affordable and self._allocator.is_bare_contest:
            winners = rng.beta(alpha[context, :-1], beta[context, :-1]).argmax(axis=1)
            return np.where(winners[:, None] == ads, 1.0, 0.0)
        served = self._allocator.among_each((alpha, beta), ads)
        shares: FloatArray = served * (1 - holdout) + self._allocator.held_out(ads) * holdout
        return shares[context]

    def exposure(self, starts_s: NDArray[np.int64]) -> FloatArray:
        """Return impressions by [ad, period], each weighed by how much its visitor likes the ad.

        Otherwise an ad that comes to be shown to other visitors would seem to have changed.
        """
        campaign, ad = self._campaign, self._campaign.ad[self._rows]
        exposure = np.zeros((campaign.ads, len(starts_s)))
        if self._model and len(ad):
            seen, context = np.unique(campaign.context[self._rows], return_inverse=True)
            alpha, beta = self._model.beliefs(campaign.values[seen].astype(np.intp))
            rates = (alpha / (alpha + beta))[context, ad]
            usual = np.bincount(ad, rates)[ad] / np.bincount(ad)[ad]
            period = starts_s.searchsorted(campaign.times_s[self._rows], "right") - 1
            np.add.at(exposure, (ad, period), rates / usual)
        return exposure

    def _weights(self, now_s: float, weighed: Weighed | None) -> tuple[FloatArray, FloatArray]:
        """Return what each kept impression weighs, and what its click does."""
        campaign, times_s = self._campaign, self._campaign.times_s[self._rows]
        left = remaining(now_s - times_s, campaign.rules.half_life_ms / 1000 or np.inf)
        if not weighed:
            return left, left * self._clicked
        at = self._number, campaign.ad[self._rows], weighed.period_of(times_s)
        weights = weighed.weights
        return left * weights.impressions[at], left * weights.clicks[at] * self._clicked


class _Walkers:
    """A campaign's runs and rehearsals, in step."""

    def __init__(
        self,
        campaign: _Campaign,
        count: int,
        orders: LogOrders | None,
        times_s: FloatArray | None,
        *,
        timed: bool,
    ) -> None:
        self._campaign, self._orders, self._times_s = campaign, orders, times_s
        self._runs = [_Run(campaign, number) for number in range(count)]
        half_life_s = campaign.rules.half_life_ms / 1000
        self._past = Past(count, campaign.ads, half_life_s) if timed else None
        rows, clicks = np.arange(len(campaign.ad)), campaign.clicked.astype(float)
        self._whole = factors.fit(campaign.cells(rows, np.ones(len(rows)), clicks), campaign.ads)

    def parts(self, step: Indices) -> Iterator[Indices]:
        """Yield the impressions in parts that fit in memory, refitting before each batch."""
        size = max(1, _CELLS_AT_ONCE // (self._campaign.ads * len(self._runs)))
        for batch in np.split(np.arange(len(step)), np.flatnonzero(np.diff(step)) + 1):
            now_s = self._campaign.times_s[batch[0]]
            weighed = self._weighed(now_s)
            earnings = self._orders.earnings(self._campaign.pairs, now_s) if self._orders else None
            for number, run in enumerate(self._runs):
                run.refit(now_s, weighed, earnings and earnings.of_run(number))
            yield from (batch[part] for part in slices(len(batch), size))

    def chances_and_rates(
        self, rows: Indices, rng: np.random.Generator
    ) -> tuple[FloatArray, FloatArray]:
        """Return chances by [walker, row, ad], and the whole log's rates by [row, ad]."""
        seen, context = np.unique(self._campaign.context[rows], return_inverse=True)
        values = self._campaign.values[seen].astype(np.intp)
        alpha, beta = self._whole.beliefs(values)
        chances = np.array([run.chances(values, context, rng) for run in self._runs])
        return chances, (alpha / (alpha + beta))[context, :-1]

    def learn(self, run: Indices, rows: Indices, clicked: NDArray[np.bool_]) -> None:
        if self._past:
            self._past.add(run, self._campaign.ad[rows], self._campaign.times_s[rows], clicked)
        ordered = np.zeros(len(rows), bool)
        if self._orders:
            ordered = self._orders.learn(run, self._campaign.rows[rows], clicked, self._times_s)
        for number, each in enumerate(self._runs):
            own = run == number
            each.learn(rows[own], clicked[own], ordered[own])

    def _weighed(self, now_s: float) -> Weighed | None:
        if not self._past:
            return None
        starts_s = period_starts_s(0, now_s)
        return self._past.weighed(now_s, np.array([run.exposure(starts_s) for run in self._runs]))


def _per_click(evidence: Evidence) -> FloatArray:
    """Return what a click on each pair earned of the goal in the log."""
    clicks, earned = (np.bincount(evidence.pair, e) for e in (evidence.clicked, evidence.earned))
    usual = earned.sum() / clicks.sum()
    return np.where(clicks > 0, earned / np.maximum(clicks, 1), usual)


def walk_by_features(
    scenario: Scenario,
    evidence: Evidence,
    contexts: Contexts,
    plan: Schedule,
    times_s: FloatArray | None,
    timed: Container[int],
    seed: int,
    orders: LogOrders | None = None,
) -> Walk:
    """The campaigns in `timed` weigh their past by time before each batch."""
    rng, weights, learned = np.random.default_rng(seed), np.zeros(len(evidence.ad)), 0
    earned = np.zeros((plan.players, len(evidence.campaigns)))
    shown, per_click = np.zeros(len(evidence.names)), _per_click(evidence)
    by_campaign = np.split(evidence.campaign.argsort(stable=True), evidence.impressions.cumsum())
    for index, rows in enumerate(by_campaign[:-1]):
        campaign = _Campaign(evidence, contexts, rows, scenario, times_s)
        walkers = _Walkers(campaign, plan.players, orders, times_s, timed=index in timed)
        for part in walkers.parts(plan.step[rows]):
            chances, rates = walkers.chances_and_rates(part, rng)
            earned[:, index] += (chances * rates * per_click[campaign.pairs]).sum(axis=(1, 2))
            shown[campaign.pairs] += chances[: plan.runs].mean(axis=0).sum(axis=0)
            logged = np.arange(len(part)), campaign.ad[part]
            sample = sampled(evidence, plan, rows[part], chances[:, *logged], rates[logged], rng)
            walkers.learn(sample.run, part[sample.place], sample.clicked)
            weights[rows[part]] = sample.weights
            learned += int(np.count_nonzero(sample.run < plan.runs))
    return Walk(weights, shown, learned / plan.runs, earned[plan.runs :])
