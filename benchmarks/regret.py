"""`adaptive` against `thompson`, in the worlds of docs/regret.md. Nothing here is timed."""

from statistics import geometric_mean

import numpy as np

from benchmarks.bench import Bench
from benchmarks.sheet import Figures, Sheet
from consumer.campaigns import Policy
from consumer.terminal import note
from producer_sim.evaluate.play import Outcome, play_world
from producer_sim.worlds import WORLDS

_STEADY = "course", "typical", "sparse", "sparse-long", "close", "churn"
_MOST_RATIOS = {"decay": 1 / 2, "collapse": 1 / 10, "late": 1 / 3, "swing": 2 / 3}


def worlds(bench: Bench, sheet: Sheet) -> None:
    """The regret of `adaptive` over that of `thompson`, and the clicks gained, in ten worlds."""
    for name in *_STEADY, *_MOST_RATIOS:
        note(f"playing {name}")
        runs = bench.size(80 if name == "sparse-long" else 200, quick=2)
        rounds = WORLDS[name].rounds // bench.size(1, quick=50)
        sheet.add(
            name, _compared(*(_play(p, name, rounds, runs) for p in ("adaptive", "thompson")))
        )
    for name, most in _MOST_RATIOS.items():
        sheet.figure(name, "ratio", "<=", most)
    results = [sheet.medians(name) for name in sheet.runs]
    sheet.target("geometric mean", geometric_mean(each["ratio"] for each in results), "<=", 0.5)
    sheet.target("largest p95 ratio", max(each["p95 ratio"] for each in results), "<=", 1.25)
    sheet.notes.append("Each world is played as `evaluate` plays it, with seed 0.")


def _play(policy: Policy, name: str, rounds: int, runs: int) -> Outcome:
    world = WORLDS[name]
    return play_world(policy, world, rounds=rounds, runs=runs, delay=world.delay, seed=0)


def _compared(ours: Outcome, textbook: Outcome) -> Figures:
    return {
        "ratio": float(ours.regret.mean() / textbook.regret.mean()),
        "thompson": float(textbook.regret.mean()),
        "adaptive": float(ours.regret.mean()),
        "p95 ratio": float(np.quantile(ours.regret, 0.95) / np.quantile(textbook.regret, 0.95)),
        "% more clicks": float(100 * (ours.clicks.mean() / textbook.clicks.mean() - 1)),
    }
