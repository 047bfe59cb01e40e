"""Plays Vowpal Wabbit's contextual bandit, learning after each batch of visitors.

Arguments: its settings as one string, then a .npz file for each run. A file holds `values` by
[context, feature], `rates` by [context, ad], each visitor's context as `visitors`, and `delay`.
Prints each run's regret, in expectation against the best ad for each visitor.
"""

import json
import sys

import numpy as np
from vowpalwabbit import Example, Workspace


def play(settings: str, path: str, seed: int) -> float:
    with np.load(path) as run:
        values, rates, visitors = run["values"], run["rates"], run["visitors"]
        delay = int(run["delay"])
    rng = np.random.default_rng(seed)
    model = Workspace(f"--cb_explore_adf --quiet -b 22 --random_seed {seed} {settings}")
    ads = [Example(model, f"|A ad={ad}") for ad in range(rates.shape[1])]
    regret = 0.0
    for start in range(0, len(visitors), delay):
        batch = visitors[start : start + delay]
        contexts, rows = np.unique(batch, return_inverse=True)
        shared = [Example(model, shared_line(values[context])) for context in contexts]
        chances = np.array([model.predict([each, *ads]) for each in shared])[rows]
        chances /= chances.sum(axis=1, keepdims=True)
        shown = rng.multinomial(1, chances).argmax(axis=1)
        clicked = rng.random(len(batch)) < rates[batch, shown]
        regret += float((rates[batch].max(axis=1) - rates[batch, shown]).sum())
        for row, ad, click, chance in zip(rows, shown, clicked, chances, strict=True):
            labelled = Example(model, f"0:{-int(click)}:{chance[ad]} |A ad={ad}")
            model.learn([shared[row], *ads[:ad], labelled, *ads[ad + 1 :]])
    return regret


def shared_line(values: np.ndarray) -> str:
    return "shared |U " + " ".join(f"f{feature}={value}" for feature, value in enumerate(values))


if __name__ == "__main__":
    print(json.dumps([play(sys.argv[1], path, seed) for seed, path in enumerate(sys.argv[2:])]))
