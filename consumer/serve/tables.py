"""What a snapshot builds once, so that requests that narrow its ads are quick."""

from collections.abc import Generator
from typing import NamedTuple

from consumer.policies import Odds
from consumer.policies.contenders import Contenders, build_contenders
from consumer.policies.grid import Grid, Indices, build_grid
from consumer.policies.slates import Group, Slates, build_slates


class Tables(NamedTuple):
    grid: Grid | None
    slates: Slates | None
    contenders: Contenders | None

    @property
    def size_bytes(self) -> int:
        grid, slates, _ = self
        return (grid.log_below.nbytes if grid else 0) + (slates.size_bytes if slates else 0)


def tables_of(
    odds: Odds, active: Indices, groups: list[Group] | None, sticky: bool
) -> Generator[None, None, Tables]:
    """Pauses every millisecond or so."""
    grid = slates = contenders = None
    if shapes := odds.drawn_shapes:
        grid = yield from build_grid(*shapes)
    if grid and groups:
        slates = yield from build_slates(grid, active, groups)
    if slates and sticky:
        contenders = yield from build_contenders(slates)
    return Tables(grid, slates, contenders)
