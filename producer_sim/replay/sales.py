"""The simulator's own count of the conversions that it published."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from consumer.errors import AdleverError
from consumer.ledger.orders import format_value
from consumer.views import sold
from consumer.views.counts import Counts


class SalesTally:
    """Conversions and their value in `orders.UNITS`, for each campaign and ad of `pairs`."""

    def __init__(self, pairs: Sequence[tuple[str, str]]) -> None:
        self._pairs = pairs
        self._conversions, self._units = np.zeros((2, len(pairs)), np.int64)

    def add(self, ads: NDArray[np.integer], units: NDArray[np.int64]) -> None:
        np.add.at(self._conversions, ads, 1)
        np.add.at(self._units, ads, units)

    def figures(self, which: int | slice = slice(None)) -> dict[str, Any]:
        """Of one of the pairs, or of all."""
        conversions, units = int(self._conversions[which].sum()), int(self._units[which].sum())
        return {"conversions": conversions, "value": sold.exact(units)}

    def checked_against(self, counted: Mapping[str, Counts]) -> str:
        """Return a line for the result, or raise unless each ad has what was published."""
        published = zip(self._conversions.tolist(), self._units.tolist(), strict=True)
        for (campaign, ad), sent in zip(self._pairs, published, strict=True):
            counts, got = counted[campaign], (0, 0)
            if (row := counts.index.row_of.get(ad)) is not None:
                got = int(counts.conversions[row]), int(counts.value[row])
            if got != sent:
                raise AdleverError(
                    f"ad {ad!r} of campaign {campaign!r} has {_in_words(*got)}, but "
                    f"{_in_words(*sent)} were published; see `adlever doctor`"
                )
        total = _in_words(int(self._conversions.sum()), int(self._units.sum()))
        return f"The worker credited {total}, as in the file for each ad."


def _in_words(conversions: int, units: int) -> str:
    return f"{conversions:,} conversions worth {format_value(units)}"
