"""Later scrapes reuse what earlier ones worked out, and still say what a first one would."""

import math
import time
from collections import Counter

import numpy as np
import pytest

from consumer.campaigns import Campaign, Rules
from consumer.ledger.history import History
from consumer.ledger.names import tally_name
from consumer.ledger.periods import Resolution
from consumer.ledger.rows import Rows
from consumer.metrics import beliefs, catalogue
from consumer.metrics.exposition import Exposition, Samples
from consumer.metrics.stored import StoredGauges
from consumer.store.folding import adopt
from consumer.store.ledger import Ledger
from consumer.views import counts as counts_module
from consumer.views.reader import Reader
from consumer.views.standings import standings
from tests.core.counting import click, impression
from tests.core.scraping import parsed, series_of, stored

NAMES = [f"c{number:02}" for number in range(30)]
LAST = NAMES[-1]
BELIEFS = {
    catalogue.REWARD_RATE_LOW: "low",
    catalogue.REWARD_RATE_HIGH: "high",
    catalogue.TRAFFIC_SHARE: "share",
    catalogue.CHANCE_OF_BEST: "chance_of_best",
}


def fill(counting, rules):
    """Campaigns of 1 to 5 ads, whose traffic differs a thousandfold. The last has the most."""
    random, hour_s = np.random.default_rng(0), int(time.time()) // 3600 * 3600
    for number, name in enumerate(NAMES):
        ads = "abcde"[: 1 + number % 5]
        counting.store.catalog.edit(name, lambda _, ads=ads: Campaign(rules).with_ads(ads))
        shown = 1 + random.poisson(20 * 1.27**number, len(ads))
        tally, clicks = np.arange(len(ads)), random.binomial(shown, 0.05)
        rows = Rows(tally, 0 * tally + hour_s - 7200, 0 * tally + Resolution.HOUR, shown, clicks)
        history = History([tally_name(name, ad, "") for ad in ads], rows)
        adopt(counting.shards[0], name, history, hour_s * 1000)


def show(counting, campaign, shown, clicked=0):
    ids, now = [f"{campaign}-{shown}-{n}" for n in range(shown)], int(time.time() * 1000)
    counting.impressions([impression(id, "a", now, campaign) for id in ids], arrival=now)
    counting.clicks([click(id, now) for id in ids[:clicked]], arrival=now)


def assert_as_in_stats(counting, found, names):
    for name, counts in Reader(counting.store).counts_of(names).items():
        for each in standings(counts):
            assert found.get((catalogue.REWARD_RATE.name, name, each.ad)) == each.rate
            for metric, field in BELIEFS.items():
                right = pytest.approx(
                    getattr(each, field), abs=0.001 if "_rate" not in metric.name else 1e-4
                )
                assert found.get((metric.name, name, each.ad)) == right


@pytest.fixture
def fits(monkeypatch):
    """The first tally's name of each campaign that is fitted."""
    names, fitted = [], counts_module.fitted

    def noting(index, *rest):
        names.append(index.names[0])
        return fitted(index, *rest)

    monkeypatch.setattr(counts_module, "fitted", noting)
    return names


@pytest.fixture
def gauges(counting, monkeypatch):
    """They have been read once, under `adaptive`, and the second that any fit lasts is over."""
    for name in ("_LIFE_S", "_LIFE_IN_COSTS"):
        monkeypatch.setattr(f"consumer.views.fits.{name}", 0)
    fill(counting, Rules("adaptive"))
    show(counting, LAST, 1)
    gauges = StoredGauges(counting.store, 1000)
    gauges.read()
    return gauges


@pytest.mark.parametrize(
    "rules",
    [Rules("thompson"), Rules("ucb"), Rules("adaptive"), Rules("adaptive", floor=0.1, holdout=0.1)],
)
def test_campaigns_that_are_done_together_get_the_figures_of_stats(counting, rules):
    fill(counting, rules)
    counting.store.catalog.edit(LAST, lambda old: old.with_state("ab", "paused"))
    counting.store.catalog.edit(NAMES[0], lambda old: old.with_state("a", "paused"))
    gauges = StoredGauges(counting.store, 1000)
    assert_as_in_stats(counting, stored(counting.store, gauges=gauges), NAMES)
    for name in NAMES[::4]:
        show(counting, name, 300, 100)
    assert_as_in_stats(counting, stored(counting.store, gauges=gauges), NAMES)


def test_a_little_traffic_puts_off_a_fit_but_never_a_rate(counting, gauges, fits):
    show(counting, LAST, 20, 4)
    found = stored(counting.store, gauges=gauges)
    shown, clicked = counting.counts(LAST)["a"]
    assert found[catalogue.REWARD_RATE.name, LAST, "a"] == clicked / shown
    assert tally_name(LAST, "a", "") not in fits
    assert found[(catalogue.FITS_AGE.name,)] > 0


@pytest.mark.parametrize(
    "news",
    [
        lambda counting: show(counting, LAST, 100, 100),
        lambda counting: show(counting, LAST, 3000),
        lambda counting: counting.store.catalog.edit(LAST, lambda c: c.with_state("a", "paused")),
    ],
    ids=["clicks", "a collapse", "an edit"],
)
def test_news_does_not_wait_for_its_turn(counting, gauges, news):
    news(counting)
    assert_as_in_stats(counting, stored(counting.store, gauges=gauges), [LAST])


@pytest.mark.parametrize("interval_s", [15, 170, 400])
def test_turns_are_even_and_no_fit_is_too_old(counting, gauges, monkeypatch, interval_s):
    class Clock:
        now_s = time.monotonic()

        def monotonic():
            return Clock.now_s

    def noting(kept, campaigns, due, shares_of):
        turns.append(len(due))
        update(kept, campaigns, due, shares_of)

    turns, update = [], beliefs.KeptBeliefs.update
    monkeypatch.setattr(beliefs, "time", Clock)
    monkeypatch.setattr(beliefs, "_FITS_A_SCRAPE", 1)
    monkeypatch.setattr(beliefs.KeptBeliefs, "update", noting)
    for _ in range(25):
        Clock.now_s += interval_s
        assert stored(counting.store, gauges=gauges)[(catalogue.FITS_AGE.name,)] < 300
    assert max(turns) <= math.ceil(len(NAMES) * interval_s / 300) + 1


def test_campaigns_over_the_cap_are_not_fitted(counting, fits):
    fill(counting, Rules("adaptive"))
    found = stored(counting.store, max_ads=4)
    assert [*series_of(catalogue.TRAFFIC_SHARE, found)][-2:] == [("c01", "b"), ("c02", "a")]
    assert (len(fits), found[(catalogue.ADS_LEFT_OUT.name,)]) == (3, 86)


@pytest.mark.parametrize("rule", [{"half_life": "1d"}, {"holdout": 0.1}])
def test_a_segment_is_fetched_once_for_both_its_sums_and_its_past(counting, monkeypatch, rule):
    def noting(ledger, wanted):
        fetched.update(wanted := list(wanted))
        return fetch(ledger, wanted)

    fill(counting, Rules("adaptive", **rule))
    fetched, fetch = Counter(), Ledger._stored
    monkeypatch.setattr(Ledger, "_stored", noting)
    assert Reader(counting.store).counts(LAST).fit
    assert list(fetched.values()) == [1]
    fetched.clear()
    stored(counting.store)
    assert list(fetched.values()) == [1] * len(NAMES)


def test_the_text_is_right_as_series_come_and_go():
    exposition, name = Exposition('st"ore'), catalogue.REWARD_RATE.name
    ads = ['say "0.0"', "x", "two\nlines\r", "back\\slash\\n", "é} 0.0", ""]
    for values in ([0.1, 1e-300, 3, 2.0**60, -0.0, 1 / 3], [math.inf, 0.5], [7] * 6):
        samples, ads = Samples(), ads[::-1]
        for ad, value in zip(ads, values, strict=False):
            samples.add(name, ("home", ad), value)
        assert [each[:3] for each in parsed(exposition.text(samples, {}))] == [
            (name, {"campaign": "home", "ad": ad, "store": 'st"ore'}, value)
            for ad, value in zip(ads, values, strict=False)
        ]
