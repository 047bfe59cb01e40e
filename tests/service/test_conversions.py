"""Conversions on real Kafka with a worker running: turning them on and off, and rebuilds."""

import time

import pytest

from consumer.store import resets
from consumer.views.reader import Reader
from tests.core.conftest import Adlever
from tests.faults.waiting import eventually
from tests.service.test_rebuild import DAY_S, Site

pytestmark = pytest.mark.apache_kafka


def sell(site, shown, order, value, after_ms=1000):
    """Each impression gets an order of its own, unless `order` has no `{}`."""
    events = [
        {"id": each["id"], "order": order.format(each["id"]), "value": value}
        | {"ts": each["ts"] + after_ms}
        for each in shown
    ]
    site.send(site.settings.conversions_topic, events)


def await_sales(site, expected):
    """Shards take a moment to compare their orders."""

    def sales():
        counts = Reader(site.store).counts("home")
        both = zip(counts.conversions.tolist(), (counts.value / 10_000).tolist(), strict=True)
        return {ad: own for ad, own in zip(counts.index.ads, both, strict=True) if any(own)}

    site.settle()
    deadline_s = time.monotonic() + 10
    while sales() != expected and time.monotonic() < deadline_s:
        time.sleep(0.1)
    assert sales() == expected


def test_they_can_be_turned_on_and_off_in_a_store_that_runs(env, start_worker):
    site = Site(env, start_worker)
    plain, first_worker = site.env, site.worker
    older = site.show("red", 20, 10)
    site.settle()

    on = plain | {"ADLEVER_CONVERSIONS_TOPIC": f"{site.settings.namespace}-sales"}
    site = Site(on, start_worker)
    site.sent = len(older)
    eventually("the old worker to halt", lambda: "CONVERSIONS_TOPIC is not" in first_worker.log())
    first_worker.stop()
    newer = site.show("green", 20, 10)
    sell(site, older + newer, "{}", 2)
    await_sales(site, {"red": (10, 20), "green": (10, 20)})

    site.worker.stop()
    assert "there was nothing" not in Adlever(plain)("store", "accept", "--new-settings").stdout
    worker = start_worker(plain, "ingest")
    eventually("forgetting", lambda: not site.store.shards()[0].state().conversion_entries)
    worker.stop()
    await_sales(site, {"red": (10, 20), "green": (10, 20)})

    start_worker(on, "ingest")
    sell(site, site.show("blue", 5, 5), "{}", 1)
    await_sales(site, {"red": (10, 20), "green": (10, 20), "blue": (5, 5)})


def test_a_rebuild_keeps_what_conversions_need_of_records_that_kafka_has_lost(env, start_worker):
    sales = f"sales-{time.time_ns()}"
    site = Site(env | {"ADLEVER_CONVERSIONS_TOPIC": sales, "ADLEVER_WINDOW": "1s"}, start_worker)
    site.adlever("campaigns", "set", "home", "--features", "device")
    hidden = site.show("blue", 10, 10)
    sell(site, hidden, "{}", 7)
    site.settle()
    resets.reset(site.store, "home")
    old = site.show("red", 40, 30, ago_s=3 * DAY_S, context={"device": "tv"})
    sell(site, old[:10], "{}", 1)
    sell(site, old[:1], "shared", 100)
    sell(site, old[:1], "beaten", 1000, after_ms=5 * DAY_S * 1000)
    site.settle()
    lost = site.ends()
    sell(site, old[10:15] * 2, "{}", 1)
    site.show("blue", 2, 2)
    time.sleep(3)
    new = site.show("green", 20, 20)
    sell(site, new, "shared", 100)
    sell(site, new[:5], "{}", 2)
    expected = {"red": (17, 1115), "green": (5, 10)}
    await_sales(site, expected)
    site.expire(lost)

    for shards in ("3", "2"):
        (change,) = site.rebuild("--new-settings", ADLEVER_SHARDS=shards)["campaigns"]
        assert change["before"] == change["after"]
        assert (change["after"]["conversions"], change["after"]["value"]) == (22, 1125)
        site.worker.stop()
        site.env["ADLEVER_SHARDS"] = shards
        site.worker = start_worker(site.env, "ingest")
        await_sales(site, expected)

    sell(site, old + hidden, "{}", 1)
    sell(site, new, "beaten", 500)
    await_sales(site, {"red": (31, 130), "green": (6, 510)})
    sums = Reader(site.store).counts("home").sums
    assert sum(sums.orders.conversions[[b"tv" in sums.names[n] for n in sums.orders.tally]]) == 31


def test_a_rebuild_turns_them_on_for_old_clicks_and_stops_where_value_would_fall(env, start_worker):
    site = Site(env, start_worker)
    shown = site.show("red", 20, 10, ago_s=3 * DAY_S)
    site.settle()
    site.worker.stop()
    site = Site(site.env | {"ADLEVER_CONVERSIONS_TOPIC": f"s-{time.time_ns()}"}, lambda *_: None)
    sell(site, shown, "{}", 2.5, after_ms=2 * DAY_S * 1000)
    preview = site.adlever("store", "rebuild", "--yes", "--new-settings").stdout
    assert preview.splitlines()[1].split()[5:] == ["0", "10", "0.00", "25.00"]
    start_worker(site.env, "ingest")
    await_sales(site, {"red": (10, 25)})
    stopped = site.rebuild("--new-settings", code=2, ADLEVER_CONVERSION_WINDOW="1d")
    assert "10 conversions and 25.00 of value" in stopped["error"]


def test_a_conversions_topic_that_retention_has_emptied_keeps_only_its_periods(env, start_worker):
    sales = f"sales-{time.time_ns()}"
    site = Site(env | {"ADLEVER_CONVERSIONS_TOPIC": sales, "ADLEVER_WINDOW": "1s"}, start_worker)
    old = site.show("red", 10, 10, ago_s=3 * DAY_S)
    sell(site, old, "{}", 1)
    site.show("misread", 20, 5, ago_s=DAY_S, banner="green")
    await_sales(site, {"red": (10, 10)})
    site.expire({at: end for at, end in site.ends().items() if at.topic == sales})
    site.show("misread", 4, banner="green")
    site.rebuild("--allow-lower", ADLEVER_FIELDS="ad=banner")
    assert site.counts() == {"red": (10, 10), "green": (24, 5)}
    await_sales(site, {"red": (10, 10)})


def sell_in_turn(site, shown):
    """The impressions get the orders 0, 1 and so on."""
    events = [
        {"id": each["id"], "order": n, "value": 1, "ts": each["ts"] + 1000}
        for n, each in enumerate(shown)
    ]
    site.send(site.settings.conversions_topic, events)


def site_that_loses_orders(env, start_worker, long_window, shards):
    """Return the offsets before which Kafka has six orders of the campaign `other`."""
    own = {"ADLEVER_WINDOW": "1s", "ADLEVER_CONVERSION_WINDOW": long_window}
    own |= {"ADLEVER_CONVERSIONS_TOPIC": f"s-{time.time_ns()}", "ADLEVER_SHARDS": shards}
    site = Site(env | own, start_worker)
    site.settle()
    sell_in_turn(site, site.show("red", 6, 6, campaign="other"))
    lost = site.ends()
    site.show("blue", 2, 2)
    time.sleep(3)
    return site, lost


def conversions(site):
    counts = Reader(site.store).counts_of(["home", "other"])
    return {name: int(each.conversions.sum()) for name, each in counts.items()}


@pytest.mark.parametrize("is_reset", [False, True], ids=["shown", "reset"])
@pytest.mark.parametrize("is_forgotten", [False, True], ids=["remembered", "forgotten"])
def test_a_rebuild_does_not_credit_the_copy_of_an_order_that_kafka_has_lost(
    env, start_worker, is_forgotten, is_reset
):
    flags = ("8s", "1") if is_forgotten else ("1h", "2")
    site, lost = site_that_loses_orders(env, start_worker, *flags)
    sell_in_turn(site, site.show("green", 7, 7))
    await_sales(site, {"green": (1, 1)})
    if is_reset:
        resets.reset(site.store, "other")
    if is_forgotten:
        shard = site.store.shards()[0]
        eventually("forgetting", lambda: not shard.state().orders_entries, 90)
    site.expire(lost)
    for _ in range(2):
        site.rebuild()
        assert conversions(site) == {"home": 1, "other": 0 if is_reset else 6}


def test_a_kept_order_stands_against_a_better_copy_that_only_the_rebuild_reads(env, start_worker):
    site, lost = site_that_loses_orders(env, start_worker, "1h", "2")
    shown = site.show("green", 7, 7)
    misread = [
        {"ref": each["id"], "order": n, "ts": each["ts"] - 60_000} for n, each in enumerate(shown)
    ]
    site.send(site.settings.conversions_topic, misread)
    site.settle()
    site.expire(lost)
    for _ in range(2):
        site.rebuild(ADLEVER_FIELDS="conversion.id=ref")
        assert conversions(site) == {"home": 1, "other": 6}
