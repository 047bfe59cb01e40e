"""The flags of `ads set`, and an ad's settings as text."""

import math
import re
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import click
from msgspec.structs import asdict

from consumer import times
from consumer.campaigns import HIGHEST_MAXIMUM, HIGHEST_PRICE, Ad
from consumer.cli.rule_options import parse_prior
from consumer.errors import InputError

_TIME_HELP = "RFC 3339, a date in UTC, now, a time ahead such as +7d, or none."
_FLAGS = {
    "prior": ("ALPHA,BETA", "A Beta prior for this ad alone, or none."),
    "price": ("AMOUNT", "What a click earns, for the goal `value`, or none."),
    "start": ("TIME", f"When it is first served: {_TIME_HELP}"),
    "end": ("TIME", "When it stops, written as for --start. A date alone is its last day."),
    "max_impressions": ("N", "Stop once it has had this many impressions, or none."),
    "max_clicks": ("N", "Stop once it has had this many clicks, or none."),
}


def ad_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add a flag for each setting. Pass their values to `parse_fields`."""
    for field, (metavar, about) in reversed(_FLAGS.items()):
        command = click.option(_flag(field), metavar=metavar, help=about)(command)
    return command


def parse_fields(flags: Mapping[str, str | None]) -> dict[str, Any]:
    """Return the value of each setting whose flag was given."""
    return {field: _parsed(field, text) for field, text in flags.items() if text is not None}


def settings_of(ad: Ad) -> dict[str, str]:
    """Those that are set, as text."""
    usual = asdict(Ad(ad.state))
    return {field: _text(value) for field, value in asdict(ad).items() if value != usual[field]}


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _flag(field: str) -> str:
    return "--" + field.replace("_", "-")


def _parsed(field: str, text: str) -> object:
    if field == "prior":
        return parse_prior(text)
    if text.strip().lower() == "none":
        return getattr(Ad(), field)
    parsers: dict[str, Callable[[str], object]] = {
        "price": _price,
        "start": partial(_time, is_end=False),
        "end": partial(_time, is_end=True),
    }
    try:
        return parsers.get(field, _maximum)(text)
    except InputError as error:
        raise InputError(f"{_flag(field)}: {error}") from None


def _price(text: str) -> float:
    try:
        price = float(text)
    except ValueError:
        price = math.nan
    if not 0 <= price <= HIGHEST_PRICE:
        raise InputError(f"{text!r} is not an amount such as 0.35, from 0 to {HIGHEST_PRICE:,}")
    return abs(price)


def _maximum(text: str) -> int:
    is_number = re.fullmatch(r"\d{1,16}|\d{1,3}(?:[,_]\d{3}){1,5}", text.strip())
    if not is_number or not 1 <= (number := int(text.replace(",", ""))) <= HIGHEST_MAXIMUM:
        raise InputError(
            f"{text!r} is not a whole number from 1 to {HIGHEST_MAXIMUM:,}; `none` clears it"
        )
    return number


def _time(text: str, is_end: bool) -> str:
    if (time_s := times.ahead_s(text, time.time())) is not None:
        return times.format_s(time_s)
    if not re.match(r"\s*\d{4}-", text):
        raise InputError(
            f"{text!r} is not a date such as 2026-03-01, a time such as 2026-03-01T14:00:00Z, "
            "`now`, or a time ahead such as +7d"
        )
    return times.format_s(times.scheduled_s(text, is_end=is_end))
