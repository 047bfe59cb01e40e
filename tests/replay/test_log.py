import json
import time
from collections import Counter

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from kafka import KafkaAdminClient

from consumer.campaigns import Prior
from consumer.kafka.connection import kafka_python_options
from consumer.views.reader import Reader
from producer_sim.stack import local_stack
from tests.replay.conftest import Shell, tallied

START_S = 1_600_000_000


def rows(count):
    return [(START_S + n, f"ad{n % 7}", int(n % 5 == 0)) for n in range(count)]


def totals(logged):
    seen = Counter((ad, clicked) for _, ad, clicked in logged)
    return {ad: (seen[ad, 0] + seen[ad, 1], seen[ad, 1]) for ad, _ in seen}


def write_log(shell, count):
    return shell.write("may.csv", "time,ad,click", rows(count))


def send_live_impression(shell, campaign):
    before = shell.impressions(campaign)
    producer = Producer({"bootstrap.servers": shell.settings.kafka})
    event = {"id": "live", "campaign": campaign, "ad": "ad1"}
    producer.produce(shell.settings.impressions_topic, json.dumps(event))
    producer.flush()
    shell.wait_for_impressions(campaign, before + 1)


def test_a_rerun_ends_as_one_run_with_its_ads_unlisted(shell, worker):
    log = write_log(shell, 3000)
    for faults in ([], ["--duplicates", 0.3, "--reorder", 0.3, "--junk", 0.01]):
        result = shell.replay(log, *faults)
        assert shell.counts("replay-may") == tallied(result) == totals(rows(3000))
    assert set(Reader(shell.store).counts("replay-may").index.states) == {"unlisted"}


def test_a_rerun_waits_for_what_a_killed_run_left_unread(shell, worker):
    log = write_log(shell, 3000)
    with shell.replaying(log, "--pace", 500):
        shell.wait_for_impressions("replay-may", 1)
        worker.stop()
        time.sleep(1)
    with shell.replaying(log) as rerun:
        rerun.wait_until(lambda: "Waiting for a worker" in rerun.log())
        assert 0 < shell.impressions("replay-may") < 3000
        worker.start()
        assert rerun.wait() == 0
    assert shell.counts("replay-may") == totals(rows(3000))


def test_campaigns_that_are_not_its_own_are_refused(shell, worker):
    log = write_log(shell, 50)
    shell.adlever("ads", "add", "listed", "ad1")
    send_live_impression(shell, "counted")
    assert "was not made by" in shell.refusal(log, "--campaign", "listed")
    assert "did not make" in shell.refusal(log, "--campaign", "counted")
    assert (shell.counts("listed"), shell.counts("counted")) == ({"ad1": (0, 0)}, {"ad1": (1, 0)})


@pytest.mark.parametrize("how", ["edited", "shown"])
def test_a_campaign_that_has_gone_live_is_refused_and_no_other_is_reset(shell, worker, how):
    rows = [("blog", "ad1", 1), ("home", "ad1", 0), ("home", "ad2", 0)]
    log = shell.write("log.csv", "campaign,ad,click", rows)
    assert shell.replay(log)["campaigns"].keys() == {"replay-blog", "replay-home"}
    if how == "edited":
        shell.adlever("ads", "add", "replay-home", "ad1")
    else:
        send_live_impression(shell, "replay-home")
    assert "gone live" in shell.refusal(log)
    assert shell.counts("replay-blog") == {"ad1": (1, 1)}


def test_one_live_impression_is_noticed_after_a_killed_run(shell, worker):
    log = write_log(shell, 3000)
    with shell.replaying(log, "--pace", 100, "--junk", 0.1):
        shell.wait_for_impressions("replay-may", 1)
    send_live_impression(shell, "replay-may")
    assert "gone live" in shell.refusal(log)
    assert shell.impressions("replay-may") > 1


def test_live_traffic_elsewhere_does_not_stop_a_rerun_after_a_kill(shell, worker):
    log = write_log(shell, 3000)
    with shell.replaying(log, "--pace", 100, "--junk", 0.1):
        shell.wait_for_impressions("replay-may", 1)
    send_live_impression(shell, "home")
    shell.replay(log)
    assert shell.counts("replay-may") == totals(rows(3000))


def test_a_run_cut_short_leaves_no_room_for_live_impressions(shell, worker):
    rows = [("blog", "ad1", 1), ("home", "ad1", 0), ("home", "ad2", 0)]
    log = shell.write("log.csv", "campaign,ad,click", rows)
    shell.replay(log, "--rounds", 1)
    send_live_impression(shell, "replay-home")
    assert "gone live" in shell.refusal(log)


def test_every_click_counts_whatever_its_time(shell, worker):
    times = ["1972-01-02 00:00:00", "2020-05-01 10:00:00", "2099-01-01 00:00:00"]
    log = shell.write("shown.csv", "id,time,ad", [(n, at, "a") for n, at in enumerate(times)])
    clicks = [(0, "1972-01-02 00:30:00"), (1, "2020-05-04 10:00:00"), (2, "2099-01-01 00:00:05")]
    shell.write("clicks.csv", "id,time", clicks)
    printed = shell.run("producer_sim", "replay", log, "--clicks", "clicks.csv").stdout
    assert shell.counts("replay-shown") == {"a": (3, 3)}
    assert "window of 1h from their impressions: 1." in printed


def test_records_carry_the_logs_times_only_in_ts(shell, worker):
    log = shell.write("log.csv", "id,time,ad,click", [("007", START_S, "a", 0)])
    shell.replay(log)
    consumer = Consumer({"bootstrap.servers": shell.settings.kafka, "group.id": "onlooker"})
    consumer.assign([TopicPartition(shell.settings.impressions_topic, 0, 0)])
    record = consumer.poll(30)
    consumer.close()
    event = json.loads(record.value())
    assert (event["ts"], event["id"].split("-")[1]) == (START_S * 1000, "007")
    assert record.timestamp()[1] / 1000 == pytest.approx(time.time(), abs=300)


def test_speed_is_a_multiple_of_real_time_and_rounds_cut_the_log(shell, worker):
    result = shell.replay(
        write_log(shell, 200), "--speed", 100, "--rounds", 101, "--report", "r.html"
    )
    assert result["seconds"] >= 1
    assert shell.counts("replay-may") == totals(rows(101))
    assert "After 101 impressions" in (shell.folder / "r.html").read_text()


def test_a_loop_counts_every_lap_and_leaves_the_campaign_its_own(shell, worker):
    log = write_log(shell, 50)
    with shell.replaying(log, "--loop", "--pace", 500, "--click-delay", "10m") as replay:
        shell.wait_for_impressions("replay-may", 120)
        assert replay.stop() == 0
    assert shell.counts("replay-may") == tallied(json.loads(replay.log().splitlines()[-1]))
    shell.replay(log)
    assert shell.counts("replay-may") == totals(rows(50))


def test_the_embedded_broker_is_not_outrun(tmp_path, start_worker):
    """These impressions are twice what its partitions can hold."""
    logged = [(time_s, ad * 80, clicked) for time_s, ad, clicked in rows(130_000)]
    with local_stack() as env:
        start_worker(env)
        shell = Shell(env, tmp_path)
        shell.replay(shell.write("big.csv", "time,ad,click", logged))
        assert shell.counts("replay-big") == totals(logged)


@pytest.mark.apache_kafka
def test_a_record_that_kafka_refuses_fails_the_replay(shell, start_worker):
    shell.env["ADLEVER_CLICKS_TOPIC"] = topic = f"{shell.settings.clicks_topic}-tiny"
    admin = KafkaAdminClient(**kafka_python_options(shell.settings))
    tiny = {"num_partitions": 1, "replication_factor": 1, "configs": {"max.message.bytes": "70"}}
    admin.create_topics({topic: tiny}, wait_for_metadata=True)
    admin.close()
    start_worker(shell.env)
    assert f"did not take a record for {topic}" in shell.refusal(write_log(shell, 5), code=1)


@pytest.mark.parametrize(
    ("file", "flags", "rounds", "clicks"),
    [("obd_men_random.csv", [], 10_000, 46), ("avazu_sample.csv", ["--ad-column", "C14"], 499, 87)],
)
def test_public_logs(shell, worker, public_data, file, flags, rounds, clicks):
    counts = Reader(shell.store).counts(shell.replay(public_data / file, *flags)["campaign"])
    assert (counts.impressions.sum(), counts.clicks.sum()) == (rounds, clicks)


def test_priors_go_to_listed_ads_capped_and_never_to_counts(shell):
    history = [("a", 1000, 100), ("b", 50, 10), ("gone", 10, 1), ("unseen", 0, 0)]
    file = shell.write("totals.csv", "ad,impressions,clicks", history)
    assert "adlever ads add" in shell.refusal(file, "--as-prior")
    shell.adlever("ads", "add", "home", "a", "b", "unseen")
    shell.adlever("ads", "pause", "home", "b")
    for _ in range(2):
        result = shell.replay(file, "--as-prior", "--campaign", "home", "--prior-cap", 100)
    assert result["left_out"] == {"home": ["gone"]}
    ads = shell.store.catalog.campaign("home").ads
    assert {name: (ad.state, ad.prior) for name, ad in ads.items()} == {
        "a": ("active", Prior(11, 91)),
        "b": ("paused", Prior(11, 41)),
        "unseen": ("active", None),
    }
    assert shell.impressions("home") == 0
