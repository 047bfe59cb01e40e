"""The timeline of simulated runs, weighed as a worker weighs a campaign's."""

import math

import numpy as np

from consumer.policies import FloatArray
from consumer.policies.adaptive import Timing
from consumer.policies.contest import Indices
from consumer.policies.delays import arrived_shares, bucket_of
from consumer.policies.fading import remaining
from consumer.policies.timeline import DELAY_BUCKETS, Timeline, period_starts_s, weigh
from producer_sim.evaluate.in_flight import LateClicks

# This many replaced ads stay in the timeline, for its levels: those that were shown most.
_RETIRED = 3
# A run is fitted at least once in this many steps, and at once if it has a suspect or its clicks
# since the last fit are off by this squared z-score.
_STEPS_A_FIT = 8
_SURPRISE = 6
_FITS_A_DELAY = 8


class History:
    """Follows raw counts, by [run, ad]. Counts that come after a fit are added to its sums.

    Time passes in steps of at least `step_s`. Each ends a period, and may bring a new fit.
    """

    def __init__(
        self, impressions: FloatArray, clicks: FloatArray, step_s: float, half_life_s: float
    ) -> None:
        self._raw, self._step_s, self._half_life_s = (impressions, clicks), step_s, half_life_s
        runs, self._ads = clicks.shape
        self._steps = 0
        self._starts_s = np.zeros(1)
        self._counts = np.zeros((2, runs, self._ads, 1))
        """Impressions and clicks. The last period lacks what the raw counts have gained."""
        self._delays = np.zeros((runs, DELAY_BUCKETS))
        self._raw_at_step, self._raw_at_fit = np.zeros((2, 2, runs, self._ads))
        self._sums = np.zeros((4, runs, self._ads))
        """Impressions, clicks, pending impressions and all impressions, as of the fit."""
        self._fresh, self._fresh_pending = np.ones(clicks.shape), np.zeros((runs, 1))
        self._fitted_s = np.zeros(runs)
        self._suspects = np.zeros(clicks.shape, bool)

    def evidence(self, now_s: float) -> tuple[FloatArray, FloatArray, Timing]:
        """Return the impressions, clicks and timing that `Allocator` takes."""
        if now_s - self._starts_s[-1] >= self._step_s * (1 - 1e-9):
            self._step(now_s)
        shown, clicked = self._gains()
        impressions, clicks, pending, traffic = self._sums
        impressions = impressions + shown * self._fresh
        timing = Timing(traffic + shown, pending + shown * self._fresh_pending, self._suspects)
        return impressions, np.minimum(clicks + clicked, impressions), timing

    def date(self, late: LateClicks, pace: float) -> None:
        """Move clicks that the raw counts have just gained to their impressions' periods.

        Those of impressions before the fit wait for the next. A worker adds them, but its fits are
        a second apart; over hours they would pile up while their impressions stayed pending.
        """
        old = late.shown_at / pace < self._fitted_s[late.run]
        np.add.at(self._raw_at_fit[1], (late.run, late.ad), late.size * old)
        period = self._starts_s.searchsorted(late.shown_at / pace, "right") - 1
        np.add.at(self._counts[1], (late.run, late.ad, period), late.size)
        np.subtract.at(self._counts[1, ..., -1], (late.run, late.ad), late.size)
        np.add.at(self._delays, (late.run, bucket_of(late.lag / pace)), late.size)

    def retire(self, runs: Indices, ads: Indices) -> None:
        """Call this before the ads' raw counts are cleared."""
        if self._counts.shape[2] == self._ads:
            self._counts = np.pad(self._counts, [(0, 0), (0, 0), (0, _RETIRED), (0, 0)])
        past = self._counts[:, runs, ads]
        past[..., -1] += [raw[runs, ads] for raw in self._raw] - self._raw_at_step[:, runs, ads]
        if self._delays.any() and len(self._starts_s) > 1:
            past[0] *= self._arrived(runs)
        sizes = self._counts[0, runs, self._ads :].sum(axis=-1)
        larger = past[0].sum(axis=-1) > sizes.min(axis=1)
        self._counts[:, runs[larger], self._ads + sizes.argmin(axis=1)[larger]] = past[:, larger]
        for counts in self._counts, self._raw_at_step, self._raw_at_fit, self._sums:
            counts[:, runs, ads] = 0
        self._suspects[runs, ads] = False

    def _arrived(self, runs: Indices) -> FloatArray:
        """A replaced ad's clicks on their way are dropped, so their impressions must go too."""
        ages_s = self._starts_s[-1] - self._starts_s
        (shown, clicked), delays = self._counts[:, runs, :, :-1], self._delays[runs]
        shares = arrived_shares(ages_s, shown, clicked, delays, ages_s[0], math.inf)
        return np.append(shares, shares[:, -1:], axis=1)

    def _gains(self) -> tuple[FloatArray, FloatArray]:
        return self._raw[0] - self._raw_at_fit[0], self._raw[1] - self._raw_at_fit[1]

    def _step(self, now_s: float) -> None:
        self._counts[:, :, : self._ads, -1] += self._raw - self._raw_at_step
        self._raw_at_step[:] = self._raw
        self._regroup(now_s)
        if len(runs := self._due()):
            self._fit(runs, now_s)
        self._steps += 1

    def _regroup(self, now_s: float) -> None:
        """Join the periods that start within the same one of the model's, and start a new one."""
        within = period_starts_s(0, now_s).searchsorted(self._starts_s, "right")
        is_first = np.diff(within, prepend=-1) > 0
        (firsts,), (others,) = np.nonzero(is_first), np.nonzero(~is_first)
        merged = self._counts.take(np.append(firsts, 0), axis=-1)
        merged[..., -1] = 0
        for period, later in zip(others, firsts.searchsorted(others), strict=True):
            merged[..., later - 1] += self._counts[..., period]
        self._starts_s, self._counts = np.append(self._starts_s[firsts], now_s), merged

    def _due(self) -> Indices:
        if not self._steps % self._steps_a_fit():
            return np.arange(len(self._delays))
        shown, clicked = self._gains()
        rates = self._sums[1] / (self._sums[0] + 1)
        expected = np.vecdot(shown * self._fresh, rates)
        surprising = (clicked.sum(axis=1) - expected) ** 2 > _SURPRISE * (expected + 1)
        # A suspect cannot be cleared while the rewards of its check are still to come.
        checked = self._suspects.any(axis=1) & (self._fresh_pending[:, 0] < 0.9)
        # Once clicks have stopped, none is expected, and so their absence is no surprise.
        stopped = self._fresh[:, 0] == 0
        return np.flatnonzero(surprising | checked | stopped)

    def _steps_a_fit(self) -> int:
        """Only a fit fades the sums, or lets pending impressions count, so those need more."""
        if self._half_life_s:
            return 1
        if not (delays := self._delays.sum(axis=0).cumsum())[-1]:
            return _STEPS_A_FIT
        median_s = 2 ** int(delays.searchsorted(delays[-1] / 2))
        return int(np.clip(median_s / self._step_s / _FITS_A_DELAY, 1, _STEPS_A_FIT))

    def _fit(self, runs: Indices, now_s: float) -> None:
        (impressions, clicks), starts_s = self._counts[:, runs, :, :-1], self._starts_s[:-1]
        weights = weigh(Timeline(starts_s, impressions, clicks, self._delays[runs], 0, now_s))
        left = np.ones(len(starts_s))
        if self._half_life_s:
            left = remaining(now_s - (starts_s + self._starts_s[1:]) / 2, self._half_life_s)
        waiting = 1 - weights.arrived
        sums = [
            np.vecdot(impressions, weights.impressions * left),
            np.vecdot(clicks, weights.clicks * left),
            np.vecdot(impressions, (waiting * left)[:, None]),
            impressions @ left,
        ]
        self._sums[:, runs] = [each[:, : self._ads] for each in sums]
        self._raw_at_fit[:, runs] = self._raw_at_step[:, runs]
        self._fitted_s[runs] = now_s
        self._fresh[runs] = weights.fresh[:, : self._ads]
        self._fresh_pending[runs] = waiting[:, -1:]
        self._suspects[runs] = weights.suspects[:, : self._ads]
