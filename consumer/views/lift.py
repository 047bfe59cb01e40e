"""The policy against the holdout, within each stretch of the same ads and the same share."""

from typing import NamedTuple

import numpy as np
from msgspec import UNSET, Struct, UnsetType

from consumer.ledger.names import ad_and_group
from consumer.ledger.rows import Rows
from consumer.policies import Estimate, clicks_gained, lift
from consumer.policies.holdout import Takings, gained, lift_in_takings
from consumer.views.counts import Counts
from consumer.views.takings import Takers
from consumer.wire import ids

_ALL_BUT_STRAYS = 0.99


class Side(Struct):
    impressions: int = 0
    clicks: int = 0
    earned: float | UnsetType = UNSET
    """Of the goal, where the ads are not ranked by clicks."""


class Comparison(Struct):
    """One stretch. Either time is None where it has no end."""

    since_s: int | None
    until_s: int | None
    holdout: float
    served: Side
    held_out: Side
    lift: Estimate | None
    """In `Counts.goal` for each impression."""
    had_choice: bool
    """False where both sides showed one and the same ad, which says nothing of the policy."""


class Proof(NamedTuple):
    stretches: list[Comparison]
    """Those with traffic that could earn the goal, oldest first."""
    latest: Comparison | None
    """The last with a choice since the holdout's share was set. None without a holdout."""
    clicks_gained: Estimate | None
    """Over all stretches."""
    gained: Estimate | None
    """In `Counts.goal`, over those that are listed."""


def proof_of(counts: Counts) -> Proof:
    since_s, noted = counts.goal_since_s, counts.record.stretches
    stretches, takings = _comparisons(counts.selling if since_s else counts, since_s)
    share = counts.record.campaign.rules.holdout_per_mille
    others = [n for n, each in enumerate(noted, 1) if each.holdout_per_mille != share]
    current = [
        each
        for (number, its_share), each in stretches.items()
        if its_share == share and (number > others[-1] if others else True)
    ]
    telling = [each for each in current if each.had_choice] or current
    whole = _comparisons(counts)[0] if since_s else stretches
    sides = [(_pair(s.served), _pair(s.held_out)) for s in whole.values() if s.had_choice]
    clicks = clicks_gained(sides)
    in_goal = clicks if counts.goal == "clicks" else gained(takings)
    return Proof(list(stretches.values()), telling[-1] if telling else None, clicks, in_goal)


def _comparisons(
    counts: Counts, first_s: int = 0
) -> tuple[dict[tuple[int, int], Comparison], list[tuple[Takings, Takings]]]:
    """By the stretch's number and its share. Under a goal, also what those with a choice earned.

    `first_s` is when the counts begin, if they leave earlier ones out.
    """
    rows = counts.sums.by_stretch.summed()
    if not rows.size:
        return {}, []
    groups = [ad_and_group(name)[1] for name in counts.sums.names]
    by_tally = [np.array(list(map(read, groups))) for read in (ids.per_mille_of, ids.is_held_out)]
    shares, held_out = (each[rows.tally] for each in by_tally)
    takers = None if counts.goal == "clicks" else Takers(counts, by_tally[0])
    times_s = [None, *(each.since_s or None for each in counts.record.stretches), None]
    found, takings = {}, []
    numbers, firsts = np.unique(rows.start_s, return_index=True)
    for number, places in zip(
        numbers.tolist(), np.split(np.arange(rows.size), firsts[1:]), strict=True
    ):
        for share in np.flatnonzero(np.bincount(shares[places])).tolist():
            own = places[shares[places] == share]
            sides = rows.where(own[~held_out[own]]), rows.where(own[held_out[own]])
            served, held = (Side(int(e.impressions.sum()), int(e.clicks.sum())) for e in sides)
            had_choice = _had_choice(counts, sides)
            if takers:
                earned = takers.takings(number, sides[0]), takers.takings(number, sides[1])
                served.earned, held.earned = (round(float(e.sizes @ e.times), 4) for e in earned)
                takings += [earned] * had_choice
            ratio = lift_in_takings(*earned) if takers else lift(_pair(served), _pair(held))
            since_s, until_s = times_s[number : number + 2] if number else (None, None)
            since_s = max(since_s or 0, first_s) or None
            found[number, share] = Comparison(
                since_s, until_s, share / 1000, served, held, ratio, had_choice
            )
    return found, takings


def _had_choice(counts: Counts, sides: tuple[Rows, Rows]) -> bool:
    ads = len(counts.index.ads)
    by_ad = np.array([np.bincount(counts.index.rows[e.tally], e.impressions, ads) for e in sides])
    leading = by_ad[:, by_ad.sum(axis=0).argmax()]
    return bool((leading < _ALL_BUT_STRAYS * by_ad.sum(axis=1)).any())


def _pair(side: Side) -> tuple[int, int]:
    return side.impressions, side.clicks
