"""A store that was saved in format 1 opens whole. Never remake its file of hex."""

import itertools
import time
from contextlib import closing, contextmanager
from unittest.mock import patch

import msgspec
import pytest
from msgspec.structs import replace

from consumer.campaigns import Ad, Campaign, Prior, Rules
from consumer.errors import HaltError
from consumer.ingest import migration, warmup
from consumer.partitions import Position
from consumer.records import Reset
from consumer.settings import Settings
from consumer.store import Store, format_1
from consumer.store.layout import FORMAT
from consumer.store.scripts import Script
from consumer.views.lift import Side, proof_of
from consumer.views.reader import Reader
from producer_sim.stack import RedisServer
from tests.core.conftest import Adlever
from tests.core.counting import HOUR, T0, Counting, click, impression
from tests.core.format_1 import drop_spares, load_saved, migrate
from tests.servers.cluster import redis_cluster
from tests.servers.names import fresh_names

BEFORE = {"b": (6, 2), "広告": (4, 0), "a": (4, 1)}
AFTER = {"b": (7, 6), "広告": (4, 3), "a": (4, 4)}
HALF_LIFE_S = 1000 * 7 * 86_400


class KilledError(Exception):
    pass


@pytest.fixture(autouse=True)
def _in_small_quick_steps(monkeypatch):
    monkeypatch.setattr(warmup, "_ROLL_CALL_S", 0)
    monkeypatch.setattr(format_1, "_BUCKETS_A_STEP", 2)


@contextmanager
def saved_on(server):
    env = server.settings | {"ADLEVER_NAMESPACE": fresh_names()["ADLEVER_NAMESPACE"]}
    store = Store(Settings.load(env))
    with closing(store.server):
        load_saved(store)
        yield store


@pytest.fixture
def saved(redis_server):
    with saved_on(redis_server) as store:
        yield store


@contextmanager
def before_script(number, act):
    """Every write of a migration is a script. Yields a list that is filled once `act` has run."""
    run, calls, acted = Script.run, itertools.count(), []

    def interrupted(*arguments):
        if next(calls) == number:
            acted.append(True)
            act()
        return run(*arguments)

    with patch.object(Script, "run", interrupted):
        yield acted


def assert_whole(store):
    ads = {"b": Ad(), "広告": Ad("paused", Prior(3, 7)), "a": Ad("retired")}
    assert store.catalog.campaigns() == {
        "fading": Campaign(Rules(half_life="1000w"), simulation="note"),
        "home": Campaign(Rules("adaptive", Prior(2, 98), None, 0.01, 0.5, 0.05), ads),
    }
    home = Reader(store).counts("home")
    assert list(home.by_ad().items()) == list(BEFORE.items())
    proof = proof_of(home).latest
    assert (proof.held_out, proof.served) == (Side(1, 0), Side(1, 1))
    assert store.positions()["ad-clicks", 1] == Position(4, T0 // 1000, "")
    left = 2 ** ((T0 / 1000 - time.time()) / HALF_LIFE_S)
    assert Reader(store).counts("fading").evidence()[0] == pytest.approx([left])


def count_on(server, store):
    states = [shard.state() for shard in store.shards()]
    assert [(each.entries, each.waiting) for each in states] == [(7, 0), (10, 1)]
    with Counting(server, store.namespace, shards="2") as counting:
        counting.impressions([*(impression(i) for i in range(12)), impression("waits", "b")])
        clicks = [*(click(i, T0 + HOUR) for i in range(11)), click(11, T0 + HOUR + 1), click("r")]
        counting.clicks(clicks)
        assert counting.counts() == AFTER
        assert counting.counts("was reset") == {}
        counting.fold()
        assert counting.counts() == AFTER


def keys_of(server, store, generation):
    """Returns what a generation's keys hold."""
    with server.client() as redis:
        keys = redis.keys(f"{store.namespace}:{{*/*}}:*")
        numbers = {key: key.split(b"}:")[1].split(b":")[0] for key in keys}
        own = [key for key, n in numbers.items() if (int(n) if n.isdigit() else 0) == generation]
        return {key: redis.hgetall(key) for key in own}


def test_it_is_read_and_edited_in_place_and_keeps_its_format(saved, redis_server):
    adlever = Adlever(redis_server.settings | {"ADLEVER_NAMESPACE": saved.namespace})
    assert_whole(saved)
    adlever("stats", "home")
    adlever("campaigns", "list")
    adlever("ads", "add", "new", "x")
    assert saved.meta("format") == b"1"
    assert not keys_of(redis_server, saved, 1)


def test_campaigns_counts_and_positions_are_all_there_after_the_migration(saved):
    migrate(saved)
    assert (saved.layout().generation, int(saved.meta("format"))) == (1, FORMAT)
    assert_whole(saved)
    assert saved.counted_campaigns() == {"home", "fading"}
    assert saved.catalog.record("home").priors_since_s.keys() == {"広告"}
    assert saved.catalog.history("home") == saved.catalog.history("fading") == {}
    undated = msgspec.json.decode(saved.meta("undated"), type=Reset)
    counted = [(own["ad-impressions:0"], own["ad-clicks:1"]) for own in undated.offsets]
    assert counted == [(16, 4), (16, 4)]


def test_the_join_goes_on_where_it_stopped(saved, redis_server):
    migrate(saved)
    count_on(redis_server, saved)
    with Counting(redis_server, saved.namespace, shards="2") as counting:
        counting.idle_until(T0 + 2 * HOUR)
        assert counting.writer.entries == 0


def test_a_lost_store_is_still_known_to_be_lost(saved):
    saved.shards()[1].note("lost_s", 77)
    migrate(saved)
    assert [shard.state().lost_s for shard in saved.shards()] == [0, 77]


def test_the_old_keys_go_later_and_leave_nothing(saved, redis_server):
    reader = Reader(saved)
    assert reader.counts("home").by_ad() == BEFORE
    migrate(saved)
    drop_spares(saved, after_s=10)
    assert any(key.endswith(b":tallies") for key in keys_of(redis_server, saved, 0))
    drop_spares(saved, after_s=100)
    assert not keys_of(redis_server, saved, 0)
    assert reader.counts("home").by_ad() == BEFORE


def test_a_read_that_the_whole_migration_overtakes_is_made_again(saved):
    reader, totals_of = Reader(saved), format_1.totals_of

    def overtaken(*arguments):
        with patch.object(format_1, "totals_of", totals_of):
            migrate(saved)
        drop_spares(saved, after_s=100)
        return totals_of(*arguments)

    with patch.object(format_1, "totals_of", overtaken):
        assert reader.counts("home").by_ad() == BEFORE


@pytest.mark.slow
def test_a_kill_before_any_write_loses_nothing(redis_server):
    def kill():
        raise KilledError

    for number in itertools.count():
        with saved_on(redis_server) as store:
            try:
                with before_script(number, kill):
                    migrate(store)
                break
            except KilledError:
                assert_whole(store)
            drop_spares(store, after_s=100)
            migrate(store)
            drop_spares(store, after_s=100)
            assert not keys_of(redis_server, store, 0)
            assert_whole(store)
            count_on(redis_server, store)
    assert number > 15


@pytest.mark.slow
@pytest.mark.parametrize("after_s", [0, 100], ids=["old keys there", "old keys gone"])
def test_a_worker_that_wakes_late_before_any_write_changes_nothing(redis_server, after_s):
    def state(store):
        return keys_of(redis_server, store, 1), store.catalog.records(), store.meta("undated")

    for number in itertools.count():
        with saved_on(redis_server) as store:
            seen = []

            def overtake(store=store, seen=seen):
                migrate(store)
                drop_spares(store, after_s)
                count_on(redis_server, store)
                seen.append(state(store))

            with before_script(number, overtake) as acted:
                migrate(store)
            if not acted:
                break
            assert [state(store)] == seen
            drop_spares(store, after_s=100)
            assert not keys_of(redis_server, store, 0)
    assert number > 15


def test_workers_that_take_turns_migrate_once(saved, redis_server):
    list(itertools.zip_longest(*(migration.steps(saved, saved.layout()) for _ in range(3))))
    assert_whole(saved)
    count_on(redis_server, saved)


def test_a_worker_that_wakes_after_a_rebuild_leaves_no_keys(saved, redis_server):
    late = migration.steps(saved, saved.layout())
    next(step for step in late if "totals" in step)
    migrate(saved)
    migrated = saved.layout()
    saved.replace_layout(migrated, replace(migrated, generation=2))
    for shard in saved.shards(migrated):
        shard.drop()
    list(late)
    drop_spares(saved, after_s=100)
    assert saved.layout().generation == 2
    assert not keys_of(redis_server, saved, 1)


def test_a_catalog_that_goes_back_in_time_doubles_nothing(saved, redis_server):
    with redis_server.client() as redis:
        meta = redis.hgetall(key := f"{saved.namespace}:{{catalog}}:meta")
        migrate(saved)
        undated = saved.meta("undated")
        count_on(redis_server, saved)
        redis.delete(key)
        redis.hset(key, mapping=meta)
    migrate(saved)
    assert (Reader(saved).counts("home").by_ad(), saved.meta("undated")) == (AFTER, undated)


def test_a_full_redis_is_migrated(tmp_path):
    with RedisServer(tmp_path) as server, saved_on(server) as store, server.client() as redis:
        redis.config_set("maxmemory", 1)
        migrate(store)
        drop_spares(store, after_s=100)
        assert not keys_of(server, store, 0)
        assert_whole(store)
        redis.config_set("maxmemory", 0)
        count_on(server, store)


@pytest.mark.slow
def test_a_cluster_is_migrated(tmp_path):
    with redis_cluster(tmp_path) as nodes, saved_on(nodes[0]) as store:
        assert sum(bool(keys_of(node, store, 0)) for node in nodes) == 2
        migrate(store)
        drop_spares(store, after_s=100)
        assert not any(keys_of(node, store, 0) for node in nodes)
        assert_whole(store)
        count_on(nodes[0], store)


def test_a_newer_format_is_neither_read_nor_written(saved, redis_server):
    adlever = Adlever(redis_server.settings | {"ADLEVER_NAMESPACE": saved.namespace})
    saved.swap_meta("format", b"1", b"%d" % (FORMAT + 1))
    for command in (["stats", "home"], ["ads", "add", "home", "c"]):
        assert f"format {FORMAT + 1}" in adlever(*command, code=1).stderr
    with pytest.raises(HaltError, match="upgrade"):
        saved.layout()


@pytest.mark.parametrize("listed", [True, False])
def test_a_stored_campaign_keeps_thompson_even_if_it_is_listed_later(saved, redis_server, listed):
    if not listed:
        redis_server.client().hdel(f"{saved.namespace}:{{catalog}}:campaigns", "fading")
    migrate(saved)
    adlever = Adlever(redis_server.settings | {"ADLEVER_NAMESPACE": saved.namespace})
    assert adlever.json("stats", "fading")["rules"]["policy"] == "thompson"
    adlever("ads", "add", "fading", "x")
    assert adlever.json("stats", "fading")["rules"]["policy"] == "thompson"
