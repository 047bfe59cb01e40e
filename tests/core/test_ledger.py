"""Counts by period, through the journal, folding and rolling up."""

import random
import time
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest
from msgspec.structs import replace

from consumer.ledger import periods
from consumer.ledger.names import campaign_and_ad
from consumer.ledger.periods import Resolution
from consumer.ledger.rows import Rows, decode, encode
from consumer.rebuild.snapshot import take_snapshot
from consumer.records import Record
from consumer.store import folding
from consumer.store.ledger import ChangedError, Ledger
from consumer.views.reader import Reader
from tests.core.counting import HOUR, T0, click, impression

DAY = 24 * HOUR
T0_S = T0 // 1000


def stored_periods(counting, campaign="home"):
    names, rows, _ = counting.reader.history(campaign, Record())
    columns = (column.tolist() for column in rows.summed())
    return {
        (campaign_and_ad(names[tally])[1], start_s, Resolution(resolution)): (shown, clicked)
        for tally, start_s, resolution, shown, clicked in zip(*columns, strict=True)
    }


def test_a_click_goes_to_the_period_of_its_impression_even_after_that_is_rolled_up(counting):
    ages = [0, HOUR, 2 * DAY, 20 * DAY]
    counting.impressions([impression(age, ts=T0 - age) for age in ages])
    counting.fold(T0_S)
    counting.clicks([click(age, T0 - age + HOUR) for age in ages])
    counting.fold(T0_S)
    assert stored_periods(counting) == {
        ("a", T0_S, Resolution.SECOND): (1, 1),
        ("a", (T0_S - 3600) // 60 * 60, Resolution.MINUTE): (1, 1),
        ("a", (T0_S - 2 * 86400) // 3600 * 3600, Resolution.HOUR): (1, 1),
        ("a", (T0_S // 86400 - 20) * 86400, Resolution.DAY): (1, 1),
    }


def test_an_impression_is_dated_no_later_than_its_arrival_and_no_earlier_than_1970(counting):
    counting.impressions([impression(1, ts=T0 + 9 * DAY), impression(2, ts="1969-01-01T00:00:00Z")])
    counting.clicks([click(1, T0 + 9 * DAY), click(2, "1969-01-01T00:00:00Z")])
    assert stored_periods(counting) == {("a", T0_S, 0): (1, 1), ("a", 0, 0): (1, 1)}


def test_years_of_folding_keep_exact_totals_in_bounded_rows(counting):
    rng, total = random.Random(1), 0
    for day in range(0, 3000, 10):
        now = T0 - (3000 - day) * DAY
        shown = [impression(total + i, ts=now - rng.randrange(10 * DAY)) for i in range(200)]
        counting.impressions(shown)
        counting.fold(now // 1000)
        total += len(shown)
    assert counting.counts() == {"a": (total, 0)}
    rows = counting.reader.history("home", Record()).rows
    assert rows.impressions.sum() == total
    assert rows.size < 2 * (periods.KEPT_DAYS + 364 + 360)
    assert Resolution.YEAR in rows.resolution
    assert counting.shards[0].state().journal_lines == 0


def test_a_campaign_with_more_ads_than_a_book(make_counting):
    counting, expected = make_counting(shards="2"), Counter()
    for step in range(6):
        ads = [f"ad {i * 7 % (150 + step * 150)}" for i in range(1500)]
        counting.impressions([impression(f"{step}-{i}", ad) for i, ad in enumerate(ads)])
        expected.update(ads)
        if step % 2:
            counting.fold()
        for reader in (counting.reader, Reader(counting.store)):
            assert reader.counts("home").by_ad() == {ad: (n, 0) for ad, n in expected.items()}


def test_a_fold_that_is_cut_off_counts_nothing_twice(counting, monkeypatch):
    campaigns = [f"c{number}" for number in range(250)]
    counting.impressions([impression(name, campaign=name) for name in campaigns])
    write, calls = folding._try_write, iter([True, False])
    monkeypatch.setattr(folding, "_try_write", lambda *args: next(calls) and write(*args))
    with pytest.raises(ChangedError):
        counting.fold()
    monkeypatch.undo()
    counting.clicks([click(name) for name in campaigns])
    for _ in range(2):
        counts = counting.reader.counts_of(campaigns)
        assert [each.by_ad() for each in counts.values()] == [{"a": (1, 1)}] * 250
        counting.fold()


def test_a_redis_that_goes_back_in_time_fools_neither_readers_nor_folding(counting, back_up):
    counting.impressions([impression(0)])
    go_back = back_up()
    counting.impressions([impression(1, "lost")])
    assert counting.counts() == {"a": (1, 0), "lost": (1, 0)}
    ledger = Ledger(counting.shards[0])
    (stale,) = ledger.read({"home": 0})["home"]

    go_back()
    counting.impressions([impression(2, "new"), impression(3, "new")])
    arguments = stale.books[0].rewritten(
        stale.recent, stale.recent, [], ledger.journal.checkpoint.end
    )
    assert not folding._try_write(ledger.shard, ledger.journal.checkpoint, [arguments])
    assert counting.counts() == {"a": (1, 0), "new": (2, 0)}


def before_writes(monkeypatch, *acts):
    """Run each act before the next write of books."""
    write, left = folding._try_write, iter(acts)
    monkeypatch.setattr(folding, "_try_write", lambda *args: (next(left)(), write(*args))[1])


def go_on():
    pass


def cut_off():
    raise ChangedError


def test_a_reader_reads_the_entries_that_redis_has_got_back(counting, back_up, monkeypatch):
    counting.impressions([impression(0)])
    go_back = []

    def count_more():
        counting.impressions([impression(1)])
        go_back.append(back_up())

    before_writes(monkeypatch, count_more)
    counting.fold()
    assert counting.counts() == {"a": (2, 0)}
    go_back[0]()
    counting.impressions([impression(2)])
    assert counting.counts() == {"a": (3, 0)}


@pytest.mark.parametrize("cut_off_before", [False, True])
def test_a_fold_keeps_the_entries_whose_books_redis_has_lost(
    counting, back_up, monkeypatch, cut_off_before
):
    counting.impressions([impression(name, campaign=name) for name in "ab"])
    go_back = back_up()
    monkeypatch.setattr(folding, "_BOOKS_A_CALL", 1)
    if cut_off_before:
        with monkeypatch.context() as patch, suppress(ChangedError):
            before_writes(patch, go_on, cut_off)
            counting.fold()
    with monkeypatch.context() as patch, suppress(ChangedError):
        before_writes(patch, *([go_back] if cut_off_before else [go_on, go_back]))
        counting.fold()
    for _ in range(2):
        assert [counting.counts(name) for name in "ab"] == [{"a": (1, 0)}] * 2
        counting.fold()
    assert counting.shards[0].state().journal_lines == 0


def test_a_read_that_a_rebuild_overtakes_goes_on_in_the_new_shards(counting, monkeypatch):
    store, (old,) = counting.store, counting.shards
    counting.impressions([impression(0)])
    layout, names = store.layout(), Ledger.names
    (new,) = store.shards(rebuilt := replace(layout, generation=2))
    new.place({}, old.positions())
    folding.adopt(new, "home", Reader(store).history("home", Record()), T0)

    def switch_first(ledger, slots):
        if store.replace_layout(layout, rebuilt):
            old.drop()
        return names(ledger, slots)

    monkeypatch.setattr(Ledger, "names", switch_first)
    assert counting.counts() == {"a": (1, 0)}


def test_a_lost_journal_is_damage_that_a_rebuild_can_name(counting, redis_server):
    counting.impressions([impression(0)])
    redis_server.client().delete(f"{counting.shards[0].keys.prefix}:journal:0")
    assert take_snapshot(counting.store, counting.store.layout()).damaged == ["home"]


def test_a_journal_that_is_not_folded_spreads_over_keys(counting, redis_server):
    def entries_by_key():
        redis, pattern = redis_server.client(), f"{shard.keys.prefix}:journal:*"
        return sorted(map(redis.hlen, redis.keys(pattern)))

    def count(numbers):
        for number in numbers:
            counting.impressions([impression(number)])

    (shard,) = counting.shards
    count(range(600))
    assert entries_by_key() == [88, 256, 256]
    assert counting.counts() == {"a": (600, 0)}
    counting.fold(T0_S)
    assert entries_by_key() == []
    count(range(600, 800))
    assert counting.counts() == {"a": (800, 0)}
    shard.drop()
    assert entries_by_key() == []


def test_a_negative_number_is_never_stored():
    with pytest.raises(ValueError, match="clicks is -1"):
        encode(Rows(*np.array([[0, 1], [60, 60], [1, 1], [5, 5], [2, -1]])))


def random_rows(rng, now_s):
    ages_s = np.exp(rng.uniform(0, np.log(3e8), 3000)).astype(np.int64)
    tally, counts = rng.integers(0, 3, 3000), rng.integers(1, 10**6, (2, 3000))
    return Rows(tally, now_s - ages_s, np.zeros(3000, np.int64), *counts)


@pytest.mark.parametrize("seed", range(20))
def test_no_period_ever_spans_a_widened_cut(seed):
    rng, now_s = np.random.default_rng(seed), int(time.time())
    exact = random_rows(rng, now_s)
    stored = periods.rolled_up(exact, now_s + 60)
    since_s, until_s = sorted(rng.choice(exact.start_s[exact.start_s > now_s - 5e7], 2).tolist())
    span = periods.widened(since_s, until_s, now_s)
    assert span[0] <= since_s <= until_s <= span[1]
    for later_s in (0, 3600, 86400, 10**7, 10**9):
        stored = decode(encode(periods.rolled_up(stored, now_s + later_s, span)))
        for mark in (lambda rows: periods.within(rows, *span), lambda _: slice(None)):
            assert (
                stored.where(mark(stored)).by_tally(3) == exact.where(mark(exact)).by_tally(3)
            ).all()
