"""Numbers for the contexts and the values in tallies' names."""

from itertools import repeat

import numpy as np

from consumer.ledger.names import SEPARATOR, values_in
from consumer.policies.contest import Indices

UNKNOWN = -1
"""The number of a value that is missing, or that no impression has had."""


class Numbering:
    """For one thread. It reads each name only once, and a number never changes."""

    def __init__(self, features: tuple[str, ...]) -> None:
        self.numbers: list[dict[str | None, int]] = [{} for _ in features]
        self.contexts = np.empty((0, len(features)), np.intp)
        self.by_name: dict[bytes, int] = {}
        self.features = features
        self._by_ending: dict[bytes, int] = {}
        self._by_values: dict[tuple[int, ...], int] = {}

    def contexts_of(self, names: list[bytes]) -> Indices:
        found = np.fromiter(map(self.by_name.get, names, repeat(-1)), np.intp, len(names))
        for place in np.flatnonzero(found < 0).tolist():
            found[place] = self.by_name[names[place]] = self._parse(names[place])
        if new := [*self._by_values][len(self.contexts) :]:
            self.contexts = np.concatenate([self.contexts, new])
        return found

    def _parse(self, name: bytes) -> int:
        """A feature that was not yet listed is missing, and one that no longer is is skipped."""
        ending = b"".join(name.split(SEPARATOR, 3)[3:])
        if (context := self._by_ending.get(ending)) is None:
            given = values_in(name)
            values = tuple(
                numbers.setdefault(given[feature], len(numbers)) if feature in given else UNKNOWN
                for feature, numbers in zip(self.features, self.numbers, strict=True)
            )
            context = self._by_values.setdefault(values, len(self._by_values))
            self._by_ending[ending] = context
        return context
