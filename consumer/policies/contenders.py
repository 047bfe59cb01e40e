"""Runs a user's race among thousands of ads, without working out the chances of them all.

An ad's chance has a bound that holds whichever few ads are left out. One whose distance is too
long for that speed cannot win any of the request's slots, so the race is run among the others.
"""

import math
from collections.abc import Generator, Set

import numpy as np
from numpy.typing import NDArray

from consumer import limits
from consumer.policies.beta import FloatArray
from consumer.policies.grid import Indices, worth_of_rises
from consumer.policies.race import LEAST, run_on
from consumer.policies.slates import MOST_EXCLUDED, Slates

MANY_ADS = 1000
"""Among fewer, new chances for each slot cost little more, and can be remembered."""
_MOST_LEFT_OUT = MOST_EXCLUDED + limits.COUNT
_EDGES_AT_ONCE = 8
_ROUNDING = 1.001
_SPARE_DEVIATIONS = 3

_Won = list[tuple[int, float]]
"""Each slot's place and probability."""


class Contenders:
    """`log_below` is as [place, edge]. Line k - 1 of `lowest` sums its k lowest at each edge."""

    def __init__(
        self, log_below: NDArray[np.float32], log_all_below: FloatArray, lowest: FloatArray
    ) -> None:
        self._log_below, self._log_all_below, self._lowest = log_below, log_all_below, lowest
        self._bounds: dict[int, FloatArray] = {}

    def fill(
        self, distances: FloatArray, left_out: Set[int], slots: int
    ) -> Generator[None, None, _Won]:
        """Pauses after each slot. At most `MOST_EXCLUDED` ads may have been excluded."""
        soonest = distances / self._bounds_without(len(left_out) + slots - 1)
        soonest[list(left_out)] = math.inf
        # Each slot takes an exponential time with mean 1.
        horizon = slots + _SPARE_DEVIATIONS * math.sqrt(slots)
        eligible = len(distances) - len(left_out)
        while True:
            places = np.flatnonzero(soonest <= horizon)
            limit = math.inf if len(places) == eligible else horizon
            if won := (yield from self._run(places, distances[places], left_out, slots, limit)):
                return won
            horizon *= 4

    def _run(
        self, places: Indices, distances: FloatArray, left_out: Set[int], slots: int, limit: float
    ) -> Generator[None, None, _Won | None]:
        """None if the slots take longer than `limit`, as an ad that is not there may then win."""
        if len(places) < slots:
            return None
        log_below = self._log_below[places].astype(float)
        rises = log_below[:, 1:] - log_below[:, :-1]
        log_all_below = self._log_all_below - self._log_below[list(left_out)].sum(0, dtype=float)
        won: _Won = []
        for _ in range(slots):
            speeds = rises @ worth_of_rises(log_all_below)
            first = int((speeds / distances).argmax())
            if (speed := float(speeds[first])) * limit < distances[first]:
                return None
            won.append((int(places[first]), min(speed, 1.0)))
            limit -= run_on(distances, speeds, first)
            log_all_below -= log_below[first]
            rises[first] = 0
            yield
        return won

    def _bounds_without(self, left_out: int) -> FloatArray:
        """A step's worth is at most the chance that all ads are below its upper edge."""
        most = min(1 << (left_out - 1).bit_length(), len(self._lowest))
        if (bounds := self._bounds.get(most)) is None:
            worth = np.exp(np.minimum(self._log_all_below - self._lowest[most - 1], 0))[1:]
            bounds = np.diff(self._log_below) @ worth * _ROUNDING
            bounds = self._bounds[most] = np.maximum(bounds, LEAST)
        return bounds


def build_contenders(slates: Slates) -> Generator[None, None, Contenders | None]:
    """Pauses every millisecond or so. Returns None for few ads, or where a cap divides them."""
    if slates.nobody <= MANY_ADS or (tables := slates.one_contest) is None:
        return None
    log_below, log_all_below = tables
    lowest = np.empty((_MOST_LEFT_OUT, len(log_all_below)))
    for first in range(0, len(log_all_below), _EDGES_AT_ONCE):
        edges = slice(first, first + _EDGES_AT_ONCE)
        some = np.partition(log_below[:, edges], _MOST_LEFT_OUT, axis=0)[:_MOST_LEFT_OUT]
        lowest[:, edges] = np.sort(some, axis=0).cumsum(axis=0, dtype=float)
        yield
    return Contenders(log_below, log_all_below, lowest)
