"""Draws an ad for a user, the same one each time, with nothing kept about the user.

A hash gives each pair of a user and an ad a fixed distance, exponentially distributed over users.
Each ad runs its distance at the speed of its chance, and the first to arrive wins. Over users, an
ad then wins with exactly its chance. When a share d of all the chances moves, at most 2d / (1 + d)
of the users change their ad.
"""

from collections.abc import Iterable, Set

import numpy as np
from xxhash import xxh3_64_intdigest

from consumer.policies.beta import FloatArray
from consumer.policies.lottery import Chances, Keys

# Those of MurmurHash3's finalizer.
_FIRST, _SECOND = np.uint64(0xFF51AFD7ED558CCD), np.uint64(0xC4CEB9FE1A85EC53)
_SHIFT, _SPARE_BITS, _ONE = np.uint64(33), np.uint64(11), np.uint64(1)
LEAST = 1e-100
"""Stands for a distance or a speed of 0, so that one can be divided by the other."""


def keys_of(ads: Iterable[str]) -> Keys:
    """They go by name, so an ad keeps its users whichever others there are."""
    return np.fromiter(map(xxh3_64_intdigest, map(str.encode, ads)), np.uint64)


class Race:
    """For one request. `keys` are those of a lottery's ads."""

    __slots__ = ("distances",)

    def __init__(self, keys: Keys, campaign: str, user: str) -> None:
        # The prefix sets this hash apart from the one that picks the holdout's side.
        self.distances = _distances(keys, xxh3_64_intdigest(f"race\0{campaign}\0{user}".encode()))
        """What each ad has yet to run."""

    def winner(self, chances: "memoryview[float]") -> int:
        """For a request with one slot, that leaves out no ad."""
        return int((np.asarray(chances) / self.distances).argmax())

    def draw(self, chances: Chances, left_out: Set[int]) -> tuple[int, float]:
        """Fill the next slot, as `Chances.draw` would."""
        speeds = np.array(chances.each)
        speeds[list(left_out)] = 0
        won = int((speeds / self.distances).argmax())
        run_on(self.distances, speeds, won)
        return won, chances.probability(won, left_out)


def run_on(distances: FloatArray, speeds: FloatArray, won: int) -> float:
    """Shorten the distances by what is run until the winner arrives, and return that time.

    What the losers have left is exponential again, whoever won. Their whole distances are not, so
    the next slot's probabilities would be untrue with those.
    """
    taken = float(distances[won] / speeds[won])
    distances -= speeds * taken
    np.maximum(distances, LEAST, out=distances)
    return taken


def _distances(keys: Keys, seed: int) -> FloatArray:
    bits = keys ^ np.uint64(seed)
    bits *= _FIRST
    bits ^= bits >> _SHIFT
    bits *= _SECOND
    bits >>= _SPARE_BITS
    bits |= _ONE
    distances: FloatArray = np.multiply(bits.view(np.int64), 2.0**-53)
    np.log(distances, out=distances)
    return np.negative(distances, out=distances)
