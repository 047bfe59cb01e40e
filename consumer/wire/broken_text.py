"""Keeps broken text in a visitor's context from failing the whole request.

msgspec refuses a document for half a surrogate pair, which JavaScript leaves when it cuts an emoji.
A request for a selection is then parsed leniently, and its context cleaned. A body of events is
only patched, since each event must keep its own bytes, to be checked as Kafka's records are.
"""

import json
import re
from collections.abc import Callable, Collection
from typing import TypeVar

import msgspec

from consumer.contexts import sendable_text
from consumer.wire.documents import read_lenient_json

_T = TypeVar("_T")
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
# Any escape in a JSON string. Its group matches only half a surrogate pair.
_ESCAPE = re.compile(rb"(?i)\\(?:ud[89ab]\w\w\\ud[c-f]\w\w|(ud[89a-f][0-9a-f]{2})|.)")


def without_half_pairs(body: bytes) -> bytes:
    """Replace each half of a surrogate pair by an invalid byte, which spoils only its own field."""
    if not _SURROGATE.search(body):
        return body
    return _ESCAPE.sub(lambda escape: b"\xff" if escape[1] else escape[0], body)


def retry_with_clean_context(
    decode: Callable[[bytes], _T], message: bytes, error: ValueError, keep: Collection[str] = ()
) -> _T:
    """Decode again after `error`, with NaN and broken text in the context made missing values.

    The context's keys in `keep` are left as they are. Raises `error` if this cannot help.
    """
    if isinstance(error, msgspec.ValidationError) or b'"context"' not in message:
        raise error
    try:
        request = read_lenient_json(message)
        request["context"] = {
            key: value if key in keep else sendable_text(value)
            for key, value in request["context"].items()
            if key.isprintable()
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        raise error from None
    return decode(json.dumps(request).encode())
