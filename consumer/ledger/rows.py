"""Rows of the ledger, held as columns."""

from collections.abc import Container, Iterable
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]

_PERIOD = "start_s", "resolution"
_decode_columns = msgspec.msgpack.Decoder(dict[str, tuple[str, bytes]]).decode


class Rows(NamedTuple):
    """A tally may have several rows for one period. They add up."""

    tally: Integers
    """An index into the list of names that goes with the rows."""
    start_s: Integers
    resolution: Integers
    """With `start_s`, the period: see periods.py."""
    impressions: Integers
    clicks: Integers

    @property
    def size(self) -> int:
        return len(self.tally)

    @property
    def sums(self) -> tuple[Integers, ...]:
        return self.impressions, self.clicks

    def where(self, chosen: Any) -> "Rows":
        """Return the rows that a mask, a slice or an array of indexes picks."""
        return Rows(*(column[chosen] for column in self))

    def negated(self) -> "Rows":
        return Rows(self.tally, self.start_s, self.resolution, *(-each for each in self.sums))

    def summed(self) -> "Rows":
        """Return one row for each period and tally, in that order, leaving out empty ones."""
        if not self.size:
            return self
        keys = (self.start_s << 3 | self.resolution) << 24 | self.tally
        order = keys.argsort(kind="stable")
        firsts = firsts_of(keys[order])
        sums = np.array([np.add.reduceat(column[order], firsts) for column in self.sums])
        filled = sums.any(axis=0)
        kept = order[firsts[filled]]
        return Rows(self.tally[kept], self.start_s[kept], self.resolution[kept], *sums[:, filled])

    def runs(self) -> tuple["Rows", Integers]:
        """Return the first row of each run with the same period, and the runs' lengths."""
        firsts = firsts_of(self.start_s << 3 | self.resolution)
        return self.where(firsts), np.diff(firsts, append=self.size)

    def by_tally(self, tallies: int, weights: Any = None) -> NDArray[np.float64]:
        """Return a line for each kind of sum, with a column for each tally."""
        sums = self.sums if weights is None else map(np.multiply, self.sums, weights)
        return np.array([np.bincount(self.tally, each, tallies) for each in sums], float)


NO_ROWS = Rows(*np.zeros((len(Rows._fields), 0), np.int64))


def concatenate(parts: Iterable[Rows]) -> Rows:
    filled = [part for part in parts if part.size] or [NO_ROWS]
    return Rows(*map(np.concatenate, zip(*filled, strict=True))) if filled[1:] else filled[0]


def encode(rows: Rows) -> bytes:
    """A period is written once for each run of rows, and a column in the narrowest type.

    Raises ValueError on a negative number.
    """
    return encode_columns(rows._asdict())


def decode(stored: bytes) -> Rows:
    return Rows(*map(decode_columns(stored).__getitem__, Rows._fields))


def encode_columns(columns: dict[str, Integers], signed: Container[str] = ()) -> bytes:
    firsts = firsts_of(columns["start_s"] << 3 | columns["resolution"])
    columns = columns | {name: columns[name][firsts] for name in _PERIOD} | {"first": firsts}
    narrowed = {name: _narrowed(name, own, name in signed) for name, own in columns.items()}
    return msgspec.msgpack.encode(narrowed)


def decode_columns(stored: bytes) -> dict[str, Integers]:
    columns = {
        name: np.frombuffer(data, kind).astype(np.int64)
        for name, (kind, data) in _decode_columns(stored).items()
    }
    runs = np.append(columns["first"][1:], len(columns["tally"])) - columns["first"]
    return columns | {name: columns[name].repeat(runs) for name in _PERIOD}


def _narrowed(name: str, column: Integers, signed: bool) -> tuple[str, bytes]:
    least, most = int(column.min(initial=0)), int(column.max(initial=0))
    if least < 0 and not signed:
        raise ValueError(f"a row's {name} is {least}, and a negative number cannot be stored")
    kind = np.min_scalar_type(min(least, -most - 1) if least < 0 else most).newbyteorder("<")
    return kind.str, column.astype(kind).tobytes()


def firsts_of(keys: Integers) -> Integers:
    """Where each run of equal keys begins."""
    begins = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=begins[1:])
    return begins.nonzero()[0]
