"""The clicked ids and the orders that a shard remembers, for a rebuild or a purge to go through.

lua/tables.lua describes their entries. Here each is a row of bytes, after the two that its bucket
implies.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, Literal, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from consumer.ledger.names import plain_name
from consumer.ledger.rows import Integers
from consumer.store.books import SLOT_BYTES
from consumer.store.count_call import WITH_CONVERSIONS, new_nonce
from consumer.store.scripts import script
from consumer.store.shard import BUCKETS_A_PART, Shard

Table = Literal["join", "clicked", "orders"]
TABLES: tuple[Table, ...] = "orders", "clicked"
SIZES = {"join": 20, "clicked": 24, "orders": 41}

_IMPLIED = 2
_TS, _ARRIVAL, _SLOT = slice(9, 15), slice(15, 19), slice(-SLOT_BYTES, None)
_SHARD_HASHES = {"clicked": slice(19, 23), "orders": slice(31, 35)}
_ORDER_TS, _ORDER_SECOND = slice(19, 25), slice(35, 39)
_CONVERSION = np.r_[0:15, 19:35]
"""The bytes of an order that say which conversion stands for it."""
_EARLIEST_TS = 0, 0, 0, 0, 0, 128
_ENTRIES_A_CALL = 500


class Entries(NamedTuple):
    table: Table
    raw: NDArray[np.uint8]

    @classmethod
    def of(cls, table: Table, buckets: Mapping[bytes, bytes]) -> Self:
        size = SIZES[table]
        implied = b"".join([at[:_IMPLIED] * (len(own) // size) for at, own in buckets.items()])
        columns = (implied, _IMPLIED), (b"".join(buckets.values()), size)
        raw = np.hstack([np.frombuffer(data, np.uint8).reshape(-1, n) for data, n in columns])
        return cls(table, raw)

    def where(self, chosen: Any) -> "Entries":
        return self._replace(raw=self.raw[chosen])

    @property
    def slots(self) -> Integers:
        return self._numbers(_SLOT)

    @property
    def seconds(self) -> Integers:
        """The second in which each one's impression counts."""
        if self.table == "orders":
            return self._numbers(_ORDER_SECOND)
        ts_ms = self._numbers(_TS) << 16 >> 16  # It is signed.
        return np.asarray(np.minimum(ts_ms // 1000, self._numbers(_ARRIVAL)).clip(0))

    @property
    def conversions(self) -> NDArray[np.void]:
        """For each order, a value that tells its conversion from any other."""
        return np.ravel(self.raw.take(_CONVERSION, axis=1).view(f"V{len(_CONVERSION)}"))

    def unbeatable(self) -> "Entries":
        """Return the orders with a `ts` that is earlier than any other."""
        raw = self.raw.copy()
        raw[:, _ORDER_TS] = _EARLIEST_TS
        return self._replace(raw=raw)

    def owners(self, shards: int) -> Integers:
        return self._numbers(_SHARD_HASHES[self.table]) % shards

    def _numbers(self, place: slice) -> Integers:
        digits = self.raw[:, place]
        return np.asarray(digits @ 256 ** np.arange(digits.shape[1]))


def parts(shard: Shard, table: Table) -> Iterator[dict[bytes, bytes]]:
    """A table grows only at its end, so reading in order misses no entry that stays in it."""
    for part in count():
        if part * BUCKETS_A_PART >= shard.state().buckets_of(table):
            return
        with shard.server.holding(shard.keys.state) as redis:
            buckets = redis.hgetall(shard.keys.join_part(part, table))
        yield buckets


def read(shard: Shard, table: Table, working: Callable[[], None]) -> Entries:
    pieces = []
    for buckets in parts(shard, table):
        pieces.append(Entries.of(table, buckets).raw)
        working()
    return Entries(table, np.vstack(pieces))


def write(
    shard: Shard, entries: Entries, tally: Integers, names: Sequence[bytes], plan: dict[str, Any]
) -> None:
    """Add the entries, each for the open tally with its name, or for none where `tally` is -1.

    `plan` is as for counting.
    """
    for first in range(0, len(tally), _ENTRIES_A_CALL):
        some = slice(first, first + _ENTRIES_A_CALL)
        used = np.setdiff1d(tally[some], -1)
        numbers = used.searchsorted(tally[some], "right")
        raw = entries.raw[some].copy()
        raw[:, _SLOT] = numbers.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :SLOT_BYTES]
        own = [names[each] for each in used.tolist()]
        ads = {ad: n for n, ad in enumerate(dict.fromkeys(map(plain_name, own)), 1)}
        script(*WITH_CONVERSIONS, "carry", flags="").run(
            shard.server,
            shard.keys,
            msgspec.json.encode(plan | {"nonce": new_nonce(), "admitted": [True] * len(ads)}),
            *(raw.tobytes() if entries.table == each else b"" for each in ("clicked", "orders")),
            np.array([ads[plain_name(name)] for name in own], "<u2").tobytes(),
            *(name.removeprefix(plain_name(name)) for name in own),
            *ads,
        )
