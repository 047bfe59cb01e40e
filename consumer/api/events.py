"""Turns the body of /v1/events into the records that this deployment's workers count.

An event is checked by the code that checks a record from Kafka, so the two cannot disagree.
"""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from itertools import repeat
from typing import Any, NamedTuple

import msgspec

from consumer.api import limits
from consumer.api.responses import ApiError
from consumer.campaigns import DEFAULT_CAMPAIGN
from consumer.settings import Settings
from consumer.wire import bounds
from consumer.wire.broken_text import without_half_pairs
from consumer.wire.contexts import with_context
from consumer.wire.documents import read_json
from consumer.wire.fields import Path
from consumer.wire.refusal import RefusalError
from consumer.wire.selections import encode
from consumer.wire.serialising import serialiser
from consumer.wire.shapes import Shape

_FIELD = re.compile(r"`\$\.(\w+)|required field `(\w+)`|^`(\w+)`")
"""Finds the field's name in an error message of msgspec's, or of ours."""
_KEYS = "impressions", "clicks", "conversions"
_CONVERSIONS_OFF = (
    "conversions are off; set ADLEVER_CONVERSIONS_TOPIC on every worker, and run `adlever init`"
)
_NO_CONTEXT = msgspec.Raw()
_Features = Mapping[bytes, tuple[str, ...]]


class _Impression(msgspec.Struct, gc=False):
    context: msgspec.Raw = _NO_CONTEXT


_decode_impression = msgspec.json.Decoder(_Impression).decode


class Records(NamedTuple):
    """The events of one kind in a request."""

    kind: str
    topic: str
    values: list[bytes]


class _Kind:
    """Reads our own names for a kind's fields, and writes those of ADLEVER_FIELDS."""

    def __init__(
        self, settings: Settings, name: str, topic: str, paths: dict[str, Path], tag: str
    ) -> None:
        self.name, self.key, self.topic = name, f"{name}s", topic
        self._fields = settings.fields
        self._shape = Shape({field: (field,) for field in paths})
        shared = settings.is_shared(topic)
        self._serialise = serialiser(
            paths, list(paths), (settings.fields.kind, tag) if shared else None
        )

    def records(
        self, values: list[msgspec.Raw], defaults: dict[str, Any], features: _Features | None
    ) -> Records:
        rows, events, others = self._shape.decode(values, range(len(values)))
        if others:
            by_row = dict(zip(rows, events, strict=True))
            by_row |= {row: self._convert(row, values[row]) for row in others}
            events = [by_row[row] for row in range(len(values))]
        columns = (
            [_json(defaults.get(field) if value is None else value) for value in column]
            for field in self._shape.fields
            for column in [self._shape.column(field, events)]
        )
        records = [each.encode() for each in map(self._serialise, *columns)]
        if self.name == "impression":
            campaigns = self._shape.column("campaign", events)
            records = list(map(self._with_context, records, values, campaigns, repeat(features)))
        return Records(self.name, self.topic, records)

    def _with_context(
        self, record: bytes, value: msgspec.Raw, campaign: object, features: _Features | None
    ) -> bytes:
        """Add only the campaign's features. A context that is not an object has none."""
        name = DEFAULT_CAMPAIGN if campaign is None else str(campaign)
        listed = None if features is None else features.get(name.encode(), ())
        if listed == ():
            return record
        # As in ingest, the first decoding skips the context, so that it can spoil no event.
        with suppress(ValueError, RefusalError):
            raw = _decode_impression(value).context
            if raw and type(context := read_json(bytes(raw))) is dict:
                if listed is None:
                    raise ApiError("unavailable", "the worker has not yet read Redis for features")
                return with_context(record, self._fields, {k: context.get(k) for k in listed})
        return record

    def _convert(self, row: int, value: msgspec.Raw) -> Any:
        try:
            return self._shape.convert(read_json(bytes(value)))
        except RefusalError as refusal:
            field = _FIELD.search(str(refusal))
            place = f"{self.key}[{row}]" + (f".{field[field.lastindex or 0]}" if field else "")
            fault = str(refusal).partition(" - at `$")[0].replace("`$.", "`")
            raise ApiError("invalid_event", f"{place}: {fault}") from None


class EventReader:
    """Safe to share between threads. Raises InputError if ADLEVER_FIELDS cannot be written."""

    def __init__(self, settings: Settings) -> None:
        fields = settings.fields
        kinds = [
            ("impression", settings.impressions_topic, fields.impression, fields.impression_kind),
            ("click", settings.clicks_topic, fields.click, fields.click_kind),
        ]
        if topic := settings.conversions_topic:
            kinds.append(("conversion", topic, fields.conversion, fields.conversion_kind))
        self.kinds = [_Kind(settings, *kind) for kind in kinds]
        lists: list[Any] = [(key, list[msgspec.Raw] | None, None) for key in _KEYS]
        # A list under a mistyped or newer name would be acknowledged, and lost.
        body = msgspec.defstruct("Events", lists, forbid_unknown_fields=True)
        self._decode = msgspec.json.Decoder(body).decode

    def read(self, body: bytes, features: _Features | None = None) -> list[Records]:
        """Return the records of every kind. Raises ApiError if any event is invalid.

        `features` are by campaign, and None while they are not known.
        """
        lists = self._lists(body)
        if (count := sum(map(len, lists))) > limits.EVENTS:
            raise ApiError("too_large", f"{count:,} events are over the limit of {limits.EVENTS:,}")
        defaults = {"campaign": DEFAULT_CAMPAIGN, "ts": time.time_ns() // 10**6, "ignore": False}
        return [
            kind.records(each, defaults, features)
            for kind, each in zip(self.kinds, lists, strict=True)
        ]

    def _lists(self, body: bytes) -> list[list[msgspec.Raw]]:
        if excess := bounds.excess(body, limits.BODY_BYTES):
            raise ApiError("invalid_request", excess.message)
        try:
            lists = self._decode(without_half_pairs(body))
        except ValueError as error:
            raise ApiError("invalid_request", str(error)) from None
        found = [each or [] for each in msgspec.structs.astuple(lists)]
        if any(found[len(self.kinds) :]):
            raise ApiError("invalid_request", _CONVERSIONS_OFF)
        return found[: len(self.kinds)]


def _json(value: Any) -> str:
    """A whole number was read as a float, and is written as it was sent."""
    return encode(int(value) if type(value) is float and value.is_integer() else value).decode()
