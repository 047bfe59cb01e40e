"""What is believed of each ad, and its share of the traffic. Many campaigns are done at once."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from consumer.policies import FloatArray, chance_of_best, interval
from consumer.policies.beta import Shapes
from consumer.policies.worth import Worth
from consumer.views.audience import chooses_by_context, traffic_shares
from consumer.views.counts import Counts

_INTERVALS_AT_ONCE = 150
"""Keeps the tables in the processor's cache."""


class Beliefs(NamedTuple):
    """One campaign's, by ad. `Standing` says what each means."""

    low: FloatArray
    high: FloatArray
    chance_of_best: FloatArray
    share: FloatArray
    """These two are NaN for an ad that is not active."""
    worth: Worth


def beliefs_of(campaigns: Sequence[Counts], shares: Sequence[FloatArray | None]) -> list[Beliefs]:
    """Each campaign has ads. `shares` has its `traffic_shares`, where they are known."""
    pairs = list(zip(campaigns, shares, strict=True))
    contests = [
        _active(counts, counts.allocator.worth.alpha, counts.allocator.worth.beta)
        for counts in campaigns
    ]
    contests += [_bare_draws(counts) if share is None else None for counts, share in pairs]
    chances = _chances(contests)
    bounds = _intervals([(counts.allocator.alpha, counts.allocator.beta) for counts in campaigns])
    found = []
    for number, (counts, share) in enumerate(pairs):
        best, drawn = chances[number], chances[len(pairs) + number]
        if share is None:
            share = traffic_shares(counts) if drawn is None else drawn
        by_ad = np.full((2, len(counts.index.ads)), np.nan)
        by_ad[0, counts.index.active], by_ad[1, counts.index.active] = best, share
        found.append(Beliefs(*bounds[number], by_ad[0], by_ad[1], counts.allocator.worth))
    return found


def _active(counts: Counts, alpha: FloatArray, beta: FloatArray) -> Shapes | None:
    active = counts.index.active
    return (alpha[active], beta[active]) if len(active) else None


def _bare_draws(counts: Counts) -> Shapes | None:
    """The Betas whose chances of the largest draw are the shares, if no other rule has a say."""
    shapes = counts.allocator.drawn_shapes
    is_bare = counts.allocator.is_bare_contest and not chooses_by_context(counts)
    return _active(counts, *shapes) if shapes and is_bare else None


def _chances(contests: list[Shapes | None]) -> list[FloatArray | None]:
    """Contests with equally many ads are integrated together, and equal ones once."""
    keys = [each and (each[0].tobytes(), each[1].tobytes()) for each in contests]
    by_size = defaultdict[int, dict[object, Shapes]](dict)
    for key, shapes in zip(keys, contests, strict=True):
        if shapes:
            by_size[len(shapes[0])][key] = shapes
    found: dict[object, FloatArray] = {}
    for alike in by_size.values():
        alpha, beta = map(np.array, zip(*alike.values(), strict=True))
        found.update(zip(alike, chance_of_best(alpha, beta), strict=True))
    return list(map(found.get, keys))


def _intervals(posteriors: list[Shapes]) -> list[tuple[FloatArray, FloatArray]]:
    if not posteriors:
        return []
    shapes = np.concatenate(posteriors, axis=1)
    pieces = np.array_split(shapes, 1 + shapes.shape[1] // _INTERVALS_AT_ONCE, axis=1)
    low, high = np.concatenate([interval(*piece) for piece in pieces], axis=1)
    ends = np.cumsum([len(alpha) for alpha, _ in posteriors]).tolist()
    return [(low[a:b], high[a:b]) for a, b in zip([0, *ends], ends, strict=False)]
