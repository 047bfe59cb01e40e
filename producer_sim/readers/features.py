"""The columns of a log that say who each visitor was."""

import re

import numpy as np

from consumer.contexts import MISSING, value_text
from consumer.errors import InputError
from producer_sim.readers import cells
from producer_sim.readers.columns import Columns, named
from producer_sim.readers.contents import Values
from producer_sim.readers.table import Table

# "NA" is also Namibia, and "None" may be a choice.
_NO_VALUE = (cells.BLANKS | cells.NULLS) - {"NA", "None"}
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]00?")


def feature_columns(table: Table, roles: Columns) -> list[int]:
    """A column may have a role too, unless it tells what happened after the visitor came."""
    columns = [named(table, feature, "--features") for feature in table.options.features]
    for role in ("ad", "click", "propensity", "value"):
        if roles.get(role) in columns:
            raise InputError(
                f"--features: {table.title(roles[role])} is the {role} column of {table.name}; "
                "a feature must be known before the ad is chosen"
            )
    if columns:
        table.notes.append(f"features from {', '.join(map(table.title, columns))}")
    return columns


def values_of(column: list[str]) -> Values:
    codes = {cell: code for code, cell in enumerate(dict.fromkeys(column))}
    coded = np.fromiter(map(codes.__getitem__, column), np.int32, len(column))
    return Values([_value(cell) for cell in codes], coded)


def _value(cell: str) -> str:
    """Undo what saving a file does to the value that a request gave, such as 3.0 for 3."""
    text = cells.name(cell)
    if text in _NO_VALUE:
        return MISSING
    if text.lower() in ("true", "false"):
        return text.lower()
    whole = _WHOLE_NUMBER.fullmatch(text)
    return value_text(whole[1] if whole else text)
