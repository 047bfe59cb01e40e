"""The join forgets by the partitions' progress, and a wrong clock cannot hurry it."""

import time

import pytest

from consumer.ingest import audit, pacing
from consumer.ingest.accept import accept
from consumer.ingest.writer import FullError
from consumer.partitions import OffsetRange, Partition, Position
from consumer.settings import Settings
from producer_sim.stack import RedisServer
from tests.core.counting import HOUR, T0, Counting, click, impression

YEAR = 365 * 24 * HOUR


def test_an_id_is_kept_while_any_partition_lags(counting):
    lagging = Partition("ad-clicks", 2)
    counting.impressions([impression("x")])
    counting.idle_until(T0 + 50 * HOUR, counting.cursors.keys() - {lagging})
    counting.clicks([click("x", T0 + HOUR)], partition=2, arrival=T0 + HOUR)
    assert counting.counts() == {"a": (1, 1)}


def test_the_join_is_scanned_only_once_its_oldest_id_can_expire(counting):
    counting.impressions([impression("new", ts=T0 + HOUR)], arrival=T0 + HOUR)
    counting.impressions([impression("old")], partition=1)
    counting.idle_until(T0 + HOUR - 60_000)
    with counting.store.server.holding(state := counting.shards[0].keys.state) as redis:
        assert not redis.hexists(state, "swept_s")
    counting.idle_until(T0 + HOUR + 60_000)
    assert counting.writer.entries == 1


def test_ids_and_orphans_go_a_window_after_they_came(counting, redis_server):
    counting.impressions([impression(i) for i in range(3000)])
    counting.clicks([click("orphan")])
    counting.impressions([impression("recent")], arrival=T0 + 60_000)
    counting.idle_until(T0 + HOUR)
    assert counting.writer.entries == 3002
    counting.idle_until(T0 + HOUR + 10_000)
    assert (counting.writer.entries, counting.outcomes["click", "unmatched"]) == (1, 1)
    redis = redis_server.client()
    assert sum(map(redis.hlen, redis.keys(counting.shards[0].keys.join_part("*")))) == 1
    assert counting.counts() == {"a": (3001, 0)}


@pytest.mark.parametrize("error_ms", [100 * YEAR, YEAR, 5 * HOUR, -YEAR, -T0 - 1])
@pytest.mark.parametrize("alone", [False, True])
def test_one_wrong_stamp_drops_nothing(counting, error_ms, alone):
    stamps = [T0, T0, T0 + error_ms, T0, T0]
    shown = [impression(i) for i in range(5)]
    for part in [slice(0, 2), slice(2, 3), slice(3, 5)] if alone else [slice(0, 5)]:
        counting.count(counting.run("ad-impressions", shown[part], 0, stamps[part], False))
        counting.count(
            counting.run("ad-clicks", [click("x")] * len(shown[part]), 0, stamps[part], False)
        )
        counting.idle_until(T0 + 9 * HOUR, [at for at in counting.cursors if at.number])
    counting.clicks([click(i) for i in range(5)], by_broker=False)
    assert counting.counts() == {"a": (5, 5)}


@pytest.mark.parametrize("error_ms", [10 * HOUR, 100 * YEAR])
def test_a_wrong_first_stamp_does_not_speak_for_its_partition(counting, error_ms):
    counting.impressions([impression("x")], by_broker=False)
    counting.clicks([click("other")], arrival=T0 + error_ms, by_broker=False)
    counting.idle_until(T0 + 10 * HOUR, counting.cursors.keys() - {Partition("ad-clicks", 0)})
    counting.clicks([click("x")], by_broker=False)
    assert counting.counts() == {"a": (1, 1)}


def test_several_old_stamps_in_a_row_are_kept_as_long_as_their_neighbours(counting):
    stamps = [T0, T0 + 3 * HOUR, T0 - YEAR, T0 - YEAR, T0 - YEAR]
    counting.impressions([impression(i) for i in range(5)], arrival=stamps, by_broker=False)
    counting.idle_until(T0 + 3 * HOUR)
    counting.clicks([click(i) for i in range(1, 5)], arrival=T0 + 3 * HOUR)
    assert counting.counts() == {"a": (5, 4)}


def test_a_full_redis_lets_partitions_that_are_behind_in_only_so_far(tmp_path):
    with RedisServer(tmp_path) as server, Counting(server) as counting:
        counting.clicks([click("leader")], arrival=T0 + HOUR)
        counting.impressions([impression(i) for i in range(7000)])
        server.client().config_set("maxmemory", 1)
        with pytest.raises(FullError):
            counting.impressions([impression(f"more {i}") for i in range(7000)])
        counting.resume()
        counting.clicks([click(1)], partition=1)
        with pytest.raises(FullError):
            counting.clicks([click(2)], partition=2, arrival=T0 + HOUR)
        assert counting.counts() == {"a": (8400, 1)}
        counting.resume()
        counting.idle_until(T0 + 3 * HOUR)
        assert counting.writer.entries == 0


def test_a_store_from_the_future_stops_counting_until_it_is_set_back():
    at, ahead = Partition("ad-clicks", 0), Position(5, int(time.time()) + 4000, "")
    (found,) = audit.breaks({at: ahead}, {at: OffsetRange(0, 9, 9, "")}, {at: ahead}).values()
    assert (found.cause, found.resume_at) == ("clock_jumped", Position(5, 0, ""))


def test_going_back_to_earlier_topics_does_not_count_them_again(counting):
    class Broker:
        def __init__(self, settings):
            at = [Partition(topic, n) for topic in settings.topics for n in range(3)]
            self.offset_ranges = lambda: dict.fromkeys(at, OffsetRange(0, 9, 9, ""))

    counting.impressions([impression("x")])
    for topic in ("elsewhere", "ad-impressions"):
        settings = Settings.load(counting.env, impressions_topic=topic)
        accept(settings, counting.store, Broker(settings), new_settings=True)
    assert counting.store.positions()["ad-impressions", 0] == Position(1, 0, "")
    counting.resume()
    counting.idle_until(T0 + 2 * HOUR, [at for at in counting.cursors if at.topic != "elsewhere"])
    assert counting.writer.entries == 0


def test_a_producer_whose_clock_is_a_day_behind_loses_nothing(counting):
    now = int(time.time() * 1000)
    counting.idle_until(now)
    counting.impressions([impression("x", ts=None)], arrival=now - 24 * HOUR, by_broker=False)
    counting.idle_until(now + 60_000)
    counting.clicks([click("x", None)], arrival=now - 24 * HOUR, by_broker=False)
    assert counting.counts() == {"a": (1, 1)}


IMPRESSIONS, CLICKS = Partition("ad-impressions", 0), Partition("ad-clicks", 0)


@pytest.mark.parametrize(
    ("lead_s", "backlog", "full", "crowded", "paused"),
    [
        (900, 5, False, False, set()),
        (901, 5, False, False, {CLICKS}),
        (901, 0, False, False, set()),
        (-901, 5, False, False, {IMPRESSIONS}),
        (1, 5, True, False, {CLICKS}),
        (0, 5, True, True, {CLICKS}),
        (1, 5, False, True, {CLICKS}),
        (-1, 5, False, True, set()),
    ],
)
def test_partitions_wait_only_for_one_with_records_to_read(lead_s, backlog, full, crowded, paused):
    positions = {IMPRESSIONS: Position(10, 5000, ""), CLICKS: Position(10, 5000 + lead_s, "")}
    ranges = {IMPRESSIONS: OffsetRange(0, 10 + backlog, 99, ""), CLICKS: OffsetRange(0, 20, 20, "")}
    assert pacing.ahead(positions, ranges, Settings.load({}), full, crowded) == paused


@pytest.mark.parametrize(
    ("stored", "start", "skipped_to", "gap"),
    [({}, 100, 100, None), ({}, 107, None, "removed 7"), ({CLICKS: None}, 40, None, "removed 40")],
    ids=["from before the first start", "and some from after", "a partition gained later"],
)
def test_retention_halts_only_for_records_that_were_promised(stored, start, skipped_to, gap):
    at = Partition("ad-clicks", 1)
    first = audit.first_positions({at: OffsetRange(0, 100, 100, "")}, stored)
    ranges = {at: OffsetRange(start, 200, 200, "")}
    moves, found = audit.past_retention(first, ranges), audit.breaks(first, ranges, first)
    assert (moves[at].offset if moves else None) == skipped_to
    assert gap in found[at].message if gap else not found


def test_only_the_positions_that_moved_count_as_skipped(counting):
    (shard,) = counting.shards
    seen = shard.positions()
    counting.impressions([impression(1)])
    moves = {at: position._replace(offset=10) for at, position in seen.items()}
    assert shard.place(seen, moves, skipping=True) == shard.state().skipped == 50
