"""How much each impression says of its ad's rate among all of the campaign's visitors.

Where the logger chose without regard to the visitor, all impressions say as much, whatever their
propensities, and weighting them would only add noise. Where it knew the visitor, an ad's own
visitors are not typical. They are then weighted by their inverse propensities.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.policies import FloatArray
from consumer.policies.contest import Indices
from producer_sim.evaluate.evidence import Evidence

_EARLIER_ROWS = 8
_DEPENDENT_Z = 3.5
# A policy that learns between two impressions also makes their propensities add up to more than 1.
_OVERFULL_SUM, _OVERFULL_SHARE = 1.2, 0.05
_LEAST_HOLDOUT = 0.01
_UNREACHED_Z = 3.0


class Weights(NamedTuple):
    of_row: FloatArray
    """At most 1 on average. An ad's add up to its effective sample size."""
    unreached: FloatArray
    """By pair: the share of the visitors to whom the logger next to never showed the ad."""
    targeted: NDArray[np.bool_]
    """By campaign: whether the logger chose by the visitor."""


def weights_of(evidence: Evidence, period: Indices) -> Weights:
    """`period` is by row. Weights are compared only within one, as propensities move with time."""
    overfull = _is_overfull(evidence)
    targeted = overfull | _rewards_follow_propensity(evidence)
    weights, unreached = np.ones(len(period)), np.zeros(len(evidence.names))
    if not targeted.any():
        return Weights(weights, unreached, targeted)
    held_out, has_holdout = _holdout(evidence)
    inverse, missed = _inverse_propensities(evidence, period)
    by_holdout = has_holdout[evidence.campaign]
    weights = np.where(targeted[evidence.campaign], np.where(by_holdout, held_out, inverse), 1.0)
    return Weights(weights, missed * (overfull & ~has_holdout)[evidence.owner], targeted)


def _is_overfull(evidence: Evidence) -> NDArray[np.bool_]:
    """Whether successive visitors often get different ads that cannot both have been so likely.

    A holdout's propensities, and those of later positions, are from other contests.
    """
    (rows,) = evidence.in_first_position.nonzero()
    order = rows[evidence.campaign[rows].argsort(stable=True)]
    campaign, ad = evidence.campaign[order], evidence.ad[order]
    chance = evidence.propensity[order]
    chance[_is_one_in(np.rint(1 / chance).clip(2), chance)] = 0
    clash = (np.diff(ad) != 0) & (np.diff(campaign) == 0)
    clash &= chance[1:] + chance[:-1] > _OVERFULL_SUM
    clashes = np.bincount(campaign[1:][clash], minlength=len(evidence.campaigns))
    return np.asarray(clashes > _OVERFULL_SHARE * np.bincount(campaign) + 5)


def _rewards_follow_propensity(evidence: Evidence) -> NDArray[np.bool_]:
    """A score test: does an ad earn differently when its propensity is above its recent ones?

    Only earlier impressions set the level, since a click raises the propensities that follow it.
    """
    order = evidence.pair.argsort(stable=True)
    pair, chance = evidence.pair[order], evidence.propensity[order]
    shown, place = np.bincount(pair), np.arange(len(pair))
    start = np.maximum(place - _EARLIER_ROWS, (shown.cumsum() - shown)[pair])
    before = np.append(0, chance.cumsum())
    recent = (before[place] - before[start]) / np.maximum(place - start, 1)
    # Rounding makes it exactly 0 where the propensity is constant.
    excess = np.round(chance - recent, 6) * (place > start)
    squares, found = np.bincount(pair, excess**2), np.zeros(len(evidence.campaigns), bool)
    for reward in evidence.clicked[order], evidence.earned[order] > 0:
        rate = np.bincount(pair, reward) / shown
        score = np.bincount(pair, excess * (reward - rate[pair])).astype(float)
        # A third of it is from the clicks seen, so that one at an odd propensity cannot decide.
        variance = squares * rate * (1 - rate) + np.bincount(pair, excess**2 * reward) / 2
        found |= _beyond_chance(evidence, score, variance / 1.5)
    return found


def _beyond_chance(
    evidence: Evidence, score: FloatArray, variance: FloatArray
) -> NDArray[np.bool_]:
    """Test each campaign's ads for a common sign, and for any pattern (Wilson and Hilferty)."""

    def totals(by_pair: FloatArray) -> FloatArray:
        return np.add.reduceat(by_pair, evidence.first_pairs)

    common = totals(score) ** 2 > _DEPENDENT_Z**2 * totals(variance)
    freedom = np.maximum(totals((variance > 0).astype(float)), 1)
    statistic, spread = totals(score**2 / np.maximum(variance, 1e-300)), 2 / (9 * freedom)
    z = (np.cbrt(statistic / freedom) - 1 + spread) / np.sqrt(spread)
    return np.asarray(common | (z > _DEPENDENT_Z))


def _is_one_in(ads: NDArray[np.number], propensity: FloatArray) -> NDArray[np.bool_]:
    """Whether each is that of a uniform choice among so many ads, but for rounding."""
    return np.abs(propensity * ads - 1) < 0.002


def _holdout(evidence: Evidence) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return the rows chosen uniformly, and the campaigns in which every ad has such to the end."""
    even = _is_one_in(evidence.ad_counts[evidence.campaign], evidence.propensity)
    one_position = np.bincount(evidence.campaign, ~evidence.in_first_position) == 0
    late = even & (2 * evidence.turn >= evidence.impressions[evidence.campaign])
    fewest = np.minimum.reduceat(np.bincount(evidence.pair, late), evidence.first_pairs)
    enough = 2 * fewest * evidence.ad_counts >= _LEAST_HOLDOUT * evidence.impressions
    return even, enough & one_position


def _inverse_propensities(evidence: Evidence, period: Indices) -> tuple[FloatArray, FloatArray]:
    """Return truncated weights by row, and by pair the share of the visitors that they miss."""
    pair, periods = evidence.pair, period.max() + 1
    cell, stretch = pair * periods + period, evidence.campaign * periods + period
    visitors = np.bincount(stretch)[stretch]
    shown = np.bincount(pair)
    # Ionides (2008): no weight above the ad's usual one times the root of its impressions.
    weights = np.minimum(
        1 / evidence.propensity, visitors / np.bincount(cell)[cell] * np.sqrt(shown[pair])
    )
    stand_for = np.bincount(cell, weights)[cell]
    reach = np.bincount(pair, stand_for / visitors) / shown
    weights *= np.bincount(cell)[cell] / stand_for
    effective = shown**2 / np.bincount(pair, weights**2)
    missed = np.where(reach * (1 + _UNREACHED_Z / np.sqrt(effective)) < 1, 1 - reach, 0)
    return weights * (effective / shown)[pair], missed
