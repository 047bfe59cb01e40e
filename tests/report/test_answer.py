"""What the report says, above all where a plain reading of the counts would mislead."""

import numpy as np
import pytest
from msgspec.structs import replace

from consumer.campaigns import Prior
from consumer.ledger import orders
from consumer.ledger.periods import Resolution
from consumer.ledger.rows import Rows
from consumer.report import answer
from consumer.report.campaign import render
from consumer.report.cautions import cautions
from consumer.report.series import DAY_S, HOUR_S
from consumer.report.words import percent
from tests.report.campaigns import Site

AB = ["a", "b"]


def said(site, **options):
    """The headlines on the lead, the gain and stopping, and then all the words of the opening."""
    it = site.findings(**options)
    parts = [part(it) for part in (answer.lead, answer.gain, answer.stop)]
    assert "nan" not in render("home", it).split("</style>")[1]
    return *(each.headline for each in parts), " ".join([*(e.text for e in parts), *cautions(it)])


def even(rates, days=10, visitors=20_000, ads=AB, **rules):
    return Site(ads, days, policy="uniform", **rules).play(rates, visitors, days)


def test_a_clear_winner_is_named_and_an_even_split_has_gained_nothing():
    lead, gain, stop, text = said(even([0.02, 0.03]))
    assert (lead, gain, stop) == ("“b” is the winner", "No clear gain so far", "Yes")
    assert "over 99%" in text


def test_ads_that_are_known_to_be_alike_have_no_winner_and_are_safe_to_stop():
    lead, _, stop, text = said(Site(AB, 10).add(np.full((2, 10), 10**6), np.full((2, 10), 20_000)))
    assert (lead, stop) == ("No ad is clearly ahead", "Yes")
    assert "Another ad may be better" in text


@pytest.mark.parametrize(
    ("shown", "clicked", "expected"),
    [
        ([500, 3], [0, 0], "No clicks yet, so no ad leads"),
        ([1, 1], [1, 0], "It is too early to say which ad is best"),
        ([100, 100], [9, 2], "It is too early to say which ad is best"),
    ],
)
def test_a_young_campaign_has_no_leader_and_no_gain(shown, clicked, expected):
    lead, gain, stop, _ = said(Site(AB, 1).add(shown, clicked, HOUR_S))
    assert (lead, stop) == (expected, "Not yet")
    assert "gained" not in gain


def test_one_busy_hour_is_no_ground_for_stopping():
    _, _, stop, text = said(Site(AB, 1).add([10**5] * 2, [2000, 3000], HOUR_S))
    assert stop == "Not yet"
    assert "less than a day" in text


def test_one_ad_is_no_winner():
    expected = "“a” is the only ad in the running", "Nothing to compare", "Nothing to decide"
    assert said(even([0.02], ads=["a"]))[:3] == expected


def test_a_paused_ad_cannot_win_but_is_pointed_out():
    site = even([0.02, 0.03, 0.05], ads=[*AB, "c"]).edit(lambda it: it.with_state(["c"], "paused"))
    lead, *_, text = said(site)
    assert lead == "“b” is the winner"
    assert "“c” (paused) may be better" in text
    lead, *_, text = said(site.edit(lambda it: it.with_state(AB, "retired")))
    assert lead == "“c” is the winner"
    assert "No listed ad is active" in text


def test_an_ad_that_was_never_shown_has_not_been_beaten():
    lead, _, stop, text = said(even([0.02, 0.03]).edit(lambda it: it.with_ads(["new"])))
    assert ("is the winner" in lead, stop) == (False, "Not yet")
    assert "taken to be average: “new”" in text


def test_an_owners_prior_is_no_evidence():
    site = even([0.02, 0.03]).edit(lambda it: it.with_fields(["a"], prior=Prior(1e9, 1e9)))
    assert said(site)[0] == "“b” is the winner"


def test_ads_that_were_never_shown_together_have_no_winner():
    site = Site(AB, 2).add([10**5, 0], [2000, 0]).add([0, 10**5], [0, 3000])
    assert "is the winner" not in said(site)[0]


def test_an_ad_whose_clicks_are_pending_does_not_lose():
    """Clicks take 1.5 to 3 days. The ads are alike, but `b` has had most of the latest traffic."""
    shown = np.array([[10_000] * 17 + [1000] * 3, [1000] * 17 + [45_000] * 3])
    site = Site(AB, 20).add(shown, (shown * 0.02 * ([1] * 17 + [0.65, 0.08, 0])).astype(int))
    delays = Rows(*np.array([[18], [site.now_s - 10 * DAY_S], [Resolution.DAY], [0], [4000]]))
    lead, _, stop, text = said(site, delays=[delays])
    assert ("is the winner" in lead, stop) == (False, "Not yet")
    assert "may still be on the way" in text
    rates = site.findings([delays]).beliefs.rates
    assert rates[1] == pytest.approx(rates[0], rel=0.15)


def test_an_ad_that_has_collapsed_does_not_win_on_its_past():
    site = (
        Site(AB, 20, policy="uniform").play([0.05, 0.03], 20_000, 16).play([0.01, 0.03], 20_000, 4)
    )
    lead, *_, text = said(site)
    assert np.argmax(site.findings().counts.clicks) == 0
    assert lead == "“b” is the winner"
    assert "“a” changed its rate around" in text


def test_a_collapse_that_long_periods_hide_makes_no_winner():
    """After `a` fell, the two shared one day. Then `b` had all traffic, and lately `a`."""
    shown = np.array([[30_000] * 70 + [30_000, 15_000] + [0] * 42 + [30_000] * 6] * 2)
    shown[1] = 30_000 - shown[0]
    shown[:, 0] = 15_000
    rates = np.array([[0.06] * 70 + [0.023] * 50, [0.054] * 120])
    for days_ago in range(120, 148, 4):
        lead, _, stop, _ = said(Site(AB, days_ago).add(shown, (shown * rates).astype(int)))
        assert not lead.startswith("“a”")
        assert stop != "Yes" or lead.startswith("“b”")


@pytest.mark.parametrize("clicks", [262, 280, 400])
def test_a_lucky_streak_among_many_ads_is_no_lead(clicks):
    ads = [f"ad {number}" for number in range(100)]
    site = Site(ads, 3, policy="uniform").play(0.02, 10**6, 60, HOUR_S)
    site.add(np.full(100, 10**4), [clicks, *[200] * 99], HOUR_S)
    assert site.findings().is_lead_a_streak
    assert said(site)[::2] == ("No ad is clearly ahead", "Not yet")


def test_a_best_ad_that_differs_by_segment_is_no_winner():
    rates = [[0.05, 0.02], [0.02, 0.03]]
    site = Site(AB, 10, ("phone", "desktop"), policy="uniform").play(rates, 10_000, 10)
    lead, _, stop, text = said(site)
    assert (lead, stop) == ("The best ad differs by “device”", "No: keep several ads")
    assert "“a” leads for “phone” and “b” leads for “desktop”" in text
    assert site.findings().loss == pytest.approx(0.08 / 0.07 - 1, abs=0.03)
    assert "Showing only “a” from now on would give up what choosing by “device” earns" in text


def test_the_cost_of_stopping_is_what_the_best_ad_earns_beyond_the_leader():
    site = Site(AB, 2).add([2500, 2500], [50, 52])
    _, _, stop, text = said(site)
    assert stop == "Not yet"
    assert f"earn {percent(site.findings().loss)} more clicks than showing only “b”" in text


def test_an_ad_does_not_win_by_meeting_keener_visitors():
    """`b` is better on both devices, but `a` had most phones, which click five times as much."""
    shown = np.repeat([[9000], [1000], [1000], [9000]], 10, axis=1)
    clicked = (shown * [[0.05], [0.065], [0.01], [0.013]]).astype(int)
    assert said(Site(AB, 10, ("phone", "desktop")).add(shown, clicked))[0].startswith("“b”")


def test_a_gain_is_measured_only_with_a_holdout():
    for holdout, label in [(0.2, "Measured"), (0, "Estimate")]:
        site = Site(AB, 20, holdout=holdout, floor=0.05).play([0.02, 0.04], 10_000, 20)
        it = site.findings()
        found = it.measured_gain or it.estimated_gain
        assert (answer.gain(it).label, answer.gain(it).tone) == (label, "good")
        assert found.low < site.gained < found.high


@pytest.mark.parametrize(
    ("goal", "winner"), [("clicks", "a"), ("conversions", "b"), ("value", "c")]
)
def test_the_answer_is_in_the_goal(goal, winner):
    site = even([0.04, 0.02, 0.02], 20, 60_000, [*AB, "c"]).sell([0.02, 0.1, 0.05], [10, 10, 60])
    site.edit(lambda it: replace(it, rules=replace(it.rules, goal=goal)))
    lead, _, stop, text = said(site)
    assert (lead, stop) == (f"“{winner}” is the winner", "Yes")
    assert f"more {goal} than showing only “{winner}”" in text


def test_one_huge_order_makes_no_winner():
    site = even([0.02, 0.02], goal="value").sell([0.05, 0.05], [30, 30])
    huge = orders.single(*np.array([[0], [site.now_s - DAY_S], [10**6 * orders.UNITS]]))
    site.orders = orders.concatenate([site.orders, huge]).summed()
    lead, gain, _, text = said(site)
    assert ("is the winner" in lead, gain) == (False, "No clear gain so far")
    assert "taken for a fluke: “a”." in text


def test_totals_that_hold_prices_say_so():
    site = Site(AB, 1, goal="value").add([1000, 1000], [40, 20]).sell([0, 0.5], [1, 30])
    assert "from clicks" not in (text := said(site)[3])
    assert "fluke" not in text
    site.edit(lambda it: it.with_fields(["a"], price=0.35))
    assert "include 14.00 in value from clicks" in said(site)[3]


def test_the_unevenness_of_a_random_split_is_no_gain_or_loss():
    def tone(seed):
        return answer.gain(even([0.01, 0.3], 2, 2000, seed=seed).findings()).tone

    assert sum(tone(seed) != "open" for seed in range(40)) <= 4


def test_a_goal_without_evidence_says_what_stands_in():
    assert "so the ads are judged by clicks" in said(even([0.02, 0.03], goal="value"))[3]
