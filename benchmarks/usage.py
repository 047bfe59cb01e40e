"""What a program and its children take of the machine, as Linux reports it."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Self

from benchmarks.sheet import Figures
from producer_sim.stack import Process


def _pids(process: Process) -> list[int]:
    process.check()
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
    return [process.pid, *map(int, children.split())]


def cpu_s(process: Process) -> float:
    return sum(map(_cpu_s_of, _pids(process)))


def own_cpu_s(process: Process) -> float:
    """Without its children."""
    return _cpu_s_of(process.pid)


def _cpu_s_of(pid: int) -> float:
    # The clock id that clock_getcpuclockid(3) gives. /proc only counts hundredths of a second.
    return time.clock_gettime(~pid << 3 | 2)


@contextmanager
def on_cores(cores: set[int], *others: Process) -> Iterator[None]:
    """Keep this thread, what it starts meanwhile, and every thread of `others` on these cores."""
    before = os.sched_getaffinity(0)

    def move(to: set[int]) -> None:
        os.sched_setaffinity(0, to)
        for task in (each for own in others for each in Path(f"/proc/{own.pid}/task").iterdir()):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(task.name), to)

    move(cores)
    try:
        yield
    finally:
        move(before)


def largest_resident_mb(process: Process) -> float:
    pages = (int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in _pids(process))
    return max(pages) * os.sysconf("SC_PAGE_SIZE") / 1e6


class Reading(NamedTuple):
    """How much work a contender has done by some moment, and the time that has cost."""

    done: int
    wall_s: float
    own_cpu_s: float
    redis_cpu_s: float

    @classmethod
    def take(cls, done: int, contender: Process, redis: Process) -> Self:
        return cls(done, time.perf_counter(), cpu_s(contender), cpu_s(redis))

    def since(self, start: Self, unit: str) -> Figures:
        done = self.done - start.done
        return {
            f"{unit}/s": done / (self.wall_s - start.wall_s),
            "own CPU µs each": (self.own_cpu_s - start.own_cpu_s) / done * 1e6,
            "Redis CPU µs each": (self.redis_cpu_s - start.redis_cpu_s) / done * 1e6,
        }
