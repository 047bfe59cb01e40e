"""Reads the values of a campaign's features from its impressions, and writes them.

Decoding an event passes over its context, so no context can spoil one. Only the records of a
campaign with features are parsed again here, for those features alone.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

import msgspec

from consumer import limits
from consumer.contexts import Context, sendable_text
from consumer.wire import paths
from consumer.wire.documents import read_json
from consumer.wire.fields import Fields
from consumer.wire.paths import Lookup, Path
from consumer.wire.refusal import RefusalError

_T = TypeVar("_T")
_CACHED_CONTEXTS, _CACHED_BYTES = 100_000, 512
_NULL = msgspec.Raw(b"null")
_encode = msgspec.json.Encoder().encode


def feature_lookup(fields: Fields, feature: str) -> Lookup:
    """Return what finds a feature's value in a parsed impression, whatever its type."""
    if feature in fields.features:
        return paths.lookup(fields.features[feature])
    whole = paths.lookup(fields.context)
    return lambda record: found.get(feature) if type(found := whole(record)) is dict else None


def context_in(record: Any, fields: Fields, features: Sequence[str]) -> Context:
    """What a `ContextReader` makes of one parsed impression."""
    return tuple([sendable_text(feature_lookup(fields, feature)(record)) for feature in features])


class ContextReader(Generic[_T]):
    """Gives what `convert` makes of each impression's context. It never raises on a record."""

    def __init__(
        self, fields: Fields, features: Sequence[str], convert: Callable[[Context], _T]
    ) -> None:
        self._lookups = [feature_lookup(fields, feature) for feature in features]
        self._convert = convert
        self._prune = _pruner([fields.path_of(feature) for feature in features])
        self._by_pruned = _Cache(self._of_json)

    @property
    def cached(self) -> int:
        return len(self._by_pruned)

    def read(
        self, values: Sequence[Any], rows: Sequence[int], documents: Mapping[int, Any]
    ) -> list[_T]:
        """`documents` has the parsed records of the rows that are not plain JSON."""
        if documents:
            plain = iter(self.read(values, [row for row in rows if row not in documents], {}))
            return [self._of(documents[row]) if row in documents else next(plain) for row in rows]
        own = values if len(rows) == len(values) else list(map(values.__getitem__, rows))
        if not self._prune:
            return list(map(self._of_json, own))
        found: list[_T] = []
        pruned = map(_encode, map(self._prune, own))
        while len(found) < len(own):
            try:
                # `extend` keeps what came before an error, and `pruned` goes on after it.
                found.extend(map(self._by_pruned.__getitem__, pruned))
            except (msgspec.DecodeError, ValueError, RecursionError):
                found.append(self._of_json(own[len(found)]))
        return found

    def _of_json(self, record: bytes) -> _T:
        try:
            return self._of(read_json(record))
        except RefusalError:
            return self._of(None)

    def _of(self, record: Any) -> _T:
        return self._convert(tuple([sendable_text(lookup(record)) for lookup in self._lookups]))


class _Cache(dict[bytes, _T]):
    def __init__(self, make: Callable[[bytes], _T]) -> None:
        self._make = make

    def __missing__(self, key: bytes) -> _T:
        if len(self) >= _CACHED_CONTEXTS:
            self.clear()
        made = self._make(key)
        if len(key) <= _CACHED_BYTES:
            self[key] = made
        return made


def with_context(record: bytes, fields: Fields, context: Mapping[str, object]) -> bytes:
    """Add a context to an impression's JSON, where `fields` looks for it.

    It leaves out missing values, and overwrites nothing. A context that would take the record over
    its limit is left out whole.
    """
    document = msgspec.json.decode(record)
    for key, value in context.items():
        if text := sendable_text(value):
            _place(document, fields.path_of(key), value if isinstance(value, int) else text)
    longer = _encode(document)
    return longer if len(longer) <= limits.EVENT_BYTES else record


def _place(node: Any, path: Path, value: object) -> None:
    for step in path[:-1]:
        if type(node := node.setdefault(step, {})) is not dict:
            return
    node.setdefault(path[-1], value)


def _pruner(wanted: list[Path]) -> Callable[[bytes], Any] | None:
    """Return a decoder that keeps only these paths, as raw JSON. None if msgspec cannot.

    What it keeps, encoded again, is a short cache key that equal contexts share.
    """
    if not any(map(paths.has_picks, wanted)):
        with suppress(ValueError):  # A key with a quote in it.
            return msgspec.json.Decoder(_struct(wanted)).decode
    return None


def _struct(wanted: list[Path]) -> type[msgspec.Struct]:
    keys = {f"key{n}": key for n, key in enumerate(dict.fromkeys(path[0] for path in wanted))}
    members: list[Any] = []
    for name, key in keys.items():
        inside = [path[1:] for path in wanted if path[0] == key]
        if all(inside):
            members.append((name, _struct(inside) | str | None, None))
        else:
            members.append((name, msgspec.Raw, _NULL))
    return msgspec.defstruct("Pruned", members, rename=keys, gc=False)
