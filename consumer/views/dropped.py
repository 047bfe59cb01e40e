"""Counts from when ads were chosen by a feature that the campaign no longer lists.

An ad that was shown only to those who like it would seem better than it is, and then to have
changed. So those counts are standardised: made what they would be had all visitors seen the ad.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer import limits
from consumer.ledger.names import features_in
from consumer.policies.beta import FloatArray
from consumer.policies.factors import fit
from consumer.views.ad_index import AdIndex
from consumer.views.numbering import UNKNOWN, Numbering
from consumer.views.segments import CellIndex


class Dropped(NamedTuple):
    features: tuple[str, ...]
    tallies: NDArray[np.bool_]
    """Marks those that have a value of one."""


def dropped_from(index: AdIndex) -> Dropped | None:
    """Of more features than a campaign may list, those with most tallies."""
    listed = [feature.encode() for feature in index.campaign.rules.features]
    by_tally = list(map(features_in, index.names))
    kinds = Counter(by_tally)
    sizes: Counter[bytes] = Counter()
    for features, tallies in kinds.items():
        sizes.update({feature: tallies for feature in features if feature not in listed})
    if not sizes:
        return None
    marked = {features: not sizes.keys().isdisjoint(features) for features in kinds}
    names = tuple(feature.decode() for feature, _ in sizes.most_common(limits.FEATURES))
    return Dropped(names, np.array([marked[features] for features in by_tally]))


def standardising(index: AdIndex, dropped: Dropped, counts: FloatArray) -> FloatArray:
    """Return multipliers of the counts, which are by tally and from before the drop.

    They also shrink an ad's counts to what is known of it over all visitors.
    """
    listed = index.campaign.rules.features
    wide = CellIndex(index, Numbering(listed + dropped.features))
    cells = wide.cells(counts)
    factors = fit(cells, len(index.ads))
    blind = np.where(np.arange(len(wide.features)) < len(listed), cells.values, UNKNOWN)
    contexts, context = np.unique(blind, axis=0, return_inverse=True)
    context = context.ravel()  # numpy 2.0.0 gives a column.
    alpha, beta = (each[context, cells.ads] for each in factors.beliefs(contexts))
    shown = cells.impressions > 0
    liking = np.ones(len(shown))
    liking[shown] = factors.expected_clicks / (cells.impressions * alpha / (alpha + beta))[shown]

    known_clicks = factors.beliefs(np.full((1, len(wide.features)), UNKNOWN))[0][0, :-1]
    clicks = np.bincount(cells.ads, cells.clicks, len(index.ads))
    trust = np.minimum(known_clicks / np.maximum(clicks, 1), 1)[cells.ads]
    return np.array([liking * trust, trust])[:, wide.cell_of_tally]
