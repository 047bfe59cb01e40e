import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from consumer.campaigns import Prior, Rules
from producer_sim.cli import cli
from producer_sim.evaluate import log_contexts, log_features
from producer_sim.evaluate.logs import evaluate_log
from producer_sim.evaluate.scenario import Scenario
from producer_sim.readers import Values
from tests.evaluate.test_logs import EVEN, SKEWED, log_of

DEVICES = ["phone", "desktop", "tablet"]
BY_DEVICE = np.array([[0.3, 0.1, 0.1, 0.1], [0.1, 0.3, 0.1, 0.1], [0.1, 0.1, 0.3, 0.1]])
"""Any one ad earns 1/6 at most, and the right one for each visitor 0.3."""
SAME_TASTE = np.array([0.3, 0.1, 0.1, 0.1]) * [[1.3], [1], [0.7]]
ROUGH = {"runs": 2, "delay": 200}


def visitors(rates, shares, rounds=12_000):
    rng = np.random.default_rng(0)
    device, ad = rng.integers(3, size=rounds), rng.choice(4, rounds, p=shares)
    return device, ad, rng.random(rounds) < rates[device, ad]


def with_features(log, **values):
    [chunk] = log.chunks()
    chunk = replace(chunk, values=list(values.values()))
    return replace(log, chunks=lambda: iter([chunk]), features=tuple(values))


def device_log(rates, shares=EVEN):
    device, ad, clicked = visitors(rates, shares)
    log = log_of(ad, clicked, None if shares is EVEN else shares[ad])
    return with_features(log, device=Values(DEVICES, device))


def rates_without_and_with(log, pace=None, priors=None, **rules):
    scenario = Scenario(Rules(features=log.features, **rules), priors or {}, pace=pace)
    result = evaluate_log(log, policies=["adaptive"], scenario=scenario, **ROUGH)
    return [each.rate for each in result.entrants.values()]


@pytest.mark.parametrize("shares", [EVEN, SKEWED], ids=["even", "skewed"])
def test_features_gain_where_the_device_decides(shares):
    log = device_log(BY_DEVICE, shares)
    plain, by_device = rates_without_and_with(log)
    assert plain.high < 0.22 < by_device.low < 0.3
    # The few draws above give too rough an interval to hold against the truth on one log.
    plain = evaluate_log(log, policies=["adaptive"], delay=200).policies["adaptive"].rate
    assert plain.low < 1 / 6 < plain.high


@pytest.mark.parametrize("shares", [EVEN, SKEWED], ids=["even", "skewed"])
def test_features_gain_nothing_where_one_ad_is_best_for_all(shares):
    plain, by_device = rates_without_and_with(device_log(SAME_TASTE, shares))
    assert by_device.value == pytest.approx(plain.value, rel=0.05)


def test_a_draw_for_each_visitor_estimates_what_the_integrals_do(monkeypatch):
    log = device_log(BY_DEVICE, SKEWED)
    _, integrated = rates_without_and_with(log)
    monkeypatch.setattr(log_features, "_DRAWS_IN_AN_INTEGRAL", np.inf)
    monkeypatch.setattr(log_features, "FIT_COST", 0)
    _, drawn = rates_without_and_with(log)
    assert drawn.value != integrated.value
    assert drawn.value == pytest.approx(integrated.value, rel=0.05)


@pytest.mark.parametrize(
    "rules",
    [
        {"floor": 0.24},
        {"holdout": 0.9},
        {"half_life": "10s", "pace": 1},
        {"priors": {"D": Prior(1e6, 1)}},
    ],
    ids=lambda rules: next(iter(rules)),
)
def test_other_rules_act_with_features(rules):
    assert rates_without_and_with(device_log(BY_DEVICE), **rules)[1].value < 0.19


def test_campaigns_learn_their_own_tastes():
    device, ad, clicked = visitors(BY_DEVICE, EVEN, 24_000)
    ad[::2] = 7 - ad[::2]
    log = log_of(ad, clicked, campaigns=["home", "mirror"])
    assert rates_without_and_with(with_features(log, device=Values(DEVICES, device)))[1].low > 0.22


def test_values_are_numbered_across_chunks_and_rare_ones_are_missing(monkeypatch):
    monkeypatch.setattr(log_contexts, "MOST_VALUES", 2)
    log = log_of(np.zeros(4, int), np.zeros(4, bool))
    [chunk] = log.chunks()
    columns = [(["rare", "a", ""], [0, 1, 2, 1]), (["b", "a", "b"], [0, 1, 2, 0])]
    chunks = [replace(chunk, values=[Values(texts, np.array(codes))]) for texts, codes in columns]
    log = replace(log, chunks=lambda: iter(chunks), features=("user",))
    contexts = log_contexts.contexts_of(log, np.array([0, 1, 2, 3, 4, 5, 6]))
    assert contexts.values[contexts.of_row, 0].tolist() == [-1, 0, -1, 0, 1, 0, 1]
    assert contexts.pooled == ["user"]


def test_the_command_plays_features_beside_the_plain_policies(tmp_path):
    rows = zip(*visitors(BY_DEVICE, EVEN), strict=True)
    lines = (f"{DEVICES[device]},ad {ad},{click}\n" for device, ad, click in rows)
    (path := tmp_path / "log.csv").write_text("Device,ad,click\n" + "".join(lines))
    call = ["evaluate", str(path), "--features", "device", "--delay", "500", "--runs", "2"]
    result = json.loads(CliRunner().invoke(cli, [*call, "--json"]).stdout)
    low, _ = result["policies"]["adaptive"]["rate_interval"]
    assert all(each["rate_interval"][1] < low for each in result["without_rules"].values())
    assert "Only adaptive chooses" in CliRunner().invoke(cli, [*call, "--policy", "ucb"]).stdout
