"""Which column plays which part, by the user's flags or else by its name."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Literal

from consumer.errors import InputError
from producer_sim.readers.cells import all_blank, listed
from producer_sim.readers.options import ReadOptions
from producer_sim.readers.table import Table

Role = Literal[
    "ad", "click", "impressions", "campaign", "id", "time", "propensity", "position", "value"
]
Columns = dict[Role, int]

CLICK_TIMES = "clicktime clickedat clicktimestamp clickts clickdate"
# The likeliest name comes first, and wins where a file has several.
USUAL_NAMES: dict[Role, str] = {
    "ad": "ad adid adname creative creativeid creativename variant variantid variation arm armid "
    "item itemid banner bannerid headline action advertisement advertisementid advertisementname "
    "advert advertid labelaction adgroup adgroupname adgroupid",
    "click": "click clicks clicked isclick isclicked wasclicked hasclick linkclicks clicksall "
    "clicksdestination pinclicks metricsclicks sumofclicks clickcount numclicks totalclicks "
    f"adserverclicks reward clk isclk adclick adclicked {CLICK_TIMES}",
    "impressions": "impressions impr imps impressioncount numimpressions totalimpressions "
    "metricsimpressions sumofimpressions adserverimpressions views",
    "campaign": "campaign campaignid campaignname",
    "id": "impressionid impid id impression",
    "time": "timestamp ts tsms timestampms datetime impressiontime eventtime eventtimestamp "
    "shownat createdat time date day hour",
    "propensity": "propensity propensityscore pscore probability prob actionprob labelprobability",
    "position": "position slot",
    # Not "value", "amount" or "revenue": in a log of ads, they may as well be what an ad cost.
    "value": "ordervalue conversionvalue convvalue purchasevalue ordertotal orderamount",
}


def key(name: str) -> str:
    """Make `Ad ID`, `ad_id` and `adId` the same name."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def matching(header: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return the column of each name that the header has. Its exact spelling goes first."""
    by_key = {key(name): header.index(name) for name in reversed(header) if key(name)}
    found = (header.index(name) if name in header else by_key.get(key(name)) for name in names)
    return [column for column in found if column is not None]


def find(header: Sequence[str], options: ReadOptions) -> Columns:
    """Give each column at most one role. The user's choices go first."""
    found: Columns = {}
    for role in sorted(USUAL_NAMES, key=options.names, reverse=True):
        given = getattr(options, f"{role}_column")
        matches = matching(header, [given] if given else USUAL_NAMES[role].split())
        free = [column for column in matches if column not in found.values()]
        if free and given != "none":
            found[role] = free[0]
    return found


def settle(table: Table, needed: Sequence[Role], optional: Sequence[Role]) -> Columns:
    """Return the columns of these roles, or say which is missing or doubled."""
    found = find(table.header, table.options)
    columns: Columns = {}
    for role in (*needed, *optional):
        insisted = role in needed or table.options.names(role)
        if role in found:
            is_used = insisted or role == "value" or not all_blank(table.sampled(found[role]))
            if is_used or table.distinct([found[role]]):
                columns[role] = _single(table, found[role])
        elif table.options.names(role):
            given = getattr(table.options, f"{role}_column")
            raise _lacks(table, f"left for {table.flag(role)} {given!r}")
        elif insisted:
            raise _lacks(table, f"under a usual name for the {role}; {_hint(table, role, found)}")
    return columns


def named(table: Table, name: str, flag: str) -> int:
    """Return the column that a flag names, whether or not it has a role."""
    if not (found := matching(table.header, [name])):
        raise _lacks(table, f"for {flag} {name!r}")
    return _single(table, found[0])


def feature_columns(table: Table, roles: Columns) -> list[int]:
    """A column may have a role too, unless it tells what happened after the visitor came."""
    columns = [named(table, feature, "--features") for feature in table.options.features]
    for role in ("ad", "click", "propensity", "value"):
        if roles.get(role) in columns:
            raise InputError(
                f"--features: {table.title(roles[role])} is the {role} column of {table.name}; "
                "a feature must be known before the ad is chosen"
            )
    if columns:
        table.notes.append(f"features from {', '.join(map(table.title, columns))}")
    return columns


def describe(table: Table, columns: Columns) -> str:
    return ", ".join(f"{role} from {table.title(column)}" for role, column in columns.items())


def _hint(table: Table, role: Role, found: Columns) -> str:
    hint = f"name it with {table.flag(role)}"
    if role == "ad" and "campaign" in found:
        hint += f", or compare the campaigns with --ad-column {table.header[found['campaign']]!r}"
    if role == "ad" and "click" not in found and not table.options.clicks:
        hint += ". Name the clicks with --click-column, and in totals give --impressions-column"
    return hint + (role == "click") * ", and any unusual cell for a click with --click-value"


def _lacks(table: Table, purpose: str) -> InputError:
    has = f"Its columns are {listed(table.header, most=40)}"
    if not table.has_header:
        first = listed(table.sample[0], most=40)
        has = f"It has no header, so its columns go by number, from 1. Its first row is {first}"
    if len(table.header) == 1:
        has += "; if that is several, give --separator or --encoding"
    return InputError(f"{table.name} has no column {purpose}. {has}")


def _single(table: Table, column: int) -> int:
    if table.header.count(table.header[column]) > 1:
        raise InputError(f"{table.name} has two columns named {table.title(column)}; rename one")
    return column
