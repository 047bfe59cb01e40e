"""Credited conversions and their value, by tally, period and size of order, held as columns."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer import limits
from consumer.ledger import periods
from consumer.ledger.rows import Integers, Rows, decode_columns, encode_columns, firsts_of

UNITS = 10**limits.VALUE_DECIMALS
"""Values are whole numbers of ten-thousandths."""
NO_VALUE = -1
"""Stands for the value of a conversion that gave none."""
SIZES = 128
"""Every size is below this."""
SEGMENT_ROWS = 200_000
_MOST_UNITS = limits.TOTAL_VALUE * UNITS


class Orders(NamedTuple):
    """A conversion counts in its impression's tally and period. Rows with the same key add up.

    In the store, a negative row withdraws a conversion that a better one for its order has
    replaced. Readers give rows that are `settled`, which has none.
    """

    tally: Integers
    start_s: Integers
    resolution: Integers
    size: Integers
    """0 where no value was given, 1 for a value of 0, and then two buckets to each doubling."""
    conversions: Integers
    value: Integers
    """The exact sum, in `UNITS`."""

    @property
    def length(self) -> int:
        """The number of rows."""
        return len(self.tally)

    def where(self, chosen: Any) -> "Orders":
        """Return the rows that a mask, a slice or an array of indexes picks."""
        return Orders(*(column[chosen] for column in self))

    def equals(self, other: "Orders") -> bool:
        return self is other or all(map(np.array_equal, self, other))

    def summed(self) -> "Orders":
        """Return one row for each period, tally and size, in that order, leaving out empty ones."""
        if not self.length:
            return self
        keys = (self.start_s << 3 | self.resolution) << 24 | self.tally
        order = np.lexsort((self.size, keys))
        firsts = np.union1d(firsts_of(keys[order]), firsts_of(self.size[order]))
        conversions, value = (_exact_sums(each[order], firsts) for each in self[4:])
        summed = self.where(order[firsts])._replace(conversions=conversions, value=value)
        return summed.where((conversions != 0) | (value != 0))

    def coarsened(self, now_s: int, cuts_s: Sequence[int] = ()) -> "Orders":
        """Give each row the period that it rolls up into."""
        coarse = periods.coarsened(self.as_rows(), now_s, cuts_s)
        return self._replace(start_s=coarse.start_s, resolution=coarse.resolution)

    def thinned(self) -> "Orders":
        """Keep `summed` rows near `SEGMENT_ROWS`, by pooling the older ones' neighbouring sizes.

        A pooled row has the size of its mean. No period changes.
        """
        if self.length <= SEGMENT_ROWS:
            return self
        is_old = np.arange(self.length) < self.length - SEGMENT_ROWS // 2
        pooled = is_old & (self.size > 1) & ~self.withdrawn()
        old, width = self.where(pooled), 1
        while old.length > SEGMENT_ROWS // 2 and (width := 2 * width) <= SIZES:
            old = old._replace(size=old.size - old.size % width).summed()
        old = old._replace(size=size_of(old.value // old.conversions))
        return concatenate([old, self.where(~pooled)]).summed()

    def settled(self, names: list[bytes], cuts_s: Sequence[int]) -> "Orders":
        """Set each withdrawal off against its conversion.

        That may have been rolled up since, or be in another set's tally of the same name.
        """
        if not self.withdrawn().any():
            return self
        places: dict[bytes, int] = {}
        tally = np.array([places.setdefault(name, at) for at, name in enumerate(names)])[self.tally]
        keys = tally * SIZES + self.size
        affected = np.isin(keys, keys[self.withdrawn()])
        rest = self._replace(tally=tally).where(affected)
        # Each goes up through the resolutions until it meets a conversion of its size.
        for resolution in range(periods.Resolution.UNDATED):
            coarse = rest._replace(resolution=rest.resolution.clip(resolution)).coarsened(0, cuts_s)
            keys = (coarse.tally * SIZES + coarse.size) << 32 | coarse.start_s
            merged = np.isin(keys, keys[rest.withdrawn()])
            rest = concatenate([rest.where(~merged), coarse.where(merged).summed()])
        found = concatenate(
            [self._replace(tally=tally).where(~affected), rest.where(~rest.withdrawn())]
        )
        return found._less(rest.where(rest.withdrawn()))

    def _less(self, withdrawals: "Orders") -> "Orders":
        """Take each off the nearest row that can bear it, as its own was pooled with others."""
        conversions, value = self.conversions.copy(), self.value.copy()
        for tally, start_s, _, _, fewer, less in zip(*withdrawals, strict=True):
            fits = (self.tally == tally) & (conversions + fewer > 0) & (value + less >= 0)
            if len(rows := np.flatnonzero(fits)):
                row = rows[np.abs(self.start_s[rows] - start_s).argmin()]
                conversions[row], value[row] = conversions[row] + fewer, value[row] + less
        return self._replace(conversions=conversions, value=value)

    def withdrawn(self) -> NDArray[np.bool_]:
        return (self.conversions <= 0) | (self.value < 0)

    def totals(self, groups: Integers, count: int) -> tuple[Integers, Integers]:
        """Return the conversions and the value of `count` groups. `groups` has each row's."""
        order = groups.argsort(kind="stable")
        firsts, totals = firsts_of(groups[order]), np.zeros((2, count), np.int64)
        for total, column in zip(totals, (self.conversions, self.value), strict=True):
            total[groups[order[firsts]]] = _exact_sums(column[order], firsts)
        return totals[0], totals[1]

    def as_rows(self) -> Rows:
        """For what works on rows' periods, such as `periods.within`. The sizes are left out."""
        return Rows(self.tally, self.start_s, self.resolution, self.conversions, self.value)


NO_ORDERS = Orders(*np.zeros((len(Orders._fields), 0), np.int64))


def concatenate(parts: Iterable[Orders]) -> Orders:
    filled = [part for part in parts if part.length] or [NO_ORDERS]
    return Orders(*map(np.concatenate, zip(*filled, strict=True))) if filled[1:] else filled[0]


def single(
    tally: Integers, seconds: Integers, values: Integers, signs: Integers | int = 1
) -> Orders:
    """Return a row for each conversion. `values` are in `UNITS`, or `NO_VALUE`."""
    zeros = np.zeros_like(tally)
    return Orders(tally, seconds, zeros, size_of(values), zeros + signs, values.clip(0) * signs)


def encode(orders: Orders) -> bytes:
    return encode_columns(orders._asdict(), signed=("conversions", "value"))


def decode(stored: bytes) -> Orders:
    return Orders(*map(decode_columns(stored).__getitem__, Orders._fields))


def size_of(values: Integers) -> Integers:
    """Size 2 + 2k starts at 2**k units, and size 3 + 2k at √2 times that."""
    fractions, exponents = np.frexp(values)
    return np.where(values > 0, 2 * exponents + (fractions > 0.5**0.5), values + 1).astype(np.int64)


def format_value(units: int) -> str:
    """Exactly, with two decimals or as many more as it needs."""
    whole, fraction = divmod(units, UNITS)
    return f"{whole:,}.{f'{fraction:0{limits.VALUE_DECIMALS}}'.rstrip('0'):0<2}"


def _exact_sums(column: Integers, firsts: Integers) -> Integers:
    """A sum stops at the limit, and so never overflows."""
    if not len(column):
        return column
    roughly = np.add.reduceat(column.astype(float), firsts)
    return np.where(roughly < _MOST_UNITS, np.add.reduceat(column, firsts), _MOST_UNITS)
