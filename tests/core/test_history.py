"""A campaign's history, and undo."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from consumer import limits
from consumer.campaigns import Ad, Campaign, Prior, Rules
from consumer.changes import Change, change_between, undone
from consumer.cli import history as history_command
from consumer.records import UNDO_RESET_S, Exclusion, Record
from consumer.repairs import with_exclusions
from consumer.store import resets
from consumer.times import parse_s
from tests.core.past import later, show

STEPS = [
    "ads add home a b c",
    "campaigns set home --policy ucb --prior 2,98",
    "ads set home b --prior 5,95",
    "ads retire home a",
    "campaigns exclude home --since 2h --until 1h",
    "ads merge home b c",
    "campaigns reset home",
    "campaigns delete home",
]


def history(adlever):
    return adlever.json("campaigns", "history", "home")["history"]


def history_key(counting, redis):
    (key,) = redis.keys(f"{counting.settings.namespace}:*:history:*")
    return key


def test_every_change_is_listed_and_undo_walks_back_through_them_all(adlever, counting):
    states = []
    for step in STEPS:
        states.append(adlever("campaigns", "export").stdout)
        adlever(*step.split())
    listed = history(adlever)
    assert [each["action"] for each in listed] == [" ".join(s.split()[:2]) for s in STEPS]
    assert all(abs(parse_s(each["time"]) - time.time()) < 300 for each in listed)
    for state in reversed(states):
        adlever("campaigns", "undo", "home")
        assert adlever("campaigns", "export").stdout == state
    assert counting.store.catalog.record("home") == Record()
    assert "nothing to undo" in adlever("campaigns", "undo", "home", code=2).stderr
    listed = history(adlever)
    assert [each["undoes"] for each in listed[8:]] == [8, 7, 6, 5, 4, 3, 2, 1]
    assert listed[0]["undone_by"] == 16
    text = adlever("campaigns", "history", "home").stdout
    for words in ("policy: adaptive -> ucb", "ads merge (undone)", "campaigns undo of #8"):
        assert words in text


def test_undo_skips_what_is_undone_already(adlever, counting):
    for step in ("ads add home a", "ads add home b", "campaigns undo home", "ads add home c"):
        adlever(*step.split())
    adlever("campaigns", "undo", "home")
    assert list(counting.counts()) == ["a"]
    adlever("campaigns", "undo", "home")
    assert counting.store.catalog.campaign("home") is None


def test_undo_takes_back_only_what_it_showed(adlever, counting, monkeypatch):
    def edit_meanwhile(*_):
        counting.store.catalog.edit("home", lambda campaign: campaign.with_ads(["late"]))
        return True

    adlever("ads", "add", "home", "a")
    monkeypatch.setattr(history_command, "approved", edit_meanwhile)
    assert "changed meanwhile" in adlever("campaigns", "undo", "home", code=2).stderr
    assert list(counting.counts()) == ["a", "late"]


def test_undoing_a_holdout_begins_a_new_stretch(adlever, counting, monkeypatch):
    for step in ("campaigns set home --holdout 0.1", "campaigns set home --holdout 0.2"):
        adlever(*step.split())
        later(monkeypatch, 10)
    adlever("campaigns", "undo", "home")
    stretches = counting.store.catalog.record("home").stretches
    assert [each.holdout_per_mille for each in stretches] == [100, 200, 100]


def test_only_decisions_are_listed(adlever, counting, monkeypatch):
    catalog = counting.store.catalog
    adlever("ads", "add", "home", "a")
    adlever("ads", "add", "home", "a")
    catalog.edit("home", lambda campaign: replace(campaign, simulation="matrix"))
    catalog.edit("home", lambda campaign: campaign.with_fields(["a"], prior=Prior(3, 4)))
    show(counting, "a", 1)
    for _ in range(2):
        adlever("campaigns", "reset", "home")
    later(monkeypatch, UNDO_RESET_S + 1)
    resets.purge(counting.store, crowded=False)
    assert [each.final for each in catalog.record("home").resets] == [True]
    actions = [each["action"] for each in history(adlever)]
    assert actions == ["ads add", "edit", "campaigns reset", "campaigns reset"]


def test_edits_at_the_same_time_have_an_entry_each(counting):
    def add(ad):
        counting.store.catalog.edit("home", lambda stored: (stored or Campaign()).with_ads([ad]))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, map(str, range(40))))
    entries = counting.store.catalog.history("home").values()
    assert [list(each.change.ads) for each in entries] == [[ad] for ad in counting.counts()]


def test_a_history_is_bounded_in_number(adlever, counting, monkeypatch):
    monkeypatch.setattr(limits, "HISTORY_ENTRIES", 3)
    for ad in "abcde":
        adlever("ads", "add", "home", ad)
    assert [each["number"] for each in history(adlever)] == [3, 4, 5]
    assert "up to #2" in adlever("campaigns", "history", "home").stdout
    for _ in range(2):
        adlever("campaigns", "undo", "home")
    assert "no longer kept" in adlever("campaigns", "undo", "home", code=2).stderr
    assert list(counting.counts()) == ["a", "b", "c"]


def test_a_history_is_bounded_in_bytes_and_holds_only_what_changed(
    adlever, counting, redis_server, monkeypatch
):
    monkeypatch.setattr(limits, "HISTORY_BYTES", 2000)
    redis = redis_server.client()
    adlever("ads", "add", "home", *(f"ad {number}" for number in range(1000)))
    assert len(history(adlever)) == 1
    for number in range(40):
        adlever("ads", "pause", "home", f"ad {number}")
    stored = redis.hgetall(history_key(counting, redis))
    sizes = [len(entry) for field, entry in stored.items() if field.isdigit()]
    assert max(sizes) < 150
    assert 2000 - 150 < sum(sizes) == int(stored[b"bytes"]) <= 2000


def test_stored_fields_of_a_later_version_are_tolerated(adlever, counting, redis_server):
    redis, key = redis_server.client(), f"{counting.settings.namespace}:{{catalog}}:campaigns"
    prior = {"alpha": 1, "beta": 9, "new": 1}
    stored = json.dumps({"new": 1, "rules": {"new": 1}, "ads": {"a": {"new": 1, "prior": prior}}})
    redis.hset(key, "home", stored)
    assert adlever.json("stats", "home")["ads"][0]["prior"] == {"alpha": 1, "beta": 9}
    adlever("campaigns", "reset", "home")
    assert redis.hget(key, "home").decode() == stored


priors = st.none() | st.builds(Prior, st.just(1.0), st.sampled_from([1.0, 9.0]))
campaigns = st.builds(
    Campaign,
    st.builds(Rules, st.sampled_from(["ucb", "thompson"]), priors, st.sampled_from([None, "1d"])),
    st.dictionaries(
        st.sampled_from("abcdefg"), st.builds(Ad, st.sampled_from(["active", "retired"]), priors)
    ),
)
records = st.builds(
    with_exclusions,
    st.builds(
        Record,
        st.none() | campaigns,
        merges=st.dictionaries(st.sampled_from("xyz"), st.sampled_from("ab")),
    ),
    st.lists(st.builds(Exclusion, st.none() | st.integers(0, 2), st.integers(3, 4))),
)


@pytest.mark.quick
@given(records, records)
def test_a_stored_change_leads_back_to_the_record_with_its_ads_in_order(before, after):
    change = msgspec.json.decode(msgspec.json.encode(change_between(before, after)), type=Change)
    restored = undone(after, change, 0)
    assert restored == before
    assert list(restored.campaign.ads) == list(before.campaign.ads)
