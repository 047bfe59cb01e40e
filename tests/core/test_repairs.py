"""Exclusions, merges and resets, through the commands."""

import os
import pty
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from consumer import limits
from consumer.errors import AdleverError
from consumer.ingest.accept import accept
from consumer.ingest.writer import Writer
from consumer.policies.holds import Review, _Watch
from consumer.records import UNDO_RESET_S, UNDOABLE_RESETS
from consumer.settings import Settings
from consumer.store import resets
from consumer.store.count_call import constants
from consumer.store.shard import Shard
from consumer.times import format_s
from producer_sim.stack import environment
from tests.core.conftest import Adlever
from tests.core.counting import click, impression
from tests.core.past import BOT_HOUR, BOT_S, DAY_S, HOUR_S, later, show, span

WHOLE = {"a": (130, 33), "b": (110, 10), "A": (7, 1)}


@pytest.fixture
def home(adlever, counting):
    adlever("ads", "add", "home", "a", "b")
    show(counting, "a", 100, 3, BOT_S - 1)
    show(counting, "a", 30, 30, BOT_S)
    show(counting, "b", 10, 0, BOT_S + HOUR_S - 1)
    show(counting, "A", 7, 1, BOT_S + 60)
    show(counting, "b", 100, 10, BOT_S + HOUR_S)


CHANGES = {
    "excluded": ["campaigns", "exclude", "home", *BOT_HOUR],
    "merged": ["ads", "merge", "home", "A", "a"],
    "reset": ["campaigns", "reset", "home"],
    "deleted": ["campaigns", "delete", "home"],
}


@pytest.mark.parametrize("verb", CHANGES)
@pytest.mark.usefixtures("home")
def test_a_dry_run_shows_what_the_repair_then_does_and_undo_takes_it_back(adlever, counting, verb):
    def counts(figures):
        return {ad: (each["impressions"], each["clicks"]) for ad, each in figures["ads"].items()}

    exported = adlever("campaigns", "export").stdout
    dry = adlever.json(*CHANGES[verb], "--dry-run")
    assert (dry[verb], dry["dry_run"]) == ([], True)
    assert counts(dry["changes"][0]["before"]) == counting.counts() == WHOLE
    assert adlever("campaigns", "export").stdout == exported
    assert adlever.json(*CHANGES[verb])[verb] == ["home"]
    assert counts(dry["changes"][0]["after"]) == counting.counts() != WHOLE
    assert (
        counts(adlever.json("campaigns", "undo", "home", "--dry-run")["changes"][0]["after"])
        == WHOLE
    )
    assert counting.counts() != WHOLE
    adlever("campaigns", "undo", "home")
    assert counting.counts() == WHOLE
    assert adlever("campaigns", "export").stdout == exported


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.usefixtures("home")
def test_an_exclusion_holds_its_span_exactly_however_old_it_grows(adlever, counting, folded):
    if folded:
        counting.fold()
    assert "247 -> 200" in adlever("campaigns", "exclude", "home", *BOT_HOUR).stdout
    assert counting.counts() == {"a": (100, 3), "b": (100, 10), "A": (0, 0)}
    show(counting, "a", 5, 5, BOT_S + 5)
    counting.fold(BOT_S + 100 * DAY_S)
    assert counting.counts() == {"a": (100, 3), "b": (100, 10), "A": (0, 0)}
    assert f"excluded: every ad from {format_s(BOT_S)}" in adlever("stats", "home").stdout


@pytest.mark.usefixtures("home")
def test_an_exclusion_is_widened_to_whole_periods_and_says_so(adlever, counting):
    counting.fold()
    said = adlever("campaigns", "exclude", "home", *span(BOT_S + 600, BOT_S + 900)).stderr
    assert f"from {format_s(BOT_S)} until {format_s(BOT_S + HOUR_S)}" in said
    assert counting.counts()["a"] == (100, 3)


@pytest.mark.usefixtures("home")
def test_an_exclusion_of_one_ad_takes_the_names_merged_into_it_so_far(adlever, counting):
    adlever("ads", "merge", "home", "A", "a")
    adlever("campaigns", "exclude", "home", *BOT_HOUR, "--ad", "a")
    assert counting.counts() == {"a": (100, 3), "b": (110, 10)}
    adlever("ads", "merge", "home", "b", "a")
    assert counting.counts() == {"a": (210, 13)}


@pytest.mark.usefixtures("home")
def test_merges_take_future_events_and_stay_flat(adlever, counting):
    adlever("ads", "merge", "home", "A", "a")
    adlever("ads", "merge", "home", "a", "b")
    show(counting, "A", 3, 1)
    assert counting.counts() == {"b": (250, 45)}
    assert counting.store.catalog.record("home").merges == {"A": "b", "a": "b"}
    assert "merged: 'A' into 'b'" in adlever("stats", "home").stdout
    assert adlever.json("ads", "merge", "home", "a", "b")["changes"] == []
    adlever("campaigns", "undo", "home")
    assert counting.counts() == {"a": (140, 35), "b": (110, 10)}


def test_unlisted_ads_merge_in_an_unlisted_campaign(adlever, counting):
    show(counting, "x", 2)
    show(counting, "y", 3)
    adlever("ads", "merge", "home", "x", "y")
    assert counting.counts() == {"y": (5, 0)}
    assert counting.store.catalog.campaign("home") is None


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("campaigns exclude hoem --since 1h", "no campaign 'hoem'"),
        ("campaigns exclude home", "--since"),
        ("campaigns exclude home --since 1h --ad nope", "no ad 'nope'"),
        ("campaigns exclude home --since 1h --until 2h", "runs backward"),
        ("campaigns exclude home --since 1h --until 60m", "is empty"),
        ("campaigns exclude home --since 2026-01-01T10:00:00", "has no offset"),
        ("campaigns undo hoem", "no campaign 'hoem'"),
        ("campaigns history hoem", "no campaign 'hoem'"),
        ("ads merge hoem a b", "no campaign 'hoem'"),
        ("ads merge home a a", "itself"),
        ("ads merge home nope a", "no ad 'nope'"),
        ("ads merge home a nope", "no ad 'nope'"),
        ("ads merge home a stray", "swap them"),
        ("ads merge home a A", "'A' is merged into 'a'"),
        ("ads merge home A b", "'A' is merged into 'a'"),
        ("ads add home new A", "'A' is merged into 'a'"),
        ("ads pause home A", "'A' is merged into 'a'"),
        ("ads resume home A", "'A' is merged into 'a'"),
        ("ads set home A --prior 1,9", "'A' is merged into 'a'"),
        ("ads set home stray --prior 1,9", "lists no ad 'stray'"),
        ("ads set home a --prior 1", "--prior"),
        ("ads set hoem a", "no campaign 'hoem'"),
    ],
)
@pytest.mark.usefixtures("home")
def test_a_mistake_is_named_and_changes_nothing(adlever, counting, arguments, words):
    show(counting, "stray", 1)
    adlever("ads", "merge", "home", "A", "a")
    before = counting.store.catalog.records()
    assert words in adlever(*arguments.split(), code=2).stderr
    assert counting.store.catalog.records() == before


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
@pytest.mark.usefixtures("home")
def test_exclusions_and_merges_have_limits(adlever, monkeypatch, flags):
    monkeypatch.setattr(limits, "EXCLUSIONS", 1)
    monkeypatch.setattr(limits, "MERGES", 1)
    adlever("campaigns", "exclude", "home", *BOT_HOUR)
    adlever("ads", "merge", "home", "A", "a")
    for line in ("campaigns exclude home --since 1h", "ads merge home b a"):
        assert "over the limit of 1" in adlever(*line.split(), *flags, code=2).stderr


@pytest.mark.usefixtures("home")
def test_a_hold_on_a_merged_name_ends(adlever, counting):
    watch = _Watch(0, time.time(), held=True, confirmed=True)
    counting.store.reviews.update("home", lambda _: Review(0, 0, {"ghost": watch}))
    assert list(counting.store.held_ads()["home"]) == ["ghost"]
    assert "has no counts" in adlever("ads", "merge", "home", "A", "ghost", code=2).stderr
    adlever("ads", "merge", "home", "ghost", "a")
    assert counting.store.held_ads() == {}
    assert "held" not in adlever("stats", "home").stdout


@pytest.mark.parametrize(
    ("answer", "flags", "done"), [("n", [], False), ("y", [], True), ("n", ["--yes"], True)]
)
@pytest.mark.usefixtures("home")
def test_on_a_terminal_it_shows_the_figures_and_asks(counting, answer, flags, done):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    command = [sys.executable, "-m", "consumer", *CHANGES["excluded"], "--json", *flags]
    env = environment(counting.env)
    ran = subprocess.run(command, stdin=terminal, env=env, capture_output=True, text=True)
    os.close(keyboard)
    os.close(terminal)
    assert ("247 -> 200" in ran.stderr, "[y/N]" in ran.stderr) == (not flags, not flags)
    assert (ran.returncode == 0, counting.counts() != WHOLE) == (done, done)
    assert ran.stdout.startswith('{"excluded":["home"]') == done


def test_undoing_a_reset_adds_the_old_counts_to_those_since(adlever, counting):
    early = show(counting, "a", 10, 2)
    adlever("campaigns", "reset", "home")
    counting.clicks([click(early[-1], int(time.time() * 1000))])
    show(counting, "a", 5, 1)
    assert counting.counts() == {"a": (5, 1)}
    adlever("campaigns", "undo", "home")
    assert counting.counts() == {"a": (15, 4)}


def test_a_reset_makes_room_after_a_flood(make_counting, monkeypatch):
    monkeypatch.setattr(limits, "TALLIES", 20)
    counting = make_counting()
    counting.impressions([impression(f"j{i}", f"junk {i}") for i in range(30)])
    show(counting, "real", 1)
    assert "real" not in counting.counts()
    Adlever(counting.env)("campaigns", "reset", "home")
    show(counting, "real", 1)
    assert counting.counts() == {"real": (1, 0)}


def test_a_reset_that_is_killed_between_shards_changes_no_count(make_counting, monkeypatch):
    counting = make_counting(shards="3")
    ids, close = show(counting, "a", 60, 6), Shard.close

    def close_only_the_first(shard, *arguments):
        if shard.keys != counting.shards[0].keys:
            raise KeyboardInterrupt
        return close(shard, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Shard, "close", close_only_the_first)
        resets.reset(counting.store, "home")
    assert counting.shards[0].closed_tallies() == 1
    resets.purge(counting.store, crowded=True)
    counting.clicks([click(id, int(time.time() * 1000)) for id in ids])
    assert counting.counts() == {"a": (60, 60)}
    resets.reset(counting.store, "home")
    assert counting.counts() == {}


def test_a_reset_holds_if_a_rebuild_switches_before_it_is_on_record(counting, monkeypatch):
    store, layout = counting.store, counting.store.layout()
    show(counting, "a", 5)
    (old,), (new,) = counting.shards, store.shards(rebuilt := replace(layout, generation=2))
    new.place({}, old.positions())
    counting.writer.close()
    counting.writer = Writer(store, [new], constants(counting.settings))
    counting.resume()
    show(counting, "a", 5)
    monkeypatch.setattr(store, "forget_reviews", lambda _: store.replace_layout(layout, rebuilt))
    resets.reset(store, "home")
    assert counting.counts() == {}


def test_new_settings_are_not_reported_as_accepted_if_a_rebuild_switches_first(counting):
    store, layout = counting.store, counting.store.layout()
    rebuilt = replace(layout, generation=2)
    topics = SimpleNamespace(offset_ranges=lambda: store.replace_layout(layout, rebuilt))
    with pytest.raises(AdleverError, match="changed meanwhile"):
        accept(Settings.load(counting.env, window="3h"), store, topics, new_settings=True)
    assert store.layout() == rebuilt


def test_a_purge_keeps_what_can_be_undone(adlever, counting, monkeypatch):
    show(counting, "a", 1)
    adlever("campaigns", "reset", "home")
    later(monkeypatch, DAY_S)
    show(counting, "a", 10)
    adlever("campaigns", "reset", "home")
    show(counting, "a", 100)
    later(monkeypatch, UNDO_RESET_S - 60)
    resets.purge(counting.store, crowded=False)
    assert counting.shards[0].closed_tallies() == 1
    adlever("campaigns", "undo", "home")
    resets.purge(counting.store, crowded=True)
    assert counting.counts() == {"a": (110, 0)}
    assert "over a week old" in adlever("campaigns", "undo", "home", code=2).stderr
    assert len(adlever.json("campaigns", "history", "home")["history"]) == 3


def test_a_crowded_store_gives_up_its_oldest_reset_and_undo_says_so(adlever, counting):
    for campaign in ("old", "new"):
        adlever("ads", "add", campaign, "a")
        show(counting, "a", 5, campaign=campaign)
        adlever("campaigns", "reset", campaign)
    resets.purge(counting.store, crowded=True)
    assert "to make room" in adlever("campaigns", "undo", "old", code=2).stderr
    adlever("campaigns", "undo", "new")
    assert (counting.counts("old"), counting.counts("new")) == ({"a": (0, 0)}, {"a": (5, 0)})


def test_a_week_after_a_delete_a_purge_has_freed_everything(
    adlever, counting, redis_server, monkeypatch
):
    def kinds_of_key():
        keys = redis_server.client().keys(f"{counting.settings.namespace}:*")
        return {key.decode().split("}:")[1].lstrip("1:").split(":")[0] for key in keys}

    adlever("ads", "add", "home", "a")
    adlever("ads", "add", "never shown", "a")
    counting.impressions([impression(f"j{i}", f"junk {i}") for i in range(600)])
    counting.fold()
    for campaign in ("home", "never shown"):
        adlever("campaigns", "delete", campaign)
    resets.purge(counting.store, crowded=False)
    assert {"history", "book", "names", "closed"} <= kinds_of_key()
    later(monkeypatch, UNDO_RESET_S + 1)
    resets.purge(counting.store, crowded=False)
    assert kinds_of_key() == {"meta", "records", "state", "positions", "join"}
    assert "over a week old" in adlever("campaigns", "undo", "home", code=2).stderr


def test_resets_without_end_keep_a_record_small(adlever, counting):
    adlever("ads", "add", "home", "a")
    for _ in range(UNDOABLE_RESETS + 5):
        resets.reset(counting.store, "home")
    assert len(counting.store.catalog.record("home").resets) == UNDOABLE_RESETS + 1
    for _ in range(UNDOABLE_RESETS):
        adlever("campaigns", "undo", "home")
    assert "more resets followed" in adlever("campaigns", "undo", "home", code=2).stderr
