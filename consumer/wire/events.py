"""Turns record values into columns of events, a batch at a time.

Plain JSON is decoded in bulk. The records that this leaves are then parsed one by one, which
reads framed records and looser JSON, and finds what is wrong with the rest.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import compress
from operator import not_
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer import limits
from consumer.ledger.orders import NO_VALUE, UNITS
from consumer.wire import bounds, paths
from consumer.wire.documents import NoRegistry, Schemas, read_all
from consumer.wire.fields import Fields
from consumer.wire.refusal import RefusalError
from consumer.wire.shapes import REQUIRED, Shape

_MIN_EPOCH_MS = 10**11
"""A smaller `ts` is in seconds."""


class Invalid(NamedTuple):
    row: int
    reason: str
    message: str


class Purchases(NamedTuple):
    """The order and the value of each conversion."""

    orders: list[str | None]
    values: NDArray[np.int64]
    """In `orders.UNITS`, or `orders.NO_VALUE`."""


class Columns(NamedTuple):
    """The events of one kind. `rows` says which of the values each came from, in order."""

    rows: Sequence[int]
    ids: list[str]
    ts_ms: NDArray[np.float64]
    """NaN where there is no `ts`."""
    ads: list[tuple[str | int | None, str | int]] | None
    """The campaign and ad of each impression, as sent. None for the other kinds."""
    purchases: Purchases | None = None
    """None for any kind but conversions."""


class Presence(NamedTuple):
    had: int
    lacked: int


@dataclass
class Decoded:
    columns: list[Columns] = field(default_factory=list)
    invalid: list[Invalid] = field(default_factory=list)
    ignored: int = 0
    withheld: set[int] = field(default_factory=set)
    """Invalid rows of a shared topic whose kind could not be read. They may be anyone's personal
    data, so their dead letters must carry no value."""
    presence: dict[str, Presence] = field(default_factory=dict)
    """For each optional field that the user mapped, by its name in the mapping, how many valid
    events had it. Under `kind`, how many readable records of a shared topic had one."""
    documents: dict[int, Any] = field(default_factory=dict)
    """By row, the events that were parsed one by one. Their contexts are read from these."""

    def count_presence(self, name: str, column: list[Any]) -> None:
        had, lacked = self.presence.get(name, (0, 0))
        missing = 0 if all(column) else column.count(None)
        self.presence[name] = Presence(had + len(column) - missing, lacked + missing)


@dataclass
class _EventsOfKind:
    """The events of one kind in a batch."""

    rows: Sequence[int]
    events: list[Any]
    parsed_singly: list[tuple[int, Any]] = field(default_factory=list)
    """Each row that was parsed by itself, with its event."""

    def in_order(self) -> tuple[Sequence[int], list[Any]]:
        if not self.parsed_singly:
            return self.rows, self.events
        by_row = dict(zip(self.rows, self.events, strict=True)) | dict(self.parsed_singly)
        rows = sorted(by_row)
        return rows, list(map(by_row.__getitem__, rows))


class EventDecoder:
    """Reads one topic, which holds one kind of event or several. With several it is shared: it
    may hold anything else too."""

    def __init__(
        self,
        fields: Fields,
        *,
        impressions: bool,
        clicks: bool,
        conversions: bool = False,
        schemas: Schemas | None = None,
    ) -> None:
        self.schemas = schemas or NoRegistry()
        self.shared = impressions + clicks + conversions > 1
        self.shapes: dict[str, Shape] = {}
        """By the value that the kind field has for them."""
        if impressions:
            self.shapes[fields.impression_kind] = Shape(fields.impression)
        if clicks:
            self.shapes[fields.click_kind] = Shape(fields.click)
        if conversions:
            self.shapes[fields.conversion_kind] = Shape(fields.conversion)
        self._fields = fields
        self._kind_shape = Shape({"kind": fields.kind})
        self._kind_lookup = paths.lookup(fields.kind)

    def decode(self, values: Sequence[bytes | None]) -> Decoded:
        """Each value becomes an event, is ignored, or is invalid.

        Raises only RegistryUnavailableError, after which the same values may be tried again.
        """
        decoded = Decoded()
        rows_by_kind, unsorted = self._by_kind(values, decoded)
        left: dict[int, str | None] = dict.fromkeys(unsorted)
        found = {}
        for kind, rows in rows_by_kind.items():
            rows, over_limit = _within_bounds(values, rows)
            rows, events, others = self.shapes[kind].decode(values, rows)
            found[kind] = _EventsOfKind(rows, events)
            left |= dict.fromkeys([*over_limit, *others], kind)
        if left:
            self._one_by_one(values, left, found, decoded)
        for kind, shape in self.shapes.items():
            self._add_columns(shape, *found[kind].in_order(), decoded)
        return decoded

    def kind_of(self, document: Any) -> str | None:
        """The kind of a parsed record. None if it has none."""
        if not self.shared:
            return next(iter(self.shapes))
        kind = self._kind_lookup(document)
        return str(kind) if type(kind) in (str, int) else None

    def _by_kind(
        self, values: Sequence[bytes | None], decoded: Decoded
    ) -> tuple[dict[str, Sequence[int]], Sequence[int]]:
        """Return the rows of each kind, and those whose kind is not known yet."""
        rows: Sequence[int] = range(len(values))
        if not self.shared:
            return dict.fromkeys(self.shapes, rows), ()
        if not all(values):
            rows = list(compress(rows, values))
            decoded.count_presence("kind", [None] * (len(values) - len(rows)))
        rows, events, unsorted = self._kind_shape.decode(values, rows)
        kinds = self._kind_shape.column("kind", events)
        decoded.count_presence("kind", kinds)
        by_kind: dict[str, Sequence[int]] = {
            kind: list(compress(rows, map(_json_forms(kind).__contains__, kinds)))
            for kind in self.shapes
        }
        decoded.ignored += len(values) - len(unsorted) - sum(map(len, by_kind.values()))
        return by_kind, unsorted

    def _one_by_one(
        self,
        values: Sequence[bytes | None],
        left: dict[int, str | None],
        found: dict[str, _EventsOfKind],
        decoded: Decoded,
    ) -> None:
        """`left` holds the rows to read, each with its kind if that is known."""
        rows, new_kinds = sorted(left), []
        documents = read_all([values[row] for row in rows], self.schemas)
        for row, document in zip(rows, documents, strict=True):
            kind = left[row]
            try:
                if isinstance(document, RefusalError):
                    raise document
                if kind is None:
                    new_kinds.append(kind := self.kind_of(document))
                if kind is not None and kind in found:
                    found[kind].parsed_singly.append((row, self.shapes[kind].convert(document)))
                    decoded.documents[row] = document
                else:
                    decoded.ignored += 1
            except RefusalError as refusal:
                decoded.invalid.append(Invalid(row, refusal.reason, str(refusal)))
                if kind is None:
                    decoded.withheld.add(row)
        if new_kinds:
            decoded.count_presence("kind", new_kinds)

    def _add_columns(
        self, shape: Shape, rows: Sequence[int], events: list[Any], decoded: Decoded
    ) -> None:
        is_conversion = "order" in shape.fields
        is_click = not is_conversion and "ad" not in shape.fields
        columns = {name: shape.column(name, events) for name in shape.fields}
        for name, column in columns.items():
            mapped = self._fields.mapped_as(name, click=is_click, conversion=is_conversion)
            if mapped and name not in REQUIRED:
                decoded.count_presence(mapped, column)
        if any(columns["ignore"]):
            kept = list(map(not_, columns["ignore"]))
            decoded.ignored += kept.count(False)
            rows = list(compress(rows, kept))
            columns = {name: list(compress(column, kept)) for name, column in columns.items()}
        if rows:
            ads = purchases = None
            if is_conversion:
                purchases = _purchases(columns["order"], columns["value"])
            elif not is_click:
                ads = list(zip(columns["campaign"], columns["ad"], strict=True))
            decoded.columns.append(
                Columns(rows, _texts(columns["id"]), _epoch_ms(columns["ts"]), ads, purchases)
            )


def _purchases(orders: list[Any], values: list[float | None]) -> Purchases:
    """Rounding gives the exact units, as a float is precise enough for any value in the limit."""
    units = np.nan_to_num((np.array(values, float) * UNITS).round(), nan=NO_VALUE)
    return Purchases(
        [None if each is None else str(each) for each in orders], units.astype(np.int64)
    )


def _texts(ids: list[Any]) -> list[str]:
    try:
        "".join(ids)  # The quickest way to learn that none is a number.
    except TypeError:
        return list(map(str, ids))
    return ids


def _json_forms(kind: str) -> set[str | int]:
    """The values that mean this kind: its text, and also the number if the text is one."""
    return {kind, int(kind)} if re.fullmatch("0|-?[1-9][0-9]*", kind) else {kind}


def _within_bounds(
    values: Sequence[Any], rows: Sequence[int]
) -> tuple[Sequence[int], Sequence[int]]:
    """Return the rows that are safe to decode as JSON, and the others."""
    own = values if len(rows) == len(values) else list(map(values.__getitem__, rows))
    if all(own) and max(map(len, own), default=0) <= bounds.SURELY_WITHIN_BYTES:
        return rows, ()
    over = [not value or bounds.excess(value, limits.EVENT_BYTES) for value in own]
    if not any(over):
        return rows, ()
    return list(compress(rows, map(not_, over))), list(compress(rows, over))


def _epoch_ms(ts: list[Any]) -> NDArray[np.float64]:
    try:
        numbers = np.fromiter(ts, float, len(ts))
        in_seconds = numbers < _MIN_EPOCH_MS
    except TypeError:
        numbers = np.array([t.timestamp() if isinstance(t, datetime) else t for t in ts], float)
        in_seconds = (numbers < _MIN_EPOCH_MS) | [isinstance(t, datetime) for t in ts]
    numbers[in_seconds] *= 1000
    return numbers.round()
