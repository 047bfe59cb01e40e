"""Fills the slots of many requests at once, each leaving out a few ads of the same large set.

A slot takes a step of the grid, and then an ad within it. Neither that nor the ad's probability
needs the chances of the other ads, so the cost does not grow with their number.

Under a cap the ads form two groups. A slot then first takes one of those.
"""

from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer import limits
from consumer.policies.beta import FloatArray
from consumer.policies.grid import DEPTH, Grid, Indices, worth_of_rises

MOST_EXCLUDED = 64
_NEGLIGIBLE = 1e-9
_ADS_AT_ONCE = 2000


class Group(NamedTuple):
    places: Indices
    """Of its ads, among the eligible ones."""
    share: float = 1
    """What it gets when the cap binds. The first of two groups is the one that is capped."""
    even: bool = False
    """Whether its ads then get equal parts of that, instead of competing for it."""


class Slates:
    """Inside, ads are numbered group after group, and one more number pads a list."""

    def __init__(
        self,
        groups: list[Group],
        log_below: NDArray[np.float32],
        log_all_below: FloatArray,
        rises: FloatArray,
    ) -> None:
        self.nobody = len(log_below) - 1
        """The place that pads a list of excluded ads."""
        self.size_bytes = log_below.nbytes + rises.nbytes
        self._groups = groups
        self._shares = np.array([group.share for group in groups])
        self._places = np.concatenate([*(group.places for group in groups), [self.nobody]])
        self._numbers = self._places.argsort()
        self._bounds = np.cumsum([0, *(len(group.places) for group in groups)])
        self._log_below = log_below
        self._log_all_below = log_all_below
        """As [group, edge]."""
        self._rises = rises
        """The sum of all the rises before each, as [step, ad] and flattened."""

    @property
    def one_contest(self) -> tuple[NDArray[np.float32], FloatArray] | None:
        """Each place's line of the grid, and their sum. None under a cap."""
        return (self._log_below[:-1], self._log_all_below[0]) if len(self._groups) == 1 else None

    def fill(
        self, excluded: Indices, slots: int, rng: np.random.Generator
    ) -> Iterator[tuple[Indices, FloatArray]]:
        """Yield each slot's places and probabilities. `excluded` has a line for each request."""
        excluded, requests = self._numbers[excluded], np.arange(len(excluded))
        first = _first_edge(self._groups, self._log_all_below, excluded.shape[1] + slots)
        table = self._log_below[:, first:]
        # Both are by group and request.
        inside = self._group_of(excluded) == np.arange(len(self._groups))[:, None, None]
        left = np.diff(self._bounds)[:, None] - inside.sum(axis=2)
        log_all_below = self._log_all_below[:, None, first:] - np.einsum(
            "grx,rxe->gre", inside, table[excluded], dtype=float
        )
        for _ in range(slots):
            excluded = np.sort(excluded, axis=1)
            group, worth, even = self._choose_groups(log_all_below, left, rng)
            rises = np.diff(log_all_below[group, requests])
            won = self._draw(
                (worth * rises).cumsum(axis=1), rises, first, group, even, excluded, rng
            )
            own = table[won].astype(float)
            chances = np.einsum("rs,rs->r", worth, np.diff(own))
            if even.any():
                chances[even] = (self._shares[group] / left[group, requests])[even]
            yield self._places[won], chances.clip(_NEGLIGIBLE, 1)
            log_all_below[group, requests] -= own
            left[group, requests] -= 1
            excluded = np.column_stack([excluded, won])

    def _choose_groups(
        self, log_all_below: FloatArray, left: Indices, rng: np.random.Generator
    ) -> tuple[Indices, FloatArray, NDArray[np.bool_]]:
        """Return each request's group, the worth of a rise in it, and whether it splits evenly."""
        requests = left.shape[1]
        if len(self._groups) == 1:
            worth = worth_of_rises(log_all_below[0])
            return np.zeros(requests, np.intp), worth, np.zeros(requests, bool)
        shares, evens = self._shares, np.array([group.even for group in self._groups])
        worth = worth_of_rises(log_all_below.sum(axis=0))
        capped, free = np.einsum("rs,grs->gr", worth, np.diff(log_all_below)) * (left > 0)
        chance = capped / (capped + free)
        binds = (chance > shares[0]) & (left[1] > 0)
        group = (rng.random(requests) >= np.where(binds, shares[0], chance)).astype(np.intp)
        worth[binds] = (
            worth_of_rises(log_all_below[group[binds], binds]) * shares[group[binds], None]
        )
        return group, worth, binds & evens[group]

    def _draw(
        self,
        cumulative: FloatArray,
        rises: FloatArray,
        first: int,
        group: Indices,
        even: NDArray[np.bool_],
        excluded: Indices,
        rng: np.random.Generator,
    ) -> Indices:
        """Return an ad of each request's group. One that is not eligible is drawn again."""
        won, todo = np.empty(len(group), np.intp), np.arange(len(group))
        while len(todo):
            own, out, (level, place) = cumulative[todo], excluded[todo], rng.random((2, len(todo)))
            low, high = self._bounds[group[todo]], self._bounds[group[todo] + 1]
            step = np.count_nonzero(own[:, :-1] <= (level * own[:, -1])[:, None], axis=1)
            start = (first + step) * (self.nobody + 1)
            point = self._rises[start + low] + place * rises[todo, step]
            # Move the point past each excluded ad that it reaches.
            lows = self._rises[start[:, None] + out]
            widths = (self._rises[start[:, None] + out + 1] - lows) * (out >= low[:, None])
            point += (widths * (point[:, None] >= lows - widths.cumsum(axis=1) + widths)).sum(
                axis=1
            )
            drawn = self._rises.searchsorted(point, "right") - 1 - start
            won[todo] = drawn = np.where(
                even[todo], low + (place * (high - low)).astype(int), drawn
            )
            todo = todo[(drawn[:, None] == out).any(axis=1) | (drawn < low) | (drawn >= high)]
        return won

    def _group_of(self, numbers: Indices) -> Indices:
        return self._bounds.searchsorted(numbers, "right") - 1


def build_slates(
    grid: Grid, eligible: Indices, groups: list[Group]
) -> Generator[None, None, Slates]:
    """Pauses every millisecond or so."""
    log_all_below = np.zeros((len(groups), grid.log_below.shape[1]))
    for number, group in enumerate(groups):
        for some in _in_chunks(len(group.places)):
            log_all_below[number] += grid.log_below[eligible[group.places[some]]].sum(
                0, dtype=float
            )
            yield
    first = _first_edge(groups, log_all_below, MOST_EXCLUDED + limits.COUNT)
    edges = slice(first, int(log_all_below.sum(axis=0).searchsorted(-_NEGLIGIBLE)) + 1)
    log_all_below, rows = (
        log_all_below[:, edges],
        eligible[np.concatenate([g.places for g in groups])],
    )
    log_below = np.zeros((len(rows) + 1, log_all_below.shape[1]), np.float32)
    rises = np.zeros(len(log_below) * (log_below.shape[1] - 1) + 1)
    by_step = rises[1:].reshape(-1, len(log_below))
    for some in _in_chunks(len(rows)):
        own = log_below[:-1][some] = grid.log_below[rows[some], edges]
        by_step[:, :-1][:, some] = np.diff(own.astype(float)).T
        yield
    for step, line in enumerate(by_step):
        line[0] += rises[step * len(line)]
        np.cumsum(line, out=line)
        if step % 16 == 15:
            yield
    return Slates(groups, log_below, log_all_below, rises)


def _in_chunks(ads: int) -> list[slice]:
    return [slice(first, first + _ADS_AT_ONCE) for first in range(0, ads, _ADS_AT_ONCE)]


def _first_edge(groups: list[Group], log_all_below: FloatArray, left_out: int) -> int:
    """The last edge that any contest's largest draw is sure to pass, even without so many ads."""
    # Ads that are split evenly still compete once the other group is used up.
    lasting = all(len(group.places) > left_out for group in groups if not group.even)
    firsts = (
        # Below its lowest ad's reach, a small group's sum stays where it starts.
        max(own.searchsorted(-DEPTH * (left_out + 1)), own.searchsorted(own[0], "right")) - 1
        for group, own in zip(groups, log_all_below, strict=True)
        if not (group.even and lasting)
    )
    return int(min(firsts))
