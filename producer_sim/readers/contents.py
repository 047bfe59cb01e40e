"""What a file turns out to hold. Each `description` is one line that says how it was read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Matrix:
    description: str
    ads: list[str]
    cells: NDArray[np.bool_]
    """[visitor, ad]: whether that visitor would click that ad."""


@dataclass(frozen=True)
class Counts:
    """One campaign's ads, in the order in which the file first names them."""

    ads: list[str]
    impressions: NDArray[np.int64]
    clicks: NDArray[np.int64]


@dataclass(frozen=True)
class Totals:
    description: str
    campaigns: dict[str, Counts]
    """A file with no campaign column has one, `default`. An ad may have no impressions."""


class Values(NamedTuple):
    """One feature in one chunk. Each row has the value `texts[code]`, and texts may repeat."""

    texts: list[str]
    codes: NDArray[np.int32]

    def of(self, rows: slice | NDArray[np.intp]) -> "Values":
        return Values(self.texts, self.codes[rows])


@dataclass(frozen=True)
class Chunk:
    """Consecutive impressions of a log. A field is None where the log has no such column."""

    ids: list[str]
    """Distinct over the whole log: the file's own, or else numbers."""
    ad: NDArray[np.int32]
    """Indexes `Log.pairs`, so it tells the campaign too."""
    clicked: NDArray[np.bool_]
    ts_ms: NDArray[np.int64] | None
    click_ts_ms: NDArray[np.int64] | None
    """Where `clicked`, the time of the click. Only a separate file of clicks gives these."""
    propensity: NDArray[np.float64] | None
    position: NDArray[np.int32] | None
    """The same number for the same position."""
    values: list[Values] = field(default_factory=list)
    """In the order of `Log.features`."""
    order_value: NDArray[np.int64] | None = None
    """In `orders.UNITS`. Above 0 only where the impression was clicked and led to an order."""


@dataclass(frozen=True)
class Log:
    """Valid, distinct impressions in time order, or in file order where there are no times."""

    description: str
    campaigns: dict[str, Counts]
    span_ms: tuple[int, int] | None
    """The times of the first and the last impression."""
    chunks: Callable[[], Iterator[Chunk]]
    """Each call starts again from the first impression, and holds one chunk in memory."""
    features: tuple[str, ...] = ()
    conversions: int | None = None
    """How many impressions have an `order_value` above 0. None with no value column."""

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """Every (campaign, ad), campaign by campaign."""
        return [(name, ad) for name, counts in self.campaigns.items() for ad in counts.ads]

    @property
    def impressions(self) -> int:
        return sum(int(counts.impressions.sum()) for counts in self.campaigns.values())

    @property
    def clicks(self) -> int:
        return sum(int(counts.clicks.sum()) for counts in self.campaigns.values())
