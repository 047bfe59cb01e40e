"""Joins the rows that share an impression's id: its repeats, and its clicks in a second file."""

import re
from dataclasses import replace
from pathlib import Path

from consumer.errors import InputError
from consumer.terminal import counted
from producer_sim.readers.cell_sql import MOST_UNITS
from producer_sim.readers.columns import CLICK_TIMES, describe, key, matching, settle
from producer_sim.readers.events import Events
from producer_sim.readers.formats import open_table
from producer_sim.readers.options import ReadOptions

_EVENT = re.compile(r"(?i)event|type|action|view|imp|show|display|sen[dt]|deliver|serve")
"""In the name or the cells of a column, a sign that a click has a row of its own."""
_HOUR_MS = 3_600_000
_MANY_REPEATS = 4  # More than a retry or a click's own row would explain.


def without_repeats(log: Events) -> str:
    """Keep the first row of each id, as clicked if any of its rows is. Return the table's name."""
    extra, disputed, paired = _find_repeats(log) if "id" in log.columns else (0, 0, 0)
    if "click" in log.columns and not paired and log.table.options.id_column != "none":
        _refuse_click_rows(log)
    if not extra:
        return "log"
    if not log.table.options.names("id"):
        _refuse_doubtful(log)
    note = f"left out {counted(extra, 'row')} with an id seen before"
    log.table.notes.append(note + (f" ({disputed:,} disputed: the first won)" if disputed else ""))
    roles = [role for role in ("click", "value") if role in log.columns]
    merged = [f"coalesce(merged_{role}, {role}) AS {role}" for role in roles]
    log.scratch.query(f"""
        CREATE TABLE merged AS SELECT log.* REPLACE ({", ".join([*merged, "n AS n"])})
        FROM log LEFT JOIN repeats USING (id) WHERE first IS NULL OR first = n""")
    # A log can start between a view and its click, whose row then has no ad.
    if paired and (lone := log.scratch.query("DELETE FROM merged WHERE ad = '' AND click")[0][0]):
        log.table.notes.append(f"left out {counted(lone, 'click')} with no impression")
    return "merged"


def _find_repeats(log: Events) -> tuple[int, ...]:
    """Count the extra rows and the ids with several ads, and tell if any click has a view."""
    click = "click" if "click" in log.columns else "0"
    value = "nullif(value, 0)" if "value" in log.columns else "NULL::BIGINT"
    # A clicked row may bear the time of its click.
    shown_ms = f"CASE WHEN {click} != 1 THEN ts_ms END" if "time" in log.columns else "0"
    # The row of a view has the impression's time, even if the row of its click comes first.
    rank = "(pair IS NULL, click, n)" if log.table.options.click_value else "n"
    # Grouping by a hash first is much quicker than by the text, and most logs have few repeats.
    log.scratch.query(f"""
        CREATE TABLE hashes AS SELECT hash(id) h FROM log GROUP BY h HAVING count(*) > 1;
        CREATE TABLE copies AS
        SELECT id, n, {click} AS click, {value} AS value, {shown_ms} AS shown_ms,
            CASE WHEN ad != '' THEN hash(nfc_normalize(campaign), nfc_normalize(ad)) END AS pair
        FROM log SEMI JOIN hashes ON hash(id) = h""")
    # An id's value is the sum of its rows' different values: a copy is no second order.
    log.scratch.query(f"""
        CREATE TABLE repeats AS
        SELECT id, arg_min(n, {rank}) AS first, count(*) - 1 AS extra, max(click) AS merged_click,
            least(coalesce(sum(DISTINCT value), 0), {MOST_UNITS})::BIGINT AS merged_value,
            min(click) != max(click) AS paired,
            min(pair) != max(pair) AS disputed, max(shown_ms) - min(shown_ms) > {_HOUR_MS} AS apart
        FROM copies GROUP BY id HAVING extra > 0""")
    return log.scratch.query("SELECT sum(extra), count_if(disputed), max(paired) FROM repeats")[0]


def _refuse_click_rows(log: Events) -> None:
    """The row of a click would count as a second impression, as no id ties it to its view's."""
    table, column = log.table, log.columns["click"]
    texts = [table.header[column], *table.sampled(column)] if table.options.click_value else []
    events = (table.sampled(i) for i in matching(table.header, ["event", "eventtype", "eventname"]))
    names = [table.options.click_value or "", *(cell for each in events for cell in each)]
    if any(map(_EVENT.search, texts)) or "click" in map(key, names):
        raise InputError(
            f"{table.name} may have a row for a view and another for its click; name what "
            "they share with --id-column, or give --id-column none if each row is an impression"
        )


def _refuse_doubtful(log: Events) -> None:
    """A column called only `id` may also number the ads, the visitors or each day's rows."""
    column = log.columns["id"]
    doubts = {"disputed": "with another ad or campaign"}
    if key(log.table.header[column]) == "id":
        doubts["apart"] = "over an hour later"
        one_each = "SELECT bool_and(one) FROM (SELECT min(id) = max(id) one FROM log GROUP BY ad)"
        doubts[f"extra >= {_MANY_REPEATS} AND ({one_each})"] = "and no ad has a second id"
    for doubt, how in doubts.items():
        [(first,)] = log.scratch.query(f"SELECT min(first) FROM repeats WHERE {doubt}")
        if first is not None:
            problem = (
                f"comes again {how}, so it may not be an impression's id; give --id-column none "
                f"to count every row, or --id-column {log.table.title(column)} to keep the first"
            )
            raise log.table.fault(first, column, problem)


def with_clicks(source: str, log: Events, path: Path) -> str:
    """Give each impression the earliest of its clicks."""
    clicks, scratch = _load_clicks(path, log), log.scratch
    timed, flagged = "time" in clicks.columns, "click" in clicks.columns
    scratch.query(f"""
        CREATE TABLE clicked AS SELECT id, count(*) AS copies {", min(ts_ms) AS earliest" * timed}
        FROM clicks {"WHERE click = 1" * flagged} GROUP BY id""")
    scratch.query(f"""
        CREATE TABLE joined AS SELECT shown.*, copies, (copies IS NOT NULL)::TINYINT AS click
            {", coalesce(earliest, 0) AS click_ts_ms" * timed}
        FROM {source} AS shown LEFT JOIN clicked USING (id)""")
    counts = "SELECT coalesce(sum(copies), 0), count(copies) FROM"
    [(total, _)], [(matched, ids)] = (scratch.query(f"{counts} {t}") for t in ("clicked", "joined"))
    if total and not matched:
        raise InputError(
            f"no id in column {clicks.table.title(clicks.columns['id'])} of {clicks.table.name} is "
            f"in column {log.table.title(log.columns['id'])} of {log.table.name}; "
            "name the right ones with --clicks-id-column and --id-column"
        )
    log.table.notes.append(
        f"{counted(total, 'click')} in {clicks.table.name} "
        f"({describe(clicks.table, clicks.columns)}), of which {total - matched:,} matched no "
        f"impression and {matched - ids:,} repeated another"
    )
    return "joined"


def _load_clicks(path: Path, log: Events) -> Events:
    given = log.table.options
    options = replace(given, ad_column=None, id_column=given.clicks_id_column or given.id_column)
    table = open_table(path, options, log.scratch)

    def shared(*names: str | None) -> str | None:
        """A name given for one of the log's columns serves here too, but a number does not."""
        found = matching(table.header, [name for name in names if name and table.has_header])
        return table.header[found[0]] if found else None

    options = ReadOptions(
        id_column=given.clicks_id_column or shared(given.id_column),
        time_column=given.clicks_time_column or shared(*CLICK_TIMES.split(), given.time_column),
        click_column=given.click_column if given.click_value else None,
        click_value=given.click_value,
        time_format=given.time_format,
    )
    table = replace(table, options=options, flag_prefix="--clicks-")
    columns = settle(table, ["id", "click"] if given.click_value else ["id"], ["time", "click"])
    return Events("clicks", table, columns, [])
