"""Tells matrix, log and totals files apart, and reads each as people save it."""

from dataclasses import replace
from pathlib import Path

from consumer.errors import InputError
from producer_sim.readers import cells, matrix
from producer_sim.readers.ads import with_joined_ad
from producer_sim.readers.columns import find
from producer_sim.readers.contents import Chunk, Counts, Log, Matrix, Totals, Values
from producer_sim.readers.database import scratch_space
from producer_sim.readers.formats import open_table
from producer_sim.readers.log import read_log
from producer_sim.readers.options import Kind, ReadOptions
from producer_sim.readers.table import Table
from producer_sim.readers.totals import read_totals

__all__ = ["Chunk", "Counts", "Log", "Matrix", "ReadOptions", "Totals", "Values", "read"]


def read(path: Path, options: ReadOptions) -> Matrix | Log | Totals:
    """Check the whole file and return what it holds, or raise InputError at its first fault."""
    with scratch_space() as scratch:
        table = open_table(path, options, scratch)
        if not table.sample:
            raise InputError(f"{table.name} has no rows below its header")
        kind = options.kind or _kind(table, options)
        if kind != "log" and (options.clicks or options.click_value or options.names("value")):
            flags = "each of --clicks, --click-value and --value-column"
            raise InputError(f"{flags} goes with a log, not with --kind {kind}")
        if kind == "matrix":
            return matrix.read_matrix(table)
        table = replace(table, options=replace(options, kind=kind))
        return (read_totals if kind == "totals" else read_log)(with_joined_ad(table))


def _kind(table: Table, options: ReadOptions) -> Kind:
    columns = find(table.header, options)
    if options.clicks or options.names("impressions"):
        return "log" if options.clicks else "totals"
    if "impressions" in columns:
        counts = map(cells.number, table.sampled(columns["impressions"]))
        return "log" if all(count == 1 for count in counts) else "totals"
    if "click" in columns or options.names("ad") or options.names("click"):
        return "log"
    return "matrix" if matrix.looks_like_one(table, columns.get("ad")) else "log"
