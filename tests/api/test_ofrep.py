"""OpenFeature's remote protocol, bare and through OpenFeature's own providers."""

import json
import subprocess
from pathlib import Path

import pytest
from openfeature import api as openfeature
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext

from consumer.wire.ids import group_of
from producer_sim.stack import environment
from producer_sim.stack.cache import cache_folder
from tests.api.calling import FLAGS, PATIENT_S, TOKEN, Api
from tests.servers.tools import missing, require
from tests.service.conftest import ADS


def through_python(url, token, calls):
    headers = {"Authorization": f"Bearer {token}"}
    provider = OFREPProvider(url, headers_factory=lambda: headers, timeout=PATIENT_S)
    openfeature.set_provider_and_wait(provider)
    with provider.session:
        for flag, context in calls:
            attributes = {name: it for name, it in context.items() if name != "targetingKey"}
            evaluated = EvaluationContext(context.get("targetingKey"), attributes)
            found = openfeature.get_client().get_string_details(flag, "fallback", evaluated)
            yield found.value, found.error_code and found.error_code.value, found.flag_metadata
    openfeature.shutdown()


def through_node(url, token, calls):
    modules = cache_folder() / "openfeature" / "node_modules"
    if not modules.exists():
        missing("OpenFeature's provider for Node is not installed; .ci/run does that")
    script = Path(__file__).with_name("node") / "evaluate.cjs"
    command = [require("node"), script, url, token, json.dumps(calls)]
    printed = subprocess.check_output(command, env=environment({"NODE_PATH": str(modules)}))
    for found in json.loads(printed):
        yield found["value"], found.get("errorCode"), found["flagMetadata"]


@pytest.fixture(scope="module")
def api(locked):
    return Api(locked.env["ADLEVER_API"], TOKEN)


@pytest.fixture(params=[through_python, pytest.param(through_node, marks=pytest.mark.slow)])
def evaluate(request, api):
    """Returns the value, the error code and the metadata for each (flag, context)."""
    return lambda calls, token=TOKEN: list(request.param(api.url, token, calls))


def test_every_evaluation_is_a_new_selection(evaluate):
    values, errors, metadata = zip(*evaluate([("home", {"targetingKey": "u"})] * 60), strict=True)
    assert (set(values), set(errors)) == (set(ADS), {None})
    assert len({each["id"] for each in metadata}) == 60
    assert [each["probability"] for each in metadata] == pytest.approx([1 / 3] * 60, abs=0.01)


def test_the_targeting_key_keeps_a_user_on_one_side_of_the_holdout(evaluate):
    found = evaluate([("tested", {"targetingKey": f"user-{n}"}) for n in range(20)] * 2)
    groups = [group_of(metadata["id"]) for _, _, metadata in found]
    assert groups[:20] == groups[20:]
    assert set(groups) == {"h500", "p500"}


def test_the_context_narrows_the_choice_and_failures_give_the_default(evaluate):
    found = evaluate(
        [
            ("home", {"exclude": ["red", "green"], "plan": {"paid": True}}),
            ("home", {"ads": ["red"]}),
            ("shop/côté 1", {}),
            ("nowhere", {}),
            ("home", {"exclude": "red"}),
        ]
    )
    assert [each[:2] for each in found] == [
        ("blue", None),
        ("red", None),
        ("<été>", None),
        ("fallback", "FLAG_NOT_FOUND"),
        ("fallback", "INVALID_CONTEXT"),
    ]
    assert evaluate([("home", {})], token="wrong")[0][:2] == ("fallback", "GENERAL")


def test_nothing_invites_a_provider_to_cache(api):
    response = api.call("POST", f"{FLAGS}/home", b"")
    assert (response.json["reason"], response.json["variant"]) == ("SPLIT", response.json["value"])
    assert (response.getheader("Cache-Control"), response.getheader("ETag")) == ("no-store", None)
    assert "server-side provider" in api.post(FLAGS, {"context": {}}, 400)["errorDetails"]


@pytest.mark.parametrize(
    ("key", "body", "status", "code"),
    [
        ("home", b"{", 400, "PARSE_ERROR"),
        ("home", b'{"x":' + b"[" * 5000 + b"]" * 5000 + b"}", 400, "PARSE_ERROR"),
        ("home", {"context": []}, 400, "INVALID_CONTEXT"),
        ("home", b'{"context": {"ads": "\xff"}}', 400, "INVALID_CONTEXT"),
        ("home", {"context": {"targetingKey": "u" * 1025}}, 400, "INVALID_CONTEXT"),
        ("x" * 257, {}, 404, "FLAG_NOT_FOUND"),
        ("", {}, 404, "FLAG_NOT_FOUND"),
    ],
    ids=range(7),
)
def test_failures_have_the_protocols_codes(api, key, body, status, code):
    reply = api.post(f"{FLAGS}/{key}", body, status)
    assert (reply["key"], reply["errorCode"]) == (key, code)
