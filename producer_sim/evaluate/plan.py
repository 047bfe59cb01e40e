"""How much to simulate. The defaults keep each policy to a few seconds on any file."""

import math
from dataclasses import dataclass

from consumer.errors import InputError

MOST_RUNS = 100_000
MOST_ROUNDS = 10**12
MOST_ADS_OVER_RUNS = 10_000_000
MOST_SHOP_ROUNDS = 5 * 10**9

_USUAL_RUNS = 100
_FEWEST_RUNS = 5
# A longer first batch would decide the regret before any policy had learned a thing.
_LONGEST_FIRST_BATCH = 100
# A step costs about as much again as this many ads do.
_OVERHEAD_ADS = 4
_ADS_OVER_STEPS = 7200
_FEWEST_STEPS = 50


@dataclass(frozen=True)
class Wishes:
    """The user's flags. None leaves the choice to the defaults."""

    rounds: int | None = None
    runs: int | None = None
    delay: int | None = None
    seed: int = 0


@dataclass(frozen=True)
class Plan:
    rounds: int
    runs: int
    delay: int
    """The policy learns after every `delay` rounds."""
    seed: int
    delay_growth: float = 0.0
    """Or after this share of the rounds so far, if that is more."""

    def __str__(self) -> str:
        runs = "1 run" if self.runs == 1 else f"{self.runs:,} runs"
        batch = "round" if self.delay == 1 else f"{self.delay:,} rounds"
        if self.delay_growth:
            batch += f" or {self.delay_growth:.0%} of those so far, whichever is more"
        return f"{runs} of {self.rounds:,} rounds, learning after every {batch}, seed {self.seed}."

    def check_size(self, ads: int) -> None:
        if self.runs * ads > MOST_ADS_OVER_RUNS:
            raise InputError(
                f"{self.runs:,} runs of {ads:,} ads are over the limit of "
                f"{MOST_ADS_OVER_RUNS:,} ads in all runs together; lower --runs"
            )

    def check_orders(self) -> None:
        """Every order of a shop is kept in memory."""
        if self.runs * self.rounds > MOST_SHOP_ROUNDS:
            raise InputError(
                f"{self.runs:,} runs of {self.rounds:,} rounds are over a shop's limit of "
                f"{MOST_SHOP_ROUNDS:,} rounds in all runs together; lower --runs or --rounds"
            )


def plan_for(wishes: Wishes, *, rounds: int, runs: int, ads: int, integrals: bool) -> Plan:
    """Use the user's delay as it is. Otherwise, let the batches of a long run grow."""
    delay = wishes.delay or default_delay(rounds, ads, integrals=integrals)
    if wishes.delay or delay <= _LONGEST_FIRST_BATCH:
        return Plan(rounds, runs, delay, wishes.seed)
    percent = _round_up(100 * math.log(rounds / _LONGEST_FIRST_BATCH) / _affordable_batches(ads))
    return Plan(rounds, runs, _LONGEST_FIRST_BATCH, wishes.seed, percent / 100)


def default_runs(ads: int, *, visitors: int = 1, campaigns: int = 1) -> int:
    """Return fewer runs for big files, and where affordable the same number for each campaign."""
    affordable = max(_FEWEST_RUNS, min(20_000 // ads, 30_000_000 // visitors))
    if campaigns > affordable:
        return affordable
    # Two runs of a campaign give a closer interval than one. Each is then played twice.
    fewest_each = 2 if 4 * campaigns <= affordable else 1
    return max(fewest_each, math.ceil(min(_USUAL_RUNS, affordable) / campaigns)) * campaigns


def default_delay(rounds: int, ads: int, *, integrals: bool = False) -> int:
    """Return 1, the textbook loop, where that takes about a second; else a round batch size.

    With `integrals`, even a batch of one round needs every ad's probability, which costs far more.
    """
    if not integrals and rounds * (ads + _OVERHEAD_ADS) <= 280_000:
        return 1
    return _round_up(rounds / min(1000, _affordable_batches(ads)))


def default_pace(rounds: int) -> float:
    """Return rounds a second: 2,000 an hour, or more if a run would then last over 30 days."""
    return max(2000 / 3600, rounds / (30 * 86_400))


def default_steps(ads: int) -> int:
    """Return how often in a run `adaptive` may weigh its timeline."""
    return max(_FEWEST_STEPS, _ADS_OVER_STEPS // max(ads, 10))


def _affordable_batches(ads: int) -> int:
    return max(100, 50_000 // (ads + _OVERHEAD_ADS))


def _round_up(least: float) -> int:
    """Return the next of 1, 2, 5, 10, 20 and so on."""
    power: int = 10 ** max(0, math.floor(math.log10(least)))
    return next(step * power for step in (1, 2, 5, 10) if step * power >= least)
