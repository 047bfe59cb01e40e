"""Who prefers what, in `stats` and in the gauges."""

import time
from collections import Counter

import numpy as np
import pytest

from consumer.metrics import audiences, catalogue
from consumer.metrics.stored import StoredGauges
from consumer.serve.context_reporter import ContextReporter
from consumer.views.mix import Mix
from tests.core.counting import HOUR, click, impression
from tests.core.scraping import series_of, stored
from tests.core.test_contexts_served import ADS, DESKTOP, PHONE, pages
from tests.core.test_requests import Serving
from tests.core.visitors import add_cells, list_campaign, tastes


def gauges(counting, metric, max_ads=1000, kept=None):
    return series_of(metric, stored(counting.store, max_ads, kept))


def by_value(printed):
    return {
        (value["value"], ad["ad"]): (ad["impressions"], ad["clicks"])
        for value in printed["values"]
        for ad in value["ads"]
        if ad["impressions"]
    }


@pytest.mark.parametrize("policy", ["adaptive", "thompson"])
def test_it_shows_exact_counts_who_prefers_what_and_which_feature_matters(
    counting, adlever, policy
):
    list_campaign(counting, ADS, policy=policy)
    add_cells(counting, [*tastes(ADS), ("a", {}, 7, 1), ("b", {"country": "DE"}, 3, 0)])
    printed = adlever.json("stats", "home", "--by", "device")
    counts = by_value(printed)
    assert (counts["phone", "a"], counts["desktop", "a"]) == ((4000, 240), (4000, 80))
    assert (counts[None, "a"], counts[None, "b"]) == ((7, 1), (3, 0))
    assert printed["impressions"] == sum(shown for shown, _ in counts.values()) == 40_010
    liked = {each["value"]: {ad["ad"] for ad in each["ads"][:2]} for each in printed["values"]}
    assert (liked["phone"], liked["desktop"]) == ({"a", "b"}, {"c", "d"})
    device, country = printed["features"]
    assert device["importance"] > 0.2 > 0.005 > country["importance"]
    assert (device["values"], device["impressions"], country["impressions"]) == (2, 40_000, 40_003)

    text = adlever("stats", "home", "--by", "device").stdout
    lines = [line.split() for line in text.splitlines()]
    assert ["phone", "e", "4,000", "80", "2.00%", "0.0%", "0.0%"] in lines
    assert {("device", "yes"), ("country", "not")} <= {tuple(line[:2]) for line in lines}
    assert ("--policy adaptive" in text) == (policy != "adaptive")
    assert ("`best` ignores them" in adlever("stats", "home").stdout) == (policy == "adaptive")


def test_a_span_and_the_repairs_apply(counting, adlever):
    list_campaign(counting, ["a", "b"])
    now_ms = int(time.time() * 1000)
    for ad, hours in [("a", 5), ("a", 3), ("a", 1), ("typo", 1)]:
        name, ts = f"{ad}{hours}", now_ms - hours * HOUR
        counting.impressions([impression(name, ad, ts, context=PHONE)], arrival=ts)
        counting.clicks([click(name, ts)], arrival=ts)
    adlever("ads", "merge", "home", "typo", "b", "--yes")
    adlever("campaigns", "exclude", "home", "--since=200m", "--until=160m", "--yes")
    assert by_value(adlever.json("stats", "home", "--by=device"))["phone", "a"] == (2, 2)
    printed = adlever.json("stats", "home", "--by=device", "--since=4h")
    assert by_value(printed) == {("phone", "a"): (1, 1), ("phone", "b"): (1, 1)}
    assert (
        "share" not in adlever("stats", "home", "--by=device", "--since=4h").stdout.split("\n")[0]
    )


def test_a_feature_may_be_named_like_a_period_and_must_be_listed(counting, adlever):
    list_campaign(counting, ["a"], features=("day",))
    add_cells(counting, [("a", {"day": "\x1b[31mMonday"}, 5, 1)])
    periods = adlever("stats", "home", "--by=day")
    assert "Monday" not in periods.stdout
    assert "--by feature:day" in periods.stderr
    assert "\\x1b[31mMonday" in adlever("stats", "home", "--by=feature:day").stdout
    assert "no feature 'week'; it has 'day'" in adlever("stats", "home", "--by=week", code=2).stderr
    adlever("ads", "add", "plain", "a")
    assert "--features" in adlever("stats", "plain", "--by=device", code=2).stderr


def test_a_campaign_with_no_counts_no_ads_or_no_active_ads_is_shown(counting, adlever):
    adlever("campaigns", "set", "home", "--policy=adaptive", "--features=device")
    for edit in (["campaigns", "list"], ["ads", "add", "home", "a"], ["ads", "pause", "home", "a"]):
        adlever(*edit)
        assert adlever.json("stats", "home", "--by=device", "--since=1h")["values"] == []
        assert "not so far" in adlever("stats", "home", "--by=device").stdout
        assert not gauges(counting, catalogue.VALUE_VISITORS)
    add_cells(counting, [("a", PHONE, 5, 1)])
    assert by_value(adlever.json("stats", "home", "--by=device")) == {("phone", "a"): (5, 1)}
    visitors = gauges(counting, catalogue.VALUE_VISITORS)
    assert visitors == {("home", "device", "phone"): pytest.approx(1)}


def test_setting_features_says_when_the_policy_does_not_use_them(adlever):
    said = adlever("campaigns", "set", "my page", "--policy=ucb", "--features=device").stderr
    assert "contexts are counted, but the policy ucb does not choose by them" in said
    assert "`adlever campaigns set 'my page' --policy adaptive`" in said
    assert "contexts" not in adlever("campaigns", "set", "my page", "--policy=adaptive").stderr


@pytest.mark.parametrize(
    "visitors",
    [
        [(PHONE, 3000), (DESKTOP, 1000)],
        [({"device": "desktop"}, 3000), ({"device": "watch", "country": "DE"}, 500), ({}, 500)],
    ],
    ids=["other shares", "other contexts"],
)
def test_the_shares_are_those_of_the_visitors_who_come_now(counting, adlever, visitors):
    list_campaign(counting, ADS, floor=0.02, holdout=0.1)
    before_features = [(ad, {}, 100_000, 2000 if ad == "e" else 4000) for ad in ADS]
    add_cells(counting, tastes(ADS) + before_features)
    serving, served = Serving(counting), Counter()
    for context, times in visitors:
        served.update(first["ad"] for (first,) in pages(serving, times, context=context))
    ContextReporter(counting.store, serving.recorder, serving.refresher.entries).step()

    observed = pytest.approx({ad: served[ad] / 4000 for ad in ADS}, abs=0.025)
    assert {ad["ad"]: ad["share"] for ad in adlever.json("stats", "home")["ads"]} == observed
    shares = gauges(counting, catalogue.TRAFFIC_SHARE)
    assert {ad: share for (_, ad), share in shares.items()} == observed


def test_with_no_requests_the_shares_follow_the_impressions(counting, adlever):
    list_campaign(counting, ADS)
    add_cells(counting, tastes(ADS) + tastes(ADS, 4000)[:10])
    shares = [ad["share"] for ad in adlever.json("stats", "home")["ads"]]
    assert (sum(shares[:2]), sum(shares[2:4])) == pytest.approx((0.75, 0.25), abs=0.01)


def test_a_sample_of_contexts_stands_for_all():
    rng = np.random.default_rng(0)
    weights = rng.pareto(1.5, 20_000) + 0.01
    mix = Mix(rng.integers(3, size=(20_000, 1)), weights / weights.sum())
    sample = mix.sampled(1000)
    assert len(sample.weights) == 1000
    assert sample.by_value(0, 3) == pytest.approx(mix.by_value(0, 3), abs=0.04)


def test_the_series_are_bounded(counting):
    ads = [f"ad {number}" for number in range(12)]
    list_campaign(counting, ads)
    many = [(ads[n % 12], {"country": f"c{n}"}, 10, 0) for n in range(100)]
    add_cells(counting, tastes(ads) + many)
    best = gauges(counting, catalogue.VALUE_CHANCE_OF_BEST)
    assert len(best) == (2 + audiences.VALUES) * audiences.ADS
    assert sum(best["home", "device", "phone", ad] for ad in ads[:2]) > 0.95
    few = gauges(counting, catalogue.VALUE_VISITORS, max_ads=45)
    assert {value for _, _, value in few} == {"phone", "desktop", "DE", "FR"}


def test_a_scrape_that_is_out_of_time_keeps_old_figures_unless_edited(counting, monkeypatch):
    monkeypatch.setattr(audiences, "_PATIENCE_S", -1)
    list_campaign(counting, ADS)
    add_cells(counting, tastes(ADS))
    kept = StoredGauges(counting.store, 1000)
    before = gauges(counting, catalogue.TRAFFIC_SHARE, kept=kept)
    add_cells(counting, [("e", PHONE, 8000, 4000)])
    assert gauges(counting, catalogue.TRAFFIC_SHARE, kept=kept) == before
    list_campaign(counting, ADS[1:])
    assert gauges(counting, catalogue.TRAFFIC_SHARE, kept=kept)["home", "e"] > 0.2
