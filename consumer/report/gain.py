"""What a campaign earned beyond an even split of its traffic, estimated without a holdout.

An ad's earnings in a period are its impressions, times its rate, times the period's level. An even
split would have earned each period's level times the mean rate of the ads that were running.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from consumer.changes import Entry
from consumer.policies import Estimate, FloatArray
from consumer.policies.beta import log_beta_function
from consumer.policies.holdout import LEVEL
from consumer.report.beliefs import Beliefs
from consumer.report.series import Series
from consumer.views.ad_index import AdIndex

_Mask = NDArray[np.bool_]

_SWEEPS, _MEAN_STEPS, _DRAWS = 200, 10, 400
# Of the Gamma that the ads' rates come from: they differ by 100% at first, and at last not at all.
_SHAPES = np.array([1, 2, 4, 10, 25, 100, 400, 2500, 2e4, 1e6])
_TINY = 1e-12


def running(series: Series, index: AdIndex, entries: Iterable[Entry]) -> _Mask:
    """By [ad, period]: from its first impression on, except while it is known to have been off.

    A policy can leave a poor ad unshown for weeks, so a gap in its impressions says nothing.
    """
    shown = series.impressions > 0
    is_on = np.ones(shown.shape, bool)
    for entry in entries:
        later = series.ends_s > entry.at_s
        for ad, change in entry.change.ads.items():
            if (after := change.after) and ad in index.campaign.ads:
                is_due = (after.start_s < series.ends_s) & (series.starts_s < after.end_s)
                is_on[index.row_of[ad], later] = is_due[later] & (after.state == "active")
    has_more = np.logical_or.accumulate(shown[:, ::-1], axis=1)[:, ::-1]
    has_more[index.active] = True
    return np.asarray(shown | np.logical_or.accumulate(shown, axis=1) & has_more & is_on)


def estimated_gain(
    series: Series, ran: _Mask, changed_s: FloatArray, beliefs: Beliefs
) -> Estimate | None:
    """`changed_s` is by ad. None unless something was earned while there was a choice."""
    earned = series.earnings.sum(axis=0)
    if not earned[ran.sum(axis=0) > 1].any():
        return None
    # What came before an ad's change is an ad of its own.
    before = (series.starts_s + series.ends_s) / 2 < changed_s[:, None]
    changed = before.any(axis=1)
    shown, lumps, even = (
        np.concatenate([each * ~before, (each * before)[changed]])
        for each in (
            series.impressions / beliefs.audience_factors[:, None],
            series.earnings / series.lump,
            ran / np.maximum(ran.sum(axis=0), 1),
        )
    )
    random = np.random.default_rng(0)
    rates = _drawn_rates(shown, lumps, random)
    doubts = np.append(beliefs.audience_doubts, beliefs.audience_doubts[changed])
    for_all = rates * random.lognormal(-doubts / 2, np.sqrt(doubts), rates.shape)
    shares = shown / np.maximum(series.impressions.sum(axis=0), 1)
    levels = earned / np.maximum(rates @ shares, _TINY)
    gains = earned.sum() - np.vecdot(for_all @ even, levels)
    luck = random.normal(0, _luck_of_split(for_all, even, levels, series.impressions.sum(axis=0)))
    low, high = np.quantile(gains + luck, [LEVEL / 2, 1 - LEVEL / 2]).tolist()
    return Estimate(float(gains.mean()), low, high)


def _luck_of_split(
    rates: FloatArray, even: FloatArray, levels: FloatArray, shown: FloatArray
) -> FloatArray:
    """By draw, the standard deviation of an even split's earnings, from the ads that it draws.

    A split at random is a little uneven. Where ads differ much, that would pass for a gain or loss.
    """
    variances = np.maximum(rates**2 @ even - (rates @ even) ** 2, 0)
    return np.asarray(np.sqrt(variances * levels**2 @ (1 / np.maximum(shown, 1))))


def _drawn_rates(shown: FloatArray, lumps: FloatArray, random: np.random.Generator) -> FloatArray:
    """By [draw, ad]. Each draw takes a prior's shape, then its mean, and then the ads' rates.

    The policy shows what was lucky. A prior that can hold the ads equal keeps that from passing
    for a gain.
    """
    earned, exposure = _evidence(shown, lumps)
    shapes, means = _SHAPES[:, None], np.ones((len(_SHAPES), 1))
    for _ in range(_MEAN_STEPS):
        say = 1 / (shapes / means + exposure)
        means = (np.vecdot(say, earned) / np.vecdot(say, exposure))[:, None]
    doubts = 1 / (1 + np.vecdot(shapes * say, exposure))
    grown = shapes + earned
    log_rising = -log_beta_function(*np.broadcast_arrays(shapes, earned + 1)) - np.log(grown)
    log_fits = log_rising + earned * np.log(say) - shapes * np.log1p(exposure * means / shapes)
    log_weights = log_fits.sum(axis=1) + np.log(doubts) / 2
    weights = np.exp(log_weights - log_weights.max())
    drawn = random.choice(len(weights), _DRAWS, p=weights / weights.sum())
    means = means[drawn] * random.lognormal(0, np.sqrt(doubts[drawn]))[:, None]
    return np.asarray(random.gamma(grown[drawn], 1 / (shapes[drawn] / means + exposure)))


def _evidence(shown: FloatArray, lumps: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each ad's lumps, and those that an average ad would have had in its place.

    Both count only as far as other ads were shown beside it, as only that tells it from the level.
    """
    earned, by_period, rates = lumps.sum(axis=1), lumps.sum(axis=0), np.ones(len(shown))
    for _ in range(_SWEEPS):
        levels = by_period / np.maximum(rates @ shown, _TINY)
        exposure = shown @ levels
        rates = (earned + 1) / (exposure + 1)
    due = shown * levels * rates[:, None]
    compared = np.vecdot(due, 1 - due / np.maximum(due.sum(axis=0), _TINY))
    weights = np.clip(2 * compared / np.maximum(due.sum(axis=1), _TINY), _TINY, 1)
    return weights * earned, weights * exposure
