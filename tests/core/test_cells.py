"""Cells in the store: their limits, their slots, and what reading them costs."""

import random
from collections import Counter

import numpy as np
import pytest

from consumer import limits
from consumer.campaigns import Campaign, Rules
from consumer.ingest.outcomes import record_receipt
from consumer.ingest.receipt import Receipt
from consumer.ledger.names import tally_name
from consumer.metrics.recorder import Recorder
from consumer.records import Record
from consumer.store import folding, resets
from consumer.store.events import make_events
from consumer.store.keys import ShardKeys
from consumer.store.ledger import Ledger
from consumer.store.pooling import Pooling, pooling_of
from consumer.store.scripts import Script
from consumer.store.shard import BUCKETS_A_PART
from consumer.views.reader import Reader
from tests.core.counting import T0, click, impression
from tests.core.past import later

DEVICES = "phone", "tablet", "tv"
WEEK_S = 7 * 86_400


def visits(numbers, ad="a", **more):
    """Each from a user of its own."""
    return [
        impression(n, ad, context={"user": n, "device": DEVICES[n % 3]} | more) for n in numbers
    ]


def shown_by(counting, feature):
    found = Counter()
    for cell, (shown, _) in counting.cells().items():
        found[dict(pair.split("=") for pair in cell[1:]).get(feature)] += shown
    return found


def keys_of(counting, redis_server):
    prefix = counting.shards[0].keys.prefix
    return {key.decode().removeprefix(prefix) for key in redis_server.client().keys(f"{prefix}:*")}


@pytest.fixture
def small(make_counting, monkeypatch):
    """A store whose campaigns have room for 600 cells, of which `home` has a user id."""
    monkeypatch.setattr(limits, "CELLS_PER_CAMPAIGN", 600)
    counting = make_counting()
    counting.set_features("device", "user")
    return counting


def test_past_the_limit_the_widest_feature_pools_and_the_others_are_counted(small):
    small.impressions(visits(range(600)))
    assert (len(small.cells()), pooling_of(small.store)) == (600, Pooling({}, False))
    small.impressions(visits(range(600, 3000)))
    small.impressions([impression("again", context={"user": 0, "device": "phone"})])
    small.clicks([click(n) for n in (0, 2999)])
    cells = small.cells()
    assert (cells["a", "device=phone", "user=0"], cells["a", "device=tv"]) == ((2, 1), (800, 1))
    assert shown_by(small, "device") == {"phone": 1001, "tablet": 1000, "tv": 1000}
    assert (len(cells), small.counts(), small.letters) == (603, {"a": (3001, 2)}, [])
    assert pooling_of(small.store) == Pooling({"home": ["user"]}, False)


def test_without_the_bad_feature_the_others_go_on_and_new_ones_have_room(small):
    small.impressions(visits(range(900)))
    small.set_features("device", "page")
    small.impressions(visits(range(900, 1200), "new ad", page="cart"))
    assert small.cells()["new ad", "device=tv", "page=cart"] == (100, 0)
    assert pooling_of(small.store) == Pooling({}, False)


def test_a_reset_ends_the_pooling(small):
    small.impressions(visits(range(900)))
    resets.reset(small.store, "home")
    small.impressions(visits([899, 900]))
    assert small.cells() == {("a", "device=phone", "user=900"): (1, 0)}
    assert pooling_of(small.store) == Pooling({}, False)


def test_cells_stay_bounded_when_every_feature_is_a_flood(small):
    rng = random.Random(0)
    for step in range(3):
        small.set_features(*(features := [f"f{step}{n}" for n in range(limits.FEATURES)]))
        contexts = ({each: rng.random() for each in features} for _ in range(1500))
        small.impressions([impression(f"{step} {n}", context=c) for n, c in enumerate(contexts)])
    assert 600 < len(small.cells()) <= 2 * 600 + 1
    assert (small.counts(), small.letters) == ({"a": (4500, 0)}, [])


def test_cells_take_no_room_from_ads_nor_make_any(make_counting, monkeypatch):
    monkeypatch.setattr(limits, "ADS_PER_CAMPAIGN", 2)
    monkeypatch.setattr(limits, "TALLIES", 2)
    counting = make_counting()
    counting.set_features("user")
    counting.store.catalog.edit("home", lambda campaign: campaign.with_ads(["listed"]))
    counting.impressions(visits(range(300)) + visits([300], "b"))
    counting.impressions(visits([301, 302], "junk") + visits([303], "listed") + visits([304]))
    assert counting.counts() == {"a": (301, 0), "b": (1, 0), "listed": (1, 0)}
    assert sorted(letter.offset for letter in counting.letters) == [301, 302]


def test_a_shard_with_no_page_left_counts_by_ad_until_a_reset(make_counting, monkeypatch):
    monkeypatch.setattr(limits, "OPEN_PAGES", 1)
    counting = make_counting()
    counting.set_features("user")
    counting.impressions(visits(range(300)))
    assert (counting.cells()["a",], counting.counts()) == ((44, 0), {"a": (300, 0)})
    assert pooling_of(counting.store) == Pooling({}, True)
    resets.reset(counting.store, "home")
    counting.impressions([impression("new", context={"user": 299})])
    assert counting.cells() == {("a", "user=299"): (1, 0)}


def test_resets_undo_and_purging_take_the_cells_along(counting, adlever, redis_server, monkeypatch):
    counting.set_features("user")
    counting.impressions(visits(range(300)))
    counting.fold()
    adlever("campaigns", "reset", "home")
    counting.impressions([impression("new", context={"user": 1})])
    counting.clicks([click(1), click(299)])
    assert counting.cells() == {("a", "user=1"): (1, 0)}
    adlever("campaigns", "undo", "home")
    cells = counting.cells()
    assert (len(cells), cells["a", "user=1"], cells["a", "user=299"]) == (300, (2, 1), (1, 1))

    adlever("campaigns", "reset", "home")
    assert counting.shards[0].state().closed_pages == 3
    later(monkeypatch, WEEK_S + 60)
    resets.purge(counting.store, crowded=False)
    counting.fold()
    assert counting.shards[0].state().closed_pages == 0
    left = keys_of(counting, redis_server)
    assert {key for key in left if not key.startswith(":join")} == {":state", ":positions"}


def test_dropping_a_shard_leaves_no_key(small, redis_server):
    small.impressions(visits(range(700)))
    small.fold()
    small.shards[0].drop()
    assert keys_of(small, redis_server) == set()


def test_gains_are_by_ad_and_leave_out_duplicates_and_what_was_reset(counting):
    counting.set_features("user")
    counting.impressions(visits([1]))
    resets.reset(counting.store, "home")
    counting.impressions(visits([2]))
    shown, clicked = counting.settings.topics
    runs = (
        counting.run(clicked, [click(n) for n in (1, 2, 4)]),
        counting.run(shown, visits([2, 3, 3]) + visits([4], "b")),
    )
    counting.writer.stage(counting.batcher.prepare(list(runs), counting.cursors))
    counting.writer.send()
    counting.writer.settle(receipt := Receipt(), None)
    record_receipt(recorder := Recorder("ingest"), receipt)
    report, once_each = recorder.take(), {tally_name("home", ad, ""): 1 for ad in "ab"}
    assert report.impressions == report.clicks == once_each


def test_a_reset_between_two_calls_in_flight_leaves_no_slot_remembered(counting):
    def stage(events):
        run = counting.run(counting.settings.impressions_topic, events)
        counting.writer.stage(counting.batcher.prepare([run], counting.cursors))

    stage([impression(1, "a")])
    counting.writer.send()
    stage([impression(2, "b")])
    counting.writer.settle(Receipt(), None)
    resets.reset(counting.store, "home")
    counting.writer.send()
    counting.writer.settle(Receipt(), None)
    counting.impressions([impression(3, "a")])
    assert counting.counts() == {"a": (1, 0), "b": (1, 0)}


@pytest.mark.parametrize("features", [("user",), ()], ids=["cells", "ads"])
def test_slots_that_redis_lost_and_gave_to_others_are_not_remembered(
    counting, make_counting, back_up, features
):
    """The first writer's own positions never change, so only the slots' version can tell it."""

    def shown(*names):
        ads = ["a"] * len(names) if features else names
        return [
            impression(f"{next(ids)}", ad, context={"user": n})
            for ad, n in zip(ads, names, strict=True)
        ]

    ids = iter(range(10**6))
    counting.set_features(*features)
    counting.impressions(shown(*range(300)))
    go_back = back_up()
    counting.impressions(shown("lost"), partition=1)
    assert len(counting.cells()) == 301
    go_back()
    make_counting(namespace=counting.settings.namespace).impressions(shown("other"), partition=2)
    counting.impressions(shown("lost", "lost"))
    expected = {"other": (1, 0), "lost": (2, 0)} | {str(n): (1, 0) for n in range(300)}
    for reader in (counting.reader, Reader(counting.store)):
        cells = counting.cells(reader=reader)
        assert {cell[-1].removeprefix("user="): both for cell, both in cells.items()} == expected


def test_slots_go_round_without_meeting(counting, redis_server):
    counting.set_features("user")
    counting.impressions(visits(range(300)))
    end = {"last_slot": 2**23 - 3, "last_block": 2**15 - 1}
    redis_server.client().hset(counting.shards[0].keys.state, mapping=end)
    counting.impressions([each for n in range(300, 900) for each in visits([n], f"ad {n}")])
    redis_server.client().hset(counting.shards[0].keys.state, "last_block", 2**15 - 1)
    counting.impressions(visits(range(900, 1500)))
    counting.clicks([click(n) for n in range(1500)])
    ads = {n: f"ad {n}" if 300 <= n < 900 else "a" for n in range(1500)}
    for _ in range(2):
        assert counting.cells() == {(ad, f"user={n}"): (1, 1) for n, ad in ads.items()}
        counting.fold()


def test_reading_again_fetches_only_what_is_new(counting, monkeypatch):
    counting.set_features("user")
    counting.impressions([each for n in range(1000) for each in visits([n], f"ad {n}")])
    counting.fold()
    counting.cells()
    counting.impressions(visits([1000], "new"))
    fetched, page, names, run = Counter(), ShardKeys.page, Ledger.names, Script.run

    def note_heads(*arguments):
        reply = run(*arguments)
        fetched["heads"] += sum(len(heads) // 2 for _, heads in reply[-1])
        return reply

    with monkeypatch.context() as patch:
        patch.setattr(ShardKeys, "page", lambda *of: fetched.update(pages=1) or page(*of))
        patch.setattr(Ledger, "names", lambda *of: fetched.update(ads=len(of[1])) or names(*of))
        patch.setattr(Script, "run", note_heads)
        assert len(counting.cells()) == 1001
    assert fetched == {"pages": 1, "ads": 1, "heads": 0}
    counting.fold()
    monkeypatch.setattr(Script, "run", note_heads)
    assert (len(counting.cells()), fetched["heads"]) == (1001, 1)


def test_adopting_too_many_cells_keeps_the_commonest_and_the_totals(counting, monkeypatch):
    counting.set_features("user")
    often = [impression(f"often {n}", context={"user": 599}) for n in range(5)]
    counting.impressions(visits(range(600)) + often)
    history = counting.reader.history("home", Record())
    resets.reset(counting.store, "home")
    monkeypatch.setattr(limits, "CELLS_PER_CAMPAIGN", 150)
    folding.adopt(counting.shards[0], "home", history, 2 * T0)
    cells = counting.cells()
    assert (len(cells), cells["a", "user=599"], cells["a",]) == (301, (6, 0), (300, 0))


def test_exclusions_and_merges_apply_in_every_context(counting, adlever):
    campaign = Campaign(Rules(features=("device",))).with_ads(["a", "b"])
    counting.store.catalog.edit("home", lambda _: campaign)
    counting.impressions(visits(range(3)) + visits(range(3, 9), "typo") + visits([9], "b"))
    adlever("ads", "merge", "home", "typo", "a")
    assert counting.counts() == {"a": (9, 0), "b": (1, 0)}
    adlever("campaigns", "exclude", "home", "--until", "2026-12-01", "--ad", "b", "--yes")
    assert shown_by(counting, "device") == dict.fromkeys(DEVICES, 3)


def test_the_largest_call_fits_lua_even_with_one_part_and_every_tally_new(counting):
    counting.set_features("user")
    size = counting.writer.batch_size(1_000_000)
    ids = [str(n) for n in range(40 * size)]
    hashes = make_events(ids, np.zeros(1), np.zeros(1))["hash"].copy().view("<u4")
    ids = np.flatnonzero(hashes[::4] % 2**17 < BUCKETS_A_PART)[:size].tolist()
    shown, clicked = counting.settings.topics
    counting.count(counting.run(shown, visits(ids)))
    counting.count(counting.run(clicked, list(map(click, ids))))
    assert list(counting.cells().values()) == [(1, 1)] * size
