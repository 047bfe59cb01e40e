"""How much better the policy does than the holdout, with an interval that may be watched.

Each click comes from the served group or from the holdout, at odds that are the ratio of their
impressions times the ratio of their rates. For any supposed ratio of rates, a Beta mixture's
likelihood over the supposed one is a martingale, so by Ville's inequality it ever reaches
1 / LEVEL with probability LEVEL at most. The interval holds the ratios for which it is lower.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from consumer.policies.beta import FloatArray

LEVEL = 0.05
# The mixture's weight in clicks. It makes the interval tightest for lifts of tens of percent.
_MIXTURE_CLICKS = 4.0
_FARTHEST_LOG_ODDS = 64.0
_BETS: FloatArray = np.exp2(-np.arange(1.0, 21))
_MOST_LOG_WEALTH = math.log(2 / LEVEL)
# The share of its wealth that the largest bet on takings would lose in the worst step.
_BOLDEST = 0.8

_Bet = Callable[[float], tuple[FloatArray, FloatArray]]
"""Takes the most that a step can lose, and returns bets and their stakes, 1 at most in all."""


class Estimate(Struct, frozen=True):
    """With its interval. None is unbounded."""

    estimate: float | None
    low: float | None
    high: float | None


class Takings(NamedTuple):
    """What a group's impressions earned: independent rewards, of these sizes and so many times."""

    impressions: int
    sizes: FloatArray
    times: FloatArray


def lift(served: tuple[int, int], held_out: tuple[int, int]) -> Estimate | None:
    """Compare two groups' (impressions, clicks): 0.2 is 20% more clicks an impression.

    None until both have traffic and one a click.
    """
    (served_impressions, wins), (held_impressions, losses) = served, held_out
    if not (served_impressions and held_impressions and wins + losses):
        return None
    even_odds = served_impressions / held_impressions
    alpha, beta = _MIXTURE_CLICKS * (1 + even_odds), _MIXTURE_CLICKS * (1 + 1 / even_odds)
    least = _log_beta(alpha + wins, beta + losses) - _log_beta(alpha, beta) + math.log(LEVEL)

    def plausible(log_odds: float) -> bool:
        odds = math.exp(log_odds)
        return -wins * math.log1p(1 / odds) - losses * math.log1p(odds) > least

    # The mixture's own mean is always plausible.
    centre = math.log((alpha + wins) / (beta + losses))
    low = math.exp(_edge(plausible, centre, -_FARTHEST_LOG_ODDS)) / even_odds - 1
    if not losses:
        return Estimate(None, low, None)
    high = math.exp(_edge(plausible, centre, _FARTHEST_LOG_ODDS)) / even_odds - 1
    return Estimate(wins / losses / even_odds - 1, low, high)


def clicks_gained(stretches: Iterable[tuple[tuple[int, int], tuple[int, int]]]) -> Estimate | None:
    """The served groups' clicks, less those that their holdouts' rates would have given them.

    Each stretch is a pair of groups as for `lift`, and their rates may change at any time.

    A served click adds 1 to the estimate, and a held-out one takes away the ratio of impressions.
    For any bet b, the product of 1 + b * step over the clicks, times exp(-b * true gain), is a
    supermartingale. So is its mean over many bets, to which Ville's inequality applies.
    """
    steps = [
        step
        for (served, wins), (held, losses) in stretches
        if served and held
        for step in ((1.0, wins), (-served / held, losses))
    ]
    if not steps:
        return None
    sizes, times = np.array(steps).T
    return _gain(sizes, times, _even_bets)


def gained(stretches: Iterable[tuple[Takings, Takings]]) -> Estimate | None:
    """As `clicks_gained`, for rewards of any size up to the largest that either group has had."""
    both = [(served, held) for served, held in stretches if served.impressions and held.impressions]
    if not (unit := _largest(side for pair in both for side in pair)):
        return None
    steps = [_steps(*pair, unit) for pair in both]
    sizes, times = map(np.concatenate, zip(*steps, strict=True))
    return _gain(sizes, times, _bold_bets, unit)


def lift_in_takings(served: Takings, held: Takings) -> Estimate | None:
    """As `lift`. The interval holds each lift that, once taken away, may leave a gain of 0."""
    if not (served.impressions and held.impressions and (unit := _largest([served, held]))):
        return None
    sizes, times = _steps(served, held, unit)
    wins, losses = float(sizes.clip(0) @ times), -float(sizes.clip(None, 0) @ times)

    def end(sign: int) -> float | None:
        def plausible(log_ratio: float) -> bool:
            steps = sign * np.where(sizes > 0, sizes, sizes * math.exp(log_ratio))
            log_wealth = _played(steps, times, _bold_bets)[1]
            return bool(np.logaddexp.reduce(log_wealth) < _MOST_LOG_WEALTH)

        furthest = -sign * _FARTHEST_LOG_ODDS
        return None if plausible(furthest) else math.expm1(_edge(plausible, -furthest, furthest))

    low = end(1)
    return Estimate(wins / losses - 1 if losses else None, -1.0 if low is None else low, end(-1))


def _largest(groups: Iterable[Takings]) -> float:
    return max((float(each.sizes.max(initial=0)) for each in groups), default=0)


def _steps(served: Takings, held: Takings, unit: float) -> tuple[FloatArray, FloatArray]:
    """The first two steps have not come, but could: the largest reward, in either group."""
    ratio = served.impressions / held.impressions
    sizes = np.concatenate([[1, -ratio], served.sizes / unit, held.sizes * -ratio / unit])
    return sizes, np.concatenate([[0, 0], served.times, held.times])


def _gain(sizes: FloatArray, times: FloatArray, bet: _Bet, unit: float = 1.0) -> Estimate:
    ends = unit * _least_gain(sizes, times, bet), -unit * _least_gain(-sizes, times, bet)
    return Estimate(unit * float(sizes @ times), *(e if math.isfinite(e) else None for e in ends))


def _least_gain(sizes: FloatArray, times: FloatArray, bet: _Bet) -> float:
    bets, log_wealth = _played(sizes, times, bet)
    if not len(bets):
        return -math.inf

    def plausible(gain: float) -> bool:
        return bool(np.logaddexp.reduce(log_wealth - bets * gain) < _MOST_LOG_WEALTH)

    furthest = float(((log_wealth - _MOST_LOG_WEALTH) / bets).max())
    return _edge(plausible, float(sizes @ times), furthest)


def _played(sizes: FloatArray, times: FloatArray, bet: _Bet) -> tuple[FloatArray, FloatArray]:
    """Return the bets, and the log of what each has made of its stake."""
    bets, stakes = bet(-float(sizes.min()))
    return bets, np.log(stakes) + np.log1p(np.outer(bets, sizes)) @ times


def _even_bets(worst_loss: float) -> tuple[FloatArray, FloatArray]:
    # A bet that one step could wipe out is given up, whether or not that step has come.
    bets = _BETS[_BETS * worst_loss < 1]
    return bets, np.full(len(bets), 1 / len(_BETS))


def _bold_bets(worst_loss: float) -> tuple[FloatArray, FloatArray]:
    """Where the worst step is far beyond the usual ones, the largest safe bets are the best."""
    ranks = np.arange(1, len(_BETS) + 1, dtype=np.float64)
    return 2 * _BOLDEST / worst_loss * _BETS, 1 / (ranks * (ranks + 1))


def _log_beta(alpha: float, beta: float) -> float:
    return math.lgamma(alpha) + math.lgamma(beta) - math.lgamma(alpha + beta)


def _edge(holds: Callable[[float], bool], inside: float, outside: float) -> float:
    while not math.isclose(outside, inside, abs_tol=1e-7):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if holds(middle) else (inside, middle)
    return outside
