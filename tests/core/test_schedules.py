"""Starts, ends and maximums, as workers serve them and as lift sees them."""

import time
from collections import Counter, deque
from random import Random

import pytest
from msgspec.structs import replace

from consumer.campaigns import Ad, Campaign, Rules
from consumer.metrics.recorder import Recorder
from consumer.policies.holds import Hold
from consumer.records import Record
from consumer.serve.exhaustion import ExhaustionWriter
from consumer.serve.threads import running_dispatcher
from consumer.times import format_s
from tests.core.counting import click, impression
from tests.core.past import DAY_S, HOUR_S, later, show
from tests.core.test_dispatch import unreachable
from tests.core.test_requests import Serving
from tests.core.visitors import add_cells, list_campaign, tastes
from tests.faults.waiting import eventually

FORMS = [
    {},
    {"fresh": True},
    {"exclude": ["other"]},
    {"count": 2},
    {"ads": ["a", "b", "c"]},
    {"context": {"device": "phone"}},
]


def served(serving, times=80, **fields):
    return {each["ad"] for page in serving.select(times, **fields) for each in page}


def stop_clock(monkeypatch, at_s):
    monkeypatch.setattr(time, "time", lambda: at_s)


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("features", [(), ("device", "country")], ids=["plain", "features"])
def test_a_start_and_an_end_come_on_time_with_no_redis(
    adlever, counting, monkeypatch, form, features
):
    list_campaign(counting, list("abc"), features=features, floor=0.3)
    add_cells(counting, tastes(list("abc")))
    start_s = int(time.time()) + HOUR_S
    adlever("ads", "set", "home", "b", "--start", format_s(start_s))
    adlever("ads", "set", "home", "a", "--end", format_s(start_s + 60))
    serving = Serving(counting)
    serving.ask()
    with unreachable(monkeypatch, counting):
        for after_s, ads in (-0.001, "ac"), (0, "abc"), (59.999, "abc"), (60, "bc"):
            stop_clock(monkeypatch, start_s + after_s)
            assert served(serving, **form) == set(ads)


def test_a_campaign_that_nobody_asked_about_ends_on_time(adlever, counting, monkeypatch):
    adlever("ads", "add", "home", "a", "b")
    adlever("ads", "set", "home", "a", "--end", "+1h")
    adlever("ads", "set", "home", "b", "--start", "+3h")
    serving = Serving(counting)
    serving.refresh()
    later(monkeypatch, 2 * HOUR_S)
    with unreachable(monkeypatch, counting):
        error = serving.ask()["error"]
        assert error["code"] == serving.ask(ads=["a", "b"])["error"]["code"] == "no_eligible_ads"
        assert error["message"].endswith("is before its start or past its end")
        later(monkeypatch, 2 * HOUR_S)
        assert served(serving) == {"b"}
    serving.refresh("home")
    assert serving.refresher.entries["home"].snapshot.counts.index.active_ads == ["b"]


def test_an_ad_out_of_schedule_is_not_reported_as_held(adlever, counting, monkeypatch):
    adlever("ads", "add", "home", "a", "b")
    adlever("ads", "set", "home", "a", "--end", "+1m")
    holds = {"home": {"a": Hold("unseen", 500, 0, time.time(), time.time())}}
    monkeypatch.setattr(type(counting.store.reviews), "holds", lambda *_: holds)

    def reported():
        return bool(adlever.json("stats", "home")["ads"][0]["held"]), bool(
            counting.store.held_ads()
        )

    assert reported() == (True, True)
    later(monkeypatch, 61)
    assert reported() == (False, False)


@pytest.mark.parametrize(
    ("workers", "lag", "maximum"),
    [(1, 0, "impressions"), (1, 5, "clicks"), (8, 0, "clicks"), (8, 5, "impressions")],
)
def test_a_maximum_is_passed_only_by_what_is_in_flight(adlever, counting, workers, lag, maximum):
    """A round has 16 requests, and its events are counted `lag` rounds after its end."""
    adlever("ads", "add", "home", "a")
    adlever("ads", "set", "home", "a", f"--max-{maximum}", "50")
    fleet, in_flight = [Serving(counting) for _ in range(workers)], deque([[]] * lag)
    for _ in range(12):
        replies = (worker.ask() for worker in fleet for _ in range(16 // workers))
        in_flight.append([each["id"] for reply in replies for each in reply.get("selections", ())])
        ids = in_flight.popleft()
        counting.impressions(list(map(impression, ids)))
        counting.clicks(list(map(click, ids)))
        for worker in fleet:
            worker.refresh("home")
    shown = counting.counts()["a"][0] + sum(map(len, in_flight))
    assert 50 + 16 * lag <= shown < 50 + 16 * (lag + 1)
    assert all(w.ask(ads=["a"])["error"]["code"] == "no_eligible_ads" for w in fleet)


def test_a_maximum_goes_by_the_counts_that_stats_shows(adlever, counting):
    adlever("ads", "add", "home", "a", "b")
    adlever("campaigns", "set", "home", "--policy", "uniform", "--half-life", "1h")
    adlever("ads", "set", "home", "a", "--max-impressions", "100")
    show(counting, "a", 60, at_s=time.time() - 3 * DAY_S)
    show(counting, "a", 39)
    show(counting, "A", 1)
    serving = Serving(counting)

    def is_served_after(*command):
        if command:
            adlever(*command)
        serving.refresh("home")
        state = adlever.json("stats", "home")["ads"][0]["state"]
        assert state == ("active" if "a" in served(serving) else "exhausted")
        return state == "active"

    assert is_served_after()
    assert not is_served_after("ads", "merge", "home", "A", "a")
    assert serving.ask(ads=["A"])["error"]["code"] == "no_eligible_ads"
    for command in (
        ("campaigns", "exclude", "home", "--until", "2d"),
        ("campaigns", "reset", "home"),
        ("ads", "set", "home", "a", "--max-impressions", "101"),
    ):
        assert is_served_after(*command)
        assert not is_served_after("campaigns", "undo", "home")


def traffic(counting, held_out):
    """The policy's rate is 10%. `held_out` has each ad's clicks in 200 impressions."""
    show(counting, "best", 400, 40, mark="~p500")
    for ad, clicks in held_out.items():
        show(counting, ad, 200, clicks, mark="~h500")


def lifts(adlever):
    return [
        round(each["lift"]["estimate"], 3) for each in adlever.json("stats", "home")["stretches"]
    ]


@pytest.fixture
def compared(adlever):
    adlever("ads", "add", "home", "best", "good", "poor")
    adlever("campaigns", "set", "home", "--holdout", "0.5")


@pytest.mark.usefixtures("compared")
def test_a_start_and_an_end_each_begin_a_stretch_that_outlasts_its_periods(
    adlever, counting, monkeypatch
):
    noon_s = (int(time.time()) // DAY_S + 1.5) * DAY_S
    span = "--start", format_s(noon_s + 100), "--end", format_s(noon_s + 200)
    adlever("ads", "set", "home", "poor", *span)
    for after_s, poor in (99, {}), (100, {"poor": 0}), (200, {}):
        stop_clock(monkeypatch, noon_s + after_s)
        traffic(counting, {"best": 20, "good": 10} | poor)
    stop_clock(monkeypatch, noon_s + 30 * DAY_S)
    counting.fold()
    adlever("ads", "retire", "home", "poor")
    assert lifts(adlever) == [0.333, 1, 0.333]


@pytest.mark.usefixtures("compared")
def test_reaching_a_maximum_begins_one_stretch_however_many_workers_see_it(
    adlever, counting, monkeypatch
):
    adlever("ads", "set", "home", "poor", "--max-impressions", "200")
    history = adlever.json("campaigns", "history", "home")
    fleet = [Serving(counting) for _ in range(3)]

    def note():
        for worker in fleet:
            worker.ask(fresh=True)
        for worker in fleet:
            ExhaustionWriter(
                counting.store, worker.recorder, worker.refresher.unsaved_exhaustion
            ).step()
        later(monkeypatch, 2)
        return counting.store.catalog.record("home")

    traffic(counting, {"best": 20, "good": 10, "poor": 0})
    assert len(note().stretches) == len(note().stretches) == 2
    assert adlever.json("campaigns", "history", "home") == history
    traffic(counting, {"best": 20, "good": 10})
    adlever("ads", "set", "home", "poor", "--max-impressions", "1000")
    assert note().exhausted == ()
    traffic(counting, {"best": 20, "good": 10, "poor": 0})
    assert lifts(adlever) == [1, 0.333, 1]


@pytest.mark.usefixtures("compared")
def test_a_running_worker_notes_a_maximum_by_itself(adlever, counting):
    adlever("ads", "set", "home", "poor", "--max-clicks", "3")
    with running_dispatcher(counting.settings, Recorder("serve"), list):
        show(counting, "poor", 5, 3)
        eventually("the note", lambda: counting.store.catalog.record("home").exhausted == ("poor",))


@pytest.mark.parametrize("seed", range(20))
def test_stretches_begin_where_the_ads_or_the_share_change_and_only_there(seed):
    random, record, truth = Random(seed), Record(), {}

    def any_ad():
        start_s = random.randrange(1000, 1200, 2)
        start, end = (random.choice([None, format_s(s)]) for s in (start_s, start_s + 30))
        return Ad(random.choice(["active", "active", "paused"]), start=start, end=end)

    for now_s in range(1000, 1200):
        # Edits come at odd seconds, and starts and ends at even ones.
        if now_s % 2 and random.random() < 0.2:
            rules = record.campaign.rules
            rules = Rules(holdout=random.choice([0, 0.1, 0.2])) if random.random() < 0.3 else rules
            edited = Campaign(rules, record.campaign.ads | {random.choice("abc"): any_ad()})
            record = replace(record, listed=edited).dated(record, now_s)
        share = record.campaign.rules.holdout_per_mille
        truth[now_s] = share, share and record.active_ads(now_s)
    changes = Counter(s for s in range(1001, 1200) if truth[s] != truth[s - 1])
    begun = [each for each in record.stretches if each.since_s < 1200]
    assert Counter(each.since_s for each in begun) == changes
    assert all(each.holdout_per_mille == truth[each.since_s][0] for each in begun)
