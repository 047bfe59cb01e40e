"""How many orders a click on each ad brings, before its own are seen.

A click counts as many trials, of which few bring an order. It may then bring several, and the prior
that is learned for click rates serves here too. Ads lie along the last axis.
"""

import numpy as np

from consumer.policies import adaptive
from consumer.policies.beta import FloatArray, Shapes, log_beta_function, total
from consumer.policies.sales import Sales

GUESSED_RATE = 0.02
"""Orders for each click, until the campaign has some."""

_RARE = 1e-3
# Orders for each click go as a power of the click rate. This is the guess at it, with its variance,
# its bound, and the variance of the log that it leaves.
_SLOPE, _SLOPE_DOUBT, _STEEPEST, _UNEXPLAINED = -0.3, 0.2, -0.9, 0.25
# This share of ads are unlike the rest. Their prior has this shape, and this many times the mean.
_EXCEPTIONS, _EXCEPTIONAL_SHAPE, _EXCEPTIONAL_MEAN = 0.01, 0.5, 10


def pooled_rate(sales: Sales) -> FloatArray:
    return (total(sales.orders) + 0.5) / (total(sales.due) + 0.5 / GUESSED_RATE)


def trials_a_click(sales: Sales) -> FloatArray:
    return pooled_rate(sales) / _RARE


def prior_of_trials(sales: Sales, click_rates: FloatArray, least: FloatArray) -> Shapes:
    """Return each ad's Beta of orders for a trial. It expects `least` orders a click, or more."""
    trials = trials_a_click(sales)
    tried = sales.due * trials
    tilt = _tilt(tried * _RARE, sales.orders, np.log(click_rates))
    # One more ad holds the trials of the guess, to which `learned_prior` adds its half order.
    orders = np.concatenate([sales.orders, np.zeros(trials.shape)], axis=-1)
    alike = np.concatenate([tried * tilt, np.full(trials.shape, 0.5 / _RARE)], axis=-1)
    alpha, beta = adaptive.learned_prior(np.maximum(alike, 2 * orders), orders)
    raised = least / trials > alpha * tilt / beta
    usual = (
        np.where(raised, 1, alpha),
        np.where(raised, trials / np.where(raised, least, 1), beta / tilt),
    )
    return _allowing_for_exceptions(usual, tried, sales.orders)


def _allowing_for_exceptions(usual: Shapes, tried: FloatArray, orders: FloatArray) -> Shapes:
    """Move each ad's prior towards a wide one, by the chance that its counts come from that."""
    alpha = np.array([usual[0], np.full(tried.shape, _EXCEPTIONAL_SHAPE)])
    beta = np.array([usual[1], usual[1] / usual[0] * _EXCEPTIONAL_SHAPE / _EXCEPTIONAL_MEAN])
    fits = log_beta_function(alpha + orders, beta + tried) - log_beta_function(alpha, beta)
    is_usual = 1 / (1 + _EXCEPTIONS * np.exp(np.minimum(fits[1] - fits[0], 50)))
    return alpha[1] * (alpha[0] / alpha[1]) ** is_usual, beta[1] * (beta[0] / beta[1]) ** is_usual


def _tilt(expected: FloatArray, orders: FloatArray, log_click_rates: FloatArray) -> FloatArray:
    """Return each ad's orders for a click, against the others', as its click rate foretells them.

    Where an ad wins its clicks with a promise that the page does not keep, they are worth less.
    """
    weight = expected / (1 + expected * _UNEXPLAINED) + 1e-9
    across, up = (
        each - total(weight * each) / total(weight)
        for each in (log_click_rates, np.log((orders + 0.5) / (expected + 0.5)))
    )
    slope = (total(weight * across * up) + _SLOPE / _SLOPE_DOUBT) / (
        total(weight * across * across) + 1 / _SLOPE_DOUBT
    )
    tilt: FloatArray = np.exp(np.clip(slope, _STEEPEST, 0) * across)
    return tilt
