"""A tally's name: its campaign, its ad, its holdout group, and then any features and values."""

from collections.abc import Iterable
from itertools import chain

SEPARATOR = b"\xff"
"""UTF-8 never holds this byte, so any name stays whole."""
SET_ASIDE = b"\xfe"
"""Nor this one. A rebuild puts some after the campaign, in the name of a tally to be closed."""


def tally_name(campaign: str, ad: str, group: str, values: Iterable[tuple[str, str]] = ()) -> bytes:
    """`values` are pairs of a feature and its value. Missing ones are left out."""
    return SEPARATOR.join(map(str.encode, (campaign, ad, group))) + context_part(values)


def context_part(values: Iterable[tuple[str, str]]) -> bytes:
    """What follows the group in a name."""
    pairs = sorted(pair for pair in values if pair[1])
    return SEPARATOR.join(map(str.encode, chain([""], *pairs)))


def plain_name(name: bytes) -> bytes:
    """The name of the same ad and group, with no context."""
    return SEPARATOR.join(name.split(SEPARATOR, 3)[:3])


def campaign_and_ad(name: bytes) -> tuple[str, str]:
    campaign, ad, _ = name.split(SEPARATOR, 2)
    return campaign.rstrip(SET_ASIDE).decode(), ad.decode()


def ad_and_group(name: bytes) -> tuple[str, str]:
    _, ad, group, *_ = name.split(SEPARATOR, 3)
    return ad.decode(), group.decode()


def features_in(name: bytes) -> tuple[bytes, ...]:
    return tuple(name.split(SEPARATOR)[3::2])


def values_in(name: bytes) -> dict[str, str]:
    """Return each feature's value."""
    words = map(bytes.decode, name.split(SEPARATOR)[3:])
    return dict(zip(words, words, strict=True))
