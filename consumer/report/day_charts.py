"""The geometry of the charts of rates and shares over time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.policies import FloatArray
from consumer.records import Exclusion
from consumer.report.charts import SIDE, Axis, Numbers, points_of
from consumer.report.series import DAY_S, HOUR_S, Series

_TICKS = 5
_STEPS_S = [
    *(HOUR_S * hours for hours in (1, 2, 3, 6, 12)),
    *(DAY_S * days for days in (1, 2, 4, 7, 14)),
]
_MONTHS = 1, 2, 3, 6, 12, 24, 60, 120, 240
# A rate is drawn once its impressions should have earned this many rewards.
_FEWEST_REWARDS = 20
# The line of all ads is not pooled into fewer points than about this.
_FEWEST_POINTS = 12
# Events closer than this part of the width share a mark.
_CROWDED = 0.07


class Mark(NamedTuple):
    at: float
    """From 0 to `SIDE`."""
    label: str


@dataclass(frozen=True)
class Clock:
    """An axis of time, in UTC."""

    since_s: int
    until_s: int

    def place(self, times_s: Numbers) -> NDArray[np.float64]:
        parts = (np.asarray(times_s, float) - self.since_s) / (self.until_s - self.since_s)
        return np.asarray(SIDE * np.clip(parts, 0, 1))

    @property
    def ticks(self) -> list[Mark]:
        least_s = (self.until_s - self.since_s) / _TICKS
        if step_s := next((each for each in _STEPS_S if each >= least_s), None):
            times_s = list(range(-(-self.since_s // step_s) * step_s, self.until_s + 1, step_s))
            labels = [_day_or_hour(each) for each in times_s]
        else:
            months = self._months(next(n for n in _MONTHS if n * 30.5 * DAY_S >= least_s))
            times_s = [int(each.timestamp()) for each in months]
            labels = [f"{each:%b %Y}" for each in months]
        return list(map(Mark, self.place(times_s).tolist(), labels))

    def marks(self, times_s: Sequence[int]) -> list[Mark]:
        """Number the events from 1. Those before or after the axis stand at its ends."""
        groups: list[tuple[float, list[int]]] = []
        for number, at in enumerate(self.place(times_s).tolist(), 1):
            if not groups or at - groups[-1][0] > _CROWDED * SIDE:
                groups.append((at, []))
            groups[-1][1].append(number)
        return [Mark(at, f"{first}{'+' * bool(more)}") for at, (first, *more) in groups]

    def bands(self, exclusions: Sequence[Exclusion]) -> list[list[float]]:
        """Where each begins and ends."""
        inside = [e for e in exclusions if e.until_s >= self.since_s]
        return [self.place([each.since_s or 0, each.until_s]).tolist() for each in inside]

    def _months(self, step: int) -> list[datetime]:
        first, last = (datetime.fromtimestamp(each, UTC) for each in (self.since_s, self.until_s))
        numbers = range(12 * first.year // step * step, 12 * (last.year + 1), step)
        months = (datetime(number // 12, number % 12 + 1, 1, tzinfo=UTC) for number in numbers)
        return [each for each in months if first <= each <= last]


class Trace(NamedTuple):
    lines: list[str]
    """Each is an unbroken run of points."""
    dots: list[str]
    """The points that stand alone."""


class RatesChart(NamedTuple):
    y: Axis
    ads: list[Trace]
    overall: Trace


def rates_chart(
    series: Series, clock: Clock, ads: Sequence[int], scale: float
) -> RatesChart | None:
    """None if nothing was earned. `scale` is what a rate is multiplied by."""
    shown, earned = series.impressions.sum(axis=0), series.earnings.sum(axis=0)
    if not earned.any():
        return None

    def fewest(lump: float, rate: float = 0) -> float:
        return float(_FEWEST_REWARDS * lump / max(earned.sum() / shown.sum(), rate))

    lines = ((series.impressions[ad], series.earnings[ad], series.lump_of(ad)) for ad in ads)
    traces = [_rates(series, n, k, fewest(lump, k.sum() / max(n.sum(), 1))) for n, k, lump in lines]
    pooled = min(fewest(series.lump), shown.sum() / _FEWEST_POINTS)
    traces.append(_rates(series, shown, earned, pooled))
    y = Axis.reaching(1.08 * scale * max(p[1] for runs in traces for run in runs for p in run))
    *own, overall = (_trace(runs, clock, y, scale) for runs in traces)
    return RatesChart(y, own, overall)


def share_areas(series: Series, clock: Clock, ads: Sequence[int]) -> list[str]:
    """Outlines of the running sums of the ads' shares, and last of all traffic."""
    shown = series.impressions.sum(axis=0)
    sums = np.vstack([series.impressions[list(ads)].cumsum(axis=0), shown])
    heights = np.round(SIDE * sums / np.maximum(shown, 1))
    across = clock.place(
        np.column_stack([series.starts_s, series.ends_s]).repeat(2, axis=1).ravel()
    )
    # Each period is a bar. Where two touch, the way down to the floor and back is left out.
    touches = np.flatnonzero(series.ends_s[:-1] == series.starts_s[1:])
    kept = np.delete(np.arange(len(across)), [*(4 * touches + 3), *(4 * touches + 4)])
    return [points_of(across[kept], np.outer(e, [0, 1, 1, 0]).ravel()[kept]) for e in heights]


def _rates(
    series: Series, shown: FloatArray, earned: FloatArray, fewest: float
) -> list[list[tuple[float, float]]]:
    """Return runs of times and rates. Periods with few impressions are pooled with the next.

    A run ends where the ad was not shown. What is left at the end joins the last point.
    """
    pools: list[list[int]] = []
    total = math.inf
    for period in np.flatnonzero(shown).tolist():
        if total >= fewest:
            pools.append([])
            total = 0
        pools[-1].append(period)
        total += shown[period]
    if total < fewest * (1 - 1e-9):
        rest = pools.pop()
        pools[-1:] = [pools[-1] + rest] if pools else []
    middles_s, runs, last_s = (series.starts_s + series.ends_s) / 2, [], None
    for pool in pools:
        if series.starts_s[pool[0]] != last_s:
            runs.append(list[tuple[float, float]]())
        weight, last_s = shown[pool].sum(), series.ends_s[pool[-1]]
        runs[-1].append((middles_s[pool] @ shown[pool] / weight, earned[pool].sum() / weight))
    return runs


def _trace(runs: list[list[tuple[float, float]]], clock: Clock, y: Axis, scale: float) -> Trace:
    trace = Trace([], [])
    for run in runs:
        times_s, rates = np.array(run).T
        points = points_of(clock.place(times_s), y.place(scale * rates))
        (trace.lines if len(run) > 1 else trace.dots).append(points)
    return trace


def _day_or_hour(time_s: int) -> str:
    moment = datetime.fromtimestamp(time_s, UTC)
    return f"{moment:%H:%M}" if time_s % DAY_S else f"{moment.day} {moment:%b}"
