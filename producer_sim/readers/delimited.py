"""Text with separators: CSV and its relatives."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from consumer.errors import InputError
from consumer.terminal import counted
from producer_sim.readers import cells, columns
from producer_sim.readers.database import Scratch, literal
from producer_sim.readers.options import ReadOptions
from producer_sim.readers.table import Row, Table

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_HEAD_ROWS = 100
_SNIFFED_CHARACTERS = 8000
_LINE_BYTES = 2_000_000
# DuckDB takes a quote that is never closed for one long cell. This blank row makes it an error.
_LAST_ROW = '\n"-"\n'
_FIGURE = re.compile(r"\W*\d[\W\d]*|\d{4}-\d\d-\d\dT.*")


def open_csv(path: Path, name: str, form: str, options: ReadOptions, scratch: Scratch) -> Table:
    """Read `path`, a scratch copy in UTF-8 of the file that the user knows as `name`."""
    csv.field_size_limit(_LINE_BYTES)
    given = options.separator
    mark = {"tab": "\t", "\\t": "\t", "space": " "}.get(given, given) if given else _sniffed(path)
    if len(mark) != 1 or mark in '"\r\n':
        raise InputError(f"--separator must be one character, or tab, not {given!r}")
    records = enumerate(_records(path, mark, name, None))
    filled = ((index, row) for index, (_, row) in records if not cells.all_blank(row))
    if not (head := list(itertools.islice(filled, _HEAD_ROWS))):
        raise InputError(f"{name} is empty")
    rows = [row for _, row in head]
    at = _find_header(rows, options)
    if at is None:
        skipped, header = 0, [str(n + 1) for n in range(max(map(len, rows)))]
    else:
        skipped, header = head[at][0] + 1, _header(rows[at], rows[at + 1 :], name)
    with path.open("a", encoding="utf-8") as file:
        file.write(_LAST_ROW)
    # In a table of one column, DuckDB would take an empty line for a row.
    columns = ", ".join(f"c{i}: 'VARCHAR'" for i in range(max(2, len(header))))
    return Table(
        name=name,
        form=f"{form}, {_SEPARATORS.get(mark, repr(mark))}",
        header=header,
        rows=lambda: _rows(path, mark, name, skipped, len(header)),
        sql=f"""read_csv({literal(path)}, columns = {{{columns}}}, delim = {literal(mark)},
            skip = {skipped}, header = false, auto_detect = false, quote = '"', escape = '"',
            null_padding = true, parallel = false, hive_partitioning = false,
            max_line_size = {_LINE_BYTES}, buffer_size = {2 * _LINE_BYTES})""",
        options=options,
        scratch=scratch,
        has_header=at is not None,
        notes=[f"skipped {counted(at, 'row')} above the header"] if at else [],
    )


def _sniffed(path: Path) -> str:
    from clevercsv import Sniffer

    with path.open(encoding="utf-8") as file:
        head = file.read(_SNIFFED_CHARACTERS) + file.readline(_SNIFFED_CHARACTERS)
    # Cells in quotes say nothing of the separator, and the sniffer is slow on their punctuation.
    outside_quotes = "x".join(head.replace("\0", "").split('"')[::2])
    dialect = Sniffer().sniff(outside_quotes, delimiters=list(_SEPARATORS))
    return (dialect and dialect.delimiter) or ","


def _header(names: list[str], below: list[list[str]], name: str) -> list[str]:
    header = [text.strip() for text in names]
    if len(below) < 2 or not all("".join(row[len(names) :]) for row in below):
        return header
    width = max(map(len, below))
    # R writes no name above its column of row names, which are all different.
    if width == len(names) + 1 and len({row[0] for row in below}) == len(below):
        return ["", *header]
    named = sum(map(bool, header))
    raise InputError(f"{name}: the header names {named:,} of {width:,} columns; name the others")


def _rows(path: Path, mark: str, name: str, skipped: int, width: int) -> Iterator[Row]:
    for line, row in _records(path, mark, name, skipped):
        if len(row) > width and any(map(str.strip, row[width:])):
            raise InputError(
                f"{name}, line {line:,}: {len(row):,} cells under a header of {width:,}; "
                f"quote each cell that holds {mark!r}, or give another --separator"
            )
        if row:
            yield line, row if len(row) == width else (row + [cells.ABSENT] * width)[:width]


def _records(path: Path, mark: str, name: str, skipped: int | None) -> Iterator[Row]:
    """Quotes are checked only below the header, so not while `skipped` is unknown."""
    with path.open(encoding="utf-8") as file:
        titles = csv.reader(file, delimiter=mark, skipinitialspace=True)
        list(itertools.islice(titles, skipped or 0))
        reader = csv.reader(file, titles.dialect, strict=skipped is not None)
        line = titles.line_num + 1
        try:
            for row in reader:
                yield line, row
                line = titles.line_num + reader.line_num + 1
        except csv.Error:
            problem = "a quote opens a cell and does not close it; inside quotes, write one twice"
            raise InputError(f"{name}, line {line:,}: {problem}") from None


def _find_header(head: list[list[str]], options: ReadOptions) -> int | None:
    """Pick the row that names the most columns we know, or else the fullest row of names."""
    words = [[cell for cell in row if not _FIGURE.fullmatch(cell)] for row in head]
    # A line such as "Campaign: Spring" above the table names neither ads nor clicks.
    found = [columns.find(row, options) for row in words]
    known = [len(roles) * bool(roles.keys() & {"ad", "click", "id"}) for roles in found]
    if max(known) > 1:
        return known.index(max(known))
    # An index has no name, so the first cell always counts.
    filled = [1 + sum(not cells.is_blank(cell) for cell in row[1:]) for row in head]
    # Flags that count the columns tell that there is no header, unless one plainly stands out.
    by_number = (options.ad_column or options.id_column or "").isdecimal()
    names, in_body = [], False
    for index, row in enumerate(head):
        is_full = filled[index] >= sorted(filled)[len(filled) // 2]
        if not _holds_names(row, head[index + 1 :], by_number):
            in_body |= is_full
        elif is_full or (filled[index] > 1 and not in_body):
            names.append(index)
    best = max(names, key=lambda index: (filled[index], known[index]), default=None)
    return None if by_number and words[-1] == head[-1] else best


def _holds_names(row: list[str], below: list[list[str]], by_number: bool) -> bool:
    texts = [cell.strip() for cell in row if not cells.is_blank(cell)]
    if len(row) == 1:
        return not re.search(r"\d", row[0])
    if not any(map(_FIGURE.fullmatch, texts)):
        # A cell comes again in its column, and a name only where the whole header does.
        under = {cell for other in below if other[1:] != row[1:] for cell in enumerate(other)}
        return all(cells.is_blank(text) for _, text in under.intersection(enumerate(row)))
    # pandas numbers its columns from 0, and the ads of a matrix may have any numbers for names.
    if len(texts) > 2 and texts == [str(n) for n in range(len(texts))]:
        return True
    own, *others = (sum(cells.flag(cell) is not None for cell in each) for each in [row, *below])
    fewest = 0 if by_number else min(others[:-1] or others, default=0)
    return fewest > 1 and own < min(fewest, len(texts)) and len(set(texts)) == len(texts)
