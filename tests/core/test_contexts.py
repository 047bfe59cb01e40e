"""Impressions are counted by their contexts, however those are spelled."""

import json
import time

import pytest

from consumer.api.events import EventReader
from consumer.campaigns import Campaign, Rules
from consumer.store.features import Features
from consumer.wire.avro import AvroReader
from consumer.wire.contexts import ContextReader
from consumer.wire.fields import Fields
from tests.core.counting import click, impression

PHONE = {"device": "phone"}


def test_a_click_goes_to_the_context_of_its_impression(make_counting):
    counting = make_counting(shards="2")
    counting.set_features("device", "country")
    counting.clicks([click(1)])
    counting.impressions(
        [
            impression(1, context={"country": "fr", "device": "phone"}),
            impression(2, context={"device": "phone", "country": "fr"}),
            impression(2, context={"device": "a copy that differs"}),
            impression(3, "b", context=PHONE),
            impression(4),
            impression(5, campaign="plain", context=PHONE),
        ]
    )
    counting.clicks([click(3, context={"device": "tv"})])
    assert counting.cells() == {
        ("a", "country=fr", "device=phone"): (2, 1),
        ("b", "device=phone"): (1, 1),
        ("a",): (1, 0),
    }
    assert counting.counts() == {"a": (3, 1), "b": (1, 1)}
    assert counting.cells("plain") == {("a",): (1, 0)}


@pytest.mark.parametrize(
    ("context", "value"),
    [
        *[(b'{"f": %s}' % each, "3") for each in (b"3", b"3.0", b'"3"', b'" 3 "', b"0.3e1")],
        (b'{"f": true}', "true"),
        (b'{"f": 1}', "1"),
        (b'{"\\u0066": "\\u00ff"}', "ÿ"),
        (b'{"f": "%s"}' % (b"x" * 5000), "x" * 64),
        (b'{"f": "ok", "other": NaN, "more": "\xff", "page": {"deep": [1e999]}}', "ok"),
        *[(b'{"f": %s}' % each, None) for each in (b"null", b'""', b"[1]", b'{"a": 1}')],
        (b'{"f": NaN}', None),
        (b'{"f": "nan"}', "nan"),
        *[(b'{"f": "%s"}' % each, None) for each in (b"\xff", b"\\ud800")],
        *[(each, None) for each in (b'"checkout"', b"null", b"7", b'[{"f": 1}]', b"true", b"{}")],
    ],
    ids=lambda each: ascii(each)[:30],
)
def test_no_context_loses_an_impression(counting, context, value):
    counting.set_features("f")
    odd = b'{"id": 2, "campaign": "home", "ad": "a", "context": %s}' % context
    usual = [impression(id, "b", context={"f": True}) for id in (1, 3)]
    counting.impressions([usual[0], odd, usual[1]])
    cell = ("a", f"f={value}") if value else ("a",)
    assert (counting.cells(), counting.letters) == ({cell: (1, 0), ("b", "f=true"): (2, 0)}, [])


@pytest.mark.parametrize(
    "fields",
    [
        "ad=properties.ad,context=properties,context.os=context.os.name",
        "ad=properties.ad,context.device=properties.device,context.os=tags[key=os].value",
        "ad=properties.ad,campaign=context.campaign,context=properties,context.os=tags.0.value",
    ],
)
def test_the_mapping_finds_features_in_records_and_the_api_writes_them_there(make_counting, fields):
    counting = make_counting(fields=fields)
    counting.set_features("device", "os", "absent")
    theirs = {
        "properties": {"ad": "a", "device": "phone"},
        "context": {"os": {"name": "iOS"}, "campaign": "home"},
        "tags": [{"key": "os", "value": "iOS"}],
    }
    ours = [
        impression(2, context=PHONE | {"os": "iOS", "ad": "not the ad", "list": []}),
        impression(3, context="checkout"),
        impression(4, context={f"key {n}": "x" * 60 for n in range(5000)}),
    ]
    features = Features(counting.store.server, counting.store.namespace).by_campaign()
    body = json.dumps({"impressions": ours}).encode()
    written, _ = EventReader(counting.settings).read(body, features)
    counting.impressions([{"id": 1, "campaign": "home"} | theirs, *written.values])
    assert counting.cells() == {("a", "device=phone", "os=iOS"): (2, 0), ("a",): (2, 0)}


def test_features_may_have_any_printable_name(counting):
    features = ["geo.country", 'say "hi"', "a[0]", "国"]
    for number, feature in enumerate(features):
        counting.set_features(feature)
        counting.impressions([impression(number, context={feature: "x"})])
    assert counting.cells() == {("a", f"{feature}=x"): (1, 0) for feature in features}


def test_an_avro_map_is_a_context():
    context = {"name": "context", "type": {"type": "map", "values": ["string", "long"]}}
    read = AvroReader({"type": "record", "name": "Shown", "fields": [context]})
    document = read(b"\x04\x02d\x00\x04tv\x02n\x02\x06\x00")
    reader = ContextReader(Fields.parse("id=id"), ["n", "d"], tuple)
    values = [b"\0 framed", b'{"context": {"d": "pc"}}']
    assert reader.read(values, [0, 1], {0: document}) == [("3", "tv"), ("", "pc")]


def test_keys_that_are_not_listed_never_reach_redis(counting, redis_server):
    counting.set_features("device")
    counting.impressions([impression(1, context=PHONE | {"email": "ada@example.com"})])
    redis = redis_server.client()
    stored = repr([redis.hgetall(key) for key in redis.keys(f"{counting.settings.namespace}:*")])
    assert ("phone" in stored, "email" in stored, "ada@" in stored) == (True, False, False)


def test_a_running_worker_follows_edits(counting):
    def edit(campaign, *features):
        counting.store.catalog.edit(campaign, lambda _: Campaign(Rules(features=features)))

    counting.impressions([impression(1, context=PHONE)])
    edit("new", "device")
    counting.impressions([impression(2, campaign="new", context=PHONE)])
    assert counting.cells("new") == {("a", "device=phone"): (1, 0)}
    edit("home", "device")
    counting.store.catalog.edit("new", lambda _: None)
    time.sleep(0.3)
    counting.impressions([impression(c, campaign=c, context=PHONE) for c in ("home", "new")])
    assert (
        counting.cells() == counting.cells("new") == {("a",): (1, 0), ("a", "device=phone"): (1, 0)}
    )
