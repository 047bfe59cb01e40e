"""What an operator decides about a campaign: its rules and the state of each ad.

The JSON form of these types is the stored format, and part of the file of `campaigns export`.
"""

import math
from collections.abc import Container, Iterable
from typing import Annotated, Literal, Self, get_args

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from consumer import durations, limits, times
from consumer.errors import InputError

DEFAULT_CAMPAIGN = "default"
HIGHEST_PRICE, HIGHEST_MAXIMUM = 10**9, 10**15

Name = Annotated[str, Meta(min_length=1, max_length=limits.NAME_LENGTH)]
Policy = Literal["thompson", "ucb", "uniform", "adaptive"]
Goal = Literal["clicks", "conversions", "value"]
State = Literal["active", "paused", "retired"]
Status = State | Literal["scheduled", "ended", "exhausted"]
"""An ad's state, or why an active one is not served: it is before its start, past its end, or at
a maximum."""
POLICIES: tuple[Policy, ...] = get_args(Policy)
GOALS: tuple[Goal, ...] = get_args(Goal)
DEFAULT_POLICY: Policy = "adaptive"

_Share = Annotated[float, Meta(ge=0, le=1)]
_Shape = Annotated[float, Meta(ge=0.01, le=1e12)]
_Price = Annotated[float, Meta(ge=0, le=HIGHEST_PRICE)]
_Maximum = Annotated[int, Meta(ge=1, le=HIGHEST_MAXIMUM)]


class _Decision(Struct, frozen=True, omit_defaults=True):
    """Immutable, and written without its defaults. Fields that it does not know are skipped."""


class Prior(_Decision, frozen=True):
    """Beta(alpha, beta): what is believed of an ad before its first impression."""

    alpha: _Shape
    beta: _Shape

    def __str__(self) -> str:
        return f"Beta({self.alpha:g}, {self.beta:g})"


class Ad(_Decision, frozen=True):
    state: State = "active"
    prior: Prior | None = None
    """Overrides the campaign's prior."""
    price: _Price = 0.0
    """What a click on it earns, in the unit of the conversions' values."""
    start: str | None = None
    """The time from which it is served, in RFC 3339."""
    end: str | None = None
    """The time from which it is no longer served."""
    max_impressions: _Maximum | None = None
    max_clicks: _Maximum | None = None

    @property
    def start_s(self) -> float:
        return -math.inf if self.start is None else times.scheduled_s(self.start, is_end=False)

    @property
    def end_s(self) -> float:
        return math.inf if self.end is None else times.scheduled_s(self.end, is_end=True)

    @property
    def has_maximum(self) -> bool:
        return bool(self.max_impressions or self.max_clicks)

    def status(self, now_s: float, exhausted: bool = False) -> Status:
        if self.state != "active" or not (self.start or self.end or exhausted):
            return self.state
        if now_s >= self.end_s:
            return "ended"
        if exhausted:
            return "exhausted"
        return "scheduled" if now_s < self.start_s else "active"


def _check_features(features: tuple[str, ...]) -> None:
    if len(features) > limits.FEATURES:
        raise InputError(f"{len(features):,} features are over the limit of {limits.FEATURES}")
    for feature in features:
        if not 1 <= len(feature) <= limits.FEATURE_NAME_LENGTH or not feature.isprintable():
            raise InputError(
                f"a feature's name must have 1 to {limits.FEATURE_NAME_LENGTH} printable "
                f"characters, unlike {feature[:80]!a}"
            )
        if features.count(feature) > 1:
            raise InputError(f"the feature {feature!r} is named twice")


class Rules(_Decision, frozen=True):
    policy: Policy = "thompson"
    """As stored, no policy means this one. A new campaign gets `DEFAULT_POLICY`."""
    prior: Prior | None = None
    """Overrides the policy's own prior."""
    half_life: str | None = None
    """The age at which an impression and its click weigh half, such as `7d`."""
    floor: _Share = 0.0
    """The least share of selections that each eligible ad gets."""
    unproven_cap: _Share = 1.0
    """The most that unproven ads get together, while a proven one is eligible."""
    holdout: _Share = 0.0
    """The share of requests that is served uniformly, to measure lift against."""
    features: tuple[str, ...] = ()
    """The keys of a context that impressions are counted by, and that `adaptive` chooses by."""
    sticky: bool = False
    """Whether a request with a `user` gets the same ad each time, while the chances stay."""
    goal: Goal = "clicks"
    """What the policy earns the most of. `value` is clicks' prices plus conversions' values."""

    def __post_init__(self) -> None:
        _check_features(self.features)
        if self.half_life is not None and self.half_life_ms < 1000:
            raise InputError(f"half_life must be 1s or more, not {self.half_life!r}")
        if not self.holdout < 1 or abs(self.holdout * 1000 - self.holdout_per_mille) > 1e-9:
            raise InputError(f"holdout must be below 1, in steps of 0.001, not {self.holdout}")

    @property
    def half_life_ms(self) -> int:
        """0 where evidence never fades."""
        return 0 if self.half_life is None else durations.parse_ms(self.half_life)

    @property
    def weighs_time(self) -> bool:
        """Whether the choice needs the counts by period."""
        return self.policy == "adaptive" or self.goal != "clicks"

    @property
    def holdout_per_mille(self) -> int:
        return round(self.holdout * 1000)


class Campaign(_Decision, frozen=True):
    rules: Rules = Rules()
    ads: dict[Name, Ad] = {}
    """In the order they were added, which is the order in which UCB tries them."""
    simulation: str | None = None
    """The simulator's note on a campaign of its own. An operator's edit takes it away."""

    def __post_init__(self) -> None:
        if len(self.ads) > limits.ADS_PER_CAMPAIGN:
            raise InputError(
                f"{len(self.ads):,} ads are over the limit of "
                f"{limits.ADS_PER_CAMPAIGN:,} ads in a campaign"
            )

    def with_ads(self, names: Iterable[str]) -> Self:
        """Add the ads that are new, as active. Those already listed keep their state."""
        return replace(self, ads=self.ads | {name: self.ads.get(name, Ad()) for name in names})

    def with_state(self, names: Iterable[str], state: State) -> Self:
        return self.with_fields(names, state=state)

    def with_fields(self, names: Iterable[str], **fields: object) -> Self:
        """Set fields of ads that are listed."""
        changed = {}
        for name in names:
            if name not in self.ads:
                raise InputError(f"the campaign lists no ad {name!r}; `adlever ads add` lists one")
            changed[name] = replace(self.ads[name], **fields)
        return replace(self, ads=self.ads | changed)

    def change_times_s(self, exhausted: Container[str] = ()) -> list[int]:
        """When the schedules change which ads are served, in order."""
        scheduled = (
            ad
            for name, ad in self.ads.items()
            if (ad.start or ad.end) and ad.state == "active" and name not in exhausted
        )
        times_s = {time_s for ad in scheduled for time_s in (ad.start_s, ad.end_s)}
        return sorted(map(int, filter(math.isfinite, times_s)))

    def checked(self) -> "Campaign":
        """Enforce the bounds in the annotations, which constructing a Struct does not.

        Each start and end is spelled in UTC, so that equal times are equal text.
        """
        for name in self.ads:
            check_name(name, "an ad")
        ads = {name: _with_times_in_utc(name, ad) for name, ad in self.ads.items()}
        try:
            return msgspec.convert(msgspec.to_builtins(replace(self, ads=ads)), Campaign)
        except msgspec.ValidationError as error:
            raise InputError(str(error)) from None


def _with_times_in_utc(name: str, ad: Ad) -> Ad:
    if ad.start is None and ad.end is None:
        return ad
    try:
        start_s, end_s = ad.start_s, ad.end_s
    except InputError as error:
        raise InputError(f"the schedule of ad {name!r}: {error}") from None
    start, end = (times.format_s(int(s)) if math.isfinite(s) else None for s in (start_s, end_s))
    if start_s >= end_s:
        raise InputError(f"ad {name!r} would start at {start}, which is not before its end, {end}")
    return replace(ad, start=start, end=end)


def check_name(name: str, of: str) -> None:
    if not 1 <= len(name) <= limits.NAME_LENGTH:
        raise InputError(
            f"the name of {of} must have 1 to {limits.NAME_LENGTH} characters; "
            f"{name[:40]!r} has {len(name):,}"
        )
    if name != name.encode(errors="replace").decode():
        raise InputError(f"the name of {of} must be UTF-8 text, unlike {name!a}")
