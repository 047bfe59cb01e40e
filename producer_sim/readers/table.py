"""A file as rows of text under a header, whatever its format, and how to point into it."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from consumer.errors import InputError
from producer_sim.readers.cells import all_blank, counted, quoted
from producer_sim.readers.options import ReadOptions

Row = tuple[int, list[str]]
"""A row's number, as an editor shows it, and a cell for each column."""

SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class Table:
    name: str
    form: str
    """Such as "Parquet"."""
    header: list[str]
    rows: Callable[[], Iterator[Row]]
    sql: str
    """The same rows in the same order, as columns c0, c1... in which NULL is an empty cell."""
    options: ReadOptions
    unit: str = "line"
    has_header: bool = True
    """If not, the columns are called 1, 2 and so on."""
    flag_prefix: str = "--"
    notes: list[str] = field(default_factory=list)
    """What the readers left out or assumed, which the description ends with."""

    def filled_rows(self) -> Iterator[Row]:
        """Skip empty rows, and the header where exports that were joined end to end repeat it."""
        for number, cells in self.rows():
            is_header = self.has_header and cells[-1].strip() == self.header[-1]
            is_header = is_header and [cell.strip() for cell in cells[1:]] == self.header[1:]
            if not is_header and not all_blank(cells):
                yield number, cells

    @cached_property
    def sample(self) -> list[list[str]]:
        return [cells for _, cells in itertools.islice(self.filled_rows(), SAMPLE_ROWS)]

    def sampled(self, column: int) -> list[str]:
        return [cells[column].strip() for cells in self.sample]

    @property
    def numbered_sql(self) -> str:
        """`sql` with each row's index as n. A table's rowid need not follow the file's order."""
        return f"(SELECT *, row_number() OVER () - 1 AS n FROM {self.sql})"

    def flag(self, role: str) -> str:
        return f"{self.flag_prefix}{role}-column"

    def title(self, column: int) -> str:
        return quoted(self.header[column]) if self.header[column] else str(column + 1)

    def fault(self, row: Row | int, column: int, problem: str) -> InputError:
        """Given a row's n in `numbered_sql`, read the file again to find it."""
        if isinstance(row, int):
            row = next(itertools.islice(self.rows(), row, None))
        number, cells = row
        cell = quoted(cells[column].strip()) if cells[column].strip() else "an empty cell"
        place = f"{self.name}, {self.unit} {number:,}, column {self.title(column)}"
        return InputError(f"{place}: {cell} {problem}")

    def left_out(self, numbers: set[int], why: str) -> None:
        where = ", ".join(map(str, sorted(numbers)[:5])) + ("..." if len(numbers) > 5 else "")
        if numbers:
            self.notes.append(
                f"left out {counted(len(numbers), 'row')} {why} ({self.unit} {where})"
            )

    def describe(self, contents: str) -> str:
        return "; ".join([f"Read {self.name} ({self.form}) as {contents}", *self.notes]) + "."
