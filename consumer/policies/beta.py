"""The Beta distribution, for many ads at once.

It is handled in log-odds, z = ln(x / (1 - x)). There its density, x^alpha (1 - x)^beta over a
constant, is smooth and has one peak, at ln(alpha / beta), whatever the shapes.
"""

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
Shapes = tuple[FloatArray, FloatArray]
"""Alpha and beta."""

_TAIL = 0.025
# Points on either side of a peak, by how far the log density has fallen there.
_FALLS = np.sinh(np.linspace(0.07, 2.4, 22))[:, None] ** 2 / 2


def reach_below(alpha: FloatArray, beta: FloatArray, fall: FloatArray | float) -> FloatArray:
    """Return about how far below its peak the log density has dropped by `fall`.

    At most exp(-fall) of the mass lies beyond. Swap the shapes for the reach above.
    """
    # Log-odds are the difference of two log-Gamma variables, each with a long tail below it
    # and a short one above.
    long, short = fall / alpha, fall / beta
    long += np.tanh(np.sqrt(2 * long))
    short = np.log1p(short + np.sqrt(2 * short))
    return np.sqrt(long * long + short * short)


def log_beta_function(alpha: FloatArray, beta: FloatArray) -> FloatArray:
    """Return ln B(alpha, beta), by Stirling's series after two steps of the Gamma recurrence."""
    shapes = np.array([alpha, beta, alpha + beta])
    x = shapes + 2
    series = (1 / 12 - (1 / 360 - 1 / 1260 / (x * x)) / (x * x)) / x
    log_gamma = (x - 0.5) * np.log(x) + series - np.log(shapes * (shapes + 1))
    result: FloatArray = log_gamma[0] + log_gamma[1] - log_gamma[2] + (np.log(2 * np.pi) / 2 - 2)
    return result


def log_rate(log_odds: FloatArray) -> FloatArray:
    """Return ln(x), exact at both ends. Negate the argument for ln(1 - x)."""
    return np.minimum(log_odds, 0) - np.log1p(np.exp(-np.abs(log_odds)))


def masses(density: FloatArray, slope: FloatArray, steps: FloatArray) -> FloatArray:
    """Integrate over each step of the first axis, by the cubic that has these ends and slopes."""
    result = slope[:-1] - slope[1:]
    result *= steps / 6
    result += density[:-1]
    result += density[1:]
    result *= steps / 2
    return result


def interval(alpha: FloatArray, beta: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the rates between which each posterior has its middle 95%."""
    both = np.concatenate([alpha, beta], dtype=float), np.concatenate([beta, alpha], dtype=float)
    log_odds = _lower_quantile(*both)
    log_odds[len(alpha) :] *= -1
    rates = np.exp(log_rate(log_odds))
    return rates[: len(alpha)], rates[len(alpha) :]


def _lower_quantile(alpha: FloatArray, beta: FloatArray) -> FloatArray:
    peak = np.log(alpha / beta)
    below, above = reach_below(alpha, beta, _FALLS[::-1]), reach_below(beta, alpha, _FALLS)
    z = np.concatenate([peak - below, peak[None], peak + above])
    log_x = log_rate(z)
    log_density = alpha * log_x + beta * (log_x - z)
    density = np.exp(log_density - log_density[len(_FALLS)])
    slope = density * (alpha - (alpha + beta) * np.exp(log_x))
    mass = masses(density, slope, z[1:] - z[:-1]).cumsum(axis=0)

    # Between the two points round the quantile, z is close to a cubic in the log of the mass.
    wanted = _TAIL * mass[-1]
    ends = (mass < wanted).sum(axis=0) + np.array([[-1], [0]]), np.arange(len(alpha))
    (z0, z1), (log0, log1) = z[1:][ends], np.log(mass[ends])
    bend0, bend1 = mass[ends] / density[1:][ends] * (log1 - log0) - (z1 - z0)
    t = (np.log(wanted) - log0) / (log1 - log0)
    quantile: FloatArray = z0 + t * (z1 - z0 + (1 - t) * (bend0 - t * (bend0 + bend1)))
    return quantile


def total(values: np.ndarray) -> FloatArray:
    """Sum over the ads, which lie along the last axis."""
    sums: FloatArray = values.sum(axis=-1, keepdims=True)
    return sums
