"""Which ads are held, and what that does to the probabilities."""

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from consumer.campaigns import POLICIES, Rules
from consumer.policies import Allocator
from consumer.policies.holds import HELD_SHARE, WATCHED_ADS, Hold, Selections, holds, review
from tests.policies.site import Site

RATES = {"Winner": 0.05, "Spring sale": 0.005}
MORE = RATES | {"a": 0.01, "b": 0.01}
SLOW, FAST = 10, 4000

every_policy = pytest.mark.parametrize("policy", POLICIES)


def misreporting(rates=RATES, ad="Spring sale", name="spring-sale", **options):
    site = Site(rates, **options)
    site.names = {ad: name}
    return site


def held_s(site):
    return sum(seconds for (_, reason), seconds in site.reasons.items() if reason != "silent")


@every_policy
@pytest.mark.parametrize(
    ("name", "per_second", "shown"),
    [("spring-sale", SLOW, 1), ("spring-sale", FAST, 1), ("x", FAST, 0.05), (None, SLOW, 1)],
)
def test_a_misreported_ad_gets_little_and_the_others_are_left_alone(
    policy, name, per_second, shown
):
    site = misreporting(name=name, per_second=per_second, policy=policy)
    site.shown = shown
    assert site.run(10_000)["Spring sale"] < 0.15
    assert {ad for ad, reason in site.reasons if reason != "silent"} == {"Spring sale"}


@every_policy
@pytest.mark.parametrize("earlier_requests", [0, 2000])
def test_an_unreported_ad_gets_little_of_a_burst(policy, earlier_requests):
    site = misreporting({"Winner": 0.05}, name=None, per_second=FAST, policy=policy)
    site.delay_s = 0.1
    if earlier_requests:
        site.run(earlier_requests)
    site.rates = RATES
    assert site.run(10_000)["Spring sale"] < 0.15


@every_policy
def test_several_are_held_together_and_each_can_recover(policy):
    site = Site(MORE, policy=policy, floor=0.1)
    site.names = {"a": "A", "b": "B", "Spring sale": None}
    site.run(4000)
    shares = site.run(6000)
    assert sum(shares[ad] for ad in site.names) == pytest.approx(HELD_SHARE, abs=0.006)
    del site.names["b"]
    site.run(2000)
    assert site.holds.keys() == {"a", "Spring sale"}


@pytest.mark.parametrize("policy", ["thompson", "ucb"])
@pytest.mark.parametrize("name", ["winner", None])
def test_a_leader_is_held_after_a_bad_deploy_until_the_next_mends_it(policy, name):
    site = Site({"Winner": 0.5, "Spring sale": 0.005}, policy=policy)
    assert site.run(10_000)["Winner"] > 0.95
    site.names = {"Winner": name}
    site.run(2500)
    for _ in range(10):
        assert site.run(1000)["Winner"] < 0.04
    assert site.holds["Winner"].reason == "unseen"
    site.names = {}
    site.run(600)
    assert site.run(1000)["Winner"] > 0.9
    assert site.holds == {}


def test_a_stray_impression_now_and_then_releases_nothing():
    site = misreporting()
    site.run(1000)
    for _ in range(5):
        site.impressions["Spring sale"] += 1
        assert site.run(4000)["Spring sale"] < 0.03


@pytest.mark.parametrize("slots_shown", [1, 3])
@pytest.mark.parametrize("name", ["spring-sale", None])
def test_it_is_caught_when_requests_ask_for_several_ads(slots_shown, name):
    site = misreporting(MORE, name=name, per_second=1000)
    site.slots, site.slots_shown = 3, slots_shown
    assert site.run(10_000)["Spring sale"] < 0.15
    assert site.holds.keys() == {"Spring sale"}


def test_a_misnamed_ad_is_caught_in_a_later_slot_too():
    site = Site({"first": 0.6, "second": 0.3, "third": 0.01}, per_second=FAST)
    site.slots = site.slots_shown = 2
    site.run(4000)
    site.names = {"second": "2nd"}
    assert site.run(1000) == {"first": 1}
    assert site.holds.keys() == {"second"}


@every_policy
@pytest.mark.parametrize(("shown", "slots"), [(0.05, 1), (0.3, 1), (1, 3), (0.05, 3)])
def test_a_site_that_shows_only_some_selections_has_no_ad_held(policy, shown, slots):
    site = Site(MORE, per_second=2000, policy=policy)
    site.shown, site.slots = shown, slots
    site.run(20_000 // slots)
    assert not site.reasons


@every_policy
@pytest.mark.parametrize("unread", [{*MORE, "new"}, {"Winner"}], ids=["all", "one partition"])
def test_an_outage_and_its_catch_up_hold_no_ad(policy, unread):
    site = Site(MORE, per_second=400, policy=policy)
    site.run(4000)
    site.unread = unread
    site.rates["new"] = 0.01
    site.run(12_000)
    assert not site.reasons
    site.unread, site.read_per_second = set(), 1000
    site.run(12_000)
    assert not site.reasons


@every_policy
@pytest.mark.parametrize("commit_s", [10, 15, 31])
def test_a_misreported_ad_is_held_once_its_first_transaction_commits(policy, commit_s):
    site = misreporting(policy=policy)
    site.commit_s = commit_s
    # `ucb` tries one new ad at a time, so the first transaction has nothing of this one.
    site.run(100 * (commit_s * (2 if policy == "ucb" else 1) + 2))
    assert site.run(7000)["Spring sale"] < 0.03
    assert {ad for ad, _ in site.reasons} == {"Spring sale"}


@pytest.mark.parametrize("commit_s", [2, 5, 10, 15])
def test_a_misreported_ad_gets_little_of_a_site_with_transactions(commit_s):
    site = misreporting()
    site.commit_s = commit_s
    assert site.run(10_000)["Spring sale"] < 0.15


@every_policy
@pytest.mark.parametrize("name", ["spring-sale", None])
@pytest.mark.parametrize(("commit_s", "lag_s"), [(15, 0), (0, 20)])
def test_it_is_held_even_if_counting_is_always_behind(policy, name, commit_s, lag_s):
    site = misreporting(name=name, policy=policy)
    site.commit_s, site.lag_s = commit_s, lag_s
    site.run(10_000)
    assert site.run(5000)["Spring sale"] < 0.03


@every_policy
@pytest.mark.parametrize("shown", [1, 0.05])
@pytest.mark.parametrize(("commit_s", "lag_s"), [(10, 0), (31, 0), (0, 20)])
def test_transactions_and_steady_lag_hold_no_ad_that_is_reported(policy, shown, commit_s, lag_s):
    site = Site(MORE, policy=policy)
    site.shown, site.commit_s, site.lag_s = shown, commit_s, lag_s
    site.run(7000)
    assert not site.reasons
    site.rates["new"] = 0.01
    site.run(10_000)
    assert not site.reasons


def test_a_held_ad_stays_held_through_an_outage():
    site = misreporting()
    site.run(1000)
    site.unread = {"Winner", "spring-sale"}
    assert site.run(5000)["Spring sale"] < 0.03


@every_policy
def test_a_new_ad_with_slow_impressions_is_held_only_until_they_come(policy):
    site = Site(MORE, per_second=1000, policy=policy)
    site.delay_s = 3
    site.run(12_000)
    site.rates["new"] = 0.1
    site.run(12_000)
    assert held_s(site) <= 3
    assert not any(reason == "unseen" for _, reason in site.reasons)
    assert site.holds == {}


def test_a_site_that_stops_reporting_loses_little_and_has_no_ad_blamed():
    site = Site(RATES, per_second=1000)
    site.run(10_000)
    site.shown = 0
    assert site.run(50_000)["Winner"] > 0.98
    assert held_s(site) == 0


def test_a_flood_of_invented_names_takes_bounded_room_and_hides_nothing():
    last, impressions = None, {"good": 0}
    for step in range(20):
        flood = {f"{step} {n}": 1 for n in range(1000)}
        impressions["good"] += 300
        selections = Selections(flood | {"bad": 300, "good": 300})
        last = review(last, selections, impressions, 1000 + step, 1000 + step)
    assert holds(last).keys() == {"bad"}
    assert len(last.ads) == WATCHED_ADS + 1
    assert len(msgspec.json.encode(last)) < 50_000


@given(
    st.sampled_from(POLICIES),
    st.lists(
        st.tuples(st.integers(0, 5000), st.sampled_from([None, None, "silent", "unseen"])),
        min_size=1,
        max_size=6,
    ),
    st.sampled_from([0, 0.01, 0.3]),
    st.sampled_from([0, 0.01, 0.2, 1]),
)
def test_probabilities_keep_to_every_limit_at_once(policy, ads, floor, cap):
    impressions = np.array([count for count, _ in ads], float)
    limited = {row: Hold(reason, 0, 0, 0, 0) for row, (_, reason) in enumerate(ads) if reason}
    allocator = Allocator(
        Rules(policy, None, None, floor, cap), impressions, impressions / 2, None, limited
    )
    held, unproven = np.array([reason == "unseen" for _, reason in ads]), impressions < 100
    served, held_out = allocator.among(np.arange(len(ads))), allocator.held_out(np.arange(len(ads)))
    for chances in (served, held_out):
        assert chances.min() >= 0
        assert chances.sum() == pytest.approx(1)
        assert held.all() or chances[held].sum() <= HELD_SHARE + 1e-9
    assert len(set(held_out[~held])) <= 1
    if (~unproven & ~held).any():
        assert served[unproven].sum() <= cap + 1e-9
