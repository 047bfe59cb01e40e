"""The slots that a writer remembers of one shard, so that the script need not look them up.

Ads and contexts are numbered apart, and a tally is found by the pair in an array. A dictionary of
every cell's name would miss the processor's cache on each event.
"""

from array import array
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.ledger.names import SEPARATOR
from consumer.ledger.rows import Integers
from consumer.store.books import slots_in
from consumer.store.journal import NONCE

_CONTEXT_BITS, _CONTEXT_MASK = 32, 2**32 - 1
_AFTER_ALL = 2**62


class _Numbering(dict[bytes, int]):
    """Gives each name the next number when it is first looked up. The empty name is 0."""

    def __init__(self) -> None:
        self[b""] = 0
        self.names = [b""]

    def __missing__(self, name: bytes) -> int:
        number = self[name] = len(self.names)
        self.names.append(name)
        return number

    def names_of(self, numbers: Integers) -> list[bytes]:
        return list(map(self.names.__getitem__, numbers.tolist()))

    def numbers_of(self, names: list[bytes], places: NDArray[np.uint16]) -> Integers:
        """Return the number of the name at each place, from 1. Place 0 is the empty name."""
        if len(places) < len(names):  # One shard of several needs only some of the names.
            own = map([b"", *names].__getitem__, places.tolist())
            return np.fromiter(map(self.__getitem__, own), np.int64, len(places))
        numbers = np.zeros(len(names) + 1, np.int64)
        numbers[1:] = np.fromiter(map(self.__getitem__, names), np.int64, len(names))
        return numbers[places]


class _Ads(_Numbering):
    def __init__(self) -> None:
        super().__init__()
        self.campaigns = _Numbering()
        self.campaign_numbers = array("q", [0])
        """The number of each ad's campaign."""

    def __missing__(self, name: bytes) -> int:
        self.campaign_numbers.append(self.campaigns[name.partition(SEPARATOR)[0]])
        return super().__missing__(name)


class Shown(NamedTuple):
    """The ads of the impressions that a call counted."""

    names: list[bytes]
    """Tally names with no context. Batches share this list, which only grows."""
    numbers: Integers
    """For each impression, the place of its ad in `names`."""


@dataclass
class Lookup:
    """The slots of one call's events. An unknown tally is one whose slot the script must find."""

    version: bytes
    ads: _Ads
    unknown_ads: list[bytes]
    """The names of the ads that have an unknown tally."""

    # For each event:
    ad_numbers: Integers
    """0 for a click."""
    unknown: NDArray[np.bool_]
    slots: Integers
    """0 for a click. An unknown tally has its place among the unknown ones instead, from 1."""

    # For each unknown tally:
    unknown_keys: Integers
    unknown_contexts: list[bytes]
    unknown_ad_places: Integers
    """The place of its ad in `unknown_ads`, from 1."""

    def campaigns(self) -> list[bytes]:
        """The campaigns that the call has an impression of."""
        numbers = np.frombuffer(self.ads.campaign_numbers, np.int64)[self.ad_numbers]
        return self.ads.campaigns.names_of(np.flatnonzero(np.bincount(numbers)[1:]) + 1)

    def of_ads(self, names: set[bytes]) -> NDArray[np.bool_]:
        """Which events are impressions of these ads, in any context."""
        return np.isin(self.ad_numbers, [self.ads[name] for name in names])

    def shown(self, duplicates: list[int]) -> Shown:
        """The impressions that counted. `duplicates` count from 1."""
        numbers = np.delete(self.ad_numbers, np.array(duplicates, np.intp) - 1)
        return Shown(self.ads.names, numbers[numbers > 0])


class KnownSlots:
    """A cache of slots, valid while the shard's `slot_versions` has its version: see lua/shard.lua.

    A tally's key is its ad's number and its context's, in one integer. The keys are kept sorted.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._start_afresh()

    def forget(self) -> None:
        self._version = b""
        # Clicks have the key 0, and the last key keeps any search inside the arrays.
        self._keys, self._slots = np.array([0, _AFTER_ALL]), np.zeros(2, np.int64)

    def look_up(
        self, ads: list[bytes], contexts: list[bytes], places: NDArray[np.uint16]
    ) -> Lookup:
        """`places` has each event's place in both lists, from 1, or 0 for a click.

        `contexts` is empty if no event has one.
        """
        if max(len(self._keys), len(self._ads), len(self._contexts)) > self._most:
            self._start_afresh()
        ad_numbers = self._ads.numbers_of(ads, places)
        keys = ad_numbers << _CONTEXT_BITS
        if contexts:
            keys |= self._contexts.numbers_of(contexts, places)
        found = self._keys.searchsorted(keys)
        slots, unknown = self._slots[found], self._keys[found] != keys
        unknown_keys = unknown_ads = ad_places = keys[:0]
        if unknown.any():
            unknown_keys, unknown_places = np.unique(keys[unknown], return_inverse=True)
            unknown_ads, ad_places = np.unique(unknown_keys >> _CONTEXT_BITS, return_inverse=True)
            slots[unknown] = unknown_places + 1
        return Lookup(
            version=self._version,
            ads=self._ads,
            unknown_ads=self._ads.names_of(unknown_ads),
            ad_numbers=ad_numbers,
            unknown=unknown,
            slots=slots,
            unknown_keys=unknown_keys,
            unknown_contexts=self._contexts.names_of(unknown_keys & _CONTEXT_MASK),
            unknown_ad_places=ad_places + 1,
        )

    def learn(self, lookup: Lookup, versions: bytes, slots: bytes) -> None:
        """Take in the script's reply: `slot_versions`, and the slots of the unknown tallies."""
        # The script checked the version that the call was packed with. One more reply has been
        # learned since, and a reset may have outdated its slots.
        if self._version not in versions:
            self.forget()
        self._version = versions[-NONCE:]
        if slots and lookup.ads is self._ads:
            keys, learned = lookup.unknown_keys, slots_in(slots + bytes(NONCE))
            places = self._keys.searchsorted(keys)
            new = (learned > 0) & (self._keys[places] != keys)
            self._keys = np.insert(self._keys, places[new], keys[new])
            self._slots = np.insert(self._slots, places[new], learned[new])

    def _start_afresh(self) -> None:
        self._ads, self._contexts = _Ads(), _Numbering()
        self.forget()
