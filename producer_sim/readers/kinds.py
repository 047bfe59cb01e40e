"""Tells matrix, log and totals files apart by their columns."""

from pathlib import Path

from consumer.errors import InputError
from producer_sim.readers import cells, matrix
from producer_sim.readers.columns import Naming
from producer_sim.readers.contents import Log, Matrix, Totals
from producer_sim.readers.database import scratch_space
from producer_sim.readers.formats import open_table
from producer_sim.readers.options import Kind, ReadOptions
from producer_sim.readers.table import Table
from producer_sim.readers.totals import read_totals


def read_file(path: Path, options: ReadOptions) -> Matrix | Log | Totals:
    with scratch_space() as scratch:
        table = open_table(path, options, scratch, lambda head: _find_header(head, options))
        if not table.sample:
            raise InputError(f"{table.name} has no rows below its header")
        kind = options.kind or _kind(table, options)
        if options.clicks and kind != "log":
            raise InputError(f"--clicks goes with a log, not with --kind {kind}")
        if Naming.of(options).is_given("value") and kind != "log":
            raise InputError(f"--value-column goes with a log, not with --kind {kind}")
        if kind == "matrix":
            return matrix.read_matrix(table)
        if kind == "totals":
            return read_totals(table, options)
        from producer_sim.readers.log import read_log

        return read_log(table, options, scratch)


def _find_header(head: list[list[str]], options: ReadOptions) -> int | None:
    """Pass over titles and export details to the row that names the most columns we know."""
    found = [Naming.of(options).find(row) for row in head]
    if options.kind == "matrix" or not any("click" in columns for columns in found):
        start = matrix.first_visitor(head)
        if start is not None and not any("ad" in columns for columns in found[:start][-2:]):
            return matrix.header_above(head, start)
    filled = [sum(not cells.is_blank(cell) for cell in row) for row in head]
    # A line such as "Campaign: Spring" above the table names one column at most.
    scores = [len(columns) if len(columns) > 1 else 0 for columns in found]
    if any(scores):
        return scores.index(max(scores))
    return next(i for i, count in enumerate(filled) if 2 * count > max(filled))


def _kind(table: Table, options: ReadOptions) -> Kind:
    naming = Naming.of(options)
    columns = naming.find(table.header)
    if options.clicks:
        return "log"
    if naming.is_given("impressions"):
        return "totals"
    if "impressions" in columns:
        counts = map(cells.number, table.sampled(columns["impressions"]))
        return "log" if all(count == 1 for count in counts) else "totals"
    if "click" in columns or naming.is_given("ad") or naming.is_given("click"):
        return "log"
    return "matrix" if matrix.looks_like_one(table, columns.get("ad")) else "log"
