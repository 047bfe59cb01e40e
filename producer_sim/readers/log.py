"""A row for each impression: repeats merged, clicks joined, and all put in time order.

Each large join, grouping or sort is a statement of its own. DuckDB spills one to disk within its
memory limit, but runs out when several share a statement.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from consumer.errors import InputError
from consumer.ledger.orders import format_value
from producer_sim.readers import catalogue
from producer_sim.readers.cells import counted
from producer_sim.readers.click_file import load_clicks, with_clicks
from producer_sim.readers.columns import Naming, Role, describe
from producer_sim.readers.contents import Chunk, Log
from producer_sim.readers.database import Scratch
from producer_sim.readers.events import Events
from producer_sim.readers.features import feature_columns, values_of
from producer_sim.readers.options import ReadOptions
from producer_sim.readers.repeats import without_repeats
from producer_sim.readers.spool import Spool
from producer_sim.readers.table import Table

CHUNK_ROWS = 61_440
"""Half of one of DuckDB's row groups, so that fetching a chunk touches just one."""


def read_log(table: Table, options: ReadOptions, scratch: Scratch) -> Log:
    naming = Naming.of(options)
    needed: list[Role] = ["ad", "id" if options.clicks else "click"]
    optional: list[Role] = ["campaign", "id", "time", "propensity", "position", "impressions"]
    log = Events("log", table, naming.settle(table, needed, [*optional, "value"]), naming, scratch)
    features = feature_columns(table, options.features, log.columns)
    kept = log.keep(features.values())
    log.load(options.time_format, options.decimal_mark)
    if features:
        table.notes.append(f"features from {', '.join(map(table.title, features.values()))}")
    with scratch.reading(table.name):
        source = without_repeats(log, scratch, first_wins=naming.is_given("id"))
        clicks = load_clicks(options.clicks, options, scratch) if options.clicks else None
        if clicks:
            source = with_clicks(source, log, clicks, scratch)
        names, indices = _ads(source, log, scratch)
        click_times = clicks is not None and "time" in clicks.columns
        chunks = _sorted_chunks(source, log, scratch, indices, kept, click_times=click_times)
        conversions = _conversions(source, log, scratch) if "value" in log.columns else None
        return replace(_spooled(chunks, log, names, options.features), conversions=conversions)


def _conversions(source: str, log: Events, scratch: Scratch) -> int:
    [(count, total, unclicked)] = scratch.query(f"""
        SELECT count(*) FILTER (click = 1), sum(value) FILTER (click = 1),
            count(*) FILTER (click != 1) FROM {source} WHERE value > 0""")
    log.table.notes.append(f"{counted(count, 'conversion')} worth {format_value(total or 0)}")
    if unclicked:
        log.table.notes.append(f"left out {counted(unclicked, 'value')} with no click")
    return int(count)


def _ads(
    source: str, log: Events, scratch: Scratch
) -> tuple[dict[str, list[str]], NDArray[np.int32]]:
    """Number each campaign and ad as written, and map those numbers to places in `Log.pairs`."""
    [(count,)] = scratch.query(f"""
        CREATE TABLE pairs AS SELECT *, (row_number() OVER (ORDER BY first) - 1)::INTEGER AS pair
        FROM (SELECT campaign, ad, min(n) AS first FROM {source} GROUP BY ALL)""")
    if not count:
        raise InputError(f"{log.table.name} has no impressions")
    catalogue.check_size(log.table, count)
    pairs = [
        catalogue.named_pair(log.table, log.columns, partial(log.table.row, first), (campaign, ad))
        for campaign, ad, first, _ in scratch.query("FROM pairs ORDER BY pair")
    ]
    names = catalogue.by_campaign(log.table, pairs)
    in_order = ((campaign, ad) for campaign, ads in names.items() for ad in ads)
    places = {pair: place for place, pair in enumerate(in_order)}
    return names, np.array([places[pair] for pair in pairs], np.int32)


def _sorted_chunks(
    source: str,
    log: Events,
    scratch: Scratch,
    indices: NDArray[np.int32],
    features: list[str],
    *,
    click_times: bool,
) -> Iterator[Chunk]:
    timed = "time" in log.columns
    kept = ["pair", "click = 1 AS clicked", *features]
    kept.append("id" if "id" in log.columns else "n + 1 AS id")
    kept += ["ts_ms"] * timed + ["coalesce(click_ts_ms, 0) AS click_ts_ms"] * click_times
    kept += [role for role in ("propensity", "position") if role in log.columns]
    kept += ["value * (click = 1)::INTEGER AS order_value"] * ("value" in log.columns)
    [(count,)] = scratch.query(f"""
        CREATE TABLE sorted AS SELECT *, row_number() OVER () - 1 AS place FROM (
            SELECT {", ".join(kept)} FROM {source} JOIN pairs USING (campaign, ad)
            ORDER BY {"ts_ms, " * timed}n)""")
    for start in range(0, count, CHUNK_ROWS):
        part = scratch.db.execute(f"""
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
            values=[values_of(part[feature].tolist()) for feature in features],
            order_value=part.get("order_value"),
        )


def _spooled(
    chunks: Iterator[Chunk], log: Events, names: dict[str, list[str]], features: tuple[str, ...]
) -> Log:
    spool, size = Spool(), sum(map(len, names.values()))
    impressions, clicks = np.zeros((2, size), np.int64)
    times: list[int] = []
    for chunk in chunks:
        spool.append(chunk)
        impressions += np.bincount(chunk.ad, minlength=size)
        clicks += np.bincount(chunk.ad[chunk.clicked], minlength=size)
        if chunk.ts_ms is not None:
            times += chunk.ts_ms[[0, -1]].tolist()
    campaigns = catalogue.with_counts(names, impressions, clicks)
    what = f"a log: {catalogue.summary(campaigns)}; {describe(log.table, log.columns)}"
    span_ms = (times[0], times[-1]) if times else None
    return Log(log.table.describe(what), campaigns, span_ms, spool.chunks, features)
