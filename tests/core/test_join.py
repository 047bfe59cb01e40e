"""The counting rules, on the real script in real Redis."""

import contextlib
from collections import defaultdict
from itertools import count
from operator import itemgetter
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from consumer.campaigns import Campaign, Rules
from consumer.errors import RedisUnavailableError
from consumer.ingest.writer import MovedError
from consumer.store import folding, resets
from consumer.store.scripts import Script
from tests.core.counting import HOUR, PARTITIONS, T0, Counting, click, impression
from tests.faults.periods import DAY_S, HOUR_S, Span, stored_rows, totals, wrong_periods

WINDOW_MS = 10_000
CAMPAIGNS = ["home", "feed"]
FEATURES = "f", "g"
AGES_MS = [0, 0, 0, HOUR, 7 * HOUR, (14 * 24 - 1) * HOUR, 90 * 24 * HOUR]


def posterior(counting, ad="a"):
    counting.store.catalog.edit("home", lambda _: Campaign(Rules("thompson")))
    counts = counting.reader.counts("home")
    row = counts.index.row_of[ad]
    return counts.allocator.alpha[row], counts.allocator.beta[row]


def test_clicks_with_unknown_ids_never_make_a_negative_count(counting):
    counting.impressions([impression(i) for i in range(8)])
    counting.clicks([click(i) for i in range(10)])
    assert posterior(counting) == (9, 1)


@pytest.mark.parametrize("clicks_first", [False, True])
def test_nine_clicks_on_one_impression_give_one(counting, clicks_first):
    steps = [
        lambda: counting.impressions([impression("x")]),
        lambda: counting.clicks([click("x", T0 + i) for i in range(9)]),
    ]
    for step in reversed(steps) if clicks_first else steps:
        step()
    assert counting.counts() == {"a": (1, 1)}
    assert counting.outcomes["click", "duplicate"] == 8
    assert counting.shards[0].state().waiting == 0


def test_a_click_is_not_also_a_miss(counting):
    counting.impressions([impression(i) for i in range(100)])
    counting.clicks([click(i) for i in range(50)])
    assert posterior(counting) == (51, 51)


def test_adding_an_ad_leaves_the_others_alone(counting):
    counting.store.catalog.edit("home", lambda _: Campaign().with_ads(["a"]))
    counting.impressions([impression(1), impression(2)])
    counting.clicks([click(1)])
    counting.store.catalog.edit("home", lambda campaign: campaign.with_ads(["b", "a"]))
    assert counting.counts() == {"a": (2, 1), "b": (0, 0)}


def test_the_first_copy_wins_and_a_later_one_leaves_no_trace(counting):
    counting.impressions([impression("x", "a"), impression("x", "b")])
    counting.impressions([impression("x", "c", campaign="other")])
    counting.clicks([click("x")])
    assert counting.counts() == {"a": (1, 1)}
    assert counting.store.counted_campaigns() == {"home"}


@pytest.mark.parametrize(
    ("delay_ms", "credited"), [(HOUR, 1), (HOUR + 1, 0), (-HOUR, 1), (-HOUR - 1, 0)]
)
def test_the_window_holds_to_the_millisecond(counting, delay_ms, credited):
    counting.clicks([click("early", T0 + delay_ms)])
    counting.impressions([impression("early", "a"), impression("later", "b")])
    counting.clicks([click("later", T0 + delay_ms)])
    assert counting.counts() == {"a": (1, credited), "b": (1, credited)}


@pytest.mark.parametrize(
    "ts", [T0, T0 // 1000, T0 / 1000, "2026-09-21T14:13:20Z", "2026-09-21T16:13:20.000+02:00", None]
)
def test_every_spelling_of_ts_means_the_same_instant(counting, ts):
    counting.impressions([impression(1, ts=ts), impression(2, ts=ts), impression(3)])
    counting.clicks([click(1, T0 + HOUR), click(2, T0 + HOUR + 1)])
    assert counting.counts() == {"a": (3, 1)}


def test_a_whole_number_means_its_digits(counting):
    big = 10000169349117863715
    counting.impressions([impression(big, 5, campaign=7), impression("007", "5", campaign="7")])
    counting.impressions([impression(str(big), 5, campaign=7), {"id": "d", "ad": "a"}])
    counting.clicks([click(str(big)), click(7)])
    assert counting.counts("7") == {"5": (2, 1)}
    assert counting.counts("default") == {"a": (1, 0)}


def test_an_id_used_again_after_the_window_is_a_new_impression(counting):
    later = T0 + 3 * HOUR
    counting.impressions([impression("x")])
    counting.clicks([click("x", later)], arrival=later)
    counting.impressions([impression("x", "b", later)], arrival=later)
    assert counting.counts() == {"a": (1, 0), "b": (1, 1)}


def test_a_click_follows_its_impression_out_of_counts_that_were_reset(counting):
    counting.impressions([impression("old"), impression("kept", campaign="other")])
    resets.reset(counting.store, "home")
    counting.impressions([impression("old"), impression("new")])
    counting.clicks([click("old"), click("kept")])
    assert counting.counts() == {"a": (1, 0)}
    assert counting.counts("other") == {"a": (1, 1)}


def test_a_late_click_does_not_revive_a_retired_ad(counting):
    counting.impressions([impression("x")])
    counting.store.catalog.edit(
        "home", lambda _: Campaign().with_ads("a").with_state("a", "retired")
    )
    counting.clicks([click("x")])
    counts = counting.reader.counts("home")
    assert (counts.by_ad(), counts.index.states) == ({"a": (1, 1)}, ["retired"])


def test_a_second_writer_cannot_count_the_same_records(counting, make_counting):
    zombie = make_counting(namespace=counting.settings.namespace)
    counting.impressions([impression("x")])
    with pytest.raises(MovedError):
        zombie.impressions([impression("y")])
    assert counting.counts() == {"a": (1, 0)}


@pytest.mark.slow
def test_ids_survive_the_growth_of_the_join(counting, redis_server):
    # The join believes itself almost full, so each batch splits buckets that are in use.
    shown = [impression(i) for i in range(30_000)]
    counting.impressions(shown)
    redis_server.client().hincrby(counting.shards[0].keys.state, "entries", 3_000_000)
    for _ in range(17):
        counting.impressions(shown)
    counting.clicks([click(i) for i in range(30_000)])
    assert int(redis_server.client().hget(counting.shards[0].keys.state, "buckets")) > 2**18
    assert counting.counts() == {"a": (30_000, 30_000)}


def impressions(id, ts):
    ads, campaigns = st.sampled_from("abc"), st.sampled_from(CAMPAIGNS)
    contexts = st.dictionaries(st.sampled_from(["f", "g", "unlisted"]), st.sampled_from("xy"))
    return st.builds(impression, st.just(id), ads, st.just(ts), campaigns, context=contexts)


@st.composite
def logs(draw):
    """Records by (kind, partition), each list in order of arrival, over many windows.

    All the records of an id arrive within one window, as the counting rules require.
    """
    records = defaultdict(list)
    for number in range(draw(st.integers(1, 12))):
        since = T0 + draw(st.integers(0, 8 * WINDOW_MS))
        ts = since + draw(st.integers(-3 * WINDOW_MS, WINDOW_MS)) - draw(st.sampled_from(AGES_MS))
        shown = draw(impressions(number, ts))
        delays = st.sampled_from([0, 1, WINDOW_MS, WINDOW_MS + 1, -WINDOW_MS, -WINDOW_MS - 1])
        events = [("impressions", shown)] * draw(st.integers(0, 3))
        events += [("clicks", click(number, ts + d)) for d in draw(st.lists(delays, max_size=3))]
        for kind, event in events:
            arrival = since + draw(st.sampled_from([0, 1, WINDOW_MS // 2, WINDOW_MS]))
            records[kind, draw(st.integers(0, PARTITIONS - 1))].append((arrival, event))
    return {at: sorted(log, key=lambda record: record[0]) for at, log in records.items()}


def plain_join(log, arrivals_ms=lambda stamps: stamps, name=itemgetter("ad")):
    """Return a span for each impression. Any of its copies may be the one that is counted.

    `arrivals_ms` turns the stamps of the copies into the times at which they may have arrived.
    """
    records = [(kind, *record) for (kind, _), own in log.items() for record in own]
    shown = {event["id"]: event for kind, _, event in records if kind == "impressions"}
    spans = []
    for id, event in shown.items():
        own = [(kind, stamp, other["ts"]) for kind, stamp, other in records if other["id"] == id]
        clicked = any(k == "clicks" and abs(ts - event["ts"]) <= WINDOW_MS for k, _, ts in own)
        stamps = [stamp for kind, stamp, _ in own if kind == "impressions"]
        times_s = [min(event["ts"], arrival) // 1000 for arrival in arrivals_ms(stamps)]
        when = min(times_s), max(times_s) + 1
        spans.append(Span(event["campaign"], name(event), *when, 1, int(clicked)))
    return spans


def cell_of(event):
    """Only `home` has features."""
    values = sorted(event["context"].items()) if event["campaign"] == "home" else ()
    return event["ad"], *(f"{feature}={value}" for feature, value in values if feature in FEATURES)


class Folds:
    """Folds now and then, by a clock that moves on. Some folds are cut off part way."""

    def __init__(self, counting, random, now_ms):
        self._counting, self._random, self.now_s = counting, random, now_ms // 1000

    def perhaps(self):
        if self._random.random() < 0.4:
            self.now_s += self._random.choice([0, 0, 0, 400, 7 * HOUR_S, 13 * DAY_S, 20 * DAY_S])
            with cut_off_after(self._random.choice([2, 3, 4, 5, 8, 1000])):
                self._counting.fold(self.now_s)

    def check(self, events):
        """Each period and each total must be right, before one more fold and after it."""
        reader = self._counting.reader
        for _ in range(2):
            assert wrong_periods(stored_rows(reader, CAMPAIGNS), events, self.now_s) == []
            assert totals(events) == {
                (campaign, ad): both
                for campaign in CAMPAIGNS
                for ad, both in self._counting.counts(campaign).items()
            }
            self._counting.fold(self.now_s)


@contextlib.contextmanager
def cut_off_after(scripts):
    """Lose the connection after so many scripts. Each book gets a script of its own."""
    run, calls = Script.run, count()

    def run_or_fail(*arguments):
        if next(calls) >= scripts:
            raise RedisUnavailableError("cut off")
        return run(*arguments)

    with (
        patch.object(Script, "run", run_or_fail),
        patch.object(folding, "_BOOKS_A_CALL", 1),
        contextlib.suppress(RedisUnavailableError),
    ):
        yield


@settings(max_examples=300)
@given(log=logs(), shards=st.sampled_from(["1", "3"]), random=st.randoms(use_true_random=False))
def test_any_order_and_batching_equals_the_plain_join(redis_server, log, shards, random):
    """With sweeps and folds between batches, and crashes in which only some shards took theirs."""
    with Counting(redis_server, window="10s", shards=shards) as counting:
        counting.set_features(*FEATURES)
        topics = dict(zip(["impressions", "clicks"], counting.settings.topics, strict=True))
        log = {
            (kind, number): log.get((kind, number), []) for kind in topics for number in range(3)
        }

        def unread(at):
            return log[at][counting.cursors[topics[at[0]], at[1]].position.offset :]

        crashes, folds = 3, Folds(counting, random, T0)
        while waiting := [at for at in log if unread(at)]:
            runs = []
            for at in random.sample(waiting, random.randint(1, len(waiting))):
                arrivals, events = zip(*unread(at)[: random.randint(1, 4)], strict=True)
                runs.append(counting.run(topics[at[0]], events, at[1], list(arrivals)))
            if crashes and random.random() < 0.3:
                crashes -= 1
                crash_between_shards(counting, runs, random)
            else:
                counting.count(*runs)
            done = [
                p
                for p in counting.cursors
                for at in log
                if p == (topics[at[0]], at[1]) and not unread(at)
            ]
            counting.idle_until(T0 + 100 * WINDOW_MS, done)
            folds.perhaps()
            if random.random() < 0.3:
                counting.cells()  # So that the last read is one of changes.
        counting.idle_until(T0 + 101 * WINDOW_MS)
        folds.check(plain_join(log))
        assert totals(plain_join(log, name=cell_of)) == {
            (name, cell): both for name in CAMPAIGNS for cell, both in counting.cells(name).items()
        }
        assert counting.letters == []
        assert [(s.state().entries, s.state().waiting) for s in counting.shards] == [(0, 0)] * int(
            shards
        )


def crash_between_shards(counting, runs, random):
    victim = random.choice(counting.writer._shards)
    victim.positions = {
        at: p._replace(watermark_s=p.watermark_s + 1) for at, p in victim.positions.items()
    }
    with contextlib.suppress(MovedError):
        counting.count(*runs)
    counting.resume()
