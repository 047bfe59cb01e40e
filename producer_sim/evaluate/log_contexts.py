"""Who the visitor of each of a log's impressions was, as numbers."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from consumer.contexts import MISSING
from consumer.policies.contest import Indices
from producer_sim.readers import Log, Values

MOST_VALUES = 1000
"""Of one feature. Rarer ones count as missing, so that a column of ids costs little."""

_Numbers = NDArray[np.int16]


@dataclass(frozen=True)
class Contexts:
    values: _Numbers
    """By [context, feature]. A feature's values are numbered from 0, and -1 is missing."""
    of_row: Indices
    """Each impression's context."""
    pooled: list[str]
    """The features that have more than `MOST_VALUES` values."""


def contexts_of(log: Log, rows: Indices) -> Contexts:
    """`rows` are the impressions to keep, in order, by their places in the log."""
    counts = _value_counts(log, rows)
    numbers = [
        {text: number for number, (text, _) in enumerate(each.most_common(MOST_VALUES))}
        for each in counts
    ]
    values = np.concatenate(
        [
            np.column_stack(
                [
                    np.array([known.get(text, -1) for text in texts], np.int16)[codes]
                    for known, (texts, codes) in zip(numbers, part, strict=True)
                ]
            )
            for part in _parts(log, rows)
        ]
    )
    whole = values.view(f"V{values.shape[1] * values.itemsize}").ravel()
    _, firsts, of_row = np.unique(whole, return_index=True, return_inverse=True)
    sizes = zip(log.features, map(len, counts), strict=True)
    return Contexts(values[firsts], of_row, [name for name, size in sizes if size > MOST_VALUES])


def _value_counts(log: Log, rows: Indices) -> list[Counter[str]]:
    counts: list[Counter[str]] = [Counter() for _ in log.features]
    for part in _parts(log, rows):
        for counted, (texts, codes) in zip(counts, part, strict=True):
            for text, count in zip(texts, np.bincount(codes).tolist(), strict=False):
                if count and text != MISSING:
                    counted[text] += count
    return counts


def _parts(log: Log, rows: Indices) -> Iterator[list[Values]]:
    start = 0
    for chunk in log.chunks():
        if start > rows[-1]:
            return
        end = start + len(chunk.ad)
        kept = rows[rows.searchsorted(start) : rows.searchsorted(end)] - start
        yield [values.of(kept) for values in chunk.values]
        start = end
