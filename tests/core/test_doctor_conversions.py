"""What `doctor` and the metrics say of conversions."""

import json
import time

import pytest

from consumer.doctor import conversions
from consumer.ingest.outcomes import record_receipt
from consumer.ingest.receipt import NewOrder, Receipt
from consumer.kafka.samples import Sampled
from consumer.ledger.names import tally_name
from consumer.metrics.collector import Collector
from consumer.metrics.recorder import Recorder
from consumer.partitions import Partition
from consumer.wire.status import Status
from tests.core.counting import HOUR, T0, click, conversion, impression
from tests.core.past import HOUR_S, show
from tests.core.scraping import parsed
from tests.core.test_doctor_events import examine

IDS = [f"view-{n:04}" for n in range(30)]


def sampled(sales, **flags):
    topics = {"ad-impressions": list(map(impression, IDS)), "ad-clicks": list(map(click, IDS))}
    return examine(topics | {"sales": sales}, conversions_topic="sales", **flags)


def test_healthy_conversions_are_shown_and_are_not_taken_for_late_clicks():
    said = sampled([conversion(id, "o-17", 49.9, T0 + 48 * HOUR) for id in IDS])
    assert said["warning"] == said["failed"] == []
    assert "0 click(s), 30 conversion(s), 0 ignored" in "".join(said["ok"])
    assert "order 'o-17' on 'view-0029'" in said["ok"][-1]
    assert said["ok"][-1].endswith("with the value 49.90")


@pytest.mark.parametrize(
    ("make", "fields", "status", "words"),
    [
        (lambda id: conversion(id, value="49.90"), "id=id", "failed", "`$.value` is text"),
        (lambda id: conversion("o", view=id), "id=id", "failed", "try `conversion.id=view`"),
        (lambda id: {"i_d": id}, "id=id", "failed", "try `conversion.id=i_d`"),
        (lambda id: conversion(id, ts=T0 + 200 * HOUR), "id=id", "failed", "CONVERSION_WINDOW"),
        (lambda id: {"id": id, "total": 5}, "value=totl", "failed", "try `value=total`"),
        (lambda id: {"id": id, "order_id": 5}, "id=id", "warning", "try `order=order_id`"),
        (lambda id: {"id": id, "cart": {"value": 5}}, "id=id", "warning", "try `value=cart.value`"),
    ],
)
def test_each_mistake_is_named(make, fields, status, words):
    assert words in "\n".join(sampled(list(map(make, IDS)), fields=fields)[status])


@pytest.mark.parametrize(("kind", "failures"), [("Order Completed", 0), ("order_completed", 1)])
def test_a_topic_that_only_clicks_and_conversions_share(kind, failures):
    records = [click(id, type="click") for id in IDS] + [conversion(IDS[0], type="Order Completed")]
    flags = {"conversions_topic": "ad-clicks", "fields": f"kind.conversion={kind}"}
    said = examine({"ad-clicks": records}, **flags)
    assert (len(said["failed"]), said["warning"]) == (failures, [])
    assert all("try `kind.conversion=Order Completed`" in each for each in said["failed"])


@pytest.fixture
def counting(make_counting):
    return make_counting(conversions_topic="sales")


def sell(counting, ids, value=None):
    now_ms = int(time.time() * 1000)
    counting.conversions([conversion(id, None, value, now_ms) for id in ids], arrival=now_ms)


def doctor(counting, silent_s=None, *, caught_up=True):
    """The topic's last record is `silent_s` old. With None, it has no record."""
    if caught_up:
        counting.idle_until(time.time() * 1000)
    stamp_ms = int((time.time() - (silent_s or 0)) * 1000)
    record = Sampled(Partition("sales", 0), 0, stamp_ms, json.dumps(conversion(1)).encode())
    samples = {} if silent_s is None else {"sales": [record]}
    return ": ".join(*conversions.check(counting.settings, counting.store, samples))


def test_conversions_that_match_nothing(counting):
    ids = show(counting, "a", 10, 10)
    sell(counting, IDS)
    assert doctor(counting, 0, caught_up=False).startswith("ok")
    assert doctor(counting, 0).startswith("warning: 30 conversions match no clicked impression")
    sell(counting, ids[:2])
    assert doctor(counting, 0) == "ok: 2 recent conversion(s) credited; 30 wait for a click"


def test_conversions_that_stop(counting):
    sell(counting, show(counting, "a", 100, 100, time.time() - 5 * HOUR_S)[:10])
    show(counting, "a", 150, 150)
    show(counting, "a", 500, 500, campaign="sells nothing")
    assert doctor(counting, 2 * HOUR_S).startswith("ok")
    show(counting, "a", 150, 150)
    assert "the clicks since then would usually bring 30;" in doctor(counting, 2 * HOUR_S)
    assert doctor(counting, 600).startswith("ok")


def test_conversions_that_never_came(counting):
    show(counting, "a", 999, 999)
    assert doctor(counting).startswith("ok")
    show(counting, "a", 1, 1)
    assert doctor(counting).startswith("warning: the last 1,000 clicks have brought no conversion")


@pytest.mark.parametrize(("counted", "lost", "warnings"), [(0, 19, 0), (10, 100, 0), (1, 50, 1)])
def test_conversions_that_workers_gave_up_on(counted, lost, warnings):
    status = Status("w", {}, counted_conversions=counted, lost_conversions=lost)
    assert len(list(conversions.given_up([status]))) == warnings


def scraped(collector):
    return [sample for sample in parsed(collector.scrape()) if "conversion" in sample.name]


def test_series_are_bounded_and_still_add_up(counting):
    ads, recorder = [f"ad {n}" for n in range(50)], Recorder("ingest")
    sell(counting, [id for ad in ads for id in show(counting, ad, 2, 1)[:1]], 0.1)
    orders = [NewOrder(tally_name("home", ad, ""), 1000, 90) for ad in ads]
    record_receipt(recorder, Receipt(orders=[*orders, NewOrder(b"", 10**9, 90)]))
    collector = Collector(counting.store, 10, counting=True, conversions=True)
    collector.merge(recorder.take())
    found = {}
    for sample in scraped(collector):
        found.setdefault(sample.name.removeprefix("adlever_"), []).append(sample.value)
    assert max(len(found[name]) for name in found if "bucket" not in name) == 10
    assert sum(found["conversions_total"]) == found["campaign_conversions"][0] == 50
    assert sum(found["conversion_value_total"]) == pytest.approx(5)
    assert found["campaign_conversion_value"] == [5]
    assert (found["conversion_rate"][0], found["conversion_value_rate"][0]) == (0.5, 0.05)


def test_nothing_is_said_where_conversions_are_off(make_counting):
    counting = make_counting()
    show(counting, "a", 2, 1)
    assert scraped(Collector(counting.store, 10, counting=True)) == []
    assert list(conversions.check(counting.settings, counting.store, {})) == []
