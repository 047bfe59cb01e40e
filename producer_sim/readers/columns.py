"""Which column plays which part, by the user's flags or else by its name."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Literal

from consumer.errors import InputError
from producer_sim.readers.cells import all_blank, listed
from producer_sim.readers.options import ReadOptions
from producer_sim.readers.table import Table

Role = Literal[
    "ad", "click", "impressions", "campaign", "id", "time", "propensity", "position", "value"
]
Columns = dict[Role, int]

# The likeliest name comes first, and wins where a file has several.
USUAL_NAMES: dict[Role, str] = {
    "ad": "ad adid adname creative creativeid creativename variant variantid variation arm armid "
    "item itemid banner bannerid headline action adgroup adgroupname adgroupid",
    "click": "click clicks clicked isclick isclicked wasclicked hasclick linkclicks clicksall "
    "clickcount numclicks totalclicks reward",
    "impressions": "impressions impr imps impressioncount numimpressions totalimpressions views",
    "campaign": "campaign campaignid campaignname",
    "id": "impressionid impid id impression",
    "time": "timestamp ts tsms timestampms datetime impressiontime eventtime eventtimestamp "
    "shownat createdat time date day hour",
    "propensity": "propensity propensityscore pscore probability prob actionprob",
    "position": "position slot",
    # Not "value", "amount" or "revenue": in a log of ads, they may as well be what an ad cost.
    "value": "ordervalue conversionvalue convvalue purchasevalue ordertotal orderamount",
}


def key(name: str) -> str:
    """Make `Ad ID`, `ad_id` and `adId` the same name."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


class Naming:
    """The names that the user gave to some roles, each with the flag that gave it."""

    def __init__(self, given: Mapping[Role, str | None], flag_prefix: str = "--") -> None:
        self._given = given
        self._flag_prefix = flag_prefix

    @classmethod
    def of(cls, options: ReadOptions) -> "Naming":
        return cls({role: getattr(options, f"{role}_column") for role in USUAL_NAMES})

    def flag(self, role: Role) -> str:
        return f"{self._flag_prefix}{role}-column"

    def is_given(self, role: Role) -> bool:
        return self._given.get(role) not in (None, "none")

    def find(self, header: Sequence[str]) -> Columns:
        """Give each column at most one role. The user's choices go first."""
        keys = [key(name) for name in header]
        found: Columns = {}
        for role in sorted(self._given, key=self.is_given, reverse=True):
            matches = self._matches(role, header, keys)
            free = [column for column in matches if column not in found.values()]
            if free:
                found[role] = free[0]
        return found

    def settle(self, table: Table, needed: Sequence[Role], optional: Sequence[Role]) -> Columns:
        """Return the columns of these roles, or say which is missing or doubled."""
        found = self.find(table.header)
        columns: Columns = {}
        for role in (*needed, *optional):
            insisted = role in needed or self.is_given(role)
            if role not in found:
                if insisted:
                    raise self._missing(table, role)
                continue
            _check_single(table, found[role])
            # Orders can be too rare for the first rows to have one.
            if insisted or role == "value" or not all_blank(table.sampled(found[role])):
                columns[role] = found[role]
        return columns

    def _matches(self, role: Role, header: Sequence[str], keys: list[str]) -> list[int]:
        given = self._given[role]
        if given == "none":
            return []
        if given is not None and given in header:
            return [header.index(given)]
        wanted = USUAL_NAMES[role].split() if given is None else [key(given)]
        return [keys.index(name) for name in wanted if name and name in keys]

    def _missing(self, table: Table, role: Role) -> InputError:
        has = f"Its columns are {listed(table.header, most=40)}"
        if len(table.header) == 1:
            has += "; if that is several, give --separator or --encoding"
        if self.is_given(role):
            given = f"{self.flag(role)} {self._given[role]!r}"
            return InputError(f"{table.name} has no column left for {given}. {has}")
        return InputError(
            f"{table.name} has no {role} column under a usual name; "
            f"name it with {self.flag(role)}. {has}"
        )


def named(table: Table, name: str, flag: str) -> int:
    """Return the column that a flag names, whether or not it has a role."""
    keys = [key(title) for title in table.header]
    if name not in table.header and not (key(name) and key(name) in keys):
        has = listed(table.header, most=40)
        raise InputError(f"{table.name} has no column for {flag} {name!r}. Its columns are {has}")
    column = table.header.index(name) if name in table.header else keys.index(key(name))
    _check_single(table, column)
    return column


def _check_single(table: Table, column: int) -> None:
    if table.header.count(table.header[column]) > 1:
        raise InputError(f"{table.name} has two columns named {table.title(column)}; rename one")


def describe(table: Table, columns: Columns) -> str:
    return ", ".join(f"{role} from {table.title(column)}" for role, column in columns.items())
