"""Points in time as people write them: RFC 3339, a date, or a time ago such as 7d."""

import math
import re
from datetime import UTC, datetime
from functools import lru_cache

from consumer import durations
from consumer.errors import InputError

_DATE = r"\d{4}-\d\d-\d\d"
_CLOCK = r"[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?"
_OFFSET = r"Z|[+-]\d\d:?\d\d"
_EXAMPLE = "2026-03-01T14:00:00Z"
_DAY_S = 86_400
_LATEST_S = datetime(9000, 1, 1, tzinfo=UTC).timestamp()


def parse_s(text: str, now_s: float | None = None) -> float:
    """Return seconds since 1970. A date is its midnight in UTC. A time ago needs `now_s`."""
    spelled = text.strip().upper()
    if written := re.fullmatch(f"{_DATE}(?:({_CLOCK})({_OFFSET})?)?", spelled):
        if written[1] and not written[2]:
            raise InputError(f"{text!r} has no offset; add Z for UTC, or one such as +02:00")
        time_s = _absolute_s(spelled)
    elif now_s is None:
        raise InputError(f"{text!r} is not a date or a time such as {_EXAMPLE}")
    else:
        time_s = now_s - _ago_s(text)
    return _in_range(time_s, text)


@lru_cache(maxsize=50_000)
def scheduled_s(text: str, *, is_end: bool) -> int:
    """An ad's start or end, in whole seconds. An end that is a date alone takes in that day."""
    whole_day = is_end and re.fullmatch(_DATE, text.strip())
    return int(_in_range(math.ceil(parse_s(text)) + (_DAY_S if whole_day else 0), text))


def ahead_s(text: str, now_s: float) -> int | None:
    """Read `now`, or a time ahead such as +7d. None if it is neither."""
    spelled = text.strip().lower()
    if spelled == "now":
        return int(now_s)
    if not spelled.startswith("+"):
        return None
    return int(_in_range(now_s + durations.parse_ms(spelled[1:]) / 1000, text))


def format_s(time_s: int) -> str:
    """RFC 3339, in UTC."""
    return datetime.fromtimestamp(time_s, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def format_end(time_s: int | None) -> str | None:
    """An end of a span, which is None where it has none."""
    return None if time_s is None else format_s(time_s)


def format_span(since_s: int | None, until_s: int) -> str:
    if since_s is None:
        return f"before {format_s(until_s)}"
    return f"from {format_s(since_s)} until {format_s(until_s)}"


def check_span(since_s: float | None, until_s: float) -> None:
    if since_s is not None and since_s >= until_s:
        fault = "is empty" if since_s == until_s else "runs backward"
        span = format_span(int(since_s), int(until_s))
        raise InputError(
            f"the span {span} {fault}; since must be earlier than until, which is now unless given"
        )


def _in_range(time_s: float, text: str) -> float:
    if not 0 <= time_s < _LATEST_S:
        raise InputError(f"{text!r} is not between the years 1970 and 9000")
    return time_s


def _absolute_s(spelled: str) -> float:
    try:
        moment = datetime.fromisoformat(spelled)
    except ValueError as error:
        raise InputError(f"{spelled!r} is not on the calendar: {error}") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _ago_s(text: str) -> float:
    spelled = text.strip().lower()
    try:
        return 0 if spelled == "now" else durations.parse_ms(spelled.removesuffix("ago")) / 1000
    except InputError:
        raise InputError(
            f"{text!r} is not a time such as {_EXAMPLE}, a date, or a time ago such as 7d"
        ) from None
