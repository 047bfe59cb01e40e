"""Works out how a column spells its times, as SQL that gives epoch milliseconds or NULL."""

import contextlib
import re
from dataclasses import dataclass, replace
from datetime import datetime

from producer_sim.readers.cells import is_blank
from producer_sim.readers.columns import key, matching
from producer_sim.readers.database import Scratch, literal
from producer_sim.readers.table import Table

_YEAR_MS = 31_556_952_000
_CLOCKS = ["%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p", "%H:%M:%S.%f", "%H"]
_ZONED = r"^ *(.*?:\d\d(?:\.\d+)?(?: [AP]M)?) ?(?:GMT|UTC)?(?:([+-])(\d\d):?(\d\d))? *$"
_PLAIN_ISO = re.compile(r"\d{4}-[\d:.T -]+(Z|\d[+-][\d:]+)?")
_CLOCK = re.compile(r"\d{1,2}(:\d\d){0,2}(\.\d+)?( [AaPp][Mm])?")
_DATE = re.compile(r"[^:]*\d[-/., ][^:]*")
_NUMBER = "try_cast(replace(cell, ',', '.') AS DOUBLE)"


@dataclass(frozen=True)
class Spelling:
    name: str
    """What `--time-format` calls it."""
    sql: str
    """Reads the column `cell`."""
    shape: str = ""
    """A regular expression for the start of the cells that it is worth trying on."""
    years: tuple[int, int] = (1971, 2100)
    """Others come only from reading a time the wrong way."""
    formats: tuple[str, ...] = ()
    """The patterns that `sql` tries one by one."""

    def tuned_to(self, example: str) -> "Spelling":
        """Try the example's pattern first: each one that fails costs more than one that fits."""
        zoned = re.match(_ZONED, example)
        if _PLAIN_ISO.fullmatch(example):
            return self
        for pattern in self.formats:
            with contextlib.suppress(ValueError):
                datetime.strptime(zoned[1] if zoned else example, pattern)
                return replace(self, sql=f"coalesce({_in_any_zone(pattern)}, {self.sql})")
        return self

    def hits(self, sample: list[str], scratch: Scratch) -> int:
        texts = ", ".join(literal(text) for text in sample if re.match(self.shape, text))
        source = self.select(f"(SELECT unnest([{texts}]) AS cell)")
        return int(scratch.query(f"SELECT count(ts_ms) FROM {source}")[0][0]) if texts else 0

    def select(self, source: str, column: str = "ts_ms") -> str:
        """Add `column` to a source that has the column `cell`."""
        first, last = ((year - 1970) * _YEAR_MS for year in self.years)
        checked = f"CASE WHEN ms BETWEEN {first} AND {last} THEN ms END"
        parsed = f"SELECT *, try({self.sql}) AS ms FROM {source}"
        return f"(SELECT * EXCLUDE (ms), {checked} AS {column} FROM ({parsed}))"


def time_columns(table: Table, column: int) -> list[int]:
    """Return the column, or a date's together with a time of day's, or none if it is no time."""
    parts = []
    for names, shape in ((["date", "day"], _DATE), (["time", "hour"], _CLOCK)):
        found = matching(table.header, names)
        parts += [i for i in found if shape.fullmatch(table.sampled(i)[0])][:1]
    if len(parts) == 2 and column in parts:
        return parts
    # An hour from 0 to 23, or a day of the week, says nothing of the order of rows.
    may_recur = key(table.header[column]) in ("hour", "day") and not table.options.names("time")
    is_dated = any(re.search(r"\d.{4}", text) for text in table.sampled(column))
    return [column] if is_dated or not may_recur else []


def with_times(table: Table, parts: list[int]) -> tuple[str, str]:
    """Return SQL for the numbered rows with a column `ts_ms`, and the name of its spelling."""
    cell = " || ' ' || ".join(f"c{part}" for part in parts)
    source = f"(SELECT *, {cell} AS cell FROM {table.numbered_sql})"
    rows = zip(*map(table.sampled, parts), strict=True)
    sample = [" ".join(row) for row in rows if not is_blank(row[0])][:100] or [""]
    one, *rivals = (spelling.tuned_to(sample[0]) for spelling in _best(sample, table))
    for other in rivals:
        # Look through the whole file for a time that only one of the two can read.
        both = other.select(one.select(source, "one"), "other")
        telling = f"SELECT one IS NULL FROM {both} WHERE (one IS NULL) != (other IS NULL) LIMIT 1"
        if found := table.scratch.query(telling):
            one = other if found[0][0] else one
        elif found := table.scratch.query(f"SELECT n FROM {both} WHERE one != other LIMIT 1"):
            choice = f"--time-format {one.name} or --time-format {other.name}"
            problem = f"can be read in two ways; give {choice}, or {table.flag('time')} none"
            raise table.fault(found[0][0], parts[0], problem)
    return one.select(source), one.name


def _best(sample: list[str], table: Table) -> list[Spelling]:
    """Return the spelling that was asked for, or the likeliest that read most of the sample."""
    groups, given, scratch = _spellings(), table.options.time_format, table.scratch
    if given:
        with scratch.reading(f"--time-format {given!r}"):
            named = [s for group in groups for s in group if s.name == given]
            chosen = named or [Spelling(given, _strptime(given))]
            chosen[0].hits([""], scratch)  # DuckDB checks the pattern.
        return chosen
    hits = {spelling: spelling.hits(sample, scratch) for group in groups for spelling in group}
    most = max(hits.values())
    return next(filter(None, ([s for s in group if hits[s] == most] for group in groups)))


def _strptime(*formats: str, text: str = "trim(cell)") -> str:
    return f"epoch_ms(try_strptime({text}, [{', '.join(map(literal, formats))}]))"


def _in_any_zone(*formats: str) -> str:
    """Take off an offset by hand: given %z, DuckDB lets 30 February pass for 1 March."""
    local, sign, hours, minutes = (f"regexp_extract(cell, '{_ZONED}', {n})" for n in range(1, 5))
    offset = " + ".join(
        f"coalesce(try_cast({sign} || {part} AS INTEGER), 0) * {ms}"
        for part, ms in [(hours, 3_600_000), (minutes, 60_000)]
    )
    return f"coalesce({_strptime(*formats)}, {_strptime(*formats, text=local)} - ({offset}))"


def _on_days(*dates: str) -> tuple[str, ...]:
    """Return these dates with each usual time of day, and with none."""
    clocks = ["", *(gap + clock for gap in (" ", ", ") for clock in _CLOCKS)]
    return tuple(date + clock for clock in clocks for date in dates)


def _any_year(*dates: str) -> tuple[str, ...]:
    # %y goes first, as %Y would take 24 for the year 24.
    return _on_days(*(date.replace("%Y", "%y") for date in dates), *dates)


def _calendar(name: str, shape: str, formats: tuple[str, ...], first: str = "NULL") -> Spelling:
    return Spelling(name, f"coalesce({first}, {_in_any_zone(*formats)})", shape, formats=formats)


def _spellings() -> list[list[Spelling]]:
    """Return the likeliest first. Those in one list are equally likely, so they must agree."""
    iso = "epoch_ms(try_cast(cell AS TIMESTAMPTZ))"
    year_first = _on_days("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d")
    scale = f"WHEN {_NUMBER} < 1e11 THEN 1e3 WHEN {_NUMBER} < 1e14 THEN 1 WHEN {_NUMBER} < 1e17"
    epoch = f"round({_NUMBER} * CASE {scale} THEN 1e-3 ELSE 1e-6 END)::BIGINT"
    serial = f"round(({_NUMBER} - 25569) * 864e5)::BIGINT"
    compact = _strptime(*(f"%Y%m%d{t}" for t in ("%H", "%H%M", "%H%M%S", "%H%M%S%g", "T%H%M%SZ")))
    worded = (
        *_any_year("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"),
        *_on_days("%a, %b %d, %Y", "%A, %B %d, %Y", "%a, %d %b %Y"),
        "%d/%b/%Y:%H:%M:%S",
    )
    eight_digits, slashed = r"\d{8}$", r"\d\d?[-/]\d"
    return [
        [_calendar("iso", r"\d{4}[-/.]\d\d?[-/.]", year_first, first=iso)],
        [
            Spelling("%Y%m%d", _strptime("%Y%m%d"), eight_digits, (1990, 2100)),
            Spelling("%y%m%d%H", _strptime("%y%m%d%H"), eight_digits, (2000, 2100)),
        ],
        [Spelling("compact", compact, r"20\d{6}(\d\d|\d{4}|\d{6}|\d{9}|T\d{6}Z)$")],
        [Spelling("spreadsheet", serial, r"\d{5}([.,]\d+)?$", (2000, 2100))],
        [Spelling("epoch", epoch, r"\d+([.,]\d+)?([Ee]\+?\d+)?$", (1970, 2100))],
        [_calendar("day.month.year", r"\d\d?\.\d\d?\.", _any_year("%d.%m.%Y"))],
        [
            _calendar("day-first", slashed, _any_year("%d/%m/%Y", "%d-%m-%Y")),
            _calendar("month-first", slashed, _any_year("%m/%d/%Y", "%m-%d-%Y")),
        ],
        [_calendar("month-names", r".*[A-Za-z]{3}", worded)],
    ]
