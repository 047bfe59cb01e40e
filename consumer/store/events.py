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
        ("name", "<u2"),  # The number of an impression's tally name, from 1. A click has 0.
        ("source", "<u2"),  # These two say which record the event came from.
        ("offset", "<i8"),
    ]
)
CONVERSION = np.dtype([*EVENT.descr, ("order", "V16"), ("value", "<i8")])
"""It begins as an event does. `order` is a hash."""
_CONVERSION = [*range(9), *range(16, 22), *range(24, 28), *range(40, 49), *range(56, 62)]
"""The bytes that lua/conversions.lua reads, before those that pick the shard."""
_NO_ORDER_SEED = 1
_IMPLIED, _HOME, _MARK, _SHARD = slice(0, 2), slice(0, 4), slice(2, 9), slice(12, 16)
_ENTRY = [*range(2, 9), *range(16, 22), *range(24, 28), 0, 0, 0]
"""The mark and the times, and three bytes for the slot."""
_SHARED, _UNKNOWN, _CLICK = 1, 2, 4
_MAX_TS_MS = 2**47 - 1


class Packed(NamedTuple):
    columns: list[bytes]
    """Those of the events, and then the journal's lines, in the order that count.lua takes."""
    unknown_lines: int


def make_events(ids: Sequence[str], ts_ms: NDArray[Any], arrival_s: NDArray[Any]) -> Events:
    events = np.zeros(len(ids), EVENT)
    events["hash"] = np.frombuffer(b"".join(map(xxh3_128_digest, map(str.encode, ids))), "V16")
    events["ts_ms"] = np.minimum(ts_ms, _MAX_TS_MS)
    events["arrival_s"] = arrival_s
    return events


def make_conversions(
    events: Events, ids: Sequence[str], orders: Sequence[str | None], values: NDArray[np.int64]
) -> Events:
    """Where there is no order, the id stands for one that no other can be."""
    conversions = np.zeros(len(events), CONVERSION)
    _bytes(conversions)[:, : EVENT.itemsize] = _bytes(events)
    hashes = (
        xxh3_128_digest(order.encode()) if order else xxh3_128_digest(id_.encode(), _NO_ORDER_SEED)
        for id_, order in zip(ids, orders, strict=True)
    )
    conversions["order"], conversions["value"] = np.frombuffer(b"".join(hashes), "V16"), values
    return conversions


def packed_conversions(events: Events, conversions: Events) -> tuple[bytes, bytes]:
    """Return the two arguments that count.lua takes for conversions."""
    places = [*_CONVERSION, *range(_SHARD.start, _SHARD.stop)]
    return _bytes(events)[:, _SHARD].tobytes(), _bytes(conversions).take(places, axis=1).tobytes()


def join_events(pieces: Iterable[Events], kind: np.dtype[np.void] = EVENT) -> Events:
    # Ten times quicker than np.concatenate, which compares the fields of each piece.
    return np.frombuffer(b"".join([piece.tobytes() for piece in pieces]), kind)


def shard_of(events: Events, shards: int | NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.frombuffer(_bytes(events)[:, _SHARD].tobytes(), "<u4") % shards)


def by_part(events: Events) -> Events:
    """Sort events so that, however large the join, those for one of its keys come together.

    The low bits of a home above those of a part decide first. One id's events keep their order.
    """
    homes = np.frombuffer(_bytes(events)[:, _HOME].tobytes(), "<u4")
    order = _reversed_bits()[(homes // BUCKETS_A_PART).astype(np.uint16)].argsort(kind="stable")
    return np.frombuffer(_bytes(events).take(order, axis=0).data, EVENT) if len(events) else events


def packed(events: Events, slots: NDArray[np.int64], unknown: NDArray[np.bool_]) -> Packed:
    """`slots` has each event's: 0 for a click, and a number from 1 where it is `unknown`.

    A line is a tally and a second: that of an impression's `ts`, or of its arrival if earlier.
    """
    raw, shown = _bytes(events), slots > 0
    entries = raw.take(_ENTRY, axis=1)
    entries[:, -SLOT_BYTES:] = slots.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :SLOT_BYTES]
    flags = _shared(raw) * _SHARED + unknown * _UNKNOWN + ~shown * _CLICK

    seconds = np.maximum(np.minimum(events["ts_ms"] // 1000, events["arrival_s"]), 0)
    keys = (~unknown * 2**56 | slots << 32 | seconds) * shown
    # The key 0, which clicks have, is always there to take the number 0.
    keys, numbers, counts = np.unique(np.append(keys, 0), return_inverse=True, return_counts=True)
    lines = np.empty(len(keys), LINE)
    lines["slot_and_kind"], lines["second"], lines["count"] = keys >> 32 & SLOT_MASK, keys, counts

    columns = raw[:, _HOME], raw[:, _MARK], entries, flags.astype(np.uint8)
    of_lines = numbers[:-1].astype("<u2"), lines[1:]
    unknown_lines = int(keys.searchsorted(2**56)) - 1
    return Packed([column.tobytes() for column in (*columns, *of_lines)], unknown_lines)


def _shared(raw: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Mark the events that may be in the same bucket as another."""
    implied = np.frombuffer(raw[:, _IMPLIED].tobytes(), "<u2")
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
