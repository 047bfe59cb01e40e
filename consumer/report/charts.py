"""What all charts share. Each is drawn in a square that the page stretches to fit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Numbers = Sequence[float] | NDArray[np.number]

SIDE = 1000
LEADERS = 8
"""How many ads get a colour of their own."""
ADS_DRAWN = 1000


@dataclass(frozen=True)
class Axis:
    """Runs from zero to `end`, with a tick at each round number."""

    end: float
    ticks: list[float]

    @classmethod
    def reaching(cls, end: float) -> Self:
        power = 10 ** math.floor(math.log10(end / 5))
        step = next(n * power for n in (1, 2, 5, 10) if end / (n * power) < 5.01)
        return cls(end, [n * step for n in range(int(end / step + 1e-9) + 1)])

    def place(self, values: Numbers) -> NDArray[np.float64]:
        return np.asarray(np.multiply(values, SIDE / self.end), dtype=float)


def points_of(across: NDArray[np.float64], up: NDArray[np.float64]) -> str:
    return " ".join(f"{x:.1f},{y:.0f}" for x, y in zip(across.tolist(), up.tolist(), strict=True))
