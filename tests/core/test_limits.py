"""Floods stay bounded, listed ads go on being counted, and names stay text."""

import pytest

from consumer import limits
from consumer.campaigns import Campaign
from consumer.errors import InputError
from consumer.ledger.names import tally_name
from consumer.metrics.collector import Collector
from consumer.metrics.recorder import Report
from consumer.store import resets
from tests.core.counting import T0, click, impression
from tests.core.scraping import parsed

AWKWARD = ["{a}", "a:b", 'say "hi"', "two\nlines", "広告", "إعلان", "🙂", "ÿ", "\0", "%s", " ", "*"]


def reasons(counting):
    return {letter.reason for letter in counting.letters}


def test_a_flood_of_junk_ads_stops_at_the_limit(counting):
    flood = limits.ADS_PER_CAMPAIGN + 500
    counting.store.catalog.edit("home", lambda _: Campaign().with_ads(["real"]))
    counting.impressions([impression(i, f"junk {i}") for i in range(flood)])
    counting.impressions([impression("j", "more junk"), impression("r", "real")])
    counting.clicks([click("r")])
    counts = counting.counts()
    assert (len(counts), counts["real"]) == (limits.ADS_PER_CAMPAIGN + 1, (1, 1))
    assert (len(counting.letters), reasons(counting)) == (501, {"too_many_ads"})
    assert counting.letters[-1].offset == flood
    assert b"more junk" in counting.letters[-1].value
    resets.reset(counting.store, "home")
    assert counting.counts() == {"real": (0, 0)}


@pytest.mark.parametrize("limit", ["CAMPAIGNS", "TALLIES"])
def test_a_flood_of_junk_campaigns_stops_at_the_limit(make_counting, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 50)
    counting = make_counting(shards="2")
    counting.store.catalog.edit("home", lambda _: Campaign().with_ads(["real"]))
    counting.impressions([impression(i, campaign=f"junk {i}") for i in range(1000)])
    counting.impressions([impression(f"r{i}", "real") for i in range(10)])
    assert len(counting.store.counted_campaigns()) == 101
    assert counting.counts() == {"real": (10, 0)}
    assert (len(counting.letters), reasons(counting)) == (900, {"too_many_ads"})


def test_a_flood_of_orphan_clicks_stops_at_its_budget(make_counting):
    counting = make_counting(waiting_clicks="100")
    counting.impressions([impression("real")])
    counting.clicks([*(click(i) for i in range(1000)), click("real")])
    assert counting.shards[0].state().waiting == 100
    assert counting.counts() == {"a": (1, 1)}
    assert (len(counting.letters), reasons(counting)) == (900, {"too_many_waiting_clicks"})


def test_clicks_that_wait_on_one_id_are_bounded(counting):
    counting.clicks([click("x")] * 500 + [click("y", T0 + i) for i in range(500)])
    assert counting.shards[0].state().waiting == 1 + limits.WAITING_CLICKS_PER_ID
    counting.impressions([impression("x"), impression("y")])
    assert counting.counts() == {"a": (2, 2)}


def test_a_flood_of_one_id_fits_the_one_shard_that_gets_it(make_counting):
    counting = make_counting(shards="32")
    counting.impressions([impression("undefined", f"ad {i}") for i in range(23_000)])
    assert counting.counts() == {"ad 0": (1, 0)}


def test_listing_past_a_limit_is_refused_by_name(counting, monkeypatch):
    with pytest.raises(InputError, match="limit of 20,000 ads"):
        Campaign().with_ads(map(str, range(limits.ADS_PER_CAMPAIGN + 1)))
    with pytest.raises(InputError, match="1 to 256 characters"):
        counting.store.catalog.edit("home", lambda _: Campaign().with_ads(["x" * 257]))
    monkeypatch.setattr(limits, "CAMPAIGNS", 1)
    counting.store.catalog.edit("home", lambda _: Campaign())
    with pytest.raises(InputError, match="limit of 1 campaigns"):
        counting.store.catalog.edit("other", lambda _: Campaign())


def test_awkward_names_stay_apart_and_whole(make_counting):
    counting = make_counting(shards="2")
    pairs = [(campaign, ad) for campaign in AWKWARD for ad in AWKWARD]
    counting.impressions([impression(c + "|" + ad, ad, campaign=c) for c, ad in pairs])
    counting.clicks([click(c + "|" + ad) for c, ad in pairs])
    for campaign in AWKWARD:
        assert counting.counts(campaign) == dict.fromkeys(AWKWARD, (1, 1))


def impressions_by_ad(collector):
    samples = (
        each for each in parsed(collector.scrape()) if each.name == "adlever_impressions_total"
    )
    return {sample.labels["ad"]: sample.value for sample in samples}


def test_junk_names_leave_metric_series_for_listed_ads(counting):
    counting.store.catalog.edit("home", lambda _: Campaign().with_ads(["real"]))
    collector = Collector(counting.store, 20, counting=True)
    for ad in [*range(100), "real"]:
        collector.merge(
            Report(impressions={(name := tally_name("home", str(ad), "")): 3}, clicks={name: 1})
        )
    series = impressions_by_ad(collector)
    assert (len(series), series["real"], sum(series.values())) == (12, 3, 303)


def test_ads_that_are_gone_give_up_their_series(counting, monkeypatch):
    monkeypatch.setattr("consumer.metrics.collector.IDLE_S", 0)
    collector = Collector(counting.store, 4, counting=True)
    for ads in ("abcd", "efgh", "efgh"):
        counting.store.catalog.edit("home", lambda _, ads=ads: Campaign().with_ads(ads))
        collector.scrape()
        series = impressions_by_ad(collector)
    assert series.keys() - {""} == set("efgh")


def test_a_shared_topics_unreadable_record_is_not_copied_to_dead_letters(make_counting):
    """It could be of any kind, and hold anyone's personal data."""
    counting = make_counting(clicks_topic="ad-impressions")
    ours = b'{"type": "impression", "id": "no ad"}'
    counting.impressions([b'{"type": "identify", "email": "ada@exa', ours])
    assert {(each.offset, each.value) for each in counting.letters} == {(0, None), (1, ours)}
