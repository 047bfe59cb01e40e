from dataclasses import replace

import numpy as np
import pytest

from consumer.campaigns import Rules
from producer_sim.evaluate import log_past
from producer_sim.evaluate.log_output import log_report
from producer_sim.evaluate.logs import evaluate_log
from producer_sim.evaluate.scenario import Scenario
from producer_sim.readers import Values
from tests.evaluate.test_log_features import BY_DEVICE, DEVICES, visitors, with_features
from tests.evaluate.test_logs import EVEN, RATES, log_of

ROUNDS, DAY_S = 40_000, 86_400
BEFORE, AFTER = np.array([[0.4, 0.1, 0.1, 0.15], [0.0, 0.1, 0.1, 0.15]])
"""The best choices earn 0.275 over both halves, and the first leader 0.2."""


def collapse(before=BEFORE, after=AFTER):
    rng = np.random.default_rng(0)
    ad = rng.integers(4, size=ROUNDS)
    rates = np.where(np.arange(ROUNDS) < ROUNDS / 2, before[ad], after[ad])
    log = log_of(ad, rng.random(ROUNDS) < rates)
    return with_features(log, os=Values(["a", "b"], rng.integers(2, size=ROUNDS)))


def timed(log, precision_s=1):
    """Spread over 20 days."""
    [chunk] = log.chunks()
    ts_ms = np.arange(ROUNDS) * 20 * DAY_S // ROUNDS // precision_s * precision_s * 1000
    chunk = replace(chunk, ts_ms=ts_ms + 1_700_000_000_000)
    return replace(log, chunks=lambda: iter([chunk]), span_ms=tuple(chunk.ts_ms[[0, -1]]))


def played(log, policy="adaptive", pace=None, **rules):
    scenario = Scenario(Rules(**rules), pace=pace)
    return evaluate_log(log, policies=[policy], scenario=scenario, runs=2, delay=150)


def rate(log, policy="adaptive", **rules):
    return played(log, policy, **rules).policies[policy].rate.value


@pytest.mark.parametrize(
    ("features", "precision_s"), [((), 1), ((), DAY_S), (("os",), 1)], ids=["", "dates", "features"]
)
def test_with_times_adaptive_leaves_a_leader_that_collapses(features, precision_s):
    log = collapse()
    assert rate(log, features=features) < 0.22
    assert rate(timed(log, precision_s), features=features) > 0.245


def test_times_cost_adaptive_nothing_where_nothing_changes_and_move_no_other_policy():
    steady = collapse(RATES, RATES)
    assert rate(timed(steady)) == pytest.approx(rate(steady), rel=0.03)
    assert rate(timed(steady), "thompson") == rate(steady, "thompson")


def test_an_ad_that_meets_other_visitors_has_not_changed(monkeypatch):
    """The first ad's own visitors come to be rare, so its plain rate falls by over a third."""
    device, ad, clicked = visitors(BY_DEVICE, EVEN, 3 * ROUNDS)
    late = np.arange(len(ad)) > ROUNDS / 2
    rows = np.flatnonzero(~late | (device > 0) | (np.arange(len(ad)) % 20 == 0))[:ROUNDS]
    log = with_features(log_of(ad[rows], clicked[rows]), device=Values(DEVICES, device[rows]))
    weigh, seen = log_past.weigh, []
    monkeypatch.setattr(
        log_past, "weigh", lambda timeline: seen.append(timeline) or weigh(timeline)
    )
    scenario = Scenario(Rules(features=("device",), holdout=0.9))
    evaluate_log(timed(log), policies=["adaptive"], scenario=scenario, runs=2, delay=2000)
    clicks, exposure = seen[-1].clicks[0, 0], seen[-1].impressions[0, 0]
    early = seen[-1].starts_s < 10 * DAY_S
    before, after = (clicks[half].sum() / exposure[half].sum() for half in (early, ~early))
    assert after == pytest.approx(before, rel=0.2)


def test_a_past_fades_each_impression_from_its_own_time():
    past, run, ad = log_past.Past(1, 2, half_life_s=DAY_S), np.zeros(2, int), np.arange(2)
    past.add(run, ad, np.array([0.0, DAY_S]), np.array([True, False]))
    past.weighed(2 * DAY_S)
    past.add(run, ad, np.array([2.0 * DAY_S, 3 * DAY_S]), np.array([False, False]))
    shown, pending, _ = past.weighed(3 * DAY_S).timing(0)
    assert shown == pytest.approx([1 / 8 + 1 / 2, 1 / 4 + 1])
    assert pending == pytest.approx([0, 0])


def test_the_notes_say_when_time_was_not_allowed_for(monkeypatch):
    log = collapse()
    assert "has no times, so adaptive" in " ".join(log_report(played(log)).method)
    monkeypatch.setattr(log_past, "_BUDGET", 1)
    assert "impressions: 1 of 1." in " ".join(log_report(played(timed(log))).method)
