"""A leader whose standing rests on the level, because no other ad was shown beside it.

Only traffic to the others can tell a collapse from a quiet night or a stalled topic, so `Allocator`
gives them some until it has. Counts are by [run, ad, period].
"""

import numpy as np
from numpy.typing import NDArray

from consumer.policies.beta import FloatArray
from consumer.policies.changes import Segments, own_step, score
from consumer.policies.levels import leader_of, onwards

Mask = NDArray[np.bool_]

# A fall is looked for in this many of the latest clicks, or else in the latest day and a half.
_WINDOW_CLICKS = 1000
_WINDOW_S = 36 * 3600
# It must have this squared z-score, and matter even after this many of the level's usual moves.
_FALL = 9
_USUAL = 1.5
# The check ends at these log-odds that all ads fell, or once the other ads have had the traffic to
# show this squared z-score.
_CLEARED = 4
_LONGEST = 40
# In case it ended wrongly, they always get the traffic to earn this share of the missing clicks.
_RETRIAL = 0.01
# A steady decline is no such fall. It is measured without this share of the leader's latest clicks,
# and taken less this many standard errors. Over the whole timeline, its log is at most the last.
_LATEST = 0.1
_SLOPE_ERRORS = 0.5
_STEEPEST = 3
# A leader within this many standard deviations of the levels' doubt of a rival with this many
# clicks must be compared with others, until that is worth `_PAIRED_CLICKS`.
_CLOSE = 3
_LEAST_DOUBT = 0.001
_RIVAL_CLICKS = 20
_PAIRED_CLICKS = 60
_WELL_MEASURED = 100
_TINY = 1e-9


def find_suspects(
    exposure: FloatArray, clicks: FloatArray, ages_s: FloatArray, found: Segments
) -> tuple[Mask, FloatArray]:
    """Mark the leaders that have fallen, and return the share of each ad's rate that is in doubt.

    That is 0 but for those leaders, and for those too little compared with a close rival.
    Here a silent period's rewards count as due.
    """
    fit, by_ad = found.fit, clicks.sum(axis=2)
    expected = (fit.rates[:, None] @ exposure)[:, 0]
    leader = np.arange(len(clicks)), leader_of(exposure, expected)
    rate = fit.rates[leader][:, None]
    # These hold expected clicks and then clicks, by [run, period].
    everyone = np.array([expected * fit.cycle, clicks.sum(axis=1)])
    own = np.array([exposure[leader] * rate * fit.cycle, clicks[leader]])

    close = (np.log(rate / fit.rates) < _CLOSE * np.sqrt(fit.doubt)) & (by_ad > _RIVAL_CLICKS)
    close[leader] = False
    paired = np.vecdot(own[0], 1 - own[0] / (everyone[0] + _TINY))
    doubt = (fit.doubt * (close & (fit.doubt > _LEAST_DOUBT))).max(axis=1)
    unpaired = -np.expm1(-_CLOSE * np.sqrt(doubt)) * (paired < _PAIRED_CLICKS)

    rivals = fit.rates * (1 + 1 / np.sqrt(by_ad + 4)) / rate
    rivals[leader] = 0
    recent = (onwards(everyone[1]) - everyone[1] < _WINDOW_CLICKS) | (ages_s < _WINDOW_S)
    due, seen = own * (np.arange(len(ages_s)) >= found.since[leader][:, None])
    decline = _decline(due, seen, ages_s)
    own[0] *= decline
    everyone[0] *= decline
    fall = _fall(own * recent, everyone, found.since[leader], rivals.max(axis=1))
    is_leader = np.arange(by_ad.shape[1]) == leader[1][:, None]
    return is_leader & (fall > 0)[:, None], is_leader * np.maximum(fall, unpaired)[:, None]


def _decline(due: FloatArray, seen: FloatArray, ages_s: FloatArray) -> FloatArray:
    """Return, by [run, period], the steady decline that the leader's earlier clicks show."""
    middles = (ages_s + np.append(ages_s[1:], 0)) / (2 * max(ages_s[0], 1))
    earlier = onwards(due) > _LATEST * due.sum(axis=1, keepdims=True)
    due, seen = due * earlier, seen * earlier
    older = middles - (due @ middles / (due.sum(axis=1) + _TINY))[:, None]
    information = np.vecdot(due, older * older) + _TINY
    slope = np.vecdot(seen, older) / information - _SLOPE_ERRORS / np.sqrt(information)
    decline: FloatArray = np.exp(np.clip(slope, 0, _STEEPEST)[:, None] * older)
    return decline


def _fall(
    own: FloatArray, everyone: FloatArray, since: np.ndarray, rival: FloatArray
) -> FloatArray:
    """Return the share of its rate that the leader has lost with no known cause.

    It is 0 unless the rate has dropped below `rival`, which is a share of it too.
    """
    fall, periods = np.zeros(len(since)), np.arange(own.shape[2])
    others = (everyone - own) * (own[0] > everyone[0] / 4)
    # Look twice, so that a fall that all ads shared does not hide a later one.
    for _ in range(2):
        own = own * (periods >= since[:, None])
        excess, variance = own_step(*own)
        falls = score(np.minimum(excess, 0), variance)
        since, fell = falls.argmax(axis=1), falls.max(axis=1) > _FALL
        if not fell.any():
            break
        after = periods >= since[:, None]
        left, unexplained = _check(own, others, after)
        usual = np.exp(_USUAL * _spread(*everyone * ~after))
        fallen = fell & unexplained & (left * usual < rival)
        fall = np.maximum(fall, fallen * np.maximum(1 - left, _TINY))
    return fall


def _check(own: FloatArray, others: FloatArray, after: Mask) -> tuple[FloatArray, Mask]:
    """Return what is left of the leader's rate, and whether the others have yet to show the same.

    This is a sequential probability ratio test on their clicks.
    """
    due_before, before = (own * ~after).sum(axis=2) + _TINY
    (due, seen), (others_due, others_seen) = (own * after).sum(axis=2), (others * after).sum(axis=2)
    due, others_due = due * before / due_before, others_due * before / due_before
    left = (seen + 0.5) / (due + 0.5)
    all_fell = others_due * (1 - left) + others_seen * np.log(left)
    undecided = (all_fell < _CLEARED) & (others_due * (1 - left) ** 2 < _LONGEST)
    return left, undecided | (others_due < _RETRIAL * (due - seen))


def _spread(due: FloatArray, seen: FloatArray) -> FloatArray:
    """Return the standard deviation of the periods' levels, relative to their mean."""
    due = due * (seen.sum(axis=1) / (due.sum(axis=1) + _TINY))[:, None]
    weights = (due + _WELL_MEASURED) ** -2
    excess = np.vecdot(weights, (seen - due) ** 2 - due) / (np.vecdot(weights, due * due) + 1)
    spread: FloatArray = np.sqrt(np.clip(excess, 0, 1))
    return spread
