"""A campaign's page, as a real browser shows it, and its charts."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from consumer.changes import Entry, change_between
from consumer.records import Record
from consumer.report.campaign import render
from consumer.report.charts import SIDE
from consumer.report.day_charts import Clock, rates_chart, share_areas
from consumer.report.series import DAY_S, HOUR_S, Series
from tests.report.campaigns import Site
from tests.report.test_page import NAMES, boxes


def page_on(site, title="home"):
    it = site.findings()
    it.entries = {1: Entry(site.now_s - 1, "ads add", change_between(Record(), site.record))}
    return render(title, it)


def test_names_are_shown_as_text(visit):
    rates = 0.02 + 0.05 * np.eye(len(NAMES))
    site = Site(NAMES, 3, NAMES, policy="uniform").play(rates, 20_000, 3)
    page = visit(page_on(site, NAMES[2]), 375)
    assert page.title() == f"{NAMES[2]} · adlever"
    assert page.locator("script, img").count() == 0
    for part in "#ads", "#shares", "#rates", "#preferences .ad":
        assert sorted(page.locator(f"{part} .name").all_inner_texts()) == sorted(NAMES)
    assert f"Added “{NAMES[0]}”, “{NAMES[1]}”" in page.inner_text("#events")
    assert page.evaluate("document.documentElement.scrollWidth") == 375


@pytest.mark.parametrize("width", [375, 1200])
@pytest.mark.parametrize("count", [2, 300])
def test_few_ads_or_many_fit_the_screen_and_a_mail(visit, count, width):
    ads = [NAMES[-1], *(f"Ad {number}" for number in range(count - 1))]
    site = Site(ads, 30, policy="uniform").play(np.linspace(0.04, 0.01, count), 10**7, 30)
    page = visit(html := page_on(site), width)
    assert len(html.encode()) < 200_000
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.eval_on_selector(".across", "it => it.scrollWidth - it.clientWidth") == 0
    assert page.locator("#ads .name").count() == count
    assert len({box["height"] for box in boxes(page, ".highlights dd")}) == 1
    ticks = boxes(page, "#shares .below")
    assert all(one["right"] < other["left"] for one, other in pairwise(ticks))


def test_no_figure_or_heading_runs_into_the_next_column(visit):
    site = Site(["a", "b"], 30, policy="uniform").play(np.array([0.04, 0.01]), 10**7, 30)
    html, too_wide = page_on(site), "all => all.filter(it => it.scrollWidth > it.clientWidth)"
    for width in 375, 641, 761, 861, 961, 1000, 1200:
        cells = visit(html, width).locator("#ads th, #ads td:not(.range)")
        assert cells.evaluate_all(f"{too_wide}.map(it => it.innerText)") == [], width


def test_the_charts_draw_the_counts():
    starts_s = np.array([0, 1, 3]) * DAY_S
    shown, clicked = np.array([[[1, 3, 2], [3, 1, 2]], [[0.1, 0.6, 0.2], [0.3, 0.1, 0.8]]]) * 1000
    series, clock = Series(starts_s, starts_s + DAY_S, shown, clicked, 1), Clock(0, 4 * DAY_S)
    first, _ = share_areas(series, clock, [0])
    assert first == (
        "0.0,0 0.0,250 250.0,250 250.0,750 500.0,750 500.0,0 750.0,0 750.0,500 1000.0,500 1000.0,0"
    )
    chart = rates_chart(series, clock, [0], 1)
    tenth, fifth = (round(SIDE * rate / chart.y.end) for rate in (0.1, 0.2))
    assert chart.ads == [([f"125.0,{tenth} 375.0,{fifth}"], [f"875.0,{tenth}"])]


def test_an_ad_with_paid_clicks_has_a_point_each_day_beside_one_with_large_orders():
    site = Site(["paid", "shop"], 10, goal="value").add(*np.full((2, 2, 10), [[[1000]], [[50]]]))
    site.sell([0, 0.1], [0, 100]).edit(lambda it: it.with_fields(["paid"], price=0.35))
    series = site.findings().series.by_day()
    chart = rates_chart(series, Clock(series.starts_s[0], series.ends_s[-1]), [0], 1)
    assert [len(line.split()) for line in chart.ads[0].lines] == [10]


@pytest.mark.quick
@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 1000),
    ads=st.integers(1, 4),
    steps=st.integers(1, 40),
    step_s=st.sampled_from([HOUR_S, DAY_S, 60 * DAY_S]),
    most=st.sampled_from([2, 100, 10**9]),
    rate=st.sampled_from([0, 0.02, 1]),
    goal=st.sampled_from(["clicks", "conversions", "value"]),
    devices=st.sampled_from([("",), ("phone", "")]),
    holdout=st.sampled_from([0, 0.1]),
)
def test_any_counts_make_a_page(seed, ads, steps, step_s, most, rate, devices, **rules):
    site = Site(list("abcd"[:ads]), 2500, devices, seed, **rules)
    shape = len(site.names), steps
    shown = site.random.integers(most, size=shape) * (site.random.random(shape) < 0.6)
    site.add(shown, site.random.binomial(shown, rate), step_s)
    if most <= 100:
        site.sell([0.3] * ads, [5] * ads)
    with np.errstate(divide="raise", invalid="raise"):
        page = page_on(site).split("</style>")[1]
    assert "nan" not in page
    assert "inf" not in page
