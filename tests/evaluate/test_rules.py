import json

import numpy as np
import pytest
from click.testing import CliRunner

from consumer.campaigns import Ad, Campaign, Prior, Rules
from consumer.cli import campaign_file
from consumer.policies.allocator import shapes_of
from consumer.records import Record
from producer_sim.cli import cli
from producer_sim.evaluate.learner import Learner
from producer_sim.evaluate.play import play_world
from producer_sim.evaluate.scenario import Scenario
from producer_sim.worlds import World, fixed

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

THOMPSON = "--policy", "thompson"
SURE = Prior(9000, 1000)


def run(*arguments):
    return CliRunner().invoke(cli, ["evaluate", *map(str, arguments)], catch_exceptions=False)


def result(*arguments):
    return json.loads(run(*arguments, "--json").stdout)


def both(*arguments, figure="clicks", policy="thompson"):
    """The figure without the rules, and with them."""
    found = result(*arguments, "--policy", policy)
    return [found[side][policy][figure] for side in ("without_rules", "policies")]


def clicks_of_bad(certain):
    """A matrix holds the truth, but no click in 1,000 supports a rate of up to 2 in 1,000."""
    return 0 if certain[0].name == "matrix.csv" else pytest.approx(2, abs=2)


def write_matrix(tmp_path, cells):
    path = tmp_path / "matrix.csv"
    np.savetxt(path, cells, fmt="%d", delimiter=",", header="good,bad", comments="")
    return path


def write_log(tmp_path, cells, step_s=None):
    """A log of the visitors of a matrix, in which each ad is shown to half of them."""
    ads = np.random.default_rng(0).permutation(len(cells)) % 2
    lines = ["ad,click" + (",ts" if step_s else "")]
    for row, ad in enumerate(ads):
        ts = f",{1_790_000_000 + row * step_s}" if step_s else ""
        lines.append(f"{['good', 'bad'][ad]},{cells[row, ad]:d}{ts}")
    (path := tmp_path / "log.csv").write_text("\n".join(lines))
    return path


def export(tmp_path, **campaigns):
    path = tmp_path / "campaigns.json"
    path.write_bytes(campaign_file.encode({name: Record(c) for name, c in campaigns.items()}))
    return path


@pytest.fixture(params=["matrix", "batches", "long batches", "totals", "log"])
def certain(request, tmp_path):
    """Arguments for 2,000 rounds in which `good` is always clicked and `bad` never."""
    cells = np.tile([1, 0], (2000, 1))
    if request.param == "log":
        return [write_log(tmp_path, cells)]
    if request.param == "totals":
        (path := tmp_path / "t.csv").write_text("ad,impressions,clicks\ngood,1000,1000\nbad,1000,0")
        return [path, "--runs", 20, "--delay", 10]
    delay = {"matrix": 1, "batches": 5, "long batches": 20}[request.param]
    return [write_matrix(tmp_path, cells), "--runs", 20, "--delay", delay]


@pytest.fixture
def swapping():
    """The better ad becomes the worse one, half way."""
    rates = np.repeat([[0.8, 0.2], [0.05, 0.2]], 3000, axis=0)
    return (np.random.default_rng(0).random(rates.shape) < rates).astype(int)


@pytest.mark.parametrize(
    ("flags", "bad_share"),
    [
        (["--floor", 0.2], 0.2),
        (["--holdout", 0.2], 0.1),
        (["--floor", 0.2, "--holdout", 0.5], 0.35),
        (["--prior", "1e9,1e9"], 0.5),
    ],
    ids=["floor", "holdout", "both", "prior"],
)
def test_a_rule_gives_the_bad_ad_its_share(certain, flags, bad_share):
    plain, ruled = both(*certain, *flags)
    assert plain > 1980
    assert ruled == pytest.approx(2000 * (1 - bad_share), rel=0.04)


def test_ucb_is_random_under_a_floor(tmp_path):
    matrix = write_matrix(tmp_path, np.tile([1, 0], (500, 1)))
    ucb = result(matrix, "--policy", "ucb", "--floor", 0.2)["policies"]["ucb"]
    low, high = ucb["clicks_interval"]
    assert 390 < low < high < 410


def test_an_ads_own_prior_comes_from_an_export(certain, tmp_path):
    home = Campaign(ads={"good": Ad(prior=Prior(1e6, 1e9)), "bad": Ad(prior=SURE)})
    plain, ruled = both(*certain, "--rules", export(tmp_path, home=home))
    assert (plain > 1980, ruled) == (True, clicks_of_bad(certain))


def test_a_half_life_wears_a_wrong_prior_away(certain, tmp_path):
    home = Campaign(ads={"good": Ad(prior=Prior(1e6, 1e9)), "bad": Ad(prior=SURE)})
    flags = "--rules", export(tmp_path, home=home), "--half-life", "30s", "--pace", 1
    assert 1000 < both(*certain, *flags)[1] < 1900


def test_a_cap_holds_back_new_ads_even_under_uniform():
    def shown(cap):
        priors, world = shapes_of([SURE, None, None]), World("", 3, fixed([0.5] * 3), 600)
        scenario = Scenario(Rules(unproven_cap=cap))
        outcome = play_world(
            "uniform", world, scenario, priors, rounds=600, runs=1, delay=5, seed=0
        )
        return outcome.checkpoints[-1].impressions[1:].sum()

    assert (shown(1), shown(0.1)) == pytest.approx((400, 60), abs=30)


def test_a_cap_of_nothing_leaves_only_the_proven_ad(certain, tmp_path):
    path = export(tmp_path, home=Campaign(ads={"bad": Ad(prior=Prior(1, 200))}))
    assert both(*certain, "--rules", path)[1] > 1980
    path = export(tmp_path, home=Campaign(ads={"bad": Ad(prior=Prior(10, 2000))}))
    assert both(*certain, "--rules", path, "--unproven-cap", 0)[1] == clicks_of_bad(certain)


def test_a_half_life_follows_a_change_at_the_stated_pace(swapping, tmp_path):
    def played(half_life, pace):
        flags = "--runs", 10, "--delay", 10, "--half-life", half_life, "--pace", pace
        return both(write_matrix(tmp_path, swapping), *flags)

    plain, ruled = played("200s", 1)
    assert ruled > plain + 200
    assert played("1d", "200/d")[1] == played("2h", "50/30m")[1] == pytest.approx(ruled, abs=10)
    assert played("200s", 1e6)[1] == pytest.approx(plain, abs=30)


def test_a_half_life_follows_a_logs_own_times(swapping, tmp_path):
    plain, ruled = both(write_log(tmp_path, swapping, step_s=60), "--half-life", "200m")
    assert ruled > plain + 200
    fast = both(write_log(tmp_path, swapping, step_s=1), "--half-life", "1000m")[1]
    assert fast == pytest.approx(plain, abs=50)
    paced = both(write_log(tmp_path, swapping), "--half-life", "200m", "--pace", "1/m")[1]
    assert paced == pytest.approx(ruled)


def test_a_late_click_ages_from_its_impression():
    impressions, clicks, lagging = np.zeros((3, 1, 1))
    scenario = Scenario(Rules(half_life="10s"), pace=1)
    learner = Learner("thompson", scenario, None, impressions, clicks, lagging)
    impressions += 80
    lagging += 16
    learner.allocator(20)
    clicks += 8
    lagging -= 8
    alpha, beta = learner.allocator(40).drawn_shapes
    assert (alpha.item(), beta.item()) == pytest.approx((1 + 8 / 8, 1 + 72 / 8))


def test_a_replaced_ad_leaves_no_evidence_or_prior_behind():
    world = World("", 2, fixed(0.5), 2000, replacement_rounds=20)
    scenario = Scenario(Rules(half_life="1w"), pace=1)
    priors = shapes_of([Prior(1e9, 1), None])
    outcome = play_world("thompson", world, scenario, priors, rounds=2000, runs=1, delay=1, seed=0)
    assert all(each.impressions[1] for each in outcome.checkpoints[-2:])


def test_priors_go_to_their_own_campaign_of_several(tmp_path):
    totals = tmp_path / "totals.csv"
    rows = (f"{name},good,100,100\n{name},bad,100,0\n" for name in ("home", "shop"))
    totals.write_text("campaign,ad,impressions,clicks\n" + "".join(rows))
    wrong = Campaign(ads={"good": Ad(prior=Prior(1e6, 1e9)), "bad": Ad(prior=SURE)})
    path = export(tmp_path, home=wrong, other=wrong)
    assert both(totals, "--rules", path, "--campaign", "home")[1] == pytest.approx(100, abs=3)
    unmatched = result(totals, "--rules", path, "--campaign", "other")
    assert unmatched["rules"]["unused_priors"] == ["good", "bad"]
    assert unmatched["policies"] == unmatched["without_rules"]


def test_every_output_names_the_rules_and_flags_override_the_file(certain, tmp_path):
    ads = {"good": Ad(prior=Prior(3, 1)), "gone": Ad(prior=SURE)}
    path = export(tmp_path, home=Campaign(Rules("ucb", None, "7d", 0.1, holdout=0.2), ads))
    flags = *certain, "--rules", path, "--half-life", "none", "--floor", 0.05
    found = result(*flags, "--report", tmp_path / "report.html")
    assert list(found["policies"]) == list(found["without_rules"]) == ["ucb"]
    assert found["rules"] == {
        "prior": None,
        "half_life": None,
        "floor": 0.05,
        "unproven_cap": 1,
        "features": [],
        "holdout": 0.2,
        "goal": "clicks",
        "ad_priors": {"good": {"alpha": 3, "beta": 1}},
        "unused_priors": ["gone"],
        "pace": None,
    }
    for text in run(*flags).stdout, (tmp_path / "report.html").read_text():
        assert all(part in text for part in ("Rules: floor 0.05, holdout 0.2, 1 ad", "ucb + rules"))
        assert "match no ad here: 1" in text


def test_the_plain_rows_are_those_of_no_rules(certain):
    found, plain = result(*certain, *THOMPSON, "--holdout", 0.2), result(*certain, *THOMPSON)
    assert found["without_rules"] == plain["policies"]
    assert result(*certain, *THOMPSON, "--floor", 0, "--prior", "none") == plain


def test_the_effect_covers_what_a_holdout_costs():
    found = result("--world", "close", "--rounds", 10**5, "--policy", "uniform", "--floor", 0.01)
    assert found["policies"]["uniform"]["rules_effect"] == pytest.approx(0, abs=1)
    found = result("--world", "course", *THOMPSON, "--holdout", 0.5)["policies"]["thompson"]
    low, high = found["rules_effect_interval"]
    # Half of uniform's regret of 1,456, less much of the policy's own 105.
    assert -728 < low < found["rules_effect"] < high < -620


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--half-life 7d", "a world has none; give the traffic with --pace"),
        *((f"--half-life 7d --pace {p}", "is not a pace") for p in ("0", "nan", "5/0", "5/", "x")),
        ("--campaign home", "--rules"),
        ("--rules FILE", "several campaigns; name one with --campaign"),
        ("--rules FILE --campaign c", "no campaign 'c'"),
        (f"--rules {__file__}", "test_rules.py: "),
    ],
)
def test_a_wrong_call_says_why(flags, message, tmp_path):
    path = export(tmp_path, a=Campaign(), b=Campaign())
    refused = run("--world", "pair", *flags.replace("FILE", str(path)).split())
    assert refused.exit_code == 2
    assert message in refused.stderr


def test_a_half_life_has_exactly_one_clock(certain, swapping, tmp_path):
    assert "--pace 50000/1d" in run(*certain, "--half-life", "1h").stderr
    timed = write_log(tmp_path, swapping, step_s=1)
    assert "leave out --pace" in run(timed, "--half-life", "1h", "--pace", 5).stderr
