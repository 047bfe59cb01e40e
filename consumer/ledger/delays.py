"""How long clicks take to come, kept for the last days.

Delays are rows whose period is the day of the impression. Their `tally` is a bucket of delay, plus
`BUCKETS` times the tally. Bucket 0 is under a second, and bucket k from 2**(k-1) to 2**k seconds.
"""

import numpy as np

from consumer import limits
from consumer.ledger.periods import LENGTHS_S, Resolution
from consumer.ledger.rows import Integers, Rows

BUCKETS = limits.DELAY_BUCKETS
_DAY_S = int(LENGTHS_S[Resolution.DAY])
_KEPT_DAYS = 15


def by_day(tally: Integers, buckets: Integers, seconds: Integers, clicks: Integers) -> Rows:
    return Rows(
        tally * BUCKETS + np.minimum(buckets, BUCKETS - 1),
        seconds - seconds % _DAY_S,
        np.full_like(seconds, Resolution.DAY),
        np.zeros_like(clicks),
        clicks,
    )


def kept_since_s(now_s: float) -> int:
    return (int(now_s) // _DAY_S - _KEPT_DAYS) * _DAY_S


def pooled(delays: Rows, now_s: float) -> Rows:
    """Add up the tallies, and drop the days that are no longer kept."""
    kept = delays.where(delays.start_s >= kept_since_s(now_s))
    return kept._replace(tally=kept.tally % BUCKETS).summed()
