"""The level of a winner and the cost of stopping, under traffic that the policies chose.

`pytest -s` prints the figures of docs/report.md.
"""

from functools import cache

import numpy as np
import pytest
from msgspec.structs import astuple

from consumer.campaigns import POLICIES, Rules
from consumer.policies import chance_of_best
from consumer.policies.allocator import every_ad
from consumer.policies.contest import posterior
from consumer.policies.holdout import LEVEL
from consumer.report.answer import gain
from consumer.report.checks import SideBySide
from consumer.report.series import HOUR_S, Series
from consumer.report.verdict import TOLERATED_LOSS, beats_all, verdict_on
from producer_sim.evaluate.history import History
from producer_sim.evaluate.learner import Learner
from producer_sim.evaluate.scenario import Scenario
from tests.report.campaigns import Site

RUNS, HOURS, HOURS_A_LOOK, VISITS_A_BATCH, BATCHES = 200, 168, 3, 500, 2
FIVE = 0.02 * np.random.default_rng(1).lognormal(0, 0.3, (RUNS, 5))

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _fit_at_every_look(monkeypatch):
    monkeypatch.setattr("producer_sim.evaluate.history._STEPS_A_FIT", 1)


class Week:
    """Many runs at once. `swing` is the size of a daily cycle in the log of the rates."""

    def __init__(self, policy, rates, swing=0.0, **rules):
        random, visits = np.random.default_rng(14), VISITS_A_BATCH * BATCHES
        totals, scenario = (
            np.zeros((2, *rates.shape)),
            Scenario(Rules(**rules), pace=visits / HOUR_S),
        )
        learner = Learner(policy, scenario, None, *totals, rounds=4 * visits * HOURS)
        past = History(*totals, HOURS_A_LOOK * HOUR_S, 0)
        self.counts = np.zeros((2, *rates.shape, HOURS), int)
        self.beliefs = {}
        """By the hours that have passed: the Betas that a report would judge by."""
        for batch in range(HOURS * BATCHES):
            shares = learner.allocator(batch * VISITS_A_BATCH).shares(every_ad(rates.shape))
            shown = random.multinomial(VISITS_A_BATCH, shares)
            level = np.exp(swing * np.sin(batch / BATCHES * np.pi / 12))
            new = shown, random.binomial(shown, rates * level)
            totals += new
            self.counts[..., batch // BATCHES] += new
            if (hours := (batch + 1) / BATCHES) % HOURS_A_LOOK == 0:
                evidence = past.evidence(hours * HOUR_S)[:2]
                self.beliefs[int(hours)] = posterior("adaptive", *evidence)

    def winners(self):
        """The first ad of each run to pass a winner's two tests, or -1."""
        named = np.full(RUNS, -1)
        for hours, (alpha, beta) in self.beliefs.items():
            for run in np.flatnonzero(named < 0):
                leader = (alpha[run] / beta[run]).argmax()
                if beats_all(alpha[run], beta[run]) and self._confirms(run, hours, leader):
                    named[run] = leader
        return named

    def findings(self, run, every_hours):
        """Yield what the report itself finds, from the counts as the ledger would hold them."""
        site = Site([f"ad {number}" for number in range(self.counts.shape[2])], 7)
        for hours in range(0, HOURS, every_hours):
            yield site.add(*self.counts[:, run, :, hours : hours + every_hours], HOUR_S).findings()

    def _confirms(self, run, hours, leader):
        starts_s, ones = np.arange(hours) * HOUR_S, np.ones(self.counts.shape[2])
        series = Series(starts_s, starts_s + HOUR_S, *self.counts[:, run, :, :hours], 1)
        rivals = np.delete(np.arange(len(ones)), leader)
        return SideBySide(series, leader, rivals, ones * np.nan, ones).confirms_leader


@cache
def equal_ads(policy):
    return Week(policy, np.full((RUNS, 2), 0.02), swing=0.5)


@cache
def five_ads():
    return Week("adaptive", FIVE)


@pytest.mark.parametrize("policy", POLICIES)
def test_equal_ads_seldom_have_a_winner_however_often_one_looks(policy):
    week = equal_ads(policy)
    named = (week.winners() >= 0).sum()
    chances = [chance_of_best(*each) for each in week.beliefs.values()]
    by_chance = (np.max(chances, axis=(0, 2)) >= 1 - LEVEL).sum()
    print(f"{policy}: {named} winners, and {by_chance} by the chance of being best alone")
    assert named <= LEVEL * RUNS < by_chance


def test_the_whole_report_takes_no_luck_for_a_winner_or_a_gain():
    found = [list(equal_ads("adaptive").findings(run, HOURS // 2)) for run in range(RUNS)]
    named = sum(any(each.has_winner for each in looks) for looks in found)
    gained = sum(any(gain(each).tone == "good" for each in looks) for looks in found)
    print(f"equal ads: {named} winners and {gained} gains")
    assert max(named, gained) <= LEVEL * RUNS


@pytest.mark.parametrize(("holdout", "least"), [(0, 1), (0.1, 190)])
def test_a_better_ad_is_named(holdout, least):
    named = Week("adaptive", np.tile([0.02, 0.03], (RUNS, 1)), holdout=holdout).winners()
    print(f"holdout {holdout}: the better ad is named in {(named == 1).sum()}")
    assert (named == 0).sum() == 0
    assert (named == 1).sum() >= least


def test_stopping_when_it_is_first_safe_loses_less_than_is_tolerated():
    lost = np.full(RUNS, np.nan)
    for alpha, beta in map(five_ads().beliefs.get, range(24, HOURS + 1, 24)):
        for run in np.flatnonzero(np.isnan(lost)):
            if (verdict := verdict_on(alpha[run], beta[run])).loss < TOLERATED_LOSS:
                lost[run] = FIVE[run].max() / FIVE[run, verdict.leader] - 1
    print(f"five ads: {np.isfinite(lost).sum()} stop, and lose {np.nanmean(lost):.2%}")
    assert np.isfinite(lost).sum() > RUNS / 2
    assert np.nanmean(lost) < TOLERATED_LOSS


def test_the_estimated_gain_is_seldom_too_high():
    week = five_ads()
    truth = np.vecdot(week.counts[0].sum(axis=2), FIVE - FIVE.mean(axis=1, keepdims=True))
    found = [astuple(next(week.findings(run, HOURS)).estimated_gain) for run in range(RUNS)]
    estimates, low, high = np.array(found).T
    over, under = (truth < low).sum(), (truth > high).sum()
    print(f"five ads: gain {truth.mean():.0f}, estimate {estimates.mean():.0f}", end=", ")
    print(f"range too high in {over} and too low in {under}")
    assert over <= LEVEL * RUNS
    assert 0.5 < estimates.mean() / truth.mean() < 1.1


def test_equal_ads_seldom_seem_to_suit_different_visitors():
    rates, runs, claims = [[0.04, 0.04], [0.01, 0.01], [0.02, 0.02]], 40, 0
    for seed in range(runs):
        site = Site(["a", "b"], 5, ("phone", "desktop", "tablet"), seed, policy="adaptive")
        found = site.play(rates, 3000, 5).findings()
        claims += bool(found.has_winner or found.divided_by or gain(found).tone == "good")
    assert claims <= LEVEL * runs


@pytest.mark.parametrize("seed", range(12))
def test_the_expected_loss_is_that_of_random_draws(seed):
    random = np.random.default_rng(seed)
    ads, rate = random.choice([2, 3, 30]), random.choice([0.0005, 0.02, 0.5])
    alpha = np.exp(random.uniform(-0.7, random.choice([3, 7, 14]), ads))
    beta = alpha * (1 - rate) / rate * random.lognormal(0, 0.1, ads)
    draws, verdict = random.beta(alpha, beta, (40_000, ads)), verdict_on(alpha, beta)
    lost = (draws.max(axis=1) - draws[:, verdict.leader]) / (alpha / (alpha + beta)).max()
    assert verdict.loss == pytest.approx(lost.mean(), abs=2e-4 + 4 * lost.std() / 200)
