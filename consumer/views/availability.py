"""Which of a campaign's ads are served just now, by their states, schedules and maximums."""

import math
from bisect import bisect_right

import numpy as np
from numpy.typing import NDArray

from consumer.campaigns import Campaign

_Totals = NDArray[np.float64]
"""By row, with the listed ads first."""


class _Maximums:
    def __init__(self, campaign: Campaign) -> None:
        limited = [
            (row, n, ad) for row, (n, ad) in enumerate(campaign.ads.items()) if ad.has_maximum
        ]
        self._names = [name for _, name, _ in limited]
        self._rows = np.array([row for row, _, _ in limited], np.intp)
        self._impressions = np.array([ad.max_impressions or math.inf for *_, ad in limited])
        self._clicks = np.array([ad.max_clicks or math.inf for *_, ad in limited])

    def reached(self, impressions: _Totals, clicks: _Totals) -> tuple[str, ...]:
        if not self._names:
            return ()
        over = (impressions[self._rows] >= self._impressions) | (clicks[self._rows] >= self._clicks)
        return tuple(map(self._names.__getitem__, np.flatnonzero(over).tolist()))


class Availability:
    """It holds until `until_s`, while the same ads are `exhausted`, that is, at a maximum."""

    def __init__(
        self,
        campaign: Campaign,
        now_s: float,
        exhausted: tuple[str, ...] = (),
        maximums: _Maximums | None = None,
    ) -> None:
        self.exhausted = exhausted
        self._campaign, self._maximums = campaign, maximums or _Maximums(campaign)
        spent = set(exhausted)
        self.statuses = [ad.status(now_s, name in spent) for name, ad in campaign.ads.items()]
        self.kinds = set(self.statuses)
        times_s = [-math.inf, *campaign.change_times_s(), math.inf]
        place = bisect_right(times_s, now_s)
        self._since_s, self.until_s = times_s[place - 1], times_s[place]

    def at(self, now_s: float, impressions: _Totals, clicks: _Totals) -> "Availability":
        """Return itself if it still holds."""
        exhausted = self._maximums.reached(impressions, clicks)
        if self._since_s <= now_s < self.until_s and exhausted == self.exhausted:
            return self
        return Availability(self._campaign, now_s, exhausted, self._maximums)
