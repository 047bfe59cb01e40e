"""What a simulated policy knows, as the `Allocator` that a worker would build from it."""

import numpy as np

from consumer.campaigns import Policy
from consumer.policies import Allocator, FloatArray
from consumer.policies.beta import Shapes
from consumer.policies.contest import Indices
from consumer.policies.fading import faded_priors, remaining
from consumer.policies.worth import Earnings
from producer_sim.evaluate.history import History
from producer_sim.evaluate.in_flight import LateClicks
from producer_sim.evaluate.plan import default_pace, default_steps
from producer_sim.evaluate.scenario import Scenario


class Learner:
    """Follows raw counts, by [run, ad], that the caller adds to. Time is rounds at a pace.

    `lagging` counts the clicks that are earned but not yet in `clicks`. Priors date from round 0.
    `rounds` is how long a run is.
    """

    def __init__(
        self,
        policy: Policy,
        scenario: Scenario,
        priors: Shapes | None,
        impressions: FloatArray,
        clicks: FloatArray,
        lagging: FloatArray | float = 0.0,
        rounds: int = 1,
    ) -> None:
        self._rules, self._priors = scenario.rules_for(policy), priors
        self._impressions, self._clicks, self._lagging = impressions, clicks, lagging
        self._half_life_s = self._rules.half_life_ms / 1000
        self._pace = scenario.pace or default_pace(rounds)
        self._as_of_s = 0.0
        self._memory = [impressions, clicks]
        """Arrays by [run, ad], in which a new ad starts from 0."""
        if priors:
            self._has_prior = np.ones(clicks.shape)
            self._memory.append(self._has_prior)
        self._history = None
        if policy == "adaptive":
            step_s = rounds / default_steps(clicks.shape[-1]) / self._pace
            self._history = History(impressions, clicks, step_s, self._half_life_s)
        elif self._half_life_s:
            self._seen, self._weights = np.zeros((2, 3, *clicks.shape))
            self._memory += [*self._seen, *self._weights]

    def allocator(self, played: int, earnings: Earnings | None = None) -> Allocator:
        """Return the allocator after this many rounds."""
        now_s, priors = played / self._pace, None
        if self._priors:
            alpha, beta = faded_priors(self._priors, now_s, self._rules)
            priors = (
                np.where(self._has_prior, alpha, np.nan),
                np.where(self._has_prior, beta, np.nan),
            )
        if self._history:
            impressions, clicks, timing = self._history.evidence(now_s)
            return Allocator(
                self._rules, impressions, clicks, priors, timing=timing, earnings=earnings
            )
        evidence = self._faded(now_s) if self._half_life_s else (self._impressions, self._clicks)
        return Allocator(self._rules, *evidence, priors, earnings=earnings)

    def receive(self, late: LateClicks) -> None:
        """Add clicks that came later than their impressions to the raw counts."""
        np.add.at(self._clicks, (late.run, late.ad), late.size)
        if self._history:
            self._history.date(late, self._pace)

    def replace(self, runs: Indices, ads: Indices) -> None:
        """Put a new ad in one place of each of these runs, and clear its raw counts."""
        if self._history:
            self._history.retire(runs, ads)
        for counts in self._memory:
            counts[runs, ads] = 0

    def _faded(self, now_s: float) -> tuple[FloatArray, FloatArray]:
        """A batch ages from its middle, as a period does, and a late click with its impression."""
        counts = np.array([self._impressions, self._clicks, self._clicks + self._lagging])
        shown, arrived, earned = counts - self._seen
        self._seen[:] = counts
        batch_s, self._as_of_s = now_s - self._as_of_s, now_s
        self._weights *= remaining(batch_s, self._half_life_s)
        impressions, clicks, on_their_way = self._weights
        fresh = remaining(batch_s / 2, self._half_life_s)
        impressions += shown * fresh
        on_their_way += earned * fresh
        # Each click on its way is as likely to be the next to arrive.
        landed = on_their_way * (arrived / np.maximum(arrived + self._lagging, 1))
        on_their_way -= landed
        clicks += landed
        return impressions, np.minimum(clicks, impressions)
