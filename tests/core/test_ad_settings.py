"""Prices, schedules and maximums on the command line and in the campaign file."""

import json
import time

import pytest

from consumer.times import parse_s
from tests.core.past import DAY_S, later, show

FLAGS = "--price 0.35 --start 2020-03-01 --end 2999-03-08 --max-impressions 1,000 --max-clicks 20"
SETTINGS = {
    "price": 0.35,
    "start": "2020-03-01T00:00:00Z",
    "end": "2999-03-09T00:00:00Z",
    "max_impressions": 1000,
    "max_clicks": 20,
}


@pytest.fixture(autouse=True)
def home(adlever):
    adlever("ads", "add", "home", "a", "b")


def exported(adlever):
    return json.loads(adlever("campaigns", "export").stdout)


def apply(adlever, ad, **options):
    file = json.dumps({"campaigns": {"home": {"ads": {"a": ad, "b": {}}}}})
    return adlever("campaigns", "apply", "-", input=file, **options)


def states(adlever, campaign="home"):
    return {each["ad"]: each["state"] for each in adlever.json("ads", "list", campaign)["ads"]}


def test_each_setting_is_set_cleared_and_undone_alone(adlever):
    adlever("ads", "set", "home", "a", *FLAGS.split())
    for field in SETTINGS:
        adlever("ads", "set", "home", "a", "--" + field.replace("_", "-"), "none")
        rest = {key: value for key, value in SETTINGS.items() if key != field}
        assert exported(adlever)["campaigns"]["home"]["ads"]["a"] == rest
        adlever("campaigns", "undo", "home")
    assert adlever.json("ads", "set", "home", "a").items() >= SETTINGS.items()
    _, a, b = map(str.split, adlever("ads", "list", "home").stdout.splitlines())
    assert a == ["a", "active", "0.35", SETTINGS["start"], SETTINGS["end"], "1,000", "20"]
    assert b == ["b", "active", *"-----"]
    assert (
        "active -> active with price 0.35, start 2020"
        in adlever("campaigns", "history", "home").stdout
    )


def test_a_file_gives_the_same_as_the_flags_and_applies_once(adlever):
    written = SETTINGS | {"start": "2020-03-01T02:00:00+02:00", "end": "2999-03-08"}
    assert "end 2999-03-09T00:00:00Z, max_impressions 1,000" in apply(adlever, written).stdout
    assert exported(adlever)["campaigns"]["home"]["ads"]["a"] == SETTINGS
    for same in (written, SETTINGS):
        assert "no differences" in apply(adlever, same).stdout


def test_times_may_be_relative_and_one_date_is_a_whole_day(adlever):
    ad = adlever.json("ads", "set", "home", "a", "--start", "now", "--end", "+7d")
    assert ad["state"] == "active"
    assert parse_s(ad["end"]) == pytest.approx(time.time() + 7 * DAY_S, abs=30)
    ad = adlever.json("ads", "set", "home", "b", "--start", "2999-01-01", "--end", "2999-01-01")
    assert (ad["state"], parse_s(ad["end"]) - parse_s(ad["start"])) == ("scheduled", DAY_S)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        *((f"--price={text}", "--price") for text in ("-1", "nan", "inf", "0,35", "$1", "")),
        *(
            (f"--max-clicks={text}", "`none` clears")
            for text in ("0", "-5", "1.5", "1,00", "9" * 17)
        ),
        ("--start 2026-03-01T14:00", "has no offset"),
        ("--start 2026-02-30", "not on the calendar"),
        ("--end 7d", "such as +7d"),
        ("--end +soon", "--end"),
        ("--end +999999w", "9000"),
        ("--end 8999-12-31", "9000"),
        ("--start 2026-03-02 --end 2026-03-01", "not before its end"),
    ],
)
def test_a_bad_flag_names_its_cause_and_changes_nothing(adlever, flags, cause):
    before = exported(adlever)
    assert cause in adlever("ads", "set", "home", "a", *flags.split(), code=2).stderr
    assert exported(adlever) == before


@pytest.mark.parametrize(
    ("ad", "cause"),
    [
        ({"start": "2026-03-01 14:00"}, "ad 'a': '2026-03-01 14:00' has no offset"),
        ({"end": "+7d"}, "not a date or a time"),
        ({"end": ""}, "not a date or a time"),
        ({"start": "2026-03-02", "end": "2026-03-01"}, "not before its end"),
        ({"max_clicks": 0}, "ad 'a': Expected `int` >= 1 - at `$.max_clicks`"),
        ({"price": float("nan")}, "price"),
        ({"max_click": 5}, "max_click"),
    ],
)
def test_a_bad_file_names_its_cause(adlever, ad, cause):
    assert cause in apply(adlever, ad, code=2).stderr


def test_resuming_an_ad_that_stays_out_says_why(adlever, counting, monkeypatch):
    adlever("ads", "set", "home", "a", "--end", "+1h")
    adlever("ads", "set", "home", "b", "--max-clicks", "2")
    show(counting, "b", 10, 2)
    later(monkeypatch, DAY_S)
    result = adlever("ads", "resume", "home", "a", "b")
    assert result.stdout.split()[2:] == ["a", "ended", "b", "exhausted"]
    assert all(why in result.stderr for why in ("past its end", "at a maximum"))
    assert states(adlever) == {
        each["ad"]: each["state"] for each in adlever.json("stats", "home")["ads"]
    }
    assert states(adlever) == {"a": "ended", "b": "exhausted"}


def test_an_ad_is_withdrawn_from_every_campaign_that_lists_it(adlever):
    for campaign, ad in ("cart", "a"), ("mail", "a"), ("blog", "c"):
        adlever("ads", "add", campaign, ad)
    adlever("ads", "retire", "mail", "a")

    def after(verb):
        rows = adlever.json("ads", verb, "--all-campaigns", "a")["ads"]
        found = {name: states(adlever, name)["a"] for name in ("cart", "home", "mail")}
        assert {row["campaign"]: row["state"] for row in rows} == found
        return list(found.values())

    assert after("pause") == ["paused", "paused", "retired"]
    assert after("resume") == ["active", "active", "retired"]
    assert after("retire") == ["retired"] * 3
    adlever("campaigns", "undo", "home")
    assert (states(adlever), states(adlever, "blog")) == (
        dict.fromkeys("ab", "active"),
        {"c": "active"},
    )


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--all-campaigns a typo", "no campaign lists an ad 'typo'"),
        ("--all-campaigns home a", "name only ads"),
        ("a", "--all-campaigns"),
    ],
)
def test_a_mistake_pauses_nothing(adlever, words, cause):
    assert cause in adlever("ads", "pause", *words.split(), code=2).stderr
    assert set(states(adlever).values()) == {"active"}
