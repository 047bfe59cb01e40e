"""How long clicks took, through the journal and into books."""

from collections import Counter

import pytest

from consumer.ledger import delays
from consumer.ledger.rows import concatenate
from consumer.store.ledger import Ledger
from tests.core.counting import HOUR, T0, click, impression

T0_S = T0 // 1000


def stored_delays(counting, now_s=T0_S):
    found = Counter()
    for shard in counting.shards:
        for each in Ledger(shard).read({"home": 0}, with_delays=True)["home"]:
            rows = concatenate([each.recent_delays, *(book.delays for book in each.books)])
            rows = delays.pooled(rows, now_s)
            for bucket, clicks in zip(rows.tally.tolist(), rows.clicks.tolist(), strict=True):
                found[bucket] += clicks
    return found


@pytest.mark.parametrize("clicks_first", [False, True])
def test_a_delay_is_the_longer_of_the_gaps_in_ts_and_in_arrival(counting, clicks_first):
    gaps_ms = [(0, 0), (-5000, 0), (999, 0), (1000, 0), (3000, 0), (0, 600_000), (HOUR, 9000)]
    for id, (ts_gap, arrival_gap) in enumerate(gaps_ms):
        steps = [
            (counting.impressions, impression(id), T0),
            (counting.clicks, click(id, T0 + ts_gap), T0 + arrival_gap),
        ]
        for feed, event, arrival in steps[:: -1 if clicks_first else 1]:
            feed([event], arrival=arrival)
    assert stored_delays(counting) == {0: 3, 1: 1, 2: 1, 10: 1, 12: 1}


def test_folding_keeps_the_delays_of_every_book_until_they_are_old(make_counting):
    counting = make_counting(shards="2")
    counting.impressions([impression(id, f"ad {id}") for id in range(900)])
    counting.impressions([impression("other", campaign="other")])
    for step in range(3):
        counting.clicks([click(id, T0 + 5000) for id in [*range(step, 900, 3), "other"]])
        assert stored_delays(counting) == {3: 300 * (step + 1)}
        counting.fold(T0_S)
        assert stored_delays(counting) == {3: 300 * (step + 1)}
    assert not stored_delays(counting, T0_S + 17 * 86_400)
