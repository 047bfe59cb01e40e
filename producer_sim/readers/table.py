"""A file as rows of text under a header, whatever its format, and how to point into it."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from consumer import limits
from consumer.errors import InputError
from consumer.terminal import counted
from producer_sim.readers.cells import all_blank, quoted, says_total
from producer_sim.readers.database import Scratch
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
    scratch: Scratch
    unit: str = "line"
    has_header: bool = True
    """If not, the columns are called 1, 2 and so on."""
    flag_prefix: str = "--"
    notes: list[str] = field(default_factory=list)
    """What the readers left out or assumed, which the description ends with."""

    def filled_rows(self) -> Iterator[Row]:
        return (row for row in self.rows() if self.is_filled(row[1], range(len(self.header))))

    def is_filled(self, cells: Sequence[str], columns: Sequence[int]) -> bool:
        """Not empty, nor the header again, as in exports that were joined end to end."""
        # The first column may be an index, with no name.
        is_header = all(cells[i].strip() == self.header[i] for i in columns[1:] or columns)
        return not (is_header and self.has_header) and not all_blank(cells)

    @cached_property
    def sample(self) -> list[list[str]]:
        return [cells for _, cells in itertools.islice(self.filled_rows(), SAMPLE_ROWS)]

    def sampled(self, column: int) -> list[str]:
        return [cells[column].strip() for cells in self.sample]

    def only(self, columns: list[int]) -> str:
        """Return SQL for a row's cells, with all but these left empty."""
        width = len(self.header)
        return ", ".join(f"coalesce(c{i}, '')" if i in columns else "''" for i in range(width))

    def distinct(self, columns: list[int]) -> list[list[str]]:
        """Return the whole file's different rows, with only these columns filled. Skip totals."""
        if self.options.kind == "totals":
            rows = [[c * (i in columns) for i, c in enumerate(row)] for _, row in self.rows()]
        else:
            query = f"SELECT DISTINCT {self.only(columns)} FROM {self.sql} LIMIT {limits.TALLIES}"
            with self.scratch.reading(self.name, self.rows()):
                rows = list(map(list, self.scratch.query(query)))
        filled = (row for row in rows if self.is_filled(row, columns))
        return [row for row in filled if not (says_total(row[0]) and all_blank(row[1:]))]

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
        if count := len(numbers):
            where = ", ".join(map(str, sorted(numbers)[:5])) + ("..." if count > 5 else "")
            self.notes.append(f"left out {counted(count, 'row')} {why} ({self.unit} {where})")

    def describe(self, contents: str) -> str:
        form = self.form if self.has_header else f"{self.form}, no header"
        return "; ".join([f"Read {self.name} ({form}) as {contents}", *self.notes]) + "."
