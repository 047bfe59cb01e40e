"""A large campaign is read and fitted apart, so that neither its edits nor others wait for that."""

import threading

import pytest
from msgspec.structs import replace

from consumer.campaigns import Campaign, Rules
from consumer.serve import cache
from consumer.store import resets
from consumer.views import counts
from tests.core.counting import click, impression
from tests.core.test_contexts_served import ADS, DESKTOP, PHONE, serving_of, stated
from tests.faults.waiting import eventually


class Fits:
    """Keeps each call of a function waiting until it is let through."""

    def __init__(self, monkeypatch, name):
        self.begun, self.allowed, self.error = threading.Semaphore(0), threading.Semaphore(0), None
        self.timed_out = False
        self._fit = getattr(counts, name)
        monkeypatch.setattr(counts, name, self)

    def __call__(self, index, *arguments):
        if "e" not in index.ads:
            return self._fit(index, *arguments)
        self.begun.release()
        self.timed_out |= not self.allowed.acquire(timeout=30)
        if error := self.error:
            self.error = None
            raise error
        return self._fit(index, *arguments)


@pytest.fixture(params=["fitted", "Segments"], ids=["time", "features"])
def serving(counting, monkeypatch, request):
    """Its campaign is large, and a fit of it has begun."""
    monkeypatch.setattr(cache, "LARGE", 10)
    serving = serving_of(counting)
    eventually("the lane to rest", lambda: is_settled(serving))
    serving.fits = Fits(monkeypatch, request.param)
    counting.impressions([impression(f"e{n}", "e") for n in range(3000)])
    serving.refresher.counted(["home"])
    eventually("a fit", lambda: serving.refresher.step() or serving.fits.begun.acquire(False))
    yield serving
    serving.fits.allowed.release(100)
    assert not serving.fits.timed_out


def is_settled(serving):
    loaded = threading.Event()
    serving.refresher.load("home", loaded.set)
    while not loaded.is_set():
        serving.refresher.step(0.01)
    return not serving.refresher.entries["home"].snapshot.counts.is_provisional


def leader(serving, context):
    chances = stated(serving, context=context)
    return max(chances, key=chances.get)


def test_another_campaign_learns_meanwhile(serving, counting):
    counting.store.catalog.edit("other", lambda _: Campaign(Rules("adaptive")).with_ads("xy"))
    assert serving.ask(campaign="other")["selections"][0]["probability"] == pytest.approx(0.5)
    counting.impressions([impression(n, "x", campaign="other") for n in range(1, 100)])
    counting.clicks([click(n) for n in range(1, 100)])
    serving.refresher.counted(["other"])

    def has_learned():
        serving.refresher.step(0.01)
        return serving.ask(campaign="other")["selections"][0]["probability"] > 0.9

    eventually("the other campaign's counts", has_learned)


def test_an_edit_is_in_force_at_once_and_visitors_keep_their_tastes(serving):
    def change(campaign):
        ads = dict(reversed(campaign.with_ads(["new"]).ads.items()))
        return replace(campaign, ads=ads).with_state(["a", "c", "new"], "paused")

    serving.edit(change)
    assert (leader(serving, PHONE), leader(serving, DESKTOP)) == ("b", "d")
    assert not {"a", "c"} & stated(serving).keys()
    serving.edit(lambda campaign: campaign.with_state(["new"], "active"))
    assert stated(serving, ads=["new", "e"], context=PHONE)["new"] > 0.3


def test_a_fit_that_began_before_an_edit_does_not_take_it_back(serving):
    serving.edit(lambda campaign: campaign.with_state("a", "paused"))
    serving.fits.allowed.release()
    eventually("the next", lambda: serving.refresher.step() or serving.fits.begun.acquire(False))
    assert serving.refresher.entries["home"].snapshot.counts.by_ad()["e"][0] == 11_000
    assert stated(serving, context=PHONE).keys() <= set(ADS[1:])

    serving.fits.allowed.release(100)
    assert is_settled(serving)
    assert leader(serving, PHONE) == "b"


def test_a_reset_does_not_wait_for_the_lane_nor_get_its_counts(serving, counting):
    resets.reset(counting.store, "home")
    serving.fits.allowed.release(100)
    serving.refresh("home")
    for _ in range(20):
        assert not serving.refresher.entries["home"].snapshot.counts.impressions.any()
        serving.refresher.step(0.01)


def test_a_fit_that_fails_is_tried_again(serving):
    serving.fits.error = MemoryError()
    serving.fits.allowed.release(100)

    def has_the_count():
        serving.refresher.step(0.01)
        return serving.refresher.entries["home"].snapshot.counts.by_ad()["e"][0] == 11_000

    eventually("the count", has_the_count)
    assert serving.fits.error is None
