"""`adaptive` in worlds that change, shorter than those of `./run bench regret`."""

from dataclasses import replace

import numpy as np
import pytest

from producer_sim.evaluate.in_flight import InFlight
from producer_sim.evaluate.play import play_world
from producer_sim.worlds import DAY, HOUR, MONTH, WORLDS, Market, fixed, leader_falls


def regret(policy, world, days, runs=10):
    plan = {"rounds": days * DAY, "runs": runs, "delay": world.delay, "seed": 0}
    return play_world(policy, world, **plan).regret.mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "days", "most"), [("collapse", 30, 0.15), ("late", 15, 0.5), ("swing", 20, 0.8)]
)
def test_it_loses_far_fewer_clicks_than_thompson(name, days, most):
    ours, textbook = (regret(policy, WORLDS[name], days) for policy in ("adaptive", "thompson"))
    assert ours < most * textbook


@pytest.mark.slow
def test_it_follows_rates_that_drift_at_random():
    def walk(rng, rates, start, stop):
        return rates * rng.lognormal(0, 0.4 * ((stop - start) / (30 * DAY)) ** 0.5, rates.shape)

    world = replace(MONTH, change=walk)
    ours, textbook = (regret(policy, world, 30, runs=30) for policy in ("adaptive", "thompson"))
    assert ours < 0.7 * textbook


@pytest.mark.parametrize("hourly", [HOUR, 1_000_000])
def test_a_leader_that_falls_to_nothing_is_left_within_hours(hourly):
    falls = leader_falls(100 * hourly, to=0)
    world = replace(MONTH, ads=3, rates=fixed([0.012, 0.008, 0.004]), change=falls)
    before, after = (
        play_world("adaptive", world, rounds=hours * hourly, runs=10, delay=hourly, seed=0)
        .regret.mean()
        for hours in (100, 150)
    )  # fmt: skip
    assert after - before < 5 * hourly * 0.008


def test_a_stall_of_the_clicks_costs_about_an_hour_of_the_runner_up():
    steady = replace(MONTH, ads=2, rates=fixed([0.03, 0.015]))
    stalled = replace(steady, stall=range(3 * DAY, 4 * DAY))
    assert regret("adaptive", stalled, 6) - regret("adaptive", steady, 6) < 1.5 * HOUR * 0.015


def test_the_best_ad_collapses_every_ten_days():
    market = Market(WORLDS["collapse"], 50, np.random.default_rng(0))
    first = market.rates.copy()
    market.advance(10 * DAY - 1)
    assert (market.rates == first).all()
    market.advance(10 * DAY)
    assert market.rates == pytest.approx(np.where(first == first.max(1)[:, None], 0.4, 1) * first)


@pytest.mark.parametrize("earned", [100, 10**9 + 7])
def test_late_clicks_all_arrive_within_three_days_and_take_one_on_average(earned):
    lagging = np.zeros((20, 2))
    in_flight = InFlight(WORLDS["late"], lagging, np.random.default_rng(0))
    batches = [
        in_flight.exchange(np.full((20, 2), earned * (start == 0)), start, start + HOUR)
        for start in range(0, 3 * DAY + HOUR, HOUR)
    ]
    sizes, lags = (np.concatenate([late[field] for late in batches]) for field in (2, 4))
    assert (sizes.sum(), lagging.any()) == (40 * earned, False)
    assert np.average(lags, weights=sizes) == pytest.approx(DAY, rel=0.04)
