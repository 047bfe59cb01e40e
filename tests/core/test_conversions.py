"""The counting rules for conversions, on the real scripts in real Redis."""

import json
from itertools import permutations

import numpy as np
import pytest
from msgspec.structs import replace

from consumer import limits
from consumer.errors import HaltError, InputError
from consumer.ingest import pacing
from consumer.ingest.audit import claim_layout
from consumer.ledger import orders
from consumer.partitions import OffsetRange, Partition, Position
from consumer.records import Exclusion, Record
from consumer.settings import Settings
from consumer.store import resets
from consumer.views.reader import Reader
from tests.core.counting import HOUR, T0, click, conversion, impression

DAY = 24 * HOUR
WEEK = 7 * DAY
FAR = 2 * T0


@pytest.fixture(params=["1", "3"])
def shards(request):
    return request.param


@pytest.fixture
def counting(make_counting):
    return make_counting(conversions_topic="sales")


@pytest.fixture
def sharded(make_counting, shards):
    return make_counting(conversions_topic="sales", shards=shards)


def clicked(counting, *shown, **where):
    counting.impressions(list(shown), **where)
    counting.clicks([click(each["id"], each["ts"]) for each in shown], **where)


def remembered(counting):
    """Entries of the join, clicked ids, conversions that wait, and orders."""
    states = [shard.state() for shard in counting.shards]
    fields = "entries", "clicked_entries", "pending_entries", "orders_entries"
    return tuple(sum(getattr(each, field) for each in states) for field in fields)


def forget(counting, until_ms):
    for _ in range(3):
        counting.idle_until(until_ms)
        counting.arbiter.settle()


def partitions(counting, *, sales):
    return [at for at in counting.cursors if (at.topic == "sales") == sales]


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_the_three_kinds_may_be_read_in_any_order(counting, order):
    steps = [
        lambda: counting.impressions([impression("x"), impression("unclicked", "b")]),
        lambda: counting.clicks([click("x")]),
        lambda: counting.conversions(
            [conversion(id, f"{id}{n}", 49.9) for id in ("x", "unclicked") for n in (1, 2, 1)]
        ),
    ]
    for step in order:
        steps[step]()
    assert counting.sales() == {"a": (2, 998_000)}
    assert counting.counts() == {"a": (1, 1), "b": (1, 0)}
    assert counting.outcomes["conversion", "counted"] == 2


def test_with_no_order_an_impression_has_one_conversion(counting):
    clicked(counting, impression("x"), impression("y"))
    counting.conversions([conversion("x", ts=T0 + n) for n in range(3)] + [conversion("y")])
    counting.conversions([conversion("y", order="y", value=1)])
    assert counting.sales() == {"a": (3, 10_000)}


@pytest.mark.parametrize(("delay", "n"), [(WEEK, 1), (WEEK + 1, 0), (-WEEK, 1), (-WEEK - 1, 0)])
def test_the_window_holds_to_the_millisecond(counting, delay, n):
    counting.conversions([conversion("early", ts=T0 + delay)])
    clicked(counting, impression("early"), impression("later"))
    counting.conversions([conversion("later", ts=T0 + delay)])
    assert counting.sales() == ({"a": (2, 0)} if n else {})


@pytest.mark.parametrize("backwards", [False, True])
def test_one_conversion_stands_for_an_order(sharded, backwards):
    """The earliest; then that of the newest impression; then the highest value."""
    ads = [f"ad{n}" for n in range(8)]
    clicked(sharded, *(impression(n, ad, T0 - n) for n, ad in enumerate(ads)))
    sharded.impressions([impression("unclicked", "none")])
    sent = [conversion(n, "same time", 1) for n in range(2, 8)]
    sent += [conversion(n, "earliest", 2 + n, T0 + 9 - n) for n in range(8)]
    sent += [conversion(4, "values", value) for value in (None, 0, 30, 20)]
    sent += [conversion("unclicked", order, 99, T0 - 9) for order in ("earliest", "same time")]
    for each in reversed(sent) if backwards else sent:
        sharded.conversions([each])
        sharded.fold(T0 // 1000 + 3600 * sent.index(each))
    assert sharded.sales() == {"ad2": (1, 10_000), "ad7": (1, 90_000), "ad4": (1, 300_000)}
    sums, history = sharded.reader.counts("home").sums, sharded.reader.history("home", Record())
    assert sums.orders.conversions.tolist() == history.orders.conversions.tolist() == [1, 1, 1]
    assert sums.order_delays.sum() == 3


def test_an_order_is_remembered_until_the_shards_have_compared_it(make_counting, redis_server):
    counting = make_counting(conversions_topic="sales", shards="3")
    clicked(counting, *(impression(n) for n in range(9)))
    counting.count(counting.run("sales", [conversion(n, "o", 5) for n in range(9)]))
    forget(counting, FAR)
    assert (counting.sales(), remembered(counting)) == ({"a": (1, 50_000)}, (0, 0, 0, 0))
    assert not redis_server.client().keys(f"{counting.settings.namespace}:*:credited:*")


def test_values_sum_exactly_to_four_decimals(counting):
    units = np.random.default_rng(0).integers(0, 10 ** np.arange(1, 15).repeat(100)).tolist()
    units.append(limits.VALUE * orders.UNITS)
    clicked(counting, impression("x"))
    texts = [f"{each // 10_000}.{each % 10_000:04}" for each in units] + [repr(0.1 + 0.2), "1e-9"]
    counting.conversions(
        [f'{{"id": "x", "order": {n}, "value": {v}}}'.encode() for n, v in enumerate(texts)]
    )
    for _ in range(2):
        assert counting.sales() == {"a": (len(texts), sum(units) + 3000)}
        counting.fold()


def test_a_large_book_pools_old_sizes_and_keeps_every_period_exact(monkeypatch):
    monkeypatch.setattr(orders, "SEGMENT_ROWS", 400)
    random = np.random.default_rng(0)
    tally, seconds = random.integers(0, [[3], [50]], (2, 20_000))
    values = random.lognormal(12, 2, 20_000).astype(np.int64)
    values[0] = 10**13
    whole = orders.single(tally, seconds, values).summed()
    thin = whole.thinned()
    assert thin.length <= 400 < whole.length / 10
    assert np.array_equal(thin.as_rows().summed(), whole.as_rows().summed())
    assert np.array_equal(thin.size, orders.size_of(thin.value // thin.conversions))
    withdrawal = orders.single(tally[:1], seconds[:1], values[:1], -1)
    settled = orders.concatenate([thin, withdrawal]).settled([b"a", b"b", b"c"], [])
    rest = orders.single(tally[1:], seconds[1:], values[1:])
    assert np.array_equal(settled.as_rows().summed(), rest.as_rows().summed())


def test_a_total_stops_at_its_limit():
    many = np.zeros(100_000, np.int64)
    huge = orders.single(many, many, many + limits.VALUE * orders.UNITS)
    most = limits.TOTAL_VALUE * orders.UNITS
    assert orders.decode(orders.encode(huge.summed())).value.tolist() == [most]
    assert huge.totals(many, 1)[1].tolist() == [most]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("-0.01", "negative"),
        ("NaN", "not finite"),
        ("-Infinity", "not finite"),
        ("1e999", "not finite"),
        ('"49.90"', "text"),
        ('""', "text"),
        ("10000000001", "over the limit of 10,000,000,000"),
        ("true", "got `bool`"),
        ("[1]", "got `array`"),
    ],
)
def test_a_bad_value_is_a_dead_letter_that_names_the_cause(counting, value, cause):
    clicked(counting, impression("x"))
    counting.conversions([f'{{"id": "x", "value": {value}}}'.encode(), conversion("x", "o", 1)])
    (letter,) = counting.letters
    assert letter.reason == "invalid_event"
    assert cause in letter.message
    assert "value" in letter.message
    assert counting.sales() == {"a": (1, 10_000)}


def test_all_three_kinds_may_share_a_topic_with_their_own_fields(make_counting):
    fields = "kind.conversion=purchase,conversion.id=ad.id,order=cart.number,value=cart.sums[0]"
    topics = {f"{kind}_topic": "all" for kind in ("impressions", "clicks", "conversions")}
    counting = make_counting(fields=fields, **topics)
    bought = {"type": "purchase", "ad": {"id": "x"}, "cart": {"number": 7, "sums": [2.5]}}
    events = [bought, bought | {"ignore": True}, click("x", type="click"), {"type": "other"}]
    counting.conversions([*events, impression("x", type="impression")])
    assert (counting.sales(), counting.outcomes["ignored"]) == ({"a": (1, 25_000)}, 2)


@pytest.mark.parametrize("fields", ["id=order.id", "kind.click=conversion"])
def test_a_mapping_has_to_suit_conversions_only_once_they_are_on(fields):
    Settings.load({}, fields=fields)
    with pytest.raises(InputError, match="ADLEVER_FIELDS"):
        Settings.load({}, fields=fields, conversions_topic="sales")


def test_only_clicked_ids_wait_for_a_lagging_conversions_topic(sharded):
    sharded.impressions([impression(n) for n in range(100)])
    sharded.clicks([click(0), click(1)])
    sharded.idle_until(T0 + 5 * WEEK, partitions(sharded, sales=False))
    assert remembered(sharded) == (0, 2, 0, 0)
    sharded.conversions([conversion(0, "o", 1, T0 + WEEK)], arrival=T0 + WEEK)
    assert sharded.sales() == {"a": (1, 10_000)}


def test_a_conversion_waits_for_lagging_clicks(sharded):
    sharded.conversions([conversion("x", "o", 1), conversion("nobody")])
    sharded.idle_until(T0 + 5 * WEEK, partitions(sharded, sales=True))
    clicked(sharded, impression("x"))
    forget(sharded, T0 + 5 * WEEK)
    assert (sharded.sales(), remembered(sharded)) == ({"a": (1, 10_000)}, (0, 0, 0, 0))
    assert sharded.outcomes["conversion", "unmatched"] == 1


def test_a_copy_is_a_duplicate_at_every_step_of_forgetting(counting):
    shown = [impression(n) for n in range(600)]
    clicked(counting, *shown)
    sent = [conversion(n, n, 1) for n in range(600)]
    counting.conversions(sent)
    for cursor in counting.cursors.values():
        cursor.move(0, (T0 + 2 * WEEK) // 1000)
    batch = counting.batcher.prepare([], {})
    batch.positions = {at: cursor.position for at, cursor in counting.cursors.items()}
    counting._write(batch, sweep=True)
    while counting.writer.sweeping:
        counting.conversions(sent, arrival=T0 + 2 * WEEK)
    assert counting.sales() == {"a": (600, 6_000_000)}
    assert remembered(counting)[1] == 0


def test_nothing_waits_for_a_backlog_of_conversions_and_a_crowd_of_them_waits_for_clicks():
    settings = Settings.load({}, conversions_topic="sales")
    shown, clicks, sales = (Partition(topic, 0) for topic in settings.topics)
    ranges = dict.fromkeys([shown, clicks, sales], OffsetRange(0, 9, 9, ""))

    def ahead(*times_s, crowded=False):
        positions = {at: Position(0, s, "") for at, s in zip(ranges, times_s, strict=True)}
        return pacing.ahead(positions, ranges, settings, False, False, crowded)

    assert ahead(90_000, 90_000, 0) == ahead(10, 0, 5) == set()
    assert ahead(10, 0, 5, crowded=True) == ahead(0, 0, 90_000) == {sales}


def test_conversions_that_wait_are_bounded(make_counting):
    counting = make_counting(conversions_topic="sales", waiting_clicks="100")
    counting.conversions([conversion("one", n) for n in range(70)])
    counting.conversions([conversion(n) for n in range(50)] + [conversion("one", 0)])
    assert remembered(counting)[2] == 100
    assert [each.reason for each in counting.letters] == ["too_many_waiting_conversions"] * 20
    assert json.loads(counting.letters[0].value)["order"] == limits.WAITING_CLICKS_PER_ID
    clicked(counting, impression("new"))
    counting.conversions([conversion("new", f"o{n}") for n in range(200)])
    assert counting.sales() == {"a": (200, 0)}


def test_a_conversion_follows_its_impression_through_repairs(counting):
    counting.set_features("device")
    phone, earlier = {"context": {"device": "phone"}}, T0 - 3 * DAY
    clicked(counting, impression("before"))
    resets.reset(counting.store, "home")
    clicked(counting, impression(1, **phone), impression(2, "b"), impression(3, ts=earlier))
    counting.conversions([conversion(id, value=1, ts=T0 + DAY) for id in ("before", 1, 2, 3)])
    assert counting.sales() == {"a": (2, 20_000), "b": (1, 10_000)}
    assert counting.outcomes["conversion", "reset"] == 1
    day = Exclusion(since_s=earlier // DAY * 86_400, until_s=(earlier // DAY + 1) * 86_400)
    counting.store.catalog.change(
        "home", lambda record: replace(record, exclusions=(day,), merges={"b": "a"})
    )
    for _ in range(2):
        sums = counting.reader.counts("home").sums
        assert counting.sales() == {"a": (2, 20_000)}
        assert sorted(b"phone" in sums.names[n] for n in sums.orders.tally) == [False, True]
        counting.fold()


def test_a_reader_notices_a_conversion_and_how_long_it_took(counting):
    clicked(counting, impression("x"))
    counting.fold()
    before = counting.reader.counts("home")
    counting.conversions([conversion("x", ts=T0 + HOUR)])
    assert counting.reader.counts("home").differs_from(before)
    for _ in range(2):
        counts = Reader(counting.store, past=True).counts("home")
        assert np.flatnonzero(counts.sums.order_delays).tolist() == [(3600).bit_length()]
        assert (counts.by_ad(), counts.sums.past.clicks_by_delay([]).sum()) == ({"a": (1, 1)}, 0)
        counting.fold()


def test_a_reader_joins_the_orders_again_only_when_they_change(sharded):
    clicked(sharded, impression("x"), impression("y", "b"))
    sharded.conversions([conversion("x", "folded", 1), conversion("x", "o", 2, T0 + 1)])
    sharded.fold()
    sharded.conversions([conversion("y", "recent", 4)])
    sharded.impressions([impression(n) for n in range(20)])  # Every shard gets the ad's tally.
    before = sharded.reader.counts("home").sums.orders
    sharded.impressions([impression("x4")])
    assert sharded.reader.counts("home").sums.orders is before
    sharded.conversions([conversion("y", "o", 8)])
    assert sharded.sales() == {"a": (1, 10_000), "b": (2, 120_000)}


def test_a_worker_turns_conversions_on_and_the_last_clicks_earn_them(make_counting):
    plain = make_counting()
    clicked(plain, impression("x"))
    assert plain.reader.counts("home").sums.orders_read_until_s is None
    namespace = plain.settings.namespace
    counting = make_counting(namespace=namespace, conversions_topic="sales")
    counting.conversions([conversion("x", value=2)])
    assert counting.sales() == {"a": (1, 20_000)}
    with pytest.raises(HaltError, match="ADLEVER_CONVERSIONS_TOPIC is not set, but"):
        claim_layout(plain.store, plain.settings)
    with pytest.raises(HaltError, match="ADLEVER_CONVERSION_WINDOW is 1d, but"):
        make_counting(namespace=namespace, conversions_topic="sales", conversion_window="1d")


def test_a_worker_that_disagrees_otherwise_turns_nothing_on(make_counting):
    plain = make_counting()
    with pytest.raises(HaltError, match="ADLEVER_WINDOW"):
        make_counting(namespace=plain.settings.namespace, conversions_topic="sales", window="2h")
    assert not plain.store.layout().conversions_topic


@pytest.mark.slow
def test_ids_and_orders_survive_the_growth_of_their_tables(make_counting, redis_server):
    counting = make_counting(conversions_topic="sales", waiting_clicks="9000000")
    # The tables believe themselves almost full, so each batch splits buckets that are in use.
    redis, state = redis_server.client(), counting.shards[0].keys.state
    for table in ("clicked", "pending", "orders"):
        redis.hincrby(state, f"{table}_entries", 3_000_000)
    sent = [conversion(n, n, 1) for n in range(14_000)]
    counting.conversions(sent[:7000])
    clicked(counting, *(impression(n) for n in range(14_000)))
    counting.conversions(sent[7000:] + sent)
    grown = counting.shards[0].state()
    assert min(grown.clicked_buckets, grown.pending_buckets, grown.orders_buckets) > 2**17 + 2000
    assert counting.sales() == {"a": (14_000, 140_000_000)}
    counting.shards[0].drop()
    assert not redis.keys(counting.shards[0].keys.prefix + "*")
