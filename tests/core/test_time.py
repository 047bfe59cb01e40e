"""Drift, late clicks and lag, from the ledger to `stats` and a worker's selections."""

import time
from itertools import count

import numpy as np
import pytest

from consumer.campaigns import Campaign, Rules
from consumer.ledger.history import History
from consumer.ledger.names import tally_name
from consumer.ledger.periods import Resolution, rolled_up
from consumer.ledger.rows import Rows
from consumer.partitions import Position
from consumer.store.folding import adopt
from consumer.times import parse_s
from consumer.views.counts import Counts
from consumer.views.reader import Reader
from tests.core.conftest import Adlever
from tests.core.counting import click, impression
from tests.core.past import DAY_S, HOUR_S, show, span
from tests.core.test_requests import Serving

_closings_ms = count(1)


def listed(counting, ads, policy="adaptive", name="home", **rules):
    counting.store.catalog.edit(name, lambda _: Campaign(Rules(policy, **rules)).with_ads(ads))


def store(counting, ad, rate, a_minute, minutes_ago, **values):
    """Steady traffic over a range of minutes, as it would have been rolled up by now."""
    now_s = int(time.time())
    starts_s = now_s // 60 * 60 - 60 * np.array(minutes_ago)
    shown = np.full(len(starts_s), a_minute)
    clicked = np.random.default_rng([len(ad), minutes_ago[0]]).binomial(shown, rate)
    minutes = np.full_like(shown, Resolution.MINUTE)
    rows = rolled_up(Rows(np.zeros_like(shown), starts_s, minutes, shown, clicked), now_s)
    history = History([tally_name("home", ad, "", values.items())], rows)
    adopt(counting.shards[0], "home", history, next(_closings_ms))


def standings(adlever, name="home"):
    return {each["ad"]: each for each in adlever.json("stats", name)["ads"]}


def collapse(counting, policy):
    """A leader with 10 million impressions at 1.2% has had no click for 40 minutes."""
    listed(counting, ["leader", "next"], policy)
    store(counting, "leader", 0.012, 1000, range(41, 10_041))
    store(counting, "leader", 0, 1000, range(1, 41))
    store(counting, "next", 0.008, 100, range(1, 10_041))


def test_adaptive_leaves_a_leader_that_collapsed_and_stats_says_when(counting, adlever):
    collapse(counting, "adaptive")
    leader, other = standings(adlever).values()
    assert leader["impressions"] == 10_040_000
    assert leader["share"] < 0.05
    assert leader["high"] < 0.004
    assert parse_s(leader["changed"]) == pytest.approx(time.time() - 40 * 60, abs=25 * 60)
    assert other["changed"] is None
    assert "'leader' changed its rate" in adlever("stats", "home").stdout
    chosen = [slots[0] for slots in Serving(counting).select(200)]
    shares = {"leader": leader["share"], "next": other["share"]}
    assert all(abs(each["probability"] - shares[each["ad"]]) < 0.002 for each in chosen)


def test_a_change_across_a_gap_in_traffic_is_dated_when_it_was_seen(counting, adlever):
    listed(counting, ["leader", "next"])
    for ad, before, after in (("leader", 0.02, 0.002), ("next", 0.01, 0.01)):
        store(counting, ad, before, 1000, range(100_000, 101_000))
        store(counting, ad, after, 1000, range(1, 41))
    changed = standings(adlever)["leader"]["changed"]
    assert parse_s(changed) == pytest.approx(time.time() - 40 * 60, abs=25 * 60)


def test_thompson_stays_with_that_leader_and_stats_says_so(counting, adlever):
    collapse(counting, "thompson")
    leader = standings(adlever)["leader"]
    assert (leader["share"], leader["low"]) == pytest.approx((1, 0.0119), abs=2e-4)
    assert leader["changed"]
    assert "thompson never forgets" in adlever("stats", "home").stdout


def test_excluding_the_hour_of_a_collapse_brings_the_leader_back(counting, adlever):
    collapse(counting, "adaptive")
    broken = span(int(time.time()) - HOUR_S, int(time.time()))
    preview = adlever.json("campaigns", "exclude", "home", *broken, "--yes")
    leader = standings(adlever)["leader"]
    assert (leader["share"] > 0.95, leader["changed"]) == (True, None)
    shares = [preview["changes"][0][when]["ads"]["leader"]["share"] for when in ("before", "after")]
    assert shares == [pytest.approx(0, abs=0.05), pytest.approx(leader["share"], abs=0.002)]


def test_clicks_that_stop_for_every_ad_are_no_collapse(counting, adlever):
    listed(counting, ["leader", "next"])
    for ad, rate, a_minute in (("leader", 0.012, 1000), ("next", 0.008, 100)):
        store(counting, ad, rate, a_minute, range(181, 10_181))
        store(counting, ad, 0, a_minute, range(1, 181))
    leader, other = standings(adlever).values()
    assert leader["share"] > 0.5
    assert (leader["changed"], other["changed"]) == (None, None)


@pytest.mark.parametrize("policy", ["adaptive", "thompson"])
def test_impressions_since_clicks_stopped_are_shown_as_pending(counting, adlever, policy):
    listed(counting, ["leader", "next"], policy)
    for ad, rate, a_minute in (("leader", 0.012, 1000), ("next", 0.008, 100)):
        store(counting, ad, rate, a_minute, range(301, 901))
        store(counting, ad, 0, a_minute, range(1, 301))
    pending = [each["pending"] for each in standings(adlever).values()]
    assert pending == pytest.approx([1 / 3, 1 / 3], abs=0.08)


def test_impressions_whose_clicks_wait_in_kafka_are_pending_and_say_nothing(counting, adlever):
    listed(counting, ["leader", "next"])
    store(counting, "leader", 0.012, 1000, range(62, 1062))
    store(counting, "next", 0.008, 100, range(62, 1062))
    before = standings(adlever)["leader"]
    store(counting, "leader", 0, 10_000, range(1, 51))
    (shard,) = counting.shards
    behind = {at: Position(0, int(time.time()) - HOUR_S, "") for at in shard.positions()}
    shard.place(shard.positions(), behind)
    leader = standings(adlever)["leader"]
    assert leader["changed"] is None
    assert leader["pending"] == pytest.approx(1 / 3, abs=0.01)
    assert leader["low"] == pytest.approx(before["low"], rel=0.1)
    assert leader["share"] > 0.99


@pytest.fixture
def late(make_counting):
    """Clicks take a day on average, and three at most. `new` has run for five hours."""
    counting, rng, now_ms = make_counting(window="3d"), np.random.default_rng(3), time.time() * 1000
    for ad, rate, hours, shown in (
        ("good", 0.12, 144, 12_000),
        ("poor", 0.08, 144, 6000),
        ("new", 0.24, 5, 4000),
    ):
        times_ms = (now_ms - rng.uniform(0, hours * HOUR_S * 1000, shown)).astype(int).tolist()
        delays_ms = np.minimum(rng.exponential(DAY_S, shown), 3 * DAY_S) * 1000
        clicks_ms = np.where(rng.random(shown) < rate, times_ms + delays_ms, np.inf).tolist()
        events = [impression(f"{ad}{n}", ad, ts) for n, ts in enumerate(times_ms)]
        counting.impressions(events, arrival=int(now_ms))
        clicks = [click(f"{ad}{n}", int(ts)) for n, ts in enumerate(clicks_ms) if ts < now_ms]
        counting.clicks(clicks, arrival=int(now_ms))
    return counting


def test_a_young_ad_is_judged_by_the_clicks_that_could_have_come(late):
    adlever = Adlever(late.env)
    listed(late, ["good", "poor", "new"])
    from_the_journal = standings(adlever)
    late.fold()
    good, _, new = (folded := standings(adlever)).values()
    assert new["rate"] < 0.04
    assert new["low"] < 0.24 < new["high"] + 0.02
    assert new["share"] > 0.8
    # Of delays that average a day, 10% are over for impressions of the last five hours.
    assert (new["pending"], good["pending"]) == pytest.approx((0.9, 0.16), abs=0.04)
    assert not any(each["changed"] for each in folded.values())
    for ad, each in folded.items():
        assert each["high"] == pytest.approx(from_the_journal[ad]["high"], rel=0.01)

    adlever("campaigns", "set", "home", "--policy", "thompson")
    textbook = standings(adlever)["new"]
    assert textbook["high"] < 0.04
    assert textbook["pending"] == pytest.approx(new["pending"], abs=0.001)
    printed = adlever("stats", "home").stdout
    assert "pending" in printed.splitlines()[0]
    assert "takes a pending click for a miss" in printed


def test_a_fit_knows_the_window_of_the_store(make_counting):
    counting = make_counting(window="90s")
    listed(counting, ["a"])
    show(counting, "a", 10, 1)
    assert counting.reader.counts("home").sums.past.window_s == 90


def test_counts_that_follow_a_fit_are_added_until_a_new_fit_is_due(counting):
    listed(counting, ["a", "b"])
    show(counting, "a", 4000, 400, time.time() - 600)
    show(counting, "b", 4000, 380, time.time() - 600)
    record, reader, now_s = counting.store.catalog.record("home"), counting.reader, time.time()

    def counts(last, after_s):
        sums = reader.sums({"home": record})["home"]
        return Counts(record, sums, now_s + after_s, last and last.index, None, last and last.fit)

    first = counts(None, 0)
    assert not counts(first, 30).differs_from(first)
    show(counting, "b", 200, 30, time.time() - 60)
    added = counts(first, 0.1)
    assert added.fit is first.fit
    assert added.differs_from(first)
    assert added.allocator.among(np.arange(2)) == pytest.approx(
        counts(None, 0.1).allocator.among(np.arange(2)), abs=0.1
    )
    assert added.evidence()[1] - first.evidence()[1] == pytest.approx([0, 30])
    assert counts(first, first.fit.until_s - now_s + 0.1).fit is not first.fit


@pytest.mark.parametrize("seed", range(4))
def test_evidence_is_the_same_however_it_is_sharded_folded_or_named(make_counting, seed):
    rng, now_s = np.random.default_rng(seed), time.time()
    half_life = ("2h", None)[seed % 2]
    steps = [
        (str(rng.choice(["a", "b", "b-again"])), 100, int(rng.integers(20)), now_s - age_s)
        for age_s in np.exp(rng.uniform(np.log(600), np.log(60 * DAY_S), 25))
    ]
    plain, mixed = make_counting(), make_counting(shards="3")
    for counting in (plain, mixed):
        listed(counting, ["a", "b"], half_life=half_life)
    for number, (ad, *step) in enumerate(steps):
        show(plain, ad[0], *step)
        show(mixed, ad, *step)
        if number % 4 == 0:
            mixed.fold()
            mixed.reader.counts("home")
    plain.fold(), mixed.fold()
    Adlever(mixed.env)("ads", "merge", "home", "b-again", "b", "--yes")
    expected = np.array(plain.reader.counts("home").evidence())
    for reader in (mixed.reader, Reader(mixed.store)):
        assert np.array(reader.counts("home").evidence()) == pytest.approx(expected, rel=0.01)


def test_a_fit_is_carried_over_new_tallies_on_any_shard(make_counting):
    counting = make_counting(shards="2")
    listed(counting, ["a", "b"])
    for ad in "ab":
        show(counting, ad, 2000, 200, time.time() - 600)
    record, now_s = counting.store.catalog.record("home"), time.time()
    first = Counts(record, counting.reader.sums({"home": record})["home"], now_s)
    show(counting, "b", 20, 2, mark="~p50")
    sums = counting.reader.sums({"home": record})["home"]
    second = Counts(record, sums, now_s, first.index, None, first.fit)
    assert (len(second.index.names), second.fit.at_s) == (6, first.fit.at_s)
    gains = np.array(second.evidence()) - first.evidence()
    assert gains == pytest.approx(np.array([[0, 20], [0, 2]]), rel=0.05)


def test_an_ad_that_is_shown_to_other_visitors_has_not_changed(counting, adlever):
    """Each ad was shown to all, and then only to those who like it. `house` suits all alike."""
    ads = ["app", "shop", "house"]
    listed(counting, ads, features=("device",))
    early, late = range(1500, 3000), range(1, 1500)
    for device, liked, disliked in (("phone", "app", "shop"), ("desktop", "shop", "app")):
        for ad, rate, spans in (
            (liked, 0.04, (early, late)),
            (disliked, 0.005, (early,)),
            ("house", 0.02, (early, late)),
        ):
            for minutes_ago in spans:
                store(counting, ad, rate, 50, minutes_ago, device=device)
    assert [each["changed"] for each in standings(adlever).values()] == [None] * 3
    assert counting.reader.counts("home").evidence()[1] == pytest.approx(
        [ad["clicks"] for ad in standings(adlever).values()], rel=0.3
    )
