"""`ads`, `campaigns` and `stats`, against real Redis."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from consumer.campaigns import Campaign
from consumer.cli import cli
from tests.core.conftest import Adlever
from tests.core.counting import click, impression


def states(adlever, campaign="home"):
    return {ad["ad"]: ad["state"] for ad in adlever.json("stats", campaign)["ads"]}


def test_the_life_of_an_ad(adlever, counting):
    adlever("ads", "add", "home", "a", "b", "c")
    adlever("campaigns", "set", "home", "--policy", "thompson")
    counting.impressions([impression(1, "b"), impression(2, "b"), impression(3, "typo")])
    counting.clicks([click(1)])
    adlever("ads", "pause", "home", "a")
    adlever("ads", "retire", "home", "b")
    adlever("ads", "add", "home", "b")
    assert states(adlever) == {"a": "paused", "b": "retired", "c": "active", "typo": "unlisted"}
    adlever("ads", "resume", "home", "b")
    b = adlever.json("stats", "home")["ads"][1]
    assert (b["state"], b["impressions"], b["clicks"], b["rate"]) == ("active", 2, 1, 0.5)
    assert b["chance_of_best"] == pytest.approx(0.5, abs=0.001)
    assert adlever.json("ads", "retire", "home", "typo")["ads"][0]["state"] == "retired"
    assert "50.00%" in adlever("stats", "home").stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["ads", "pause", "home", "a", "nope"], "'nope'"),
        (["ads", "pause", "hoem", "a"], "'hoem'"),
        (["ads", "add", "home", ""], "1 to 256"),
        (["ads", "add", "home", "\udcff"], "UTF-8"),
        (["stats", "hoem"], "'hoem'"),
        (["campaigns", "reset", "hoem"], "'hoem'"),
        (["campaigns", "reset", "\udcff"], "UTF-8"),
        (["campaigns", "export", "hoem"], "'hoem'"),
        (["campaigns", "set", "home", "--policy", "greedy"], "--policy"),
        (["campaigns", "set", "home", "--prior", "0,1"], "--prior"),
        (["campaigns", "set", "home", "--half-life", "7"], "'7'"),
        (["campaigns", "set", "home", "--floor", "nan"], "floor"),
        (["campaigns", "set", "home", "--holdout", "nan"], "holdout"),
        (["campaigns", "set", "home", "--holdout", "5%"], "0.05 for 5%"),
        (["campaigns", "set", "home", "--floor", "5"], "0.05 for 5%"),
        (["campaigns", "set", "home", "--holdout", "0.0001"], "0.001"),
    ],
)
def test_a_wrong_call_exits_2_and_changes_nothing(adlever, arguments, words):
    adlever("ads", "add", "home", "a")
    before = adlever("campaigns", "export").stdout
    assert words in adlever(*arguments, code=2).stderr
    assert adlever("campaigns", "export").stdout == before


def test_rules_that_are_not_named_stay(adlever):
    adlever(
        "campaigns", "set", "home", "--policy", "adaptive", "--prior", "2,98", "--half-life", "7d"
    )
    rules = adlever.json("campaigns", "set", "home", "--floor", "0.01", "--half-life", "none")
    assert (rules["policy"], rules["prior"]) == ("adaptive", {"alpha": 2, "beta": 98})
    assert (rules["floor"], rules["half_life"]) == (0.01, None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_export_and_apply_carry_campaigns_to_another_store(adlever, make_counting, encoding):
    adlever("ads", "add", "広告", "z", "a\nb", "m")
    adlever("ads", "retire", "広告", "m")
    adlever("campaigns", "set", "home", "--holdout", "0.05", "--half-life", "36h")
    exported = adlever("campaigns", "export").stdout
    other = Adlever(make_counting().env)
    other("ads", "add", "広告", "dropped")
    other("campaigns", "apply", "-", input=exported.replace("\n", "\r\n").encode(encoding))
    assert other("campaigns", "export").stdout == exported
    assert states(other, "広告") == {"z": "active", "a\nb": "active", "m": "retired"}


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ('"b": {"rules": {"polcy": "ucb"}}', "polcy"),
        ('"b": {"ads": {"x": {"state": "gone"}}}', "gone"),
        ('"b": {"rules": {"half_life": "soon"}}', "soon"),
        ('"a": {}', "twice"),
        ('"b": ', "line 1"),
    ],
)
def test_a_mistake_anywhere_in_a_file_applies_none_of_it(adlever, second, words):
    text = '{"campaigns": {"a": {"ads": {"x": {}}}, %s}}' % second  # noqa: UP031
    assert words in adlever("campaigns", "apply", "-", code=2, input=text).stderr
    assert adlever.json("campaigns", "list") == {"campaigns": []}


def test_reset_keeps_the_ads_and_delete_keeps_nothing(adlever, counting):
    adlever("ads", "add", "home", "a")
    counting.impressions([impression(1), impression(2, campaign="stray")])
    listed = adlever.json("campaigns", "list")["campaigns"]
    assert [(c["campaign"], c["listed"], c["impressions"]) for c in listed] == [
        ("home", True, 1),
        ("stray", False, 1),
    ]
    adlever("campaigns", "reset", "home")
    assert counting.counts() == {"a": (0, 0)}
    adlever("campaigns", "delete", "home")
    adlever("campaigns", "delete", "stray")
    assert adlever.json("campaigns", "list") == {"campaigns": []}


def test_edits_at_the_same_time_are_all_kept(counting):
    def add(ad):
        counting.store.catalog.edit("home", lambda stored: (stored or Campaign()).with_ads([ad]))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, map(str, range(80))))
    assert len(counting.counts()) == 80


def test_a_name_cannot_command_the_terminal(adlever):
    name = "\x1b[2J[bold]\u202e\n"
    assert "\\x1b[2J[bold]\\u202e\\n" in adlever("ads", "add", "home", name).stdout
    assert "\x1b" not in adlever("stats", "home").stdout
    assert json.loads(adlever("stats", "home", "--json").stdout)["ads"][0]["ad"] == name


@pytest.mark.parametrize("command", cli.list_commands(None))
def test_every_command_has_help(adlever, command):
    assert command in adlever("--help").stdout
    assert f"Usage: adlever {command}" in adlever(command, "--help").stdout
