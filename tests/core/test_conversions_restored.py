"""An order that several shards have counts once, also when one of them goes back in time."""

from itertools import permutations

import pytest

from tests.core.counting import T0, conversion, impression
from tests.core.test_conversions import WEEK, clicked, forget


@pytest.fixture
def counting(make_counting):
    return make_counting(conversions_topic="sales", shards="3")


def apart(counting, **ids):
    """Give each ad a clicked impression on a shard of its own. Returns those shards' keys."""
    patterns = {}
    for ad, id in ids.items():
        clicked(counting, impression(id, ad))
        holders = {each.keys.prefix + ":*" for each in counting.shards if each.state().entries}
        (patterns[ad],) = holders - set(patterns.values())
    return patterns


def save(redis, pattern):
    """Return a function that puts these keys back as they are now."""
    saved = {key: redis.dump(key) for key in redis.keys(pattern)}

    def restore():
        redis.delete(*redis.keys(pattern))
        for key, value in saved.items():
            redis.restore(key, 0, value)

    return restore


@pytest.mark.parametrize("later", [0, 3 * WEEK], ids=["a moment", "weeks"])
@pytest.mark.parametrize("saved_after", [0, 4, 6])
@pytest.mark.parametrize("back", ["loser", "winner"])
def test_an_order_stays_single(counting, redis_server, back, saved_after, later):
    patterns = apart(counting, loser=0, winner=2)
    sent = [conversion(id, n, 1, ts) for id, ts in ((0, T0 + 1), (2, T0)) for n in range(4)]
    counting.conversions(sent[:saved_after], partition=1, arrival=T0 + later)
    restore = save(redis_server.client(), patterns[back])
    counting.conversions(sent[saved_after:])
    forget(counting, T0 + later)
    restore()
    counting.resume()
    counting.conversions(sent[saved_after:])
    assert counting.sales() == {"winner": (4, 40_000)}


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_shard_that_hears_of_a_conversion_it_lost_credits_it_again(counting, redis_server, order):
    patterns = apart(counting, loser=0, winner=2)
    best_first = conversion(2, "o", 3, T0), conversion(0, "o", 2, T0 + 1)
    sent = [(*best_first, conversion(2, "o", 1, T0 + 2))[n] for n in order]
    counting.conversions(sent[:1], partition=1)
    restore = save(redis_server.client(), patterns["winner"])
    counting.conversions(sent[1:])
    restore()
    counting.arbiter.settle()
    counting.resume()
    counting.conversions(sent[1:])
    assert counting.sales() == {"winner": (1, 30_000)}
