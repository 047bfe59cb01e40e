"""Do the clicks that were read find their impressions?"""

import time

from consumer.doctor.findings import Results
from consumer.settings import Settings
from consumer.store import Store
from consumer.views.reader import Reader
from consumer.wire.status import Status

_MANY = 100
_UP_TO_DATE_S = 60
_FITTED_CAMPAIGNS = 10
_CHECK_IDS = "check that a click carries its impression's id unchanged"
_REBUILD = (
    "if history was being copied in when the workers started, run `adlever store rebuild` once "
    "all of it is in"
)


def waiting(settings: Settings, store: Store, rate: float, times_ms: list[float]) -> Results:
    """`rate` is the counted clicks per impression, and `times_ms` are the newest clicks' times."""
    states = [shard.state() for shard in store.shards()]
    count = sum(state.waiting for state in states)
    matched = rate * (sum(state.entries for state in states) - count)
    if count < max(_MANY, matched / 2):
        return
    now_s = time.time()
    if store.watermark_s("impression") < now_s - _UP_TO_DATE_S:
        return  # Their impressions may be unread.
    old = sum(ms < now_s * 1000 - settings.window_ms for ms in times_ms)
    if 2 * old > len(times_ms):
        yield (
            "failed",
            f"{count:,} clicks match no impression, and most of the newest clicks are over a "
            f"window old; {_REBUILD}; otherwise {_CHECK_IDS}",
        )
    else:
        yield "warning", f"{count:,} clicks match no impression so far; {_CHECK_IDS}; {_REBUILD}"


def stopped(store: Store, busiest_first: list[str]) -> Results:
    campaigns = Reader(store, lift=False, past=True).counts_of(busiest_first[:_FITTED_CAMPAIGNS])
    for name, counts in campaigns.items():
        if counts.fit and counts.fit.unanswered:
            yield (
                "warning",
                f"campaign {name!r} has had no click in its last {counts.fit.unanswered:,} "
                "impressions, which is too many for chance; check that the page still sends "
                f"clicks, and {_CHECK_IDS.removeprefix('check ')}",
            )


def given_up(statuses: list[Status]) -> Results:
    """Clicks that waited for a whole window leave a trace only in the workers' counters."""
    count = sum(status.unmatched_clicks for status in statuses)
    if count >= _MANY and count > (counted := sum(status.counted_clicks for status in statuses)):
        yield (
            "warning",
            f"since the workers started, {count:,} clicks matched no impression and {counted:,} "
            f"were counted; {_CHECK_IDS}; {_REBUILD}",
        )
