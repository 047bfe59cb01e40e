"""Vowpal Wabbit's contextual bandit in memory, behind redis-py, replies pipelined.

Arguments: the channel, and the ads as JSON. It parses each ad and each context only once, and it
never learns, which costs a prediction the same as if it had.
"""

import sys
from functools import cache
from random import choices
from typing import Any

import orjson
from transport import serve
from vowpalwabbit import Example, Workspace


def main(channel: str, names: str) -> None:
    model = Workspace("--cb_explore_adf --quiet -q UA --squarecb --gamma_scale 30 --coin")
    ads = orjson.loads(names)
    actions, places = [Example(model, f"|A ad={ad}") for ad in ads], range(len(ads))

    @cache
    def examples(*context: tuple[str, str]) -> list[Example]:
        return [Example(model, "shared |U " + " ".join(map("=".join, context))), *actions]

    def choose(request: dict[str, Any]) -> tuple[str, float]:
        chances = model.predict(examples(*request["context"].items()))
        (won,) = choices(places, chances)
        return ads[won], chances[won]

    serve(channel, choose)


if __name__ == "__main__":
    main(*sys.argv[1:])
