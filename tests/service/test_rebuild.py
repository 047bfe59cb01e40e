"""`adlever store rebuild`, on real Kafka with a worker running."""

import json
import subprocess
import sys
import threading
import time
from collections import Counter

import confluent_kafka
import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient
from msgspec.structs import replace

from consumer.errors import AdleverError
from consumer.kafka.topics import Topics
from consumer.ledger import periods
from consumer.ledger.names import ad_and_group, values_in
from consumer.rebuild import rebuilding
from consumer.records import Exclusion
from consumer.settings import Settings
from consumer.store import Store, resets, spares
from consumer.views.reader import Reader
from tests.core.conftest import Adlever
from tests.faults.waiting import eventually
from tests.service.conftest import with_campaign

pytestmark = pytest.mark.apache_kafka
DAY_S = 86_400


class Site:
    def __init__(self, env, start_worker):
        self.env = with_campaign(env)
        self.adlever = Adlever(self.env)
        self.adlever("init", "--partitions", "2")
        self.settings = Settings.load(self.env)
        self.store = Store(self.settings)
        self.producer = confluent_kafka.Producer({"bootstrap.servers": self.settings.kafka})
        self.admin = AdminClient({"bootstrap.servers": self.settings.kafka})
        self.worker = start_worker(self.env, "ingest")
        self.sent = 0

    def send(self, topic, events):
        for number, event in enumerate(events):
            self.producer.produce(topic, json.dumps(event), partition=number % 2)
        assert self.producer.flush(30) == 0

    def show(self, ad, count, clicks=0, ago_s=0, campaign="home", **more):
        """Return the events' ids and times, which are also their clicks."""
        first, self.sent = self.sent, self.sent + count
        ts = int((time.time() - ago_s) * 1000)
        events = [{"id": f"id{n}", "ts": ts} for n in range(first, self.sent)]
        shown = [each | {"campaign": campaign, "ad": ad} | more for each in events]
        self.send(self.settings.impressions_topic, shown)
        self.click(events[:clicks])
        return events

    def click(self, events):
        self.send(self.settings.clicks_topic, events)

    def ends(self):
        with Topics(self.settings) as topics:
            return {at: offsets.end for at, offsets in topics.offset_ranges().items()}

    def settle(self):
        ends = self.ends()
        eventually(
            "counting", lambda: {p: at.offset for p, at in self.store.positions().items()} == ends
        )

    def expire(self, ends):
        wanted = [TopicPartition(*at, end) for at, end in ends.items()]
        for deletion in self.admin.delete_records(wanted).values():
            deletion.result()

    def counts(self, campaign="home"):
        self.settle()
        return {ad: n for ad, n in Reader(self.store).counts(campaign).by_ad().items() if any(n)}

    def by_day(self):
        self.settle()
        names, rows, _ = Reader(self.store).history("home", self.store.catalog.record("home"))
        days = Counter()
        for tally, start_s, _, shown, clicked in zip(*(c.tolist() for c in rows), strict=True):
            days[ad_and_group(names[tally])[0], start_s // DAY_S, "impressions"] += shown
            days[ad_and_group(names[tally])[0], start_s // DAY_S, "clicks"] += clicked
        return +days

    def rebuild(self, *flags, code=0, **env):
        self.settle()
        result = Adlever(self.env | env)("store", "rebuild", "--yes", "--json", *flags, code=code)
        return json.loads(result.stdout) | {"error": result.stderr}

    def generations(self, redis_server):
        keys = redis_server.client().keys(f"{self.settings.namespace}:{{[0-9]*")
        return {int(key.split(b":")[2]) for key in keys}


@pytest.fixture
def site(env, start_worker):
    return Site(env, start_worker)


@pytest.mark.parametrize("client", ["kafka-python", "librdkafka"])
def test_periods_past_retention_keep_their_counts(site, client):
    site.show("red", 2000, 200, ago_s=3 * DAY_S)
    site.show("green", 500, 5, ago_s=2 * DAY_S)
    site.settle()
    lost = site.ends()
    site.show("green", 1000, 50, ago_s=2 * DAY_S)
    site.show("red", 300, 3)
    before = site.by_day()
    site.expire(lost)
    for _ in range(2):
        assert site.rebuild(ADLEVER_KAFKA_CLIENT=client)["kept_until"]
        assert site.by_day() == before
    site.show("red", 1)
    assert site.counts() == {"red": (2301, 203), "green": (1500, 55)}


def test_periods_that_kafka_wholly_holds_are_counted_anew(env, start_worker):
    site = Site(env | {"ADLEVER_WINDOW": "1s"}, start_worker)
    site.show("red", 100, 10, creative="blue")
    site.settle()
    lost = site.ends()
    site.show("red", 10, 2, creative="blue")
    time.sleep(3)
    site.show("red", 40, 4, creative="blue")
    site.settle()
    site.expire(lost)
    site.rebuild("--allow-lower", ADLEVER_FIELDS="ad=creative")
    assert site.counts() == {"red": (110, 12), "blue": (40, 4)}


def test_resets_and_repairs_are_honoured_and_can_still_be_undone(site):
    earlier = site.show("red", 300, 30)
    site.show("red", 70, 7, campaign="gone")
    site.settle()
    resets.reset(site.store, "home")
    resets.reset(site.store, "gone", unlist=True)
    site.show("red", 100, 10, ago_s=9 * DAY_S)
    site.show("typo", 20, 2, ago_s=9 * DAY_S)
    site.show("red", 5000, ago_s=5 * DAY_S)
    now_s = int(time.time())
    span = periods.widened(now_s - 5 * DAY_S - 60, now_s - 5 * DAY_S + 60, now_s)
    repairs = {"exclusions": (Exclusion(*span),), "merges": {"typo": "red"}}
    site.store.catalog.change("home", lambda record: replace(record, **repairs))
    site.rebuild()
    assert site.counts() == {"red": (120, 12)}
    assert site.store.counted_campaigns() == {"home"}

    site.click(earlier[25:35])
    site.send(site.settings.impressions_topic, [earlier[0] | {"campaign": "home", "ad": "red"}])
    assert site.counts() == {"red": (120, 12)}
    site.store.catalog.change("home", lambda record: replace(record, resets=()))
    assert site.counts() == {"red": (420, 47)}
    site.rebuild()
    assert site.counts() == {"red": (420, 47)}


def test_features_may_change_across_resets_rebuilds_and_numbers_of_shards(site, start_worker):
    def list_features(features):
        site.adlever("campaigns", "set", "home", "--features", features)
        time.sleep(0.5)

    def cells():
        site.settle()
        sums, found = Reader(site.store).counts("home").sums, {}
        for name, both in zip(sums.names, sums.counts.T, strict=True):
            values = "/".join(values_in(name).values())
            found[values] = found.get(values, 0) + both
        return {values: tuple(both) for values, both in found.items() if both.any()}

    french, german = ({"device": "tv", "lang": lang} for lang in ("fr", "de"))
    list_features("device")
    earlier = site.show("red", 30, 3, context=french)
    site.settle()
    resets.reset(site.store, "home")
    site.show("red", 20, 2, context=french)
    site.show("red", 10, 1, context=german)
    assert cells() == {"tv": (30, 3)}

    list_features("device,lang")
    site.worker.stop()
    (change,) = site.rebuild("--shards", "3", "--new-settings")["campaigns"]
    assert (change["before"], change["lowered"]) == (change["after"], {})
    site.env["ADLEVER_SHARDS"] = "3"
    start_worker(site.env, "ingest")
    site.click(earlier[:5])
    assert cells() == {"tv/fr": (20, 2), "tv/de": (10, 1)}
    site.store.catalog.change("home", lambda record: replace(record, resets=()))
    assert site.counts() == {"red": (60, 8)}
    assert cells()["tv"][0] == 30

    list_features("lang")
    site.rebuild()
    assert cells() == {"fr": (50, 7), "de": (10, 1)}


def test_periods_past_retention_keep_their_contexts(site):
    site.adlever("campaigns", "set", "home", "--features", "device")
    site.show("red", 200, 20, ago_s=3 * DAY_S, context={"device": "tv"})
    site.settle()
    lost = site.ends()
    site.show("red", 30, 3, context={"device": "phone"})
    site.settle()
    site.expire(lost)
    site.rebuild()
    values = site.adlever.json("stats", "home", "--by", "device")["values"]
    found = {each["value"]: (each["impressions"], each["clicks"]) for each in values}
    assert found == {"tv": (200, 20), "phone": (30, 3)}


def test_a_replay_that_was_run_twice_counts_once(site, tmp_path):
    log = tmp_path / "may.csv"
    rows = (f"2025-05-0{1 + n % 9}T10:00:00Z,ad{n % 2},{int(n % 10 == 0)}" for n in range(500))
    log.write_text("\n".join(["timestamp,ad,click", *rows]))
    for _ in range(2):
        subprocess.run(
            [sys.executable, "-m", "producer_sim", "replay", log], env=site.env, check=True
        )
    (change,) = site.rebuild()["campaigns"]
    assert change["before"] == change["after"] == {"impressions": 500, "clicks": 50}
    assert site.counts("replay-may") == {"ad0": (250, 50), "ad1": (250, 0)}


def test_it_previews_and_stops_where_it_would_lower_a_count(site, redis_server):
    site.show("red", 100, 10, creative="blue")
    site.show("green", 30, 3)
    before, other = site.counts(), {"ADLEVER_FIELDS": "ad=creative"}
    stopped = site.rebuild(code=2, **other)
    assert "2 ad(s) would lose 130 impressions and 13 clicks" in stopped["error"]
    assert stopped["campaigns"][0]["lowered"]["green"] == {"impressions": 30, "clicks": 3}
    assert (stopped["rebuilding"], stopped["refused"]) == (False, 30)
    shown = Adlever(site.env | other)("store", "rebuild", "--dry-run", "--allow-lower").stdout
    assert shown.splitlines()[1].split() == ["home", "130", "100", "13", "10"]
    Adlever(site.env | other)("store", "rebuild", "--allow-lower", input="n\n", code=1)
    assert (site.counts(), site.generations(redis_server)) == (before, {1})
    site.rebuild("--allow-lower", **other)
    assert site.counts() == {"blue": (100, 10)}


def test_changing_the_shards_keeps_every_count(site, start_worker, redis_server):
    site.show("red", 900, 90, ago_s=40 * DAY_S)
    site.settle()
    site.expire(site.ends())
    for shards in ("3", "2"):
        site.show("blue", 50, 5, campaign="other")
        site.settle()
        resets.reset(site.store, "other")
        unclicked, before = site.show("green", 200), site.by_day()
        site.rebuild("--new-settings", ADLEVER_SHARDS=shards)
        assert site.by_day() == before
        site.worker.stop()
        site.env["ADLEVER_SHARDS"] = shards
        site.worker = start_worker(site.env, "ingest")
        site.click(unclicked[:20])
    assert (site.counts(), site.counts("other")) == ({"red": (900, 90), "green": (400, 40)}, {})
    assert site.generations(redis_server) == {site.store.layout().generation}


def test_counts_stay_exact_under_traffic(site):
    stop, rounds = threading.Event(), 0

    def traffic():
        nonlocal rounds
        while not stop.wait(0.005):
            site.show("red", 20, 2, ago_s=rounds % 5 * DAY_S)
            rounds += 1

    site.show("red", 20, 2, ago_s=2 * DAY_S)
    site.settle()
    site.expire(site.ends())
    (thread := threading.Thread(target=traffic)).start()
    try:
        for _ in range(3):
            time.sleep(1)
            site.adlever("store", "rebuild", "--yes")
    finally:
        stop.set()
        thread.join()
    assert site.counts() == {"red": (20 * (rounds + 1), 2 * (rounds + 1))}


def test_a_reset_meanwhile_stops_it_and_a_killed_one_leaves_nothing(site, redis_server):
    site.show("red", 100, 10)
    site.settle()
    with Topics(site.settings) as topics:
        abandoned = rebuilding(site.settings, site.store, topics, new_settings=False)
        job = abandoned.__enter__()
        job.count(lambda *_: None)
        resets.reset(site.store, "home")
        with pytest.raises(AdleverError, match="was reset"):
            job.switch()
        assert (site.counts(), len(site.generations(redis_server))) == ({}, 2)
        spares.renew(site.store, job._new, 0)
        eventually("the worker to clear up", lambda: site.generations(redis_server) == {1})
        with pytest.raises(AdleverError, match="took so long"):
            job.switch()


def test_a_reset_just_before_the_switch_holds(site, monkeypatch):
    site.show("red", 100, 10)
    site.settle()
    switch = site.store.replace_layout

    def reset_first(*layouts):
        resets.reset(site.store, "home")
        return switch(*layouts)

    monkeypatch.setattr(site.store, "replace_layout", reset_first)
    with (
        Topics(site.settings) as topics,
        rebuilding(site.settings, site.store, topics, new_settings=False) as job,
    ):
        job.count(lambda *_: None)
        job.switch()
    assert site.counts() == {}


def test_after_a_move_to_a_topic_of_copies_nothing_counts_twice_and_a_reset_holds(site):
    def copies(ad, events):
        return [each | {"campaign": "home", "ad": ad} for each in events]

    earlier = site.show("red", 50, ago_s=DAY_S)
    site.settle()
    resets.reset(site.store, "home")
    later = site.show("green", 30)
    site.settle()
    topic = site.settings.impressions_topic
    site.admin.delete_topics([topic])[topic].result()
    eventually("a new topic", lambda: site.adlever.json("init", "--partitions", "2")["created"])
    site.send(topic, copies("red", earlier) + copies("green", later))
    site.show("blue", 5)
    site.adlever("store", "rebuild", "--yes")
    assert site.counts() == {"green": (30, 0), "blue": (5, 0)}


def test_a_store_that_lost_keys_is_replaced_only_on_purpose(site, redis_server):
    site.show("red", 100, 10)
    site.settle()
    redis_server.client().delete(site.store.shards()[0].keys.names)
    assert "'home' are damaged" in site.rebuild(code=2)["error"]
    site.rebuild("--allow-lower")
    assert site.counts() == {"red": (100, 10)}


@pytest.mark.parametrize("client", ["kafka-python", "librdkafka"])
def test_a_copy_after_a_reset_stays_a_duplicate_in_any_partition(site, client):
    for campaign in ("home", "other", "home"):
        shown = site.show("red", 3001, campaign=campaign)
        site.settle()
        resets.reset(site.store, campaign)
        copies = [each | {"campaign": campaign, "ad": "red"} for each in shown[1:]]
        site.send(site.settings.impressions_topic, copies)
        site.show("green", 7, campaign=campaign)
    site.rebuild(ADLEVER_KAFKA_CLIENT=client)
    assert site.counts() == site.counts("other") == {"green": (7, 0)}


def test_it_stops_where_excluded_impressions_would_count_again(site):
    site.show("red", 60, ago_s=3 * DAY_S)
    site.show("green", 5)
    site.adlever("campaigns", "exclude", "home", "--since", "4d", "--until", "2d")
    stopped = site.rebuild(code=2, ADLEVER_FIELDS="ts=absent")
    assert "60 excluded impressions" in stopped["error"]
    (change,) = stopped["campaigns"]
    assert (change["before"]["impressions"], change["after"]["impressions"]) == (5, 65)


def test_a_late_click_goes_to_the_counts_between_the_same_two_resets(site):
    first = site.show("red", 10)
    site.settle()
    site.adlever("campaigns", "reset", "home")
    second = site.show("red", 20)
    site.settle()
    site.adlever("campaigns", "reset", "home")
    site.rebuild()
    site.click(first[:3] + second[:4])
    for expected in ((20, 4), (30, 7)):
        site.adlever("campaigns", "undo", "home")
        assert site.counts() == {"red": expected}


def test_retention_that_overtakes_it_changes_nothing(site):
    site.show("red", 100)
    site.settle()
    with Topics(site.settings) as topics:
        ranges = topics.offset_ranges()
        site.expire(site.ends())
        readings = iter([ranges, ranges])
        topics.offset_ranges = lambda real=topics.offset_ranges: next(readings, None) or real()
        with (
            rebuilding(site.settings, site.store, topics, new_settings=False) as job,
            pytest.raises(AdleverError, match=r"changed nothing.*retention.*run it again"),
        ):
            job.count(print)
    assert site.counts() == {"red": (100, 0)}
