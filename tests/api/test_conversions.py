import asyncio
import json
from unittest.mock import Mock

import pytest

from consumer.api.app import App
from consumer.api.events import EventReader, Records
from consumer.api.responses import ApiError
from consumer.kafka.decoders import decoders
from consumer.ledger.orders import NO_VALUE
from consumer.settings import Settings
from tests.api.calling import Api, with_api
from tests.core.conftest import Adlever
from tests.faults.waiting import eventually
from tests.service.conftest import with_campaign

MAPPED = "kind=event,kind.conversion=Order Completed,order=p.order_id,value=p.total"


@pytest.mark.parametrize("fields", ["id=id", MAPPED])
@pytest.mark.parametrize("topic", ["sales", "ad-clicks"])
def test_the_workers_read_back_what_is_written(fields, topic):
    settings = Settings.load({}, fields=fields, conversions_topic=topic)
    sales = [
        {"id": "1", "order": 'o"1', "value": 49.9},
        {"id": 2, "order": 7, "value": 9999999999.9999},
        {"id": "3", "value": 0},
        {"id": "4"},
    ]
    body = json.dumps({"clicks": [{"id": "1"}], "conversions": sales}).encode()
    _, (clicked,), (sold,) = (
        decoders(settings)[each.topic].decode(each.values).columns
        for each in EventReader(settings).read(body)
    )
    assert (clicked.ids, clicked.purchases) == (["1"], None)
    assert (sold.ids, sold.purchases.orders) == (list("1234"), ['o"1', "7", None, None])
    assert sold.purchases.values.tolist() == [499_000, 10**14 - 1, 0, NO_VALUE]


@pytest.mark.parametrize(
    ("field", "spelled", "words"),
    [
        ("value", "-1", "negative"),
        ("value", '"49.90"', "is text"),
        ("value", "1e11", "over the limit"),
        ("value", "1e999", "not finite"),
        ("value", "true", "bool"),
        ("order", '""', "length"),
    ],
)
def test_a_bad_conversion_is_named(field, spelled, words):
    body = f'{{"conversions": [{{"id": 1}}, {{"id": 1, "{field}": {spelled}}}]}}'
    with pytest.raises(ApiError, match=rf"conversions\[1\]\.{field}: .*{words}"):
        EventReader(Settings.load({}, conversions_topic="sales")).read(body.encode())


def test_conversions_are_refused_where_they_are_off(api):
    error = api.post("/v1/events", {"clicks": [{"id": 1}], "conversions": [{"id": 1}]}, 400)
    assert "conversions are off; set ADLEVER_CONVERSIONS_TOPIC" in error["error"]["message"]
    assert api.post("/v1/events", {"conversions": []}, 200) == {"impressions": 0, "clicks": 0}


def test_from_init_to_stats(env, start_worker):
    topic = f"{env['ADLEVER_NAMESPACE']}-sales"
    env = with_api(with_campaign(env)) | {"ADLEVER_CONVERSIONS_TOPIC": topic}
    adlever = Adlever(env)
    assert topic in adlever.json("init", "--partitions", "2")["created"]
    api = Api.of(start_worker(env))
    body = {
        "impressions": [{"id": id, "campaign": "home", "ad": "red"} for id in "12"],
        "clicks": [{"id": "1"}],
        "conversions": [{"id": id, "order": n, "value": 0.1} for n, id in enumerate("1112")],
    }
    api.post("/v1/events", {"conversions": [{"id": "1"}, {"id": "1", "value": -5}]}, 400)
    eventually("Kafka", lambda: api.call("POST", "/v1/events", body).status == 200)
    assert api.post("/v1/events", body, 200) == {key: len(body[key]) for key in body}
    totals = "2 impressions, 1 clicks, rate 50.00%, 3 conversions, value 0.30"
    eventually("the totals", lambda: totals in adlever("stats", "home").stdout)


def test_a_store_that_counts_none_yet_asks_for_init():
    async def report():
        app = App(Settings.load({}, conversions_topic="sales"), Mock(), Mock())
        app.layout = Mock(topics_of=lambda kind: ())
        app._check_counted([Records("conversion", "sales", [b"{}"])])

    with pytest.raises(ApiError, match="counts no conversions; run `adlever init`"):
        asyncio.run(report())
