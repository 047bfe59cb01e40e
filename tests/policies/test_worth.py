"""What the policies make of orders and prices."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from consumer.campaigns import POLICIES, Prior, Rules
from consumer.policies import Allocator
from consumer.policies.order_sizes import mean_orders
from consumer.policies.sales import Sales, Sold, weighed_sales
from consumer.policies.timeline import DELAY_BUCKETS, Timeline
from consumer.policies.worth import Earnings
from producer_sim.evaluate.order_book import sizes_of

LEARNERS = "adaptive", "thompson", "ucb"


def by_size(values):
    """`values` has a list for each ad."""
    sums = np.zeros((2, len(values), 128))
    for ad, own in enumerate(np.array(each, float) for each in values):
        np.add.at(sums, (0, ad, sizes_of(own)), 1)
        np.add.at(sums, (1, ad, sizes_of(own)), own)
    return sums


def allocator_of(impressions, clicks, values=None, prices=0.0, pending=0.0, goal="value", **rules):
    impressions, clicks = np.broadcast_arrays(np.array(impressions, float), np.array(clicks, float))
    sales = None
    if values is not None:
        sized, value = by_size(values)
        waiting = clicks * pending
        sales = Sales(clicks - waiting, waiting, sized.sum(axis=1), 0 * clicks, sized, value)
    earnings = Earnings(goal, prices + 0 * clicks, sales)
    rules = Rules(**{"policy": "adaptive", **rules}, goal=goal)
    return Allocator(rules, impressions, clicks, earnings=earnings)


def shares(*counts, **more):
    allocator = allocator_of(*counts, **more)
    return allocator.shares(np.arange(len(allocator.alpha)))


def orders(count, mean=50.0, spread=0.8, seed=0):
    return list(mean * np.random.default_rng(seed).lognormal(-(spread**2) / 2, spread, count))


@pytest.mark.parametrize("policy", LEARNERS)
def test_an_ad_that_earns_13_times_more_takes_the_traffic(policy):
    values = [orders(20), orders(20, seed=1), orders(10, 1300, seed=2)]
    assert shares(20_000, [1000, 900, 500], values, policy=policy)[2] > 0.95


@pytest.mark.parametrize("policy", LEARNERS)
def test_the_goal_conversions_counts_orders_and_nothing_else(policy):
    values = [orders(20, 5000), orders(60, 1)]
    found = shares(20_000, [1000, 500], values, [9, 0], goal="conversions", policy=policy)
    assert found[1] > 0.95


@pytest.mark.parametrize("policy", LEARNERS)
def test_prices_alone_decide_where_no_conversion_can_come(policy):
    assert shares(50_000, [2000, 1000, 3000], None, [1, 3, 0], policy=policy)[1] > 0.99


@pytest.mark.parametrize("policy", LEARNERS)
def test_equal_prices_choose_as_clicks_do(policy):
    counts = np.array([[4000, 3000, 500], [80, 66, 9]], float)
    plain = Allocator(Rules(policy), *counts).shares(np.arange(3))
    assert shares(*counts, None, 0.37, policy=policy) == pytest.approx(plain, abs=0.01)


def test_clicks_decide_among_ads_that_are_worth_nothing():
    allocator = allocator_of(50_000, [1000, 500, 1500], None, [1, 0, 0])
    assert allocator.among(np.array([1, 2]))[1] > 0.99


def test_clicks_lead_until_orders_come():
    assert shares(5000, [200, 50, 50], [[], [], []], pending=0.9)[0] > 0.8


@pytest.mark.parametrize("policy", ["adaptive", "thompson"])
@pytest.mark.parametrize("goal", ["conversions", "value"])
@pytest.mark.parametrize(("sold", "pending"), [(0, 0.9), (0, 0), (3, 0.5)])
def test_an_ad_with_no_click_yet_is_explored_as_under_clicks_and_for_longer(
    policy, goal, sold, pending
):
    def over_clicks(shown):
        counts = np.array([[5000, 5000, shown], [100, 90, 0]], float)
        values = [orders(sold), orders(sold, seed=1), []]
        found = shares(*counts, values, pending=pending, goal=goal, policy=policy)
        return found[2] / Allocator(Rules(policy), *counts).shares(np.arange(3))[2]

    assert over_clicks(0) == pytest.approx(1, abs=0.25)
    assert over_clicks(50) > 0.5
    assert over_clicks(200) > 1


@pytest.mark.parametrize("policy", ["adaptive", "thompson"])
def test_an_ad_that_earns_only_by_orders_competes_with_one_that_only_has_a_price(policy):
    def share(clicks, values):
        counts = [500_000, 50 * clicks], [10_000, clicks], [[], values]
        return shares(*counts, [0.5, 0], policy=policy)[1]

    assert share(10, []) > 0.1
    assert share(100, orders(4)) > 0.8
    assert share(1000, []) < 0.001


def test_an_ad_that_sells_far_more_often_than_the_rest_is_soon_believed():
    values = [*(orders(10, seed=seed) for seed in range(9)), orders(8)]
    assert shares([50_000] * 9 + [5000], [1000] * 9 + [20], values, policy="thompson")[9] > 0.9


@pytest.mark.parametrize("policy", LEARNERS)
@pytest.mark.parametrize("spread", [0, 0.8])
@pytest.mark.parametrize("huge", [[5000], [1e9], [1e6, 2e6]])
def test_huge_orders_count_for_no_more_than_usual_ones(policy, spread, huge):
    others = orders(60, spread=spread), orders(40, spread=spread, seed=1)
    usual, found = (
        shares(50_000, [1000, 1000], [others[0], others[1] + more], policy=policy)[1]
        for more in ([50] * len(huge), huge)
    )
    assert found < min(usual + 0.05, 0.3)


@pytest.mark.parametrize("policy", ["adaptive", "thompson"])
def test_an_ad_whose_only_order_is_huge_gets_a_trial_of_half_the_traffic_at_most(policy):
    trial = shares([100_000, 2000], [2000, 25], [orders(80), [1e6]], policy=policy)
    assert trial[1] == pytest.approx(0.5)
    later = {"pending": np.array([0, 0.9]), "policy": policy}
    huge, usual = (
        shares([100_000, 20_000], [2000, 250], [orders(80), [value]], **later)[1]
        for value in (1e6, 50)
    )
    assert huge <= usual < 0.3


@pytest.mark.parametrize("policy", ["adaptive", "thompson"])
def test_an_ad_whose_first_two_orders_are_both_large_is_believed(policy):
    counts = [100_000, 20_000], [2000, 200]
    waiting = {"pending": np.array([0, 0.8]), "policy": policy}
    assert shares(*counts, [orders(80), [900, 1500]], **waiting)[1] > 0.8
    assert shares(*counts, [orders(80), [40, 1e6]], **waiting)[1] < 0.5


def test_a_faded_order_does_not_confirm_a_huge_one():
    sums = by_size([orders(80), [40, 1e6]])
    sums[:, 1, sizes_of(np.array(40.0))] *= 0.6
    assert mean_orders(*sums, np.ones(1)).flukes.tolist() == [0, 1]


def test_an_ad_is_not_blamed_for_orders_that_are_still_to_come():
    counts = [100_000, 25_000], [2000, 800], [orders(80), []]
    assert shares(*counts)[1] < 0.001
    assert shares(*counts, pending=np.array([0, 1]))[1] > 0.5


@pytest.mark.parametrize("policy", ["adaptive", "thompson"])
@pytest.mark.parametrize(
    ("mean_order", "rival_price", "left", "share"),
    [(1300, 0, 0.5, 1), (1300, 0, 0.01, 0.5), (80, 0, 0.5, 0.5), (1300, 35, 0.5, 0.5)],
)
def test_a_leader_whose_orders_fall_is_checked_only_if_it_may_be_worth_less_than_a_rival(
    policy, mean_order, rival_price, left, share
):
    """Both sell on 4% of clicks until the last of 20 days. The rival's orders are 50."""
    day, days = 86_400, np.arange(20)
    clicks = np.array([5000.0 + 0 * days, 5000 * (days < 2)])
    counts = 0.04 * clicks
    counts[0, -1] *= left
    place = np.flatnonzero(counts)
    each = np.where(place < len(days), float(mean_order), 50)
    sold = Sold(place, sizes_of(each), counts.take(place), counts.take(place) * each)
    past = Timeline(days * day, clicks, counts, np.zeros(DELAY_BUCKETS), 0, 20 * day)
    earnings = Earnings("value", np.array([0, rival_price]), weighed_sales(past, sold, 1.0)[0])
    clicked = clicks.sum(axis=1)
    allocator = Allocator(Rules(policy, goal="value"), 50 * clicked, clicked, earnings=earnings)
    assert allocator.shares(np.arange(2))[0] == pytest.approx(share, abs=0.01)


def test_a_click_may_bring_many_orders():
    allocator = allocator_of(10_000, [200, 100], [orders(400), orders(900)], goal="conversions")
    assert allocator.worth.mean == pytest.approx([0.04, 0.09], rel=0.05)


def test_the_mean_order_ends_as_the_plain_mean_whatever_the_shape():
    mixed = [5] * 900 + [500] * 100
    found = mean_orders(*by_size([mixed, [40] * 1000, [0.01] * 300 + [60] * 700]), np.ones(1))
    assert found.mean == pytest.approx([54.5, 40, 42], rel=0.05)


def test_the_intervals_hold_about_as_often_as_they_say():
    rng, held = np.random.default_rng(0), []
    for seed in range(100):
        rates, sold, means = (m * rng.lognormal(0, 0.4, 8) for m in (0.02, 0.04, 50))
        impressions = rng.integers(1000, 100_000, 8)
        clicks = rng.binomial(impressions, rates)
        values = [
            orders(count, mean, 1.0, [seed, ad])
            for ad, (count, mean) in enumerate(zip(rng.poisson(clicks * sold), means, strict=True))
        ]
        low, high = allocator_of(impressions, clicks, values).worth.interval()
        held += list((low < rates * sold * means) & (rates * sold * means < high))
    assert 0.92 < np.mean(held) < 0.99


def test_the_rules_apply_as_ever():
    counts = [20_000, 20_000, 50], [1000, 500, 2], [orders(20), orders(20, 900), []]
    found = shares(*counts, floor=0.1, holdout=0.3, unproven_cap=0.05)
    assert found == pytest.approx([0.17, 0.695, 0.135], abs=0.001)
    sceptical = allocator_of(*counts, prior=Prior(1, 10**6)).worth.mean
    assert sceptical[1] < allocator_of(*counts).worth.mean[1] / 20


def test_a_goal_cannot_be_left_out_by_mistake():
    with pytest.raises(ValueError, match="the goal value needs earnings"):
        Allocator(Rules(goal="value"), np.ones(2), np.ones(2))


_ad = st.tuples(
    st.sampled_from([0, 1, 30, 10**4, 10**11]),
    st.floats(0, 1),
    st.sampled_from([0, 0, 1e-4, 1, 1e9]),
    st.lists(st.sampled_from([1e-4, 1, 49.9, 1e9]), max_size=6),
    st.sampled_from([0, 0.5, 1]),
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(_ad, min_size=1, max_size=5), st.sampled_from(POLICIES), st.booleans())
def test_any_counts_give_the_probabilities_that_are_drawn_with(ads, policy, sells):
    impressions, rates, prices, values, pending = zip(*ads, strict=True)
    counts = impressions, np.floor(np.multiply(impressions, rates)), values if sells else None
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        allocator = allocator_of(*counts, np.array(prices), np.array(pending), policy=policy)
        found, (low, high) = allocator.shares(np.arange(len(ads))), allocator.worth.interval()
    assert found.sum() == pytest.approx(1)
    assert (low <= high).all()
    if allocator.drawn_shapes and allocator.is_bare_contest:
        draws = np.random.default_rng(0).beta(*allocator.drawn_shapes, (4000, len(ads) + 1))[:, :-1]
        won = np.bincount(draws.argmax(axis=1), minlength=len(ads)) / 4000
        assert found == pytest.approx(won, abs=0.04)
