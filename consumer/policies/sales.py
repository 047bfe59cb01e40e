"""What a campaign's past says of the orders that follow its ads' clicks.

Orders are to clicks as clicks are to impressions, so the same time model weighs them. It allows for
orders still to come, for days on which all ads sell more, and for an ad that stops selling.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.policies.beta import FloatArray
from consumer.policies.levels import onwards
from consumer.policies.timeline import Timeline, Weights, weigh

# An ad's orders have changed in size at this squared z-score, with this many on either side.
_CHANGED, _FEWEST_ORDERS = 25, 8
# The logs of its orders are taken to have this variance at least.
_LEAST_NOISE = 0.1
# Where this many orders are missing before the first, the site did not report them yet.
_MISSING_ORDERS = 10
_TINY = 1e-9


class Sales(NamedTuple):
    """Evidence by [..., ad]."""

    due: FloatArray
    """Clicks whose orders should have come."""
    pending: FloatArray
    """Clicks whose orders are still to come."""
    orders: FloatArray
    doubted: FloatArray
    """As in the timeline's `Weights`."""
    sized: FloatArray
    """Orders by [..., ad, bucket of size], from the smallest, as is their `value`."""
    value: FloatArray

    def with_ad_never_seen(self) -> "Sales":
        """For one campaign."""
        return Sales._make(
            np.concatenate([each, np.zeros((1, *each.shape[1:]), each.dtype)]) for each in self
        )


class Sold(NamedTuple):
    """Groups of orders of about the same size, as columns."""

    place: NDArray[np.intp]
    """Of their impressions, in a flattened array by [..., ad, period]."""
    size: NDArray[np.integer]
    """Larger orders have larger numbers."""
    orders: FloatArray
    value: FloatArray

    def by_period(self, line: FloatArray, shape: tuple[int, ...]) -> FloatArray:
        return np.bincount(self.place, line, math.prod(shape)).astype(float).reshape(shape)


def weighed_sales(
    timeline: Timeline, sold: Sold, left: FloatArray, *, by_size: bool = True
) -> tuple[Sales, Weights]:
    """`timeline` has clicks for impressions, and the orders of `sold` for clicks.

    `left` is what a half-life has left of each period.
    """
    counted = _since_counting_began(timeline)
    clicks = timeline.impressions * counted
    weights = weigh(timeline._replace(impressions=clicks))
    weights = weights._replace(
        impressions=weights.impressions * left * counted, clicks=weights.clicks * left
    )
    sized = value = np.zeros((*clicks.shape[:-1], 0))
    if by_size:
        sized, value = _by_size(sold, _since_sizes_changed(sold, clicks.shape) * left)
    return Sales(
        np.vecdot(clicks, weights.impressions),
        np.vecdot(clicks, ((1 - weights.arrived) * left)[..., None, :]),
        np.vecdot(timeline.clicks, weights.clicks),
        weights.doubted,
        sized,
        value,
    ), weights


def _since_counting_began(timeline: Timeline) -> NDArray[np.bool_]:
    """Leave out the periods before the first order, if they had too many clicks for none."""
    clicks, orders = (each.sum(axis=-2, keepdims=True) for each in timeline[1:3])
    since = orders.cumsum(axis=-1) > 0
    rate = orders.sum(axis=-1) / (np.vecdot(clicks, since) + 1)
    return np.asarray(since | (np.vecdot(clicks, ~since) * rate < _MISSING_ORDERS)[..., None])


def _by_size(sold: Sold, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Only the sizes that occur have a bucket."""
    occurs = np.bincount(sold.size) > 0
    shape = (*weights.shape[:-1], int(occurs.sum()))
    keys = sold.place // weights.shape[-1] * shape[-1] + (occurs.cumsum() - 1)[sold.size]
    orders, value = (
        np.bincount(keys, line * weights.take(sold.place), math.prod(shape)).reshape(shape)
        for line in (sold.orders, sold.value)
    )
    return orders.astype(float), value.astype(float)


def _since_sizes_changed(sold: Sold, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """Mark each ad's periods since the last step in the mean log of its orders' values."""
    logs = np.log(np.maximum(sold.value, _TINY) / sold.orders)
    sums = np.array([sold.by_period(sold.orders * logs**power, shape) for power in range(3)])
    current = np.ones(shape, bool)
    while True:
        count, total, squares = onwards(sums * current)
        all_count = np.maximum(count[..., :1], _TINY)
        mean = total[..., :1] / all_count
        noise = np.maximum(squares[..., :1] / all_count - mean * mean, _LEAST_NOISE)
        spread = noise * count * (1 - count / all_count) + _TINY
        enough = np.minimum(count, all_count - count) >= _FEWEST_ORDERS
        scores = (total - count * mean) ** 2 / spread * enough
        since = scores.argmax(axis=-1) * (scores.max(axis=-1) > _CHANGED)
        if not since.any():
            return current
        current &= np.arange(shape[-1]) >= since[..., None]
