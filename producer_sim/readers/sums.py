"""Finds the rows of a report that are the sums of other rows, whatever they are called."""

import bisect
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from producer_sim.readers import cells
from producer_sim.readers.columns import Columns
from producer_sim.readers.table import Row, Table


class Line(NamedTuple):
    row: Row
    campaign: str
    ad: str
    impressions: int
    clicks: int


_ALL = {"all", "all ads", "overall", "alle", "todos", "todas", "tous", "toutes", "tutti", "все"}
_SERIAL = re.compile(r"\d\d?(?!\d)|(?<![^\W_])[A-Za-z]$")  # As in "Banner 2" or "Variant B".
_TWO_LEVELS = "is under several sums, which may be the ads; give each level a column of its own"
_View = list[tuple[Hashable, str]]
"""For each line: the group within which it could be a sum, and the label that would say so."""


def without_sums(table: Table, columns: Columns, lines: list[Line]) -> list[Line]:
    """Find sums by their places and by their labels, and take the reading that leaves the least."""
    breakdowns = [i for i in range(len(table.header)) if i not in columns.values()]
    kept = min((_without_labelled(each, breakdowns) for each in _outlines(lines)), key=_total)
    ads, numbers = {line.ad for line in kept}, {line.row[0] for line in kept}
    lost = [x for x in lines if x.ad and x.ad not in ads and not cells.says_total(x.ad)]
    # One row can equal a sum by chance, so it stays if it is named like the other ads.
    if len(lost) == 1 and _SERIAL.sub("#", lost[0].ad) in {_SERIAL.sub("#", ad) for ad in ads}:
        table.notes.append(f"kept {cells.quoted(lost[0].ad)} as an ad, though it looks like a sum")
        return [line for line in lines if line.row[0] in numbers or line is lost[0]]
    _refuse_two_levels(table, columns, kept, lost)
    return kept


def _refuse_two_levels(table: Table, columns: Columns, parts: list[Line], sums: list[Line]) -> None:
    """Under sums with names of their own, rows that recur may be devices or days, and not ads."""
    uses, first_under = Counter(line.ad for line in sums), dict[Hashable, int]()
    headings = [line.row[0] for line in sums if uses[line.ad] == 1]
    for line in parts if headings else []:
        words = [cell for cell in line.row[1] if not re.search(r"\d", cell)]
        heading = bisect.bisect(headings, line.row[0])
        if first_under.setdefault((line.campaign, line.ad, *words), heading) != heading:
            raise table.fault(line.row, columns["ad"], _TWO_LEVELS)


def _outlines(lines: list[Line]) -> Iterator[list[Line]]:
    """Yield all the lines, and then the ads of each outline that they can be read as."""
    yield lines
    for rows in [lines] if (above := _above_footer(lines)) == lines else [lines, above]:
        # A grand total may stand at either end, whether the other sums lead their parts or follow.
        splits = [(rows[1:], rows[:1]), (rows[:-1], rows[-1:]), (rows, [])]
        for (body, grand_total), depth, direction in itertools.product(splits, (1, 2, 3), (1, -1)):
            parts = _leaves(body[::direction], depth)[::direction]
            is_whole = not grand_total or _total(grand_total) == _total(parts)
            if is_whole and _beyond_chance(parts, (len(body) - len(parts)) / depth):
                yield parts


def _beyond_chance(parts: list[Line], sums_per_level: float) -> bool:
    """Rows that come twice add up by chance, as do counts at one rate, and small unclicked ones."""
    rates = [line.clicks / line.impressions for line in parts if line.impressions]
    is_varied = len(set(rates)) > 1 or (not any(rates) and _total(parts)[0] > 100)
    return is_varied and len(rates) > sums_per_level


def _leaves(lines: list[Line], depth: int) -> list[Line]:
    """Return the ads of an outline with `depth` levels of sums, or [] if it is no such outline."""
    parts, owed = [], (0, 0)
    for line in lines:
        if owed == (0, 0) and line.impressions:
            # This is a sum. Each level below it, down to the ads, adds up to it once.
            owed = depth * line.impressions, depth * line.clicks
        else:
            parts.append(line)
            owed = owed[0] - line.impressions, owed[1] - line.clicks
    return [] if any(owed) else _leaves(parts, depth - 1) if depth > 1 else parts


def _without_labelled(lines: list[Line], breakdowns: Sequence[int]) -> list[Line]:
    """Take off one level of sums at a time, and then the footer."""
    while sums := next(filter(None, (_sums(lines, v) for v in _views(lines, breakdowns))), None):
        lines = [line for index, line in enumerate(lines) if index not in sums]
    return _above_footer(lines)


def _views(lines: list[Line], breakdowns: Sequence[int]) -> Iterator[_View]:
    for column in breakdowns:
        yield [((line.campaign, line.ad), line.row[1][column].strip()) for line in lines]
    # A spreadsheet's Subtotal command writes "Sale Total" below the rows of "Sale".
    ads = {line.ad for line in lines}
    split = ((line, *line.ad.rpartition(" ")) for line in lines)
    yield [(stem, word) if stem in ads else (x.ad, str(x.row[0])) for x, stem, _, word in split]
    # A campaign's sum may be named after it, as in "Spring subtotal" or "Razem: Spring".
    yield [(x.campaign, x.ad.replace(x.campaign, "").partition(":")[0].strip()) for x in lines]
    yield [(line.ad, line.campaign) for line in lines]
    yield [(None, line.ad) for line in lines]


def _sums(lines: list[Line], view: _View) -> set[int]:
    """Find a label whose lines add up to the others in each group that has both.

    Small counts often add up by chance, so an unknown label must stand for much of the file. One
    with a digit may be a date or a figure, and must hold in two groups.
    """
    weights: Counter[str] = Counter()
    for line, (_, label) in zip(lines, view, strict=True):
        weights[label] += line.impressions
    least = max(1, weights.total()) / 8
    for label, weight in weights.items():
        said = cells.says_total(label) or label.lower() in _ALL
        if not said and weight < least:
            continue
        groups = defaultdict[Hashable, tuple[list[int], list[int]]](lambda: ([], []))
        for index, (group, its_label) in enumerate(view):
            groups[group][its_label != label].append(index)
        both = [(sums, parts) for sums, parts in groups.values() if sums and parts]
        # Two equal rows are no part and its sum, unless the label says so.
        clicked = (parts for sums, parts in both if lines[sums[0]].clicks)
        several = any(len({view[i][1] for i in p if lines[i].impressions}) > 1 for p in clicked)
        is_telling = said or (several and (len(both) > 1 or not any(map(str.isdigit, label))))
        if both and is_telling and all(_add_up(lines, *group, said) for group in both):
            return {index for sums, _ in both for index in sums}
    return set()


def _add_up(lines: list[Line], sums: list[int], parts: list[int], said: bool) -> bool:
    """Sums on several levels, such as each campaign's and the account's, count each part again."""
    summed, whole = _total([lines[i] for i in sums]), _total([lines[i] for i in parts])
    levels = max(1, summed[0] // max(1, whole[0]))
    # A breakdown may omit its smallest parts.
    is_near = said and all(n <= sum_ <= 1.05 * n for sum_, n in zip(summed, whole, strict=True))
    return is_near or (levels <= len(sums) and summed == (levels * whole[0], levels * whole[1]))


def _total(lines: list[Line]) -> tuple[int, int]:
    return sum(line.impressions for line in lines), sum(line.clicks for line in lines)


def _above_footer(lines: list[Line]) -> list[Line]:
    """A footer starts with a total. "Total: Account" also counts ads that the report omits."""
    # A first cell that several lines share is no label, but a name such as their campaign's.
    firsts = Counter(line.row[1][0] for line in lines)
    labels = {first for first, count in firsts.items() if count == 1 and cells.says_total(first)}
    labelled, start = [cells.says_total(x.ad) or x.row[1][0] in labels for x in lines], len(lines)
    while start > 1:
        prefix, colon, _ = (ad := lines[start - 1].ad).partition(":")
        if ad and not labelled[start - 1] and (not colon or lines[0].ad.startswith(prefix)):
            break  # This is an ad: it has no prefix such as "Razem:", or the first ad has it too.
        start -= 1
    shown = list(itertools.accumulate(line.impressions for line in lines))
    running = list(zip(shown, itertools.accumulate(line.clicks for line in lines), strict=True))
    # A total may take several lines, such as one for each device.
    halves = {(impressions / 2, clicks / 2) for impressions, clicks in running if clicks}
    for index, line in enumerate(lines[start:], start):
        is_sum = running[index - 1] in halves and index > 1
        if is_sum or (labelled[index] and line.impressions >= shown[index - 1] > 0):
            return lines[:index]
    return lines
