"""A campaign's rules and counts, turned into the probabilities that selections are drawn with."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from types import EllipsisType
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.caching import cached_property
from consumer.campaigns import Prior, Rules
from consumer.policies.adaptive import Timing
from consumer.policies.beta import FloatArray, Shapes
from consumer.policies.contest import Draws, Indices, contest, posterior, preferring
from consumer.policies.grid import Grid
from consumer.policies.holds import HELD_SHARE, SILENT_SHARE, Hold
from consumer.policies.slates import Group
from consumer.policies.worth import Earnings, PerClick, Worth

PROVEN_IMPRESSIONS = 100
PROVEN_CLICKS = 10
SUSPECT_SHARE = 0.5

_Mask = NDArray[np.bool_]
_Divide = Callable[[float, Indices], FloatArray]


class _Cap(NamedTuple):
    """The marked ads get at most `share` together, while any other ad is eligible."""

    marked: _Mask
    share: float
    inside: _Divide | None = None
    outside: _Divide | None = None
    """How the marked ads, and the others, divide their part when it binds. None is as usual."""


class _RowByRow:
    """Gives one row's chances at a time, and works out those of all rows at once."""

    def __init__(self, draws: Draws, firsts: Indices) -> None:
        self.row = 0
        self._draws, self._firsts = draws, firsts
        self._known: dict[bytes, FloatArray] = {}

    def chances(self, eligible: Indices) -> FloatArray:
        if (rows := self._known.get(key := eligible.tobytes())) is None:
            rows = self._known[key] = self._draws.chances(self._firsts + eligible)
        own: FloatArray = rows[self.row].copy()
        return own


class Allocator:
    """Divides a campaign's traffic among its ads. Built once for each refresh of the counts.

    `priors` are the ads' own, as `shapes_of` gives them, and override the campaign's. `holds` are
    by an ad's index. Only `adaptive` heeds `timing`, whose suspects get `SUSPECT_SHARE` at most.
    A goal other than clicks needs `earnings`.

    Counts with more axes are many runs of a campaign at once, with the ads along the last axis.
    Eligible ads then index the flattened counts, with a row for each run. Runs take no holds and
    have no ad never seen, and their counts are used as they are, without a copy.
    """

    def __init__(
        self,
        rules: Rules,
        impressions: FloatArray,
        clicks: FloatArray,
        priors: Shapes | None = None,
        holds: Mapping[int, Hold] | None = None,
        timing: Timing | None = None,
        earnings: Earnings | None = None,
    ) -> None:
        if rules.goal != "clicks" and earnings is None:
            raise ValueError(f"the goal {rules.goal} needs earnings")
        if impressions.ndim == 1:
            earnings = earnings and earnings.with_ad_never_seen()
            timing = timing and Timing._make(np.append(each, False) for each in timing)
            impressions, clicks, priors = _with_ad_never_seen(impressions, clicks, priors)
        self._rules = rules
        self._impressions, self._clicks = impressions, clicks
        self._given = preferring(priors, shapes_of([rules.prior])) if rules.prior else priors
        self.timing = timing
        """With the ad never seen last."""
        self.per_click = self._per_click(earnings)
        """Likewise. None where a click is all that counts."""
        self._contest = contest(
            rules.policy, impressions, clicks, self._given, timing, self.per_click
        )
        self._grid: Grid | _RowByRow | None = None
        self._held, self._caps = _hold_caps(holds, len(impressions)) if holds else ([], [])
        if rules.unproven_cap < 1:
            unproven = _Cap(_unproven(impressions, clicks, priors), rules.unproven_cap)
            self._caps.insert(len(self._held), unproven)
        checked = timing if rules.policy == "adaptive" else None, self.per_click
        if isinstance(self._contest, Draws) and any(checked):
            suspects = np.logical_or.reduce([each.suspects for each in checked if each])
            self._caps += [_Cap(suspects, SUSPECT_SHARE)] if suspects.any() else []

    @property
    def alpha(self) -> FloatArray:
        """With `beta`, each ad's click rate: its prior plus its counts, never sharpened."""
        return self._posterior[0][:-1]

    @property
    def beta(self) -> FloatArray:
        return self._posterior[1][:-1]

    @property
    def worth(self) -> Worth:
        """What each ad is believed to earn of the goal for each impression, never sharpened."""
        if self.per_click:
            return self.per_click.believed(self._posterior)
        return Worth("clicks", self.alpha, self.beta)

    @property
    def given_priors(self) -> Shapes | None:
        """Each ad's own prior or else the campaign's, or NaN, with the ad never seen last."""
        if self._given is None:
            return None
        alpha, beta = (np.broadcast_to(each, self._clicks.shape) for each in self._given)
        return alpha, beta

    @property
    def drawn_shapes(self) -> Shapes | None:
        """The Betas that the policy draws from, if it does, with the ad never seen last."""
        return (
            (self._contest.alpha, self._contest.beta) if isinstance(self._contest, Draws) else None
        )

    def groups_of(self, eligible: Indices) -> list[Group] | None:
        """Describe the rules to `Slates`. None unless they are a draw, with one cap at most."""
        caps = [cap for cap in self._caps if cap.marked[eligible].any()]
        if not isinstance(self._contest, Draws) or self._rules.floor or len(caps) > 1:
            return None
        if not caps or (marked := caps[0].marked[eligible]).all():
            return [Group(np.arange(len(eligible)))]
        _, share, inside, outside = caps[0]
        return [
            Group(np.flatnonzero(marked), share, even=inside is _evenly),
            Group(np.flatnonzero(~marked), 1 - share, even=outside is _evenly),
        ]

    @property
    def is_bare_contest(self) -> bool:
        """Whether the policy alone decides every request, with no floor, cap, hold or holdout."""
        return not (self._caps or self._rules.floor or self._rules.holdout)

    def is_even(self, held_out: bool) -> bool:
        """Whether every eligible ad has the same probability."""
        return not self._held if held_out else self._rules.policy == "uniform" and not self._caps

    def with_draws(self, alpha: FloatArray, beta: FloatArray) -> "Allocator":
        """Return the same rules with other `drawn_shapes`, such as those of one context."""
        other = copy.copy(self)
        other._contest, other._grid = Draws(alpha, beta), None
        return other

    def use_grid(self, grid: Grid | None) -> None:
        """Take chances from a grid of `drawn_shapes`, which is quicker."""
        self._grid = grid

    def among(self, eligible: Indices) -> FloatArray:
        """Return the probability of each eligible ad, under the floor, the cap and the holds.

        Index -1, which may repeat, is an ad never seen. The floor gives way to the others.
        """
        return _capped(self._divide, 1.0, eligible, self._caps)

    def among_each(self, draws: Shapes, eligible: Indices) -> FloatArray:
        """Return `among` for each row of `draws`, which are as for `with_draws`."""
        other, (rows, ads) = self.with_draws(*draws), draws[0].shape
        firsts = np.arange(rows)[:, None] * ads
        caps = [cap for cap in self._caps if 0 < cap.marked[eligible].sum() < len(eligible)]
        if len(caps) <= 1:
            other._caps = [cap._replace(marked=np.tile(cap.marked, rows)) for cap in caps]
            return other.among(firsts + eligible % ads)
        # What one cap leaves for the next differs by row, so only the integrals are done in bulk.
        other._grid = by_row = _RowByRow(Draws(*draws), firsts)
        chances = np.empty((rows, len(eligible)))
        for row in range(rows):
            by_row.row = row
            chances[row] = other.among(eligible % ads)
        return chances

    def held_out(self, eligible: Indices) -> FloatArray:
        """Return the probabilities on the holdout's side: equal, but for the ads that are held."""
        return _capped(_evenly, 1.0, eligible, self._held)

    def shares(self, eligible: Indices) -> FloatArray:
        """Return each eligible ad's share of the traffic, over both sides of the holdout."""
        served, holdout = self.among(eligible), self._rules.holdout
        return served * (1 - holdout) + self.held_out(eligible) * holdout if holdout else served

    def winners(self, rng: np.random.Generator) -> Indices:
        """Draw one ad for each of many runs, by `shares`. A bare contest needs no integral."""
        if self.is_bare_contest:
            return self._contest.winners(rng)
        shares = self.shares(every_ad(self._clicks.shape))
        winners: Indices = rng.multinomial(1, shares).argmax(axis=-1)
        return winners

    @cached_property
    def _posterior(self) -> Shapes:
        return posterior(self._rules.policy, self._impressions, self._clicks, self._given)

    def _per_click(self, earnings: Earnings | None) -> PerClick | None:
        if earnings is None or earnings.goal == "clicks":
            return None
        alpha, beta = posterior("adaptive", self._impressions, self._clicks, self._given)
        return PerClick(earnings, alpha / (alpha + beta), self.timing.pending if self.timing else 0)

    def _divide(self, share: float, ads: Indices) -> FloatArray:
        """Divide `share` by a contest among `ads` alone, then lift the lowest to the floor."""
        floor, count = self._rules.floor, ads.shape[-1]
        if floor * count >= share:
            return _evenly(share, ads)
        chances = (self._grid or self._contest).chances(ads)
        if not floor:
            return chances if share == 1 else share * chances
        # Whichever number of ads stays above the floor, those ads pay for the rest in proportion.
        # The right number is the one that leaves them least.
        left = share - floor * np.arange(count - 1, -1, -1)
        scale = (left / np.sort(chances)[..., ::-1].cumsum(-1)).min(-1, keepdims=True)
        lifted: FloatArray = np.maximum(floor, scale * chances)
        return lifted


def shapes_of(priors: Sequence[Prior | None]) -> Shapes:
    """NaN stands for an ad with no prior."""
    return (
        np.array([prior.alpha if prior else np.nan for prior in priors], dtype=float),
        np.array([prior.beta if prior else np.nan for prior in priors], dtype=float),
    )


def every_ad(shape: tuple[int, ...]) -> Indices:
    """Return the indices that make each ad of each run eligible, for counts of this shape."""
    return np.arange(math.prod(shape)).reshape(shape)


def _with_ad_never_seen(
    impressions: FloatArray, clicks: FloatArray, priors: Shapes | None
) -> tuple[FloatArray, FloatArray, Shapes | None]:
    """Add an ad with no counts, which is the one that index -1 finds."""
    counts = np.zeros((2, len(impressions) + 1))
    counts[0, :-1] = impressions
    # Rounding can leave a decayed click heavier than its impression.
    counts[1, :-1] = np.minimum(clicks, impressions)
    if priors is not None:
        priors = np.append(priors[0], np.nan), np.append(priors[1], np.nan)
    return counts[0], counts[1], priors


def _evenly(share: float, ads: Indices) -> FloatArray:
    return np.full(ads.shape, share / ads.shape[-1])


def _capped(divide: _Divide, share: float, ads: Indices, caps: Sequence[_Cap]) -> FloatArray:
    """Divide `share` among `ads` within the caps. Where two conflict, the earlier one wins."""
    if not caps:
        return divide(share, ads)
    chances, marked = _capped(divide, share, ads, caps[1:]), caps[0].marked.take(ads)
    for runs in _over_cap(chances, marked, caps[0].share):
        chances[runs] = _at_cap(divide, share, ads[runs], marked[runs], caps)
    return chances


def _over_cap(chances: FloatArray, marked: _Mask, most: float) -> list[_Mask | EllipsisType]:
    """Return the runs in which a cap binds, in groups that have equally many marked ads."""
    if marked.ndim == 1:
        return [...] if chances[marked].sum() > most and not marked.all() else []
    sizes = marked.sum(axis=-1)
    binds = (chances.sum(axis=-1, where=marked) > most) & (sizes < marked.shape[-1])
    return [binds & (sizes == size) for size in np.unique(sizes[binds])]


def _at_cap(
    divide: _Divide, share: float, ads: Indices, marked: _Mask, caps: Sequence[_Cap]
) -> FloatArray:
    """Give the marked ads the first cap's share, and the others the rest."""
    cap, *rest = caps
    by_run, unmarked = (*ads.shape[:-1], -1), ~marked
    capped, others = ads[marked].reshape(by_run), ads[unmarked].reshape(by_run)
    inside = _capped(cap.inside or divide, cap.share, capped, rest)
    left = [
        each._replace(share=max(0, each.share - inside[each.marked.take(capped)].sum()))
        for each in rest
    ]
    chances = np.empty(ads.shape)
    chances[marked] = inside.ravel()
    chances[unmarked] = _capped(cap.outside or divide, share - cap.share, others, left).ravel()
    return chances


def _hold_caps(holds: Mapping[int, Hold], ads: int) -> tuple[list[_Cap], list[_Cap]]:
    """Return the cap on held ads, if there are any, and then that with the cap on silent ads.

    The small part is split evenly, as it is there to find out about each ad that it goes to.
    """

    def caps(share: float, **dividers: _Divide) -> list[_Cap]:
        rows = [row for row, hold in holds.items() if hold.share == share]
        return [_Cap(np.isin(np.arange(ads), rows), share, **dividers)] if rows else []

    held = caps(HELD_SHARE, inside=_evenly)
    return held, held + caps(SILENT_SHARE, outside=_evenly)


def _unproven(impressions: FloatArray, clicks: FloatArray, own: Shapes | None) -> _Mask:
    """Mark the ads that have not yet had a fair trial. An ad's own prior counts as evidence."""
    if own is not None:
        shown, clicked = np.nan_to_num([own[0] + own[1], own[0]])
        impressions, clicks = impressions + shown, clicks + clicked
    all_impressions = np.maximum(impressions.sum(-1, keepdims=True), 1)
    expected_clicks = impressions * clicks.sum(-1, keepdims=True) / all_impressions
    unproven: _Mask = (impressions < PROVEN_IMPRESSIONS) | (
        np.maximum(clicks, expected_clicks) < PROVEN_CLICKS
    )
    return unproven
