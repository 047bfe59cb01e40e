"""`evaluate` on adlever's own logs, in which most ads come to have tiny propensities."""

from functools import cache

import numpy as np
import pytest

from consumer.campaigns import Rules
from consumer.policies import Allocator
from consumer.policies.allocator import every_ad
from producer_sim.evaluate.log_output import log_report
from producer_sim.evaluate.logs import evaluate_log
from producer_sim.evaluate.play import play_world
from producer_sim.worlds import World, fixed
from tests.evaluate.test_logs import log_of

RATES = (0.02, 0.06, 0.03, 0.045)
ROUNDS, LOGGERS_BATCH, DELAY = 6000, 100, 400
POLICIES = "thompson", "adaptive", "uniform"
LOGGERS = [(policy, holdout) for policy in ("thompson", "adaptive") for holdout in (0, 0.1)]


@cache
def selections(policy, holdout, count=50, rates=RATES, unlogged=0):
    """Return ads, clicks and propensities by [log, round]. A propensity is that of its side.

    The logs start after `unlogged` rounds.
    """
    rng, rates = np.random.default_rng([len(policy), int(100 * holdout)]), np.array(rates)
    impressions, clicks = np.zeros((2, count, len(rates)))
    ads, log, batches = every_ad(clicks.shape), np.arange(count)[:, None], []
    for _ in range((unlogged + ROUNDS) // LOGGERS_BATCH):
        allocator = Allocator(Rules(policy, holdout=holdout), impressions, clicks)
        held_out = rng.random((count, LOGGERS_BATCH, 1)) < holdout
        chances = np.where(
            held_out, allocator.held_out(ads)[:, None], allocator.among(ads)[:, None]
        )
        ad = (rng.random(held_out.shape) > chances.cumsum(axis=-1)[..., :-1]).sum(axis=-1)
        clicked = rng.random(ad.shape) < rates[ad]
        batches.append((ad, clicked, chances[log, np.arange(LOGGERS_BATCH), ad]))
        np.add.at(impressions, (log, ad), 1)
        np.add.at(clicks, (log, ad), clicked)
    return [np.hstack(column)[:, unlogged:] for column in zip(*batches, strict=True)]


@cache
def live_rate(policy, rates=RATES):
    world = World("", len(rates), fixed(rates), ROUNDS)
    regret = play_world(policy, world, rounds=ROUNDS, runs=1000, delay=DELAY, seed=0).regret
    return max(rates) - regret.mean() / ROUNDS


def estimates(columns, seed, policies=POLICIES):
    result = evaluate_log(log_of(*columns), policies=policies, runs=30, delay=DELAY, seed=seed)
    return result.policies


def ranges(columns, seed):
    """By [policy, (value, low, high)]. A refusal has no rate, and so fails."""
    found = estimates(columns, seed)
    return [[one.rate.value, one.rate.low, one.rate.high] for one in found.values()]


@pytest.mark.slow
def test_intervals_cover_the_truth_and_are_no_wider_than_the_errors_ask():
    truth = np.array([live_rate(policy) for policy in POLICIES])
    logs = [zip(*selections(*logger), strict=True) for logger in LOGGERS]
    value, low, high = np.transpose(
        [[ranges(log, seed) for seed, log in enumerate(each)] for each in logs], (3, 0, 1, 2)
    )
    covered = (low <= truth) & (truth <= high)
    error = np.sqrt(np.mean((value - truth) ** 2, axis=1))
    widths = np.mean(high - low, axis=1) / (2 * 1.96 * error)
    print(f"by logger and policy:\n{covered.sum(axis=1)=}\n{widths=}")
    # At a true 95%, chance leaves fewer than these once in a hundred times at most.
    assert covered.sum(axis=(0, 1)).min() >= 182
    assert covered.sum(axis=1).min() >= 43
    assert widths.mean(axis=0).max() < 1.3


def late_ranges(logger, rates):
    """As shares of the truth among the ads that each log shows, where it shows more than one."""
    logs = zip(*selections(*logger, count=25, rates=rates, unlogged=24_000), strict=True)
    for seed, log in enumerate(logs):
        if len(shown := tuple(rates[ad] for ad in np.unique(log[0]))) > 1:
            truth = np.array([[live_rate(policy, shown)] for policy in POLICIES])
            yield ranges(log, seed) / truth


@pytest.mark.slow
@pytest.mark.parametrize("rates", [RATES, (0.01, 0.1, 0.02, 0.04), (0.05, 0.056, 0.046, 0.052)])
def test_intervals_cover_the_truth_in_logs_that_start_late(rates):
    found = [each for logger in LOGGERS for each in late_ranges(logger, rates)]
    value, low, high = np.transpose(found, (2, 0, 1))
    covered = (low <= 1) & (high >= 1)
    widths = np.mean(high - low, axis=0) / (2 * 1.96 * np.sqrt(np.mean((value - 1) ** 2, axis=0)))
    print(f"of {len(found)}, by policy: {covered.sum(axis=0)=} {value.mean(axis=0)=} {widths=}")
    assert covered.mean(axis=0).min() >= 0.9
    assert widths[POLICIES.index("uniform")] < 1.5


def test_the_output_says_when_a_log_starts_late():
    def notes(unlogged):
        log = log_of(*(column[0] for column in selections("thompson", 0, 1, RATES, unlogged)))
        result = evaluate_log(log, policies=["uniform"], runs=5, delay=DELAY)
        return " ".join(log_report(result).method)

    assert "avoided from the start" in notes(6000)
    assert "avoided from the start" not in notes(0)


def test_an_uneven_split_that_never_moves_says_nothing_of_the_ads():
    rng = np.random.default_rng(0)
    ad = (rng.random(4000) < 0.1).astype(int)
    log = log_of(ad, rng.random(4000) < 0.02, np.where(ad, 0.1, 0.9))
    result = evaluate_log(log, policies=["uniform"], runs=5, delay=DELAY)
    assert "avoided from the start" not in " ".join(log_report(result).method)


def test_one_click_at_a_tiny_propensity_moves_no_estimate():
    ad, clicked, propensity = (column[0].copy() for column in selections("thompson", 0))
    before = estimates([ad, clicked, propensity], 0)
    ad[-9], clicked[-9], propensity[-9] = 0, True, 0.00045
    for policy, after in estimates([ad, clicked, propensity], 0).items():
        assert after.rate.value == pytest.approx(before[policy].rate.value, rel=0.08)
