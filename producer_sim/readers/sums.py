"""Finds the rows of a report that are the sums of other rows, whatever they are called."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from producer_sim.readers import cells
from producer_sim.readers.table import Row


class Line(NamedTuple):
    row: Row
    campaign: str
    ad: str
    impressions: int
    clicks: int


_View = list[tuple[Hashable, str]]
"""For each line: the group within which it could be a sum, and the label that would say so."""


def without_sums(lines: list[Line], breakdowns: Sequence[int]) -> list[Line]:
    """Take off one level of sums at a time, and then the footer."""
    # A grand total, first or last, would spoil the sums of the group that it falls in.
    for grand, rest in ((_total(lines[:1]), lines[1:]), (_total(lines[-1:]), lines[:-1])):
        is_top = len({x.ad for x in rest}) > 1 and all(x.impressions < grand[0] for x in rest)
        may_be = is_top and grand[1] and _total(rest)[0] % grand[0] == 0
        if may_be and _total(parts := without_sums(rest, breakdowns)) == grand:
            return parts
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
    yield [(line.campaign, line.ad.partition(":")[0]) for line in lines]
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
    whole = max(1, weights.total())
    for label, weight in weights.items():
        said = cells.says_total(label) or label.lower() in ("all", "all ads", "overall")
        if not said and 4 * weight < whole:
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
    labelled = [cells.says_total(x.ad) or cells.says_total(x.row[1][0]) for x in lines]
    start = len(lines)
    while start > 1 and (labelled[start - 1] or not (ad := lines[start - 1].ad) or ":" in ad):
        start -= 1
    shown, clicks = _total(lines[:start])
    for index, line in enumerate(lines[start:], start):
        is_sum = (line.impressions, line.clicks) == (shown, clicks) and index > 1 and clicks
        if is_sum or (labelled[index] and line.impressions >= shown > 0):
            return lines[:index]
        shown, clicks = shown + line.impressions, clicks + line.clicks
    return lines
