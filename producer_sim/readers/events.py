"""Loads a log's rows, or a file of clicks, into the database, checking every cell that counts."""

import json
from collections import deque

import duckdb

from consumer.campaigns import DEFAULT_CAMPAIGN
from consumer.errors import InputError
from producer_sim.readers import cells
from producer_sim.readers.cell_sql import BLANK_CLICK, CHECKS, amount, value
from producer_sim.readers.columns import Columns, Role
from producer_sim.readers.database import Scratch, literal
from producer_sim.readers.table import Table
from producer_sim.readers.times import time_columns, with_times

_SHOWN = {"view", "impression", "imp", "show", "shown", "display", "ad_impression", "ad_view"}


class Events:
    """One file's rows, as the view `name`: n (the row's index), id, campaign, ad, click, ts_ms,
    propensity, position and value, as far as `columns` has them, and the columns in `features`."""

    def __init__(
        self, name: str, table: Table, columns: Columns, scratch: Scratch, features: list[int]
    ) -> None:
        self.name, self.table, self.columns = name, table, columns
        self.features = {f"feature_{i}": column for i, column in enumerate(features)}
        self._scratch, self._spelling, self._mark = scratch, "", ""
        self._shown = sorted({0, *columns.values()})
        with scratch.reading(table.name):
            try:
                self._parse()
            except duckdb.InvalidInputException:
                deque(table.rows(), maxlen=0)  # Names the line as an editor numbers it.
                raise
            self._check_rows()
            if "click" in columns:
                self._check_clicks()

    def _fault(self, index: int, role: Role, problem: str) -> InputError:
        hint = f"mend it, or name another {self.table.flag(role)}"
        if role == "click":
            hint += ", or give --click-value, or --impressions-column if these are totals"
        elif role not in ("ad", "id"):
            hint += " (or none)"
        problem = problem.format(spelling=repr(self._spelling), mark=repr(self._mark))
        return self.table.fault(index, self.columns[role], f"{problem}; {hint}")

    def _decimal_mark(self) -> str:
        """The mark with which more values can be read. Only one such as 1,234 needs to know."""
        column = self.columns["value"]
        point, comma = (amount(f"c{column}", mark) for mark in ".,")
        [(lead, doubtful)] = self._scratch.query(f"""
            SELECT count(point) - count(comma), min(n) FILTER (point != comma)
            FROM (SELECT n, {point} AS point, {comma} AS comma FROM {self.table.numbered_sql})""")
        if doubtful is not None and not lead:
            raise self.table.fault(doubtful, column, cells.EITHER_MARK)
        return "." if lead >= 0 else ","

    def _parse(self) -> None:
        source, options = self.table.numbered_sql, self.table.options
        time = self.columns.pop("time", None)
        clicked = options.click_value
        values = {role: value(role, f"c{i}", clicked) for role, i in self.columns.items()}
        if time is not None and (parts := time_columns(self.table, time)):
            self.columns["time"] = parts[0]
            source, self._spelling = with_times(self.table, parts, self._scratch)
            self.table.notes.append(f"times as {self._spelling}")
        if "value" in values:
            self._mark = options.decimal_mark or self._decimal_mark()
            values["value"] = amount(f"c{self.columns['value']}", self._mark)
        values.setdefault("campaign", literal(DEFAULT_CAMPAIGN))
        parsed = ", ".join(f"{sql} AS {role}" for role, sql in values.items())
        # The row of a click may leave the ad to the row of its view.
        checked = self.columns.keys() - ({"ad"} if clicked and "id" in self.columns else set())
        faults = " ".join(
            f"WHEN coalesce({fails}, true) THEN {index}"
            for index, (role, fails, _) in enumerate(CHECKS)
            if role in checked
        )
        kept: list[str] = [role for role in values if role != "impressions"]
        kept += [f"coalesce(c{i}, '') AS {name}" for name, i in self.features.items()]
        kept += ["ts_ms"] * ("time" in self.columns)
        shown = ", ".join(f"coalesce(c{column}, '')" for column in self._shown)
        self._scratch.query(f"""
            CREATE TABLE {self.name}_read AS SELECT n, {", ".join(kept)}, fault,
                CASE WHEN fault IS NOT NULL THEN to_json([{shown}])::VARCHAR END AS cells
            FROM (SELECT *, (CASE {faults} END)::TINYINT AS fault
                  FROM (SELECT *, {parsed} FROM {source}));
            CREATE VIEW {self.name} AS
            SELECT * EXCLUDE (fault, cells) FROM {self.name}_read WHERE fault IS NULL""")

    def _check_rows(self) -> None:
        """Let through empty rows, repeats of the header and totals. Any other odd row is wrong."""
        table, totals = self.table, 0
        count = "count_if(click = 1)" if "click" in self.columns else "0"
        body = f"SELECT coalesce(max(n), -1), {count} FROM {self.name}"
        [(last, clicks)] = self._scratch.query(body)
        odd = f"SELECT n, fault, cells FROM {self.name}_read WHERE fault IS NOT NULL ORDER BY n"
        for index, check, texts in self._scratch.stream(odd):
            row = dict(zip(self._shown, map(str.strip, json.loads(texts)), strict=True))
            is_header = len(row) > 1 and all(table.header[i] == row[i] for i in row if i)
            if cells.all_blank(row.values()) or (is_header and table.has_header):
                continue
            if not self._is_total(row, clicks if index > last else None):
                role, _, problem = CHECKS[check]
                raise self._fault(index, role, problem)
            totals += 1
            if index > last:
                break  # The rest is the footer.
        if "ad" in self.columns and last > 0:
            # A total of 0 or 1 clicks passes for an impression, of an ad that no other row has.
            totals += self._scratch.query(f"""
                DELETE FROM {self.name}_read last WHERE n = {last}
                AND regexp_full_match(ad, {literal(cells.TOTAL)})
                AND NOT EXISTS (FROM {self.name} WHERE ad = last.ad AND n < {last})""")[0][0]
        if totals:
            table.notes.append(f"left out {cells.counted(totals, 'row')} of totals")

    def _is_total(self, row: dict[int, str], clicks_above: int | None) -> bool:
        """A total has the sum of the clicks above it, or a label and no ad of its own."""
        ad = row.get(self.columns.get("ad", -1), "")
        click = row.get(self.columns.get("click", -1), "")
        if clicks_above and cells.number(click) == clicks_above and (clicks_above > 1 or not ad):
            return True
        if cells.is_blank(ad):
            return cells.is_labelled_total(list(row.values()))
        return cells.says_total(ad) and clicks_above is not None

    def _check_clicks(self) -> None:
        """An empty cell is no click where that is how the file says so, and otherwise a hole."""
        [(blank, zeros, ones)] = self._scratch.query(f"""
            SELECT min(n) FILTER (click = {BLANK_CLICK}), count_if(click = 0), count_if(click = 1)
            FROM {self.name}""")
        given, title = self.table.options.click_value, self.table.title(self.columns["click"])
        if given and not ones:
            raise InputError(f"{self.table.name} has no --click-value {given!r} in column {title}")
        is_event = _SHOWN.intersection(map(str.lower, self.table.sampled(self.columns["click"])))
        if is_event and "id" not in self.columns and not self.table.options.id_column:
            raise InputError(
                f"{self.table.name} may have a row for a view and another for its click; name what "
                "they share with --id-column, or give --id-column none if each row is an impression"
            )
        if blank is not None:
            if zeros or not ones:
                raise self._fault(blank, "click", cells.NOT_A_FLAG)
            self.table.notes.append("an empty cell is no click")
