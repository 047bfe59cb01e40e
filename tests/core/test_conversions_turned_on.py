"""Impressions from before conversions were turned on lower no rate of conversions or value."""

import time

import pytest
from msgspec.structs import replace

from consumer.report.campaign import render
from consumer.report.findings import read_findings
from consumer.views.spans import Span
from consumer.wire import ids
from tests.core.counting import click, impression
from tests.core.past import DAY_S
from tests.core.scraping import stored
from tests.core.test_goals import caught_up, sell

SERVED, HELD = (ids.MARK + ids.group(500, held_out=side) for side in (False, True))


@pytest.fixture
def counting(make_counting):
    """Five days ago, each side had 3,000 impressions. Conversions have been on for four."""
    plain, ts = make_counting(), int(time.time() - 5 * DAY_S) * 1000
    for ad, mark, clicks in ("gem", SERVED, 600), ("bait", HELD, 300):
        shown = [impression(f"{n}{mark}", ad, ts) for n in range(3000)]
        plain.impressions(shown, arrival=ts)
        plain.clicks([click(each["id"], ts) for each in shown[:clicks]], arrival=ts)
    plain.idle_until(ts + DAY_S * 1000)
    return make_counting(namespace=plain.settings.namespace, conversions_topic="sales")


@pytest.fixture
def home(counting, adlever):
    adlever("ads", "add", "home", "bait", "gem")
    sell(counting, "gem", 1000, 200, [40] * 100, 2 * DAY_S, mark=SERVED)
    sell(counting, "bait", 500, 50, [40] * 25, 2 * DAY_S, mark=HELD)
    caught_up(counting)
    return lambda goal: adlever("campaigns", "set", "home", "--holdout", "0.5", "--goal", goal)


def test_lift_compares_the_impressions_that_could_earn_orders(counting, adlever, home):
    home("value")
    for _ in range(2):
        found = adlever.json("stats", "home")
        assert found["lift"]["estimate"] == pytest.approx(1)
        assert found["gained"]["estimate"] == pytest.approx(2000)
        assert found["served"] == {"impressions": 1000, "clicks": 200, "earned": 4000}
        assert found["clicks_gained"]["estimate"] == pytest.approx(400)
        assert (found["impressions"], found["conversions"]) == (7500, 125)
        counting.fold()
    assert "before conversions were on" in adlever("stats", "home").stdout
    home("clicks")
    assert adlever.json("stats", "home")["served"]["impressions"] == 4000


def test_the_gauges_of_rates_leave_the_earlier_time_out(counting, home):
    found = stored(counting.store)
    assert found["adlever_conversion_rate", "home", "gem"] == pytest.approx(0.1)
    assert found["adlever_conversion_value_rate", "home", "bait"] == pytest.approx(2)
    assert found["adlever_campaign_conversions_per_click", "home"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("goal", "shown"), [("conversions", 1500), ("value", 1500), ("clicks", 7500)]
)
def test_a_report_on_orders_begins_when_they_were_turned_on(counting, home, goal, shown):
    home(goal)
    record = counting.store.catalog.record("home")
    it = read_findings(counting.store, "home", record, Span(None, int(time.time())))
    assert it.impressions == it.series.impressions.sum() == shown
    assert ("were not counted before" in render("home", it)) == (goal != "clicks")


def test_orders_for_the_earlier_time_count_from_the_first_of_them(counting, home):
    """As after a rebuild that Kafka held only the last days for."""
    sell(counting, "gem", 1000, 200, [40] * 50, int(4.5 * DAY_S))
    assert stored(counting.store)["adlever_conversion_rate", "home", "gem"] == pytest.approx(0.075)


@pytest.mark.parametrize(
    ("off_for_s", "refilled", "rate"), [(DAY_S, False, 0.1), (DAY_S, True, 0.2), (60, False, 0.2)]
)
def test_a_time_with_them_off_again_lowers_no_rate(
    make_counting, monkeypatch, off_for_s, refilled, rate
):
    counting, off_s = make_counting(conversions_topic="sales"), int(time.time() - 5 * DAY_S)
    store, on = counting.store, counting.store.layout()
    off = replace(on, conversions_topic="", conversion_window_ms=0)
    sell(counting, "gem", 1000, 400, [40] * 300, 7 * DAY_S)
    if off_for_s == DAY_S:
        sell(counting, "gem", 1000, 400, [40] * 200 * refilled, int(4.5 * DAY_S))
    caught_up(counting)
    for at_s, old, new in (off_s, on, off), (off_s + off_for_s, off, on):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda at_s=at_s: at_s)
            assert store.replace_layout(old, new)
    sell(counting, "gem", 1000, 400, [40] * 100, 2 * DAY_S)
    assert stored(store)["adlever_conversion_rate", "home", "gem"] == pytest.approx(rate)
