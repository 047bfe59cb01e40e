"""Avro and JSON with Schema Registry framing, as confluent-kafka's serializers write them."""

import io
import json
import sys
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import fastavro
import pytest
from confluent_kafka.schema_registry import SchemaReference
from hypothesis import given, settings
from hypothesis import strategies as st

from consumer.errors import InputError, RegistryUnavailableError
from consumer.kafka.decoders import decoders
from consumer.settings import Settings
from consumer.wire.avro import AvroReader
from consumer.wire.refusal import RefusalError
from tests.core.counting import T0, impression
from tests.core.test_own_events import events
from tests.servers.certificates import Authority
from tests.servers.registry import SchemaRegistry, frame

PASSWORD = "s3cret:pass"
WHEN = datetime.fromtimestamp(T0 / 1000, UTC)
PLAIN = json.dumps(impression("plain")).encode()


def record(name, **fields):
    members = [{"name": key, "type": kind} for key, kind in fields.items()]
    return {"type": "record", "name": name, "fields": members}


def logical(name, base="long"):
    return {"type": base, "logicalType": name}


IMPRESSION = record(
    "Impression",
    id="string",
    campaign=["null", "string"],
    ad="string",
    ts=["null", logical("timestamp-millis")],
)


def encoded(schema, datum):
    fastavro.schemaless_writer(buffer := io.BytesIO(), schema, datum)
    return buffer.getvalue()


def decoder(env, **flags):
    return decoders(Settings.load(env, **flags))["ad-impressions"]


def reasons(decoded):
    return [each.reason for each in decoded.invalid]


@pytest.fixture
def registry():
    with SchemaRegistry() as server:
        yield server


def test_avro_framed_json_and_plain_json_share_a_topic(registry):
    avro, framed = registry.avro(IMPRESSION), registry.json()
    bare = impression("bare", campaign=None, ts=None)
    values = [avro(impression("avro", ts=WHEN)), PLAIN, framed(impression("json")), avro(bare)]
    reading = decoder(registry.settings)
    registry.requests.clear()
    for _ in range(2):
        assert events(reading.decode(values)) == [
            *[(id_, T0, "home", "a") for id_ in ("avro", "plain", "json")],
            ("bare", None, None, "a"),
        ]
    assert len(registry.requests) == 2


@pytest.mark.parametrize(
    ("kind", "ts", "expected"),
    [
        ("long", T0, T0),
        ("string", str(T0), T0),
        (logical("timestamp-millis"), 5000, 5000),
        (logical("timestamp-micros"), T0 * 1000 + 7000, T0 + 7),
        (logical("timestamp-nanos"), T0 * 10**6, T0),
        (logical("timestamp-millis"), 2**63 - 1, None),
        (logical("local-timestamp-millis"), T0, None),
        (logical("date", "int"), 20_000, None),
    ],
)
def test_a_time_is_read_in_its_own_unit_or_refused(registry, kind, ts, expected):
    write = registry.avro(record("E", id="long", ad="string", ts=kind))
    decoded = decoder(registry.settings).decode([write({"id": 1, "ad": "a", "ts": ts})])
    assert events(decoded) == ([("1", expected, None, "a")] if expected else [])
    assert reasons(decoded) == ([] if expected else ["invalid_event"])


@pytest.mark.parametrize("base", [{"type": "bytes"}, {"type": "fixed", "name": "Sum", "size": 8}])
def test_a_value_may_be_a_decimal(registry, base):
    money = base | {"logicalType": "decimal", "precision": 15, "scale": 2}
    sale = record("Sale", id="string", value=money)
    serialise = registry.avro(sale)
    sums = "1234567.89", "-0.01"
    values = [serialise({"id": "x", "value": Decimal(each)}) for each in sums]
    decoded = decoders(Settings.load(registry.settings, conversions_topic="s"))["s"].decode(values)
    assert decoded.columns[0].purchases.values.tolist() == [12_345_678_900]
    assert "negative" in decoded.invalid[0].message


def test_the_mapping_follows_references_and_evolution(registry):
    slot = {"type": "enum", "name": "Slot", "namespace": "acme", "symbols": ["top", "home"]}
    creative = record("acme.Creative", id="string", slot="Slot")
    registry.register("slot", {"schema": json.dumps(slot)})
    to_slot = {"name": "acme.Slot", "subject": "slot", "version": 1}
    registry.register("creative", {"schema": json.dumps(creative), "references": [to_slot]})
    to_creative = [SchemaReference("acme.Creative", "creative", 1)]
    shown = {"type": "array", "items": "acme.Creative"}
    first = record("View", type="string", view="string", shown=shown)
    uuid = {"type": "fixed", "name": "Id", "size": 16, "logicalType": "uuid"}
    second = record("View", bot=["null", "boolean"], shown=shown, uuid=uuid, type="string")
    second["fields"][2]["aliases"] = ["view"]
    view = {"type": "impression", "shown": [{"id": "red", "slot": "home"}]}
    values = [
        registry.avro(first, to_creative)(view | {"view": "v"}),
        registry.avro(second, to_creative)(view | {"uuid": UUID(int=7).bytes, "bot": None}),
        registry.avro(second, to_creative)(view | {"uuid": UUID(int=8).bytes, "bot": True}),
        registry.avro(record("Login", email="string"))({"email": "ada@example.org"}),
    ]
    registry.deleted.add("slot")
    fields = "id=view,ad=shown[0].id,campaign=shown[0].slot,ignore=bot"
    decoded = decoder(registry.settings, fields=fields, clicks_topic="ad-impressions").decode(
        values
    )
    assert events(decoded) == [(id_, None, "home", "red") for id_ in ("v", str(UUID(int=7)))]
    assert (decoded.ignored, decoded.invalid) == (2, [])


def test_what_is_in_a_skipped_field_spoils_no_avro_record(registry):
    skipped = {"until": logical("timestamp-millis"), "user": logical("uuid", "string")}
    write = registry.avro(record("E", id="long", ad="string", more="string", **skipped))
    more = "{" * 200 + "1" * 300 + "é"
    value = write({"id": 1, "ad": "a", "more": more, "until": 2**63 - 1, "user": UUID(int=0)})
    value = value.replace(b"0000-", b"oops-")
    decoded = decoder(registry.settings).decode([value, value.replace("é".encode(), b"\xff\xff")])
    assert events(decoded) == [("1", None, None, "a")] * 2


def test_what_can_never_be_read_is_refused_by_name(registry):
    good = registry.avro(IMPRESSION)(impression("x"))

    def framed(schema, payload=b"\0", **more):
        text = schema if isinstance(schema, str) else json.dumps(schema)
        return frame(registry.register("other", {"schema": text} | more), payload)

    gone = [{"name": "Gone", "subject": "gone", "version": 1}]
    refused = [
        (frame(999, b"x"), "unknown_schema", "does not know schema 999"),
        (framed('"Gone"', references=gone), "unknown_schema", "refers to"),
        (framed("message E {}", schemaType="PROTOBUF"), "unsupported_schema", "Protobuf"),
        (framed('"Undefined"'), "unsupported_schema", "not valid Avro"),
        (good[:-2], "not_avro", "ends too soon"),
        (good + b"\0", "not_avro", "left over"),
        (good[:5] + encoded("long", 2**62), "not_avro", "length"),
        (good[:5] + encoded("long", -2), "not_avro", "length"),
        (good[:5] + b"\xff" * 5000, "not_avro", "64 bits"),
        (
            framed({"type": "array", "items": "null"}, encoded("long", 10**6) + b"\0"),
            "not_avro",
            "claims",
        ),
        (framed(record("Link", next=["null", "Link"]), b"\2" * 200_000), "too_deep", "100"),
        (good + b"x" * 300_000, "too_large", "262,144"),
        (framed("{}", b"[" * 5000, schemaType="JSON"), "too_deep", "100"),
        (framed("{}", b"{", schemaType="JSON"), "not_json", "truncated"),
        (frame(2**31, b"x"), "not_json", "binary"),
        (bytes(20), "not_json", "binary"),
        (b"\0\0\1", "not_json", "binary"),
    ]
    decoded = decoder(registry.settings).decode([good, *(value for value, _, _ in refused), good])
    assert len(events(decoded)) == 2
    for invalid, (_, reason, words) in zip(decoded.invalid, refused, strict=True):
        assert (invalid.reason, words in invalid.message) == (reason, True), invalid


def test_an_unknown_id_is_asked_for_once_a_batch_and_may_become_known(registry, monkeypatch):
    monkeypatch.setattr("consumer.kafka.registry._UNKNOWN_FOR_S", 0)
    reading = decoder(registry.settings)
    value = frame(1, encoded(IMPRESSION, impression("x")))
    assert reasons(reading.decode([value] * 100)) == ["unknown_schema"] * 100
    assert len(registry.requests) == 1
    registry.register("late", {"schema": json.dumps(IMPRESSION)})
    assert events(reading.decode([value])) == [("x", T0, "home", "a")]


def waits_and_then_reads(reading, value, words, mend):
    with pytest.raises(RegistryUnavailableError, match=words) as raised:
        reading.decode([PLAIN, value])
    assert PASSWORD not in str(raised.value)
    assert len(events(reading.decode([PLAIN]))) == 1
    mend()
    assert len(events(reading.decode([PLAIN, value]))) == 2


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((500, {"error_code": 50001, "message": "Error in the backend data store"}), "HTTP 500"),
        ((429, b""), "HTTP 429"),
        ((403, {"error_code": 40301, "message": f"denied to {PASSWORD}"}), "login was refused"),
        ((404, {"error_code": 404, "message": "HTTP 404 Not Found"}), "_REGISTRY_URL"),
        ((404, b"<html>no route</html>"), "_REGISTRY_URL"),
        ((302, b""), "HTTP 302"),
        ((200, b"<html>sign in</html>"), "no valid answer"),
        ((200, {}), "no valid answer"),
        ((200, b""), "no valid answer"),
    ],
)
def test_a_registry_that_answers_badly_is_waited_for(registry, answer, words):
    value = registry.avro(IMPRESSION)(impression("x"))
    registry.answer = answer
    reading = decoder(registry.settings)
    waits_and_then_reads(reading, value, words, lambda: setattr(registry, "answer", None))


def test_a_registry_that_is_down_is_waited_for(registry):
    value = registry.avro(IMPRESSION)(impression("x"))
    registry.stop()
    waits_and_then_reads(decoder(registry.settings), value, "Connection refused", registry.start)


def test_a_slow_answer_is_used_when_it_comes(registry, monkeypatch):
    value = registry.avro(IMPRESSION)(impression("x"))
    registry.gate.clear()
    registry.requests.clear()
    monkeypatch.setattr("consumer.kafka.registry._PATIENCE_S", 0.05)

    def mend():
        monkeypatch.undo()
        registry.gate.set()

    waits_and_then_reads(decoder(registry.settings), value, "no answer within", mend)
    assert len(registry.requests) == 1


def test_a_refused_login_is_waited_for(registry):
    value = registry.avro(IMPRESSION)(impression("x"))
    registry.login = "adlever:another"
    login = {"schema_registry_username": "adlever", "schema_registry_password": PASSWORD}
    waits_and_then_reads(
        decoder(registry.settings, **login),
        value,
        "login was refused",
        lambda: setattr(registry, "login", f"adlever:{PASSWORD}"),
    )


def test_a_second_url_is_tried(registry):
    value = registry.avro(IMPRESSION)(impression("x"))
    with SchemaRegistry() as first:
        first.answer = 503, b""
        reading = decoder({}, schema_registry_url=f"{first.url},{registry.url}")
        assert len(events(reading.decode([value]))) == 1


def test_the_registrys_certificate_is_checked(tmp_path):
    authority = Authority(tmp_path)
    value = frame(1, encoded(IMPRESSION, impression("x")))
    with SchemaRegistry(authority.issue("registry")) as registry:
        registry.register("events", {"schema": json.dumps(IMPRESSION)})
        with pytest.raises(RegistryUnavailableError, match=r"certificate.*_REGISTRY_CA_FILE"):
            decoder(registry.settings).decode([value])
        trusting = decoder(registry.settings, schema_registry_ca_file=str(authority.certificate))
        assert len(events(trusting.decode([value]))) == 1
        with pytest.raises(InputError, match="not PEM"):
            decoder(registry.settings, schema_registry_ca_file=__file__)


def test_without_a_registry_framed_json_is_read_and_a_stream_of_avro_waits(registry):
    assert len(events(decoder({}).decode([registry.json()(impression("x"))]))) == 1
    values = [registry.avro(IMPRESSION)(impression(str(n))) for n in range(10)]
    with pytest.raises(RegistryUnavailableError, match="set ADLEVER_SCHEMA_REGISTRY_URL"):
        decoder({}).decode(values)
    trickling = decoder({})
    for value in values[:9]:
        assert reasons(trickling.decode([value])) == ["no_registry"]
    with pytest.raises(RegistryUnavailableError):
        trickling.decode(values[9:])


def test_without_a_registry_stray_binary_records_stall_nothing():
    reading = decoder({})
    for n in range(50):
        decoded = reading.decode([frame(7, b"stray"), frame(2**30, b"%d" % n), PLAIN])
        assert (reasons(decoded), len(events(decoded))) == (["no_registry", "not_json"], 1)
    assert "ADLEVER_SCHEMA_REGISTRY_URL" in decoded.invalid[0].message


def test_a_registry_needs_the_extra(registry, monkeypatch):
    monkeypatch.delitem(sys.modules, "consumer.kafka.registry", raising=False)
    monkeypatch.setitem(sys.modules, "confluent_kafka.schema_registry", None)
    with pytest.raises(InputError, match=r"ADLEVER_SCHEMA_REGISTRY_URL needs .*\[registry\]"):
        decoder(registry.settings)


EVERY_TYPE = record(
    "a.Tree",
    number=["null", "boolean", "long", "double", "string", "bytes"],
    small="float",
    side={"type": "enum", "name": "Side", "symbols": ["left", "right"]},
    pair=["null", {"type": "fixed", "name": "Pair", "namespace": "b", "size": 2}],
    pairs={"type": "map", "values": "b.Pair"},
    children={"type": "array", "items": "Tree"},
)
pairs = st.binary(min_size=2, max_size=2)
numbers = st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False)


def trees(children):
    return st.fixed_dictionaries(
        {
            "number": st.none() | st.booleans() | numbers | st.text() | st.binary(),
            "small": st.floats(width=32, allow_nan=False),
            "side": st.sampled_from(["left", "right"]),
            "pair": st.none() | pairs,
            "pairs": st.dictionaries(st.text(), pairs, max_size=2),
            "children": st.lists(children, max_size=2),
        }
    )


@settings(max_examples=100)
@given(trees(trees(st.none()).map(lambda tree: tree | {"children": []})), st.data())
def test_avro_is_read_as_fastavro_wrote_it_and_damage_is_only_ever_refused(tree, data):
    read, payload = AvroReader(EVERY_TYPE), encoded(EVERY_TYPE, tree)
    assert read(payload) == tree
    at = data.draw(st.integers(0, len(payload) - 1))
    with pytest.raises(RefusalError):
        read(payload[:at])
    with suppress(RefusalError):
        read(payload[:at] + data.draw(st.binary(max_size=12)) + payload[at + 1 :])


def test_avro_blocks_may_state_their_size():
    assert AvroReader({"type": "array", "items": "long"})(b"\3\4\2\4\2\6\0") == [1, 2, 3]
