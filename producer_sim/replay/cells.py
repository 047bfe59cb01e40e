"""The simulator's own count of what it published in each context, to set beside the worker's."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from consumer.contexts import context_of
from consumer.ledger.names import campaign_and_ad, values_in
from consumer.views.sums import Sums
from producer_sim.readers import Values

_MOST_CELLS = 200_000
_Cell = tuple[object, ...]
"""An ad's place among the pairs, and then each feature's value."""


class CellTally:
    def __init__(self, pairs: Sequence[tuple[str, str]], features: Sequence[str]) -> None:
        self._places = {pair: place for place, pair in enumerate(pairs)}
        self._features = features
        self._impressions: Counter[_Cell] = Counter()
        self._clicks: Counter[_Cell] = Counter()

    def add(
        self, ads: NDArray[np.integer], values: Sequence[Values], clicked: NDArray[np.bool_]
    ) -> None:
        if not values or len(self._impressions) > _MOST_CELLS:
            return
        columns = (map(texts.__getitem__, codes.tolist()) for texts, codes in values)
        cells = list(zip(ads.tolist(), *columns, strict=True))
        self._impressions.update(cells)
        self._clicks.update(compress(cells, clicked.tolist()))

    def compared_with(self, counted: Iterable[Sums]) -> str:
        """Return a sentence. A difference is no failure, as a worker may pool rare values."""
        by = f"by {', '.join(self._features)}"
        if len(self._impressions) > _MOST_CELLS:
            return (
                f"The counts {by} were not compared with the file's, which has over "
                f"{_MOST_CELLS:,} cells. `adlever doctor` says whether rare values were pooled."
            )
        impressions, clicks = self._by_cell(counted)
        if (impressions, clicks) == (self._impressions, self._clicks):
            return f"The counts {by} equal the file's, in all {len(impressions):,} cells."
        return (
            f"The counts {by} differ from the file's: "
            f"{(self._impressions - impressions).total():,} impressions and "
            f"{(self._clicks - clicks).total():,} clicks are in other cells. "
            "`adlever doctor` says whether rare values were pooled."
        )

    def _by_cell(self, counted: Iterable[Sums]) -> tuple[Counter[_Cell], Counter[_Cell]]:
        impressions: Counter[_Cell] = Counter()
        clicks: Counter[_Cell] = Counter()
        for sums in counted:
            for name, shown, clicked in zip(sums.names, *sums.counts.tolist(), strict=True):
                place = self._places.get(campaign_and_ad(name))
                cell = place, *context_of(values_in(name), self._features)
                impressions[cell] += int(shown)
                clicks[cell] += int(clicked)
        return +impressions, +clicks
