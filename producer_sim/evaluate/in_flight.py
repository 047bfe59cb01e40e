"""Clicks that a world has earned, on their way to the policy."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.policies import FloatArray
from consumer.policies.contest import Indices
from producer_sim.worlds import World

# An ad's clicks of one batch travel in this many groups at most, which bounds the memory.
_MOST_GROUPS = 128


class LateClicks(NamedTuple):
    """An entry for each click, or group of clicks. Times are in rounds."""

    run: Indices
    ad: Indices
    size: FloatArray
    shown_at: FloatArray
    lag: FloatArray


class InFlight:
    """Keeps `lagging`, by [run, ad], at the number of clicks on their way."""

    def __init__(self, world: World, lagging: FloatArray, rng: np.random.Generator) -> None:
        self._world, self._lagging, self._rng = world, lagging, rng
        # Rows: the ad's place in the flattened counts, the count, when shown and when clicked.
        self._clicks = np.empty((4, 1024))
        self._used = 0

    def exchange(self, earned: NDArray[np.int64], start: int, stop: int) -> LateClicks:
        """Take the clicks that a batch earned, and return those that arrive by its end."""
        self._lagging += earned
        self._add(self._dated(earned.ravel(), start, stop))
        (arriving,) = np.nonzero(self._clicks[3, : self._used] <= stop)
        place, count, shown_at, clicked_at = self._clicks[:, arriving]
        self._clicks[3, arriving] = np.inf
        run, ad = np.divmod(place.astype(np.intp), earned.shape[1])
        np.subtract.at(self._lagging, (run, ad), count)
        return LateClicks(run, ad, count, shown_at, clicked_at - shown_at)

    def drop(self, runs: Indices, ads: Indices) -> None:
        """Forget the clicks of ads that are replaced."""
        gone = np.zeros(self._lagging.shape, bool)
        gone[runs, ads] = True
        place, _, _, clicked_at = self._clicks[:, : self._used]
        clicked_at[gone.take(place.astype(np.intp))] = np.inf
        self._lagging[runs, ads] = 0

    def _dated(self, earned: NDArray[np.int64], start: int, stop: int) -> FloatArray:
        world, groups = self._world, np.minimum(earned, _MOST_GROUPS)
        place = np.arange(len(earned)).repeat(groups)
        whole, rest = np.divmod(earned[place], groups[place])
        count = whole + (np.arange(len(place)) - (groups.cumsum() - groups)[place] < rest)
        clicked_at = shown_at = self._rng.uniform(start, stop, len(place))
        if world.lags:
            clicked_at = shown_at + world.lags(self._rng, len(place))
        elif world.click_lag_rounds:
            # This lag runs from the start of the batch.
            lags = self._rng.exponential(world.click_lag_rounds, len(place))
            clicked_at = np.maximum(shown_at, start + lags)
        if stall := world.stall:
            clicked_at = np.where(
                (stall.start < clicked_at) & (clicked_at < stall.stop), stall.stop, clicked_at
            )
        return np.array([place, count, shown_at, clicked_at])

    def _add(self, new: FloatArray) -> None:
        """Clicks that have arrived keep their column until the array is full."""
        if self._used + new.shape[1] > self._clicks.shape[1]:
            used = self._clicks[:, : self._used]
            waiting = used[:, used[3] < np.inf]
            self._used = waiting.shape[1]
            self._clicks = np.empty((4, 2 * (self._used + new.shape[1])))
            self._clicks[:, : self._used] = waiting
        self._clicks[:, self._used : self._used + new.shape[1]] = new
        self._used += new.shape[1]
