"""What the text of one cell means."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from consumer import limits
from consumer.contexts import MISSING, value_text

BLANKS = frozenset({"", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}"})
NULLS = frozenset({"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "NaT", "\\N"})
"""How databases, R, pandas and spreadsheets write a missing value."""
ROUNDED_NUMBER = r"\d(([.,]\d+)?[Ee]\+|[.,]\d+[Ee])\d\d"
"""What a spreadsheet leaves of a long id, such as 1.20211E+17. Different ids become one."""
FLAG_WORDS = {
    **dict.fromkeys(["true", "t", "yes", "y", "clicked", "wahr", "vrai", "verdadero"], True),
    **dict.fromkeys(["false", "f", "no", "n", "not clicked", "falsch", "faux", "falso"], False),
}
ABSENT = " "
"""Stands for the cells that a short row lacks."""
JOINT = " | "
"""Goes between the cells of an ad of several columns."""
NOT_A_FLAG = "is not a click or its absence (1 or 0, true or false, yes or no)"
EITHER_MARK = "may have a decimal or a thousands mark; say which with --decimal-mark"

_UNSEEN = str.maketrans("\xa0\u2007\u2009\u202f", "    ", "\xad\u200b\u200e\u200f\u2060\ufeff")
TOTAL = (
    "(?i)((grand |sub-?|column )?totals?|sum(me)?|gesamt(ergebnis)?|totaa?le?|итого|合計|合计|总计)"
    "\\s*([-:(\N{EN DASH}\N{EM DASH}].*)?|totals? (of|for) .*"
)


def is_blank(cell: str) -> bool:
    return cell.strip() in BLANKS


def all_blank(cells: Iterable[str]) -> bool:
    return all(map(is_blank, cells))


def number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def flag(cell: str) -> bool | None:
    """Return whether the cell says that there was a click, or None if it says neither."""
    value = number(cell)
    return bool(value) if value in (0, 1) else FLAG_WORDS.get(cell.strip().lower())


def name(cell: str) -> str:
    """Return the one spelling of a name that padding and macOS's split accents leave alone."""
    return unicodedata.normalize("NFC", cell.strip().strip("\0"))


def look(cell: str) -> str:
    """Return a name without the differences that cannot be seen, such as a no-break space."""
    return name(cell.translate(_UNSEEN))


def feature_value(cell: str) -> str:
    """Undo what saving a file does to the value that a request gave, such as 3.0 for 3."""
    text = name(cell)
    # "NA" is also Namibia, and "None" may be a choice.
    if text in BLANKS or (text in NULLS and text not in ("NA", "None")):
        return MISSING
    if text.lower() in ("true", "false"):
        return text.lower()
    return value_text(re.sub(r"^(-?\d+)[.,]00?$", r"\1", text))


def name_problem(text: str) -> str | None:
    if len(text) > limits.NAME_LENGTH:
        return f"is over the limit of {limits.NAME_LENGTH} characters in a name"
    if re.fullmatch(ROUNDED_NUMBER, text):
        return "is an id that a spreadsheet has rounded"
    return "is no name" if text in BLANKS else None


def says_total(cell: str) -> bool:
    """Match "Total" and "Total: Account", but not "Total Gym"."""
    return re.fullmatch(TOTAL, cell.strip()) is not None


def is_labelled_total(cells: Sequence[str]) -> bool:
    """Also match a pivot table's "Spring Total", so ask only of a row that has no ad."""
    return any(says_total(cell) or cell.rstrip().endswith(" Total") for cell in cells)


def quoted(text: str) -> str:
    """Return a cell or a column's name as a message shows it."""
    return repr(text if len(text) <= 40 else f"{text[:40]}...")


def listed(texts: Sequence[str], most: int = 5) -> str:
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(quoted, texts[:most])) + rest
