"""Requests and their replies, on counts in real Redis."""

import json
import math
import random
import threading
import time
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import hiredis
import numpy as np
import pytest
from msgspec.structs import replace

from consumer.campaigns import Ad, Campaign, Prior, Rules
from consumer.client import Client
from consumer.metrics.recorder import Recorder
from consumer.serve import refresh_schedule
from consumer.serve.dispatcher import Dispatcher
from consumer.serve.draft import Rng
from consumer.serve.loop import serve
from consumer.serve.refresher import Refresher
from consumer.serve.responder import Responder
from consumer.serve.reviewer import Reviewer
from consumer.views.lift import proof_of
from tests.core.counting import click, impression
from tests.faults.waiting import eventually

COUNTS = {"a": (100, 30), "b": (100, 26), "c": (40, 8), "d": (5, 0)}
DRAWS = 30_000


class Serving:
    """A serving process's parts, each given its turns by hand."""

    def __init__(self, counting, clock=time.time):
        self.counting = counting
        self.channels = counting.store.channels
        self.recorder = Recorder("serve")
        self.reviewer = Reviewer(counting.store, self.recorder, clock)
        self.refresher = Refresher(counting.store, self.recorder, self.reviewer.current_holds)
        unreviewed = self.reviewer.unreviewed
        self.dispatcher = Dispatcher(self.refresher, unreviewed, self.recorder, list, Rng(1))
        self.responder = Responder(self.dispatcher, self.channels, self.recorder)

    def raw_all(self, messages):
        """Return each reply's channel and contents, in the order that they were sent."""
        reader, commands, messages = hiredis.Reader(), [], list(messages)
        while messages:
            taken, ready = self.responder.answer(messages, time.monotonic())
            commands += ready
            del messages[:taken]
        while self.dispatcher.waiting:
            if not self.dispatcher.has_work:
                self.refresher.step()
            commands += self.responder.answer_queued()
        reader.feed(b"".join(commands))
        return [(channel, json.loads(reply)) for _, channel, reply in iter(reader.gets, False)]

    def raw(self, message):
        (reply,) = self.raw_all([message])
        return reply

    def refresh(self, *campaigns):
        self.refresher.edited(campaigns or None)
        self.refresher.step()

    def ask(self, **request):
        return self.raw(json.dumps({"campaign": "home"} | request).encode())[1]

    def select(self, times, **request):
        return [self.ask(**request)["selections"] for _ in range(times)]

    def edit(self, change):
        self.counting.store.catalog.edit("home", change)
        self.refresh("home")

    def rules(self, **rules):
        self.edit(lambda campaign: replace(campaign, rules=Rules(**rules)))


@pytest.fixture
def serving(counting):
    counting.store.catalog.edit("home", lambda _: Campaign().with_ads(COUNTS))
    for ad, (impressions, clicks) in COUNTS.items():
        counting.impressions([impression(f"{ad}{i}", ad) for i in range(impressions)])
        counting.clicks([click(f"{ad}{i}") for i in range(clicks)])
    return Serving(counting)


def textbook(ads):
    """Thompson sampling as it is defined: a Beta draw for each ad, and the largest wins."""
    impressions, clicks = np.array([COUNTS.get(ad, (0, 0)) for ad in ads]).T
    draws = np.random.default_rng(0).beta(1 + clicks, 1 + impressions - clicks, (200_000, len(ads)))
    return dict(zip(ads, np.bincount(draws.argmax(1), minlength=len(ads)) / 200_000, strict=True))


def served(selections):
    return {each["ad"] for slots in selections for each in slots}


@pytest.mark.parametrize(
    ("narrowing", "eligible"),
    [
        ({}, "abcd"),
        ({"exclude": ["a", "unknown"]}, "bcd"),
        ({"ads": ["c", "d", "c"]}, "cd"),
        ({"ads": ["a", "x", "y", "b"], "exclude": ["b"]}, "axy"),
    ],
)
def test_probabilities_are_thompsons_and_match_frequencies(serving, narrowing, eligible):
    selections = [slots[0] for slots in serving.select(DRAWS, **narrowing)]
    frequencies = Counter(each["ad"] for each in selections)
    stated = {each["ad"]: each["probability"] for each in selections}
    assert stated == pytest.approx(textbook(eligible), abs=0.004)
    assert {ad: n / DRAWS for ad, n in frequencies.items()} == pytest.approx(stated, abs=0.009)
    assert len({each["id"] for each in selections}) == DRAWS


def test_a_later_slot_has_its_probability_given_the_earlier_ones(serving):
    pages = serving.select(DRAWS, count=2)
    seconds = [second for first, second in pages if first["ad"] == "a"]
    stated = {each["ad"]: each["probability"] for each in seconds}
    frequencies = Counter(each["ad"] for each in seconds)
    assert stated == pytest.approx(textbook("bcd"), abs=0.004)
    assert {ad: n / len(seconds) for ad, n in frequencies.items()} == pytest.approx(
        stated, abs=0.015
    )
    assert sorted(each["ad"] for each in serving.ask(count=9)["selections"]) == list("abcd")


@pytest.mark.parametrize(
    "rules", [{}, {"floor": 0.1}, {"holdout": 0.2}, {"policy": "adaptive", "floor": 0.1}]
)
def test_inverse_propensity_estimates_are_unbiased(serving, rules):
    serving.rules(**rules)
    rates, world = {"a": 0.3, "b": 0.1, "c": 0.6}, random.Random(2)
    weighted = np.zeros((DRAWS, 2))
    for row, slots in enumerate(serving.select(DRAWS, count=2, exclude=["d"])):
        # The policy to be valued picks each slot uniformly from the ads that are left.
        weight = 1.0
        for slot, each in enumerate(slots):
            weight /= (3 - slot) * each["probability"]
            weighted[row, slot] = weight * (world.random() < rates[each["ad"]])
    errors = weighted.mean(0) - np.mean(list(rates.values()))
    assert (abs(errors) < 3.5 * weighted.std(0) / DRAWS**0.5).all()
    assert (abs(errors) < 0.03).all()


def test_ever_new_requests_take_bounded_memory(serving):
    tracemalloc.start()
    for page in range(60):
        serving.ask(exclude=[f"{page} {i:0200}" for i in range(3000)])
    held_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held_bytes < 30_000_000


def test_serving_outlives_an_upgrade_of_the_store(serving, redis_server):
    serving.ask()
    redis_server.client().hset(
        f"{serving.counting.settings.namespace}:{{catalog}}:meta", "format", 3
    )
    serving.refresh()
    assert served(serving.select(1, fresh=True)) <= set("abcd")


def test_only_active_ads_are_served_and_unlisted_ones_on_request(serving):
    serving.counting.impressions([impression("t", "typo")])
    serving.edit(lambda c: c.with_state(["a"], "paused").with_state(["b"], "retired"))
    assert served(serving.select(500)) == {"c", "d"}
    assert served(serving.select(50, ads=["a", "b", "typo"])) == {"typo"}
    assert serving.ask(ads=["a", "b"])["error"]["code"] == "no_eligible_ads"
    assert serving.ask(ads=[])["error"]["code"] == "no_eligible_ads"
    assert "adlever ads add" in serving.ask(campaign="nope")["error"]["message"]
    assert served(serving.select(1, campaign=7, ads=[5])) == {"5"}


def test_an_ads_own_prior_beats_the_campaigns(serving):
    ads = {"new": Ad(), "known": Ad(prior=Prior(900, 100))}
    serving.edit(lambda _: Campaign(Rules(prior=Prior(1, 999)), ads))
    assert served(serving.select(200)) == {"known"}


def test_ucb_and_uniform_state_their_probabilities(serving):
    serving.rules(policy="ucb")
    assert {(s["ad"], s["probability"]) for (s,) in serving.select(20)} == {("d", 1.0)}
    serving.rules(policy="uniform")
    assert {s["probability"] for (s,) in serving.select(20)} == {0.25}


def test_announced_counts_reach_the_next_selection(serving, monkeypatch):
    # Leave the announcement as the only way for the worker to learn of the counts.
    monkeypatch.setattr(refresh_schedule, "_RECHECK_S", math.inf)
    counting, stop = serving.counting, threading.Event()
    with ThreadPoolExecutor(1) as pool, Client(counting.settings) as client:
        worker = pool.submit(serve, counting.settings, Recorder("serve"), stop)
        try:
            before = client.select("home", ads=["d", "x"], timeout=20)
            counting.impressions([impression(f"x{i}", "x") for i in range(500)])
            counting.clicks([click(f"x{i}") for i in range(500)])
            eventually(
                "the counts to be served",
                lambda: client.select("home", ads=["d", "x"], timeout=20).probability > 0.999,
                patience_s=20,
            )
            after = client.select("home", ads=["d", "x"], timeout=20)
        finally:
            stop.set()
        worker.result()
    assert before.probability < 0.9
    assert (after.ad, after.probability) == ("x", pytest.approx(1))


def test_a_fresh_request_needs_no_announcement(serving):
    before = serving.select(1, ads=["d", "x"])
    serving.counting.impressions([impression(f"x{i}", "x") for i in range(500)])
    serving.counting.clicks([click(f"x{i}") for i in range(500)])
    (after,) = serving.ask(ads=["d", "x"], fresh=True)["selections"]
    assert before[0][0]["probability"] < 0.9
    assert (after["ad"], after["probability"]) == ("x", pytest.approx(1))


def test_a_user_stays_on_one_side_of_the_holdout(serving):
    serving.rules(holdout=0.1)
    sides = {user: serving.select(2, user=user) for user in range(5000)}
    marks = {user: {s["id"].rpartition("~")[2] for (s,) in both} for user, both in sides.items()}
    held_out = [user for user in marks if marks[user] == {"h100"}]
    assert all(len(mark) == 1 for mark in marks.values())
    assert len(held_out) == pytest.approx(500, abs=70)
    assert {sides[user][0][0]["probability"] for user in held_out} == {0.25}


@pytest.mark.parametrize("user", [None, "", " \t"])
def test_visitors_with_no_user_fall_on_both_sides_of_the_holdout(serving, user):
    serving.rules(holdout=0.1)
    marks = Counter(each["id"].rpartition("~")[2] for (each,) in serving.select(3000, user=user))
    assert marks["h100"] == pytest.approx(300, abs=55)


def test_the_number_0_is_a_user_like_its_digit(serving):
    serving.rules(holdout=0.5)
    selections = serving.select(20, user=0) + serving.select(20, user="0")
    assert len({each["id"].rpartition("~")[2] for (each,) in selections}) == 1


def test_lift_is_measured_from_ids_alone(serving):
    serving.rules(holdout=0.5)
    rates, world = {"a": 0.4, "b": 0.3, "c": 0.05, "d": 0.05}, random.Random(3)
    shown = [each for (each,) in serving.select(DRAWS)]
    serving.counting.impressions([impression(each["id"], each["ad"]) for each in shown])
    serving.counting.clicks([click(e["id"]) for e in shown if world.random() < rates[e["ad"]]])
    truth = sum(p * rates[ad] for ad, p in textbook("abcd").items()) / 0.2 - 1
    counts = serving.counting.reader.counts("home")
    latest = proof_of(counts).latest
    assert 0 < latest.lift.low < truth < latest.lift.high
    assert latest.held_out.impressions + latest.served.impressions == DRAWS
    assert counts.impressions.sum() == DRAWS + 245


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"count": 0}, "count"),
        ({"count": 101}, "100"),
        ({"ads": "a"}, "ads"),
        ({"campaign": "c" * 257}, "256"),
        ({"ads": [10**256]}, "256 digits"),
        ({"ads": ["a"] * 20_001}, "20000"),
        ({"more": "x" * 1_100_000}, "1,048,576"),
        ({"more": json.loads("[" * 101 + "]" * 101)}, "100 levels"),
    ],
)
def test_a_bad_request_gets_its_error_on_its_own_channel(serving, fields, words):
    reply_to = serving.channels.reply_prefix + b"me"
    request = {"request_id": 7, "reply_to": reply_to.decode()} | fields
    channel, reply = serving.raw(json.dumps(request).encode())
    assert (channel, reply["request_id"], reply["error"]["code"]) == (
        reply_to,
        7,
        "invalid_request",
    )
    assert words in reply["error"]["message"]


@pytest.mark.parametrize(
    ("message", "code"),
    [
        (b"", "invalid_request"),
        (b"\xff", "invalid_request"),
        (b"[" * 100_000, "invalid_request"),
        (b'{"campaign": "home", "reply_to": "elsewhere"}', "invalid_reply_to"),
        (b'{"count": [], "reply_to": "elsewhere"}', "invalid_request"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_reply_never_leaves_the_namespace(serving, message, code):
    channel, reply = serving.raw(message)
    assert (channel, reply["error"]["code"]) == (serving.channels.selections, code)


def test_a_reply_channel_may_hold_any_text(counting):
    serving = Serving(counting)
    for ending in ("%d", "100%", "%b\r\n$0\r\n", "é"):
        reply_to = serving.channels.reply_prefix.decode() + ending
        for form in ({}, {"count": 2}, {"count": 0}):
            message = json.dumps({"ads": ["a"], "reply_to": reply_to} | form).encode()
            assert serving.raw(message)[0] == reply_to.encode()
