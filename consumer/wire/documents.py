"""Parses a record's value whole: JSON as producers really write it, or a Schema Registry frame."""

import codecs
import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import msgspec

from consumer import limits
from consumer.errors import RegistryUnavailableError
from consumer.wire import bounds, protobuf
from consumer.wire.refusal import RefusalError

Reader = Callable[[bytes], Any]
"""Parses a payload, or raises RefusalError."""

_FRAME_BYTES = 5
"""A zero, then the schema's id as a signed 32-bit number."""
_UTF_16_OR_32 = re.compile(rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff|\0*\{\0")
_JSON_OBJECT = re.compile(rb'\s*\{\s*(?:"[^"\0-\x1f]*"\s*:|\}\s*\Z)')
_BINARY = re.compile(rb"[\0-\x08\x0e-\x1f]")
_decode_leniently = json.JSONDecoder(strict=False).decode

_PLAUSIBLE_IDS = range(1, 2**24)
"""Registries count up from 1, or from 100,001."""
_STRAY_FRAMES = 9
_REMEMBERED_IDS = 1000
_SET_THE_URL = "set ADLEVER_SCHEMA_REGISTRY_URL, with adlever's [registry] extra installed"


class Schemas(Protocol):
    def readers(self, schema_ids: Collection[int]) -> Mapping[int, Reader]:
        """Return a reader for each. May block briefly, and raise RegistryUnavailableError."""


def read_all(values: Sequence[bytes | None], schemas: Schemas) -> Iterator[Any]:
    """Yield each value parsed, or its RefusalError. May raise RegistryUnavailableError."""
    schema_ids = list(map(_schema_id, values))
    readers = schemas.readers(set(schema_ids) - {0}) if any(schema_ids) else {}
    for value, schema_id in zip(values, schema_ids, strict=True):
        try:
            if not value:
                raise RefusalError("empty", "the record has no value")
            yield readers[schema_id](value[_FRAME_BYTES:]) if schema_id else read_json(value)
        except RefusalError as refusal:
            yield refusal


def read_json(text: bytes) -> Any:
    """Takes a BOM, NaN and broken strings, so that a field which is skipped spoils no event."""
    if len(text) > bounds.SURELY_WITHIN_BYTES and (
        excess := bounds.excess(text, limits.EVENT_BYTES)
    ):
        raise RefusalError(*excess)
    text = text.removeprefix(codecs.BOM_UTF8)
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, ValueError) as error:
        complaint = str(error)
    try:
        return read_lenient_json(text)
    except ValueError:
        if _UTF_16_OR_32.match(text):
            complaint = "the text is in UTF-16 or UTF-32; send UTF-8"
        elif _BINARY.search(text):
            complaint = "binary data: Protobuf is not read, and Avro needs Schema Registry framing"
        raise RefusalError("not_json", complaint) from None


def read_lenient_json(text: bytes) -> Any:
    """Unlike msgspec, accept NaN, control characters and invalid UTF-8. Raises ValueError."""
    return _decode_leniently(text.decode(errors="surrogateescape"))


def refusing(reason: str, message: str) -> Reader:
    """Return a reader that refuses every payload."""

    def refuse(_payload: bytes) -> Any:
        raise RefusalError(reason, message)

    return refuse


class NoRegistry:
    """Stands in where no registry is set. Framed JSON needs none, and none would help Protobuf.

    A few other frames may be junk that happens to start with a zero, and are refused. Many
    different ones with the same schema come from a real producer, and wait for the setting.
    """

    def __init__(self) -> None:
        self._payload_hashes: dict[int, set[int]] = {}

    def readers(self, schema_ids: Collection[int]) -> Mapping[int, Reader]:
        return {schema_id: partial(self._read, schema_id) for schema_id in schema_ids}

    def _read(self, schema_id: int, payload: bytes) -> Any:
        if schema_id not in _PLAUSIBLE_IDS:
            return read_json(b"\0" + schema_id.to_bytes(4) + payload)
        if _JSON_OBJECT.match(payload):
            return read_json(payload)
        # Avro can look like Protobuf by chance, but not for long.
        if schema_id not in self._payload_hashes and protobuf.is_framed_message(payload):
            raise RefusalError(
                "unsupported_schema", f"schema {schema_id} seems to be Protobuf; send Avro or JSON"
            )
        if len(self._payload_hashes) > _REMEMBERED_IDS:
            self._payload_hashes.clear()
        seen = self._payload_hashes.setdefault(schema_id, set())
        if len(seen) < _STRAY_FRAMES:
            seen.add(hash(payload))
        framing = f"Schema Registry framing (schema {schema_id}, likely Avro)"
        if hash(payload) not in seen:
            raise RegistryUnavailableError(f"records have {framing}; {_SET_THE_URL}")
        raise RefusalError("no_registry", f"the record has {framing}; {_SET_THE_URL}")


def _schema_id(value: bytes | None) -> int:
    """0 for a value that is not framed, or is too large to be read."""
    if not value or value[0] or not _FRAME_BYTES <= len(value) <= limits.EVENT_BYTES:
        return 0
    return max(0, int.from_bytes(value[1:_FRAME_BYTES], signed=True))
