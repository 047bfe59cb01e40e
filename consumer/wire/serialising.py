"""Writes records that `EventDecoder` reads back, under any mapping of fields."""

from collections.abc import Callable, Mapping, Sequence
from json.encoder import encode_basestring as quoted

from consumer.errors import InputError
from consumer.wire.paths import Path


def serialiser(
    paths: Mapping[str, Path], names: Sequence[str], kind: tuple[Path, str] | None = None
) -> Callable[..., str]:
    """Return a function that makes a record from the value of each of `names`, given as JSON.

    `kind` is the field and the value that a shared topic needs. A step that picks from an array
    is written as a key, such as "items[0]", which is where a reader looks first.
    Raises InputError if no record can hold both the kind and the fields.
    """
    values = {paths[name]: f"{{{position}}}" for position, name in enumerate(names)}
    if kind:
        place, value = kind
        for name in names:
            if all(ours == theirs for ours, theirs in zip(place, paths[name], strict=False)):
                raise InputError(
                    f"ADLEVER_FIELDS: kind and {name} would both be written to {'.'.join(place)!r}"
                )
        values[place] = _literal(value)
    return _template(values).format


def _template(values: dict[Path, str]) -> str:
    """Return a format string for the JSON object that has each value at its path."""
    members = []
    for key in dict.fromkeys(path[0] for path in values):
        inside = {path[1:]: value for path, value in values.items() if path[0] == key}
        members.append(f"{_literal(key)}:{inside.get(()) or _template(inside)}")
    return "{{" + ",".join(members) + "}}"


def _literal(text: str) -> str:
    return quoted(text).replace("{", "{{").replace("}", "}}")
