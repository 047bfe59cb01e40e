"""An order is remembered while a copy can come, and an id never passes to another ad."""

import time

import pytest

from consumer.records import UNDO_RESET_S
from consumer.store import resets
from tests.core.counting import HOUR, T0, click, conversion, impression
from tests.core.test_conversions import FAR, WEEK, clicked, forget, remembered


@pytest.fixture(params=["1", "3"])
def counting(make_counting, request):
    return make_counting(conversions_topic="sales", shards=request.param)


@pytest.mark.parametrize(("copy_ms", "winner"), [(T0 + WEEK, "first"), (T0 - 1, "waited")])
def test_a_copy_that_waits_a_long_window_for_its_click_is_compared(counting, copy_ms, winner):
    clicked(counting, *(impression(f"first{n}", "first") for n in range(9)))
    counting.conversions([conversion(f"first{n}", n, 1) for n in range(9)])
    copies = [conversion(f"waited{n}", n, 1, copy_ms) for n in range(9)]
    counting.conversions(copies, arrival=T0 + WEEK)
    shown = [impression(each["id"], "waited", copy_ms) for each in copies]
    forget(counting, T0 + 2 * WEEK)
    counting.impressions(shown, arrival=T0 + 2 * WEEK)
    forget(counting, T0 + 2 * WEEK + HOUR)
    counting.clicks([click(each["id"], copy_ms) for each in shown], arrival=T0 + 2 * WEEK + HOUR)
    forget(counting, FAR)
    assert counting.outcomes["conversion", "unmatched"] == 0
    assert (counting.sales(), remembered(counting)) == ({winner: (9, 90_000)}, (0, 0, 0, 0))


def purge_and_go_round(counting, redis_server, monkeypatch, *, crowded):
    later_s = time.time() + (0 if crowded else UNDO_RESET_S + 1)
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: later_s)
        resets.purge(counting.store, crowded=crowded)
    for shard in counting.shards:
        assert not shard.closed_tallies()
        end = {"last_slot": 2**23 - 1, "last_block": 2**15 - 1}
        redis_server.client().hset(shard.keys.state, mapping=end)


@pytest.mark.parametrize("context", [{}, {"device": "tv"}], ids=["ad", "cell"])
@pytest.mark.parametrize(("crowded", "folded"), [(False, True), (True, True), (True, False)])
def test_the_next_owner_of_a_slot_gets_nothing_of_the_last_one(
    counting, redis_server, monkeypatch, context, crowded, folded
):
    def show(name, **more):
        return [impression(f"{name}{n}", name, context=context, **more) for n in range(9)]

    def sell(name, order, ts=T0):
        counting.conversions([conversion(f"{name}{n}", f"{order}{n}", 1, ts) for n in range(9)])

    for campaign in "home", "other":
        counting.set_features("device", campaign=campaign)
    clicked(counting, *show("gone"))
    counting.impressions([each | {"id": f"slow{n}"} for n, each in enumerate(show("gone"))])
    clicked(counting, *show("stays", campaign="other"))
    sell("gone", "beaten", T0 + 1)
    sell("gone", "copied")
    if folded:
        counting.fold()
    resets.reset(counting.store, "home")
    purge_and_go_round(counting, redis_server, monkeypatch, crowded=crowded)

    clicked(counting, *show("heir"))
    sell("heir", "own", T0 + 1)
    sell("gone", "late")
    assert counting.sales() == {"heir": (9, 90_000)}
    sell("stays", "beaten")
    sell("stays", "copied", T0 + 1)
    counting.clicks([click(f"slow{n}") for n in range(9)])
    sell("slow", "slow")
    for _ in range(2):
        assert (counting.sales(), counting.counts()) == ({"heir": (9, 90_000)}, {"heir": (9, 9)})
        assert counting.sales("other") == {"stays": (9, 90_000)}
        counting.fold()


def test_a_purge_waits_while_a_rebuild_holds_lines_of_its_slots(counting):
    clicked(counting, *(impression(n, "gone") for n in range(30)))
    resets.reset(counting.store, "home")
    for until_s, left in (int(time.time()) + 60, 1), (0, 0):
        for shard in counting.shards:
            shard.note("pinned_until_s", until_s)
        resets.purge(counting.store, crowded=True)
        for shard in counting.shards:
            assert (shard.closed_tallies(), bool(shard.state().journal_lines)) == (left, left)
