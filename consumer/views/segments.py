"""A campaign's counts by context, and the model that is fitted to them."""

from collections.abc import Sequence
from itertools import repeat

import numpy as np

from consumer.ledger.names import SEPARATOR, values_in
from consumer.policies import FloatArray
from consumer.policies.contest import Indices
from consumer.policies.factors import Cells, Factors, fit
from consumer.views.counts import AdIndex, Counts

Key = tuple[str | None, ...]
"""A context: each feature's value as text, or None where it is missing."""

UNKNOWN = -1
"""The number of a value that is missing, or that no impression has had."""


class _Parser:
    """Numbers the contexts and the values in tallies' names, reading each name only once."""

    def __init__(self, features: tuple[str, ...]) -> None:
        self.numbers: list[dict[str | None, int]] = [{} for _ in features]
        self.contexts = np.empty((0, len(features)), np.intp)
        self.by_name: dict[bytes, int] = {}
        self._features = features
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
                for feature, numbers in zip(self._features, self.numbers, strict=True)
            )
            context = self._by_values.setdefault(values, len(self._by_values))
            self._by_ending[ending] = context
        return context


class CellIndex:
    """Which cell each tally counts for. Once it is made, any thread may read it.

    Values and contexts keep the numbers that they have in `last`, while `follows` is true.
    """

    def __init__(self, ads: AdIndex, last: "CellIndex | None" = None) -> None:
        self.ads = ads
        self.features = ads.campaign.rules.features
        self.follows = last is not None and last._leads_to(ads)
        self._parser: _Parser = last._parser if last and self.follows else _Parser(self.features)
        self.context_of_tally = self._parser.contexts_of(ads.names)
        self.contexts = self._parser.contexts
        """The numbers of the values, as [context, feature]."""
        self.numbers = [dict(each) for each in self._parser.numbers]
        """For each feature, its values' numbers. They count up from 0, in this order."""
        width = max(1, len(ads.ads))
        cells, self.cell_of_tally = np.unique(
            self.context_of_tally * width + ads.rows, return_inverse=True
        )
        self._cell_values, self._cell_ads = self.contexts[cells // width], cells % width

    def cells(self, by_tally: FloatArray) -> Cells:
        """Add up a line of impressions and a line of clicks."""
        impressions, clicks = (
            np.bincount(self.cell_of_tally, line, len(self._cell_ads)).astype(float, copy=False)
            for line in by_tally
        )
        clicks = np.minimum(clicks, impressions)
        return Cells(self._cell_values, self._cell_ads, impressions, clicks)

    def known(self, key: Key) -> Key:
        """Take new values for missing ones."""
        pairs = zip(key, self.numbers, strict=True)
        return tuple([value if value in known else None for value, known in pairs])

    def values_of(self, keys: Sequence[Key]) -> Indices:
        """Return their numbers, as [context, feature]."""
        columns = zip(self.numbers, zip(*keys, strict=True), strict=True)
        numbers = [list(map(known.get, column, repeat(UNKNOWN))) for known, column in columns]
        return np.array(numbers, np.intp).T

    def _leads_to(self, ads: AdIndex) -> bool:
        """Not once tallies have gone, as after a reset, since their values would stay for ever."""
        return (
            self.features == ads.campaign.rules.features
            and self.ads.record.reset_ms == ads.record.reset_ms
            and len(self._parser.by_name) <= 2 * len(ads.names)
        )


class Segments:
    """For a campaign with features and ads. With its `last`, only what is new costs much."""

    def __init__(self, counts: Counts, last: "Segments | None" = None) -> None:
        ads = counts.index.ads
        if last and last.index.ads is counts.index:
            self.index: CellIndex = last.index
        else:
            self.index = CellIndex(counts.index, last.index if last else None)
            if last and not (self.index.follows and _begins(ads, last.index.ads.ads)):
                last = None
        cells = self.index.cells(counts.evidence_by_tally())
        warm_start = last.factors if last else None
        self.factors: Factors = fit(
            cells, len(ads), warm_start, counts.odds.given_priors, counts.odds.timing
        )

    @property
    def has_values(self) -> bool:
        """Until an impression has had one, all visitors are alike."""
        return any(self.index.numbers)


def _begins(names: list[str], earlier: list[str]) -> bool:
    return names[: len(earlier)] == earlier
