"""A fit that saw clicks stop gives way as soon as one comes."""

import time

from consumer.campaigns import Campaign, Rules
from tests.core.counting import click, impression


def test_the_first_click_after_a_silence_is_fitted_at_once(counting, monkeypatch):
    monkeypatch.setattr("consumer.views.fits._LIFE_S", 3600)
    counting.store.catalog.edit("home", lambda _: Campaign(Rules("adaptive")).with_ads("a"))
    for age_s, clicked in (7200, 100), (600, 0):
        ms = int((time.time() - age_s) * 1000)
        shown = [impression(f"{age_s}-{n}", "a", ms) for n in range(2000)]
        counting.impressions(shown, arrival=ms)
        counting.clicks([click(each["id"], ms) for each in shown[:clicked]], arrival=ms)
    counting.idle_until(time.time() * 1000)
    assert counting.reader.counts("home").fit.unanswered == 2000
    counting.clicks([click("600-0", ms)], arrival=ms)
    assert counting.reader.counts("home").fit.unanswered == 0
