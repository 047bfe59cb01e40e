"""The terms of the feature model, and which cells share an effect in each.

A term is some features, with or without the ad. A segment is the visitors who have the same values
of those features. A group is a segment, or one ad in a segment, and has one effect on the log-odds.
Only groups that have cells are kept, so no term is larger than the cells.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.policies.beta import FloatArray
from consumer.policies.contest import Indices

Keys = NDArray[np.uint64]


class Term(NamedTuple):
    features: tuple[int, ...]
    by_ad: bool

    @property
    def is_preference(self) -> bool:
        """Whether the term makes ads compare differently for different visitors."""
        return self.by_ad and bool(self.features)

    def refines(self, other: "Term") -> bool:
        """Whether each group of this term lies within one group of the other."""
        within = set(other.features) <= set(self.features) and other.by_ad <= self.by_ad
        return within and other != self


LEVEL, AD = Term((), False), Term((), True)


@dataclass(frozen=True)
class Groups:
    """The groups of one term, in order of segment and then of ad."""

    keys: Keys
    """Each segment's key, in order."""
    segments: Indices
    ads: Indices
    """Both by group. The ad is 0 in a term that all ads share."""
    of_cell: Indices
    cells: Indices
    """One cell of each group."""
    parents: list[Term]
    """The terms that this one refines."""

    def within(self, parent: "Groups") -> Indices:
        """Return the parent's group that holds each group here."""
        return parent.of_cell.take(self.cells)

    def __len__(self) -> int:
        return len(self.segments)


@cache
def terms_of(features: int) -> dict[Term, list[Term]]:
    """Return each term with the terms that it refines, which all come before it."""
    each, whole = range(features), tuple(range(features))
    shared = [(), *combinations(each, 1), whole]
    by_ad = [(), *combinations(each, 1), *combinations(each, 2), whole]
    listed = {Term(some, False) for some in shared} | {Term(some, True) for some in by_ad}
    terms = sorted(listed, key=lambda term: (len(term.features), term.by_ad, term.features))
    return {term: [other for other in terms if term.refines(other)] for term in terms}


@cache
def multipliers(features: int, chosen: tuple[int, ...]) -> Keys:
    """Return what `keys_of` multiplies each feature's code by: 0 unless the feature is chosen.

    Each choice has its own random odd numbers, so keys are hashes that differ between terms too.
    """
    rng = np.random.default_rng([features, *chosen, features])
    odd = rng.integers(2**64, size=features, dtype=np.uint64) | np.uint64(1)
    return np.where(np.isin(np.arange(features), chosen), odd, np.uint64(0))


def keys_of(codes: Indices, weights: Keys) -> Keys:
    """Hash rows of positive codes. Two rows collide with a chance of about 1 in 10^19."""
    return codes.astype(np.uint64) @ weights


def design(codes: Indices, ads: Indices, ad_count: int) -> dict[Term, Groups]:
    """Group cells, whose `codes` are by [cell, feature], for every term."""
    return dict(_grouped(codes, ads, ad_count))


def find(keys: NDArray[np.integer], wanted: NDArray[np.integer]) -> Indices:
    """Return where each wanted key is among sorted `keys`, or -1."""
    if not len(keys):
        return np.full(wanted.shape, -1)
    places = keys.searchsorted(wanted)
    return np.where(keys.take(places, mode="clip") == wanted, places, -1)


def sums(groups: Indices, values: NDArray[np.floating], count: int = 0) -> FloatArray:
    """Add up the values of each group."""
    return np.bincount(groups, values, count).astype(float, copy=False)


def _grouped(codes: Indices, ads: Indices, ad_count: int) -> Iterator[tuple[Term, Groups]]:
    """Sort the cells once, into contexts. Segments then need only a sort of the contexts."""
    features = codes.shape[1]
    whole = keys_of(codes, multipliers(features, tuple(range(features))))
    context_keys, context_of_cell = np.unique(whole, return_inverse=True)
    contexts = codes[_one_of_each(context_of_cell, len(context_keys))]
    segmented: dict[tuple[int, ...], tuple[Keys, Indices]] = {}
    for term, parents in terms_of(features).items():
        if (chosen := term.features) not in segmented:
            hashed = keys_of(contexts, multipliers(features, chosen))
            keys, of_context = np.unique(hashed, return_inverse=True)
            segmented[chosen] = keys, of_context.take(context_of_cell)
        keys, of_cell = segmented[chosen] if not term.by_ad else segmented.pop(chosen)
        segments, own_ads = np.arange(len(keys)), np.zeros(len(keys), np.intp)
        if term.by_ad:
            found, of_cell = _distinct(of_cell * ad_count + ads, len(keys) * ad_count)
            segments, own_ads = np.divmod(found, max(ad_count, 1))
        cells = _one_of_each(of_cell, len(segments))
        yield term, Groups(keys, segments, own_ads, of_cell, cells, parents)


def _distinct(numbers: Indices, bound: int) -> tuple[Indices, Indices]:
    """Do as `np.unique` with its inverse, but without a sort where `bound` is small."""
    if bound > 8 * len(numbers):
        return np.unique(numbers, return_inverse=True)
    present = np.zeros(bound, bool)
    present[numbers] = True
    return np.flatnonzero(present), (present.cumsum() - 1).take(numbers)


def _one_of_each(of_cell: Indices, groups: int) -> Indices:
    cells = np.empty(groups, np.intp)
    cells[of_cell] = np.arange(len(of_cell))
    return cells
