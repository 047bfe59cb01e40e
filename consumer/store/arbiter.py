"""Makes an order count once over all shards, when it was sent with the ids of several impressions.

Each shard credits the best conversion that it has for an order, and logs the order. The arbiter
reads those logs, and has a shard withdraw a conversion that another shard's beats. That only ever
moves a shard towards the one right answer, so it may be cut off, or run twice at once.

Each shard stores its own places in the logs. One that goes back in time is therefore told again,
and for its sake an order that several shards have is remembered for longer than the others.
"""

import math
import time
from collections import Counter
from itertools import chain
from typing import Any, NamedTuple

import msgspec

from consumer.store.count_call import WITH_CONVERSIONS, new_nonce
from consumer.store.scripts import script
from consumer.store.shard import TABLES, Shard

_KEY = 9
_KEYS_A_ROUND = 500
_CONTESTED_KEPT_S = 30 * 86_400

_Place = tuple[int, str]
"""The number of an entry in a log, and the nonce of the one before."""
_START = 0, ""
_decode_places = msgspec.json.Decoder(list[_Place]).decode


class _Reading(NamedTuple):
    """Of one log, as lua/credited.lua describes it."""

    keys: bytes
    place: _Place
    missed: bool
    counted_s: int | None


class Arbiter:
    """For one thread. `channel` is where campaigns that change are announced."""

    def __init__(self, shards: list[Shard], channel: str = "") -> None:
        self._shards = shards
        self._channel = channel

    def settle(self, for_s: float = math.inf) -> None:
        """Compare all that is credited by now, or as much as fits. Raises UnavailableError."""
        deadline_s = time.monotonic() + for_s
        while len(self._shards) > 1 and not self._round() and time.monotonic() < deadline_s:
            pass

    def _round(self) -> bool:
        """Return False if the logs have more."""
        before = list(map(_stored_places, self._shards))
        known = [_decode_places(each) if each else None for each in set(before)]
        logs = [
            self._read_log(shard, {own[number] if own else _START for own in known})
            for number, shard in enumerate(self._shards)
        ]
        if any(each.missed for each in logs):
            # A shard that is that far behind has to ask about all of its own orders instead.
            logs = [self._read_log(shard, {_START}) for shard in self._shards]
        keys, places, _, counted_s = zip(*logs, strict=True)
        after, rivals = msgspec.json.encode(places), self._rivals(b"".join(keys))
        told = [
            (old == after and not rivals) or self._concede(shard, old, after, rivals)
            for shard, old in zip(self._shards, before, strict=True)
        ]
        # Only now may the shards forget the orders that were compared.
        if all(told) and None not in counted_s:
            for shard in self._shards:
                self._concede(shard, after, after, [], min(counted_s))
        return None not in counted_s or not all(told)

    def _read_log(self, shard: Shard, places: set[_Place]) -> _Reading:
        read = script(*TABLES, "watermark", "credited", flags="no-writes")
        most = -(-_KEYS_A_ROUND // len(self._shards))
        known: list[Any] = [*chain(*places)]
        keys, number, nonce, missed, counted_s = read.run(shard.server, shard.keys, most, *known)
        return _Reading(keys, (number, nonce.decode()), bool(missed), counted_s)

    def _rivals(self, keys: bytes) -> list[bytes]:
        """Return each shard's key and entry, for those of the orders that several shards have."""
        if not keys:
            return []
        distinct = b"".join({keys[at : at + _KEY] for at in range(0, len(keys), _KEY)})
        find = script(*TABLES, "orders", flags="no-writes")
        found = [each for at in self._shards for each in find.run(at.server, at.keys, distinct)]
        holders = Counter(each[:_KEY] for each in found)
        return [each for each in found if holders[each[:_KEY]] > 1]

    def _concede(
        self, shard: Shard, old: bytes, new: bytes, rivals: list[bytes], compared_s: int = 0
    ) -> bool:
        plan = {"nonce": new_nonce(), "channel": self._channel, "compared_s": compared_s}
        plan["arrival_s"] = int(time.time()) + _CONTESTED_KEPT_S
        arguments = msgspec.json.encode(plan), old, new, *rivals
        return bool(script(*WITH_CONVERSIONS, "concede").run(shard.server, shard.keys, *arguments))


def _stored_places(shard: Shard) -> bytes:
    with shard.server.holding(shard.keys.state) as redis:
        return bytes(redis.hget(shard.keys.state, "compared") or b"")
