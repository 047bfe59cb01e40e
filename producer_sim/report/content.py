"""What a report says. Every part but the title is optional, and all text is shown as text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from consumer.report.charts import Numbers
from consumer.report.content import Figure, Table


@dataclass(frozen=True)
class Checkpoint:
    """What each ad had earned after `rounds` impressions, in the order of `Report.ads`."""

    rounds: int
    impressions: Numbers
    clicks: Numbers


@dataclass(frozen=True)
class Curve:
    """Clicks earned so far at each of `rounds`, at any resolution.

    A `reference`, such as the best ad, is a yardstick rather than a contender, and is dashed.
    """

    name: str
    rounds: Numbers
    clicks: Numbers
    reference: bool = False


@dataclass(frozen=True)
class Intervals:
    """Named figures, drawn with their intervals on one axis."""

    title: str
    caption: str
    rows: Sequence[tuple[str, Figure]]
    reference: tuple[str, float] | None = None
    spans: Sequence[tuple[float, float]] = ()
    """For each row or for none: a wider range, drawn thin."""


@dataclass(frozen=True)
class Preferences:
    """One run of a simulated world whose best ad depends on a feature. Arrays are [ad, value]."""

    world: str
    feature: str
    values: Sequence[str]
    ads: Sequence[str]
    true_rates: NDArray[np.float64]
    learned_rates: NDArray[np.float64]
    shares: NDArray[np.float64]
    """Of the visitors with each value, once the run is over."""
    importance: Mapping[str, float]
    curves: Sequence[Curve]
    """With features, then without, then any references."""
    delay: int


@dataclass(frozen=True)
class Report:
    title: str
    notes: Sequence[str] = ()
    """Sentences under the title: how the file was read, what was run."""
    highlights: Sequence[tuple[str, Figure]] = ()
    """The few figures that are shown large, each with its label."""
    tables: Sequence[Table] = ()
    curves: Sequence[Curve] = ()
    ads: Sequence[str] = ()
    checkpoints: Sequence[Checkpoint] = ()
    """In order. Each gives a panel of Beta curves; the last also gives the histogram."""
    ads_caption: str = ""
    """Whose selections the checkpoints hold, such as "One run of thompson."."""
    preferences: Preferences | None = None
    intervals: Intervals | None = None
    method: Sequence[str] = ()
    """Sentences at the end, on how the figures were made."""


def checkpoint_rounds(rounds: int) -> list[int]:
    """Return the moments of a run at which its Beta curves look most different."""
    return sorted({max(1, rounds // part) for part in (100, 20, 5, 1)})
