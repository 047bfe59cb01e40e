"""Draws one of a list of ads, leaving out any of them.

Leaving out ads whose chances sum to e, and rescaling the rest, errs by e at most. So only an ad
with a real chance calls for new chances, and such ads are few enough to keep those by.
"""

from bisect import bisect_right
from collections.abc import Callable, Set
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.policies.beta import FloatArray
from consumer.policies.grid import Indices

Keys = NDArray[np.uint64]

FEW_ADS = 16
"""Among so few, every set that is left out gets chances of its own."""
_SLACK = 0.001
_EVEN_SLACK = 0.5
"""Equal chances rescale exactly. This only bounds how often a draw has to be repeated."""


class Chances(NamedTuple):
    """By an ad's place in the list. Python reads a memoryview faster than an array."""

    each: "memoryview[float]"
    cumulative: "memoryview[float]"
    without: frozenset[int]
    """The places that they were worked out without."""

    def of(self, places: Set[int]) -> float:
        return sum(map(self.each.__getitem__, places))

    def draw(self, left_out: Set[int], random: Callable[[], float]) -> tuple[int, float]:
        """Return a place that is not left out, and the probability that it had."""
        while (won := bisect_right(self.cumulative, random())) in left_out:
            pass
        return won, self.probability(won, left_out)

    def probability(self, place: int, left_out: Set[int]) -> float:
        return min(1.0, self.each[place] / (1 - self.of(left_out)))


class Lottery:
    """`divide` gives the probabilities among some of `rows`. `even` says that they are equal.

    `chances` are those among all the rows, if they are known.
    """

    keys: Keys
    """The ads' keys for a `Race`, which only a sticky campaign's lotteries are given."""

    def __init__(
        self,
        ads: list[str],
        rows: Indices,
        divide: Callable[[Indices], FloatArray],
        even: bool,
        chances: Chances | None = None,
    ) -> None:
        self.ads = ads
        self.rows = rows
        self.chances = chances or _chances(divide(rows), frozenset())
        self._divide = divide
        self._slack = _EVEN_SLACK if even else _SLACK * (len(ads) > FEW_ADS)
        self._without: dict[frozenset[int], Chances] = {}

    def rescales_without(self, left_out: Set[int]) -> bool:
        return self.chances.of(left_out) <= self._slack

    def narrowed(self, left_out: Set[int], chances: Chances) -> Chances | frozenset[int]:
        """Go on from `chances` to some that can be rescaled to leave these places out.

        If those are not worked out yet, return what to `prepare` them with.
        """
        while chances.of(left_out) > self._slack:
            # Just under their mean, so that one of them reaches it however the sum was rounded.
            least = 0.999 * _SLACK / len(left_out) if self._slack == _SLACK else 0
            without = chances.without.union([p for p in left_out if chances.each[p] >= least])
            if (found := self._without.get(without)) is None:
                return without
            chances = found
        return chances

    def prepare(self, without: frozenset[int]) -> Chances:
        playing = np.ones(len(self.rows), bool)
        playing[list(without)] = False
        each = np.zeros(len(self.rows))
        each[playing] = self._divide(self.rows[playing])
        chances = self._without[without] = _chances(each, without)
        return chances

    def forget(self) -> None:
        self._without.clear()


def chances_of_rows(each: FloatArray) -> Chances:
    """For many lotteries among the same number of ads, end to end."""
    cumulative = each.cumsum(axis=1)
    cumulative /= cumulative[:, -1:].copy()
    return Chances(each.ravel().data, cumulative.ravel().data, frozenset())  # type: ignore[arg-type]


def _chances(each: FloatArray, without: frozenset[int]) -> Chances:
    cumulative = each.cumsum()
    # Ending on exactly 1, no draw can fall past the last ad that has a chance.
    cumulative /= cumulative[-1]
    return Chances(np.ascontiguousarray(each, float).data, cumulative.data, without)  # type: ignore[arg-type]
