"""A row for each impression: repeats merged, clicks joined, and all put in time order.

Each large join, grouping or sort is a statement of its own. DuckDB spills one to disk within its
memory limit, but runs out when several share a statement.
"""

import itertools
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from consumer.ledger.orders import format_value
from consumer.terminal import counted
from producer_sim.readers.ads import Catalogue, check_guess
from producer_sim.readers.cells import feature_value
from producer_sim.readers.columns import Role, feature_columns, settle
from producer_sim.readers.contents import Chunk, Log, Values
from producer_sim.readers.events import Events
from producer_sim.readers.joins import with_clicks, without_repeats
from producer_sim.readers.table import Table

CHUNK_ROWS = 61_440
"""Half of one of DuckDB's row groups, so that fetching a chunk touches just one."""
_OPTIONAL: list[Role] = ["campaign", "id", "time", "propensity", "position", "impressions", "value"]


def read_log(table: Table) -> Log:
    options, scratch = table.options, table.scratch
    columns = settle(table, ["ad", "id" if options.clicks else "click"], _OPTIONAL)
    check_guess(table, columns)
    log = Events("log", table, columns, feature_columns(table, columns))
    with scratch.reading(table.name):
        source = without_repeats(log)
        if options.clicks:
            source = with_clicks(source, log, options.clicks)
        catalogue = Catalogue(table, log.columns)
        pairs = [catalogue.add(*tally) for tally in _tallies(source, log)]
        campaigns = catalogue.campaigns()
        in_order = ((name, ad) for name, counts in campaigns.items() for ad in counts.ads)
        places = {pair: place for place, pair in enumerate(in_order)}
        spool = _Spool(_sorted_chunks(source, log, np.array([places[p] for p in pairs], np.int32)))
        span = f"SELECT min(ts_ms), max(ts_ms) FROM {source}"
        span_ms = scratch.query(span)[0] if "time" in log.columns else None
        conversions = _conversions(source, table) if "value" in columns else None
    description = catalogue.describe("a log")
    return Log(description, campaigns, span_ms, spool.chunks, options.features, conversions)


def _conversions(source: str, table: Table) -> int:
    [(count, total, unclicked)] = table.scratch.query(f"""
        SELECT count(*) FILTER (click = 1), sum(value) FILTER (click = 1),
            count(*) FILTER (click != 1) FROM {source} WHERE value > 0""")
    table.notes.append(f"{counted(count, 'conversion')} worth {format_value(total or 0)}")
    if unclicked:
        table.notes.append(f"left out {counted(unclicked, 'value')} with no click")
    return int(count)


def _tallies(source: str, log: Events) -> Iterator[tuple[int, str, str, int, int]]:
    """Number each campaign and ad as written, and yield its first row and its counts."""
    log.scratch.query(f"""
        CREATE TABLE pairs AS SELECT *, (row_number() OVER (ORDER BY first) - 1)::INTEGER AS pair
        FROM (SELECT min(n) AS first, campaign, ad, count(*), count(*) FILTER (click = 1)
              FROM {source} GROUP BY ALL)""")
    return log.scratch.stream("SELECT * EXCLUDE (pair) FROM pairs ORDER BY pair")


def _sorted_chunks(source: str, log: Events, indices: NDArray[np.int32]) -> Iterator[Chunk]:
    """`indices` maps the numbers that `_tallies` gave to places in `Log.pairs`."""
    has = {name for name, *_ in log.scratch.query(f"DESCRIBE {source}")}
    kept = ["pair", "click = 1 AS clicked", "id" if "id" in has else "n + 1 AS id", *log.features]
    kept += has & {"ts_ms", "click_ts_ms", "propensity", "position"}
    kept += ["value * (click = 1)::INTEGER AS order_value"] * ("value" in has)
    [(count,)] = log.scratch.query(f"""
        CREATE TABLE sorted AS SELECT *, row_number() OVER () - 1 AS place FROM (
            SELECT {", ".join(kept)} FROM {source} JOIN pairs USING (campaign, ad)
            ORDER BY {"ts_ms, " * ("ts_ms" in has)}n)""")
    for start in range(0, count, CHUNK_ROWS):
        part = log.scratch.db.execute(f"""
            SELECT * REPLACE (id::VARCHAR AS id) FROM sorted
            WHERE place >= {start} AND place < {start + CHUNK_ROWS}""").fetchnumpy()
        yield Chunk(
            ids=part["id"].tolist(),
            ad=indices[part["pair"]],
            clicked=part["clicked"],
            ts_ms=part.get("ts_ms"),
            click_ts_ms=part.get("click_ts_ms"),
            propensity=part.get("propensity"),
            position=part.get("position"),
            values=[_values(part[feature].tolist()) for feature in log.features],
            order_value=part.get("order_value"),
        )


def _values(column: list[str]) -> Values:
    codes = {cell: code for code, cell in enumerate(dict.fromkeys(column))}
    coded = np.fromiter(map(codes.__getitem__, column), np.int32, len(column))
    return Values([feature_value(cell) for cell in codes], coded)


class _Spool:
    """Keeps chunks on disk, in a file with no name that goes when the process does."""

    def __init__(self, chunks: Iterator[Chunk]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets = [0]
        for chunk in chunks:
            pickler = pickle.Pickler(self._file)
            pickler.fast = True  # Else it notes every id, in case it comes again.
            pickler.dump(chunk)
            self._offsets.append(self._file.tell())
        self._file.flush()

    def chunks(self) -> Iterator[Chunk]:
        for start, end in itertools.pairwise(self._offsets):
            yield pickle.loads(os.pread(self._file.fileno(), end - start, start))
