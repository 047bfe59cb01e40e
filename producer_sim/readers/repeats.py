"""Merges the rows of a log that share an id, unless the ids may not be those of impressions."""

from producer_sim.readers.cell_sql import MOST_UNITS
from producer_sim.readers.cells import counted
from producer_sim.readers.columns import key
from producer_sim.readers.database import Scratch
from producer_sim.readers.events import Events

_HOUR_MS = 3_600_000
_MANY_REPEATS = 4
"""More than a retry or a click's own row would explain."""


def without_repeats(log: Events, scratch: Scratch, *, first_wins: bool) -> str:
    """Keep the first row of each id, as clicked if any of its rows is. Return the table's name.

    Its value is the sum of its rows' different values: a copy is no second order.
    """
    if "id" not in log.columns:
        return "log"
    _find_repeats(log, scratch)
    [(extra, disputed)] = scratch.query("SELECT sum(extra), count_if(disputed) FROM repeats")
    if not extra:
        return "log"
    if not first_wins:
        _refuse_doubtful(log, scratch)
    note = f"left out {counted(extra, 'row')} with an id seen before"
    log.table.notes.append(note + (f" ({disputed:,} disputed: the first won)" if disputed else ""))
    roles = [role for role in ("click", "value") if role in log.columns]
    replaced = ", ".join(f"coalesce(merged_{role}, {role}) AS {role}" for role in roles)
    merged = f" REPLACE ({replaced})" if roles else ""
    scratch.query(f"""
        CREATE TABLE merged AS SELECT log.*{merged} FROM log LEFT JOIN repeats USING (id)
        WHERE first IS NULL OR first = n""")
    return "merged"


def _find_repeats(log: Events, scratch: Scratch) -> None:
    click = "click" if "click" in log.columns else "0"
    value = "nullif(value, 0)" if "value" in log.columns else "NULL::BIGINT"
    # A clicked row may bear the time of its click.
    shown_ms = f"CASE WHEN {click} != 1 THEN ts_ms END" if "time" in log.columns else "0"
    # Grouping by a hash first is much quicker than by the text, and most logs have few repeats.
    scratch.query(
        "CREATE TABLE hashes AS SELECT hash(id) h FROM log GROUP BY h HAVING count(*) > 1"
    )
    scratch.query(f"""
        CREATE TABLE copies AS
        SELECT id, n, {click} AS click, {value} AS value, {shown_ms} AS shown_ms,
            hash(nfc_normalize(campaign), nfc_normalize(ad)) AS pair
        FROM log SEMI JOIN hashes ON hash(id) = h""")
    scratch.query(f"""
        CREATE TABLE repeats AS
        SELECT id, min(n) AS first, count(*) - 1 AS extra, max(click) AS merged_click,
            least(coalesce(sum(DISTINCT value), 0), {MOST_UNITS})::BIGINT AS merged_value,
            min(pair) != max(pair) AS disputed, max(shown_ms) - min(shown_ms) > {_HOUR_MS} AS apart
        FROM copies GROUP BY id HAVING extra > 0""")


def _refuse_doubtful(log: Events, scratch: Scratch) -> None:
    """A column called only `id` may also number the ads, the visitors or each day's rows."""
    column = log.columns["id"]
    doubts = {"disputed": "with another ad or campaign"}
    if key(log.table.header[column]) == "id":
        doubts["apart"] = "over an hour later"
        one_each = "SELECT bool_and(one) FROM (SELECT min(id) = max(id) one FROM log GROUP BY ad)"
        doubts[f"extra >= {_MANY_REPEATS} AND ({one_each})"] = "and no ad has a second id"
    for doubt, how in doubts.items():
        [(first,)] = scratch.query(f"SELECT min(first) FROM repeats WHERE {doubt}")
        if first is not None:
            raise log.table.fault(
                log.table.row(first),
                column,
                f"comes again {how}, so it may not be an impression's id; give --id-column none "
                f"to count every row, or --id-column {log.table.title(column)} to keep the first",
            )
