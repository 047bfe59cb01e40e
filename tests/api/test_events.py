import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from consumer.api import limits
from consumer.api.events import EventReader
from consumer.api.responses import ApiError
from consumer.errors import InputError
from consumer.kafka.decoders import decoders
from consumer.settings import Settings
from tests.api.calling import Api, counts, with_api
from tests.core.conftest import Adlever
from tests.faults.waiting import eventually
from tests.service.conftest import impressions, with_campaign
from tests.service.watching import metric

SHOWN = {"id": "1", "campaign": "home", "ad": "red"}
SEGMENT = "kind=event,kind.impression=Ad Viewed,kind.click=7,id=p.view,ad=p.ad,ts=at,click.id=p.of"
GA4 = "ad=params[key=ad].value,campaign=params[key=slot*].value,id=items[-1].id,ignore=flags.0"


@pytest.mark.parametrize("fields", ["id=id", SEGMENT, GA4, "kind=[0],id={0},ad=id,campaign=ad"])
@pytest.mark.parametrize("topics", ["i c", "both both", "i,both both,c", "both,i c,both"])
def test_the_workers_read_back_what_is_written(fields, topics):
    shown, clicked = topics.split()
    settings = Settings.load({}, fields=fields, impressions_topic=shown, clicks_topic=clicked)
    body = {
        "impressions": [
            {"id": 1, "ad": 2, "ts": "1798761600", "context": {"device": "phone"}},
            {"id": 'é"\n', "campaign": "{0}", "ad": "\\", "ts": "2027-01-01T01:00:00.5+01:00"},
            SHOWN | {"ignore": "true"},
        ],
        "clicks": [{"id": "1", "ts": 1798761600123, "ad": "skipped"}],
    }
    first, second = (
        decoders(settings)[each.topic].decode(each.values)
        for each in EventReader(settings).read(json.dumps(body).encode(), {b"default": ("device",)})
    )
    assert (first.invalid, first.ignored, second.invalid, second.ignored) == ([], 1, [], 0)
    (shown,), (clicked,) = first.columns, second.columns
    assert (shown.ids, shown.ads) == (["1", 'é"\n'], [("default", 2), ("{0}", "\\")])
    assert [*shown.ts_ms, *clicked.ts_ms] == [1798761600000, 1798761600500, 1798761600123]
    assert (clicked.ids, clicked.ads) == (["1"], None)


def test_only_a_campaign_s_features_go_to_kafka():
    context = {"device": "phone", "email": "someone@example.com"}
    shown = [SHOWN | {"campaign": name, "context": context} for name in ("home", "feed")]
    read = partial(EventReader(Settings.load({})).read, json.dumps({"impressions": shown}).encode())
    written = read({b"home": ("device", "country")})[0].values
    assert [json.loads(each).get("context") for each in written] == [{"device": "phone"}, None]
    with pytest.raises(ApiError, match="has not yet read Redis"):
        read(None)


@pytest.mark.parametrize("half", ["\ud83d", "a\udcf1", "\ud83d📱", "\\\ud83d"], ids=range(4))
def test_half_a_surrogate_pair_in_a_context_is_a_missing_value(half):
    kept = {"whole": "📱", "spelled": "\\ud83d"}
    body = {"impressions": [SHOWN | {"context": kept | {"cut": half, half: "key"}}, SHOWN]}
    features = {b"home": ("cut", *kept)}
    shown, _ = EventReader(Settings.load({})).read(json.dumps(body).encode(), features)
    assert [json.loads(each).get("context") for each in shown.values] == [kept, None]


def test_a_mapping_that_no_record_can_hold_is_refused_at_the_start():
    settings = Settings.load({}, fields="kind=a,ad=a.b", impressions_topic="t", clicks_topic="t")
    with pytest.raises(InputError, match="kind and ad would both be written to 'a'"):
        EventReader(settings)


@pytest.mark.parametrize(
    ("body", "start"),
    [
        ({"impressions": [SHOWN, {"id": "2"}]}, "impressions[1].ad: "),
        ({"impressions": [SHOWN | {"campaign": ""}]}, "impressions[0].campaign: "),
        ({"impressions": [SHOWN], "clicks": [SHOWN, SHOWN, {"id": []}]}, "clicks[2].id: "),
        ({"clicks": [{"id": "x" * 1025}]}, "clicks[0].id: "),
        ({"clicks": [{"id": "1", "ts": "2027-01-01T00:00:00"}]}, "clicks[0].ts: "),
        ({"clicks": [{"id": "1", "ts": 1798761600000000}]}, "clicks[0].ts: "),
        ({"clicks": [{"id": "1", "ignore": "maybe"}]}, "clicks[0].ignore: "),
        (b'{"clicks": [{"id": "\xff"}]}', "clicks[0].id: "),
        ({"clicks": [{"id": "\ud83d"}]}, "clicks[0].id: "),
        ({"clicks": [None]}, "clicks[0]: "),
    ],
)
def test_a_bad_event_is_named(api, body, start):
    error = api.post("/v1/events", body, 400)["error"]
    assert error["code"] == "invalid_event"
    assert error["message"].startswith(start)


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({"impression": [SHOWN]}, 400, "unknown field `impression`"),
        ({"clicks": SHOWN}, 400, "$.clicks"),
        ([SHOWN], 400, "Expected `object`"),
        (b'{"clicks": [' + b"[" * 5000 + b"]" * 5000 + b"]}", 400, "nested"),
        ({"impressions": [SHOWN] * limits.EVENTS, "clicks": [SHOWN]}, 413, "1,001 events"),
    ],
    ids=range(5),
)
def test_a_bad_body_is_refused(api, body, status, words):
    assert words in api.post("/v1/events", body, status)["error"]["message"]


@pytest.mark.parametrize("fields", [None, SEGMENT, GA4], ids=["own", "segment", "ga4"])
def test_events_count_once_and_a_refused_body_not_at_all(env, start_worker, fields):
    env = with_api(with_campaign(env))
    if fields:
        topics = f"{env['ADLEVER_CLICKS_TOPIC']},{env['ADLEVER_IMPRESSIONS_TOPIC']}"
        env |= {"ADLEVER_FIELDS": fields, "ADLEVER_IMPRESSIONS_TOPIC": topics}
    Adlever(env)("init", "--partitions", "3")
    worker = start_worker(env)
    api = Api.of(worker)
    api.post("/v1/events", {"impressions": impressions("blue", 3), "clicks": [{}]}, 400)
    bodies = [
        {"impressions": impressions("red", 900, 900 * n), "clicks": impressions("red", 9, 900 * n)}
        for n in range(4)
    ]
    with ThreadPoolExecutor(4) as callers:
        receipts = list(callers.map(lambda body: api.post("/v1/events", body, 200), bodies * 2))
    assert receipts == [{"impressions": 900, "clicks": 9}] * 8
    eventually("every copy", lambda: metric(worker, "events_total") == 8 * 909)
    assert counts(env) == {"red": (3600, 36)}
    eventually("the metric", lambda: metric(worker, "api_events_total", kind="click") == 72)
    assert "1 worker(s) serving the HTTP API" in Adlever(env)("doctor").output
