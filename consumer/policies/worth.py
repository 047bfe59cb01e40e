"""What a click on each ad is worth, under a goal other than clicks.

    worth of an impression = click rate * (price + orders for each click * mean order)

The policy judges the click rate as ever. The other factors are judged here, each with a prior that
is fitted to the campaign's ads. Their product becomes a Beta again, on a scale that all ads share.
Ads lie along the last axis. The constants were fitted on simulated worlds: see docs/goals.md.
"""

import copy
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from consumer.campaigns import Goal
from consumer.policies.beta import FloatArray, Shapes, interval, total
from consumer.policies.order_rates import GUESSED_RATE, pooled_rate, prior_of_trials, trials_a_click
from consumer.policies.order_sizes import Sizes, mean_orders
from consumer.policies.sales import Sales

# A tried ad's draws have this share of the variance of its orders' worth.
_VARIANCE = 0.1
# Its exploration bonus grows with its standard deviation and its variance, by these factors.
# Exploring pays over the traffic ahead: as much again as so far, and this many clicks.
_BONUS, _BONUS_SQUARED, _CLICKS_AHEAD = 0.17, 0.4, 50_000
# Past this many orders a rare mistake costs more than many retrials, so the doubt counts for more.
_LONG_CAMPAIGN_ORDERS, _STAKES = 500, 0.1
# A pending click takes away this much of the doubt that it will in the end.
_SETTLED = 0.6
# An ad with few clicks may sell far better than any prior allows. Until they should have brought
# about `_TRIAL_ORDERS`, it is lifted by the orders ahead for each ad, times `_TRIAL`.
_TRIAL, _TRIAL_ORDERS, _TRIAL_OFFSET, _MOST_LIFTED = 0.15, 1.0, 0.2, 30.0
# At first that is by this much at most, so that clicks count. It grows with the orders so far.
_FIRST_LIFT = 1.0
# An ad with a fluke is lifted too, until it should have had this many orders for each.
_RETRIAL_ORDERS = 8
# An ad is half tried at this many clicks.
_TRIED_CLICKS = 0.25

# The largest mean on the shared scale, the least, and the largest shape that integrates well.
_TOP, _BOTTOM, _LARGEST_SHAPE = 0.01, 1e-9, 1e11
_WIDEST = 20.0
# A click that is worth nothing counts as this part of the dearest, so that clicks break ties.
_WORTHLESS = 1e-4


class Earnings(NamedTuple):
    """What is known beyond clicks."""

    goal: Goal
    """The campaign's, or what stands in for it while it has no evidence."""
    prices: FloatArray
    sales: Sales | None
    """None where no conversion can come."""

    def of_run(self, run: int) -> "Earnings":
        """For runs that have the same prices."""
        return self._replace(sales=self.sales and Sales._make(each[run] for each in self.sales))

    def with_ad_never_seen(self) -> "Earnings":
        sales = self.sales and self.sales.with_ad_never_seen()
        return Earnings(self.goal, np.append(self.prices, 0), sales)


class Worth(NamedTuple):
    """What is believed of each ad's earnings for each impression: `unit` times a Beta."""

    goal: Goal
    """What the earnings are in."""
    alpha: FloatArray
    beta: FloatArray
    """These leave out the doubt that all ads share, so they are for comparing ads."""
    unit: float = 1.0
    whole: Shapes | None = None
    """With that doubt, where there is any."""

    @property
    def mean(self) -> FloatArray:
        return self.unit * self.alpha / (self.alpha + self.beta)

    def interval(self) -> tuple[FloatArray, FloatArray]:
        low, high = interval(*self.whole or (self.alpha, self.beta))
        return self.unit * low, self.unit * high


class _Factor(NamedTuple):
    mean: FloatArray
    doubt: FloatArray
    """The variance over the square of the mean."""

    @classmethod
    def of(cls, shapes: Shapes) -> "_Factor":
        alpha, beta = shapes
        return cls(alpha / (alpha + beta), beta / (alpha * (alpha + beta + 1)))

    def times(self, other: "_Factor") -> "_Factor":
        return _Factor(self.mean * other.mean, self.doubt + other.doubt + self.doubt * other.doubt)

    def plus(self, known: FloatArray) -> "_Factor":
        mean = self.mean + known
        floor = _WORTHLESS * mean.max(axis=-1, keepdims=True)
        mean = np.maximum(mean, np.where(floor > 0, floor, 1))
        return _Factor(mean, self.doubt * (self.mean / mean) ** 2)

    @property
    def unit(self) -> FloatArray:
        unit: FloatArray = self.mean.max(axis=-1, keepdims=True) / _TOP
        return unit

    def shapes(self) -> Shapes:
        """Return the Betas that have these moments in `unit`."""
        mean = np.maximum(self.mean / self.unit, _BOTTOM)
        weight = (1 - mean) / (mean * np.clip(self.doubt, 1 / _LARGEST_SHAPE, _WIDEST)) - 1
        weight = np.minimum(weight, _LARGEST_SHAPE)
        return mean * weight, (1 - mean) * weight


class PerClick:
    """Turns Betas of click rates into Betas of worth. They may have more axes, such as contexts.

    `awaited` are the impressions whose clicks are still to come.
    """

    def __init__(
        self, earnings: Earnings, click_rates: FloatArray, awaited: FloatArray | float
    ) -> None:
        self.goal, prices, self._sales = earnings
        self._prices = prices * (self.goal == "value")
        zeros = np.zeros(click_rates.shape)
        self._rate, self._sizes = (
            _Factor(zeros, zeros),
            Sizes(zeros + 1, zeros, zeros, zeros, zeros),
        )
        self._shared_doubt = self._lift = self._bonus = self._variance = zeros
        self.suspects = zeros > 0
        """The ads whose lead may rest on a fluke, or on what only other ads can check."""
        if (sales := self._sales) is None:
            return
        # Until they show otherwise, the orders of an ad with no price are worth the usual price.
        usual = total(self._prices) / np.maximum(total(self._prices > 0), 1)
        if self.goal == "value":
            guess = np.where(usual > 0, usual / GUESSED_RATE, 1)
            self._sizes = mean_orders(sales.sized, sales.value, guess)
        least = usual * (self._prices == 0) / self._sizes.mean
        self.trials = trials_a_click(sales)
        self.prior = prior_of_trials(sales, click_rates, least)
        alpha, beta = self.prior[0] + sales.orders, self.prior[1] + sales.due * self.trials
        self._rate = _Factor(alpha / beta * self.trials, 1 / alpha)
        borrowed = self.prior[1] / beta
        self._shared_doubt = self._sizes.shared_doubt + borrowed**2 / (
            total((1 - borrowed) * self.prior[0]) + 0.5
        )
        self._explore(sales, sales.pending + awaited * click_rates)
        self.suspects |= self._may_be_overtaken(sales.doubted, click_rates)

    def with_rates(self, shapes: Shapes) -> Self:
        """Return the same with other Betas of orders for each trial, such as some contexts'."""
        other, (mean, doubt) = copy.copy(self), _Factor.of(shapes)
        other._rate = _Factor(mean * self.trials, doubt)
        return other

    def believed(self, clicks: Shapes) -> Worth:
        """For one campaign, whose last ad is the one never seen, and is left out."""
        own = self._compared(clicks)
        whole = self._worth(
            clicks, self._sold._replace(doubt=self._sold.doubt + self._shared_doubt)
        )
        (alpha, beta), (wide_alpha, wide_beta) = own.shapes(), whole.shapes()
        wide = wide_alpha[:-1], wide_beta[:-1]
        return Worth(self.goal, alpha[:-1], beta[:-1], own.unit.item(), wide)

    def contrasts(self, clicks: Shapes) -> Shapes:
        """What the chances of being best come from."""
        return self._compared(clicks).shapes()

    def on_trial(self, clicks: Shapes) -> Shapes:
        """What `thompson` draws from: the same, with the ads that are on trial lifted."""
        return self._compared(clicks, self._lift).shapes()

    def sharpened(self, clicks: Shapes) -> Shapes:
        """What `adaptive` draws from, given what it would for clicks."""
        mean, doubt = self._sold
        return self._worth(
            clicks, _Factor(mean * self._bonus * self._lift, doubt * self._variance)
        ).shapes()

    def upper_bounds(self, log_rounds: FloatArray) -> FloatArray:
        """What `ucb` multiplies its bounds on click rates by."""
        mean, doubt = self._sold
        return (
            _Factor(mean * (1 + np.sqrt(1.5 * log_rounds * doubt)), doubt).plus(self._prices).mean
        )

    @property
    def mean(self) -> FloatArray:
        """What a click is believed to earn."""
        return self._sold.plus(self._prices).mean

    @property
    def _sold(self) -> _Factor:
        """What a click's orders are worth."""
        return self._rate.times(_Factor(self._sizes.mean, self._sizes.doubt))

    def _worth(self, clicks: Shapes, sold: _Factor) -> _Factor:
        return _Factor.of(clicks).times(sold.plus(self._prices))

    def _compared(self, clicks: Shapes, lift: FloatArray | float = 1) -> _Factor:
        """Shared doubt tells ads apart only as far as some depend more on orders than others."""
        mean, doubt = self._sold
        part = mean / np.maximum(mean + self._prices, 1e-300)
        unshared = 1 - part.min(axis=-1, keepdims=True) / np.maximum(part, 1e-300)
        return self._worth(clicks, _Factor(mean * lift, doubt + self._shared_doubt * unshared**2))

    def _explore(self, sales: Sales, pending: FloatArray) -> None:
        """Set the factors of a draw's mean and of its variance.

        Pending clicks will settle doubt without more traffic, so they count as if they had. An
        untried ad is drawn from the plain prior, so that it cannot take all while clicks lag. It is
        raised only as far as the campaign's clicks are on average, which keeps it level with them.
        """
        clicks, (rate, _), doubt = sales.due + pending, self._rate, self._sold.doubt
        settled = doubt / (1 + _SETTLED * doubt * pending * rate / (1 + self._sizes.noise))
        so_far = total(clicks * rate)
        ahead = so_far + _CLICKS_AHEAD * pooled_rate(sales)
        tried = clicks / (clicks + _TRIED_CLICKS)
        self._bonus = _as_tried(_log_bonus(settled, so_far, ahead), tried, clicks)
        self._variance = 1 - tried * (1 - _VARIANCE * settled / doubt)

        expected = clicks * self.prior[0] / self.prior[1] * self.trials
        retrial = np.clip(_RETRIAL_ORDERS * self._sizes.flukes / (clicks * rate + 1) - 1, 0, 1)
        trial = _as_tried(np.log(_trial_lift(expected, so_far, ahead)), tried, clicks)
        self._lift = np.maximum(trial, _MOST_LIFTED**retrial)
        self.suspects = retrial > 0

    def _may_be_overtaken(self, doubted: FloatArray, click_rates: FloatArray) -> NDArray[np.bool_]:
        """Mark the leaders that a rival may beat without the `doubted` share of their orders."""
        (mean, doubt), checked = self._sold, doubted > 0
        least = click_rates * (self._prices + mean * (1 - doubted))
        hoped = click_rates * (self._prices + mean * (1 + np.sqrt(doubt)))
        return np.asarray(checked & (least < (hoped * ~checked).max(axis=-1, keepdims=True)))


def _as_tried(logs: FloatArray, tried: FloatArray, clicks: FloatArray) -> FloatArray:
    """Return each ad's factor: its own as far as it is tried, and otherwise the average click's."""
    usual = total(clicks * logs) / (total(clicks) + _TRIED_CLICKS)
    return np.asarray(np.exp(usual + tried * (logs - usual)))


def _log_bonus(doubt: FloatArray, so_far: FloatArray, ahead: FloatArray) -> FloatArray:
    """Return the log of each ad's exploration bonus. `so_far` and `ahead` are all ads' orders."""
    scale = _BONUS + _STAKES * np.log1p(so_far / _LONG_CAMPAIGN_ORDERS)
    return np.asarray(scale * np.sqrt(doubt * np.log1p(ahead * doubt)) + _BONUS_SQUARED * doubt)


def _trial_lift(expected: FloatArray, so_far: FloatArray, ahead: FloatArray) -> FloatArray:
    """Return the factor on each ad, whose clicks would bring a usual ad `expected` orders."""
    per_ad = _TRIAL / np.maximum(total(expected > 0), 1)
    owed = per_ad * ahead * np.exp(-expected / _TRIAL_ORDERS) / (expected + _TRIAL_OFFSET)
    return 1 + np.minimum(owed, np.minimum(_FIRST_LIFT + per_ad * so_far, _MOST_LIFTED))
