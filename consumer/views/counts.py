"""A campaign's counts by ad, and the allocator that follows from them."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from consumer.caching import cached_property
from consumer.campaigns import Goal, Prior
from consumer.ledger.rows import Integers
from consumer.policies import Allocator
from consumer.policies.beta import Shapes
from consumer.policies.fading import faded_priors
from consumer.policies.holds import Hold
from consumer.policies.order_sizes import mean_orders
from consumer.policies.worth import Earnings
from consumer.records import Record
from consumer.views.ad_index import AdIndex
from consumer.views.earnings import Clicks, SalesFit, can_sell, pursued, sales_fitted
from consumer.views.fits import Fit, fitted
from consumer.views.segments import Segments
from consumer.views.sums import Lens, Sums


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
        self.is_provisional = False
        """Whether its sums and its fit were made under another record."""
        self.holds = {ad: hold for ad, hold in (holds or {}).items() if ad not in record.merges}
        held = set(self.holds)
        unchanged = last and last.record is record and (last.names, last.held) == (sums.names, held)
        self.index = last if last and unchanged else AdIndex(record, sums.names, held, last)
        self._now_s = now_s
        self.latest_fit = last_fit
        """Its own once that is worked out, and until then the one to start from."""
        self.impressions, self.clicks = map(self._by_ad, sums.counts)
        self.index = self.index.at(now_s, self.impressions, self.clicks)

    @property
    def conversions(self) -> Integers:
        return self._order_totals[0]

    @property
    def value(self) -> Integers:
        """In `orders.UNITS`."""
        return self._order_totals[1]

    @property
    def sales(self) -> tuple[Integers, Integers] | None:
        """Both of those. None if conversions are off, and the campaign has none from before."""
        return self._order_totals if can_sell(self.sums) else None

    @property
    def selling(self) -> "Counts":
        """Without the time before conversions were on. It serves for totals only."""
        return self._selling or self

    @property
    def goal_since_s(self) -> int:
        """Earlier impressions could not earn all of the goal. 0 if there are none."""
        by_prices = self.goal == "value" and not self.sums.orders.value.any()
        return 0 if self.goal == "clicks" or by_prices else self.sums.selling_since_s

    @property
    def paid_for_clicks(self) -> float:
        """What clicks add to the goal `value`, at today's prices."""
        return float(self.clicks @ self.index.prices) if self.goal == "value" else 0.0

    @property
    def ads_with_flukes(self) -> list[str]:
        """Those with a huge order that their worth leaves out."""
        if self.goal != "value" or not self._sales:
            return []
        sales = self._sales.sales
        flukes = mean_orders(sales.sized, sales.value, np.ones(1)).flukes
        return [self.index.ads[row] for row in np.flatnonzero(flukes)]

    @cached_property
    def _order_totals(self) -> tuple[Integers, Integers]:
        orders = self.sums.orders
        return orders.totals(self.index.rows[orders.tally], len(self.index.ads))

    @cached_property
    def allocator(self) -> Allocator:
        holds = {self.index.row_of[ad]: hold for ad, hold in self.holds.items()}
        priors = self._prior_shapes() if self.index.priors else None
        timing = self._fit_in_use.timing if self._fit_in_use else None
        rules, earnings = self.record.campaign.rules, None
        if rules.goal != "clicks":
            earnings = Earnings(self.goal, self.index.prices, self._sales and self._sales.sales)
        return Allocator(rules, *self.evidence(), priors, holds, timing, earnings)

    @cached_property
    def goal(self) -> Goal:
        """What the ads are ranked by: the campaign's goal, unless that has no evidence."""
        return pursued(self.index, self.sums)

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
        if self.sums.past is None:
            return None
        fit = self.latest_fit and self.latest_fit.carried_to(self.index, self.sums)
        if not (fit and fit.serves(self.sums, self._now_s)):
            fit = fitted(self.index, self.sums, self.sums.past, self._now_s, fit)
        self.latest_fit = fit
        return fit

    @property
    def needed_fit(self) -> Fit | None:
        """The fit if the allocator uses it. Once that is built, this costs nothing."""
        return self._fit_in_use if self.goal == "clicks" else self.fit

    def edited(self, record: Record, now_s: float, holds: Mapping[str, Hold]) -> "Counts":
        """Return the same counts under another record, without fitting anything again."""
        other = Counts(record, self.sums, now_s, self.index, holds)
        fit = self.needed_fit
        other.fit, other.is_provisional = fit and fit.for_ads(other.index), True
        return other

    def segments(self, last: Segments | None = None) -> Segments:
        """Fit the features' model, for a campaign that has features and ads."""
        known = self.allocator.given_priors, self.allocator.timing
        sold = self._sales.by_tally if self._sales else None
        return Segments(
            self.index, self.evidence_by_tally(), last, *known, self.allocator.per_click, sold
        )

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
        """Whether it may allocate traffic otherwise than the other."""
        return not (
            self.record is other.record
            and self.index.availability is other.index.availability
            and not self.record.campaign.rules.half_life
            and not other.is_provisional
            and self.has_holds(other.holds)
            and self.sums.same_counts(other.sums)
            and self._fit_in_use is other._fit_in_use
            and self.goal == other.goal
            and self._sales is other._sales
        )

    def has_holds(self, holds: Mapping[str, Hold]) -> bool:
        """Whether these would limit the same ads to the same shares."""
        shares = {ad: hold.share for ad, hold in holds.items() if ad not in self.record.merges}
        return shares == {ad: hold.share for ad, hold in self.holds.items()}

    def by_ad(self) -> dict[str, tuple[int, int]]:
        pairs = zip(map(int, self.impressions), map(int, self.clicks), strict=True)
        return dict(zip(self.index.ads, pairs, strict=True))

    @cached_property
    def _selling(self) -> "Counts | None":
        if self.sums.selling is None:
            return None
        other = Counts(self.record, self.sums.selling, self._now_s, self.index, self.holds)
        other.goal = self.goal
        return other

    @property
    def _fit_in_use(self) -> Fit | None:
        return self.fit if self.record.campaign.rules.policy == "adaptive" else None

    @cached_property
    def _sales(self) -> SalesFit | None:
        """Just after an edit, the fit may be for another goal. Time is then left out."""
        if self.goal == "clicks":
            return None
        if self.fit and self.fit.sales and self.fit.sales.goal == self.goal:
            return self.fit.sales
        undated = Clicks.undated(self.index, self.sums)
        return sales_fitted(self.index, self.sums, undated, self._now_s)

    def _prior_shapes(self) -> Shapes:
        ages_s = self._now_s - self.index.priors_since_s
        return faded_priors(self.index.prior_shapes, ages_s, self.record.campaign.rules)

    def _by_ad(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.bincount(self.index.rows, values, len(self.index.ads)).astype(float, copy=False)
