"""How much each cell's visitors like its ad, compared with all who were shown that ad.

The time model needs this. Without it, an ad that comes to be shown to other visitors would seem to
have changed.
"""

from typing import NamedTuple

import numpy as np

from consumer.policies.beta import FloatArray
from consumer.views.ad_index import AdIndex
from consumer.views.segments import Segments


class Appeal(NamedTuple):
    by_tally: FloatArray
    """The fitted rate of the tally's cell, over that of its ad."""
    segments: Segments


def appeal_of(index: AdIndex, counts: FloatArray, last: Appeal | None) -> Appeal:
    """`counts` must allow for time, or a cell shown during a stall would seem to be disliked."""
    segments = Segments(index, counts, last.segments if last else None)
    cells = segments.index.cells(counts)
    shown = cells.impressions > 0
    ads, expected = cells.ads[shown], segments.factors.expected_clicks
    usual = np.bincount(ads, expected)[ads] / np.bincount(ads, cells.impressions[shown])[ads]
    by_cell = np.ones(len(shown))
    by_cell[shown] = expected / cells.impressions[shown] / usual
    return Appeal(by_cell[segments.index.cell_of_tally], segments)
