"""Which worker gets a call, and how often, while workers and Redis are slow, wrong or gone."""

import math
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from consumer.client import SelectionError
from producer_sim.stack import RedisServer
from tests.faults.waiting import eventually
from tests.servers.names import fresh_names
from tests.service.conftest import ADS
from tests.service.scripted import ScriptedWorker, at_once
from tests.service.watching import PATIENT_S, metric


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path / "redis", ["enable-debug-command yes"]) as server:
        yield server


@pytest.fixture
def names(server):
    return server.settings | fresh_names()


@pytest.fixture
def scripted(server, names):
    workers = []

    def start(name, script=at_once):
        workers.append(ScriptedWorker(server, names, name, script))
        return workers[-1]

    yield start
    for worker in workers:
        worker.close()


def only(campaign, delay_s=0, code=None):
    return lambda request: (delay_s, code) if request["campaign"] == campaign else (0, None)


def ad_of(client, campaign="home"):
    return client.select(campaign, timeout=PATIENT_S).ad


def meet(client, workers):
    """Ask until each has answered this client."""
    wanted = {worker.name for worker in workers}
    eventually("every worker", lambda: {ad_of(client) for _ in range(6)} == wanted)


def test_the_deadline_is_when_the_caller_stops_waiting(names, scripted, connect):
    worker, client = scripted("a"), connect(names)
    before_s = time.time()
    ad_of(client)
    assert before_s <= worker.requests[0]["deadline"] / 1000 - PATIENT_S <= time.time()
    client.select("home", timeout=math.inf)
    assert "deadline" not in worker.requests[1]


def test_a_clock_that_is_ahead_costs_one_warning_and_no_call(
    names, scripted, connect, caplog, monkeypatch
):
    monkeypatch.setattr("consumer.client.workers._SKEW_S", 2.0)
    worker = scripted("a", lambda request: (0, "expired" if "deadline" in request else None))
    client = connect(names)
    assert [ad_of(client) for _ in range(3)] == ["a"] * 3
    assert ["deadline" in request for request in worker.requests] == [True, False, False, False]
    time.sleep(2.1)
    assert ad_of(client) == "a"
    assert ["deadline" in request for request in worker.requests[4:]] == [True, False]
    assert caplog.text.count("clock is ahead") == 1


def test_an_expired_reply_after_the_timeout_shows_no_skew(names, scripted, connect, caplog):
    worker, client = scripted("a", only("late", 0.6, "expired")), connect(names)
    ad_of(client)
    assert client.select("late", timeout=0.3, fallback="house").ad == "house"
    time.sleep(0.6)
    assert [ad_of(client), ad_of(client)] == ["a", "a"]
    assert all("deadline" in request for request in worker.requests)
    assert "clock" not in caplog.text


@pytest.mark.parametrize("code", ["shed", "unavailable"])
def test_a_refusal_moves_the_call_on_until_every_worker_has_refused(code, names, scripted, connect):
    workers = a, b = scripted("a", only("hard", 0, code)), scripted("b")
    meet(client := connect(names), workers)
    assert {ad_of(client, "hard") for _ in range(6)} == {"b"}
    assert a.asked_for("hard")
    a.script = b.script = only("harder", 0, code)
    with pytest.raises(SelectionError, match=code):
        client.select("harder", timeout=3600)
    assert [len(worker.asked_for("harder")) for worker in workers] == [1, 1]


def test_a_refusal_does_not_end_the_wait_for_a_slower_worker(names, scripted, connect):
    workers = scripted("a", only("hard", 0, "shed")), scripted("b", only("hard", 0.7))
    meet(client := connect(names), workers)
    assert [ad_of(client, "hard") for _ in range(3)] == ["b"] * 3
    assert [len(worker.asked_for("hard")) for worker in workers] == [3, 3]


@pytest.mark.parametrize("count", [1, 2])
def test_a_slow_request_reaches_each_worker_once_and_costs_none(count, names, scripted, connect):
    workers = [scripted(name, only("slow", 1.5)) for name in "ab"[:count]]
    client = connect(names)
    ad_of(client, "slow")  # The client's first call, when it knows of no worker.
    assert [len(worker.requests) for worker in workers] == [1] * count
    assert {ad_of(client) for _ in range(4)} == {worker.name for worker in workers}


@pytest.mark.parametrize("stall_s", [0.5, 1.2, 3])
def test_a_stalled_redis_repeats_no_call_and_costs_no_worker_or_connection(
    stall_s, server, names, scripted, connect
):
    workers = scripted("a"), scripted("b")
    meet(client := connect(names), workers)
    with server.client() as admin:
        connection = admin.connection_pool.get_connection()
        connection.send_command("DEBUG", "SLEEP", stall_s)
        time.sleep(0.05)
        ad_of(client, "stalled")
        assert connection.read_response() == b"OK"
    assert {ad_of(client) for _ in range(4)} == {"a", "b"}
    assert sum(len(worker.asked_for("stalled")) for worker in workers) == 1
    assert len({request["reply_to"] for worker in workers for request in worker.requests}) == 1


def test_a_call_outlives_the_only_worker_if_another_comes_in_time(names, scripted, connect):
    first, client = scripted("a", only("lost", None)), connect(names)
    with ThreadPoolExecutor() as threads:
        call = threads.submit(ad_of, client, "lost")
        eventually("the request", lambda: first.requests)
        time.sleep(0.6)
        first.close()
        second = scripted("b")
        assert call.result() == "b"
    assert len(first.requests) == len(second.requests) == 1


def test_a_frozen_worker_is_passed_over_until_it_answers_a_roll_call(names, scripted, connect):
    workers = a, _ = scripted("a"), scripted("b")
    meet(client := connect(names), workers)
    a.frozen = True
    assert {ad_of(client, "later") for _ in range(20)} == {"b"}
    assert len(a.asked_for("later")) in (1, 2)  # Its answer to a roll call may have been under way.
    a.frozen = False
    meet(client, workers)


def test_a_user_without_the_roll_call_asks_the_leader(server, names, scripted, connect):
    worker, namespace = scripted("a", only("slow", 0.7)), names["ADLEVER_NAMESPACE"]
    rules = f"on >secret +publish +subscribe &{namespace}:select &{namespace}:reply:*"
    with server.client() as admin:
        admin.execute_command("ACL", "SETUSER", "page", *rules.split())
    client = connect(names | {"ADLEVER_REDIS_URL": server.url.replace("//", "//page:secret@")})
    assert [ad_of(client), ad_of(client, "slow")] == ["a", "a"]
    assert len(worker.requests) == 2


def test_a_worker_that_was_frozen_answers_the_call_that_still_waits(
    serving_env, start_worker, connect
):
    worker, client = start_worker(serving_env, "serve"), connect(serving_env)
    ad_of(client)
    worker.signal_all(signal.SIGSTOP)
    with ThreadPoolExecutor() as threads:
        assert client.select("home", timeout=0.1, fallback="house").ad == "house"
        call = threads.submit(ad_of, client)
        time.sleep(1.8)
        worker.signal_all(signal.SIGCONT)
        assert call.result() in ADS
    eventually("the stale one", lambda: metric(worker, "selection_errors_total") == 1)
    eventually("two selections", lambda: metric(worker, "selections_total") == 2)


def test_a_released_client_gets_selections(release, serving_env, start_replicas):
    start_replicas(serving_env, 2)
    script = f"""
import json
from consumer.client import Client
client = Client()
print(json.dumps([client.select("home", timeout={PATIENT_S}).ad for _ in range(50)]))
"""
    assert set(release.python(serving_env, script)) <= set(ADS)


def test_released_workers_give_selections(release, names, start_replicas, connect_both):
    release.adlever(names, "ads", "add", "home", *ADS)
    workers = start_replicas(names | release.env, 2)
    clients = connect_both(names)
    assert {ad_of(client) for client in clients for _ in range(50)} <= set(ADS)
    eventually("both workers", lambda: all(metric(each, "selections_total") for each in workers))
    workers[0].kill()
    assert {ad_of(client) for client in clients for _ in range(10)} <= set(ADS)
