"""What a policy knows as it goes through a log."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from consumer.campaigns import Policy
from consumer.policies import Allocator, FloatArray
from consumer.policies.adaptive import Timing
from consumer.policies.contest import Indices
from consumer.policies.fading import faded_priors, remaining
from producer_sim.evaluate.log_orders import LogOrders
from producer_sim.evaluate.log_past import Pasts, Tally
from producer_sim.evaluate.scenario import Scenario


class LogLearner:
    """Learns impressions and clicks by [run, pair]. Priors date from the log's start.

    `times_s` has the time of each of the log's rows. Only a half-life needs it. With `pasts`,
    their sums replace the counts whenever they are weighed, and later rows are added to those.
    """

    def __init__(
        self,
        policy: Policy,
        scenario: Scenario,
        names: Sequence[tuple[str, str]],
        runs: int,
        times_s: FloatArray | None,
        pasts: Pasts | None = None,
        orders: LogOrders | None = None,
    ) -> None:
        self._rules, self._priors = scenario.rules_for(policy), scenario.own_priors(names)
        self._half_life_s = self._rules.half_life_ms / 1000
        self._times_s = times_s if self._half_life_s else None
        self._pasts, self._orders = pasts, orders
        self._sums = np.zeros((4 if pasts else 2, runs, len(names)))
        """Impressions and clicks. With `pasts`, as in `Weighed`."""
        self._as_of_s = np.zeros(len(names))

    def allocator(self, pairs: Indices, rows: Indices, member: Indices) -> Allocator:
        """Start a batch of `rows`, and return its allocator, by [run, campaign, ad].

        `pairs` is by [campaign, ad], and `member` gives each row's campaign in it.
        """
        if self._pasts:
            for own, now_s, sums in self._pasts.weigh_due(pairs, rows, member):
                self._sums[:, :, own], self._as_of_s[own] = sums, now_s
        sums = self._sums[:, :, pairs]
        priors = self._priors and (self._priors[0][pairs], self._priors[1][pairs])
        first_s, last_s = np.zeros((2, len(pairs), 1))
        if self._times_s is not None:
            first_s += np.inf
            np.minimum.at(first_s[:, 0], member, self._times_s[rows])
            np.maximum.at(last_s[:, 0], member, self._times_s[rows])
            at_first, at_last = remaining(
                np.array([first_s, last_s]) - self._as_of_s[pairs], self._half_life_s
            )
            # Weights are kept as of the batch's end, so that none of its rows weighs more than 1.
            self._sums[:, :, pairs], self._as_of_s[pairs] = sums * at_last, last_s
            sums, priors = sums * at_first, priors and faded_priors(priors, first_s, self._rules)
        timing = Timing(sums[2], sums[3], self._pasts.suspects[:, pairs]) if self._pasts else None
        earnings = self._orders.earnings(pairs, first_s) if self._orders else None
        clicks = np.minimum(sums[1], sums[0])
        return Allocator(self._rules, sums[0], clicks, priors, timing=timing, earnings=earnings)

    def learn(self, run: Indices, pair: Indices, rows: Indices, clicked: NDArray[np.bool_]) -> None:
        """Add rows of the batch that `allocator` started, each to one run."""
        if self._orders:
            self._orders.learn(run, rows, clicked, self._times_s)
        self.add(run, pair, rows, np.ones(len(rows), bool), clicked)

    def times_of(self, rows: Indices) -> FloatArray | None:
        """None where nothing fades."""
        return None if self._times_s is None else self._times_s[rows]

    def add(self, run: Indices, pair: Indices, rows: Indices, shown: Tally, clicks: Tally) -> None:
        """Add counts, but no orders, at the times of rows of the batch that `allocator` started."""
        weights = np.ones(len(rows))
        if self._times_s is not None:
            weights = remaining(self._as_of_s[pair] - self._times_s[rows], self._half_life_s)
        gains = [weights * shown, weights * clicks]
        if self._pasts:
            self._pasts.add(run, pair, rows, shown, clicks)
            fresh, pending = self._pasts.fresh[:, run, pair] * gains[0]
            gains = [fresh, gains[1], gains[0], pending]
        for line, gain in zip(self._sums, gains, strict=True):
            np.add.at(line, (run, pair), gain)
