"""Conversions and their value as the commands show them: exactly, and only where they count."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any, TypeVar

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from consumer.ledger.orders import UNITS, format_value
from consumer.ledger.rows import Integers

Totals = tuple[Integers, Integers]
"""Conversions, and their value in `UNITS`."""


class Sold(Struct, kw_only=True):
    """A base for lines of figures. JSON leaves these out where conversions are not counted."""

    conversions: int | UnsetType = UNSET
    value: Decimal | UnsetType = UNSET


ZERO: dict[str, Any] = {"conversions": 0, "value": Decimal("0.00")}
_Line = TypeVar("_Line", bound=Sold)


def exact(units: int) -> Decimal:
    return Decimal(format_value(units).replace(",", ""))


def with_sales(lines: Sequence[_Line], totals: Totals | None) -> list[_Line]:
    if totals is None:
        return list(lines)
    columns = zip(lines, *(each.tolist() for each in totals), strict=True)
    return [replace(line, conversions=count, value=exact(units)) for line, count, units in columns]


def total(lines: Iterable[Sold]) -> dict[str, Any]:
    """The sums as keyword arguments of a `Sold`, or none if no line has any."""
    if not (own := [line for line in lines if line.conversions is not UNSET]):
        return {}
    units = sum(int((line.value or 0) * UNITS) for line in own)
    return {"conversions": sum(line.conversions or 0 for line in own), "value": exact(units)}


def cells(line: Sold) -> dict[str, str]:
    """By the titles of their columns."""
    if line.conversions is UNSET:
        return {}
    return {"conversions": f"{line.conversions:,}", "value": f"{line.value:,}"}


def in_words(lines: Iterable[Sold]) -> str:
    """The end of a line of totals."""
    own = cells(Sold(**total(lines)))
    return ", {conversions} conversions, value {value}".format(**own) if own else ""
