"""Click rates by who the visitor is: each cell's rate is a product of factors."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from consumer.policies import adaptive
from consumer.policies.beta import FloatArray, Shapes
from consumer.policies.contest import Indices, preferring

_PRIOR_CLICKS = 15.0


class Cells(NamedTuple):
    """Counts of one ad in one context. They may be fractions."""

    values: Indices
    """By [cell, feature]. Each feature's values are numbered from 0, and -1 is missing."""
    ads: Indices
    impressions: FloatArray
    clicks: FloatArray


@dataclass(frozen=True)
class Factors:
    importance: FloatArray
    """For each feature, the share of clicks that would be lost by choosing ads without it."""
    _impressions: FloatArray
    _clicks: FloatArray
    _prior: Shapes
    _tables: list[FloatArray]

    def beliefs(self, values: Indices) -> Shapes:
        """Return a Beta for each [context, ad], with an ad never seen last.

        `values` is by [context, feature], and -1 is a missing or new value.
        """
        alpha = self._prior[0] + self._clicks
        beta = self._prior[1] + self._impressions - self._clicks
        odds = np.tile(alpha / beta, (len(values), 1))
        for table, column in zip(self._tables, values.T, strict=True):
            odds *= table[np.where(column < len(table), column, -1)]
        return (alpha + beta) * odds / (1 + odds), (alpha + beta) / (1 + odds)

    def draws(self, values: Indices) -> Shapes:
        """Return the Betas that `adaptive` draws from, in the same order as `beliefs`."""
        beliefs = self.beliefs(values)
        return adaptive.sharpened(self._impressions, self._clicks, self._prior, beliefs)


def fit(
    cells: Cells, ads: int, last: Factors | None = None, priors: Shapes | None = None
) -> Factors:
    """Fit a campaign of `ads` ads. `last` is a warm start, and is left as it was.

    `priors` has NaN for an ad with none. One more at the end is for the ad never seen.
    """
    impressions = np.bincount(cells.ads, cells.impressions, ads + 1).astype(float)
    clicks = np.minimum(np.bincount(cells.ads, cells.clicks, ads + 1), impressions)
    given = np.full((2, ads + 1), np.nan)
    if priors is not None:
        given[:, : len(priors[0])] = priors
    prior = preferring((given[0], given[1]), adaptive.learned_prior(impressions, clicks))
    rates = (prior[0] + clicks) / (prior[0] + prior[1] + impressions)
    expected = cells.impressions * rates[cells.ads]
    tables, importance = [], []
    for column in cells.values.T:
        counts = np.full((2, column.max(initial=-1) + 2, ads + 1), _PRIOR_CLICKS)
        np.add.at(counts[0], (column, cells.ads), cells.clicks)
        np.add.at(counts[1], (column, cells.ads), expected)
        table = counts[0] / counts[1]
        table[-1] = 1
        expected = expected * table[column, cells.ads]
        traffic = np.bincount(column % len(table), cells.impressions, len(table)) + 1e-9
        earned = traffic[:, None] * table * rates
        importance.append(1 - earned.sum(axis=0).max() / earned.max(axis=1).sum())
        tables.append(table)
    return Factors(np.array(importance), impressions, clicks, prior, tables)
