"""Events in the form that count.lua reads: a column of packed bytes for each field."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from consumer.store.books import SLOT_BYTES
from consumer.store.journal import LINE, SLOT_MASK
from consumer.store.shard import BUCKETS_A_PART

Events = NDArray[np.void]

EVENT = np.dtype(
    [
        ("hash", "V16"),
        ("ts_ms", "<i8"),
        ("arrival_s", "<u4"),
        ("name", "<u2"),  # An impression's place in the batch's names, from 1. A click has 0.
        ("run", "<u2"),  # With the offset, this finds the record, should it become a dead letter.
        ("offset", "<i8"),
    ]
)
CONVERSION = np.dtype([*EVENT.descr, ("order", "V16"), ("value", "<i8")])
"""An event, followed by the hash of its order and by its value."""


def _bytes_of(field: str, start: int, stop: int) -> slice:
    """Where these bytes of a field are in an event or a conversion."""
    assert CONVERSION.fields
    offset = CONVERSION.fields[field][1]
    return slice(offset + start, offset + stop)


# The parts of an id's hash overlap: see "The join" in docs/storage.md.
_BUCKET_HASH = _bytes_of("hash", 0, 4)
_IMPLIED_BY_BUCKET = _bytes_of("hash", 0, 2)
_FINGERPRINT = _bytes_of("hash", 2, 9)
_SHARD_HASH = _bytes_of("hash", 12, 16)
_ID_KEY, _ORDER_KEY = _bytes_of("hash", 0, 9), _bytes_of("order", 0, 9)
_TS, _ARRIVAL = _bytes_of("ts_ms", 0, 6), _bytes_of("arrival_s", 0, 4)
_VALUE = _bytes_of("value", 0, 6)
_ROOM_FOR_SLOT = slice(0, SLOT_BYTES)

_PACKED_ENTRY: NDArray[np.intp] = np.r_[_FINGERPRINT, _TS, _ARRIVAL, _ROOM_FOR_SLOT]
_PACKED_CONVERSION = np.r_[_ID_KEY, _TS, _ARRIVAL, _ORDER_KEY, _VALUE, _SHARD_HASH]
"""The bytes to copy for an ENTRY of lua/shard.lua, and for a CONVERSION of lua/conversions.lua."""

_SHARED, _UNKNOWN, _CLICK = 1, 2, 4
"""The flags of lua/join.lua."""
_NO_ORDER_SEED = 1
_MAX_TS_MS = 2**47 - 1
_KNOWN_LINE = 2**56
"""Added to a line's sort key, so that the lines of unknown tallies come first."""


class Packed(NamedTuple):
    """Arguments of lua/count.lua, in order. All but `lines` have a value for each event."""

    bucket_hashes: bytes
    fingerprints: bytes
    entries: bytes
    flags: bytes
    line_numbers: bytes
    lines: bytes


def make_events(ids: Sequence[str], ts_ms: NDArray[Any], arrival_s: NDArray[Any]) -> Events:
    events = np.zeros(len(ids), EVENT)
    events["hash"] = np.frombuffer(b"".join(map(xxh3_128_digest, map(str.encode, ids))), "V16")
    events["ts_ms"] = np.minimum(ts_ms, _MAX_TS_MS)
    events["arrival_s"] = arrival_s
    return events


def make_conversions(
    events: Events, ids: Sequence[str], orders: Sequence[str | None], values: NDArray[np.int64]
) -> Events:
    """A conversion with no order is its own: its id is hashed, with a seed that no order has."""
    conversions = np.zeros(len(events), CONVERSION)
    _bytes(conversions)[:, : EVENT.itemsize] = _bytes(events)
    hashes = (
        xxh3_128_digest(order.encode()) if order else xxh3_128_digest(id_.encode(), _NO_ORDER_SEED)
        for id_, order in zip(ids, orders, strict=True)
    )
    conversions["order"], conversions["value"] = np.frombuffer(b"".join(hashes), "V16"), values
    return conversions


def packed_conversions(events: Events, conversions: Events) -> tuple[bytes, bytes]:
    """Return the events' shard hashes, and the conversions, as count.lua takes them."""
    shard_hashes = _bytes(events)[:, _SHARD_HASH]
    return shard_hashes.tobytes(), _bytes(conversions).take(_PACKED_CONVERSION, axis=1).tobytes()


def concatenate_events(pieces: Iterable[Events], kind: np.dtype[np.void] = EVENT) -> Events:
    # Ten times quicker than np.concatenate, which compares the fields of each piece.
    return np.frombuffer(b"".join([piece.tobytes() for piece in pieces]), kind)


def shard_of(events: Events, shards: int | NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.frombuffer(_bytes(events)[:, _SHARD_HASH].tobytes(), "<u4") % shards)


def sorted_by_part(events: Events) -> Events:
    """Bring together the events for each part of the join, so that one HMGET serves them all.

    A part's number is the low bits of `bucket hash // BUCKETS_A_PART`, and more bits count as the
    join grows. Sorting by those bits in reverse therefore works for a join of any size. One id's
    events keep their order.
    """
    bucket_hashes = np.frombuffer(_bytes(events)[:, _BUCKET_HASH].tobytes(), "<u4")
    parts = (bucket_hashes // BUCKETS_A_PART).astype(np.uint16)
    order = _reversed_bits()[parts].argsort(kind="stable")
    return np.frombuffer(_bytes(events).take(order, axis=0).data, EVENT) if len(events) else events


def packed(
    events: Events, slots: NDArray[np.int64], unknown: NDArray[np.bool_]
) -> tuple[Packed, int]:
    """Return the arguments, and how many of their lines are for unknown tallies.

    `slots` and `unknown` are by event, as in `known_slots.Lookup`.
    """
    raw, is_click = _bytes(events), slots == 0
    entries = raw.take(_PACKED_ENTRY, axis=1)
    entries[:, -SLOT_BYTES:] = slots.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :SLOT_BYTES]
    flags = _may_share_bucket(raw) * _SHARED + unknown * _UNKNOWN + is_click * _CLICK
    lines, line_numbers, unknown_lines = _journal_lines(events, slots, unknown)
    arguments = Packed(
        bucket_hashes=raw[:, _BUCKET_HASH].tobytes(),
        fingerprints=raw[:, _FINGERPRINT].tobytes(),
        entries=entries.tobytes(),
        flags=flags.astype(np.uint8).tobytes(),
        line_numbers=line_numbers.astype("<u2").tobytes(),
        lines=lines.tobytes(),
    )
    return arguments, unknown_lines


def _journal_lines(
    events: Events, slots: NDArray[np.int64], unknown: NDArray[np.bool_]
) -> tuple[NDArray[np.void], NDArray[np.intp], int]:
    """Count the impressions by tally and second: that of `ts`, or of the arrival if earlier.

    Returns the lines; each event's line, from 1, or 0 for a click; and how many of the first
    lines are for unknown tallies.
    """
    seconds = np.maximum(np.minimum(events["ts_ms"] // 1000, events["arrival_s"]), 0)
    keys = (~unknown * _KNOWN_LINE | slots << 32 | seconds) * (slots > 0)
    # Clicks have the key 0. Adding one more makes it line 0 in every batch, which is then dropped.
    keys, numbers, counts = np.unique(np.append(keys, 0), return_inverse=True, return_counts=True)
    lines = np.empty(len(keys), LINE)
    lines["slot_and_kind"] = keys >> 32 & SLOT_MASK
    lines["second"] = keys  # Their low 32 bits.
    lines["count"] = counts
    return lines[1:], numbers[:-1], int(keys.searchsorted(_KNOWN_LINE)) - 1


def _may_share_bucket(raw: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Which events agree with another in the bytes that every size of join picks a bucket by."""
    implied = np.frombuffer(raw[:, _IMPLIED_BY_BUCKET].tobytes(), "<u2")
    order = implied.argsort(kind="stable")
    repeats = np.flatnonzero(np.diff(implied[order]) == 0)
    shared = np.zeros(len(raw), bool)
    shared[order[repeats]] = shared[order[repeats + 1]] = True
    return shared


@cache
def _reversed_bits() -> NDArray[np.uint16]:
    numbers = np.arange(2**16, dtype=np.uint16)
    return np.asarray(sum((numbers >> bit & 1) << (15 - bit) for bit in range(16)))


def _bytes(events: Events) -> NDArray[np.uint8]:
    return events.view(np.uint8).reshape(len(events), events.itemsize)
