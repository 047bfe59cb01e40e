"""A backlog that its producers stamped is joined exactly, in the memory of a few windows."""

import random
import time
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from consumer.ingest import pacing
from consumer.ingest.time_index import TimeIndexBuilder
from consumer.partitions import OffsetRange, Partition
from tests.core.counting import PARTITIONS, T0, Counting, click, impression
from tests.core.test_join import WINDOW_MS, Folds, crash_between_shards, impressions, plain_join

NOW = T0 + 1000 * WINDOW_MS
YEAR = 365 * 86_400_000


class Backlog:
    """`log` holds (stamp, event) records by (kind, partition)."""

    def __init__(self, counting, log, block_records):
        self.counting = counting
        self._block_records = block_records
        kinds = "impressions", "clicks", "conversions"
        topics = dict(zip(kinds, counting.settings.topics, strict=False))
        self._log = {Partition(topics[kind], n): records for (kind, n), records in log.items()}
        self.ranges = {at: OffsetRange(0, len(own), len(own), "") for at, own in self._log.items()}

    def unread(self):
        offsets = {at: self.counting.cursors[at].position.offset for at in self._log}
        return [at for at, records in self._log.items() if offsets[at] < len(records)]

    def run(self, at, size=None):
        records = self._log[at][self.counting.cursors[at].position.offset :][:size]
        stamps, events = zip(*records, strict=True)
        return self.counting.run(at.topic, events, at.number, list(stamps), by_broker=False)

    def look_ahead(self):
        self.counting.look_ahead(list(map(self.run, self.unread())), NOW, self._block_records)

    def sweep(self):
        self.counting.idle_until(NOW, self.counting.cursors.keys() - set(self.unread()))

    def count_in_step(self, stragglers=True):
        """Return the most entries that the join held."""
        self.look_ahead()
        most = 0
        while unread := self.unread():
            positions = {at: cursor.position for at, cursor in self.counting.cursors.items()}
            ahead = pacing.ahead(positions, self.ranges, self.counting.settings, False, False)
            runs = [self.run(at, 40) for at in unread if at not in ahead]
            self.counting.count(*runs, stragglers=stragglers)
            self.sweep()
            most = max(most, self.counting.writer.entries)
        return most


@st.composite
def logs(draw):
    """Stamps are anything, and so is the order of `ts`."""
    log = defaultdict(list)
    for number in range(draw(st.integers(1, 25))):
        ts = T0 + draw(st.integers(0, 12 * WINDOW_MS) | st.sampled_from([-YEAR, NOW - T0, YEAR]))
        delays = st.sampled_from([0, 1, WINDOW_MS, WINDOW_MS + 1, -WINDOW_MS, -WINDOW_MS - 1])
        events = [("impressions", draw(impressions(number, ts)))]
        events *= draw(st.integers(0, 2))
        events += [("clicks", click(number, ts + d)) for d in draw(st.lists(delays, max_size=2))]
        for kind, event in events:
            stamp = event["ts"] + draw(st.sampled_from([0, 0, 3 * WINDOW_MS, -YEAR, YEAR]))
            log[kind, draw(st.integers(0, PARTITIONS - 1))].append((stamp, event))
    for records in log.values():
        records.sort(key=lambda record: record[1]["ts"])
        cut = draw(st.integers(0, len(records)))
        records[:] = draw(st.just(records[cut:] + records[:cut]) | st.permutations(records))
    return dict(log)


@settings(max_examples=200)
@given(
    log=logs(),
    shards=st.sampled_from(["1", "3"]),
    block_records=st.sampled_from([1, 2, 16]),
    random=st.randoms(use_true_random=False),
)
def test_any_stamps_in_any_order_equal_the_plain_join(
    redis_server, log, shards, block_records, random
):
    """With sweeps and folds between batches, and crashes after which a worker may not index."""
    with Counting(redis_server, window="10s", shards=shards) as counting:
        backlog = Backlog(counting, log, block_records)
        backlog.look_ahead()
        crashes, folds = 3, Folds(counting, random, NOW)
        while unread := backlog.unread():
            chosen = random.sample(unread, random.randint(1, len(unread)))
            runs = [backlog.run(at, random.randint(1, 3)) for at in chosen]
            if crashes and random.random() < 0.2:
                crashes -= 1
                crash_between_shards(counting, runs, random)
                if random.random() < 0.7:
                    backlog.look_ahead()
            else:
                counting.count(*runs)
            backlog.sweep()
            folds.perhaps()
        # A producer's stamp says nothing of the arrival, which was between the survey and now.
        folds.check(plain_join(log, lambda _stamps: [NOW, int(time.time() * 1000)]))
        counting.idle_until(T0 + 2 * YEAR)
        assert counting.writer.entries == 0


@given(
    times_s=st.lists(st.integers(0, 400), max_size=60),
    block_records=st.sampled_from([1, 3, 16]),
    floor_s=st.sampled_from([0, 200]),
)
def test_the_index_covers_every_unread_record(times_s, block_records, floor_s):
    builder = TimeIndexBuilder(16, block_records)
    for piece in np.array_split(np.arange(len(times_s)), 3):
        builder.add(piece, np.array(times_s, int)[piece])
    index = builder.build(range(len(times_s)), floor_s)
    watermarks_s = [index.watermark_s(offset) for offset in index.offsets]
    assert watermarks_s == sorted(watermarks_s)
    for offset in index.offsets:
        spans = [*index.holds(offset, stragglers=True), (watermarks_s[offset], 401)]
        assert all(any(lo <= s < hi for lo, hi in spans) for s in times_s[offset:])


A_WINDOW = 150
"""Impressions."""


def windows(name, first, count, error_ms=0):
    """Records in order, whose `ts` and stamp may be off. Every third impression has a click."""
    records = []
    for n in range(count * A_WINDOW):
        ts = T0 + first * WINDOW_MS + n * WINDOW_MS // A_WINDOW + error_ms
        records.append(("impressions", ts, impression(f"{name}{n}", ts=ts)))
        if n % 3 == 0:
            records.append(("clicks", ts + 5000, click(f"{name}{n}", ts + 5000)))
    return records


def stamped_ahead():
    records = windows("a", 0, 60)
    for n in range(2000, 2400):
        kind, stamp, event = records[n]
        records[n] = kind, stamp + 45 * WINDOW_MS, event
    return records


def dated_ahead():
    return windows("a", 0, 10) + windows("b", 10, 2, 45 * WINDOW_MS) + windows("c", 12, 48)


def stragglers():
    """One record in 200 is from the first window, as a phone that was offline would send it."""
    records = windows("a", 0, 60)
    for n in range(2000, len(records) - 2000, 200):
        records.insert(n, ("impressions", T0, impression(f"late{n}", ts=T0 + n % WINDOW_MS)))
    return records


def spread(records):
    chance, log = random.Random(0), defaultdict(list)
    for kind, stamp, event in records:
        log[kind, chance.randrange(PARTITIONS)].append((stamp, event))
    return log


@pytest.mark.parametrize(
    ("records", "most_windows"),
    [
        (lambda: windows("a", 0, 60), 6),
        (lambda: windows("a", 0, 60, -YEAR), 6),
        (stamped_ahead, 6),
        (dated_ahead, 8),
        (lambda: windows("live", 999, 1) + windows("old", 0, 60), 7),
        (lambda: windows("a", 100, 50) + windows("old", 0, 5) + windows("b", 150, 10), 11),
        (stragglers, 7),
    ],
    ids=[
        "in order",
        "a year behind",
        "stamps ahead",
        "ts ahead",
        "old after live",
        "a backfill",
        "stragglers",
    ],
)
def test_sixty_windows_are_joined_in_the_room_of_a_few(make_counting, records, most_windows):
    counting, log = make_counting(window="10s"), spread(records())
    most = Backlog(counting, log, 16).count_in_step()
    events = [(kind, event["id"]) for (kind, _), own in log.items() for _, event in own]
    shown, clicked = (sum(kind == own for own, _ in events) for kind in ("impressions", "clicks"))
    assert counting.counts() == {"a": (shown, clicked)}
    assert most < most_windows * A_WINDOW


@pytest.mark.parametrize(("room", "most_windows"), [(True, 60), (False, 7)])
def test_stragglers_keep_their_partners_only_while_there_is_room(make_counting, room, most_windows):
    """These are copies, so one that misses its partner counts as it would have done live."""
    records = windows("a", 0, 60)
    for n in range(1, 3000, 60):
        ts = T0 + n * WINDOW_MS // A_WINDOW
        records.insert(7000 + n, ("impressions", ts, impression(f"a{n}", ts=ts)))
    counting = make_counting(window="10s")
    most = Backlog(counting, spread(records), 32).count_in_step(stragglers=room)
    shown, clicked = counting.counts()["a"]
    assert shown == 9000 if room else 9000 < shown <= 9050
    assert clicked == 3000
    assert most < most_windows * A_WINDOW


@pytest.mark.parametrize("error_ms", [0, -5 * WINDOW_MS, -YEAR])
def test_clicks_that_follow_a_backlog_find_its_last_impressions(make_counting, error_ms):
    counting, records = make_counting(window="10s"), windows("a", 980, 20, error_ms)
    Backlog(counting, spread(records), 16).count_in_step()
    counting.idle_until(NOW + WINDOW_MS // 2)
    last = [event for kind, _, event in records if kind == "impressions"][-60:]
    counting.clicks([click(event["id"], event["ts"]) for event in last], by_broker=False)
    assert counting.counts() == {"a": (3000, 1040)}
