"""Repairs in the file of `campaigns export` and `campaigns apply`."""

import json

import pytest

from consumer.times import format_s
from tests.core.conftest import Adlever
from tests.core.past import BOT_HOUR, BOT_S, HOUR_S, later, show


def apply(adlever, campaign, *flags, code=0, **top):
    text = json.dumps(top | {"campaigns": {"home": campaign}})
    return adlever("campaigns", "apply", "-", *flags, code=code, input=text)


def exported(adlever):
    return json.loads(adlever("campaigns", "export").stdout)


@pytest.fixture
def repaired(adlever, counting):
    adlever("ads", "add", "home", "a", "b")
    show(counting, "A", 7, 1, BOT_S)
    adlever("ads", "merge", "home", "A", "a")
    adlever("campaigns", "exclude", "home", *BOT_HOUR, "--ad", "a")
    exclusion = {"since": format_s(BOT_S), "until": format_s(BOT_S + HOUR_S), "ads": ["A", "a"]}
    return {"exclusions": [exclusion], "merges": {"A": "a"}, "reset": None}


def test_export_carries_repairs_to_another_store(adlever, counting, make_counting, repaired):
    show(counting, "x", 1, campaign="unlisted")
    adlever("campaigns", "exclude", "unlisted", "--until", "2026-01-01")
    file = exported(adlever)
    assert file["format"] == 2
    assert file["campaigns"]["home"] == {
        "rules": {"policy": "adaptive"},
        "ads": {"a": {}, "b": {}},
        "repairs": repaired,
    }
    other = make_counting()
    Adlever(other.env)("campaigns", "apply", "-", input=json.dumps(file))
    assert other.store.catalog.records() == counting.store.catalog.records()


@pytest.mark.parametrize("top", [{}, {"format": 1}, {"format": 2}])
def test_a_campaign_with_no_repairs_key_leaves_them_alone(adlever, repaired, top):
    apply(adlever, {"ads": {"a": {}}}, **top)
    home = exported(adlever)["campaigns"]["home"]
    assert (home["ads"], home["repairs"]) == ({"a": {}}, repaired)
    assert "merge ended: 'A' into 'a'" in apply(adlever, {"ads": {"A": {}}}, **top).stdout
    assert exported(adlever)["campaigns"]["home"]["repairs"] == repaired | {"merges": {}}


@pytest.mark.usefixtures("repaired")
def test_repairs_that_are_present_are_made_exactly_so(adlever, counting):
    wanted = {"ads": {"a": {}, "b": {}}, "repairs": {"merges": {"A": "b"}}}
    said = apply(adlever, wanted, "--dry-run").stdout
    assert "exclusion ended" in said
    assert "0 -> 7" in said
    assert counting.counts() == {"a": (0, 0), "b": (0, 0)}
    assert json.loads(apply(adlever, wanted, "--json").stdout)["applied"] == ["home"]
    assert counting.counts() == {"a": (0, 0), "b": (7, 1)}


def test_a_reset_that_the_store_never_made_becomes_an_exclusion(
    adlever, counting, make_counting, monkeypatch
):
    adlever("ads", "add", "home", "a")
    adlever("campaigns", "reset", "home")
    text = adlever("campaigns", "export").stdout
    assert "no differences" in adlever("campaigns", "apply", "-", input=text).stdout

    later(monkeypatch, 5)
    recounted = make_counting()
    show(recounted, "a", 9, 9, BOT_S)
    show(recounted, "a", 2, 1)
    other = Adlever(recounted.env)
    assert "exclusion: every ad before" in other("campaigns", "apply", "-", input=text).stdout
    assert recounted.counts() == {"a": (2, 1)}
    for again in (text, other("campaigns", "export").stdout):
        assert "no differences" in other("campaigns", "apply", "-", input=again).stdout
    assert len(other.json("campaigns", "history", "home")["history"]) == 1


def test_a_revived_ad_stands_out_among_many_differences(adlever):
    adlever("ads", "add", "home", "old")
    adlever("ads", "retire", "home", "old")
    stale = {"ads": {str(number): {} for number in range(100)} | {"old": {}}}
    lines = apply(adlever, stale, "--dry-run", format=1).stdout.splitlines()
    assert lines[1] == "! REVIVED ad 'old': retired -> active"
    assert lines[-2] == "! retired ads that this revives: 1"
    (change,) = json.loads(apply(adlever, stale, "--json").stdout)["changes"]
    assert [each["name"] for each in change["differences"] if each["revives"]] == ["old"]


def test_a_retired_ad_that_the_file_leaves_out_is_marked_too(adlever):
    adlever("ads", "add", "home", "paused", "old")
    adlever("ads", "pause", "home", "paused")
    adlever("ads", "retire", "home", "old")
    lines = apply(adlever, {"ads": {"new": {}}}, "--dry-run").stdout.splitlines()
    assert lines[1] == "! REVIVED ad 'old': retired -> unlisted, so requests may name it"
    assert lines[-2] == "! retired ads that this revives: 1"


def excluding(**fields):
    return {"repairs": {"exclusions": [{"since": "2026-01-01", "until": "2026-01-02"} | fields]}}


@pytest.mark.parametrize(
    ("campaign", "words"),
    [
        ({"repars": {}}, "repars"),
        ({"repairs": {"merge": {}}}, "merge"),
        ({"ads": {"a": {"stat": "paused"}}}, "stat"),
        ({"ads": {"a": {"prior": {"alpha": 1, "beta": 1, "gamma": 1}}}}, "gamma"),
        ({"rules": {"prior": {"alpha": 1, "beta": 1, "gamma": 1}}}, "gamma"),
        (excluding(ad="a"), "`ad`"),
        (excluding(ads=[]), "ads"),
        (excluding(ads=["\udcff"]), "home"),
        (excluding(since="7d"), "'7d' is not a date"),
        (excluding(since="2026-01-01T10:00"), "no offset"),
        (excluding(since="2026-01-03"), "backward"),
        ({"repairs": {"exclusions": [{"until": "2026-01-02"}]}}, "since"),
        ({"repairs": {"merges": {"a": "a"}}}, "itself"),
        ({"repairs": {"merges": {"a": "b", "b": "c"}}}, "merged itself"),
        ({"ads": {"a": {}}, "repairs": {"merges": {"a": "b"}}}, "both listed and merged"),
        ({"repairs": {"reset": "yesterday"}}, "yesterday"),
        ({"repairs": {"reset": "8000-01-01"}}, "future"),
        ({"listed": False, "ads": {"a": {}}}, "not listed"),
    ],
)
def test_a_mistake_in_a_file_is_named(adlever, counting, campaign, words):
    assert words in apply(adlever, campaign, code=2).stderr
    assert counting.store.catalog.records() == {}


def test_only_format_2_has_repairs(adlever):
    assert '"format": 2' in apply(adlever, {"repairs": {}}, code=2, format=1).stderr
    assert "newer" in apply(adlever, {}, code=2, format=3).stderr


@pytest.mark.parametrize(
    ("top", "policy"), [({}, "thompson"), ({"format": 1}, "thompson"), ({"format": 2}, "adaptive")]
)
def test_a_file_with_no_policy_means_that_of_its_format_and_export_keeps_it(adlever, top, policy):
    apply(adlever, {"ads": {"a": {}}, "rules": {"floor": 0.1}}, **top)
    assert adlever.json("campaigns", "set", "home")["policy"] == policy
    again = adlever("campaigns", "apply", "-", input=json.dumps(exported(adlever)))
    assert "no differences" in again.stdout


def test_a_new_campaign_is_adaptive_however_it_starts(adlever, counting):
    adlever("ads", "add", "added", "a")
    adlever("campaigns", "set", "set", "--floor", "0.1")
    show(counting, "a", 1, campaign="unlisted")
    for name in ("added", "set", "unlisted"):
        assert adlever.json("stats", name)["rules"]["policy"] == "adaptive"
