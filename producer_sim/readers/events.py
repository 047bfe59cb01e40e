"""Loads a log's rows, or a file of clicks, into the database, checking every cell that counts."""

from collections import deque
from collections.abc import Iterable

import duckdb

from consumer.campaigns import DEFAULT_CAMPAIGN
from consumer.errors import InputError
from producer_sim.readers import cells
from producer_sim.readers.cell_sql import BLANK_CLICK, CHECKS, amount, value
from producer_sim.readers.columns import Columns, Naming, Role
from producer_sim.readers.database import Scratch, literal
from producer_sim.readers.table import Table
from producer_sim.readers.times import Times


class Events:
    """One file's rows, as the view `name`: n (the row's index), id, campaign, ad, click, ts_ms,
    propensity, position and value, as far as `columns` has them, and a column for each feature."""

    def __init__(
        self, name: str, table: Table, columns: Columns, naming: Naming, scratch: Scratch
    ) -> None:
        self.name, self.table, self.columns = name, table, dict(columns)
        self._naming, self._scratch = naming, scratch
        self._spelling = self._mark = ""
        self._features: dict[str, int] = {}

    def keep(self, features: Iterable[int]) -> list[str]:
        """Have `load` keep these columns as they are. Return their names in the view."""
        self._features = {f"feature_{i}": column for i, column in enumerate(features)}
        return list(self._features)

    def load(self, time_format: str | None, decimal_mark: str | None = None) -> None:
        with self._scratch.reading(self.table.name):
            try:
                if "value" in self.columns:
                    self._mark = decimal_mark or self._decimal_mark()
                self._parse(time_format)
            except duckdb.InvalidInputException:
                deque(self.table.rows(), maxlen=0)  # Names the line as an editor numbers it.
                raise
            self._check_rows()
            if "click" in self.columns:
                self._check_blank_clicks()

    def _fault(self, index: int, role: Role, problem: str) -> InputError:
        flag = self._naming.flag(role)
        if role == "click" and "ad" not in self.columns:
            hint = "mend it"
        elif role == "click":
            hint = f"mend it, name another {flag}, or give --impressions-column if these are totals"
        else:
            hint = f"mend it, or name another {flag}" + (role not in ("ad", "id")) * " (or none)"
        return self.table.fault(self.table.row(index), self.columns[role], f"{problem}; {hint}")

    def _decimal_mark(self) -> str:
        """The mark with which more values can be read. Only one such as 1,234 needs to know."""
        column = self.columns["value"]
        point, comma = (amount(f"c{column}", mark) for mark in ".,")
        [(lead, doubtful)] = self._scratch.query(f"""
            SELECT count(point) - count(comma), min(n) FILTER (point != comma)
            FROM (SELECT n, {point} AS point, {comma} AS comma FROM {self.table.numbered_sql})""")
        if doubtful is not None and not lead:
            raise self.table.fault(self.table.row(doubtful), column, cells.EITHER_MARK)
        return "." if lead >= 0 else ","

    def _parse(self, time_format: str | None) -> None:
        source = self._timed_source(time_format)
        values = {role: value(role, f"c{i}") for role, i in self.columns.items() if role != "time"}
        if "value" in values:
            values["value"] = amount(f"c{self.columns['value']}", self._mark)
        values.setdefault("campaign", literal(DEFAULT_CAMPAIGN))
        parsed = ", ".join(f"{sql} AS {role}" for role, sql in values.items())
        faults = " ".join(
            f"WHEN coalesce({fails}, true) THEN {index}"
            for index, (role, fails, _) in enumerate(CHECKS)
            if role in self.columns
        )
        kept = [role for role in values if role != "impressions"]
        features = [f"coalesce(c{i}, '') AS {name}" for name, i in self._features.items()]
        timed = ["ts_ms"] * ("time" in self.columns)
        shown = ", ".join(f"c{column}" for column in self._shown_columns())
        self._scratch.query(f"""
            CREATE TABLE {self.name}_read AS
            SELECT n, {", ".join(kept + timed + features)}, fault,
                CASE WHEN fault IS NOT NULL THEN to_json([{shown}])::VARCHAR END AS cells
            FROM (SELECT *, (CASE {faults} END)::TINYINT AS fault
                  FROM (SELECT *, {parsed} FROM {source}))""")

    def _timed_source(self, time_format: str | None) -> str:
        if "time" not in self.columns:
            return self.table.numbered_sql
        times = Times(self.table, self.columns["time"], self._scratch)
        if times.is_time_of_day and not self._naming.is_given("time"):
            del self.columns["time"]
            return self.table.numbered_sql
        self.columns["time"] = times.column
        spelling = times.spelling(time_format, f"{self._naming.flag('time')} none")
        self._spelling = spelling.name
        self.table.notes.append(f"times as {spelling.name}")
        return spelling.select(f"(SELECT *, {times.cell} AS cell FROM {self.table.numbered_sql})")

    def _shown_columns(self) -> list[int]:
        return sorted({0, *self.columns.values()})

    def _check_rows(self) -> None:
        """Let through empty rows, repeats of the header and totals. Any other odd row is wrong."""
        read, totals = f"{self.name}_read", 0
        odd = f"""SELECT n, fault, from_json(cells, '["VARCHAR"]')
            FROM {read} WHERE fault IS NOT NULL ORDER BY n"""
        last, clicks = self._last_row_and_clicks()
        in_footer = False
        for index, check, texts in self._scratch.stream(odd):
            row = dict(zip(self._shown_columns(), (text or "" for text in texts), strict=True))
            is_header = all(text.strip() == self.table.header[i] for i, text in row.items() if i)
            if cells.all_blank(row.values()) or (is_header and len(row) > 1):
                continue
            if not (in_footer or self._is_total(row, clicks if index > last else None)):
                role, _, problem = CHECKS[check]
                problem = problem.format(spelling=repr(self._spelling), mark=repr(self._mark))
                raise self._fault(index, role, problem)
            totals += 1
            in_footer = index > last
        if self._ends_with_small_total(last):
            self._scratch.query(f"UPDATE {read} SET fault = 0 WHERE n = {last}")
            totals += 1
        if totals:
            self.table.notes.append(f"left out {cells.counted(totals, 'row')} of totals")
        self._scratch.query(
            f"CREATE VIEW {self.name} AS SELECT * EXCLUDE (fault, cells) FROM {read} "
            "WHERE fault IS NULL"
        )

    def _last_row_and_clicks(self) -> tuple[int, int]:
        clicks = "count_if(click = 1)" if "click" in self.columns else "0"
        [(last, count)] = self._scratch.query(
            f"SELECT coalesce(max(n), -1), {clicks} FROM {self.name}_read WHERE fault IS NULL"
        )
        return last, count

    def _is_total(self, row: dict[int, str], clicks_above: int | None) -> bool:
        """A total has no ad of its own, and either a label or the sum of the clicks above it."""
        ad = row.get(self.columns.get("ad", -1), "")
        click = row.get(self.columns.get("click", -1), "")
        if cells.is_blank(ad):
            summed = bool(clicks_above) and cells.number(click) == clicks_above
            return summed or cells.is_labelled_total(list(row.values()))
        return cells.says_total(ad) and clicks_above is not None

    def _ends_with_small_total(self, last: int) -> bool:
        """A total of 0 or 1 clicks passes for an impression, of an ad that no other row has."""
        if "ad" not in self.columns or last < 1:
            return False
        read = f"{self.name}_read"
        [(ad,)] = self._scratch.query(f"SELECT ad FROM {read} WHERE n = {last}")
        uses = f"SELECT count(*) FROM {read} WHERE ad = {literal(ad)}"
        return cells.says_total(ad) and self._scratch.query(uses) == [(1,)]

    def _check_blank_clicks(self) -> None:
        """An empty cell is no click where that is how the file says so, and otherwise a hole."""
        [(blank, zeros, ones)] = self._scratch.query(
            f"""SELECT min(n) FILTER (click = {BLANK_CLICK}), count_if(click = 0),
                count_if(click = 1) FROM {self.name}"""
        )
        if blank is not None:
            if zeros or not ones:
                raise self._fault(blank, "click", cells.NOT_A_FLAG)
            self.table.notes.append("an empty cell is no click")
