"""A campaign's counts by context, and the model that is fitted to them."""

from collections.abc import Sequence
from itertools import repeat

import numpy as np

from consumer.policies import FloatArray
from consumer.policies.adaptive import Timing
from consumer.policies.beta import Shapes
from consumer.policies.contest import Indices
from consumer.policies.factors import Cells, Factors, fit
from consumer.policies.factors_worth import ByContext
from consumer.policies.worth import PerClick
from consumer.views.ad_index import AdIndex
from consumer.views.numbering import UNKNOWN, Numbering

Key = tuple[str | None, ...]
"""A context: each feature's value as text, or None where it is missing."""


class CellIndex:
    """Which cell each tally counts for. Once it is made, any thread may read it."""

    def __init__(self, ads: AdIndex, numbering: Numbering | None = None) -> None:
        """With a `numbering`, the cells are of its features and not the campaign's."""
        self.ads, numbering = ads, numbering or ads.numbering
        self.features = numbering.features
        self.context_of_tally = numbering.contexts_of(ads.names)
        self.contexts = numbering.contexts
        """The numbers of the values, as [context, feature]."""
        self.numbers = [dict(each) for each in numbering.numbers]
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


class Segments:
    """For a campaign with features and ads. With its `last`, only what is new costs much.

    A goal other than clicks gives `per_click`, and `sold` where orders count: see `SalesFit`.
    """

    def __init__(
        self,
        ads: AdIndex,
        by_tally: FloatArray,
        last: "Segments | None" = None,
        priors: Shapes | None = None,
        timing: Timing | None = None,
        per_click: PerClick | None = None,
        sold: FloatArray | None = None,
    ) -> None:
        if last and last.index.ads is ads:
            self.index: CellIndex = last.index
        else:
            self.index = CellIndex(ads)
            if last and not _follows(ads, last.index.ads):
                last = None
        cells, warm_start = self.index.cells(by_tally), last.factors if last else None
        self.factors: Factors = fit(cells, len(ads.ads), warm_start, priors, timing)
        orders = None
        if per_click and sold is not None:
            orders = self.index.cells(sold * [[per_click.trials.item()], [1]])
        start = last.worth if last else None
        self.worth: ByContext = ByContext(self.factors, per_click, orders, start)

    @property
    def has_values(self) -> bool:
        """Until an impression has had one, all visitors are alike."""
        return any(self.index.numbers)


def _follows(now: AdIndex, earlier: AdIndex) -> bool:
    """Whether the earlier values and ads have kept their numbers."""
    return now.numbering is earlier.numbering and now.ads[: len(earlier.ads)] == earlier.ads
