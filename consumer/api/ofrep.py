"""OpenFeature's remote evaluation protocol. A flag is a campaign, and its value is an ad."""

from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from consumer import limits
from consumer.api.responses import ApiError, Headers, Response
from consumer.api.selections import Selections
from consumer.errors import SelectionError
from consumer.wire import bounds
from consumer.wire.broken_text import retry_with_clean_context
from consumer.wire.selections import AdNames, Request, UserId, encode

BULK_PATH = "/ofrep/v1/evaluate/flags"
FLAG_PATH = BULK_PATH + "/"

_NO_STORE: Headers = ((b"cache-control", b"no-store"),)
_REASON = "SPLIT"
"""A random assignment. Providers may keep a value whose reason is STATIC."""


class Context(Struct, rename="camel"):
    """Of the other attributes, the campaign's features are read, and the rest are skipped."""

    targeting_key: UserId = None
    ads: AdNames | None = None
    exclude: AdNames | None = None


class Evaluation(Struct):
    context: Context | None = None


class _Attributes(Struct):
    """An `Evaluation` with every attribute of its context."""

    context: dict[str, Any] | None = None


_OWN_KEYS = Context.__struct_encode_fields__
_decode = msgspec.json.Decoder(Evaluation).decode
_decode_attributes = msgspec.json.Decoder(_Attributes, float_hook=float).decode


async def evaluate(selections: Selections, key: str, body: bytes) -> Response:
    if not 0 < len(key) <= limits.NAME_LENGTH:
        message = f"a campaign's name has 1 to {limits.NAME_LENGTH} characters"
        return _failure(404, key, "FLAG_NOT_FOUND", message)
    try:
        request = _request(key, body)
    except ValueError as error:
        selections.refusal(Request(), SelectionError("invalid_request", str(error)))
        code = "INVALID_CONTEXT" if isinstance(error, msgspec.ValidationError) else "PARSE_ERROR"
        return _failure(400, key, code, str(error))
    reply = await selections.reply_to(request)
    if reply.error:
        if reply.error.code == "no_eligible_ads":
            return _failure(404, key, "FLAG_NOT_FOUND", reply.error.message)
        # Not 429, after which a provider stops asking for any flag.
        return _failure(500, key, "GENERAL", f"{reply.error.code}: {reply.error.message}")
    assert reply.selections
    chosen = reply.selections[0]
    metadata = {"id": chosen.id, "probability": chosen.probability}
    flag = {"key": key, "value": chosen.ad, "variant": chosen.ad, "reason": _REASON}
    return 200, encode(flag | {"metadata": metadata}), _NO_STORE


async def evaluate_all(_body: bytes) -> Response:
    raise ApiError(
        "invalid_request",
        "bulk evaluation is for providers that cache, and a selection is for one showing; "
        "use a server-side provider",
    )


def refusal(key: str, error: ApiError) -> Response:
    """One of the API's own refusals, in this protocol's words."""
    status, _, headers = error.response()
    return _failure(500 if status > 500 else status, key, "GENERAL", error.message, headers)


def _request(campaign: str, body: bytes) -> Request:
    """Raises ValueError. The protocol lets a request have no body."""
    if len(body) > bounds.SURELY_WITHIN_BYTES and (
        excess := bounds.excess(body, limits.REQUEST_BYTES)
    ):
        raise ValueError(excess.message)
    try:
        return _decoded(campaign, body or b"{}")
    except ValueError as error:
        return retry_with_clean_context(partial(_decoded, campaign), body, error, _OWN_KEYS)


def _decoded(campaign: str, body: bytes) -> Request:
    # Decoding twice is quicker than decoding once and converting.
    context = _decode(body).context or Context()
    return Request(
        campaign=campaign,
        ads=context.ads,
        exclude=context.exclude,
        user=context.targeting_key,
        context=_decode_attributes(body).context,
    )


def _failure(status: int, key: str, code: str, details: str, headers: Headers = ()) -> Response:
    body = encode({"key": key, "errorCode": code, "errorDetails": details})
    return status, body, headers + _NO_STORE
