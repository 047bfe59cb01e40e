"""A column for each ad, a row for each visitor, and 1 where that visitor would click that ad."""

import functools
import operator
import re
from typing import cast

import numpy as np
from numpy.typing import NDArray

from consumer import limits
from consumer.errors import InputError
from consumer.terminal import counted
from producer_sim.readers import cells
from producer_sim.readers.columns import key
from producer_sim.readers.contents import Matrix
from producer_sim.readers.table import Table

_NOT_AN_AD = re.compile(
    r"unnamed\d+|index(level\d+)?|(?=.)(visitor|user|customer|row|round)?(id|no|number|total|sum)?"
)


def looks_like_one(table: Table, ad_column: int | None) -> bool:
    """Tell a matrix from a log with unusual names, which may have a few yes-or-no columns."""
    ads = _ad_columns(table)
    others = [name for name in table.header if name and not _NOT_AN_AD.fullmatch(key(name))]
    if ad_column is not None and (ad_column not in ads or len(ads) < 3):
        return False
    # Totals have a column of names, and may have many zeros. A matrix has counts only in its sums.
    rows = (row for row in table.sample[:-1] if not cells.says_total(row[0]))
    has_counts = any(sum((cells.number(row[i]) or 0) > 1 for i in ads) > 1 for row in rows)
    return len(ads) > 1 and 2 * len(ads) > len(others) and not (has_counts and others[len(ads) :])


def read_matrix(table: Table) -> Matrix:
    columns = _ad_columns(table)
    if not 2 <= len(columns) <= limits.ADS_PER_CAMPAIGN:
        found = f"{table.name} has {counted(len(columns), 'column')} of 0s and 1s"
        raise InputError(f"{found}, and a matrix has from 2 to {limits.ADS_PER_CAMPAIGN:,}")
    ads, clicks = _names(table, columns), _clicks(table, columns)
    size = f"{counted(len(clicks), 'visitor')} by {counted(len(ads), 'ad')}"
    return Matrix(table.describe(f"a matrix of {size}"), ads, clicks)


def _ad_columns(table: Table) -> list[int]:
    """Leave out an index, sums and notes, but never a column of clicks with a fault in it."""
    columns = []
    for column, name in enumerate(table.header):
        values = [cells.flag(row[column]) for row in table.sample[:50] if row[column].strip()]
        is_used = (name and table.has_header) or (values and (name or column > 0))
        # A column of small numbers, such as a weekday's, has its share of 0s and 1s too.
        has_clicks = 3 * values.count(None) <= 2 * len(values)
        if is_used and has_clicks and not _NOT_AN_AD.fullmatch(key(name)):
            columns.append(column)
    return columns


def _names(table: Table, columns: list[int]) -> list[str]:
    if not table.has_header:
        return [f"Ad {n}" for n in range(1, len(columns) + 1)]
    names: dict[str, int] = {}
    for column in columns:
        name = cells.name(table.header[column])
        if problem := cells.name_problem(name) or (name in names and "names two ads"):
            place = f"{table.name}, header, column {column + 1}"
            raise InputError(f"{place}: {cells.quoted(name)} {problem}")
        names[name] = column
    if others := [name for name in table.header if name and cells.name(name) not in names]:
        table.notes.append(f"no ad in {cells.listed(others)}")
    return list(names)


def _clicks(table: Table, columns: list[int]) -> NDArray[np.bool_]:
    pick, flag = operator.itemgetter(*columns), functools.cache(cells.flag)
    packed, totals, rows = bytearray(), set(), table.filled_rows()
    for number, row in rows:
        if columns[0] > 0 and cells.says_total(row[0]):
            totals.add(number)
        elif None not in (flags := list(map(flag, pick(row)))):
            packed += bytes(cast(list[bool], flags))
        else:
            sums = np.frombuffer(packed, np.bool_).reshape(-1, len(columns)).sum(axis=0).tolist()
            counts = [re.sub(r"[.,]00?$|\D", "", cell) for cell in pick(row)]
            if next(rows, None) or counts != list(map(str, sums)):
                hint = "if this is no matrix, name its columns with --ad-column and --click-column"
                hint += f". They are {cells.listed(table.header, most=40)}"
                column = columns[flags.index(None)]
                raise table.fault((number, row), column, f"{cells.NOT_A_FLAG}; {hint}")
            totals.add(number)
    if not packed:
        raise InputError(f"{table.name} has no visitors")
    table.left_out(totals, "of totals")
    return np.frombuffer(packed, np.bool_).reshape(-1, len(columns))
