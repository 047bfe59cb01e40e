"""The part of a log that can tell what another policy would have earned, and why the rest can't."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from consumer.campaigns import Goal
from consumer.ledger.orders import UNITS
from consumer.policies import FloatArray
from producer_sim.readers import Log

Codes = NDArray[np.int32]

# A log fails only if its skew is both beyond chance and more than filtering bots would leave.
_UNEVEN_Z = 5.0
_TOLERATED_SKEW = 0.05
_STRETCHES = 10
_MOST_POSITIONS = 100


@dataclass(frozen=True)
class Evidence:
    """Usable impressions in the log's order. Campaigns and ads are numbered from 0, no gaps."""

    campaigns: list[str]
    left_out: dict[str, str]
    """Why each of the log's other campaigns supports no estimate."""
    ad_counts: Codes
    campaign: Codes
    ad: Codes
    """Within its campaign."""
    turn: Codes
    """How many impressions of its campaign came before."""
    clicked: NDArray[np.bool_]
    propensity: FloatArray
    names: list[tuple[str, str]]
    """The campaign and ad of each `pair`."""
    row: NDArray[np.intp]
    """How many impressions of the whole log came before."""
    in_first_position: NDArray[np.bool_]
    """Whether it has the position of its campaign's first impression."""
    goal: Goal = "clicks"
    value: FloatArray | None = None
    """Of each impression's order, or 0. None where the log has no such column."""
    prices: FloatArray = field(default_factory=lambda: np.zeros(0))
    """By `pair`. This and `value` are only there under a goal other than clicks."""

    @cached_property
    def earned(self) -> FloatArray:
        """Of the goal, by each impression."""
        value = np.zeros(len(self.clicked)) if self.value is None else self.value
        if self.goal == "value":
            return np.asarray(value + self.clicked * self.prices[self.pair])
        return (self.clicked if self.goal == "clicks" else value > 0).astype(float)

    @cached_property
    def impressions(self) -> NDArray[np.intp]:
        return np.bincount(self.campaign, minlength=len(self.campaigns))

    @cached_property
    def first_pairs(self) -> Codes:
        """Where each campaign starts, if all their ads are numbered one after another."""
        return (np.cumsum(self.ad_counts) - self.ad_counts).astype(np.int32)

    @cached_property
    def owner(self) -> NDArray[np.intp]:
        """The campaign of each `pair`."""
        return np.repeat(np.arange(len(self.campaigns)), self.ad_counts)

    @cached_property
    def pair(self) -> Codes:
        return self.first_pairs[self.campaign] + self.ad


def gather(log: Log, rounds: int | None) -> Evidence:
    """Sift the first `rounds` impressions, campaign by campaign."""
    pair, clicked, logged, position = _columns(log, rounds or log.impressions)
    sizes = [len(counts.ads) for counts in log.campaigns.values()]
    owner = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)[pair]
    ends = np.cumsum(np.bincount(owner, minlength=len(sizes)))[:-1]
    campaign, ad, turn = np.full((3, len(pair)), -1, np.int32)
    propensity, in_first_position = np.zeros(len(pair)), np.ones(len(pair), bool)
    ad_counts: dict[str, int] = {}
    left_out: dict[str, str] = {}
    all_names, names = log.pairs, []
    for name, rows in zip(log.campaigns, np.split(owner.argsort(stable=True), ends), strict=True):
        if not len(rows):
            continue
        seen, ad[rows] = np.unique(pair[rows], return_inverse=True)
        given = None if logged is None else logged[rows]
        if flaw := _flaw(ad[rows], given, None if position is None else position[rows]):
            left_out[name] = flaw
            continue
        campaign[rows], turn[rows] = len(ad_counts), np.arange(len(rows))
        # One propensity throughout says "uniform", even if some ads were filtered out since.
        propensity[rows] = 1 / len(seen) if given is None or not np.ptp(given) else given
        if position is not None:
            in_first_position[rows] = position[rows] == position[rows[0]]
        ad_counts[name] = len(seen)
        names += [all_names[each] for each in seen.tolist()]
    kept = campaign >= 0
    return Evidence(
        list(ad_counts),
        left_out,
        np.array(list(ad_counts.values()), np.int32),
        campaign[kept],
        ad[kept],
        turn[kept],
        clicked[kept],
        propensity[kept],
        names,
        np.flatnonzero(kept),
        in_first_position[kept],
    )


def with_goal(evidence: Evidence, log: Log, goal: Goal, prices: FloatArray) -> Evidence:
    if goal == "clicks":
        return evidence
    columns = [chunk.order_value for chunk in log.chunks() if chunk.order_value is not None]
    value = np.concatenate(columns)[evidence.row] / UNITS if columns else None
    return replace(evidence, goal=goal, value=value, prices=prices)


def elapsed_s(log: Log, evidence: Evidence, pace: float | None) -> FloatArray:
    """Return each usable impression's time since the log's first. `pace` is for a log with none."""
    if pace:
        return evidence.row / pace
    ts_ms = np.concatenate([chunk.ts_ms for chunk in log.chunks() if chunk.ts_ms is not None])
    since_first_s: FloatArray = (ts_ms[evidence.row] - ts_ms[0]) / 1000
    return since_first_s


def _columns(
    log: Log, rounds: int
) -> tuple[Codes, NDArray[np.bool_], FloatArray | None, Codes | None]:
    pairs, clicks, propensities, positions = [], [], [], []
    for chunk in log.chunks():
        pairs.append(chunk.ad[:rounds])
        clicks.append(chunk.clicked[:rounds])
        if chunk.propensity is not None:
            propensities.append(chunk.propensity[:rounds])
        if chunk.position is not None:
            positions.append(chunk.position[:rounds])
        if (rounds := rounds - len(chunk.ad)) <= 0:
            break
    return (
        np.concatenate(pairs),
        np.concatenate(clicks),
        np.concatenate(propensities) if propensities else None,
        np.concatenate(positions) if positions else None,
    )


def _flaw(ad: Codes, propensity: FloatArray | None, position: Codes | None) -> str | None:
    if not ad.any():
        return "only one ad was shown, so there is no choice to evaluate"
    if propensity is None:
        uneven = _unevenness(ad, position)
        return uneven and (
            f"the ads were not shown uniformly at random ({uneven}), and there is no column of "
            "propensities (name one with --propensity-column)"
        )
    if missing := int(np.isnan(propensity).sum()):
        return f"{missing:,} of {len(ad):,} impressions have no propensity"
    if propensity.min() == 1:
        return "every propensity is 1, so the ads were not chosen at random"
    if not np.ptp(propensity) and (uneven := _unevenness(ad, position)):
        return f"the propensities are all the same, yet {uneven}"
    return None


def _unevenness(ad: Codes, position: Codes | None) -> str | None:
    """Look for a preference among the ads: overall, in some stretch of the log, or in a slot."""
    shown = np.bincount(ad)
    if _is_uneven(ad, np.zeros(len(ad), np.intp)):
        return f"one ad has {shown.max():,} impressions and another {shown.min():,}"
    if _is_uneven(ad, np.arange(len(ad)) * _STRETCHES // len(ad)):
        return "the ads' shares change along the log"
    if position is not None:
        slots, slot = np.unique(position, return_inverse=True)
        if len(slots) <= _MOST_POSITIONS and _is_uneven(ad, slot):
            return "the ads' shares differ by position"
    return None


def _is_uneven(ad: Codes, stratum: NDArray[np.intp]) -> bool:
    """Pearson's test of equal shares in every stratum, by Wilson and Hilferty's approximation."""
    ads = int(ad.max()) + 1
    shown = np.bincount(stratum * ads + ad, minlength=(stratum.max() + 1) * ads).reshape(-1, ads)
    shown = shown[shown.any(axis=1)]
    expected = shown.mean(axis=1, keepdims=True)
    statistic, freedom = ((shown - expected) ** 2 / expected).sum(), len(shown) * (ads - 1)
    spread = 2 / (9 * freedom)
    z = ((statistic / freedom) ** (1 / 3) - 1 + spread) / spread**0.5
    return bool(z > _UNEVEN_Z and statistic - freedom > _TOLERATED_SKEW**2 * len(ad))
