"""The quick ways to narrow a large campaign, against the chances worked out afresh."""

import random
from collections import Counter

import numpy as np
import pytest

from consumer.campaigns import Rules
from consumer.policies import Allocator, chance_of_best
from consumer.policies.grid import _STEPS_AND_CELLS, build_grid
from consumer.policies.holds import Hold
from consumer.policies.lottery import Lottery
from consumer.policies.slates import build_slates

worlds = pytest.mark.parametrize(
    ("policy", "traffic"),
    [(policy, n) for policy in ("thompson", "adaptive") for n in (0, 30, 300, 1e4, 1e7)],
)


def finished(steps):
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value


def allocator_of(policy, traffic, ads=200, holds=None, **rules):
    rng = np.random.default_rng(0)
    impressions = np.floor(traffic * rng.lognormal(0, 1, ads))
    clicks = rng.binomial(impressions.astype(int), 0.02 * rng.lognormal(0, 0.35, ads))
    return Allocator(Rules(policy, **rules), impressions, clicks, holds=holds)


@worlds
def test_any_subset_gets_what_a_fresh_contest_would(policy, traffic):
    alpha, beta = allocator_of(policy, traffic).drawn_shapes
    grid, rng = finished(build_grid(alpha, beta)), np.random.default_rng(1)
    for request, size in enumerate([2, 3, 8, 20, 49, 120, 190, 200] * 2):
        eligible = np.append(rng.permutation(200)[:size], [-1] * (request % 3)).astype(np.intp)
        for _slot in range(min(6, size)):
            chances = grid.chances(eligible)
            assert chances == pytest.approx(
                chance_of_best(alpha[eligible], beta[eligible]), abs=1e-3
            )
            eligible = np.delete(eligible, rng.choice(len(eligible), p=chances))


def slates_of(allocator, active):
    return finished(
        build_slates(
            finished(build_grid(*allocator.drawn_shapes)), active, allocator.groups_of(active)
        )
    )


def limited(policy, traffic, limit, ads=200):
    """An allocator under one cap. It binds for some sets of ads, and not for others."""
    if limit in ("none", "unproven"):
        return allocator_of(policy, traffic, ads, unproven_cap=1 if limit == "none" else 0.3)
    leaders = np.argsort(-allocator_of(policy, traffic, ads).among(np.arange(ads)))[[0, 2, 3, 30]]
    return allocator_of(
        policy, traffic, ads, dict.fromkeys(leaders.tolist(), Hold(limit, 0, 0, 0, 0))
    )


limits = pytest.mark.parametrize("limit", ["none", "unproven", "unseen", "silent"])


@worlds
@limits
def test_slates_state_the_probabilities_that_they_draw_with(policy, traffic, limit):
    allocator, active, draws = limited(policy, traffic, limit), np.arange(5, 200), 5000
    slates = slates_of(allocator, active)
    out = [*np.argsort(-allocator.among(active))[[1, 4]], slates.nobody]
    following = np.ones(draws, bool)
    for won, stated in slates.fill(np.tile(out, (draws, 1)), 4, np.random.default_rng(2)):
        rest, truth = np.setdiff1d(np.arange(len(active)), out), np.zeros(len(active))
        truth[rest] = allocator.among(active[rest])
        won_here, count = won[following], following.sum()
        assert stated[following] == pytest.approx(truth[won_here], abs=1e-3)
        expected = truth * count
        assert (abs(np.bincount(won_here, minlength=195) - expected) <= 4 * expected**0.5 + 4).all()
        assert not np.isin(won_here, out).any()
        out.append(np.bincount(won_here).argmax())
        following &= won == out[-1]


@worlds
@limits
def test_slates_can_use_up_every_ad(policy, traffic, limit):
    allocator, rest = limited(policy, traffic, limit, ads=40), np.arange(40)
    slots = slates_of(allocator, rest).fill(
        np.zeros((50, 0), np.intp), 40, np.random.default_rng(3)
    )
    won, stated = map(np.array, zip(*slots, strict=True))
    assert (np.sort(won, axis=0) == rest[:, None]).all()
    for ad, chance in zip(won[:, 0], stated[:, 0], strict=True):
        assert chance == pytest.approx(allocator.among(rest)[rest == ad][0], abs=1e-3)
        rest = rest[rest != ad]


def test_betas_that_are_too_unlike_get_no_grid():
    impressions = np.full(20_000, 1e10)
    assert finished(build_grid(impressions * np.linspace(0.01, 0.5, 20_000), impressions)) is None


@pytest.mark.parametrize(
    "rules",
    [{}, {"floor": 0.002}, {"unproven_cap": 0.05}, {"policy": "ucb"}, {"policy": "uniform"}],
)
def test_a_lottery_rescales_only_where_that_is_nearly_exact(rules):
    allocator, dice = allocator_of(rules.pop("policy", "thompson"), 1000, **rules), random.Random(4)
    rows = np.arange(200)
    lottery = Lottery(list(map(str, rows)), rows, allocator.among, allocator.is_even(False))
    leaders = np.argsort(-allocator.among(rows)).tolist()
    for left_out in ({*leaders[-3:]}, {leaders[0], *leaders[-2:]}, {*leaders[:150:2]}):
        while isinstance(found := lottery.narrowed(left_out, lottery.chances), frozenset):
            lottery.prepare(found)
        draws = [found.draw(left_out, dice.random) for _ in range(10_000)]
        rest = np.setdiff1d(rows, list(left_out))
        truth = dict(zip(rest.tolist(), allocator.among(rest), strict=True))
        for (won, stated), count in Counter(draws).items():
            assert stated == pytest.approx(truth[won], abs=0.0015)
            assert count / 10_000 == pytest.approx(stated, abs=4 * (stated / 10_000) ** 0.5 + 3e-4)


def test_a_lottery_moves_on_when_chances_pass_its_slack_only_by_rounding():
    chances = np.array([*[np.nextafter(1e-4, 0)] * 10, *[0.0999] * 10])
    rows, left_out = np.arange(20), set(range(10))
    lottery = Lottery(list(map(str, rows)), rows, chances.take, even=False)
    found = lottery.narrowed(left_out, lottery.chances)
    # Asking for the chances that it already has would never end.
    assert found != frozenset()


@pytest.mark.parametrize(
    ("policy", "traffic"), [("thompson", 30), ("adaptive", 30), ("thompson", 1e4)]
)
def test_the_coarser_grid_of_a_very_large_campaign_keeps_the_stated_accuracy(
    policy, traffic, monkeypatch
):
    monkeypatch.setattr("consumer.policies.grid._STEPS_AND_CELLS", _STEPS_AND_CELLS[1:])
    alpha, beta = allocator_of(policy, traffic).drawn_shapes
    grid, rng = finished(build_grid(alpha, beta)), np.random.default_rng(1)
    for size in [2, 3, 8, 20, 49, 120, 200] * 3:
        ads = rng.permutation(200)[:size]
        assert grid.chances(ads) == pytest.approx(chance_of_best(alpha[ads], beta[ads]), abs=0.002)
