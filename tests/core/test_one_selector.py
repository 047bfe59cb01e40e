"""For the same counts and rules, `evaluate`, `stats`, the metrics and a worker agree."""

import time
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from consumer.campaigns import Ad, Campaign, Prior, Rules
from consumer.client import Client
from consumer.metrics.catalogue import TRAFFIC_SHARE
from consumer.policies.allocator import every_ad
from producer_sim.cli import cli
from producer_sim.evaluate.learner import Learner
from producer_sim.evaluate.log_learner import LogLearner
from producer_sim.evaluate.scenario import Scenario
from tests.core.past import show
from tests.core.scraping import series_of, stored

ADS = ["leader", "second", "poor", "new"]
IMPRESSIONS, CLICKS = np.array([[400, 300, 200, 6], [60, 39, 6, 1]])
AGE_S = 3600
"""Of the impressions. The ads' own priors are twice as old."""
OWN = {"second": Prior(120, 480), "new": Prior(1, 30)}
DRAWS = 4000

CASES = {
    "floor": Scenario(Rules(floor=0.15)),
    "unproven cap": Scenario(Rules(unproven_cap=0.1)),
    "prior": Scenario(Rules(prior=Prior(2, 98))),
    "own priors": Scenario(priors=OWN),
    "half-life": Scenario(Rules(half_life="20m")),
    "fading priors": Scenario(Rules(half_life="20m"), OWN),
    "holdout": Scenario(Rules(holdout=0.5)),
    "ucb": Scenario(Rules("ucb", floor=0.1, unproven_cap=0.3, holdout=0.2)),
    "uniform": Scenario(Rules("uniform", unproven_cap=0.05, holdout=0.2)),
    "all": Scenario(Rules("adaptive", Prior(2, 20), "90m", 0.05, 0.2, 0.1), OWN),
}


def store(counting, name, scenario):
    campaign = Campaign(scenario.rules, {ad: Ad(prior=scenario.priors.get(ad)) for ad in ADS})
    since_s = dict.fromkeys(scenario.priors, int(time.time()) - 2 * AGE_S)
    counting.store.catalog.change(
        name, lambda record: replace(record, listed=campaign, priors_since_s=since_s), "test"
    )
    for ad, impressions, clicks in zip(ADS, IMPRESSIONS, CLICKS, strict=True):
        show(counting, ad, impressions, clicks, time.time() - AGE_S, name)


def played_allocator(scenario, runs):
    """After one batch whose middle is `AGE_S` ago."""
    scenario = Scenario(scenario.rules, scenario.priors, "home", pace=1)
    counts = (np.tile(column * 1.0, (runs, 1)) for column in (IMPRESSIONS, CLICKS))
    priors = scenario.own_priors(("home", ad) for ad in ADS)
    return Learner(scenario.rules.policy, scenario, priors, *counts).allocator(2 * AGE_S)


def walked_shares(scenario):
    """After a batch of a log that has all the impressions, `AGE_S` before the next."""
    ad = np.arange(4).repeat(IMPRESSIONS)
    clicked = np.concatenate([np.arange(n) < c for n, c in zip(IMPRESSIONS, CLICKS, strict=True)])
    rows, zeros, pairs = np.arange(len(ad)), np.zeros_like(ad), np.arange(4)[None]
    times_s = np.append(np.full(len(ad), AGE_S), 2.0 * AGE_S)
    scenario, names = Scenario(scenario.rules, scenario.priors, "home"), [("home", a) for a in ADS]
    learner = LogLearner(scenario.rules.policy, scenario, names, 1, times_s)
    learner.allocator(pairs, rows, zeros)
    learner.learn(zeros, ad, rows, clicked)
    return (
        learner.allocator(pairs, np.array([len(ad)]), zeros[:1]).shares(every_ad((1, 1, 4))).ravel()
    )


def stats_shares(adlever, name):
    shares = {each["ad"]: each["share"] for each in adlever.json("stats", name)["ads"]}
    return np.array([shares[ad] for ad in ADS])


def assert_drawn_with(shares, times):
    allowed = 4.5 * np.sqrt(shares * (1 - shares) / DRAWS) + 0.002
    assert (np.abs(times / DRAWS - shares) <= allowed).all(), (times / DRAWS, shares)


@pytest.mark.parametrize("case", CASES)
def test_evaluate_plays_with_the_shares_of_stats_and_the_metrics(counting, adlever, case):
    scenario = CASES[case]
    store(counting, "home", scenario)
    store(counting, "plain", Scenario(Rules(scenario.rules.policy)))
    shares = stats_shares(adlever, "home")
    assert np.abs(shares - stats_shares(adlever, "plain")).max() > 0.05

    gauges = series_of(TRAFFIC_SHARE, stored(counting.store))
    assert [gauges["home", ad] for ad in ADS] == pytest.approx(shares, abs=0.001)

    # Stored counts age from the middle of their minute.
    expected = pytest.approx(shares, abs=0.005 if scenario.rules.half_life else 0.001)
    assert played_allocator(scenario, 2).shares(every_ad((2, 4)))[1] == expected
    assert walked_shares(scenario) == expected
    winners = played_allocator(scenario, DRAWS).winners(np.random.default_rng(0))
    assert_drawn_with(shares, np.bincount(winners, minlength=4))


def test_a_worker_selects_with_those_shares(counting, adlever, start_worker):
    for name, scenario in CASES.items():
        store(counting, name, scenario)
    start_worker(counting.env, role="serve")
    with Client(counting.settings) as client:
        for name in CASES:
            shares = stats_shares(adlever, name)
            times = Counter(client.select(name).ad for _ in range(DRAWS))
            assert_drawn_with(shares, np.array([times[ad] for ad in ADS]))


@pytest.mark.parametrize(
    "flag",
    [
        "--floor=2",
        "--floor=nan",
        "--unproven-cap=-1",
        "--prior=0,1",
        "--half-life=soon",
        "--half-life=5ms",
        "--holdout=1",
        "--holdout=0.0005",
    ],
)
def test_evaluate_refuses_a_rule_as_campaigns_set_does(adlever, flag):
    expected = adlever("campaigns", "set", "home", flag, code=2).stderr.splitlines()[-1]
    refused = CliRunner().invoke(cli, ["evaluate", "--world", "pair", flag])
    assert (refused.exit_code, refused.stderr.splitlines()[-1]) == (2, expected)
