"""How a campaign's ads stand: what `adlever stats` prints."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from consumer.campaigns import Prior
from consumer.policies import Estimate, FloatArray
from consumer.policies.holds import SILENT_SHARE, Hold
from consumer.policies.worth import Worth
from consumer.times import format_s
from consumer.views.beliefs import beliefs_of
from consumer.views.counts import Counts
from consumer.views.sold import Sold


class Standing(Sold):
    ad: str
    state: str
    impressions: int
    clicks: int
    rate: float | None
    low: float
    high: float
    """`low` and `high` bound the posterior's central 95%, with its prior and any half-life."""
    chance_of_best: float | None
    """By the goal."""
    share: float | None
    """The chance of being selected now. Only active ads have these two."""
    held: Hold | None
    """Why its share is limited, if it is."""
    prior: Prior | None
    """Its own, as far as a half-life has left it."""
    pending: float | None
    """The share of its clicks that has yet to come, going by the campaign's delays."""
    changed: str | None
    """When its rate was seen to change."""
    worth: Estimate | None
    """What it is believed to earn for each impression, where it is not ranked by clicks."""


def standings(counts: Counts, share: FloatArray | None = None) -> Iterator[Standing]:
    """`share` is `traffic_shares`, where it is known."""
    index = counts.index
    if not index.ads:
        return
    (beliefs,), holds = beliefs_of([counts], [share]), _in_force(counts)
    worths, active = _estimates(beliefs.worth), index.active
    chances, shares = (
        dict(zip(active.tolist(), each[active].tolist(), strict=True))
        for each in (beliefs.chance_of_best, beliefs.share)
    )
    raw = (column.astype(np.int64).tolist() for column in (counts.impressions, counts.clicks))
    bounds = beliefs.low.tolist(), beliefs.high.tolist()
    rows = zip(index.ads, index.states, *raw, *bounds, *_times(counts), strict=True)
    for row, (ad, state, impressions, clicks, low, high, pending, changed) in enumerate(rows):
        rate = clicks / impressions if impressions else None
        now = chances.get(row), shares.get(row), holds.get(ad), counts.priors.get(ad)
        yield Standing(
            ad, state, impressions, clicks, rate, low, high, *now, pending, changed, worths[row]
        )


def _estimates(worth: Worth) -> Sequence[Estimate | None]:
    if worth.goal == "clicks":
        return [None] * len(worth.alpha)
    return list(map(Estimate, *(each.tolist() for each in (worth.mean, *worth.interval()))))


def _times(counts: Counts) -> tuple[list[float | None], list[str | None]]:
    if not (fit := counts.fit):
        return [None] * len(counts.index.ads), [None] * len(counts.index.ads)
    pairs = zip(fit.pending.round(4).tolist(), counts.impressions.tolist(), strict=True)
    return (
        [pending if impressions else None for pending, impressions in pairs],
        [None if math.isnan(at_s) else format_s(int(at_s)) for at_s in fit.changed_s.tolist()],
    )


def _in_force(counts: Counts) -> dict[str, Hold]:
    """Leave out the holds that limit no ad's share."""
    index = counts.index
    holds = {ad: hold for ad, hold in counts.holds.items() if ad not in index.withdrawn}
    if all(ad in holds and holds[ad].reason != "silent" for ad in index.active_ads):
        holds = {ad: holds[ad] for ad in holds.keys() - index.active_ads}
    silent = np.isin(
        index.active, [index.row_of[ad] for ad in holds if holds[ad].reason == "silent"]
    )
    if silent.any() and np.isclose(
        counts.allocator.among(index.active)[silent].sum(), SILENT_SHARE
    ):
        return holds
    return {ad: hold for ad, hold in holds.items() if hold.reason != "silent"}
