"""From totals, each run plays rates that the counts support."""

import numpy as np
import pytest

from producer_sim.evaluate.conclusion import conclude
from producer_sim.evaluate.posterior import Posterior
from producer_sim.evaluate.scenario import Entrant
from producer_sim.report import Figure
from tests.evaluate.test_compare import result, run


def totals(tmp_path, *rows, header="ad,impressions,clicks"):
    (path := tmp_path / "totals.csv").write_text("\n".join([header, *rows]))
    return path


def test_an_ad_shown_once_is_taken_to_be_like_the_others(tmp_path):
    path = totals(tmp_path, "a,12000,240", "b,9000,135", "c,8000,80", "draft,1,1")
    found = result(path, "--policy", "thompson", "--policy", "uniform", "--delay", 1000)
    thompson, uniform = (row["clicks"] for row in found["policies"].values())
    assert 400 < uniform < thompson < 700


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
