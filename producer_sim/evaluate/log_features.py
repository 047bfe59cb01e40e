"""Walks `adaptive` through a log by its visitors' features, one campaign at a time."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from consumer.policies import FloatArray, Odds, factors
from consumer.policies.contest import Indices
from consumer.policies.fading import faded_priors, remaining
from producer_sim.evaluate.evidence import Evidence
from producer_sim.evaluate.log_contexts import Contexts
from producer_sim.evaluate.log_walk import Schedule, Walk, sampled, slices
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
        self.rules = scenario.rules_for("adaptive")
        self.priors = scenario.own_priors(evidence.names[first : first + self.ads])
        self.values = contexts.values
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

    def __init__(self, campaign: _Campaign) -> None:
        self._campaign = campaign
        self._rows, self._clicked = np.zeros(0, np.intp), np.zeros(0, bool)
        self._model: factors.Factors | None = None

    def learn(self, rows: Indices, clicked: NDArray[np.bool_]) -> None:
        """They change no choice until the next `refit`."""
        self._rows, self._clicked = np.append(self._rows, rows), np.append(self._clicked, clicked)

    def refit(self, now_s: float) -> None:
        campaign, rules, weights = self._campaign, self._campaign.rules, np.ones(len(self._rows))
        if rules.half_life:
            weights = remaining(now_s - campaign.times_s[self._rows], rules.half_life_ms / 1000)
        cells = campaign.cells(self._rows, weights, weights * self._clicked)
        shown, clicked = (
            np.bincount(cells.ads, each, campaign.ads).astype(float) for each in cells[2:]
        )
        priors = campaign.priors and faded_priors(campaign.priors, now_s, rules)
        self._odds = Odds(rules, shown, clicked, priors)
        self._model = factors.fit(cells, campaign.ads, self._model, self._odds.given_priors)

    def chances(self, values: Indices, context: Indices, rng: np.random.Generator) -> FloatArray:
        """Return each [visitor, ad]'s probability, or else 1 for an ad drawn with them."""
        assert self._model
        ads, holdout = np.arange(self._campaign.ads), self._campaign.rules.holdout
        alpha, beta = self._model.draws(values)
        affordable = max(FIT_COST / len(ads), len(context) / _DRAWS_IN_AN_INTEGRAL)
        if len(values) > affordable and self._odds.is_bare_contest:
            winners = rng.beta(alpha[context, :-1], beta[context, :-1]).argmax(axis=1)
            return np.where(winners[:, None] == ads, 1.0, 0.0)
        served = self._odds.among_each((alpha, beta), ads)
        shares: FloatArray = served * (1 - holdout) + self._odds.held_out(ads) * holdout
        return shares[context]


def walk_by_features(
    scenario: Scenario,
    evidence: Evidence,
    contexts: Contexts,
    plan: Schedule,
    times_s: FloatArray | None,
    seed: int,
) -> Walk:
    rng, weights, learned = np.random.default_rng(seed), np.zeros(len(evidence.ad)), 0
    earned = np.zeros((plan.walkers, len(evidence.campaigns)))
    by_campaign = np.split(evidence.campaign.argsort(stable=True), evidence.impressions.cumsum())
    for index, rows in enumerate(by_campaign[:-1]):
        campaign = _Campaign(evidence, contexts, rows, scenario, times_s)
        runs = [_Run(campaign) for _ in range(plan.walkers)]
        # Rehearsals draw their clicks at the rates that the whole log suggests for each context.
        clicks = evidence.clicked[rows].astype(float)
        whole = campaign.cells(np.arange(len(rows)), np.ones(len(rows)), clicks)
        world = factors.fit(whole, campaign.ads)
        for part in _parts(campaign, plan.step[rows], runs):
            seen, context = np.unique(campaign.context[part], return_inverse=True)
            values, logged = contexts.values[seen].astype(np.intp), campaign.ad[part]
            alpha, beta = world.beliefs(values)
            rates = (alpha / (alpha + beta))[context, :-1]
            chances = np.array([run.chances(values, context, rng) for run in runs])
            earned[:, index] += (chances * rates).sum(axis=(1, 2))
            visitors = np.arange(len(part))
            sample = sampled(
                evidence,
                plan,
                rows[part],
                chances[:, visitors, logged],
                rates[visitors, logged],
                rng,
            )
            weights[rows[part]] = sample.weights
            learned += int(np.count_nonzero(sample.run < plan.runs))
            for number, run in enumerate(runs):
                own = sample.run == number
                run.learn(part[sample.place[own]], sample.clicked[own])
    return Walk(weights, learned / plan.runs, earned[plan.runs :])


def _parts(campaign: _Campaign, step: Indices, runs: list[_Run]) -> Iterator[Indices]:
    """Yield the campaign's impressions in parts that fit in memory, refitting before each batch."""
    size = max(1, _CELLS_AT_ONCE // (campaign.ads * len(runs)))
    for batch in np.split(np.arange(len(step)), np.flatnonzero(np.diff(step)) + 1):
        for run in runs:
            run.refit(campaign.times_s[batch[0]])
        yield from (batch[part] for part in slices(len(batch), size))
