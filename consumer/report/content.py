"""Figures and tables for a page. All text is shown as text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Figure:
    """A number, with its interval where it has one. A `rate` of 0.02 is shown as 2%."""

    value: float
    low: float | None = None
    high: float | None = None
    unit: Literal["count", "rate"] = "count"


@dataclass(frozen=True)
class NoEstimate:
    """Stands where a figure would, and reads "no estimate, because ..."."""

    because: str


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | Figure | NoEstimate]]
    caption: str = ""


def number(value: float, unit: str = "count") -> str:
    """Keep whole numbers whole, and three significant digits of the rest."""
    if unit == "rate":
        return f"{number(100 * value)}%"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
