"""Each ad's mean order, from few orders whose values have a long tail.

The log of the mean is the mean of the logs plus a gap that grows with the values' spread. The
first is known far sooner. Each is shrunk towards the other ads', so the estimate starts as that of
a log-normal and ends as the plain mean. Counts are by [..., ad, bucket], from the smallest orders.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.policies.beta import FloatArray, total

# An order is huge past this many standard deviations of the logs, and this many times the median.
_FENCE, _LEAST_FENCE = 3.0, np.log(5)
# The median and the spread of few orders are unsure, which adds this share, over their count.
_UNSURE = 5
# Up to this many huge orders of an ad are flukes, which say nothing of its other orders.
_FLUKES = 2
# In the mean of the logs, an order counts as at least this part of its ad's mean.
_SMALLEST = 0.05
# Guesses at the variance of the logs: within an ad, between ads' means, and between their gaps.
_WITHIN, _BETWEEN, _BETWEEN_GAPS = 0.7, 0.12, 0.01
# The first guess weighs as much as this many orders, and the others as this many ads.
_GUESS_ORDERS, _GUESS_ADS = 4, 6
# This share of ads sell something else altogether, and differ from the rest by this variance.
_EXCEPTIONS, _EXCEPTIONAL = 0.03, 2.0
_TINY = 1e-9


class Sizes(NamedTuple):
    mean: FloatArray
    doubt: FloatArray
    """The variance of its log, as far as that is the ad's own."""
    shared_doubt: FloatArray
    """And as far as it comes from the campaign's mean."""
    noise: FloatArray
    """The variance of the log of one order."""
    flukes: FloatArray
    """The orders that were left out as huge."""


def mean_orders(orders: FloatArray, value: FloatArray, guess: FloatArray) -> Sizes:
    """Every order has a value above 0. `guess` is the mean for a campaign that has none."""
    if not orders.shape[-1]:
        orders = value = np.zeros((*orders.shape[:-1], 1))
    orders = orders * (orders > _TINY)
    logs = np.log(np.divide(value, orders, out=np.ones(value.shape), where=orders > 0))
    huge = _flukes(orders, logs)
    flukes, orders = np.vecdot(orders, huge), orders * ~huge
    count = orders.sum(axis=-1)
    shares = orders / np.maximum(count, _TINY)[..., None]
    log_mean = np.log(np.where(count > 0, np.vecdot(shares, np.exp(logs)), 1))
    logs = np.maximum(logs, log_mean[..., None] + np.log(_SMALLEST))
    mean_log = np.vecdot(shares, logs)

    freedom = np.maximum(count - 1, 0)
    noise = _variances(np.vecdot(orders, (logs - mean_log[..., None]) ** 2), freedom)
    gaps = (log_mean - mean_log) * count / np.maximum(freedom, 1)
    middle = _shrunk(mean_log, count / noise, _BETWEEN, np.log(guess))
    gap = _shrunk(gaps, freedom / (np.expm1(noise) - noise + 0.01), _BETWEEN_GAPS, np.zeros(()))
    log, doubt, shared_doubt = middle + gap
    return Sizes(np.exp(log), doubt, shared_doubt, noise, flukes)


def _flukes(orders: FloatArray, logs: FloatArray) -> NDArray[np.bool_]:
    """Mark the orders that are far above their ad's median and its third largest.

    An ad with too few orders to have those is measured against the campaign's median. Two large
    orders confirm each other, so its second largest serves instead where that is larger.
    """
    pooled = orders.sum(axis=-2, keepdims=True)
    pooled_logs = (orders * logs).sum(axis=-2, keepdims=True) / np.maximum(pooled, _TINY)
    count = orders.sum(axis=-1)
    has_own = count > _FLUKES + _TINY
    stand_in = np.maximum(_median(pooled, pooled_logs), _largest_but(1, orders, logs))
    median = np.where(has_own[..., None], _median(orders, logs), stand_in)
    # The spread is read from the smaller half, which huge orders cannot widen.
    squares = 2 * np.vecdot(orders, np.clip(logs - median, np.log(_SMALLEST), 0) ** 2)
    variance = _variances(squares * has_own, (count - 1) * has_own)
    spread = np.sqrt(variance * (1 + _UNSURE * has_own / np.maximum(count, 1)))
    fence = median + np.maximum(_FENCE * spread, _LEAST_FENCE)[..., None]
    return np.asarray(logs > np.maximum(fence, _largest_but(_FLUKES, orders, logs) + _LEAST_FENCE))


def _largest_but(skipped: int, orders: FloatArray, logs: FloatArray) -> FloatArray:
    """Return the log of the largest order after so many, or -inf. Faded orders count in part."""
    as_large = orders[..., ::-1].cumsum(axis=-1)[..., ::-1]
    others = np.where((as_large > skipped + _TINY) & (orders > 0), logs, -np.inf)
    return np.asarray(others.max(axis=-1, keepdims=True))


def _median(orders: FloatArray, logs: FloatArray) -> FloatArray:
    below = orders.cumsum(axis=-1)
    return np.take_along_axis(logs, (2 * below >= below[..., -1:]).argmax(-1)[..., None], -1)


def _variances(squares: FloatArray, freedom: FloatArray) -> FloatArray:
    """Each ad's is shrunk towards the campaign's, and that towards the guess."""
    usual = (total(squares) + _GUESS_ORDERS * _WITHIN) / (total(freedom) + _GUESS_ORDERS)
    return (squares + _GUESS_ORDERS * usual) / (freedom + _GUESS_ORDERS) + 0.01


def _shrunk(
    seen: FloatArray, precision: FloatArray, guess: float, otherwise: FloatArray
) -> FloatArray:
    """Return each ad's mean, its own variance and the shared one.

    The prior is a normal that is fitted by moments, mixed with a wide one for exceptions. `guess`
    is at the variance between ads, and `otherwise` is the mean where nothing was seen.
    """
    weight = precision * guess / (1 + precision * guess)
    centre = (total(weight * seen) + _TINY * otherwise) / (total(weight) + _TINY)
    apart = seen - centre
    excess = total(weight**2 * (apart**2 - 1 / np.maximum(precision, _TINY)))
    usual = np.maximum((_GUESS_ADS * guess + excess) / (_GUESS_ADS + total(weight**2)), guess / 2)
    between = np.array([usual, usual + _EXCEPTIONAL * guess / _BETWEEN])
    borrowed = 1 / (1 + between * precision)
    fits = (np.log(borrowed) - apart**2 * precision * borrowed) / 2
    is_usual = 1 / (1 + _EXCEPTIONS * np.exp(np.minimum(fits[1] - fits[0], 50)))
    mixture = np.array([is_usual, 1 - is_usual])
    pull = (mixture * borrowed).sum(axis=0)
    doubt = (mixture * (between * borrowed + (apart * (borrowed - pull)) ** 2)).sum(axis=0)
    return np.array([seen - pull * apart, doubt, pull**2 * guess / (total(weight) + guess)])
