import time
from collections import Counter

import pytest
from openapi_spec_validator import validate

from consumer.client import Client
from consumer.settings import Settings
from tests.api.calling import FLAGS, PATIENT_S, TOKEN, Api
from tests.core.conftest import Adlever
from tests.faults.waiting import eventually
from tests.service.conftest import ADS
from tests.service.watching import metric


def ads_of(reply):
    return [selection["ad"] for selection in reply["selections"]]


def test_a_request_and_its_reply_are_those_of_pub_sub(api):
    reply = api.post("/v1/select", {"request_id": 7, "campaign": "home", "reply_to": "x"}, 200)
    (selection,) = reply.pop("selections")
    assert reply == {"request_id": 7, "campaign": "home"}
    assert selection["ad"] in ADS
    assert selection["probability"] == pytest.approx(1 / 3, abs=0.01)


@pytest.mark.parametrize(
    ("fields", "ads"),
    [
        ({"count": 5}, ADS),
        ({"count": 3, "exclude": ["red"]}, ["green", "blue"]),
        ({"ads": ["blue"], "user": "u", "fresh": True}, ["blue"]),
        ({"count": 3, "exclude": [*map(str, range(19_000)), "blue"]}, ["red", "green"]),
    ],
)
def test_requests_that_are_left_for_later_are_answered(api, fields, ads):
    assert sorted(ads_of(api.post("/v1/select", {"campaign": "home"} | fields, 200))) == sorted(ads)


def test_an_edit_comes_into_force(api, worker):
    adlever = Adlever(worker.env)
    adlever("ads", "add", "edited", "old", "new")
    assert len(ads_of(api.post("/v1/select", {"campaign": "edited", "count": 2}, 200))) == 2
    adlever("ads", "pause", "edited", "old")
    request = {"campaign": "edited", "count": 2}
    eventually("the pause", lambda: ads_of(api.post("/v1/select", request, 200)) == ["new"])


@pytest.mark.parametrize(
    ("body", "status", "code", "words"),
    [
        ({"request_id": "r", "count": 0}, 400, "invalid_request", "$.count"),
        ({"request_id": "r", "campaign": "nowhere"}, 404, "no_eligible_ads", "nowhere"),
        ({"request_id": "r", "campaign": "home", "deadline": 1e12}, 504, "expired", "deadline"),
        (b"", 400, "invalid_request", "truncated"),
        (b'{"campaign": "\xff"}', 400, "invalid_request", "UTF-8"),
        (b'{"x":' + b"[" * 5000 + b"]" * 5000 + b"}", 400, "invalid_request", "nested"),
    ],
    ids=range(6),
)
def test_a_failure_has_a_fitting_status(api, body, status, code, words):
    reply = api.post("/v1/select", body, status)
    assert reply["request_id"] == ("r" if isinstance(body, dict) else None)
    assert reply["error"]["code"] == code
    assert words in reply["error"]["message"]


def test_a_deadline_that_is_still_ahead_is_served(api):
    api.post("/v1/select", {"campaign": "home", "deadline": (time.time() + 60) * 1000}, 200)


def test_other_paths_and_methods_are_refused(api):
    for path in ("/metrics", "/readyz", "/"):
        assert api.call("GET", path).json["error"]["code"] == "not_found"
    response = api.call("GET", "/v1/select")
    assert (response.status, response.getheader("Allow")) == (405, "POST")


def test_the_openapi_document_is_valid_and_every_operation_in_it_exists(api):
    validate(api.document)
    bodies = {"/v1/select": {"campaign": "home"}, "/openapi.json": None}
    statuses = {
        path: api.call(method.upper(), path.format(key="home"), bodies.get(path, {})).status
        for path, operations in api.document["paths"].items()
        for method in operations
    }
    served = ["/v1/select", "/v1/events", FLAGS + "/{key}", "/openapi.json"]
    assert statuses == dict.fromkeys(served, 200) | {FLAGS: 400}


@pytest.mark.slow
def test_requests_reach_the_metrics(api, worker):
    def totals():
        """Each is a scrape of its own. `ok` is last, as earlier tests have raised it already."""
        return Counter(
            missing=metric(worker, "api_requests_total", route="ofrep", status="404"),
            selections=metric(worker, "selections_total", campaign="tested"),
            ok=metric(worker, "api_requests_total", route="ofrep", status="200"),
        )

    api.post(f"{FLAGS}/tested", {}, 200)
    api.post(f"{FLAGS}/nowhere", {}, 404)
    before = eventually("the first", lambda: all((now := totals()).values()) and now)
    for _ in range(5):
        api.post(f"{FLAGS}/tested", {}, 200)
    eventually("the rest", lambda: totals() - before == Counter(ok=5, selections=5))
    assert metric(worker, "selection_latency_seconds_count") >= 7
    assert metric(worker, "ready", role="api") == 1


def test_a_misspelt_field_is_refused(api):
    reply = api.post("/v1/select", {"campaign": "home", "excludes": ["red"]}, 400)
    assert "`excludes`" in reply["error"]["message"]


def test_a_sticky_user_has_one_ad_on_every_worker_and_transport(served, api, locked):
    Adlever(served)("ads", "add", "kept", *"abcdefgh")
    Adlever(served)("campaigns", "set", "kept", "--sticky")
    other = Api(locked.env["ADLEVER_API"], TOKEN)

    def given(user):
        request = {"campaign": "kept", "user": user, "fresh": True}
        yield api.post("/v1/select", request, 200)["selections"][0]["ad"]
        yield other.post("/v1/select", request, 200)["selections"][0]["ad"]
        yield api.post(f"{FLAGS}/kept", {"context": {"targetingKey": user}}, 200)["value"]
        yield client.select("kept", user=user, fresh=True, timeout=PATIENT_S).ad

    with Client(Settings.load(served)) as client:
        found = [set(given(f"u-{number}")) for number in range(12)]
    assert {len(ads) for ads in found} == {1}
    assert len(set.union(*found)) > 1
