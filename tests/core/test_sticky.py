"""A sticky campaign keeps each user on one ad, and its probabilities are true over users."""

import json
import time
from collections import Counter

import numpy as np
import pytest

from consumer.campaigns import Campaign, Rules
from consumer.ledger.names import tally_name
from consumer.policies import contenders, interval
from consumer.policies.holds import Hold
from consumer.policies.race import Race, keys_of
from consumer.records import Record
from consumer.serve.draft import Rng
from consumer.serve.snapshot import CacheBudget, Snapshot
from consumer.views.counts import Counts
from consumer.views.sums import Sums
from consumer.wire import ids
from consumer.wire.selections import Request
from tests.core.test_contexts_served import DESKTOP, PHONE, serving_of
from tests.core.test_requests import Serving

USERS = 6000


def names(count):
    return [f"ad {number}" for number in range(count)]


def snapshot(ads, name="home", holds=None, merges=None, sticky=True, **rules):
    rng = np.random.default_rng(0)
    shown = rng.integers(200, 2000, ads)
    counted = np.array([shown, rng.binomial(shown, 0.03)], float)
    sums = Sums([tally_name(name, ad, "") for ad in names(ads)], counted)
    campaign = Campaign(Rules(**{"policy": "thompson"} | rules, sticky=sticky)).with_ads(names(ads))
    record = Record(campaign, merges=merges or {})
    return Snapshot(name, Counts(record, sums, time.time(), holds=holds), CacheBudget())


def pages(snapshot, users=USERS, seed=0, **fields):
    """Each user's selections, by the steps that the dispatcher takes."""
    rng, found = Rng(seed), []
    for user in range(users):
        request = Request(user=user, **fields)
        if not fields:
            found.append([snapshot.select_one(request, rng)])
            continue
        while (draft := snapshot.start_draft(request, rng)) is None:
            list(snapshot.precompute())
        assert not snapshot.fills_in_bulk(draft)
        list(snapshot.fill(draft, rng))
        found.append(draft.selections)
    return found


def ads_of(pages):
    return [[each.ad for each in page] for page in pages]


def leaders(snapshot):
    index = snapshot.counts.index
    return [
        index.active_ads[place] for place in np.argsort(-snapshot.allocator.among(index.active))
    ]


def assert_drawn_by(pairs, truth):
    """Each pair of an ad and its stated probability is as likely as `truth` says."""
    assert max(abs(stated - truth[ad]) for ad, stated in pairs) < 0.002
    counts = Counter(ad for ad, _ in pairs)
    for ad, chance in truth.items():
        expected = chance * len(pairs)
        assert abs(counts[ad] - expected) <= 4 * (expected * (1 - chance)) ** 0.5 + 3, ad


def assert_true(snapshot, selections, eligible, held_out=False):
    rows = np.array([snapshot.counts.index.row_of.get(ad, -1) for ad in eligible])
    chances = (snapshot.allocator.held_out if held_out else snapshot.allocator.among)(rows)
    pairs = [(each.ad, each.probability) for each in selections]
    assert_drawn_by(pairs, dict(zip(eligible, chances.tolist(), strict=True)))


def winners(chances, ads, users=40_000, campaign="home"):
    keys = keys_of(ads)
    return np.array([Race(keys, campaign, str(user)).winner(chances.data) for user in range(users)])


@pytest.mark.parametrize("ads", [2, 10, 300])
def test_shares_equal_the_chances_and_a_move_of_one_percent_moves_two_at_most(ads):
    rng = np.random.default_rng(ads)
    before = rng.dirichlet(np.full(ads, 2.0))
    losing = np.arange(ads) % 2 == 0
    after = before * np.where(
        losing, 1 - 0.01 / before[losing].sum(), 1 + 0.01 / before[~losing].sum()
    )
    assert np.abs(after - before).sum() / 2 == pytest.approx(0.01)
    first, second = winners(before, names(ads)), winners(after, names(ads))
    expected = before * len(first)
    chi_square = ((np.bincount(first, minlength=ads) - expected) ** 2 / expected).sum()
    assert chi_square < ads + 4 * (2 * ads) ** 0.5
    assert 0.008 < (first != second).mean() <= 0.02


def test_adding_an_ad_moves_only_the_users_that_it_takes():
    before = winners(np.full(4, 1 / 4), list("abcd"), 5000)
    after = winners(np.full(5, 1 / 5), list("xabcd"), 5000) - 1
    assert set(after[before != after]) == {-1}


def test_campaigns_draw_independently():
    even = np.full(2, 0.5)
    one, other = (winners(even, ["a", "b"], 10_000, campaign) for campaign in ("home", "homf"))
    assert (one == other).mean() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("holdout", [0.1, 0.5])
def test_the_ad_is_independent_of_the_holdouts_side(holdout):
    own = snapshot(5, holdout=holdout)
    served = [first for (first,) in pages(own, 20_000)]
    for side in (False, True):
        some = [each for each in served if ids.is_held_out(ids.group_of(each.id)) == side]
        assert len(some) / len(served) == pytest.approx(holdout if side else 1 - holdout, abs=0.012)
        assert_true(own, some, names(5), side)


@pytest.mark.parametrize(
    ("ads", "rules"),
    [
        (5, {}),
        (5, {"floor": 0.15}),
        (5, {"policy": "uniform"}),
        (5, {"policy": "ucb"}),
        (24, {"holds": {"ad 1": Hold("unseen", 0, 0, 0, 0)}}),
        (1200, {}),
    ],
)
def test_each_slot_has_true_probabilities(ads, rules):
    own = snapshot(ads, **rules)
    best, *left = leaders(own)
    served = pages(own, count=3, exclude=(best,))
    assert {len(set(page) - {best}) for page in ads_of(served)} == {3}
    for slot in range(3):
        assert_true(own, [page[slot] for page in served], left)
        [(commonest, _)] = Counter(page[slot].ad for page in served).most_common(1)
        served = [page for page in served if page[slot].ad == commonest]
        left.remove(commonest)


def test_named_ads_have_true_probabilities_in_any_order_and_under_a_merged_name():
    own = snapshot(30, merges={"old": "ad 2"})
    named = ("ad 1", "ad 2", "ad 3", "new", "newer")
    served = pages(own, ads=named)
    assert_true(own, [first for (first,) in served], named)
    again = pages(own, 500, ads=("newer", "new", "ad 3", "old", "ad 1"))
    assert [[ad.replace("old", "ad 2")] for (ad,) in ads_of(again)] == ads_of(served[:500])


@pytest.mark.parametrize("ads", [5, 40, 1200])
def test_workers_agree_whatever_they_have_served_before(ads):
    busy = snapshot(ads, holdout=0.2)
    best = leaders(busy)
    forms = [{"count": 4}, {"exclude": tuple(best[:2])}, {"ads": tuple(best[1:5]), "count": 2}, {}]
    for form in forms:
        pages(busy, 100, **form)
    for form in forms:
        fresh, used = pages(snapshot(ads, holdout=0.2), 300, 1, **form), pages(busy, 300, **form)
        assert [[(s.ad, s.probability) for s in page] for page in fresh] == [
            [(s.ad, s.probability) for s in page] for page in used
        ]


def test_the_first_slot_is_the_plain_answer_and_a_longer_page_only_adds_to_it():
    own = snapshot(1200)
    plain, three, ten = (
        ads_of(pages(own, 300, **form)) for form in ({}, {"count": 3}, {"count": 10})
    )
    assert [page[:1] for page in three] == plain
    assert [page[:3] for page in ten] == three


@pytest.mark.parametrize(("count", "excluded"), [(1, 1), (2, 3), (10, 0), (100, 64)])
def test_the_contenders_win_as_they_would_among_all_the_ads(monkeypatch, count, excluded):
    own, users = snapshot(1200), 600 // count
    form = {"count": count, "exclude": tuple(leaders(own)[:excluded])}
    monkeypatch.setattr(contenders, "_SPARE_DEVIATIONS", -0.9)
    pruned = ads_of(pages(own, users, **form))
    assert own._precomputed.contenders
    monkeypatch.setattr(contenders, "_SPARE_DEVIATIONS", 1e200)
    assert pruned == ads_of(pages(own, users, **form))


def ask(serving, users, **fields):
    messages = [
        json.dumps({"campaign": "home", "request_id": n, "user": user} | fields).encode()
        for n, user in enumerate(users)
    ]
    replies = sorted(
        (reply for _, reply in serving.raw_all(messages)), key=lambda r: r["request_id"]
    )
    return [[(s["ad"], s["probability"]) for s in reply["selections"]] for reply in replies]


@pytest.mark.parametrize("fields", [{}, {"count": 2}, {"exclude": ["a"]}, {"ads": ["b", "c", "d"]}])
def test_each_context_keeps_its_users_with_its_own_probabilities(counting, fields):
    serving, other = serving_of(counting, sticky=True), Serving(counting)
    for context in (PHONE, DESKTOP):
        served = ask(serving, range(2000), context=context, **fields)
        assert_drawn_by([first for first, *_ in served], dict(first for first, *_ in served))
        again = ask(other, map(str, range(300)), context=context, **fields)
        assert [[ad for ad, _ in page] for page in again] == [
            [ad for ad, _ in page] for page in served[:300]
        ]


def test_the_rule_goes_on_and_off_and_needs_a_user(adlever, counting):
    adlever("ads", "add", "home", "a", "b", "c")
    serving = Serving(counting)

    def seen(user):
        serving.refresh("home")
        return {ad for ((ad, _),) in ask(serving, [user] * 60)}

    assert len(seen("u")) == 3
    assert adlever.json("campaigns", "set", "home", "--sticky")["sticky"] is True
    assert (len(seen("u")), len(seen(None)), len(seen(" "))) == (1, 3, 3)
    assert "not independent" in adlever("stats", "home").stdout
    assert adlever.json("campaigns", "set", "home", "--floor", "0.1")["sticky"] is True
    adlever("campaigns", "set", "home", "--no-sticky")
    assert len(seen("u")) == 3
    assert "sticky: on -> off" in adlever("campaigns", "history", "home").stdout
    adlever("campaigns", "undo", "home")
    assert len(seen("u")) == 1


@pytest.mark.parametrize(("visits", "covered"), [(1, 0.95), (10, 0.93), (100, 0.75)])
def test_returning_users_make_an_interval_too_narrow_by_the_design_effect(visits, covered):
    """Users' own rates have a mean and a standard deviation of 2%. These are the docs' figures."""
    rng, users = np.random.default_rng(visits), 20_000 // visits
    clicks = np.array(
        [rng.binomial(visits, rng.beta(0.96, 47.04, users)).sum() for _ in range(1000)]
    )
    low, high = interval(1.0 + clicks, 1.0 + 20_000 - clicks)
    assert ((low < 0.02) & (high > 0.02)).mean() == pytest.approx(covered, abs=0.025)
