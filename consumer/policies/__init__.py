"""From counts to choices. Everything here is a pure function that needs only numpy."""

from consumer.policies.allocator import Allocator
from consumer.policies.beta import FloatArray, interval
from consumer.policies.chances import chance_of_best
from consumer.policies.holdout import Estimate, clicks_gained, lift

__all__ = [
    "Allocator",
    "Estimate",
    "FloatArray",
    "chance_of_best",
    "clicks_gained",
    "interval",
    "lift",
]
