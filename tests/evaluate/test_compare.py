import json
import math
import re

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

from producer_sim.cli import cli
from producer_sim.evaluate import figures
from producer_sim.evaluate.learner import Learner
from producer_sim.evaluate.play import play_matrix, play_world
from producer_sim.evaluate.scenario import PLAIN
from producer_sim.worlds import WORLDS, Market, World, fixed


def run(*arguments):
    return CliRunner().invoke(cli, ["evaluate", *map(str, arguments)], catch_exceptions=False)


def result(*arguments):
    return json.loads(run(*arguments, "--json").stdout)


@pytest.fixture
def cells():
    return np.random.default_rng(0).random((600, 3)) < [0.1, 0.4, 0.2]


@pytest.fixture
def matrix(cells, tmp_path):
    path = tmp_path / "matrix.csv"
    np.savetxt(path, cells, fmt="%d", delimiter=",", header="Ad 1,Ad 2,Ad 3", comments="")
    return path


@pytest.fixture
def totals(tmp_path):
    path = tmp_path / "totals.csv"
    path.write_text(
        "campaign,ad,impressions,clicks\n"
        "home,a,1000000,100000\nhome,b,1000000,300000\nhome,unshown,0,0\n"
        "shop,a,1000000,10000\nshop,b,500000,10000\nshop,c,500000,30000\n"
    )
    return path


def test_the_courses_file_gives_the_published_figures(public_data):
    found = result(public_data / "Ads_CTR_Optimisation.csv")
    clicks = {policy: row["clicks"] for policy, row in found["policies"].items()}
    assert (found["runs"], found["rounds"], found["delay"]) == (100, 10_000, 1)
    assert clicks["ucb"] == 2178
    assert clicks["thompson"] == pytest.approx(2598, abs=10)
    assert clicks["uniform"] == pytest.approx(1238.7, abs=10)
    assert found["policies"]["ucb"]["regret"] == 2695 - 2178


@pytest.mark.parametrize("delay", [1, 7, 50])
def test_ucb_on_a_matrix_equals_a_plain_loop(cells, delay):
    shown, clicked = [0] * 3, [0] * 3
    for visitor in range(1000):
        if visitor % delay == 0:
            bounds = [
                c / n + math.sqrt(1.5 * math.log(visitor + 1) / n) if n else math.inf
                for n, c in zip(shown, clicked, strict=True)
            ]
        ad = bounds.index(max(bounds))
        shown[ad] += 1
        clicked[ad] += int(cells[visitor % 600, ad])
    outcome = play_matrix("ucb", cells, rounds=1000, runs=2, delay=delay, seed=0)
    assert outcome.clicks.tolist() == [sum(clicked)] * 2
    assert outcome.regret[0] == cells[:, 1].sum() + cells[:400, 1].sum() - sum(clicked)
    assert (outcome.curve_rounds[-1], outcome.curve_clicks[-1]) == (1000, sum(clicked))
    assert outcome.checkpoints[-1].impressions.tolist() == shown


def test_a_batch_drawn_round_by_round_agrees_with_one_drawn_at_once():
    drawn, at_once = (
        play_world("thompson", WORLDS["course"], rounds=800, runs=500, delay=delay, seed=0).regret
        for delay in (16, 17)
    )
    assert drawn.mean() == pytest.approx(at_once.mean(), rel=0.05)


def test_totals_are_worlds_and_campaigns_take_turns(totals):
    assert result(totals, "--policy", "uniform")["rounds"] == 2_000_000
    uniform = result(totals, "--policy", "uniform", "--rounds", 2000)["policies"]["uniform"]
    assert uniform["regret"] == pytest.approx(2000 * (0.1 + 0.03) / 2, rel=0.01)
    low, high = uniform["clicks_interval"]
    assert high - low < 8
    assert uniform["clicks"] == pytest.approx(2000 * (0.2 + 0.03) / 2, abs=5)


def test_a_long_run_is_not_decided_by_its_first_batch(totals):
    found = result(totals, "--rounds", 10**10, "--runs", 4, "--policy", "thompson")
    assert (found["delay"], found["delay_growth"]) == (100, 0.01)
    assert found["policies"]["thompson"]["regret"] < 10_000
    assert result(totals, "--rounds", 10**10, "--delay", 10**9)["delay_growth"] == 0


def test_a_seed_fixes_the_result_whatever_else_is_compared(matrix):
    def thompson(*more):
        return result(matrix, "--policy", "thompson", *more)["policies"]["thompson"]

    assert thompson() == thompson("--policy", "ucb") != thompson("--seed", 1)


def test_the_table_and_report_say_what_was_played(matrix, tmp_path):
    shown = run(matrix, "--runs", 5, "--delay", 20, "--report", tmp_path / "report.html")
    plan = "5 runs of 600 rounds, learning after every 20 rounds"
    assert plan in shown.stderr
    assert plan in (tmp_path / "report.html").read_text()
    conclusion, _, table = shown.stdout.split("\n\n")
    assert conclusion.splitlines()[0] in (tmp_path / "report.html").read_text()
    first_column = [line.split()[0] for line in table.splitlines()[:5]]
    assert first_column == ["policy", "thompson", "ucb", "uniform", "adaptive"]


@pytest.mark.parametrize("source", ["matrix", "totals", "pair", "churn", "by-device"])
def test_the_conclusion_and_the_regret_agree_with_the_clicks(source, request):
    is_file = source in ("matrix", "totals")
    arguments = [request.getfixturevalue(source)] if is_file else ["--world", source]
    arguments += ["--features", "none"]
    for seed in range(3):
        found = result(*arguments, "--rounds", 1000, "--runs", 4, "--delay", 100, "--seed", seed)
        rows, conclusion = found["policies"], found["conclusion"]
        best = [row["clicks"] + row["regret"] for row in rows.values()]
        assert best == pytest.approx([best[0]] * 4)
        leader, rival, lead = re.search(r"of (\w+) over (\w+) is (\S+)", conclusion).groups()
        assert rows[leader]["clicks"] == max(row["clicks"] for row in rows.values())
        assert float(lead) == pytest.approx(
            rows[leader]["clicks"] - rows[rival]["clicks"], rel=0.01
        )


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize("rounds", [1, 3000])
def test_every_world_plays(world, rounds, tmp_path):
    found = result("--world", world, "--runs", 1, "--rounds", rounds, "--report", tmp_path / "r")
    assert all(0 <= row["regret"] <= rounds for row in found["policies"].values())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either a FILE or --world"),
        ([__file__, "--world", "pair"], "either a FILE or --world"),
        (["--world", "mars"], "typical"),
        (["--world", "pair", "--runs", 0], "--runs"),
        (["--world", "crowd", "--runs", 100_000], "lower --runs"),
    ],
)
def test_a_wrong_call_says_why(arguments, message):
    refused = run(*arguments)
    assert refused.exit_code == 2
    assert message in refused.stderr


def test_ucb_suffers_from_delay_more_than_thompson():
    def regret(policy, delay):
        world = WORLDS["course"]
        return play_world(policy, world, rounds=10_000, runs=40, delay=delay, seed=0).regret.mean()

    assert regret("ucb", 1000) - regret("ucb", 20) > 4 * (
        regret("thompson", 1000) - regret("thompson", 20)
    )


@pytest.mark.slow
def test_chapelle_and_lis_regret_at_a_delay_of_100():
    found = result("--world", "chapelle-li", "--policy", "thompson", "--runs", 10)
    assert found["policies"]["thompson"]["regret"] == pytest.approx(11_550, rel=0.1)


@pytest.mark.parametrize("policy", ["thompson", "adaptive"])
def test_a_replaced_ad_has_a_new_rate_and_no_counts(policy):
    market, counts = Market(WORLDS["churn"], 200, np.random.default_rng(0)), np.ones((200, 20))
    learner = Learner(policy, PLAIN, None, counts, np.zeros(counts.shape))
    before = market.rates.copy()
    for replaced in market.advance(5000):
        learner.replace(*replaced)
    assert ((market.rates != before) == (counts == 0)).all()
    assert (counts == 0).sum() == pytest.approx(200, abs=40)


def test_lagging_clicks_are_earned_before_they_are_learned():
    world = World("", 1, fixed([1.0]), 10_000, click_lag_rounds=1000)
    outcome = play_world("uniform", world, rounds=10_000, runs=1, delay=10, seed=0)
    assert outcome.clicks[0] == 10_000
    assert outcome.checkpoints[-1].clicks[0] == pytest.approx(9000, abs=100)


def test_a_means_interval_is_students():
    values = np.array([3.0, 9, 4, 7])
    found = figures.mean(values)
    expected = stats.t.interval(0.95, 3, values.mean(), stats.sem(values))
    assert (found.low, found.high) == pytest.approx(expected, abs=0.01)


def test_ratios_and_percentiles_cover_the_truth():
    samples = np.random.default_rng(0).gamma(4, size=(300, 2, figures.RUNS_FOR_PERCENTILE))
    ratios = [figures.ratio(one, 2 * other) for one, other in samples]
    tails = [figures.percentile_95(one) for one, _ in samples]
    assert 0.92 < np.mean([found.low < 0.5 < found.high for found in ratios]) < 0.98
    assert np.mean([found.low < stats.gamma.ppf(0.95, 4) < found.high for found in tails]) > 0.93
