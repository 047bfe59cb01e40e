"""What a policy knows as it walks through a log."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from consumer.campaigns import Policy
from consumer.policies import FloatArray, Odds
from consumer.policies.contest import Indices
from consumer.policies.fading import faded_priors, remaining
from producer_sim.evaluate.scenario import Scenario


class LogLearner:
    """Learns the impressions that a walk keeps, by [run, pair]. Priors date from the log's start.

    `times_s` has the time of each of the log's rows. Only a half-life needs it.
    """

    def __init__(
        self,
        policy: Policy,
        scenario: Scenario,
        names: Sequence[tuple[str, str]],
        runs: int,
        times_s: FloatArray | None,
    ) -> None:
        self._rules, self._priors = scenario.rules_for(policy), scenario.own_priors(names)
        self._half_life_s = self._rules.half_life_ms / 1000
        self._times_s = times_s if self._half_life_s else None
        self._impressions, self._clicks = np.zeros((2, runs, len(names)))
        self._as_of_s = np.zeros(len(names))

    def odds(self, pairs: Indices, rows: Indices, member: Indices) -> Odds:
        """Start a batch of `rows`, and return the odds by [run, campaign, ad] at its start.

        `pairs` is by [campaign, ad], and `member` gives each row's campaign in it.
        """
        impressions, clicks = self._impressions[:, pairs], self._clicks[:, pairs]
        priors = self._priors and (self._priors[0][pairs], self._priors[1][pairs])
        if self._times_s is None:
            return Odds(self._rules, impressions, clicks, priors)
        first_s, last_s = np.full((len(pairs), 1), np.inf), np.zeros((len(pairs), 1))
        np.minimum.at(first_s[:, 0], member, self._times_s[rows])
        np.maximum.at(last_s[:, 0], member, self._times_s[rows])
        at_first, at_last = remaining(
            np.array([first_s, last_s]) - self._as_of_s[pairs], self._half_life_s
        )
        # Weights are kept as of the batch's end, so that none of its rows weighs more than 1.
        self._impressions[:, pairs], self._clicks[:, pairs] = (
            impressions * at_last,
            clicks * at_last,
        )
        self._as_of_s[pairs] = last_s
        priors = priors and faded_priors(priors, first_s, self._rules)
        return Odds(self._rules, impressions * at_first, clicks * at_first, priors)

    def learn(self, run: Indices, pair: Indices, rows: Indices, clicked: NDArray[np.bool_]) -> None:
        """Add rows of the batch that `odds` started, each to one run."""
        weights = np.ones(len(rows))
        if self._times_s is not None:
            weights = remaining(self._as_of_s[pair] - self._times_s[rows], self._half_life_s)
        np.add.at(self._impressions, (run, pair), weights)
        np.add.at(self._clicks, (run[clicked], pair[clicked]), weights[clicked])
