"""The slots that a writer remembers of one shard, so that the script need not look them up."""

from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from consumer.ledger.names import SEPARATOR, plain_name
from consumer.ledger.rows import Integers
from consumer.store.books import slots_in
from consumer.store.journal import NONCE

_SLOT_BITS, _SLOT_MASK = 24, 2**24 - 1


class _Ads(dict[bytes, int]):
    """Numbers the names that have no context, from 1."""

    def __init__(self) -> None:
        self.names, self.campaigns = [b""], [b""]

    def __missing__(self, name: bytes) -> int:
        number = self[name] = len(self.names)
        self.names.append(name)
        self.campaigns.append(name.partition(SEPARATOR)[0])
        return number


@dataclass
class Lookup:
    """What was remembered of one call's tallies. Each array has a value for each event."""

    version: bytes
    slots: Integers
    """0 for a click. Where it is `unknown`, the number of the name in `unknown_names`, from 1."""
    unknown: NDArray[np.bool_]
    ad_numbers: Integers
    ads: _Ads
    unknown_names: list[bytes]
    unknown_ads: list[bytes]
    """The same names without their contexts."""

    def campaigns(self) -> set[bytes]:
        numbers = set(self.ad_numbers.tolist())
        return set(map(self.ads.campaigns.__getitem__, numbers)) - {b""}

    def of_ads(self, names: set[bytes]) -> NDArray[np.bool_]:
        """Mark the impressions of these ads, in any context."""
        return np.isin(self.ad_numbers, [self.ads[name] for name in names])

    def gains(self, duplicates: list[int]) -> list[Any]:
        """Flat triples of a name with no context, its impressions and 0. Events count from 1."""
        counted = self.ad_numbers.copy()
        counted[np.array(duplicates, np.intp) - 1] = 0
        numbers, counts = np.unique(counted[counted > 0], return_counts=True)
        gains: list[Any] = [0] * (3 * len(numbers))
        gains[::3] = map(self.ads.names.__getitem__, numbers.tolist())
        gains[1::3] = counts.tolist()
        return gains


class KnownSlots:
    """They hold as long as the shard's `slot_versions` has `version`: see lua/shard.lua."""

    def __init__(self, most: int) -> None:
        self._most = most
        self.forget()

    def forget(self) -> None:
        self._version = b""
        self._ads = _Ads()
        self._by_name: dict[bytes, int] = {}
        """The slot, and in the bits above it the number of the ad."""

    def look_up(self, names: list[bytes], numbers: NDArray[np.uint16]) -> Lookup:
        """`numbers` has each event's place in `names` from 1, or 0 for a click."""
        if len(self._by_name) > self._most or len(self._ads) > self._most:
            self.forget()
        found = np.zeros(len(names) + 1, np.int64)
        found[1:] = np.fromiter(map(self._by_name.get, names, repeat(0)), np.int64, len(names))
        unknown = found == 0
        unknown[0] = False
        places = np.flatnonzero(unknown)
        lacking = [names[place - 1] for place in places.tolist()]
        ad_of = {name: plain_name(name) for name in dict.fromkeys(lacking)}
        if lacking:
            codes = {name: self._code(ad, n) for n, (name, ad) in enumerate(ad_of.items(), 1)}
            found[places] = list(map(codes.__getitem__, lacking))
        found = found[numbers]
        slots, ads = found & _SLOT_MASK, found >> _SLOT_BITS
        return Lookup(
            self._version, slots, unknown[numbers], ads, self._ads, [*ad_of], [*ad_of.values()]
        )

    def learn(self, lookup: Lookup, versions: bytes, slots: bytes) -> None:
        """Take in the script's reply: `slot_versions`, and the slots of the unknown names."""
        # The call vouched only for what was known when it was packed, which was a batch earlier.
        if self._version not in versions:
            self.forget()
        self._version = versions[-NONCE:]
        if slots:
            learned = slots_in(slots + bytes(NONCE)).tolist()
            found = zip(lookup.unknown_names, lookup.unknown_ads, learned, strict=True)
            self._by_name |= {name: self._code(ad, slot) for name, ad, slot in found if slot}

    def _code(self, ad: bytes, slot: int) -> int:
        return self._ads[ad] << _SLOT_BITS | slot
