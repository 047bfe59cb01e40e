"""Who a visitor is: the values that a request or an impression gives for a campaign's features."""

import math
from collections.abc import Mapping, Sequence

from consumer import limits

Context = tuple[str, ...]
"""A value for each of a campaign's features, in their order."""

MISSING = ""


def context_of(given: Mapping[str, object] | None, features: Sequence[str]) -> Context:
    """Keys that are not features are skipped."""
    return tuple([value_text((given or {}).get(feature)) for feature in features])


def value_text(value: object) -> str:
    """Spell a value so that 3, 3.0 and "3" are the same, as are true and "true".

    A list, an object, null, NaN and a blank are missing. Long text is cut.
    """
    if isinstance(value, str):
        return value.strip()[: limits.FEATURE_VALUE_LENGTH].rstrip()
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int) or (isinstance(value, float) and not math.isnan(value)):
        return str(value).removesuffix(".0")[: limits.FEATURE_VALUE_LENGTH]
    return MISSING


def sendable_text(value: object) -> str:
    """As `value_text`, but text that is not UTF-8, or has half a surrogate pair, is missing."""
    text = value_text(value)
    return text if text.isascii() or text == text.encode(errors="ignore").decode() else MISSING
