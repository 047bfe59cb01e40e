"""A goal, from counted events to `stats`, the gauges and selections."""

import time
from collections import Counter
from itertools import count

import numpy as np
import pytest
from structlog.testing import capture_logs

from consumer.campaigns import Campaign, Rules
from consumer.cli.figures import figures_under
from consumer.doctor import goals
from consumer.policies.sales import weighed_sales
from consumer.serve.draft import Rng
from consumer.serve.segmented import snapshot_of
from consumer.serve.snapshot import CacheBudget
from consumer.views.reader import Reader
from consumer.wire import ids
from consumer.wire.selections import Request
from tests.core.counting import click, conversion, impression
from tests.core.past import DAY_S, HOUR_S, show
from tests.core.scraping import stored
from tests.core.test_requests import Serving

_numbers = count()


@pytest.fixture
def counting(make_counting):
    return make_counting(conversions_topic="sales")


@pytest.fixture
def home(adlever):
    adlever("ads", "add", "home", "bait", "gem")
    return lambda *flags: adlever("campaigns", "set", "home", *flags)


def sell(counting, ad, impressions, clicks, values, age_s=600, lag_s=0, mark="", **more):
    """The orders take turns among the clicks."""
    now_ms = int(time.time() * 1000)
    ts, own = now_ms - age_s * 1000, [f"g{next(_numbers)}{mark}" for _ in range(impressions)]
    counting.impressions([impression(id, ad, ts, **more) for id in own], arrival=ts)
    counting.clicks([click(id, ts) for id in own[:clicks]], arrival=ts)
    ts += lag_s * 1000
    sold = [conversion(own[n % clicks], f"o{next(_numbers)}", v, ts) for n, v in enumerate(values)]
    counting.conversions(sold, arrival=ts)


def caught_up(counting):
    counting.idle_until(int(time.time() * 1000))


def by_ad(adlever, figure):
    return {each["ad"]: each[figure] for each in adlever.json("stats", "home")["ads"]}


def selected(counting, times=2000, **request):
    snapshot, rng = snapshot_of("home", counting.reader.counts("home"), CacheBudget()), Rng(0)
    request = Request(campaign="home", **request)
    snapshot = snapshot.cached_context(request) or snapshot.compute_context(request)
    return [snapshot.select_one(request, rng) for _ in range(times)]


def gauges(counting):
    return stored(counting.store)


@pytest.mark.parametrize("policy", ["adaptive", "thompson", "ucb"])
def test_the_goal_moves_the_traffic(counting, adlever, home, policy):
    sell(counting, "bait", 1000, 200, [10] * 40)
    sell(counting, "gem", 1000, 60, [400] * 13)
    caught_up(counting)
    for goal, leader in ("clicks", "bait"), ("value", "gem"), ("conversions", "bait"):
        home("--policy", policy, "--goal", goal)
        assert by_ad(adlever, "share")[leader] > 0.95
        assert by_ad(adlever, "chance_of_best")[leader] > 0.95
        assert Counter(each.ad for each in selected(counting, 100))[leader] > 90


def test_stats_the_gauges_and_the_selector_agree(counting, adlever, home):
    home("--policy", "thompson", "--goal", "value")
    sell(counting, "bait", 1000, 200, [10, 30] * 20)
    sell(counting, "gem", 1000, 100, [20, 70] * 10)
    caught_up(counting)
    share, worth = by_ad(adlever, "share")["gem"], by_ad(adlever, "worth")["gem"]
    assert 0.2 < share < 0.8
    assert worth["low"] < 0.9 < worth["high"]
    shown = gauges(counting)
    assert shown["adlever_traffic_share", "home", "gem"] == pytest.approx(share, abs=0.002)
    assert shown["adlever_worth", "home", "gem"] == pytest.approx(worth["estimate"], rel=0.01)
    chances = [each.probability for each in selected(counting) if each.ad == "gem"]
    assert chances[0] == pytest.approx(share, abs=0.002)
    assert len(chances) / 2000 == pytest.approx(share, abs=0.04)
    assert "value per 1,000" in adlever("stats", "home").stdout


@pytest.mark.parametrize("policy", ["adaptive", "thompson"])
def test_late_orders_do_not_starve_a_new_ad(counting, adlever, home, policy):
    home("--policy", policy, "--goal", "value")
    for days in 6, 5, 4:
        sell(counting, "bait", 600, 120, [50] * 24, days * DAY_S, lag_s=2 * DAY_S)
    sell(counting, "gem", 1000, 300, [], HOUR_S)
    caught_up(counting)
    share, record = by_ad(adlever, "share")["gem"], counting.store.catalog.record("home")
    assert share > 0.4
    previewed, _ = figures_under(counting.store, "home", record, record)
    assert previewed.ads["gem"].share == pytest.approx(share, abs=0.01)


def test_no_order_is_awaited_past_the_conversion_window(counting, home, monkeypatch):
    windows_s = []

    def spy(timeline, *more, **flags):
        windows_s.append(timeline.window_s)
        return weighed_sales(timeline, *more, **flags)

    monkeypatch.setattr("consumer.views.earnings.weighed_sales", spy)
    home("--goal", "value")
    sell(counting, "bait", 100, 20, [50] * 5)
    record = counting.store.catalog.record("home")
    figures_under(counting.store, "home", record, record)
    selected(counting, 1)
    assert set(windows_s) == {7 * DAY_S}


def test_a_half_life_fades_orders(counting, adlever, home):
    """The reversal could be chance, so the time model alone forgets nothing."""
    sell(counting, "bait", 1000, 200, [50] * 120, 3 * DAY_S)
    sell(counting, "gem", 1000, 200, [50] * 80, 3 * DAY_S)
    sell(counting, "bait", 200, 40, [50] * 14)
    sell(counting, "gem", 200, 40, [50] * 19)
    caught_up(counting)
    home("--policy", "thompson", "--goal", "value")
    assert by_ad(adlever, "share")["bait"] > 0.9
    home("--half-life", "6h")
    assert by_ad(adlever, "share")["gem"] > 0.6


@pytest.mark.parametrize("later", [[50] * 2, [3] * 60], ids=["fewer", "smaller"])
def test_an_ad_whose_orders_collapse_loses_its_lead(counting, adlever, home, later):
    home("--policy", "adaptive", "--goal", "value")
    for days in range(6, 0, -1):
        sell(counting, "bait", 300, 100, [50] * 60 if days > 1 else later, days * DAY_S)
        sell(counting, "gem", 300, 100, [50] * 20, days * DAY_S)
    caught_up(counting)
    assert by_ad(adlever, "share")["gem"] > 0.9


def test_clicks_from_before_orders_were_reported_count_against_no_ad(counting, adlever, home):
    home("--policy", "thompson", "--goal", "conversions")
    sell(counting, "bait", 3000, 1500, [], 9 * DAY_S)
    sell(counting, "bait", 200, 100, [None] * 30)
    sell(counting, "gem", 200, 100, [None] * 10)
    caught_up(counting)
    assert by_ad(adlever, "worth")["bait"]["estimate"] == pytest.approx(0.15, rel=0.2)


@pytest.mark.parametrize("orders", [0, 1, 12])
@pytest.mark.parametrize("on_for_s", [60, 2 * DAY_S, 60 * DAY_S], ids=["minute", "days", "months"])
def test_clicks_from_before_conversions_were_on_count_against_no_ad(
    make_counting, on_for_s, orders
):
    plain, turned_on_ms = make_counting(), int(time.time() - on_for_s) * 1000
    plain.store.catalog.edit("home", lambda _: Campaign(rules=Rules(goal="conversions")))
    before = [impression(n, "old", turned_on_ms - 20_000) for n in range(300)]
    plain.impressions(before, arrival=turned_on_ms - 20_000)
    plain.clicks([click(each["id"], each["ts"]) for each in before], arrival=turned_on_ms - 20_000)
    plain.idle_until(turned_on_ms)
    counting = make_counting(namespace=plain.settings.namespace, conversions_topic="sales")
    for ad in "old", "new":
        sell(counting, ad, 100, 100, [None] * orders, max(20, on_for_s - DAY_S - 60))
    caught_up(counting)
    for _ in range(2):
        sales = Reader(counting.store).counts("home").fit.sales.sales
        assert sales.due + sales.pending == pytest.approx([100, 100], rel=0.05)
        assert sales.orders == pytest.approx([orders, orders], rel=0.05)
        counting.fold()


def test_history_that_is_replayed_after_conversions_were_turned_on_is_evidence(make_counting):
    plain = make_counting()
    plain.store.catalog.edit("home", lambda _: Campaign(rules=Rules(goal="conversions")))
    caught_up(plain)
    counting = make_counting(namespace=plain.settings.namespace, conversions_topic="sales")
    sell(counting, "gem", 100, 100, [None] * 10, 3 * DAY_S)
    caught_up(counting)
    assert counting.reader.counts("home").fit.sales.sales.orders == pytest.approx([10])


def test_each_visitor_gets_the_ad_that_such_visitors_buy_from(counting, adlever, home):
    counting.set_features("device")
    home("--policy", "adaptive", "--goal", "value")
    for device, buyers in ("phone", "gem"), ("desk", "bait"):
        for ad in "bait", "gem":
            values = [50] * (80 if ad == buyers else 10)
            sell(counting, ad, 600, 200, values, context={"device": device})
    caught_up(counting)
    values = adlever.json("stats", "home", "--by", "device")["values"]
    assert {v["value"]: v["ads"][0]["ad"] for v in values} == {"phone": "gem", "desk": "bait"}
    for device, ad in ("phone", "gem"), ("desk", "bait"):
        shown = selected(counting, 100, context={"device": device})
        assert Counter(each.ad for each in shown)[ad] > 90


def test_conversions_stand_in_until_one_has_a_value(counting, adlever, home):
    home("--goal", "value")
    sell(counting, "bait", 500, 100, [None] * 5)
    sell(counting, "gem", 500, 50, [None] * 90)
    caught_up(counting)
    assert adlever.json("stats", "home")["ranked_by"] == "conversions"
    assert by_ad(adlever, "share")["gem"] > 0.95
    assert "conversions stand in" in adlever("stats", "home").stdout
    sell(counting, "bait", 100, 20, [30] * 15)
    caught_up(counting)
    assert by_ad(adlever, "chance_of_best")["bait"] > 0.95
    assert "so are worth nothing: 95" in adlever("stats", "home").stdout


def test_stats_says_why_the_estimate_differs_from_the_value(counting, adlever, home):
    assert "ignores prices" in adlever("ads", "set", "home", "bait", "--price", "0.25").stderr
    home("--goal", "value")
    assert not adlever("ads", "set", "home", "bait", "--price", "0.5").stderr
    sell(counting, "bait", 500, 100, [20] * 10)
    sell(counting, "gem", 500, 50, [*[30] * 20, 10**6])
    caught_up(counting)
    text = adlever("stats", "home").stdout
    assert "the clicks' prices, 50.00 so far" in text
    assert ("huge order of 'gem'" in text, "huge order of 'bait'" in text) == (True, False)


def test_lift_is_in_the_goals_unit(counting, adlever, home):
    home("--goal", "value", "--holdout", "0.5")
    served, held = (ids.MARK + ids.group(500, held_out=side) for side in (False, True))
    sell(counting, "gem", 2000, 400, [40] * 200, 0, mark=served)
    sell(counting, "gem", 1000, 200, [40] * 100, 0, mark=held)
    sell(counting, "bait", 1000, 600, [], 0, mark=held)
    found = adlever.json("stats", "home")
    assert (found["served"]["earned"], found["held_out"]["earned"]) == (8000, 4000)
    assert found["lift"]["estimate"] == pytest.approx(1)
    assert 0 < found["lift"]["low"] < 1 < found["lift"]["high"]
    assert found["gained"]["estimate"] == pytest.approx(4000)
    assert found["clicks_gained"]["estimate"] == -400
    assert gauges(counting)["adlever_goal_gained", "home", "value"] == pytest.approx(4000)
    assert "value gained over the holdout: +4,000.00" in adlever("stats", "home").stdout
    home("--goal", "conversions")
    assert adlever.json("stats", "home")["gained"]["estimate"] == pytest.approx(100)


def test_an_edit_takes_effect_before_the_next_fit(counting, home):
    home("--policy", "adaptive", "--goal", "clicks")
    sell(counting, "bait", 1000, 200, [10] * 40)
    sell(counting, "gem", 1000, 60, [400] * 13)
    caught_up(counting)
    counts = counting.reader.counts("home")
    home("--goal", "value")
    edited = counts.edited(counting.store.catalog.record("home"), time.time(), {})
    assert edited.allocator.shares(np.arange(2))[1] > 0.95


class TestWithConversionsOff:
    @pytest.fixture
    def counting(self, make_counting):
        counting = make_counting()
        show(counting, "bait", 1000, 200)
        show(counting, "gem", 1000, 100)
        return counting

    @pytest.mark.parametrize("goal", ["conversions", "value"])
    def test_a_goal_that_can_get_no_evidence_is_said_loudly(self, counting, adlever, home, goal):
        for result in home("--goal", goal), adlever("stats", "home"):
            assert f"WARNING: the goal {goal} of campaign 'home' can get no" in result.stderr
        assert [status for status, _ in goals.check(counting.settings, counting.store)] == [
            "failed"
        ]
        assert gauges(counting)["adlever_goal_without_evidence", "home", goal] == 1
        assert by_ad(adlever, "share")["bait"] > 0.99

    def test_a_worker_says_so_once(self, counting, home):
        serving = Serving(counting)
        for goal, warnings in ("value", 1), ("clicks", 0), ("conversions", 1):
            home("--goal", goal)
            with capture_logs() as logs:
                for _ in range(3):
                    serving.ask(fresh=True)
            assert sum("can get no evidence" in each["event"] for each in logs) == warnings

    def test_prices_are_evidence_enough(self, counting, adlever, home):
        counting.store.catalog.edit(
            "home", lambda old: old.with_fields(["bait"], price=1).with_fields(["gem"], price=5)
        )
        assert "WARNING" not in home("--goal", "value").stderr
        assert by_ad(adlever, "share")["gem"] > 0.99
        assert by_ad(adlever, "worth")["gem"]["estimate"] == pytest.approx(0.5, rel=0.05)

    def test_uniform_says_that_it_pursues_no_goal(self, home):
        assert "the goal only ranks them" in home("--goal", "value", "--policy", "uniform").stderr
