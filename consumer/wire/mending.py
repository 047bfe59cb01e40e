"""Keeps what a request's context holds from spoiling the request, as with an impression's."""

import json
from collections.abc import Callable, Collection
from typing import TypeVar

import msgspec

from consumer.contexts import sendable_text

_T = TypeVar("_T")


def decode_mended(
    decode: Callable[[bytes], _T], message: bytes, error: ValueError, keep: Collection[str] = ()
) -> _T:
    """Try again after `error`, without any NaN or broken text in the context, or else raise it.

    The keys to `keep` stay as they are.
    """
    if isinstance(error, msgspec.ValidationError) or b'"context"' not in message:
        raise error
    try:
        request = json.loads(message.decode(errors="surrogateescape"), strict=False)
        request["context"] = {
            key: value if key in keep else sendable_text(value)
            for key, value in request["context"].items()
            if key.isprintable()
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        raise error from None
    return decode(json.dumps(request).encode())
