"""The geometry of a run's charts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from consumer.policies import interval
from consumer.report.charts import ADS_DRAWN, LEADERS, SIDE, Axis, points_of
from consumer.report.content import Figure
from producer_sim.report.content import Checkpoint, Curve, Intervals

_POINTS_PER_CURVE = 400
_POINTS_PER_BELL = 49


@dataclass(frozen=True)
class Line:
    curve: Curve
    points: str
    total: float


@dataclass(frozen=True)
class ClicksChart:
    x: Axis
    y: Axis
    lines: list[Line]


@dataclass(frozen=True)
class Bell:
    """A Beta density, drawn with its peak at the top of the square."""

    points: str
    peak: float


@dataclass(frozen=True)
class AdRow:
    name: str
    impressions: float
    clicks: float
    rate: Figure | None
    bells: list[Bell]
    """One for each checkpoint."""


@dataclass(frozen=True)
class AdsChart:
    x: Axis
    rows: list[AdRow]
    """The most shown first."""
    impressions: float
    left_out: int


def intervals_axis(intervals: Intervals) -> Axis:
    """It starts at 0, so that a small difference looks small."""
    ends = [figure.high or figure.value for _, figure in intervals.rows]
    ends += [high for _, high in intervals.spans]
    ends += [intervals.reference[1]] if intervals.reference else []
    return Axis.reaching(1.04 * max(ends) or 1)


def clicks_chart(curves: Sequence[Curve]) -> ClicksChart:
    x = Axis.reaching(max(5, *(float(curve.rounds[-1]) for curve in curves)))
    y = Axis.reaching(max(5, *(float(curve.clicks[-1]) * 1.04 for curve in curves)))
    lines = []
    for curve in curves:
        kept = np.unique(np.linspace(0, len(curve.rounds) - 1, _POINTS_PER_CURVE).astype(int))
        points = points_of(x.place(curve.rounds)[kept], y.place(curve.clicks)[kept])
        lines.append(Line(curve, f"0,0 {points}", float(curve.clicks[-1])))
    return ClicksChart(x, y, lines)


def ads_chart(ads: Sequence[str], checkpoints: Sequence[Checkpoint]) -> AdsChart:
    impressions = np.array([checkpoint.impressions for checkpoint in checkpoints], dtype=float)
    clicks = np.array([checkpoint.clicks for checkpoint in checkpoints], dtype=float)
    total = float(impressions[-1].sum())
    order = np.argsort(-impressions[-1], kind="stable")[:ADS_DRAWN]
    impressions, clicks = impressions[:, order], clicks[:, order]
    alpha, beta = 1 + clicks, 1 + impressions - clicks
    low, high = interval(alpha[-1], beta[-1])
    # Ads that were hardly shown could be anywhere, so they may not stretch the axis.
    x = Axis.reaching(min(1.0, 1.15 * max(high[:LEADERS].max(), 1.5 * low.max())))
    rows = []
    for i, ad in enumerate(order):
        shown, clicked = impressions[-1, i], clicks[-1, i]
        rate = Figure(clicked / shown, low[i], high[i], "rate") if shown else None
        bells = [_bell(a, b, x) for a, b in zip(alpha[:, i], beta[:, i], strict=True)]
        rows.append(AdRow(ads[ad], shown, clicked, rate, bells))
    return AdsChart(x, rows, total, len(ads) - len(rows))


def _bell(alpha: float, beta: float, axis: Axis) -> Bell:
    """Sample the density around its mean, so that even a needle keeps its shape."""
    mean = alpha / (alpha + beta)
    reach = 4.5 * math.sqrt(mean * (1 - mean) / (alpha + beta + 1))
    ends = np.clip([mean - reach, mean + reach], 1e-12, axis.end * (1 - 1e-12))
    rates = np.linspace(ends[0], ends[1], _POINTS_PER_BELL)
    log_density = (alpha - 1) * np.log(rates) + (beta - 1) * np.log1p(-rates)
    top = log_density.max()
    log_area = math.lgamma(alpha) + math.lgamma(beta) - math.lgamma(alpha + beta)
    across = axis.place(rates)
    outline = points_of(across, SIDE * np.exp(log_density - top))
    return Bell(f"{across[0]:.1f},0 {outline} {across[-1]:.1f},0", math.exp(top - log_area))
