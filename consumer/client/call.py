"""One request, from its first attempt to its reply or its deadline."""

import time
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from numbers import Integral
from typing import Any, TypedDict
from uuid import UUID

import msgspec

from consumer import limits
from consumer.contexts import sendable_text
from consumer.errors import SelectionError
from consumer.wire.selections import Reply, Request

DEFAULT_TIMEOUT_S = 1.0
_MAX_HEDGE_AFTER_S = 0.25
_LONGEST_NUMBER = 10**limits.NAME_LENGTH
_TEXT_IN_JSON = {UUID, Decimal, date, datetime}


class Call:
    """A request may be sent to several workers. Each sending is an attempt, with its own id."""

    def __init__(self, request: Request, timeout_s: float) -> None:
        self.request = request
        self.timeout_s = timeout_s
        self.hedge_after_s = min(timeout_s / 3, _MAX_HEDGE_AFTER_S)
        """How long a worker may have the request before another is asked too."""
        self.next_attempt_s = time.monotonic()
        """When to make the next attempt."""
        self.deadline_s = self.next_attempt_s + timeout_s
        self.attempts: dict[Any, bytes] = {}
        """By request id, the workers that may be working on it."""
        self.awaited: bytes | None = None
        """The worker that was asked last, until `hedge_after_s` has passed."""
        self.unconfirmed = False
        """Whether Redis has yet to confirm the PUBLISH of the last attempt."""
        self.refusals: dict[bytes, Reply] = {}
        """By worker, the errors that another might not give: `shed` and `unavailable`."""
        self.cut_off: tuple[bytes, ...] = ()
        """Workers that were asked on a connection which then broke, and so cannot be heard."""
        self.reply: Reply | None = None
        self.last_error: object = None
        """The likely cause, for the message if the call times out."""

    @property
    def asked(self) -> tuple[bytes, ...]:
        return (*self.attempts.values(), *self.refusals)

    def accept_last_refusal(self) -> None:
        self.reply = self.reply or next(reversed(self.refusals.values()), None)

    def error(self) -> SelectionError:
        if self.reply and self.reply.error:
            return SelectionError(self.reply.error.code, self.reply.error.message)
        cause = f": {self.last_error}" if self.last_error else ""
        return SelectionError("timeout", f"no reply in {self.timeout_s:g} s{cause}")


class Options(TypedDict, total=False):
    """What a request may say beside its campaign and its count."""

    ads: Iterable[str] | None
    """Choose only among these."""
    exclude: Iterable[str] | None
    user: str | int | None
    """Keeps one visitor on one side of the campaign's holdout, and on one ad if it is sticky."""
    context: Mapping[str, object] | None
    """Who the visitor is. The worker reads only the campaign's features."""
    fresh: bool
    """Have the worker read the counts again first."""


def make_request(campaign: str, slots: int, options: Options) -> Request:
    fields: dict[str, Any] = dict(options)
    for key in fields.keys() & {"ads", "exclude"}:
        if isinstance(fields[key], str):
            raise TypeError(f"{key} takes a list of names, not one string")
        fields[key] = None if fields[key] is None else tuple(fields[key])
    if (context := fields.get("context")) is not None:
        fields["context"] = _sendable_context(context)
    return Request(campaign=campaign, count=None if slots == 1 else slots, **fields)


def _sendable_context(context: object) -> dict[str, str]:
    """Leave out what can be no feature's value, so that it cannot fail the request."""
    if not isinstance(context, Mapping):
        raise TypeError(f"context takes a mapping, not a {type(context).__name__}")
    keys = (key for key in context if isinstance(key, str) and key.isprintable())
    return {str.__str__(key): text for key in keys if (text := _text(context[key]))}


def _text(value: object) -> str:
    """An enum, a UUID, a date or a Decimal goes as it would in JSON."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, Integral) and not isinstance(value, bool):
        value = int(value) if abs(int(value)) < _LONGEST_NUMBER else None
    return sendable_text(msgspec.to_builtins(value) if type(value) in _TEXT_IN_JSON else value)
