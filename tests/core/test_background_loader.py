"""A large campaign is read and fitted apart, so that neither its edits nor others wait for that."""

import math
import threading
import time
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from consumer.campaigns import Campaign, Rules
from consumer.metrics import catalogue
from consumer.serve import cache, refresh_schedule
from consumer.store import resets
from consumer.views import counts
from tests.core.counting import click, impression
from tests.core.test_contexts_served import ADS, DESKTOP, PHONE, serving_of, stated
from tests.core.test_requests import Serving
from tests.core.visitors import add_cells, list_campaign, tastes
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
    eventually("the loader to rest", lambda: is_settled(serving))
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


def test_a_reset_does_not_wait_for_the_loader_nor_get_its_counts(serving, counting):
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


def step_until(serving, what, condition):
    eventually(what, lambda: serving.refresher.step(0.01) or condition())


def test_counts_are_old_for_as_long_as_their_fit_takes(serving, monkeypatch):
    now_s = time.monotonic() + 10
    monkeypatch.setattr(refresh_schedule, "time", SimpleNamespace(monotonic=lambda: now_s))
    serving.refresher.entries["home"].used_s = now_s

    def age_s():
        return serving.recorder.take().gauges.get((catalogue.COUNTS_AGE.name, ()), math.nan)

    step_until(serving, "the gauge", lambda: age_s() >= 10)
    serving.fits.allowed.release(100)
    step_until(serving, "its fall", lambda: age_s() == 0)


def test_an_edit_that_waits_for_its_fit_is_not_taken_back(serving, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(cache.Cache, "provisional", Mock(side_effect=MemoryError))
        serving.edit(lambda campaign: campaign.with_state("a", "paused"))
    entry = serving.refresher.entries["home"]
    asked = Mock(wraps=serving.refresher._builder._loaders["home"].submit)
    serving.refresher._builder._loaders["home"].submit = asked
    serving.refresher.counted(["home"])
    step_until(serving, "the next job", lambda: asked.called)
    assert asked.call_args.args[0].record.campaign.ads["a"].state == "paused"
    assert "a" not in entry.snapshot.counts.index.active_ads


def test_a_thread_that_cannot_start_does_not_end_the_loader(serving, monkeypatch):
    serving.fits.allowed.release(100)
    assert is_settled(serving)
    step_until(serving, "rest", lambda: not serving.refresher._builder._loaders["home"].busy)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", Mock(side_effect=RuntimeError))
        serving.edit(lambda campaign: campaign.with_state("a", "paused"))
    entry = serving.refresher.entries["home"]
    step_until(serving, "a fit", lambda: not entry.snapshot.counts.is_provisional)


class TestFirstReads:
    @pytest.fixture
    def fits(self, monkeypatch):
        fits = Fits(monkeypatch, "Segments")
        yield fits
        fits.allowed.release(100)
        assert not fits.timed_out

    def test_reading_ahead_leaves_room_for_a_first_request(self, counting, fits):
        for number in range(12):
            list_campaign(counting, ADS, f"slow {number}")
        serving = Serving(counting)
        serving.refresh()
        for _ in range(20):
            serving.refresher.step(0.01)
        step_until(serving, "a rest", lambda: serving.refresher._idle_s() > 0)
        list_campaign(counting, "xy", "quick")
        serving.refresher.load("quick", list)
        step_until(serving, "the quick one", lambda: "quick" in serving.refresher.entries)
        fits.allowed.release(100)
        step_until(serving, "the others", lambda: len(serving.refresher.entries) == 13)

    def test_only_a_fresh_request_waits_for_a_second_fit(self, counting, fits):
        list_campaign(counting, ADS)
        serving, loaded = Serving(counting), []
        serving.refresh()
        step_until(serving, "a fit", lambda: fits.begun.acquire(False))
        add_cells(counting, tastes(ADS))
        serving.refresher.load("home", lambda: loaded.append("fresh"))
        serving.refresher.load("home", lambda: loaded.append("plain"), fresh=False)
        serving.refresher.step()
        fits.allowed.release()
        step_until(serving, "the second", lambda: fits.begun.acquire(False))
        assert loaded == ["plain"]
        fits.allowed.release()
        step_until(serving, "its end", lambda: loaded == ["plain", "fresh"])

    @pytest.mark.parametrize(
        "rules", [Rules("adaptive"), Rules("thompson", goal="conversions")], ids=["used", "unused"]
    )
    def test_unlisted_ads_are_never_fitted_on_the_refreshers_thread(
        self, counting, monkeypatch, rules
    ):
        threads, fitted = set(), counts.fitted

        def noting(*arguments):
            threads.add(threading.current_thread())
            return fitted(*arguments)

        monkeypatch.setattr(counts, "fitted", noting)
        counting.store.catalog.edit("home", lambda _: Campaign(rules))
        add_cells(counting, [(f"ad {n}", {}, 10, 1) for n in range(cache.LARGE + 1)])
        serving = Serving(counting)
        assert is_settled(serving)
        serving.edit(lambda campaign: campaign.with_ads("a"))
        assert is_settled(serving)
        assert threading.current_thread() not in threads


def test_large_campaigns_that_nobody_asks_for_share_the_processor_too():
    now_s = time.monotonic()
    entries = {
        name: SimpleNamespace(is_large=True, used_s=-math.inf, read_s=now_s, spent_s=1)
        for name in "abcde"
    }
    plan = refresh_schedule.RefreshSchedule(entries)
    plan.mark_stale(entries)
    plan.replan()
    assert len(entries) / (plan.next_s - now_s) == pytest.approx(plan.cpu_share)


def test_a_huge_campaign_is_served_from_its_totals_until_its_first_fit(counting, monkeypatch):
    monkeypatch.setattr(cache, "LARGE", 10)
    monkeypatch.setattr("consumer.serve.background_loader._SLOW_FIRST_FIT", 10)
    fits = Fits(monkeypatch, "Segments")
    serving = serving_of(counting)
    assert stated(serving, context=PHONE) == pytest.approx(dict.fromkeys("abcd", 0.25), abs=0.01)
    fits.allowed.release(100)

    def knows_phones():
        serving.refresher.step(0.01)
        return stated(serving, context=PHONE).keys() == {"a", "b"}

    eventually("the first fit", knows_phones)
    assert not fits.timed_out
