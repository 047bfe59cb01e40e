"""What the ledger's own hours and days show, as a check on the policy's time model.

That model merges old days into long periods, in which a change can be hidden. It also takes a few
days to learn the daily cycle, until when an ad that was shown at noon seems the better.
"""

from typing import NamedTuple

import numpy as np

from consumer.policies import FloatArray
from consumer.policies.changes import score
from consumer.policies.contest import Indices
from consumer.policies.levels import onwards
from consumer.policies.timeline import DELAY_BUCKETS, Timeline, weigh
from consumer.report.series import HOUR_S, Series

# Squared z-scores. Every ad and period is tried for an upset, so it takes more, unless the leader
# is known to have changed.
_CONFIRMED, _UPSET = 6, 14
# Two ads may have had different hours of a day. That moves the log of their ratio by about this.
_HIDDEN = 0.2
_ADS_SEARCHED, _PERIODS_SEARCHED = 50, 750


class Upset(NamedTuple):
    """An ad that has done clearly better than the leader, in the periods since a time."""

    ad: int
    since_s: int


class SideBySide:
    """Compares the leader with each rival within each period, as in a Mantel-Haenszel test.

    By ad, `since_s` is when its evidence starts, or NaN, and `audience_factors` are of `Beliefs`.
    """

    def __init__(
        self,
        series: Series,
        leader: int,
        rivals: Indices,
        since_s: FloatArray,
        audience_factors: FloatArray,
    ) -> None:
        self._rivals, self._starts_s = rivals, series.starts_s
        self._clear = _UPSET if np.isnan(since_s[leader]) else _CONFIRMED
        shown, lumps = series.impressions / audience_factors[:, None], series.earnings / series.lump
        counts = ~(series.starts_s < np.fmax(since_s[rivals], since_s[leader])[:, None])
        shares = shown[rivals] / np.maximum(shown[rivals] + shown[leader], 1e-9)
        due = (lumps[rivals] + lumps[leader]) * shares
        variance = due * (1 - shares)
        weights = counts / (1 + _HIDDEN**2 * variance * (series.ends_s - series.starts_s > HOUR_S))
        excess = onwards(weights * (lumps[rivals] - due))
        self._scores = np.sign(excess) * score(excess, onwards(weights * variance))
        """By [rival, period], over the time from that period on. Positive favours the rival."""

    @property
    def confirms_leader(self) -> bool:
        return bool(self._scores.size and (self._scores[:, 0] <= -_CONFIRMED).all())

    @property
    def upset(self) -> Upset | None:
        """Going back from the present, the first clear result against each rival counts."""
        if not self._scores.size:
            return None
        periods = (
            len(self._starts_s) - 1 - (abs(self._scores) > self._clear)[:, ::-1].argmax(axis=1)
        )
        scores = self._scores[np.arange(len(periods)), periods]
        if scores[best := scores.argmax()] <= self._clear:
            return None
        return Upset(int(self._rivals[best]), int(self._starts_s[periods[best]]))


def changes_s(series: Series) -> FloatArray:
    """When each of the most shown ads last changed its rate, and otherwise NaN."""
    found = np.full(len(series.earnings), np.nan)
    if series.earnings.any():
        ads, latest = series.impressions.sum(axis=1).argsort()[-_ADS_SEARCHED:], -_PERIODS_SEARCHED
        counts = series.impressions[ads, latest:], series.earnings[ads, latest:] / series.lump
        at_once, now_s = np.zeros(DELAY_BUCKETS), float(series.ends_s[-1])
        found[ads] = weigh(Timeline(series.starts_s[latest:], *counts, at_once, 0, now_s)).changed_s
    return found
