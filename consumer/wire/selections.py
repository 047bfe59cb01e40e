"""Requests for a selection, and their replies."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from consumer import limits
from consumer.campaigns import Name
from consumer.errors import SelectionError
from consumer.wire import bounds
from consumer.wire.broken_text import retry_with_clean_context

RequestId = Annotated[str, Meta(max_length=limits.ID_LENGTH)] | int | None
_Text = Annotated[str, Meta(max_length=limits.ID_LENGTH)]
UserId = _Text | int | None
AdNames = Annotated[tuple[Name | int, ...], Meta(max_length=limits.ADS_PER_CAMPAIGN)]
_Context = Annotated[
    dict[str, Any],
    Meta(
        description="Who the visitor is. Keys that are not the campaign's features are skipped.",
        examples=[{"device": "phone", "country": "DE"}],
    ),
]


class Request(Struct, omit_defaults=True, gc=False):
    request_id: RequestId = None
    campaign: Name | int | None = None
    reply_to: _Text | None = None
    count: Annotated[int, Meta(ge=1, le=limits.COUNT)] | None = None
    ads: AdNames | None = None
    exclude: AdNames | None = None
    user: UserId = None
    fresh: bool = False
    deadline: Annotated[float, Meta(gt=0)] | None = None
    """When the sender stops waiting, in milliseconds since 1970."""
    context: _Context | None = None

    @property
    def visitor(self) -> str | None:
        """`user` as text. None for a blank one too, which is what an unset cookie becomes."""
        text = "" if self.user is None else str(self.user)
        return text if text.strip() else None


class StrictRequest(Request, forbid_unknown_fields=True):
    """Over HTTP, a field that is not known is taken for a misspelling."""


class Selection(Struct, frozen=True, gc=False):
    """The answer to "which ad?". Send `id` with its impression and its click."""

    id: str
    ad: str
    probability: float | None
    """The chance that this ad was drawn with. None for the client's fallback."""


class Failure(Struct, gc=False):
    code: str
    message: str


class Reply(Struct, omit_defaults=True, gc=False):
    request_id: RequestId
    campaign: str | None = None
    selections: list[Selection] | None = None
    error: Failure | None = None


class _Envelope(Struct):
    request_id: Any = None
    reply_to: Any = None


encode = msgspec.json.Encoder().encode
decode_reply = msgspec.json.Decoder(Reply).decode
# With the hook, a number such as 1e999 in a context does not fail its request.
_decode_request = msgspec.json.Decoder(Request, float_hook=float).decode
_decode_strictly = msgspec.json.Decoder(StrictRequest, float_hook=float).decode


def decode_request(message: bytes, strict: bool = False) -> Request:
    """Raises SelectionError, whose message names the field or the limit."""
    if len(message) > bounds.SURELY_WITHIN_BYTES and (
        excess := bounds.excess(message, limits.REQUEST_BYTES)
    ):
        raise SelectionError("invalid_request", excess.message)
    decode = _decode_strictly if strict else _decode_request
    try:
        try:
            return decode(message)
        except ValueError as error:
            return retry_with_clean_context(decode, message, error)
    except ValueError as error:
        raise SelectionError("invalid_request", str(error)) from None


def salvage_request(message: bytes) -> Request:
    """Return as much of an invalid request as its error reply needs to reach the sender."""
    try:
        envelope = msgspec.json.decode(message, type=_Envelope)
    except (ValueError, RecursionError):
        return Request()
    request_id, reply_to = (
        None if isinstance(value, str) and len(value) > limits.ID_LENGTH else value
        for value in (envelope.request_id, envelope.reply_to)
    )
    return Request(
        request_id=request_id if type(request_id) in (str, int) else None,
        reply_to=reply_to if isinstance(reply_to, str) else None,
    )
