"""From totals, each run plays rates that the counts support."""

import numpy as np
import pytest

from producer_sim.evaluate import figures
from producer_sim.evaluate.conclusion import conclude
from producer_sim.evaluate.plan import Wishes
from producer_sim.evaluate.play import play_world
from producer_sim.evaluate.posterior import Posterior
from producer_sim.evaluate.scenario import PLAIN, Entrant
from producer_sim.evaluate.totals import on_totals
from producer_sim.readers import Counts, Totals
from producer_sim.report import Figure
from producer_sim.worlds import World, fixed
from tests.evaluate.test_compare import result, run

ORDINARY = "a,12000,240", "b,9000,135", "c,8000,80"


def totals(tmp_path, *rows, header="ad,impressions,clicks"):
    (path := tmp_path / "totals.csv").write_text("\n".join([header, *rows]))
    return path


def clicks_of(*arguments):
    found = result(*arguments, "--policy", "thompson", "--policy", "uniform", "--delay", 1000)
    return [row["clicks"] for row in found["policies"].values()]


@pytest.mark.parametrize("drafts", [["1,1"], ["1,0"], ["2,2"], ["60,1"], ["1,1", "3,1", "9,0"]])
def test_hardly_shown_ads_leave_the_estimates_as_they_were(tmp_path, drafts):
    without = clicks_of(totals(tmp_path, *ORDINARY))
    path = totals(tmp_path, *ORDINARY, *(f"draft{i},{each}" for i, each in enumerate(drafts)))
    thompson, uniform = clicks_of(path)
    assert [thompson, uniform] == pytest.approx(without, rel=0.03)
    assert uniform < thompson < 0.02 * 29_000
    assert f"other ads' rates: {len(drafts)}." in run(path, "--policy", "uniform").stderr


def test_a_small_ad_with_many_clicks_keeps_its_own_rate(tmp_path):
    thompson, _ = clicks_of(totals(tmp_path, *ORDINARY, "new,100,20"))
    assert thompson > 0.1 * 29_000


def test_more_runs_leave_the_doubt_that_the_counts_have(tmp_path):
    path = totals(tmp_path, "a,2000,100", "b,2000,100")
    for runs in 100, 10_000:
        uniform = result(path, "--policy", "uniform", "--runs", runs)["policies"]["uniform"]
        low, high = uniform["clicks_interval"]
        assert (high - low) / 2 == pytest.approx(1.96 * np.sqrt(4000 * 0.05 * 0.95), rel=0.15)


def test_more_runs_find_no_winner_in_a_few_clicks(tmp_path):
    path = totals(tmp_path, "a,500,6", "b,500,4", "c,500,5")
    found = result(path, "--runs", 2000, "--delay", 250)
    assert found["conclusion"].startswith("This file cannot tell them apart.")


def test_every_campaign_gets_equally_many_runs(tmp_path):
    rows = (f"{campaign},{ad},900,30" for campaign in range(150) for ad in "ab")
    path = totals(tmp_path, *rows, header="campaign,ad,impressions,clicks")
    flags = [], ["--runs", 40], ["--runs", 301]
    assert [result(path, "--policy", "uniform", *each)["runs"] for each in flags] == [300, 40, 450]


def covers(rates, runs, seed):
    """For `thompson` and `uniform`, on a file drawn from these rates by [campaign, ad]."""
    rng, ads = np.random.default_rng([seed, 1]), list("abcd")
    shown = rng.choice([300, 1000, 3000], rates.shape)
    counts = [Counts(ads, *each) for each in zip(shown, rng.binomial(shown, rates), strict=True)]
    file = Totals("", {str(number): each for number, each in enumerate(counts)})
    comparison = on_totals(file, Wishes(4000, runs, 500, seed), PLAIN)
    each = -(-200 // len(rates))
    world = World("", 4, fixed(rates.repeat(each, axis=0)), 4000)
    for policy in "thompson", "uniform":
        live = play_world(policy, world, rounds=4000, runs=each * len(rates), delay=500, seed=seed)
        found = figures.amount(comparison.play(policy, PLAIN).clicks, comparison.design)
        yield found.low < live.clicks.mean() < found.high


@pytest.mark.slow
@pytest.mark.parametrize(("campaigns", "runs"), [(1, None), (5, None), (50, None), (50, 20)])
def test_intervals_cover_what_the_true_rates_would_earn(campaigns, runs):
    rng = np.random.default_rng(campaigns)
    levels = rng.uniform(0.01, 0.05, (200, campaigns, 1))
    files = levels * rng.lognormal(0, 0.35, (200, campaigns, 4))
    covered = np.sum([[*covers(rates, runs, seed)] for seed, rates in enumerate(files)], axis=0)
    print(f"{campaigns=} {runs=} {covered=}")
    # At a true 95%, chance leaves fewer than this once in a hundred times at most.
    assert covered.min() >= 182


def test_totals_with_no_clicks_say_so(tmp_path):
    path, page = totals(tmp_path, "a,40,0", "b,35,0"), tmp_path / "report.html"
    shown = run(path, "--report", page)
    assert shown.exit_code == 0
    assert shown.stdout.endswith("there are no clicks in the file.\n")
    assert shown.stdout.strip() in page.read_text()
    assert result(path)["policies"]["ucb"]["clicks"] is None


def test_intervals_stop_at_what_is_possible(tmp_path):
    rows = "north,a,5000,500", "north,b,5000,50", "south,a,5000,12", "south,b,5000,10"
    path = totals(tmp_path, *rows, header="campaign,ad,impressions,clicks")
    for row in result(path, "--runs", 2, "--delay", 1000)["policies"].values():
        assert row["clicks_interval"][0] == 0
        assert all(ends[0] >= 0 for name, ends in row.items() if "_interval" in name and ends)


@pytest.mark.parametrize("spread", [0.1, 0.4, 1])
def test_drawn_rates_cover_the_true_ones(spread):
    rng = np.random.default_rng(0)
    rates = np.repeat(rng.uniform(0.005, 0.05, 200), 5) * rng.lognormal(0, spread, 1000)
    trials = rng.choice([10, 300, 5000], 1000)
    hits = rng.binomial(trials, rates.clip(0, 1))
    draws = Posterior(1.0 * trials, 1.0 * hits, np.full(200, 5)).draw(rng, 200)
    low, high = np.quantile(draws, [0.025, 0.975], axis=0)
    assert 0.92 < np.mean((low < rates) & (rates < high)) < 0.985
    assert draws.mean() == pytest.approx(rates.mean(), rel=0.1)


@pytest.mark.parametrize(
    ("trials", "hits"),
    [([1], [1]), ([1, 1], [1, 0]), ([5, 5], [5, 5]), ([1e12, 1e12], [1, 1e12]), ([0, 9], [0, 1])],
)
def test_extreme_counts_give_rates(trials, hits):
    posterior = Posterior(np.array(trials, float), np.array(hits, float), np.array([len(hits)]))
    draws = posterior.draw(np.random.default_rng(0), 100)
    assert ((draws >= 0) & (draws <= 1)).all()


@pytest.mark.parametrize(
    ("lows", "headline"),
    [
        ((1, 1), "adaptive earns the most clicks."),
        ((-1, 1), "adaptive beats ucb, but this log cannot tell it from thompson."),
        ((0, None), "This log cannot tell them apart."),
    ],
)
def test_a_policy_beats_only_those_that_its_lead_is_sure_over(lows, headline):
    ranked = [Entrant("adaptive"), Entrant("thompson"), Entrant("ucb")]
    leads = {who: Figure(5, low, 9) for who, low in zip(ranked[1:], lows, strict=True)}
    found = conclude(ranked, {}, lambda _, other: leads[other], goal="clicks", subject="this log")
    assert found[0] == headline
