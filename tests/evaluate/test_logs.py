import json

import numpy as np
import pytest
from click.testing import CliRunner

from producer_sim.cli import cli
from producer_sim.evaluate.logs import evaluate_log
from producer_sim.evaluate.play import play_world
from producer_sim.readers import Chunk, Counts, Log, ReadOptions, read
from producer_sim.worlds import World, fixed

RATES = np.array([0.05, 0.1, 0.2, 0.12])
EVEN, SKEWED = np.full(4, 0.25), np.array([0.5, 0.25, 0.1, 0.15])


def log_of(ad, clicked, propensity=None, position=None, campaigns=("default",), order_value=None):
    """Each campaign has four ads, and `ad` runs through them all."""
    size = 4 * len(campaigns)
    sums = np.bincount(ad, minlength=size), np.bincount(ad[clicked], minlength=size)
    counts = {
        name: Counts(list("ABCD"), *(part[4 * i : 4 * i + 4] for part in sums))
        for i, name in enumerate(campaigns)
    }
    chunk = Chunk(
        [], ad.astype(np.int32), clicked, None, None, propensity, position, [], order_value
    )
    conversions = None if order_value is None else np.count_nonzero(order_value)
    return Log("", counts, None, lambda: iter([chunk]), conversions=conversions)


def visitors(rounds, shares, seed=0):
    rng = np.random.default_rng(seed)
    ad = rng.choice(4, rounds, p=shares)
    return ad, rng.random(rounds) < RATES[ad]


def estimate(log, policy="thompson", **options):
    return evaluate_log(log, policies=[policy], **{"runs": 30, "delay": 200} | options).policies[
        policy
    ]


@pytest.mark.parametrize("policy", ["thompson", "ucb", "uniform"])
@pytest.mark.parametrize("shares", [EVEN, SKEWED], ids=["even", "skewed"])
@pytest.mark.slow
def test_estimates_centre_on_the_truth_and_intervals_cover_it(policy, shares):
    world = World("", 4, fixed(RATES), 2000)
    live = play_world(policy, world, rounds=2000, runs=1000, delay=200, seed=0)
    truth, rates = RATES.max() - live.regret.mean() / 2000, []
    for seed in range(100):
        ad, clicked = visitors(2000, shares, seed)
        log = log_of(ad, clicked, None if shares is EVEN else shares[ad])
        rates.append(estimate(log, policy, seed=seed).rate)
    values = np.array([rate.value for rate in rates])
    assert values.mean() == pytest.approx(truth, rel=0.05)
    assert sum(rate.low <= truth <= rate.high for rate in rates) >= 90
    assert np.mean([rate.high - rate.low for rate in rates]) < 1.5 * 3.92 * values.std()


def test_propensities_undo_a_logger_that_knew_its_visitors():
    rng = np.random.default_rng(0)
    keen = rng.random(40_000) < 0.5
    shares = np.where(keen[:, None], [0.7, 0.1, 0.1, 0.1], [0.1, 0.3, 0.3, 0.3])
    ad = (rng.random((len(keen), 1)) > shares.cumsum(axis=1)).sum(axis=1)
    clicked = rng.random(len(ad)) < RATES[ad] * np.where(keen, 1.8, 0.2)
    rate = estimate(log_of(ad, clicked, shares[np.arange(len(ad)), ad]), "uniform").rate
    assert rate.low < RATES.mean() < rate.high
    assert clicked.mean() < rate.low


@pytest.mark.parametrize("holdout", [0, 0.1])
def test_a_logger_that_gave_each_visitor_their_ad_flatters_no_policy(holdout):
    rng = np.random.default_rng(0)
    liked, held_out = rng.integers(4, size=20_000), rng.random(20_000) < holdout
    ad = np.where(held_out, rng.integers(4, size=len(liked)), liked)
    clicked = rng.random(len(ad)) < np.where(ad == liked, 0.3, 0.1)
    rate = estimate(log_of(ad, clicked, np.where(held_out, 0.25, 0.99 + ad / 400)), "uniform").rate
    assert rate.low < 0.15 < rate.high
    assert rate.value < (0.17 if holdout else 0.22)


def test_later_positions_are_not_taken_for_targeting():
    position, rng = np.arange(8000) % 4, np.random.default_rng(0)
    log = log_of(position, rng.random(8000) < RATES[position], 0.99 + position / 400, position)
    assert estimate(log, "uniform").rate.value == pytest.approx(RATES.mean(), rel=0.06)


def test_ads_that_come_and_go_are_played_only_while_they_are_there():
    ad, rng = visitors(8000, EVEN)[0], np.random.default_rng(1)
    ad = np.where(np.arange(8000) < 2000, ad % 2, 2 + ad % 2)
    log = log_of(ad, rng.random(8000) < RATES[ad], np.where(ad % 2, 0.5001, 0.4999))
    rate = estimate(log, "uniform").rate
    assert RATES.mean() < rate.low < RATES[ad].mean() < rate.high


def test_a_fall_in_all_rates_is_not_blamed_on_the_ads_then_shown():
    rng, late = np.random.default_rng(0), np.arange(40_000) >= 10_000
    shares = np.where(late[:, None], [0.02, 0.02, 0.94, 0.02], EVEN)
    ad = (rng.random((len(late), 1)) > shares.cumsum(axis=1)).sum(axis=1)
    level = np.where(late, 0.3, 1)
    log = log_of(ad, rng.random(len(ad)) < RATES[ad] * level, shares[np.arange(len(ad)), ad])
    rate = estimate(log, "uniform").rate
    assert rate.low < RATES.mean() * level.mean() < rate.high < 1.25 * rate.low


@pytest.mark.parametrize("shares", [EVEN, np.array([0.91, 0.03, 0.03, 0.03])])
def test_equal_ads_seldom_give_a_winner(shares):
    found = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        ad = rng.choice(4, 2000, p=shares)
        log = log_of(ad, rng.random(2000) < 0.1, shares[ad])
        one, other = (estimate(log, name, seed=seed, delay=400) for name in ("thompson", "uniform"))
        found += one.lead_over(other).low > 0
    assert found <= 2


def test_regret_is_against_the_best_ad():
    regret = estimate(log_of(*visitors(40_000, EVEN)), "uniform").regret
    truth = 40_000 * (RATES.max() - RATES.mean())
    assert regret.low < truth < regret.high
    assert regret.value == pytest.approx(truth, rel=0.1)


def test_a_lucky_ad_is_not_taken_for_a_better_one():
    rng = np.random.default_rng(0)
    log = log_of(rng.integers(800, size=40_000), rng.random(40_000) < 0.1, campaigns=range(200))
    assert estimate(log, "uniform").regret.value < 0.1 * log.clicks


@pytest.mark.slow
def test_intervals_cover_the_truth_in_a_sum_over_many_campaigns():
    campaigns, rounds, covered = 100, 4000, []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        rates = rng.uniform(0.01, 0.05, (campaigns, 1)) * rng.lognormal(0, 0.35, (campaigns, 4))
        ad = np.tile(4 * np.arange(campaigns), rounds) + rng.integers(4, size=campaigns * rounds)
        clicked = rng.random(len(ad)) < rates.take(ad)
        log = log_of(ad, clicked, EVEN[ad % 4], campaigns=range(campaigns))
        found = evaluate_log(log, policies=["thompson", "uniform"], runs=12, delay=1000, seed=seed)
        thompson, uniform = found.policies.values()
        world = World("", 4, fixed(rates.repeat(4, axis=0)), rounds)
        live = play_world("thompson", world, rounds=rounds, runs=400, delay=1000, seed=seed)
        rate = live.clicks.mean() / rounds
        truths = rate, rates.mean(), (rate - rates.mean()) * len(ad)
        ranges = thompson.rate, uniform.rate, thompson.lead_over(uniform)
        covered.append([r.low < truth < r.high for r, truth in zip(ranges, truths, strict=True)])
    print(f"thompson, uniform and the lead: {np.sum(covered, axis=0)}")
    # At a true 95%, chance leaves fewer than this about once in a hundred times.
    assert np.sum(covered, axis=0).min() >= 35


def test_campaigns_learn_apart_and_a_biased_one_is_left_out():
    (ad, clicked), rng = visitors(30_000, EVEN), np.random.default_rng(5)
    campaign = rng.integers(3, size=len(ad))
    ad = np.choose(campaign, [ad, 7 - ad, 8 + rng.choice(4, len(ad), p=SKEWED)])
    log = log_of(ad, clicked, campaigns=["home", "mirror", "biased"])
    result = evaluate_log(log, policies=["thompson"], runs=10, delay=200)
    assert result.evidence.campaigns == ["home", "mirror"]
    assert "not shown uniformly" in result.evidence.left_out["biased"]
    assert result.rounds == (campaign < 2).sum()
    assert all(rate.value > 0.16 for rate in result.policies["thompson"].campaigns)


def test_options_cut_the_log_and_slow_the_learning():
    log = log_of(*visitors(8000, EVEN))
    assert evaluate_log(log, policies=["ucb"], rounds=1000, delay=100).rounds == 1000
    assert estimate(log, seed=3).rate == estimate(log, seed=3).rate != estimate(log, seed=4).rate
    assert estimate(log, delay=5000).rate.high < estimate(log).rate.low


def unsupportive_logs():
    ad, clicked = visitors(4000, EVEN)
    skewed, _ = visitors(4000, SKEWED)
    return {
        "one ad has": log_of(skewed, clicked),
        "change along the log": log_of(np.sort(ad), clicked),
        "differ by position": log_of(ad, clicked, position=ad // 2),
        "only one ad": log_of(ad * 0, clicked),
        "no clicks": log_of(ad, clicked & False),
        "an estimate needs 100": log_of(ad[:60], clicked[:60]),
        "every propensity is 1": log_of(ad, clicked, np.ones(4000)),
        "have no propensity": log_of(ad, clicked, np.where(clicked, np.nan, 0.25)),
        "all the same, yet": log_of(skewed, clicked, np.full(4000, 0.25)),
    }


@pytest.mark.parametrize("reason", unsupportive_logs())
def test_a_log_that_cannot_tell_gets_a_reason(reason):
    assert reason in estimate(unsupportive_logs()[reason], "uniform")


def test_uniform_logs_are_taken_for_uniform():
    logs = (log_of(*visitors(400, EVEN, seed)) for seed in range(300))
    assert not any(evaluate_log(log, policies=[]).evidence.left_out for log in logs)


def test_two_lucky_clicks_put_no_policy_ahead(public_data):
    """The log is uniform, and has 46 clicks on 34 ads."""
    log = read(public_data / "obd_men_random.csv", ReadOptions())
    found = evaluate_log(log, policies=["ucb", "uniform"], delay=20).policies
    assert found["uniform"].rate.value == pytest.approx(0.0046, rel=0.05)
    assert found["ucb"].rate.high < 0.007
    assert found["ucb"].lead_over(found["uniform"]).low < 0


def run_command(tmp_path, shares, *flags):
    rows = zip(*visitors(4000, shares), strict=True)
    lines = (f"<b>{n % 2},ad {ad},{click}\n" for n, (ad, click) in enumerate(rows))
    (path := tmp_path / "log.csv").write_text("campaign,ad,click\n" + "".join(lines))
    flags = [
        "--policy",
        "thompson",
        "--delay",
        "100",
        "--report",
        str(tmp_path / "report.html"),
        *flags,
    ]
    result = CliRunner().invoke(cli, ["evaluate", str(path), *flags], catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def test_the_command_gives_figures(tmp_path):
    result = json.loads(run_command(tmp_path, EVEN, "--json"))
    thompson = result["policies"]["thompson"]
    low, high = thompson["clicks_interval"]
    assert result["conclusion"].startswith(f"Expect {thompson['clicks']:,.0f} clicks")
    assert result["logged_clicks"] < low < thompson["clicks"] < high
    assert thompson["regret"] >= 0
    assert f"{thompson['clicks']:,.0f} ({low:,.0f} to {high:,.0f})" in run_command(tmp_path, EVEN)
    assert "&lt;b&gt;0" in (tmp_path / "report.html").read_text()


def test_text_and_page_open_with_the_conclusion(tmp_path):
    first, lead, _, _, *drawing = run_command(tmp_path, EVEN, "--policy", "uniform").splitlines()
    assert first == "thompson earns the most clicks."
    assert lead.startswith("The lead of thompson over uniform is")
    assert drawing[0].index("-o-") > drawing[1].index("-o-")
    assert f"<h1><bdi>{first}" in (tmp_path / "report.html").read_text()


def test_the_command_gives_reasons(tmp_path):
    thompson = json.loads(run_command(tmp_path, SKEWED, "--json"))["policies"]["thompson"]
    assert (thompson["clicks"], thompson["regret"]) == (None, None)
    assert f"No estimate for thompson, because {thompson['reason']}" in run_command(
        tmp_path, SKEWED
    )
    assert "not shown uniformly" in (tmp_path / "report.html").read_text()
