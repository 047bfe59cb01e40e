"""A campaign's counts by ad, and the odds that follow from them."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from consumer.campaigns import Prior
from consumer.ledger.names import ad_and_group
from consumer.policies import Odds
from consumer.policies.beta import Shapes
from consumer.policies.fading import faded_priors
from consumer.policies.holds import Hold
from consumer.policies.odds import shapes_of
from consumer.records import Record
from consumer.views.fits import Fit, fitted
from consumer.views.sums import Lens, Sums


class AdIndex:
    """Which ad each tally counts for. It outlives the numbers, which change far more often.

    `ads` holds the listed ads in their order, and then the unlisted ones that have tallies or are
    `held`. A merged name has no row of its own.
    """

    def __init__(
        self, record: Record, names: list[bytes], held: set[str], last: "AdIndex | None" = None
    ) -> None:
        campaign, merges = record.campaign, record.merges
        self.record = record
        self.campaign = campaign
        self.names = names
        self.held = held
        counted = self.counted = _ads_of(names, last)
        """Each tally's ad, as its name has it."""
        others = {merges.get(ad, ad) for ad in held.union(counted)} - campaign.ads.keys()
        self.ads = [*campaign.ads, *sorted(others)]
        self.row_of = {ad: row for row, ad in enumerate(self.ads)}
        self.row_of |= {ad: self.row_of[into] for ad, into in merges.items() if into in self.row_of}
        self.rows = np.fromiter(map(self.row_of.__getitem__, counted), np.intp, len(counted))
        """By tally."""
        listed = campaign.ads.values()
        self.states: list[str] = [*(ad.state for ad in listed), *["unlisted"] * len(others)]
        self.active = np.flatnonzero([ad.state == "active" for ad in listed])
        self.active_ads = [name for name, ad in campaign.ads.items() if ad.state == "active"]
        self.withdrawn = campaign.ads.keys() - self.active_ads
        self.priors = {name: ad.prior for name, ad in campaign.ads.items() if ad.prior}

    @cached_property
    def prior_shapes(self) -> Shapes:
        return shapes_of(list(map(self.priors.get, self.ads)))

    @cached_property
    def priors_since_s(self) -> NDArray[np.float64]:
        """By row. A prior with no date never ages."""
        return np.array([self.record.priors_since_s.get(ad, math.inf) for ad in self.ads], float)

    @cached_property
    def active_places(self) -> dict[str, int]:
        """Each active ad's place among the active ones, by its name and those merged into it."""
        places = {ad: place for place, ad in enumerate(self.active_ads)}
        return places | {
            ad: places[into] for ad, into in self.record.merges.items() if into in places
        }


def _ads_of(names: list[bytes], last: AdIndex | None) -> list[str]:
    """A campaign with features has many names, and often one more, so only new ones are read."""
    if last is None:
        return [ad_and_group(name)[0] for name in names]
    if names[: len(last.names)] == last.names:
        return last.counted + _ads_of(names[len(last.names) :], None)
    known = dict(zip(last.names, last.counted, strict=True))
    return [known.get(name) or ad_and_group(name)[0] for name in names]


class Counts:
    """`impressions` and `clicks` are totals after repairs, in the order of `index.ads`."""

    def __init__(
        self,
        record: Record,
        sums: Sums,
        now_s: float,
        last: AdIndex | None = None,
        holds: Mapping[str, Hold] | None = None,
        last_fit: Fit | None = None,
    ) -> None:
        self.record = record
        self.sums = sums
        self.holds = {ad: hold for ad, hold in (holds or {}).items() if ad not in record.merges}
        held = set(self.holds)
        unchanged = last and last.record is record and (last.names, last.held) == (sums.names, held)
        self.index = last if last and unchanged else AdIndex(record, sums.names, held, last)
        self._now_s = now_s
        self._last_fit = last_fit if unchanged else None
        self.impressions, self.clicks = map(self._by_ad, sums.counts)

    @cached_property
    def odds(self) -> Odds:
        holds = {self.index.row_of[ad]: hold for ad, hold in self.holds.items()}
        priors = self._prior_shapes() if self.index.priors else None
        timing = self._fit_in_use.timing if self._fit_in_use else None
        return Odds(self.record.campaign.rules, *self.evidence(), priors, holds, timing)

    @cached_property
    def priors(self) -> dict[str, Prior]:
        """The ads' own priors. A half-life fades each towards the campaign's."""
        if not (self.index.priors and self.record.campaign.rules.half_life):
            return self.index.priors
        rows = zip(self.index.ads, *(each.tolist() for each in self._prior_shapes()), strict=True)
        return {ad: Prior(alpha, beta) for ad, alpha, beta in rows if not math.isnan(alpha)}

    @cached_property
    def fit(self) -> Fit | None:
        """What time has done to the counts. None where their past was not read."""
        last, self._last_fit = self._last_fit, None
        if self.sums.past is None:
            return None
        if last and last.serves(self.sums, self._now_s):
            return last
        ads = self.index.rows, len(self.index.ads)
        return fitted(self.record, self.sums, self.sums.past, *ads, self._now_s)

    def evidence(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The impressions and clicks that the policy sees, after any half-life and time model."""
        if not (self.record.campaign.rules.half_life or self._fit_in_use):
            return self.impressions, self.clicks
        impressions, clicks = map(self._by_ad, self.evidence_by_tally())
        return impressions, np.minimum(clicks, impressions)

    def evidence_by_tally(self) -> NDArray[np.float64]:
        """The same, as a line of impressions and a line of clicks, in the order of `sums.names`."""
        if fit := self._fit_in_use:
            return fit.brought_up_to(self.sums, self._now_s)
        return Lens.of(self.record, lift=False).faded(self.sums, self._now_s)

    def differs_from(self, other: "Counts") -> bool:
        """Whether its odds may not be the other's."""
        limits, other_limits = ({ad: h.share for ad, h in c.holds.items()} for c in (self, other))
        return not (
            self.record is other.record
            and not self.record.campaign.rules.half_life
            and limits == other_limits
            and self.sums.same_counts(other.sums)
            and self._fit_in_use is other._fit_in_use
        )

    def by_ad(self) -> dict[str, tuple[int, int]]:
        pairs = zip(map(int, self.impressions), map(int, self.clicks), strict=True)
        return dict(zip(self.index.ads, pairs, strict=True))

    @property
    def _fit_in_use(self) -> Fit | None:
        return self.fit if self.record.campaign.rules.policy == "adaptive" else None

    def _prior_shapes(self) -> Shapes:
        ages_s = self._now_s - self.index.priors_since_s
        return faded_priors(self.index.prior_shapes, ages_s, self.record.campaign.rules)

    def _by_ad(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.bincount(self.index.rows, values, len(self.index.ads)).astype(float, copy=False)
