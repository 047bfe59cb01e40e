"""`evaluate` under a goal other than clicks."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks.value import baseline_chances
from consumer.campaigns import Rules
from consumer.ledger.orders import UNITS
from producer_sim.cli import cli
from producer_sim.evaluate.logs import evaluate_log
from producer_sim.evaluate.scenario import Scenario
from producer_sim.evaluate.till import Purchases
from tests.evaluate.test_logs import log_of

ROWS = 30_000
# By ad: clicks for each impression, orders for each click, and the mean order.
RATES, ORDERS, MEANS = np.array([[0.3, 0.1, 0.2], [0.2, 0.3, 0.1], [10, 100, 20]])


def evaluate(*arguments, code=0):
    result = CliRunner().invoke(cli, ["evaluate", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.output


def write_log(path, *, by_device=False, header="order_value"):
    """With `by_device`, only visitors on a phone buy from the second ad, and the rest the third."""
    rng = np.random.default_rng(0)
    ad, phone = rng.integers(3, size=ROWS), rng.random(ROWS) < 0.5
    clicked = rng.random(ROWS) < (0.2 if by_device else RATES[ad])
    buys = np.where(ad == np.where(phone, 1, 2), 0.5, 0.05) if by_device else ORDERS[ad]
    value = clicked * (rng.random(ROWS) < buys) * rng.lognormal(-0.125, 0.5, ROWS)
    value *= 50 if by_device else MEANS[ad]
    rows = zip(range(ROWS), ad, clicked, value, phone, strict=True)
    lines = (f"{1_790_000_000 + n},ad{a},{int(c)},{v:.2f},d{int(p)}" for n, a, c, v, p in rows)
    path.write_text("\n".join([f"ts,ad,clicked,{header},device", *lines]))
    return path


def rules_file(path, prices):
    ads = {ad: {"price": price} for ad, price in prices.items()}
    campaign = {"rules": {"policy": "thompson", "goal": "value"}, "ads": ads}
    path.write_text(json.dumps({"campaigns": {"home": campaign}}))
    return path


@pytest.mark.parametrize("policy", ["adaptive", "thompson"])
def test_the_goal_finds_the_ad_that_earns_13_times_more(policy):
    flags = "--policy", policy, "--runs", 8, "--delay", 24_000, "--json"
    found = evaluate("--world", "shop-gem", *flags)
    ours, plain = found["policies"][policy], found["without_rules"][policy]
    assert ours["value"] > 8 * plain["value"]
    assert ours["clicks"] < plain["clicks"]
    assert ours["value"] + ours["regret"] == pytest.approx(1_440_000 * 0.01 * 0.04 * 1300)


@pytest.mark.parametrize("goal", ["value", "conversions"])
def test_a_log_is_evaluated_in_the_goal(tmp_path, goal):
    flags = "--policy", "uniform", "--policy", "thompson", "--runs", 2, "--delay", 300, "--json"
    found = evaluate(write_log(tmp_path / "log.csv"), "--goal", goal, *flags)
    worth = RATES * ORDERS * (MEANS if goal == "value" else 1) * ROWS
    low, high = found["policies"]["uniform"][f"{goal}_interval"]
    assert low < worth.mean() < high < 1.3 * worth.mean()
    assert found["policies"]["thompson"][goal] == pytest.approx(worth.max(), rel=0.15)
    assert found["without_rules"]["thompson"][goal] == pytest.approx(worth[0], rel=0.2)


@pytest.mark.slow
def test_a_few_dozen_orders_give_no_more_value_than_they_are_worth():
    scenario, found = Scenario(Rules(goal="value")), []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        ad, clicked = rng.integers(4, size=3000), rng.random(3000) < 0.1
        value = clicked * (rng.random(3000) < 0.1) * rng.lognormal(-0.5, 1, 3000)
        log = log_of(ad, clicked, order_value=(value * UNITS).astype(np.int64))
        result = evaluate_log(
            log, policies=["uniform"], scenario=scenario, runs=30, delay=3000, seed=seed
        )
        rate = result.policies["uniform"].rate
        found.append([rate.value / value.mean(), rate.low < 0.01 < rate.high])
    of_logged, covered = np.mean(found, axis=0)
    print(f"{of_logged=} {covered=}")
    assert of_logged == pytest.approx(1, abs=0.02)
    assert covered >= 0.9


def test_features_choose_by_orders_in_a_log(tmp_path):
    log = write_log(tmp_path / "log.csv", by_device=True)
    flags = "--goal", "value", "--features", "device", "--half-life", "1d", "--delay", 1000
    found = evaluate(log, "--policy", "adaptive", "--runs", 1, *flags, "--json")
    best_single_ad = 0.2 * 0.275 * 50
    assert found["policies"]["adaptive"]["rate_interval"][0] > 1.2 * best_single_ad


def test_prices_count_on_totals_and_on_a_log_with_no_values(tmp_path):
    rules = rules_file(tmp_path / "rules.json", {"ad0": 1, "ad1": 9})
    totals = tmp_path / "totals.csv"
    totals.write_text("ad,impressions,clicks\nad0,1000,300\nad1,1000,100\n")
    found = evaluate(totals, "--rules", rules, "--delay", 50, "--json")
    assert found["policies"]["thompson"]["value"] == pytest.approx(2000 * 0.9, rel=0.05)
    log = write_log(tmp_path / "log.csv", header="other")
    text = evaluate(log, "--rules", rules, "--runs", 1, "--delay", 1000)
    assert "thompson + goal" in text
    assert "the clicks' prices alone" in text


@pytest.mark.parametrize("world", ["pair", "by-device"])
@pytest.mark.parametrize("goal", ["conversions", "value"])
def test_a_goal_that_cannot_be_measured_is_refused(world, goal):
    assert "has no orders" in evaluate("--world", world, "--goal", goal, code=2)


def test_the_baseline_is_thompson_sampling_times_the_mean_order():
    place, value = np.array([0, 0, 0, 1, 1]), np.array([10.0, 20, 60, 70, 30])
    impressions = np.array([3000.0, 2500, 1500])
    found = baseline_chances(impressions[None], Purchases(place, value, value, value))[0]
    draws = np.random.default_rng(0).beta([4, 3, 1], impressions - [2, 1, -1], (100_000, 3))
    won = np.bincount((draws * [30, 50, 38]).argmax(axis=1)) / 100_000
    assert found == pytest.approx(won, abs=0.005)
