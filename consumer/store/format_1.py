"""A shard in format 1, where a tally is only a total and the join is one key."""

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from consumer.ledger.names import ad_and_group
from consumer.ledger.rows import Rows
from consumer.store.books import TallySet, slot_bytes, slots_in
from consumer.store.journal import NONCE
from consumer.store.ledger import Ledger
from consumer.store.scripts import script
from consumer.store.shard import Shard

_NUMBERS = "impressions clicks impression_weight click_weight as_of_ms half_life_ms"
_TALLY = np.dtype([(name, "<f8") for name in _NUMBERS.split()])
"""A stored tally is this, and then its name."""

_ENTRY_BYTES, _SLOT_AT = 20, 17
_WAITING, _OLD_CLICKED = 0, 1
_NO_TALLY, _CLICKED = 1, 2**23
_BUCKETS_A_STEP = 500


@dataclass(frozen=True)
class Totals(TallySet):
    """A campaign's tallies on one shard, as an undated set."""

    numbers: NDArray[np.void] = field(kw_only=True)


class Format1Ledger(Ledger):
    """Shows the totals as undated rows, until a worker has migrated them."""

    def read(
        self,
        resets_ms: Mapping[str, int],
        journal_end: int | None = None,
        *,
        with_delays: bool = False,
    ) -> dict[str, list[TallySet]]:
        now_ms = int(time.time() * 1000)
        found = {campaign: totals_of(self.shard, campaign, now_ms) for campaign in resets_ms}
        with self.shard.server.holding(self.shard.keys.positions) as redis:
            self.exists = bool(redis.hlen(self.shard.keys.positions))
        return {campaign: [own] if own else [] for campaign, own in found.items()}


def totals_of(shard: Shard, campaign: str, closed_ms: int) -> Totals | None:
    keys = shard.keys.format_1
    with shard.server.holding(keys.members) as redis:
        slots = slots_in((redis.hget(keys.members, campaign) or b"") + bytes(NONCE))
        fields = list(map(slot_bytes, slots.tolist()))
        stored = redis.hmget(keys.tallies, fields) if fields else []
    if not (stored and all(stored)):
        return None
    numbers = np.frombuffer(b"".join(tally[: _TALLY.itemsize] for tally in stored), _TALLY)
    names = [tally[_TALLY.itemsize :] for tally in stored]
    never = np.zeros(len(names), np.int64)
    sums = (numbers[kind].astype(np.int64) for kind in ("impressions", "clicks"))
    rows = Rows(np.arange(len(names)), never, never, *sums)
    return Totals(closed_ms, True, names, slots, [], rows, numbers=numbers)


def undated_weights(sets: Iterable[TallySet]) -> dict[str, tuple[float, float]]:
    """Return `Record.undated_weights` for one campaign's totals. Empty if none of them fades."""
    totals = [each for each in sets if isinstance(each, Totals)]
    if not any(each.numbers["half_life_ms"].any() for each in totals):
        return {}
    numbers = np.concatenate([each.numbers for each in totals])
    # An undated row ages from the middle of the second in which it was closed.
    as_of_ms = max(totals[0].closed_ms // 1000 * 1000 + 500, numbers["as_of_ms"].max())
    fade = np.exp2((numbers["as_of_ms"] - as_of_ms) / np.maximum(numbers["half_life_ms"], 1))
    row_of: dict[str, int] = {}
    ads = (ad_and_group(name)[0] for each in totals for name in each.names)
    rows = [row_of.setdefault(ad, len(row_of)) for ad in ads]

    def ratios(kind: str, otherwise: NDArray[np.float64]) -> NDArray[np.float64]:
        counts = numbers[f"{kind}s"]
        weights = np.where(numbers["half_life_ms"] > 0, numbers[f"{kind}_weight"] * fade, counts)
        weight, count = np.bincount(rows, weights), np.bincount(rows, counts)
        return np.where(count > 0, weight / np.maximum(count, 1), otherwise)

    impressions = ratios("impression", np.ones(len(row_of)))
    # An ad with no click yet may still get one for an impression that is in the join.
    pairs = zip(impressions.tolist(), ratios("click", impressions).tolist(), strict=True)
    return dict(zip(row_of, pairs, strict=True))


def fence(old: Shard, new: Shard) -> int:
    """Stop counting into `old`, and have `new` go on from there.

    Only the first call acts. Returns its time in ms, or 0 if `old` is empty.
    """
    keys = [*new.keys, old.keys.state, old.keys.positions]
    return int(script("shard", "fence").run(new.server, keys, int(time.time() * 1000)))


def move_join(old: Shard, new: Shard, slots: Mapping[int, int]) -> Iterator[int]:
    """Move a fenced shard's join, yielding after each step how many buckets are left.

    `slots` has each tally's new slot by its old one.
    """
    key, cursor = old.keys.format_1.join, 0
    table = np.full(max(slots, default=_OLD_CLICKED) + 2, _NO_TALLY, "<u4")
    table[[_WAITING, _OLD_CLICKED, *slots]] = [_WAITING, _NO_TALLY + _CLICKED, *slots.values()]
    while True:
        with old.server.holding(key) as redis:
            cursor, buckets = redis.hscan(key, cursor, count=_BUCKETS_A_STEP)
            left = redis.hlen(key)
        if buckets:
            script("shard", "move").run(new.server, [*new.keys, key], *_remapped(buckets, table))
        yield max(0, left - len(buckets))
        if not cursor:
            return


def _remapped(buckets: dict[bytes, bytes], table: NDArray[np.uint32]) -> Iterator[bytes | int]:
    """Yield the arguments of lua/move.lua. A slot beyond `table` takes its last value."""
    entries = np.frombuffer(bytearray().join(buckets.values()), np.uint8).reshape(-1, _ENTRY_BYTES)
    slots = table.take(entries[:, _SLOT_AT:] @ np.array([1, 2**8, 2**16]), mode="clip")
    entries[:, _SLOT_AT:] = slots.view(np.uint8).reshape(-1, table.itemsize)[:, :-1]
    edges = np.cumsum([0, *map(len, buckets.values())])
    waiting = np.add.reduceat(slots == _WAITING, edges[:-1] // _ENTRY_BYTES, dtype=int)
    packed, bounds = entries.tobytes(), edges.tolist()
    for n, (number, count) in enumerate(zip(buckets, waiting.tolist(), strict=True)):
        yield from (number, packed[bounds[n] : bounds[n + 1]], count)
