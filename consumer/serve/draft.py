"""A reply whose slots are being filled, and the random numbers that fill them."""

from dataclasses import dataclass
from random import Random

import numpy as np

from consumer.policies.lottery import Chances, Lottery
from consumer.policies.race import Race
from consumer.wire import ids
from consumer.wire.selections import Selection


class Rng:
    """One thread's random numbers, singly and in bulk, and its supply of selection ids."""

    def __init__(self, seed: int | None = None) -> None:
        self.random = Random(seed).random
        self.numpy = np.random.default_rng(seed)
        self.ids = ids.new_ids()


@dataclass(slots=True)
class Draft:
    """The selections so far for one request. An ad's place is its index in `lottery.ads`."""

    lottery: Lottery
    chances: Chances
    """Those that the last slot was drawn with."""
    left_out: set[int]
    """The places of the ads that the request excludes, or that already fill a slot."""
    slots: int
    """How many are still to fill."""
    id_suffix: str
    """Names the request's group if the campaign has a holdout, and is otherwise empty."""
    selections: list[Selection]
    race: Race | None
    """For a user of a sticky campaign, this decides the draws in place of random numbers."""

    def add(self, place: int, probability: float, rng: Rng) -> None:
        ad = self.lottery.ads[place]
        self.selections.append(Selection(next(rng.ids) + self.id_suffix, ad, probability))
        self.left_out.add(place)
        self.slots -= 1
