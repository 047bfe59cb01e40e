"""A file's ads: which columns make one, and the counts of each, within the service's limits."""

import re
import zlib
from dataclasses import replace

import numpy as np

from consumer import limits
from consumer.errors import InputError
from consumer.terminal import counted
from producer_sim.readers import cells
from producer_sim.readers.cell_sql import BLANKS
from producer_sim.readers.columns import Columns, Role, describe, key, named
from producer_sim.readers.contents import Counts
from producer_sim.readers.table import Row, Table

Pair = tuple[str, str]
_PART_OF_AN_AD = re.compile(
    r"(ad|creative|adgroup|adset)(id|name|title|text|copy)?|(primary|tweet|adintroduction)text"
    r"|((ad|long|short)?headline|description(line)?|body|titlepart)\d*(adsettings)?|subject(line)?"
    r"|finalurl|(image|video)(ad)?(id|name)|(advertised)?(asin|sku)"
)
_BEYOND_DOUBT = re.compile(r"(?!adgroup).*id|variant|variation|arm|action")


class Catalogue:
    def __init__(self, table: Table, columns: Columns) -> None:
        self._table, self._columns, self._size = table, columns, 0
        self._spellings: dict[tuple[Role, str], str] = {}
        self._ads: dict[str, dict[str, tuple[int, int, Row | int]]] = {}

    def add(self, row: Row | int, campaign: str, ad: str, shown: int, clicks: int) -> Pair:
        """Count these, and return the names that they count under."""
        ad, campaign = self._name(row, "ad", ad), self._name(row, "campaign", campaign)
        ads = self._ads.setdefault(campaign, {})
        self._size += ad not in ads
        shown_before, clicks_before, first_row = ads.get(ad, (0, 0, row))
        ads[ad] = shown_before + shown, clicks_before + clicks, first_row
        for count, limit, what, role in (
            (self._size, limits.TALLIES, "ads in all its campaigns", "ad"),
            (len(self._ads), limits.CAMPAIGNS, "campaigns", "campaign"),
            (len(ads), limits.ADS_PER_CAMPAIGN, "ads in a campaign", "ad"),
        ):
            if count > limit:
                problem = f"{self._table.name} is over the limit of {limit:,} {what}"
                raise InputError(f"{problem}; is --{role}-column the right one?")
        return campaign, ad

    def campaigns(self) -> dict[str, Counts]:
        table, campaigns = self._table, {}
        for name, ads in self._ads.items():
            for shown, clicked, row in ads.values():
                # Platforms count a double click twice, which shows only in an ad that is rare.
                if clicked > max(shown, 9):
                    problem = f"has {clicked:,} clicks on {shown:,} impressions"
                    raise table.fault(row, self._columns["ad"], f"{problem}; check --click-column")
            impressions, clicks = np.array([tally[:2] for tally in ads.values()]).T.copy()
            campaigns[name] = Counts(list(ads), impressions, np.minimum(clicks, impressions))
        if not any(counts.impressions.any() for counts in campaigns.values()):
            raise InputError(f"{table.name} has no impressions")
        if self._size == len(campaigns) > 1 and not table.options.names("campaign"):
            raise InputError(
                f"{table.name} has one ad in each campaign, so there is nothing to choose; give "
                "--campaign-column none to compare them, another --ad-column, or "
                f"--campaign-column {table.header[self._columns['campaign']]!r} if it is so"
            )
        looks: dict[tuple[Role, str], str] = {}
        for (role, _), name in self._spellings.items():
            if (other := looks.setdefault((role, key(name) or name), name)) != name:
                table.notes.append(f"kept {cells.listed([other, name])} apart, though alike")
                break
        return campaigns

    def describe(self, kind: str) -> str:
        every = [tally for ads in self._ads.values() for tally in ads.values()]
        impressions = counted(sum(tally[0] for tally in every), "impression")
        clicks = counted(sum(min(tally[:2]) for tally in every), "click")
        if extra := sum(max(0, clicked - shown) for shown, clicked, _ in every):
            self._table.notes.append(f"left out {counted(extra, 'click')} with no impression")
        spread = f" in {len(self._ads):,} campaigns" if len(self._ads) > 1 else ""
        summary = f"{impressions} and {clicks} of {counted(self._size, 'ad')}{spread}"
        return self._table.describe(f"{kind}: {summary}; {describe(self._table, self._columns)}")

    def _name(self, row: Row | int, role: Role, cell: str) -> str:
        """Names that differ only in what cannot be seen all get the first one's spelling."""
        name = cells.name(cell)
        parts = name.split(cells.JOINT) if self._table.options.more_ad_columns else [name]
        for part in [part for part in parts if part != "-"] or [name]:
            if problem := cells.name_problem(part):
                other = "name another --ad-column" if role == "ad" else "--campaign-column none"
                raise self._table.fault(row, self._columns[role], f"{problem}; mend it, or {other}")
        if len(name) > limits.NAME_LENGTH:
            name = f"{name[: limits.NAME_LENGTH - 11]}...{zlib.crc32(name.encode()):08x}"
        return self._spellings.setdefault((role, cells.look(name)), name)


def with_joined_ad(table: Table) -> Table:
    """Give an ad of several columns one more column, which joins the cells that are filled."""
    if not ((options := table.options).ad_column and options.more_ad_columns):
        return table
    parts = [named(table, n, "--ad-column") for n in (options.ad_column, *options.more_ad_columns)]

    def joined(row: list[str], blank: str) -> str:
        texts = [blank if cells.is_blank(row[i]) else row[i].strip() for i in parts]
        return "" if cells.all_blank(texts) else cells.JOINT.join(filter(None, texts))

    # A blank cell keeps its place only where two ads would otherwise have the same name.
    ads = table.distinct(parts)
    blank = max(["", "-"], key=lambda blank: len({joined(ad, blank) for ad in ads}))
    filled = [f"CASE WHEN trim(c{i}) NOT IN ({BLANKS}) THEN trim(c{i}) END" for i in parts]
    texts = ", ".join(f"coalesce({cell}, nullif('{blank}', ''))" for cell in filled)
    sql = f"if(concat({', '.join(filled)}) = '', '', concat_ws('{cells.JOINT}', {texts}))"
    return replace(
        table,
        header=[*table.header, joined(table.header, "")],
        rows=lambda: ((number, [*row, joined(row, blank)]) for number, row in table.rows()),
        sql=f"(SELECT *, {sql} AS c{len(table.header)} FROM {table.sql})",
        options=replace(options, ad_column=joined(table.header, "")),
    )


def check_guess(table: Table, columns: Columns, rows: list[list[str]] | None = None) -> None:
    """Ask where other columns tell apart, or name, the ads that a guessed column does not."""
    ad, keys = columns["ad"], [key(name) for name in table.header]
    if table.options.names("ad") or _BEYOND_DOUBT.fullmatch(keys[ad]):
        return
    within = [columns["campaign"]] if "campaign" in columns else []
    # In a log, a visitor's id would pass for a division of the ad group.
    is_group = keys[ad].startswith("adgroup") and "impressions" in columns
    free = [i for i in range(len(keys)) if i not in columns.values()]
    known = [ad, *(i for i in free if _PART_OF_AN_AD.fullmatch(keys[i]))]
    if rows is None:
        rows = table.distinct(within + known) if len(known) > 1 else []
    chosen: list[int] = []
    most = (0, 0)
    for column in [ad, *free]:
        if column in known or (is_group and _divides(rows, column, ad, keys[column])):
            parts = [*chosen, column]
            with_ad = [row for row in rows if not cells.all_blank(row[i] for i in parts)]
            ads = {tuple(cells.look(row[i]) for i in within + parts) for row in with_ad}
            if (len(with_ad), len(ads)) > most:
                chosen, most = parts, (len(with_ad), len(ads))
    if others := [table.header[column] for column in chosen if column != ad]:
        flags = " ".join(f"--ad-column {table.header[column]!r}" for column in chosen)
        hint = f"give {flags} to read them as {counted(most[1], 'ad')}"
        if not any(cells.is_blank(row[ad]) for row in rows):
            hint += f", or only --ad-column {table.header[ad]!r} to add them up"
        problem = f"{table.title(ad)} does not tell apart rows that differ in"
        raise InputError(f"{table.name}: {problem} {cells.listed(others)}; {hint}")


def _divides(rows: list[list[str]], column: int, group: int, name: str) -> bool:
    """Tell ids or words that each belong to one group from figures, and from devices or days."""
    pairs = {(row[column], row[group]) for row in rows if not cells.is_blank(row[column])}
    text = "".join(cell for cell, _ in pairs)
    is_name = name.endswith("id") or sum(map(str.isalpha, text)) > len(text) / 2
    return is_name and len(dict(pairs)) == len(pairs)
