"""Keeps each campaign's beliefs between scrapes, as fitting one by time takes milliseconds."""

import math
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from consumer.policies import FloatArray
from consumer.views.beliefs import Beliefs, beliefs_of
from consumer.views.counts import Counts

MOST_AGE_S, _MOST_HALF_LIVES = 300.0, 0.05
_FITS_A_SCRAPE = 10
"""At least. A store with no more such campaigns than this has nothing put off."""
_NEWS_DEVIATIONS, _PRIOR_CLICKS = 0.25, 16
"""An ad's new clicks are news past this many standard deviations of its clicks, and past one."""


class _Kept(NamedTuple):
    counts: Counts
    beliefs: Beliefs
    at_s: float
    most_gains: FloatArray | None
    """The impressions and the clicks that each ad may gain. None if it may not be put off."""


class KeptBeliefs:
    """Campaigns that are fitted by time take turns. Others are worked out when they change."""

    def __init__(self) -> None:
        self._kept: dict[str, _Kept] = {}
        self._turn: set[str] = set()
        self._names: set[str] = set()
        self._scraped_s = time.monotonic()

    @property
    def age_s(self) -> float:
        """Of the oldest beliefs that the last scrape put off."""
        return max((self._scraped_s - own.at_s for own in self._kept.values()), default=0)

    def __getitem__(self, campaign: str) -> Beliefs:
        return self._kept[campaign].beliefs

    def next_turn(self, names: set[str]) -> set[str]:
        """Start a scrape, and return the campaigns whose turn it is.

        They are the new ones, and enough of the oldest that all get a turn in `MOST_AGE_S`.
        """
        waiting = [name for name, own in self._kept.items() if own.most_gains is not None]
        waiting.sort(key=lambda name: self._kept[name].at_s)
        last_s, self._scraped_s = self._scraped_s, time.monotonic()
        count = math.ceil(len(waiting) * (self._scraped_s - last_s) / MOST_AGE_S)
        self._turn = set(waiting[: max(count, _FITS_A_SCRAPE)]) | (names - self._names)
        self._names = names
        return self._turn

    def due(self, campaigns: Mapping[str, Counts]) -> list[str]:
        """Those that cannot be put off."""
        kept = self._kept
        return [
            name
            for name, counts in campaigns.items()
            if name in self._turn or name not in kept or not _can_wait(kept[name], counts)
        ]

    def update(
        self,
        campaigns: Mapping[str, Counts],
        due: list[str],
        shares_of: Callable[[str], FloatArray | None],
    ) -> None:
        """Those that are `due` were read with their past. Absent campaigns are forgotten."""
        kept = {name: own for name, own in self._kept.items() if name in campaigns}
        changed = [
            name for name in due if name not in kept or _differs(kept[name], campaigns[name])
        ]
        found = beliefs_of([campaigns[name] for name in changed], [*map(shares_of, changed)])
        for name, beliefs in zip(changed, found, strict=True):
            kept[name] = _Kept(campaigns[name], beliefs, 0, _most_gains(campaigns[name]))
        self._kept = kept | {name: kept[name]._replace(at_s=self._scraped_s) for name in due}


def _differs(kept: _Kept, counts: Counts) -> bool:
    """With features, the shares also follow the mix of visitors."""
    return bool(counts.record.campaign.rules.features) or counts.differs_from(kept.counts)


def _most_gains(counts: Counts) -> FloatArray | None:
    """Impressions count by the clicks that they should earn, so a rate that collapses is news."""
    rules = counts.record.campaign.rules
    if rules.features or not rules.weighs_time:
        return None
    alpha, beta = counts.allocator.alpha, counts.allocator.beta
    clicks = _NEWS_DEVIATIONS * np.sqrt(alpha + _PRIOR_CLICKS)
    return np.array([clicks * (alpha + beta) / alpha, clicks])


def _can_wait(kept: _Kept, counts: Counts) -> bool:
    last = kept.counts
    if kept.most_gains is None or counts.index is not last.index:
        return False
    gains = np.array([counts.impressions - last.impressions, counts.clicks - last.clicks])
    half_life_s = counts.record.campaign.rules.half_life_ms / 1000 or math.inf
    return (
        time.monotonic() < kept.at_s + min(MOST_AGE_S, half_life_s * _MOST_HALF_LIVES)
        and bool(((gains >= 0) & (gains <= kept.most_gains)).all())
        and counts.has_holds(last.holds)
        and counts.goal == last.goal
        and (counts.goal == "clicks" or counts.sums.orders.equals(last.sums.orders))
    )
