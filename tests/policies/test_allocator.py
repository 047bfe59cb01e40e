import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from consumer.campaigns import POLICIES, Prior, Rules
from consumer.policies import Allocator
from consumer.policies.allocator import every_ad, shapes_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def allocator(counts, priors=None, **rules):
    impressions, clicks = np.array(counts, dtype=float).reshape(-1, 2).T
    return Allocator(Rules(**rules), impressions, clicks, shapes_of(priors) if priors else None)


def everyone(counts, priors=None, **rules):
    return allocator(counts, priors, **rules).among(np.arange(len(counts)))


def test_thompson_is_the_textbook():
    belief = allocator([(8, 8), (100, 50), (0, 0)])
    assert (belief.alpha.tolist(), belief.beta.tolist()) == ([9, 51, 1], [1, 51, 1])
    assert everyone([(0, 0), (1e6, 2e4)]) == pytest.approx([0.98, 0.02], abs=1e-4)


@pytest.mark.parametrize("policy", ["thompson", "adaptive"])
def test_an_ads_prior_beats_the_campaigns_which_beats_the_policys(policy):
    belief = allocator([(10, 1), (10, 1)], [None, Prior(5, 7)], policy=policy, prior=Prior(2, 98))
    assert (belief.alpha.tolist(), belief.beta.tolist()) == ([3, 6], [107, 16])


def test_a_narrowed_request_is_a_new_contest():
    # The first ad wins whenever the wide one would have beaten the narrow one by luck.
    belief = allocator([(1e6, 9e5), (0, 0), (1e6, 5e5)])
    assert belief.among(np.array([0, 1, 2])) == pytest.approx([0.9, 0.1, 0], abs=1e-3)
    assert belief.among(np.array([2, 1])) == pytest.approx([0.5, 0.5], abs=1e-3)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("prior", [None, Prior(2, 98)])
def test_an_ad_never_seen_is_like_one_with_no_counts(policy, prior):
    known = [(5000, 100), (300, 9)]
    chances = allocator(known, policy=policy, prior=prior).among(np.array([0, 1, -1, -1]))
    listed = everyone([*known, (0, 0), (0, 0)], policy=policy, prior=prior)
    assert chances == pytest.approx(listed)


def test_ucb_tries_each_ad_in_order_then_takes_the_highest_bound():
    assert everyone([(1, 1), (0, 0), (0, 0)], policy="ucb").tolist() == [0, 1, 0]
    assert everyone([(5, 1), (5, 1)], policy="ucb").tolist() == [1, 0]


def test_ucb_counts_the_rounds_of_ads_that_are_not_eligible():
    for others, winner in [(0, 0), (1e9, 1)]:
        bonus = math.sqrt(1.5 * math.log(others + 501))
        assert np.argmax([0.3 + bonus / 20, 0.1 + bonus / 10]) == winner
        belief = allocator([(400, 120), (100, 10), (others, 0)], policy="ucb")
        assert belief.among(np.array([0, 1]))[winner] == 1


def test_a_floor_lifts_only_the_ads_below_it():
    counts = [(1000, 100), (1000, 95), (1000, 10)]
    free, floored = everyone(counts), everyone(counts, floor=0.05)
    assert floored == pytest.approx([0.95 * free[0], 0.95 * free[1], 0.05])
    assert everyone(counts[:2], floor=0.05) == pytest.approx(everyone(counts[:2]))
    assert everyone(counts, floor=0.05, policy="ucb") == pytest.approx([0.9, 0.05, 0.05])
    assert everyone(counts, floor=0.4) == pytest.approx([1 / 3] * 3)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("floor", [0, 0.02])
def test_forty_new_ads_cannot_crowd_out_a_proven_one(policy, floor):
    counts = [(10_000, 200)] + [(0, 0)] * 40
    assert everyone(counts, policy=policy, floor=floor, unproven_cap=0.2)[0] == pytest.approx(0.8)


@pytest.mark.parametrize(("rate", "trial"), [(0.004, 2500), (0.02, 500), (0.25, 100)])
def test_an_ad_is_proven_by_a_trial_that_suits_the_campaigns_rate(rate, trial):
    def share(impressions):
        counts = [(1e7, 1e7 * rate), (impressions, 0)]
        return everyone(counts, policy="uniform", unproven_cap=0.1)[1]

    assert (share(trial * 0.99), share(trial * 1.01)) == pytest.approx((0.1, 0.5))


def test_only_an_ads_own_prior_proves_it():
    counts, strong = [(10_000, 200), (0, 0)], Prior(200, 9800)
    assert everyone(counts, [None, strong], unproven_cap=0.1)[1] > 0.4
    assert everyone(counts, prior=strong, unproven_cap=0.1)[1] == pytest.approx(0.1)


def test_the_cap_waits_for_a_proven_ad_to_be_eligible():
    belief = allocator([(10_000, 200), (0, 0), (0, 0)], unproven_cap=0.1)
    assert belief.among(np.array([1, 2])) == pytest.approx([0.5, 0.5])


amounts = st.just(0.0) | st.floats(-3, 10).map(lambda exponent: 10**exponent) | st.just(5e-324)
ad_counts = st.tuples(amounts, st.floats(0, 1)).map(lambda pair: (pair[0], pair[0] * pair[1]))
priors = st.none() | st.builds(Prior, *[st.floats(-2, 12).map(lambda x: 10**x)] * 2)


@given(
    st.lists(st.tuples(ad_counts, priors), max_size=8),
    st.sampled_from(POLICIES),
    priors,
    st.just(0.0) | st.floats(0, 1),
    st.just(1.0) | st.floats(0, 1),
    st.data(),
)
def test_any_campaign_gives_a_distribution(ads, policy, prior, floor, cap, data):
    counts, own = [ad[0] for ad in ads], [ad[1] for ad in ads]
    belief = allocator(counts, own, policy=policy, prior=prior, floor=floor, unproven_cap=cap)
    eligible = data.draw(st.lists(st.integers(-1, len(ads) - 1), min_size=1, unique=True))
    chances = belief.among(np.array(eligible))
    assert chances.sum() == pytest.approx(1)
    assert chances.min() >= (min(floor, 1 / len(eligible)) * 0.999 if cap == 1 else 0)
    assert (belief.alpha > 0).all()
    assert (belief.beta > 0).all()


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(
    "rules",
    [
        {},
        {"floor": 0.05},
        {"unproven_cap": 0.1},
        {"unproven_cap": 0},
        {"floor": 0.04, "unproven_cap": 0.1, "holdout": 0.2, "prior": Prior(2, 98)},
    ],
    ids=str,
)
def test_each_of_many_runs_gets_what_it_would_alone(policy, rules):
    rng, rules = np.random.default_rng(0), Rules(policy, **rules)
    impressions = rng.choice([0.0, 30, 400, 5000], (8, 5, 6))
    impressions[0, 0], impressions[0, 1] = 0, 5000
    clicks = rng.binomial(impressions.astype(int), rng.uniform(0.01, 0.05, (8, 5, 1))) * 1.0
    for own in (None, shapes_of([None, Prior(30, 900), None, None, Prior(1, 9), None])):
        together = Allocator(rules, impressions, clicks, own).shares(every_ad(clicks.shape))
        for run in np.ndindex(8, 5):
            alone = Allocator(rules, impressions[run], clicks[run], own).shares(np.arange(6))
            assert together[run] == pytest.approx(alone, abs=2e-3)
