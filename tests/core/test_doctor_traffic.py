"""What `doctor` and the gauges say where impressions and selections disagree."""

import json
import time
from collections import Counter

import pytest

from consumer.campaigns import Campaign
from consumer.doctor import clicks, traffic, workers
from consumer.kafka.samples import Sampled
from consumer.metrics import catalogue
from consumer.partitions import Partition
from consumer.policies.holds import Selections, review
from consumer.store import resets
from consumer.wire.fields import Fields
from consumer.wire.status import Status
from tests.core.counting import T0, click, impression
from tests.core.scraping import series_of, stored


class Site:
    def __init__(self, counting):
        self.counting, self.store, self.sent = counting, counting.store, []
        self.store.catalog.edit("home", lambda _: Campaign().with_ads(["Winner", "Spring sale"]))

    def report(self, count, ad, campaign="home", clicks=True):
        first = len(self.sent)
        shown = [impression(first + n, ad, campaign=campaign) for n in range(count)]
        self.sent += shown
        self.counting.impressions(shown)
        if clicks:
            self.counting.clicks([click(first)])

    def serve(self, reported_as, campaign="home", seconds=60):
        """Select each ad 600 times, and report it under its name in `reported_as`."""
        for age_s in range(seconds, 0, -seconds // 10):
            for name in filter(None, reported_as.values()):
                self.report(60, name, campaign)
            now_s, selections = time.time() - age_s, Selections(dict.fromkeys(reported_as, 60))
            totals = {ad: shown for ad, (shown, _) in self.counting.counts(campaign).items()}
            self.store.reviews.update(
                campaign, lambda last, a=(selections, totals, now_s, now_s): review(last, *a)
            )

    def catch_up(self):
        self.counting.idle_until(time.time() * 1000)

    def doctor(self, clicks=()):
        at = Partition("ad-impressions", 0)
        records = [Sampled(at, 0, T0, json.dumps(each).encode()) for each in self.sent[-2000:]]
        clicked = [Sampled(at, 0, T0, json.dumps(each).encode()) for each in clicks]
        samples = {at.topic: records, "ad-clicks": clicked}
        said = {"ok": [], "warning": [], "failed": []}
        for status, text in traffic.check(self.counting.settings, self.store, samples):
            said[status].append(text)
        return {status: "\n".join(texts) for status, texts in said.items() if texts}

    def gauge(self, metric):
        series = series_of(metric, stored(self.store))
        return +Counter({labels[0]: value for labels, value in series.items()})


@pytest.fixture
def site(counting):
    return Site(counting)


@pytest.mark.parametrize(("since", "warned"), [(2000, True), (20, False)])
def test_clicks_that_have_stopped(site, counting, since, warned):
    for age_s, count, clicked in (7200, 2000, 100), (600, since, 0):
        ms = int((time.time() - age_s) * 1000)
        site.sent += (shown := [impression(f"{age_s}-{n}", "Winner", ms) for n in range(count)])
        counting.impressions(shown, arrival=ms)
        counting.clicks([click(each["id"], ms) for each in shown[:clicked]], arrival=ms)
    site.catch_up()
    assert ("no click in its last 2,000 impressions" in site.doctor().get("warning", "")) == warned


def test_a_healthy_site_with_a_few_fallbacks(site):
    site.serve({"Winner": "Winner", "Spring sale": "Spring sale"})
    site.report(100, "House ad")
    assert site.doctor().keys() == {"ok"}
    assert not site.gauge(catalogue.UNSEEN_ADS)


@pytest.mark.parametrize("campaign", ["home", "unlisted"])
def test_ads_that_requests_name_need_no_listing(site, campaign):
    site.serve({"sku-1": "sku-1", "sku-2": "sku-2"}, campaign)
    assert site.doctor().keys() == {"ok"}
    assert not site.gauge(catalogue.UNLISTED)


def test_a_misreported_ad(site):
    site.serve({"Winner": "Winner", "Spring sale": "spring-sale"})
    failed = site.doctor()["failed"]
    assert "impressions name 'spring-sale', likely a typo for it" in failed
    assert "600 of 1,200 recent impressions of campaign 'home' name ads" in failed
    assert site.gauge(catalogue.UNSEEN_ADS) == {"home": 1}
    assert site.gauge(catalogue.UNLISTED) == {"home": 600}


def test_a_typo_in_a_request_and_how_to_clear_it(site, adlever):
    site.serve({"Winner": "Winner", "Sprnig sale": None})
    failed = site.doctor()["failed"]
    assert "only requests name it, likely as a typo for 'Spring sale'" in failed
    assert "last selected 0:00:0" in failed
    assert "`adlever ads retire home 'Sprnig sale'`" in failed
    adlever("ads", "retire", "home", "Sprnig sale")
    assert site.doctor().keys() == {"ok"}


@pytest.mark.parametrize(("seconds", "status"), [(60, "warning"), (300, "failed")])
def test_an_ad_with_no_impressions_may_only_be_slow_at_first(site, seconds, status):
    site.serve({"Winner": "Winner", "Spring sale": None}, seconds=seconds)
    assert site.doctor().keys() == {status}


def test_no_small_share_is_claimed_where_every_ad_is_held(site):
    site.serve({"Winner": "winner", "Spring sale": "spring-sale"})
    failed = site.doctor()["failed"]
    assert failed.count("served as usual") == 2
    assert "small share" not in failed


@pytest.mark.parametrize(("seconds", "caught_up"), [(60, True), (60, False), (40, True)])
def test_a_minute_of_selections_with_no_impression(site, seconds, caught_up):
    site.serve({"Winner": None, "Spring sale": None}, seconds=seconds)
    if caught_up:
        site.catch_up()
    if (seconds, caught_up) == (60, True):
        assert "'home' has had 1,200 selections and no impression" in site.doctor()["failed"]
        assert "ADLEVER_IMPRESSIONS_TOPIC (ad-impressions)" in site.doctor()["failed"]
    else:
        assert site.doctor() == {}


def test_impressions_with_no_campaign_are_traced_to_the_one_that_lacks_them(site):
    for other in ("healthy", "idle"):
        site.store.catalog.edit(other, lambda _: Campaign().with_ads(["Winner"]))
    site.serve({"Winner": "Winner"}, "healthy")
    site.serve({"Winner": None})
    site.report(600, "Winner", None)
    site.catch_up()
    failed = site.doctor()["failed"]
    assert "'home' has had 600 selections and no impression; its impressions likely lack" in failed
    assert failed.endswith("likely a mistake for 'home'")


def test_a_replayed_log_needs_no_listing(site):
    site.store.catalog.edit("replay-home", lambda _: Campaign(simulation="log: {}"))
    site.report(500, "Winner", "replay-home")
    assert site.doctor().keys() == {"ok"}
    assert not site.gauge(catalogue.UNLISTED)


@pytest.mark.parametrize(
    ("campaign", "ad", "count", "status", "words"),
    [
        ("Home", "other", 30, "failed", "likely a mistake for 'home'"),
        ("default", "Winner", 30, "failed", "likely a mistake for 'home'"),
        ("sidebar", "other", 30, "warning", "30 of 530 recent impressions name the campaign"),
        ("sidebar", "other", 300, "failed", "`adlever ads add` lists it"),
    ],
)
def test_an_unlisted_campaign(site, campaign, ad, count, status, words):
    site.report(500, "Winner")
    site.report(count, ad, campaign)
    assert words in site.doctor()[status]
    assert site.gauge(catalogue.UNLISTED) == {campaign: count}
    resets.reset(site.store, campaign)
    assert site.doctor().keys() == {"ok"}


def test_impressions_with_no_click_ever(site):
    site.report(999, "Winner", clicks=False)
    assert site.doctor().keys() == {"ok"}
    site.report(1, "Winner", clicks=False)
    assert site.doctor().keys() == {"warning"}
    site.report(9000, "Winner", clicks=False)
    assert "10,000 impressions and no click ever; check that the page" in site.doctor()["failed"]
    site.counting.clicks([click("another id")])
    assert "1 clicks match no impression" in site.doctor()["failed"]
    site.counting.clicks([click(0)])
    assert site.doctor().keys() == {"ok"}


@pytest.mark.parametrize(
    ("matched", "age_s", "status", "words"),
    [
        (100, 0, "warning", "150 clicks match no impression so far"),
        (100, 2 * 86_400, "failed", "run `adlever store rebuild`"),
        (400, 0, "ok", ""),
    ],
)
def test_many_clicks_that_wait(site, matched, age_s, status, words):
    now_ms = int(time.time() * 1000)
    site.sent = [impression(n, "Winner", now_ms) for n in range(900)]
    stray = [click(f"stray{n}", now_ms - age_s * 1000) for n in range(150)]
    site.counting.impressions(site.sent, arrival=now_ms)
    site.counting.clicks([click(n, now_ms) for n in range(matched)] + stray, arrival=now_ms)
    site.catch_up()
    assert words in site.doctor(stray)[status]


@pytest.mark.parametrize(
    ("counted", "unmatched", "warns"), [(50, 150, 1), (500, 150, 0), (0, 9, 0)]
)
def test_many_clicks_that_were_given_up_on(counted, unmatched, warns):
    said = list(clicks.given_up([Status("w", {}, {}, counted, unmatched)]))
    assert [(each, "store rebuild" in text) for each, text in said] == [("warning", True)] * warns


def test_only_workers_whose_mapping_differs_are_named():
    mappings = {"same": "id=id,ad=creative", "other": "ad=creativ"}
    found = [Status(name, {}, Fields.parse(text).pairs()) for name, text in mappings.items()]
    (said,) = workers.other_mappings([*found, Status("older", {})], Fields.parse("ad=creative"))
    assert said.startswith("worker other: ADLEVER_FIELDS has `ad=creativ` there, but `ad=creative`")


def test_a_merged_name_is_no_mistake(site, adlever):
    site.report(600, "spring-sale")
    assert "failed" in site.doctor()
    adlever("ads", "merge", "home", "spring-sale", "Spring sale")
    assert site.doctor().keys() == {"ok"}
