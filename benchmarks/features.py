"""Learning by features, against Vowpal Wabbit on the same visitors."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean

import numpy as np

from benchmarks.bench import Bench, output_of
from benchmarks.sheet import Sheet
from consumer.campaigns import Policy
from consumer.policies import FloatArray
from consumer.policies.contest import Indices
from producer_sim.evaluate.feature_play import FeatureLearner, play_audience, run_of
from producer_sim.evaluate.plan import Plan
from producer_sim.evaluate.scenario import PLAIN
from producer_sim.feature_worlds import FEATURE_WORLDS, FeatureWorld

_OURS, _BLIND, _PEER = "adaptive + features", "adaptive", "Vowpal Wabbit"
_NURSERY_BATCH = 100

# Vowpal Wabbit's best in each world, of the settings that docs/features.md lists.
SETTINGS = {
    "same-taste": "--squarecb --coin --gamma_scale 30",
    "by-device": "-q UA --squarecb --coin --gamma_scale 10",
    "by-two": "-q UA --cubic UUA --squarecb --coin --gamma_scale 30",
    "by-pair": "-q UA --cubic UUA --squarecb --coin --gamma_scale 100",
    "nursery": "-q UA --cubic UUA --squarecb --gamma_scale 30",
}


@dataclass(frozen=True)
class Run:
    """What every contender meets."""

    values: Indices
    """By [context, feature]."""
    rates: FloatArray
    """By [context, ad]."""
    visitors: Indices
    """Each round's context."""
    delay: int


def against_vowpal_wabbit(bench: Bench, sheet: Sheet) -> None:
    """Regret in the worlds with features and on the Nursery data, against Vowpal Wabbit."""
    ratios = []
    for name, world in FEATURE_WORLDS.items():
        rounds = bench.size(world.rounds, quick=2000)
        regret = _compare(bench, sheet, name, partial(world_run, world, rounds, 0), "regret")
        ratios.append(regret[_PEER] / regret[_OURS])
        sheet.target(f"{name}: {_PEER} / adlever, mean regret", ratios[-1], ">=", 1.5)
        if not world.preferences:
            cost = regret[_OURS] / regret[_BLIND]
            sheet.target(f"{name}: with / without features, mean regret", cost, "<=", 1.15)
    sheet.target(f"{_PEER} / adlever, geometric mean", geometric_mean(ratios), ">=", 2.5)
    path = Path(os.environ.get("ADLEVER_TEST_DATA", ""), "nursery.csv")
    if not path.is_file():
        sheet.notes.append("Nursery is left out: ADLEVER_TEST_DATA names no folder with its file.")
        return
    make = partial(classes_run, path, bench.size(None, quick=500))
    misses = _compare(bench, sheet, "nursery", make, "misses")
    sheet.target(f"nursery: adlever / {_PEER}, mean misses", misses[_OURS] / misses[_PEER], "<", 1)


def world_run(world: FeatureWorld, rounds: int, seed: int, number: int) -> Run:
    """Return the visitors that `evaluate` plays with this seed, each batch in a random order."""
    audience, batches, rng = run_of(world, Plan(rounds, 1, world.delay, seed), number)
    contexts = np.arange(len(audience.shares))
    visitors = np.concatenate([rng.permutation(contexts.repeat(batch)) for batch in batches])
    return Run(audience.values, audience.rates, visitors, world.delay)


def classes_run(path: Path, rounds: int | None, number: int) -> Run:
    """Return one shuffled pass over a table. Its last column names the one ad that is clicked."""
    table = np.loadtxt(path, str, delimiter=",", skiprows=1)
    *values, classes = (np.unique(column, return_inverse=True)[1] for column in table.T)
    visitors = np.random.default_rng(number).permutation(len(table))[:rounds]
    return Run(np.array(values).T, np.eye(classes.max() + 1)[classes], visitors, _NURSERY_BATCH)


def regret_of(run: Run, seed: int, policy: Policy, *, features: bool) -> float:
    values = run.values if features else run.values[:, :0]
    learner = FeatureLearner(policy, PLAIN, None, values, run.rates.shape[1])
    parts = np.split(run.visitors, range(run.delay, len(run.visitors), run.delay))
    batches = (np.bincount(part, minlength=len(values)) for part in parts)
    rng = np.random.default_rng(seed)
    return float(play_audience(learner, run.rates, batches, len(run.visitors), rng).regret[0])


def _compare(
    bench: Bench, sheet: Sheet, name: str, make: Callable[[int], Run], unit: str
) -> dict[str, float]:
    """Return each contender's mean regret."""
    runs = [make(number) for number in range(bench.runs(8))]

    def ours(policy: Policy, *, features: bool) -> list[float]:
        return [regret_of(run, seed, policy, features=features) for seed, run in enumerate(runs)]

    regrets = {
        "thompson": ours("thompson", features=False),
        _BLIND: ours("adaptive", features=False),
        _OURS: ours("adaptive", features=True),
        _PEER: _peer_regrets(bench, SETTINGS[name], runs),
    }
    for contender, each in regrets.items():
        for regret in each:
            sheet.add(f"{name}: {contender}", {unit: regret, f"mean {unit}": fmean(each)})
    sheet.notes.append(f"{name}: {_PEER} plays with --cb_explore_adf {SETTINGS[name]}")
    return {contender: fmean(each) for contender, each in regrets.items()}


def _peer_regrets(bench: Bench, settings: str, runs: Sequence[Run]) -> list[float]:
    paths = [bench.folder / f"{bench.fresh_name()}.npz" for _ in runs]
    for path, run in zip(paths, runs, strict=True):
        np.savez(path, **vars(run))
    regrets: list[float] = json.loads(output_of(bench.peer("features", settings, *paths)))
    return regrets
