import json
import math
import re
import signal

import numpy as np
import pytest

from consumer.kafka.topics import create_topics
from consumer.settings import Settings
from tests.replay.conftest import Shell, metric, tallied

CELLS = (np.random.default_rng(1).random((300, 3)) < [0.2, 0.6, 0.4]).astype(int)


@pytest.fixture
def matrix(shell):
    return shell.write("ads.csv", "a,b,c", CELLS)


def textbook_ucb(cells):
    shown, clicks = [0, 0, 0], [0, 0, 0]
    for t, visitor in enumerate(cells, 1):
        bounds = [
            c / n + math.sqrt(1.5 * math.log(t) / n) if n else math.inf
            for c, n in zip(clicks, shown, strict=True)
        ]
        ad = bounds.index(max(bounds))
        shown[ad] += 1
        clicks[ad] += visitor[ad]
    return dict(zip("abc", zip(shown, clicks, strict=True), strict=True))


def test_the_course_file_is_learned_and_all_tallies_agree(shell, worker, public_data):
    result = shell.replay(public_data / "Ads_CTR_Optimisation.csv")
    # The worker's draws have no seed, so this bound is far below the usual 2,500 or more.
    assert result["clicks"] > 2178
    assert max(result["selections"], key=result["selections"].get) == "Ad 5"
    assert (result["best"], result["uniform"]) == (
        {"ad": "Ad 5", "clicks": 2695},
        {"clicks": 1238.7},
    )
    stats = json.loads(shell.adlever("stats", result["campaign"], "--json"))["ads"]
    assert {ad["ad"]: (ad["impressions"], ad["clicks"]) for ad in stats} == tallied(result)
    assert metric(worker, "adlever_impressions_total", "ad") == result["selections"]
    assert sum(metric(worker, "adlever_clicks_total", "ad").values()) == result["clicks"]


def test_one_unlearned_round_is_the_textbook_loop(shell, worker, matrix):
    result = shell.replay(matrix, "--policy", "ucb", "--unlearned", 1, "--rounds", 150)
    assert tallied(result) == textbook_ucb(CELLS[:150])


def test_each_run_has_a_new_thompson_campaign_and_may_lap_the_file(shell, worker, matrix):
    first, second = (
        shell.replay(matrix),
        shell.replay(matrix, "--rounds", 650, "--report", "r.html"),
    )
    assert [shell.impressions(run["campaign"]) for run in (first, second)] == [300, 650]
    stored = shell.store.catalog.campaign(first["campaign"])
    assert first["policy"] == stored.rules.policy == "thompson"
    assert second["best"] == {"ad": "b", "clicks": 2 * CELLS[:, 1].sum() + CELLS[:50, 1].sum()}
    assert f"<b>{second['clicks']}</b>" in (shell.folder / "r.html").read_text()


def test_faults_reach_the_worker_and_change_no_count(shell, worker, matrix):
    faults = "--duplicates 1 --reorder 0.3 --junk 1 --click-delay 300ms --delayed-clicks 0.5"
    result = shell.replay(matrix, *faults.split())
    assert shell.counts(result["campaign"]) == tallied(result)
    outcomes = metric(worker, "adlever_events_total", "outcome")
    assert outcomes["duplicate"] == outcomes["dead_letter"] == 300 + result["clicks"]


def test_an_operators_campaign_keeps_its_rules_and_ads(shell, worker, matrix):
    shell.adlever("ads", "add", "home", "a", "c", "not in the file")
    before = shell.store.catalog.campaign("home")
    assert "campaigns set" in shell.refusal(matrix, "--campaign", "home", "--policy", "ucb")
    assert "lists none of the file's ads" in shell.refusal("--campaign", "home")
    shown = shell.replay(matrix, "--campaign", "home")["selections"]
    assert (shown["a"] + shown["c"], shown["b"]) == (300, 0)
    assert shell.store.catalog.campaign("home") == before


def test_a_loop_outlives_an_edit_stops_cleanly_and_goes_on_after_a_restart(shell, worker, matrix):
    rounds = 0
    for run in range(2):
        with shell.replaying(matrix, "--loop", "--pace", 1000, "--campaign", "demo") as replay:
            shell.wait_for_impressions("demo", rounds + 1)
            shell.adlever("ads", "add", "demo", f"newcomer {run}")
            shell.wait_for_impressions("demo", shell.impressions("demo") + 400)
            assert replay.stop() == 0
        result = json.loads(replay.log().splitlines()[-1])
        assert result["rounds"] <= 1000 * result["seconds"] + 100
        rounds += result["rounds"]
        assert shell.impressions("demo") == rounds


def test_users_own_field_names_on_one_topic(env, tmp_path, start_worker):
    env["ADLEVER_CLICKS_TOPIC"] = env["ADLEVER_IMPRESSIONS_TOPIC"]
    env["ADLEVER_FIELDS"] = "ad=creative.id,click.id=impression_id,kind=event"
    create_topics(Settings.load(env=env), partitions=2)
    start_worker(env)
    shell = Shell(env, tmp_path)
    result = shell.replay("--rounds", 200)
    assert shell.counts(result["campaign"]) == tallied(result)


def test_a_missing_worker_is_named_before_anything_is_made(shell, matrix):
    assert "start `adlever worker`" in shell.refusal(matrix, "--patience", "1s", code=1)
    assert shell.store.catalog.campaigns() == {}


def test_a_worker_that_does_not_serve_is_named(shell, start_worker, matrix):
    start_worker(shell.env, role="ingest")
    assert "no worker has served" in shell.refusal(matrix, "--patience", "2s", code=1)


def test_a_worker_that_freezes_is_named(shell, worker, matrix):
    with shell.replaying(matrix, "--loop", "--campaign", "demo", "--patience", "2s") as replay:
        shell.wait_for_impressions("demo", 1)
        worker.signal_all(signal.SIGSTOP)
        assert replay.wait() == 1
    assert re.search("error: (no worker has served|nothing was counted)", replay.log())
