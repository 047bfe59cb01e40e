"""What a snapshot computes once, to speed up requests with `ads`, `exclude` or `count`."""

from collections.abc import Generator
from typing import NamedTuple

from consumer.policies import Allocator
from consumer.policies.contenders import Contenders, build_contenders
from consumer.policies.grid import Grid, Indices, build_grid
from consumer.policies.slates import Group, Slates, build_slates


class Precomputed(NamedTuple):
    """Each part is built from the one before. It is None where the campaign cannot use it."""

    grid: Grid | None
    """Every ad's posterior, for the chances among any set of ads."""
    slates: Slates | None
    """Fills the slots of many requests at once."""
    contenders: Contenders | None
    """Fills a sticky user's slots among thousands of ads."""

    @property
    def size_bytes(self) -> int:
        grid, slates, _ = self
        return (grid.log_below.nbytes if grid else 0) + (slates.size_bytes if slates else 0)


def precompute_steps(
    allocator: Allocator, active: Indices, groups: list[Group] | None, sticky: bool
) -> Generator[None, None, Precomputed]:
    """Yields every millisecond or so."""
    grid = slates = contenders = None
    if shapes := allocator.drawn_shapes:
        grid = yield from build_grid(*shapes)
    if grid and groups:
        slates = yield from build_slates(grid, active, groups)
    if slates and sticky:
        contenders = yield from build_contenders(slates)
    return Precomputed(grid, slates, contenders)
