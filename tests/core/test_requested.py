"""The summary of lately requested contexts."""

import pytest

from consumer.store.requested import COMMONEST, FORGOTTEN_S, HALF_LIFE_S, Feature, Summary


def test_summaries_add_up_fade_and_stay_small(counting):
    requested, now_s = counting.store.requested, 1_790_000_000
    first = {"device": Feature(100, 80, {"phone": 60, "tv": 20}, now_s), "old": Feature(9, 0, {})}
    requested.add("home", Summary(now_s, first))
    many = {f"model {number}": 1 for number in range(50)}
    later_s = now_s + HALF_LIFE_S
    requested.add("home", Summary(later_s, {"device": Feature(60, 55, many | {"tv": 5}, later_s)}))

    ((name, device),) = requested.lately(later_s)["home"].features.items()
    assert (name, device.given_since_s) == ("device", now_s)
    assert (device.requests, device.given) == pytest.approx((110, 95))
    assert [*device.values.items()][:2] == [("phone", 30), ("tv", 15)]
    assert len(device.values) == COMMONEST
    assert requested.lately(later_s, ["other"]) == requested.lately(later_s + FORGOTTEN_S) == {}
