import numpy as np
import pytest

from consumer.campaigns import Prior, Rules
from producer_sim.evaluate.feature_play import FeatureLearner, run_of
from producer_sim.evaluate.plan import Plan
from producer_sim.evaluate.scenario import PLAIN, Scenario
from producer_sim.feature_worlds import FEATURE_WORLDS
from tests.evaluate.test_compare import result, run

SHORT = ("--runs", 1, "--rounds", 3000)


@pytest.mark.parametrize("world", FEATURE_WORLDS)
@pytest.mark.parametrize("rounds", [1, 1200])
def test_every_world_plays_with_its_features(world, rounds, tmp_path):
    found = result("--world", world, "--runs", 2, "--rounds", rounds, "--report", tmp_path / "r")
    assert found["rules"]["features"] == ["device", "country", "source"]
    assert list(found["policies"]) == ["thompson", "ucb", "uniform", "adaptive"]
    assert all(0 <= row["regret"] <= rounds for row in found["policies"].values())


def test_only_adaptive_has_a_row_with_features():
    rows = run("--world", "by-device", *SHORT).stdout.split("\n\n")[-1]
    assert rows.count("+ features") == rows.count("adaptive + features") == 1
    assert "Rules: features device,country,source." in rows


def test_features_chooses_some_or_none():
    some = result("--world", "by-two", "--features", "country", *SHORT)
    none = result("--world", "by-two", "--features", "none", *SHORT)
    assert some["rules"]["features"] == ["country"]
    assert "rules" not in none
    assert none["policies"] == some["without_rules"] != some["policies"]


def test_a_feature_that_the_world_lacks_is_refused():
    refused = run("--world", "by-two", "--features", "device,age")
    assert refused.exit_code == 2
    assert "no feature 'age'; choose from device, country, source" in refused.stderr


def test_a_world_without_features_says_that_it_leaves_them_out():
    shown = run("--world", "pair", "--features", "device", *SHORT)
    assert "Features are left out, as the world pair has none" in shown.stderr
    assert "+" not in shown.stdout


@pytest.mark.parametrize(
    ("world", "deciding"),
    [("same-taste", []), ("by-device", [0]), ("by-two", [0, 1]), ("by-pair", [0, 1])],
)
def test_only_the_features_named_change_how_ads_compare(world, deciding):
    audience, batches, _ = run_of(FEATURE_WORLDS[world], Plan(1200, 1, 500, 0), 0)
    against_first = np.log(audience.rates / audience.rates[:, :1]).reshape(3, 12, 5, 10)
    assert [axis for axis in range(3) if np.ptp(against_first, axis=axis).max() > 1e-9] == deciding
    assert [batch.sum() for batch in batches] == [500, 500, 200]


def shares(scenario=PLAIN, priors=None, policy="adaptive", visitors=20_000):
    """By [context, ad], after each of two contexts has clearly preferred its own ad of three."""
    learner = FeatureLearner(policy, scenario, priors, np.array([[0], [1]]), 3)
    clicked, contexts = np.array([[400, 100, 100], [100, 400, 100]]), np.arange(2)
    learner.learn(contexts, np.full((2, 3), 4000), clicked)
    return learner.choose(contexts, np.full(2, visitors), np.random.default_rng(0)) / visitors


@pytest.mark.parametrize("visitors", [20, 20_000])
def test_adaptive_gives_each_context_its_own_ad(visitors):
    assert shares(visitors=visitors) == pytest.approx(np.eye(2, 3), abs=0.01)


def test_thompson_treats_all_contexts_alike():
    assert shares(policy="thompson") == pytest.approx(np.tile([0.5, 0.5, 0], (2, 1)), abs=0.02)


def test_the_floor_and_the_holdout_apply_within_each_context():
    found = shares(Scenario(Rules(floor=0.1, holdout=0.3)))
    assert found == pytest.approx(0.17 + 0.49 * np.eye(2, 3), abs=0.02)


def test_a_strong_prior_outweighs_an_ads_counts():
    scenario = Scenario(priors={"c": Prior(900_000, 100_000)}, campaign="home")
    priors = scenario.own_priors(("home", ad) for ad in "abc")
    assert shares(scenario, priors)[:, 2].min() > 0.9


def test_a_half_life_fades_what_each_context_showed():
    assert shares(Scenario(Rules(half_life="10m"), pace=1)).max() < 0.5
