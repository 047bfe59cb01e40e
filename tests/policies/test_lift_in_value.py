"""The holdout's intervals, where rewards have sizes with a long tail."""

import numpy as np
import pytest

from consumer.policies.holdout import Takings, gained, lift_in_takings


def watch(seed, spread, holdout, truth, orders=2000, looks=25):
    """Yield both groups, and the true gain. The lift is all in the size of the served orders."""
    rng = np.random.default_rng(seed)
    held = rng.random(orders) < holdout
    values = rng.lognormal(-(spread**2) / 2, spread, orders) * np.where(held, 1, 1 + truth)
    times = rng.exponential(1000, orders).cumsum()
    for shown in np.geomspace(3000, times[-1], looks):
        sides = [
            Takings(int(shown * share), own := values[side & (times <= shown)], np.ones(len(own)))
            for side, share in ((~held, 1 - holdout), (held, holdout))
        ]
        yield sides, truth * sides[0].impressions / 1000


def misses(found, truth):
    low, high = (found.low, found.high) if found else (None, None)
    return (low is not None and low > truth) or (high is not None and high < truth)


@pytest.mark.slow
@pytest.mark.parametrize(("spread", "holdout", "truth"), [(0, 0.5, 0), (1, 0.1, 1), (2, 0.05, 0)])
def test_constant_looking_raises_no_more_false_alarms_than_the_level(spread, holdout, truth):
    runs = [list(watch(seed, spread, holdout, truth, 600, 10)) for seed in range(60)]
    assert sum(any(misses(lift_in_takings(*s), truth) for s, _ in run) for run in runs) <= 3
    assert sum(any(misses(gained([s]), gain) for s, gain in run) for run in runs) <= 3


def test_a_real_lift_is_found():
    ends = [list(watch(seed, 1, 0.2, 1.0))[-1] for seed in range(10)]
    found = [lift_in_takings(*sides) for sides, _ in ends]
    assert sum(0 < each.low < 1 < each.high for each in found) >= 9
    assert np.mean([each.estimate for each in found]) == pytest.approx(1, abs=0.15)
    assert np.mean([gained([s]).estimate / gain for s, gain in ends]) == pytest.approx(1, abs=0.1)


def test_one_huge_order_proves_nothing():
    usual = Takings(50_000, np.array([50.0]), np.array([100.0]))
    lucky = Takings(50_000, np.array([50, 1e7]), np.array([100.0, 1]))
    assert lift_in_takings(lucky, usual).low < 0
    assert gained([(lucky, usual)]).low < 0


def test_what_is_unknown_or_unbounded_is_none():
    nothing, some = Takings(1000, *np.zeros((2, 0))), Takings(9000, *np.full((2, 1), 500.0))
    assert lift_in_takings(nothing, nothing) is gained([(nothing, nothing)]) is None
    found = lift_in_takings(some, nothing)
    assert (found.estimate, found.high) == (None, None)
    assert found.low > 0
    assert lift_in_takings(nothing, some).estimate == -1
