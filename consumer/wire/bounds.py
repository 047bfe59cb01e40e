"""The size and nesting limits, checked before a parser sees the bytes."""

import re
from itertools import accumulate
from typing import NamedTuple

from consumer import limits

SURELY_WITHIN_BYTES = 2 * limits.NESTING
"""Valid JSON that is no longer than this is within every limit."""

_STRING = rb'"(?:[^"\\]++|\\.)*+"?'
# Makes every digit a 0 and every bracket a brace, so that one search finds each.
_SHAPES = bytes.maketrans(b"123456789[]", b"000000000{}")
# A whole number can be a name, and has to keep to a name's length.
_LONG_NUMBER = b"0" * (limits.NAME_LENGTH + 1)


class Excess(NamedTuple):
    reason: str
    """The label for a dead letter."""
    message: str


def excess(document: bytes, max_bytes: int) -> Excess | None:
    """Return the limit that `document` is over, if any."""
    if len(document) > max_bytes:
        return Excess("too_large", f"{len(document):,} bytes are over the limit of {max_bytes:,}")
    shapes = document.translate(_SHAPES)
    if shapes.count(b"{") <= limits.NESTING and _LONG_NUMBER not in shapes:
        return None
    shapes = re.sub(_STRING, b" ", shapes, flags=re.DOTALL)
    if _LONG_NUMBER in shapes:
        return Excess("too_large", f"a number is over the limit of {limits.NAME_LENGTH} digits")
    depths = accumulate(1 if brace == b"{" else -1 for brace in re.findall(rb"[{}]", shapes))
    if max(depths, default=0) > limits.NESTING:
        return Excess("too_deep", f"nested deeper than the limit of {limits.NESTING} levels")
    return None
