"""Loads a log's rows, or a file of clicks, into the database, checking every cell that counts."""

import json

from consumer.campaigns import DEFAULT_CAMPAIGN
from consumer.errors import InputError
from consumer.terminal import counted
from producer_sim.readers import cells
from producer_sim.readers.cell_sql import BLANK_CLICK, CHECKS, MISSING, amount, value
from producer_sim.readers.columns import Columns, Role
from producer_sim.readers.database import literal
from producer_sim.readers.table import Table
from producer_sim.readers.times import time_columns, with_times


class Events:
    """One file's rows, as the view `name`: n (the row's index), id, campaign, ad, click, ts_ms,
    propensity, position and value, as far as `columns` has them, and the columns in `features`."""

    def __init__(self, name: str, table: Table, columns: Columns, features: list[int]) -> None:
        self.name, self.table, self.columns = name, table, columns
        self.features = {f"feature_{i}": column for i, column in enumerate(features)}
        self.scratch, self._spelling, self._mark = table.scratch, "", ""
        self._used = sorted({0, *columns.values()})
        with table.scratch.reading(table.name, table.rows()):
            self._parse()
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
        [(lead, doubtful)] = self.scratch.query(f"""
            SELECT count(point) - count(comma), min(n) FILTER (point != comma)
            FROM (SELECT n, {point} AS point, {comma} AS comma FROM {self.table.numbered_sql})""")
        if doubtful is not None and not lead:
            raise self.table.fault(doubtful, column, cells.EITHER_MARK)
        return "." if lead >= 0 else ","

    def _parse(self) -> None:
        source, options = self.table.numbered_sql, self.table.options
        time, clicked = self.columns.pop("time", None), options.click_value
        values = {role: value(role, f"c{i}", clicked) for role, i in self.columns.items()}
        if time is not None and (parts := time_columns(self.table, time)):
            self.columns["time"] = parts[0]
            source, self._spelling = with_times(self.table, parts)
            self.table.notes.append(f"times as {self._spelling}")
        if "value" in values:
            self._mark = options.decimal_mark or self._decimal_mark()
            values["value"] = amount(f"c{self.columns['value']}", self._mark)
        values.setdefault("campaign", literal(DEFAULT_CAMPAIGN))
        checked = set(self.columns)
        if clicked and checked >= {"id", "ad", "click"}:
            # The row of a click may leave the ad to the row of its view.
            ad, click = values["ad"], values["click"]
            values["ad"] = f"if({click} = 1 AND {ad} IN ({MISSING}), '', {ad})"
            checked.remove("ad")
        parsed = ", ".join(f"{sql} AS {role}" for role, sql in values.items())
        faults = " ".join(
            f"WHEN coalesce({fails}, true) THEN {index}"
            for index, (role, fails, _) in enumerate(CHECKS)
            if role in checked
        )
        kept: list[str] = [role for role in values if role != "impressions"]
        kept += [f"coalesce(c{i}, '') AS {name}" for name, i in self.features.items()]
        kept += ["ts_ms"] * ("time" in self.columns)
        used = self.table.only(self._used)
        self.scratch.query(f"""
            CREATE TABLE {self.name}_read AS SELECT n, {", ".join(kept)}, fault,
                CASE WHEN fault IS NOT NULL THEN to_json([{used}])::VARCHAR END AS cells
            FROM (SELECT *, (CASE {faults} END)::TINYINT AS fault
                  FROM (SELECT *, {parsed} FROM {source}));
            CREATE VIEW {self.name} AS
            SELECT * EXCLUDE (fault, cells) FROM {self.name}_read WHERE fault IS NULL""")

    def _check_rows(self) -> None:
        """Let through empty rows, repeats of the header and totals. Any other odd row is wrong."""
        table, query, totals = self.table, self.scratch.query, 0
        count = "count_if(click = 1)" if "click" in self.columns else "0"
        [(last, clicks)] = query(f"SELECT coalesce(max(n), -1), {count} FROM {self.name}")
        odd = f"SELECT n, fault, cells FROM {self.name}_read WHERE fault IS NOT NULL ORDER BY n"
        for index, check, texts in self.scratch.stream(odd):
            row = json.loads(texts)
            if not table.is_filled(row, self._used):
                continue
            if not self._is_total(row, clicks if index > last else None):
                role, _, problem = CHECKS[check]
                raise self._fault(index, role, problem)
            totals += 1
            if index > last:
                break  # The rest is the footer.
        if "ad" in self.columns and last > 0:
            # A total of 0 or 1 clicks passes for an impression, of an ad that no other row has.
            totals += query(f"""
                DELETE FROM {self.name}_read last WHERE n = {last}
                AND regexp_full_match(ad, {literal(cells.TOTAL)})
                AND NOT EXISTS (FROM {self.name} WHERE ad = last.ad AND n < {last})""")[0][0]
        if totals:
            table.notes.append(f"left out {counted(totals, 'row')} of totals")

    def _is_total(self, row: list[str], clicks_above: int | None) -> bool:
        """A total has the sum of the clicks above it, or a label and no ad of its own."""
        by_role = {role: row[column].strip() for role, column in self.columns.items()}
        ad, click = by_role.get("ad", ""), by_role.get("click", "")
        if clicks_above and cells.number(click) == clicks_above and (clicks_above > 1 or not ad):
            other_rows = f"FROM {self.name} WHERE ad = {literal(ad)} LIMIT 1"
            return not (ad and self.scratch.query(other_rows))
        if cells.is_blank(ad):
            return cells.is_labelled_total(row)
        return cells.says_total(ad) and clicks_above is not None

    def _check_clicks(self) -> None:
        """An empty cell is no click where that is how the file says so, and otherwise a hole."""
        [(blank, zeros, ones)] = self.scratch.query(f"""
            SELECT min(n) FILTER (click = {BLANK_CLICK}), count_if(click = 0), count_if(click = 1)
            FROM {self.name}""")
        table, column = self.table, self.columns["click"]
        if (given := table.options.click_value) and not ones:
            problem = f"has no --click-value {given!r} in column {table.title(column)}"
            raise InputError(f"{table.name} {problem}")
        is_worded = cells.flag(table.sampled(column)[0]) is None
        if is_worded and self.name == "log" and blank is None and not zeros:
            hint = "give it as --clicks, beside their log, or empty the cells that mean no click"
            raise InputError(f"{table.name} has only clicks; {hint}")
        if blank is not None:
            if zeros or not ones:
                raise self._fault(blank, "click", cells.NOT_A_FLAG)
            table.notes.append("an empty cell is no click")
