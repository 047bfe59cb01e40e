"""One benchmark's results: each contender's figures from each run, and the targets."""

import math
import operator
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from statistics import median
from typing import Literal

from consumer.errors import AdleverError
from consumer.terminal import print_table, say

Figures = dict[str, float]
"""One run's figures, by their unit. The first is the one that matters most."""

Relation = Literal[">=", "<=", "<"]
_RELATIONS = {">=": operator.ge, "<=": operator.le, "<": operator.lt}


def require(condition: object, failure: str) -> None:
    """Fail the benchmark: the speed of a wrong answer is no result."""
    if not condition:
        raise AdleverError(failure)


def seconds_until(condition: Callable[[], object], poll_s: float = 0.005) -> float:
    started_s = time.perf_counter()
    while not condition():
        require(time.perf_counter() < started_s + 30, "an event had no effect in 30 s")
        time.sleep(poll_s)
    return time.perf_counter() - started_s


@dataclass
class Target:
    what: str
    measured: float
    relation: Relation
    bound: float
    met: bool


@dataclass
class Sheet:
    runs: dict[str, list[Figures]] = field(default_factory=dict)
    targets: list[Target] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failure: str | None = None

    def add(self, contender: str, figures: Figures) -> None:
        self.runs.setdefault(contender, []).append(figures)

    def interleave(self, contenders: Mapping[str, Callable[[], Figures]], runs: int) -> None:
        """Take turns, forwards and then backwards, so that a drifting machine favours nobody."""
        for run in range(runs):
            for name in list(contenders)[:: -1 if run % 2 else 1]:
                try:
                    self.add(name, contenders[name]())
                except AdleverError as error:
                    raise AdleverError(f"{name}: {error}") from None

    def medians(self, contender: str) -> Figures:
        runs = self.runs[contender]
        return {unit: median(run[unit] for run in runs) for unit in runs[0]}

    def target(self, what: str, measured: float, relation: Relation, bound: float) -> None:
        met = _RELATIONS[relation](measured, bound)
        self.targets.append(Target(what, measured, relation, bound, met))

    def figure(self, contender: str, unit: str, relation: Relation, bound: float) -> None:
        """Set a target for a median."""
        self.target(f"{contender}: {unit}", self.medians(contender)[unit], relation, bound)

    def ratio(self, top: str, bottom: str, unit: str, relation: Relation, bound: float) -> None:
        """Set a target for one contender's median over another's."""
        measured = self.medians(top)[unit] / self.medians(bottom)[unit]
        self.target(f"{top} / {bottom}: {unit}", measured, relation, bound)

    def as_json(self) -> dict[str, object]:
        return vars(self) | {"medians": {name: self.medians(name) for name in self.runs}}

    def print(self) -> None:
        tables: dict[tuple[str, ...], list[list[str]]] = {}
        for name, runs in self.runs.items():
            medians = self.medians(name)
            firsts = sorted(next(iter(run.values())) for run in runs)
            spread = (
                f"{_number(firsts[0])} to {_number(firsts[-1])}" if len(runs) > 1 else "one run"
            )
            first, *others = map(_number, medians.values())
            tables.setdefault(tuple(medians), []).append([name, first, spread, *others])
        for (unit, *other_units), rows in tables.items():
            print_table(["median", unit, "range", *other_units], rows)
        for each in self.targets:
            figures = f"{_number(each.measured)} (target {each.relation} {each.bound:g})"
            say(f"{'met   ' if each.met else 'MISSED'}  {each.what} = {figures}")
        for line in self.notes:
            say(line)
        if self.failure:
            say(f"FAILED: {self.failure}")
        print(flush=True)


def _number(value: float) -> str:
    """Three significant digits, and every digit before the point."""
    decimals = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{max(decimals, 0)}f}"
