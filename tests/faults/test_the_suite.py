"""Shows that the suite can fail, and that its oracle is right."""

import json
import shutil
import time
from pathlib import Path

import pytest

import consumer
from tests.faults import deployments, faults
from tests.faults.periods import DAY_S, HOUR_S, Span, wrong_periods
from tests.faults.rig import MiscountError, MisdatedError, Rig, running_rig
from tests.faults.traffic import producer
from tests.faults.waiting import eventually

pytestmark = [pytest.mark.apache_kafka, pytest.mark.timeout(900)]

POSITION_CHECK = "return { 'moved' }"
PERIOD_START = "rows.start_s - rows.start_s % LENGTHS_S[resolution]"
NOW_S = 20_000 * DAY_S


@pytest.fixture
def redis(tmp_path):
    with deployments.single(tmp_path / "redis") as deployment:
        yield deployment


def broken_copy(folder, file, old, new):
    """Return a PYTHONPATH for a copy of the package with one change."""
    package = shutil.copytree(Path(consumer.__file__).parent, folder / "broken" / "consumer")
    text = (package / file).read_text()
    assert text.count(old) == 1
    (package / file).write_text(text.replace(old, new))
    return str(package.parent)


def test_it_fails_without_the_position_check(broker, redis, tmp_path):
    path = broken_copy(tmp_path, "store/lua/count.lua", POSITION_CHECK, "")
    with running_rig(tmp_path, broker, redis, PYTHONPATH=path) as rig:
        rig.verify()
        with pytest.raises(MiscountError) as failure:
            faults.empty_redis(rig)
    assert failure.value.lost > 0


def test_it_fails_when_folding_keeps_the_totals_but_not_the_periods(broker, redis, tmp_path):
    hours_slip = f"{PERIOD_START} - 3600 * (resolution > rows.resolution) * (resolution == 2)"
    path = broken_copy(tmp_path, "ledger/periods.py", PERIOD_START, hours_slip)
    with (
        running_rig(tmp_path, broker, redis, PYTHONPATH=path) as rig,
        pytest.raises(MisdatedError, match="the 3600 s from"),
    ):
        rig.verify()


def test_it_fails_when_the_totals_are_right_but_not_the_contexts(broker, redis, tmp_path):
    path = broken_copy(
        tmp_path, "store/lua/cells.lua", "sha1hex(cell)", "sha1hex(sub(cell, 1, 12))"
    )
    with (
        running_rig(tmp_path, broker, redis, PYTHONPATH=path) as rig,
        pytest.raises(MiscountError) as failure,
    ):
        rig.verify()
    assert failure.value.lost == failure.value.counted_twice > 0


def test_it_fails_when_an_order_is_not_withdrawn(broker, redis, tmp_path):
    withdrawal = "if old then note_order(sales, WITHDRAWN, old) end"
    path = broken_copy(tmp_path, "store/lua/conversions.lua", withdrawal, "")
    with (
        running_rig(tmp_path, broker, redis, PYTHONPATH=path) as rig,
        pytest.raises(MiscountError, match=r"^0 conversions lost and [1-9]"),
    ):
        rig.verify()


def span(ago_s, length_s, impressions=1, clicks=0):
    return Span("home", "a", NOW_S - ago_s, NOW_S - ago_s + length_s, impressions, clicks)


EVENTS = [span(HOUR_S + 1, 1, 1, 1), span(HOUR_S, 1), span(5, 1)]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("rows", "right"),
    [
        (EVENTS, True),
        ([span(2 * HOUR_S, HOUR_S, 1, 1), span(HOUR_S, HOUR_S, 2)], True),
        ([EVENTS[0], span(HOUR_S, HOUR_S), span(5, 1)], True),
        ([span(2 * HOUR_S, HOUR_S), span(HOUR_S + 1, 1, 0, 1), *EVENTS[1:]], True),
        ([*EVENTS[:2], span(4, 1)], False),
        ([span(2 * HOUR_S, HOUR_S, 2, 1), span(HOUR_S, HOUR_S)], False),
        ([span(2 * HOUR_S, HOUR_S), span(HOUR_S, HOUR_S, 2, 1)], False),
        ([EVENTS[0], span(HOUR_S, HOUR_S), span(4, 1)], False),
        ([span(DAY_S, DAY_S, 3, 1)], False),
        (EVENTS[:2], False),
    ],
    ids=[
        "seconds",
        "hours",
        "a second inside an hour",
        "a click that is not rolled up yet",
        "a second late",
        "an impression in the hour before",
        "a click in the hour after",
        "the wrong second of the right hour",
        "a day too young",
        "a period missing",
    ],
)
def test_the_check_of_periods(rows, right):
    assert (wrong_periods(rows, EVENTS, NOW_S) == []) == right


def test_a_miscount_is_told_by_its_direction():
    stored = {("home", "a"): (7, 3), ("home", "invented"): (1, 0)}
    expected = {("home", "a"): (9, 1), ("home", "missed"): (4, 1)}
    assert str(MiscountError(stored, expected)) == "7 events lost and 3 counted twice"


def test_the_oracle_on_a_log_with_a_known_answer(broker, redis, tmp_path):
    with Rig(tmp_path, broker, redis, ADLEVER_WINDOW="1h") as rig:
        rig.adlever("init", "--partitions", "1")
        impressions, clicks, _ = rig.settings.topics
        sender = producer(rig.settings, {"transactional.id": rig.settings.namespace})
        sender.init_transactions(60)

        def publish(end, shown, clicked, ts=0):
            sender.begin_transaction()
            for name, ad in shown:
                event = {"id": name, "campaign": "home", "ad": ad, "ts": ts}
                sender.produce(impressions, json.dumps(event))
            for name, clicked_ms in clicked:
                sender.produce(clicks, json.dumps({"id": name, "ts": clicked_ms}))
            sender.produce(clicks, "{junk")
            sender.flush()
            end(60)

        hour = rig.settings.window_ms
        shown = [("copied", "a"), ("copied", "a"), ("edge", "a"), ("late", "b"), ("early", "b")]
        clicked = [("copied", 1), ("copied", 2), ("edge", hour), ("late", hour + 1), ("orphan", 0)]
        publish(sender.commit_transaction, [], [*clicked, ("early", -hour)])
        publish(sender.abort_transaction, [("aborted", "b")], [("late", 0)])
        publish(sender.commit_transaction, shown, [])
        eventually_read(rig, events=13)
        assert rig.oracle.counts() == {("home", "a"): (2, 2), ("home", "b"): (2, 1)}
        assert {row[2:4] for row in rig.oracle.by_time()} == {(0, 1)}
        assert len(rig.oracle.junk()) == 2
        assert rig.oracle.undecided() == []

        publish(sender.commit_transaction, [("copied", "b")], [])
        eventually_read(rig, events=15)
        assert rig.oracle.undecided() == ["copied"]

        before_s = int(time.time())
        publish(sender.commit_transaction, [("ahead", "c")], [], ts=2000 * before_s)
        eventually_read(rig, events=17)
        ((start_s, end_s),) = (row[2:4] for row in rig.oracle.by_time() if row[1] == "c")
        assert before_s <= start_s == end_s - 1 <= time.time()


def test_the_oracle_on_conversions_with_a_known_answer(broker, redis, tmp_path):
    with Rig(tmp_path, broker, redis) as rig:
        rig.adlever("init", "--partitions", "1")
        window = rig.settings.conversion_window_ms
        shown = [{"id": ad, "campaign": "home", "ad": ad, "ts": n} for n, ad in enumerate("abc")]
        sold = [("a", "earliest", 1, 5), ("b", "earliest", 9, 6), ("c", "earliest", 9, 4)]
        sold += [("a", "newest", 9, 5), ("b", "newest", 20, 5), ("b", "newest", None, 5)]
        sold += [("a", None, 0.0001, window), ("a", None, 0, window), ("b", None, None, 7)]
        sold += [("a", "late", 9, window + 1), ("a", "negative", -9, 0), ("a", "text", "9", 0)]
        bought = [dict(zip(("id", "order", "value", "ts"), each, strict=True)) for each in sold]
        sender = producer(rig.settings, {})
        for topic, events in zip(rig.settings.topics, (shown, shown[:2], bought), strict=True):
            for event in events:
                sender.produce(topic, json.dumps(event))
        sender.flush()
        eventually_read(rig, events=17)
        found = {ad: tuple(row[2:]) for _, ad, *row in rig.oracle.orders_by_time()}
        assert (found, len(rig.oracle.junk())) == ({"a": (2, 10_001), "b": (2, 200_000)}, 2)


def test_the_oracle_does_not_judge_copies_of_an_order_that_are_a_window_apart(
    broker, redis, tmp_path
):
    with Rig(tmp_path, broker, redis, ADLEVER_CONVERSION_WINDOW="1s") as rig:
        rig.adlever("init", "--partitions", "1")
        sender = producer(rig.settings, {})
        for id in "ab":
            sold = {"id": id, "order": "copied", "ts": 0}
            sender.produce(rig.settings.conversions_topic, json.dumps(sold))
            sender.flush()
            time.sleep(1.1)
        eventually_read(rig, events=2)
        assert rig.oracle.undecided() == ["copied"]


def eventually_read(rig, events):
    """A transaction's records become readable a moment after its commit returns."""
    eventually(f"{events} records", lambda: rig.oracle.read() or rig.oracle.events() == events)
