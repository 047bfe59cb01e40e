"""Decodes and validates one kind of event, wherever a user's records have its fields."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import partial
from itertools import compress, repeat
from operator import attrgetter
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from consumer import limits
from consumer.campaigns import Name
from consumer.wire import paths
from consumer.wire.paths import Path
from consumer.wire.refusal import RefusalError

MAX_TS = 10**14
REQUIRED = ("id", "ad")

_TYPES: dict[str, Any] = {
    "id": Annotated[str, Meta(min_length=1, max_length=limits.ID_LENGTH)] | int,
    "order": Annotated[str, Meta(min_length=1, max_length=limits.ID_LENGTH)] | int | None,
    "value": Annotated[float, Meta(ge=0, le=limits.VALUE)] | None,
    "campaign": Name | int | None,
    "ad": Name | int,
    "ts": Annotated[float, Meta(ge=0, le=MAX_TS)] | Annotated[datetime, Meta(tz=True)] | None,
    "ignore": bool | Annotated[int, Meta(ge=0, le=1)] | None,
    "kind": str | int | None,
}
_DIGITS = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_SURROGATE = re.compile("[\ud800-\udfff]")
_FLAGS = {"true": True, "false": False, "1": True, "0": False, 1.0: True, 0.0: False}


class Shape:
    """Makes events: structs that are nested as the records are, with only the mapped fields.

    `decode` is the quick way, for plain JSON. `convert` takes whatever that leaves.
    """

    def __init__(self, fields: dict[str, Path]) -> None:
        self.fields = fields
        self._attributes: dict[str, list[str]] = {}
        self._in_optional_object: set[str] = set()
        self._type = self._struct(fields, [])
        self._decode = msgspec.json.Decoder(self._type).decode
        self._extract = _extractor(fields)
        self._has_picks = any(map(paths.has_picks, fields.values()))

    def decode(
        self, values: Sequence[Any], rows: Sequence[int]
    ) -> tuple[Sequence[int], list[Any], Sequence[int]]:
        """Return the rows that msgspec reads as they are, their events, and the other rows."""
        if self._has_picks:
            return [], [], rows
        events: list[Any] = []
        others = []
        pending = iter(values) if len(rows) == len(values) else map(values.__getitem__, rows)
        while len(events) < len(rows):
            try:
                # `extend` keeps what came before an error, and `pending` goes on after it.
                events.extend(map(self._decode, pending))
            except (msgspec.DecodeError, ValueError, RecursionError):
                others.append(rows[len(events)])
                events.append(None)
        if others:
            return list(compress(rows, events)), list(filter(None, events)), others
        return rows, events, others

    def convert(self, document: Any) -> Any:
        """Return the event in a parsed record. Raises RefusalError."""
        try:
            return msgspec.convert(self._extract(document), self._type)
        except (msgspec.ValidationError, ValueError) as error:
            raise RefusalError("invalid_event", str(error)) from None

    def column(self, name: str, events: Iterable[Any]) -> list[Any]:
        """Each event's value of a field, or None."""
        if name not in self._in_optional_object:
            return list(map(attrgetter(".".join(self._attributes[name])), events))
        for attribute in self._attributes[name]:
            events = map(getattr, events, repeat(attribute), repeat(None))
        return list(events)

    def _struct(self, fields: dict[str, Path], parents: list[str]) -> type[msgspec.Struct]:
        members: list[Any] = []
        keys = {}
        for key, inside in _by_first_step(fields).items():
            name, deeper = next(iter(inside.items()))
            keys[name] = key
            self._attributes[name] = [*parents, name]
            member = self._struct(inside, [*parents, name]) if deeper else _TYPES[name]
            if inside.keys() & REQUIRED:
                members.append((name, member))
                continue
            members.append((name, member | None, None))
            if deeper:
                self._in_optional_object |= inside.keys()
        return msgspec.defstruct("Event", members, rename=keys, kw_only=True, gc=False)


def _by_first_step(fields: dict[str, Path]) -> dict[str, dict[str, Path]]:
    groups: dict[str, dict[str, Path]] = {}
    for name, path in fields.items():
        groups.setdefault(path[0], {})[name] = path[1:]
    return groups


def _extractor(fields: dict[str, Path]) -> Callable[[Any], Any]:
    """Return a function that copies the mapped values into objects whose keys are the steps."""
    name, path = next(iter(fields.items()))
    if not path:
        plain = {"ts": _plain_ts, "ignore": _plain_flag, "value": _plain_value}
        return plain.get(name) or partial(_whole_text, name)
    groups = _by_first_step(fields)
    members = [(step, paths.step_lookup(step), _extractor(groups[step])) for step in groups]
    takes_array = all(paths.is_index(step) or step.startswith("[") for step in groups)

    def extract(node: Any) -> Any:
        if type(node) is not dict and not (takes_array and type(node) is list):
            return node  # msgspec will say what is wrong with it.
        return {
            step: extract_inside(value)
            for step, lookup, extract_inside in members
            if (value := lookup(node)) is not None
        }

    return extract


def _plain_ts(value: Any) -> Any:
    if type(value) is str and _DIGITS.fullmatch(value):
        value = float(value)
    if type(value) in (int, float) and value > MAX_TS:
        raise RefusalError(
            "invalid_event",
            "`$.ts` is too large, so it is likely in microseconds or nanoseconds; send "
            "milliseconds or seconds, or use the record's timestamp",
        )
    return _whole_text("ts", value)


def _plain_value(value: Any) -> Any:
    if type(value) is str:
        fault = "is text; send a number, such as 49.9 without quotes"
    elif type(value) not in (int, float):
        return value
    elif type(value) is float and not math.isfinite(value):
        fault = "is not finite"
    elif value < 0:
        fault = "is negative; refunds are not counted"
    elif value > limits.VALUE:
        fault = f"is over the limit of {limits.VALUE:,}"
    else:
        return value
    raise RefusalError("invalid_event", f"`$.value` {fault}")


def _plain_flag(value: Any) -> Any:
    if type(value) is str:
        if (flag := _FLAGS.get(_whole_text("ignore", value).lower())) is None:
            found = "some other text" if value else "an empty string"
            raise RefusalError(
                "invalid_event", f"`$.ignore` is {found}; send true, false, 1, 0 or null"
            )
        return flag
    return _FLAGS.get(value, value) if type(value) is float else value


def _whole_text(name: str, value: Any) -> Any:
    if type(value) is str and not value.isascii() and _SURROGATE.search(value):
        raise RefusalError("not_json", f"`{name}` is not UTF-8, or has half a surrogate pair")
    return value
