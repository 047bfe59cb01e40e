"""Large campaigns, costly requests, deadlines, and a Redis that is out of reach."""

import json
import math
import time
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest

from consumer.campaigns import Campaign, Rules
from consumer.errors import RedisUnavailableError
from consumer.ledger.history import History
from consumer.ledger.names import tally_name
from consumer.ledger.rows import Rows
from consumer.policies import chance_of_best
from consumer.redis.link import publish_template
from consumer.serve import cache, dispatcher, refresher
from consumer.serve.snapshot import Snapshot
from consumer.store import folding
from consumer.wire.selections import Request
from tests.core.counting import T0, click, impression
from tests.core.test_requests import Serving
from tests.faults.waiting import eventually

DRAWS = 20_000


class Large:
    def __init__(self, counting, ads, name="large", **rules):
        rng = np.random.default_rng(0)
        self.ads = [f"ad {number}" for number in range(ads)]
        self.shown = rng.integers(200, 2000, ads)
        self.clicked = rng.binomial(self.shown, 0.03 * rng.lognormal(0, 0.1, ads))
        rows = Rows(np.arange(ads), *np.zeros((2, ads), int), self.shown, self.clicked)
        history = History([tally_name(name, ad, "") for ad in self.ads], rows)
        folding.adopt(counting.shards[0], name, history, T0)
        counting.store.catalog.edit(name, lambda _: Campaign(Rules(**rules)).with_ads(self.ads))

    def textbook(self, ads):
        rows = [int(ad.split()[1]) for ad in ads]
        chances = chance_of_best(1.0 + self.clicked[rows], 1.0 + (self.shown - self.clicked)[rows])
        return Counter(dict(zip(ads, chances.tolist(), strict=True)))


def message(campaign, **fields):
    return json.dumps({"campaign": campaign} | fields).encode()


def pages(serving, times, **fields):
    replies = []
    for _ in range(times // 100):
        replies += serving.raw_all([message("large", **fields)] * 100)
    return [reply["selections"] for _, reply in replies]


def assert_frequencies_match(selections):
    """An ad may be drawn with slightly different probabilities, which each selection states."""
    counts, stated = Counter(each["ad"] for each in selections), {}
    for each in selections:
        assert stated.setdefault(each["ad"], each["probability"]) == pytest.approx(
            each["probability"], abs=0.002
        )
    for ad, count in counts.items():
        expected = stated[ad] * len(selections)
        assert abs(count - expected) <= 4.5 * expected**0.5 + 3
    assert 0.9 < sum(stated.values()) < 1.01
    return stated


@pytest.mark.parametrize(
    "form", ["exclude leaders", "exclude others", "exclude many", "ads", "both"]
)
def test_each_form_is_thompson_sampling_with_true_probabilities(counting, form):
    large = Large(counting, 600)
    ranked = [ad for ad, _ in large.textbook(large.ads).most_common()]
    fields = {
        "exclude leaders": {"exclude": ranked[:3]},
        "exclude others": {"exclude": [*ranked[-3:], "unknown"]},
        "exclude many": {"exclude": ranked[:200:2]},
        "ads": {"ads": large.ads[:40]},
        "both": {"ads": large.ads[:40], "exclude": large.ads[:5]},
    }[form]
    eligible = [ad for ad in fields.get("ads", large.ads) if ad not in fields.get("exclude", ())]
    stated = assert_frequencies_match(
        [first for (first,) in pages(Serving(counting), DRAWS, **fields)]
    )
    truth = large.textbook(eligible)
    assert stated.keys() <= truth.keys()
    assert stated == pytest.approx({ad: truth[ad] for ad in stated}, abs=0.002)


@pytest.mark.parametrize(
    "rules", [{}, {"floor": 0.005}, {"policy": "uniform"}, {"policy": "adaptive"}]
)
def test_later_slots_have_true_probabilities(counting, rules):
    large = Large(counting, 24, **rules)
    served = pages(Serving(counting), DRAWS, count=3, exclude=large.ads[:1])
    assert {len({each["ad"] for each in page} - {large.ads[0]}) for page in served} == {3}
    earlier = large.ads[:1]
    for slot in range(2):
        stated = assert_frequencies_match([page[slot] for page in served])
        if not rules:
            truth = large.textbook([ad for ad in large.ads if ad not in earlier])
            assert stated == pytest.approx({ad: truth[ad] for ad in stated}, abs=0.002)
        earlier.append(max(stated, key=stated.get))
        served = [page for page in served if page[slot]["ad"] == earlier[-1]]


def test_a_costly_request_holds_up_neither_its_own_campaign_nor_another(counting):
    large, _ = Large(counting, 5000), Large(counting, 30, "small")
    serving, later = Serving(counting), time.time() * 1000 + 60_000
    serving.raw_all([message("large"), message("small")])
    costly = [
        message("large", request_id=n, ads=large.ads, count=100, deadline=later) for n in range(3)
    ]
    small = [
        message("small", request_id="other", count=3),
        message("large", request_id="own", ads=["a", "b"]),
    ]
    replies = [reply for _, reply in serving.raw_all(costly + small)]
    assert {reply["request_id"] for reply in replies[:2]} == {"other", "own"}
    assert [len(reply["selections"]) for reply in replies[2:]] == [100] * 3


def test_a_full_queue_sheds_the_campaign_that_filled_it(counting, monkeypatch):
    Large(counting, 30), Large(counting, 30, "small")
    serving = Serving(counting)
    serving.raw_all([message("large"), message("small")])
    monkeypatch.setattr(dispatcher, "_QUEUED_NAMES", 100)
    replies = serving.raw_all(
        [*[message("large", count=2)] * 20, message("small", request_id=1, count=2)]
    )
    assert [reply["request_id"] for _, reply in replies if "selections" in reply] == [1]
    assert Counter(reply["error"]["code"] for _, reply in replies if "error" in reply) == {
        "shed": 20
    }


def test_the_keys_of_contexts_count_towards_a_full_queue(counting, monkeypatch):
    Large(counting, 30)
    serving = Serving(counting)
    serving.raw_all([message("large")])
    monkeypatch.setattr(dispatcher, "_QUEUED_NAMES", 100)
    context = {f"key {number}": "value" for number in range(40)}
    replies = serving.raw_all([message("large", count=2, context=context)] * 5)
    outcomes = Counter(reply.get("error", {}).get("code") for _, reply in replies)
    assert outcomes == {None: 2, "shed": 3}


def test_expired_and_repeated_requests_are_not_worked_on(counting):
    Large(counting, 30)
    serving, now_ms = Serving(counting), time.time() * 1000
    ((_, late),) = serving.raw_all([message("large", deadline=now_ms - 1)])
    assert (late["error"]["code"], serving.refresher.entries) == ("expired", {})

    waiting = Request(campaign="large", deadline=time.time() * 1000 + 200)
    assert serving.dispatcher.submit(waiting, publish_template(b""), time.monotonic()) is None
    time.sleep(0.25)
    assert [reply["error"]["code"] for _, reply in serving.raw_all([])] == ["expired"]

    once = message("large", request_id=1, deadline=now_ms + 60_000)
    assert len(serving.raw_all([once, once]) + serving.raw_all([once])) == 1
    assert len(serving.raw_all([message("large", request_id=1)] * 2)) == 2


def test_waiting_for_redis_holds_up_no_other_request(counting):
    Large(counting, 30), Large(counting, 30, "new")
    serving = Serving(counting)
    serving.raw(message("large"))
    waiting = [message("new", request_id="first"), message("large", request_id="fresh", fresh=True)]
    others = [message("large", request_id="plain"), message("large", request_id="two", count=2)]
    order = [reply["request_id"] for _, reply in serving.raw_all(waiting + others)]
    assert order[:2] == ["plain", "two"]
    assert set(order[2:]) == {"first", "fresh"}


@contextmanager
def unreachable(monkeypatch, counting, keys=""):
    holding = counting.store.server.holding

    def refuse(key):
        if keys in key:
            raise RedisUnavailableError("out of reach")
        return holding(key)

    with monkeypatch.context() as patch:
        patch.setattr(refresher, "RETRY_S", 0)
        patch.setattr(counting.store.server, "holding", refuse)
        yield


def test_listed_campaigns_are_served_without_redis_even_if_never_asked_for(counting, monkeypatch):
    Large(counting, 30)
    serving = Serving(counting)
    serving.refresh()
    with unreachable(monkeypatch, counting):
        for fields in ({}, {"count": 3}, {"fresh": True}):
            assert serving.ask(campaign="large", **fields)["selections"]
        assert serving.ask(campaign="unknown")["error"]["code"] == "unavailable"


@pytest.mark.parametrize("announced", [True, False])
def test_an_edit_is_in_force_in_the_first_round_after_an_outage(counting, monkeypatch, announced):
    counting.store.catalog.edit("home", lambda _: Campaign().with_ads("ab"))
    serving = Serving(counting)
    serving.ask()
    counting.store.catalog.edit("home", lambda campaign: campaign.with_state("a", "paused"))
    with unreachable(monkeypatch, counting):
        serving.refresh(*["home"] * announced)
    serving.refresher.step()
    assert {each["ad"] for (each,) in serving.select(50)} == {"b"}


def test_an_edit_is_in_force_while_a_shard_is_out_of_reach(counting, monkeypatch):
    counting.store.catalog.edit("home", lambda _: Campaign().with_ads("abc"))
    serving = Serving(counting)
    serving.ask()
    counting.impressions([impression(n, "c") for n in range(500)])
    counting.clicks([click(n) for n in range(500)])
    with unreachable(monkeypatch, counting, counting.shards[0].keys.prefix):
        serving.edit(lambda campaign: campaign.with_state("a", "paused"))
        assert {each["ad"] for (each,) in serving.select(50)} == {"b", "c"}

    def has_the_counts():
        serving.refresher.step(0.01)
        return Counter(each["ad"] for (each,) in serving.select(100))["c"] > 95

    monkeypatch.setattr(serving.refresher.entries["home"], "recheck_s", math.inf)
    eventually("the counts to be read", has_the_counts)


def test_invented_campaigns_push_out_no_real_one(counting, monkeypatch):
    monkeypatch.setattr(cache, "_CACHED_ADS", 1000)
    monkeypatch.setattr(refresher, "_UPKEEP_PERIOD_S", 0)
    Large(counting, 30)
    serving = Serving(counting)
    serving.raw(message("large"))
    serving.raw_all([message(f"invented {number}") for number in range(300)])
    serving.refresher.step()
    assert "large" in serving.refresher.entries
    assert len(serving.refresher.entries) < 70


def test_a_read_that_comes_after_its_request_was_answered_leaves_no_work(counting):
    """A transport does not sleep while `has_work`, and need not call `work` if nothing waits."""
    Large(counting, 30)
    serving = Serving(counting)
    serving.raw(message("large"))
    long_ago_s = time.monotonic() - dispatcher.STALE_S
    fresh = Request(campaign="large", fresh=True, deadline=time.time() * 1000 + 60_000)
    serving.dispatcher.submit(fresh, publish_template(b""), long_ago_s)
    while serving.dispatcher.waiting:
        serving.dispatcher.work()
    serving.refresher.step()
    assert not serving.dispatcher.has_work


@pytest.mark.parametrize("flood", ["fresh", "invented"])
def test_requests_that_wait_for_redis_crowd_out_no_other(counting, monkeypatch, flood):
    Large(counting, 30), Large(counting, 30, "small")
    serving = Serving(counting)
    serving.raw_all([message("large"), message("small")])
    monkeypatch.setattr(dispatcher, "_QUEUED_NAMES", 100)
    waiting = [
        message("large", fresh=True) if flood == "fresh" else message(f"invented {number}")
        for number in range(20)
    ]
    replies = serving.raw_all([*waiting, message("small", request_id=1, count=2), *waiting])
    assert ["selections" in reply for _, reply in replies if reply["request_id"] == 1] == [True]
    assert "selections" in serving.ask(campaign="large", fresh=True)


def test_a_campaign_from_a_later_version_stops_no_other(counting, redis_server):
    Large(counting, 30)
    key = f"{counting.settings.namespace}:{{catalog}}:campaigns"
    redis_server.client().hset(key, "odd", '{"rules": {"policy": "new"}, "ads": {"a": {}}}')
    serving = Serving(counting)
    serving.refresh()
    odd, large = (
        reply for _, reply in serving.raw_all([message("odd"), message("large", fresh=True)])
    )
    assert (odd["error"]["code"], large["campaign"]) == ("unavailable", "large")


def test_a_request_stops_waiting_for_redis_by_its_deadline(counting):
    Large(counting, 30)
    serving, replies = Serving(counting), {}
    serving.raw(message("large"))
    for campaign in ("large", "new"):
        request = Request(campaign=campaign, fresh=True, deadline=time.time() * 1000 + 900)
        serving.dispatcher.submit(request, campaign, time.monotonic())

    def answered():
        replies.update((to, reply) for to, reply, _ in serving.dispatcher.work())
        return len(replies) == 2

    eventually("replies, though the refresher never runs", answered)
    assert replies["large"].selections
    assert replies["new"].error.code in ("expired", "unavailable")


def test_a_deadline_in_seconds_is_named_as_a_mistake(counting):
    _, reply = Serving(counting).raw(message("large", deadline=time.time() + 5))
    assert (reply["error"]["code"], "milliseconds" in reply["error"]["message"]) == (
        "invalid_request",
        True,
    )


def test_a_fault_in_one_campaign_holds_up_no_other(counting, monkeypatch):
    def edit(*ads):
        for name in ("bad", "good", "worse"):
            counting.store.catalog.edit(name, lambda _: Campaign().with_ads(ads))
        serving.refresh("bad", "good", "worse")

    def only_good(make):
        return lambda own, *more: make(own, *more) if getattr(own, "name", own) == "good" else 1 / 0

    serving = Serving(counting)
    edit("old")
    monkeypatch.setattr(cache, "snapshot_of", only_good(cache.snapshot_of))
    monkeypatch.setattr(Snapshot, "start_draft", only_good(Snapshot.start_draft))
    edit("new")
    replies = serving.raw_all([message(name, count=2) for name in ("bad", "good", "worse")])
    bad, good, worse = (reply for _, reply in replies)
    assert [each["ad"] for each in good["selections"]] == ["new"]
    assert bad["error"]["code"] == worse["error"]["code"] == "unavailable"
