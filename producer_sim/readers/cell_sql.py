"""SQL that parses and checks the cells of a log, at the speed that millions of rows need."""

from consumer import limits
from consumer.ledger.orders import UNITS
from producer_sim.readers import cells
from producer_sim.readers.columns import Role
from producer_sim.readers.database import literal

ID_LENGTH = limits.ID_LENGTH - 64
"""Leaves room for the prefix that a replay gives to each id."""

_SPACES = literal(" \t\n\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}")
BLANKS = ", ".join(map(literal, sorted(cells.BLANKS)))
MISSING = ", ".join(map(literal, sorted(cells.BLANKS | cells.NULLS)))
BLANK_CLICK = -1
_HAS_MARK = "contains(id, '+') OR contains(id, '.') OR contains(id, ',')"
_IS_ROUNDED = f"({_HAS_MARK}) AND regexp_full_match(id, '{cells.ROUNDED_NUMBER}')"
_IS_IMPOSSIBLE = "propensity <= 0 OR (propensity > 1 AND NOT isnan(propensity))"
_NOT_AN_AMOUNT = f"is not an amount from 0 to {limits.VALUE:,} with the decimal mark {{mark}}"
MOST_UNITS = limits.VALUE * UNITS
_CURRENCY = r"^\s*([A-Z]{3}|[A-Z]{0,2}\p{Sc})|([A-Z]{3}|\p{Sc})\s*$"
_TIME = r"\d:\d\d|^\d+[-/.]\w+[-/.]\d|^[12]\d{9,18}\b|^4\d{4}[.,]\d+$|[A-Za-z]{3}.* 20\d\d$"
_NEVER = r"^(\d+[-/.]\d+[-/.])?(000[01]|1753|1899|1900|1969|1970|9999)([-/ T]|$)"
"""What databases write in a column of times that cannot be empty."""
_GAP = r"[\s\p{Z}'\x{2019}]"

# For each role: SQL that finds a faulty cell, and what is wrong with it. NULL counts as faulty.
CHECKS: list[tuple[Role, str, str]] = [
    ("ad", f"ad IN ({BLANKS})", "is no name"),
    ("click", "click IS NULL", cells.NOT_A_FLAG),
    ("impressions", "impressions != 1", "is not 1, as in a log (totals take --kind totals)"),
    ("id", f"id IN ({MISSING})", "is no id (a log needs none: --id-column none)"),
    ("id", f"strlen(id) > {ID_LENGTH}", f"is over the limit of {ID_LENGTH} bytes in an id"),
    ("id", _IS_ROUNDED, "is an id that a spreadsheet has rounded (give --id-column none)"),
    ("time", "ts_ms IS NULL", "is not a time as {spelling} spells it (see --time-format)"),
    ("propensity", _IS_IMPOSSIBLE, "is not a probability above 0 and up to 1"),
    ("value", f"value > {MOST_UNITS}", _NOT_AN_AMOUNT),
]


def value(role: Role, cell: str, click_value: str | None) -> str:
    """Return SQL that parses a cell. The usual spelling goes first, so others cost it nothing."""
    trimmed = f"trim({cell}, {_SPACES})"
    missing = f"coalesce({trimmed}, '') IN ({MISSING})"
    number = f"try_cast(replace({cell}, ',', '.') AS DOUBLE)"
    if role == "click" and click_value:
        given = literal(click_value.strip())
        same = f"lower({trimmed}) = lower({given}) OR {number} = try_cast({given} AS DOUBLE)"
        return f"coalesce({same}, false)::TINYINT"
    if role == "click":
        words = " ".join(f"WHEN '{word}' THEN {flag:d}" for word, flag in cells.FLAG_WORDS.items())
        return f"""(CASE WHEN {cell} = '0' THEN 0 WHEN {cell} = '1' THEN 1
            WHEN {missing} THEN {BLANK_CLICK} WHEN {number} IN (0, 1) THEN {number}::INTEGER
            WHEN regexp_matches({trimmed}, '{_TIME}')
            THEN (NOT regexp_matches({trimmed}, '{_NEVER}'))::INTEGER
            ELSE CASE lower({trimmed}) {words} END END)::TINYINT"""
    if role == "propensity":
        percent = f"try_cast(replace(rtrim({cell}, '% '), ',', '.') AS DOUBLE) / 100"
        unknown = f"CASE WHEN {missing} THEN 'NaN'::DOUBLE END"
        return f"coalesce(try_cast({cell} AS DOUBLE), {number}, {percent}, {unknown})"
    if role == "position":
        return f"(hash({trimmed}) >> 33)::INTEGER"
    if role == "impressions":
        return number
    unpadded = f"{cell} >= '!' AND NOT suffix({cell}, ' ')"
    return f"CASE WHEN {unpadded} THEN {cell} ELSE coalesce({trimmed}, '') END"


def amount(cell: str, mark: str) -> str:
    """Return SQL for money such as `$1,049.90`, in `UNITS`: 0 if it is missing, NULL if faulty."""
    other = "," if mark == "." else "."
    bare = f"trim(regexp_replace({cell}, {literal(_CURRENCY)}, '', 'g'), {_SPACES})"
    groups = rf"[1-9]\d{{0,2}}(({_GAP}|[{other}])\d{{2,3}})*({_GAP}|[{other}])\d{{3}}"
    pattern = rf"(\d*|{groups})([{mark}]\d*)?([Ee][-+]?\d+)?"
    digits = f"replace(regexp_replace({bare}, {literal(f'{_GAP}|[{other}]')}, '', 'g'), ',', '.')"
    return f"""CASE WHEN coalesce({cell}, '0') = '0' OR trim({cell}, {_SPACES}) IN ({MISSING})
            OR {bare} = '-' THEN 0
        WHEN regexp_full_match({bare}, {literal(pattern)})
        THEN try_cast(try_cast({digits} AS DOUBLE) * {UNITS} AS BIGINT) END"""
