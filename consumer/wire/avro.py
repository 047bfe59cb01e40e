"""Reads Avro's binary encoding into the values that parsed JSON has, and datetimes.

Unlike fastavro, it does work in proportion to a payload's size, whatever the payload claims, and a
bad UUID or date in a field that nobody maps does not spoil the record.
"""

import math
import struct
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any
from uuid import UUID

from consumer import limits
from consumer.wire.refusal import RefusalError

_FREE_VALUES, _VALUES_PER_BYTE = 1000, 8
"""A payload's budget. Nulls and empty records take no bytes, so its size alone is no bound."""

_EPOCH, _LOCAL_EPOCH = datetime(1970, 1, 1, tzinfo=UTC), datetime(1970, 1, 1)
# Each logical type's zero, and its unit in nanoseconds.
_TIMES = {
    "timestamp-millis": (_EPOCH, 10**6),
    "timestamp-micros": (_EPOCH, 10**3),
    "timestamp-nanos": (_EPOCH, 1),
    "local-timestamp-millis": (_LOCAL_EPOCH, 10**6),
    "local-timestamp-micros": (_LOCAL_EPOCH, 10**3),
    "local-timestamp-nanos": (_LOCAL_EPOCH, 1),
    "date": (_LOCAL_EPOCH, 86_400 * 10**9),
}


class _Payload:
    __slots__ = ("at", "budget", "data", "depth")

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at = self.depth = 0
        self.budget = _FREE_VALUES + _VALUES_PER_BYTE * len(data)

    def long(self) -> int:
        data, at = self.data, self.at
        zigzag = shift = 0
        while (byte := data[at]) > 127:
            zigzag |= (byte & 127) << shift
            at, shift = at + 1, shift + 7
            if shift > 63:
                raise ValueError("a number is longer than 64 bits")
        zigzag |= byte << shift
        self.at = at + 1
        return (zigzag >> 1) ^ -(zigzag & 1)

    def take(self, size: int) -> bytes:
        start, self.at = self.at, self.at + size
        if not start <= self.at <= len(self.data):
            raise ValueError("a length is out of range")
        return self.data[start : self.at]

    def string(self) -> str:
        return self.take(self.long()).decode(errors="surrogateescape")

    def choice(self, choices: Sequence[Any]) -> Any:
        if not 0 <= (index := self.long()) < len(choices):
            raise ValueError("the index of a union or an enum is out of range")
        return choices[index]

    def enter(self, values: int) -> None:
        """Go one level down, to read this many values. The caller lowers `depth` after them."""
        self.depth += 1
        self.budget -= values
        if self.depth > limits.NESTING:
            raise RefusalError(
                "too_deep", f"nested deeper than the limit of {limits.NESTING} levels"
            )
        if self.budget < 0:
            raise ValueError("it claims more values than its size allows")

    def items(self) -> Iterator[int]:
        """Yield once for each item of an array or a map."""
        while count := self.long():
            if count < 0:
                self.long()  # The block's size in bytes.
            self.enter(abs(count))
            yield from range(abs(count))
            self.depth -= 1


_Read = Callable[[_Payload], Any]

_PRIMITIVES: dict[str, _Read] = {
    "null": lambda _: None,
    "boolean": lambda payload: payload.take(1) != b"\0",
    "int": _Payload.long,
    "long": _Payload.long,
    "float": lambda payload: struct.unpack("<f", payload.take(4))[0],
    "double": lambda payload: struct.unpack("<d", payload.take(8))[0],
    "bytes": lambda payload: payload.take(payload.long()),
    "string": _Payload.string,
}


class AvroReader:
    """Reads the payloads that were written with one schema."""

    def __init__(self, schema: Any, references: Sequence[Any] = ()) -> None:
        """`references` define types for those after them. Raises ValueError for a bad schema."""
        self._named = dict(_PRIMITIVES)
        try:
            *_, self._read = [self._compile(each, "") for each in (*references, schema)]
        except (LookupError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError(f"{type(error).__name__}: {error}") from None

    def __call__(self, data: bytes) -> Any:
        payload = _Payload(data)
        try:
            document = self._read(payload)
            if payload.at < len(data):
                raise ValueError("bytes are left over")
        except (ValueError, IndexError, RecursionError) as error:
            cause = "it ends too soon" if isinstance(error, IndexError) else error
            raise RefusalError("not_avro", f"does not fit its Avro schema: {cause}") from None
        return document

    def _compile(self, schema: Any, namespace: str) -> _Read:
        if isinstance(schema, str):
            return self._named.get(f"{namespace}.{schema}") or self._named[schema]
        if isinstance(schema, list):
            branches = [self._compile(branch, namespace) for branch in schema]
            return lambda payload: payload.choice(branches)(payload)
        match schema["type"]:
            case "record" | "error" | "enum" | "fixed":
                return self._define(schema, namespace)
            case "array":
                item = self._compile(schema["items"], namespace)
                return lambda payload: [item(payload) for _ in payload.items()]
            case "map":
                value = self._compile(schema["values"], namespace)
                return lambda payload: {payload.string(): value(payload) for _ in payload.items()}
            case "int" | "long" if schema.get("logicalType") in _TIMES:
                return partial(_time, *_TIMES[schema["logicalType"]])
            case "bytes" if schema.get("logicalType") == "decimal":
                return partial(_decimal, _PRIMITIVES["bytes"], _scale(schema))
        return self._compile(schema["type"], namespace)

    def _define(self, schema: dict[str, Any], namespace: str) -> _Read:
        own_namespace, _, name = schema["name"].rpartition(".")
        namespace = own_namespace or schema.get("namespace", namespace) or ""
        full_name = f"{namespace}.{name}".removeprefix(".")
        if schema["type"] == "enum":
            self._named[full_name] = partial(_Payload.choice, choices=list(schema["symbols"]))
        elif schema["type"] == "fixed":
            fixed = partial(_Payload.take, size=int(schema["size"]))
            is_uuid = schema.get("logicalType") == "uuid" and schema["size"] == 16
            self._named[full_name] = _uuid if is_uuid else fixed
            if schema.get("logicalType") == "decimal":
                self._named[full_name] = partial(_decimal, fixed, _scale(schema))
        else:
            fields: list[tuple[str, _Read]] = []
            aliases: list[tuple[str, str]] = []
            # Named before its fields are compiled, since they may refer to it.
            self._named[full_name] = partial(_record, fields, aliases)
            for field in schema["fields"]:
                fields.append((str(field["name"]), self._compile(field["type"], namespace)))
                aliases += [(str(alias), fields[-1][0]) for alias in field.get("aliases") or ()]
        return self._named[full_name]


def _record(
    fields: list[tuple[str, _Read]], aliases: list[tuple[str, str]], payload: _Payload
) -> dict[str, Any]:
    payload.enter(len(fields))
    record = {name: read(payload) for name, read in fields}
    payload.depth -= 1
    for former_name, name in aliases:
        record.setdefault(former_name, record[name])
    return record


def _time(zero: datetime, unit_ns: int, payload: _Payload) -> datetime | str:
    try:
        return zero + timedelta(0, 0, payload.long() * unit_ns // 1000)
    except OverflowError:
        # Such as the largest long, for "never". It spoils the event only if it is mapped.
        return "out of range"


def _scale(schema: dict[str, Any]) -> int:
    scale = schema.get("scale", 0)
    return scale if type(scale) is int and 0 <= scale <= limits.NAME_LENGTH else 0


def _decimal(read_bytes: _Read, scale: int, payload: _Payload) -> float:
    """Money is often written so."""
    unscaled = int.from_bytes(read_bytes(payload), signed=True)
    try:
        return float(unscaled / 10**scale)
    except OverflowError:
        return math.inf


def _uuid(payload: _Payload) -> str:
    return str(UUID(bytes=payload.take(16)))
