"""Which ad each of a campaign's tallies counts for."""

import copy
import math
import time
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from consumer.caching import cached_property
from consumer.ledger.names import ad_and_group
from consumer.policies.allocator import shapes_of
from consumer.policies.beta import Shapes
from consumer.policies.lottery import Keys
from consumer.policies.race import keys_of
from consumer.records import Record
from consumer.views.availability import Availability
from consumer.views.numbering import Numbering


class AdIndex:
    """It outlives the numbers, which change far more often.

    `ads` holds the listed ads in their order, and then the unlisted ones that have tallies or are
    `held`. A merged name has no row of its own.

    `states` has each ad's `Status`, or `unlisted`. The `active` ads are those that are served now,
    and the other listed ones are `withdrawn`. Only an index that `at` returned heeds maximums.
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
        same = last and last.record is record
        self._go_by(last.availability if last and same else Availability(campaign, time.time()))
        self.priors = {name: ad.prior for name, ad in campaign.ads.items() if ad.prior}
        kept = last and _keeps_numbers(last, record, names)
        self.numbering: Numbering = (
            last.numbering if last and kept else Numbering(campaign.rules.features)
        )

    def rows_of(self, ads: list[str]) -> NDArray[np.intp]:
        """-1 for an ad that it does not have."""
        return np.fromiter(map(self.row_of.get, ads, repeat(-1)), np.intp, len(ads))

    def at(
        self, now_s: float, impressions: NDArray[np.float64], clicks: NDArray[np.float64]
    ) -> "AdIndex":
        """Return the index for this time and these totals by row: itself, if no status changes."""
        if (availability := self.availability.at(now_s, impressions, clicks)) is self.availability:
            return self
        other = copy.copy(self)
        other._go_by(availability)
        return other

    def _go_by(self, availability: Availability) -> None:
        self.availability, statuses = availability, availability.statuses
        self.states: list[str] = [*statuses, *["unlisted"] * (len(self.ads) - len(statuses))]
        self.active = np.flatnonzero([status == "active" for status in statuses])
        self.active_ads = [self.ads[row] for row in self.active.tolist()]
        self.withdrawn = self.campaign.ads.keys() - self.active_ads
        for cached in ("active_places", "active_keys"):
            vars(self).pop(cached, None)

    @cached_property
    def prices(self) -> NDArray[np.float64]:
        """By row. An unlisted ad has none."""
        listed = [ad.price for ad in self.campaign.ads.values()]
        return np.append(listed, np.zeros(len(self.ads) - len(listed)))

    @cached_property
    def prior_shapes(self) -> Shapes:
        return shapes_of(list(map(self.priors.get, self.ads)))

    @cached_property
    def priors_since_s(self) -> NDArray[np.float64]:
        """By row. A prior with no date never ages."""
        return np.array([self.record.priors_since_s.get(ad, math.inf) for ad in self.ads], float)

    @cached_property
    def active_keys(self) -> Keys:
        return keys_of(self.active_ads)

    @cached_property
    def active_places(self) -> dict[str, int]:
        """Each active ad's place among the active ones, by its name and those merged into it."""
        places = {ad: place for place, ad in enumerate(self.active_ads)}
        return places | {
            ad: places[into] for ad, into in self.record.merges.items() if into in places
        }


def _keeps_numbers(last: AdIndex, record: Record, names: list[bytes]) -> bool:
    """Not once tallies have gone, as after a reset, since their values would stay for ever."""
    return (
        last.numbering.features == record.campaign.rules.features
        and last.record.reset_ms == record.reset_ms
        and len(last.numbering.by_name) <= 2 * len(names)
    )


def _ads_of(names: list[bytes], last: AdIndex | None) -> list[str]:
    """A campaign with features has many names, and often one more, so only new ones are read."""
    if last is None:
        return [ad_and_group(name)[0] for name in names]
    if names[: len(last.names)] == last.names:
        return last.counted + _ads_of(names[len(last.names) :], None)
    known = dict(zip(last.names, last.counted, strict=True))
    return [known.get(name) or ad_and_group(name)[0] for name in names]
