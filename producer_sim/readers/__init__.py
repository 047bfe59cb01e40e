"""Reads matrix, log and totals files as people save them."""

from pathlib import Path

from producer_sim.readers.contents import Chunk, Counts, Log, Matrix, Totals, Values
from producer_sim.readers.options import ReadOptions

__all__ = ["Chunk", "Counts", "Log", "Matrix", "ReadOptions", "Totals", "Values", "read"]


def read(path: Path, options: ReadOptions) -> Matrix | Log | Totals:
    """Check the whole file and return what it holds, or raise InputError at its first fault."""
    from producer_sim.readers.kinds import read_file

    return read_file(path, options)
