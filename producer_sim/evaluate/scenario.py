"""The rules that an evaluation plays under, beside each plain policy."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import msgspec
import numpy as np

from consumer.campaigns import Policy, Prior, Rules
from consumer.errors import InputError
from consumer.policies.allocator import shapes_of
from consumer.policies.beta import FloatArray, Shapes


class Entrant(NamedTuple):
    """A row of the result: a policy, with or without the rules."""

    policy: Policy
    ruled: bool = False
    rules_name: str = "rules"

    def __str__(self) -> str:
        return f"{self.policy} + {self.rules_name}" if self.ruled else self.policy


@dataclass(frozen=True)
class Scenario:
    rules: Rules = field(default_factory=Rules)
    """Each entrant brings its own policy."""
    priors: Mapping[str, Prior] = field(default_factory=dict)
    """The ads' own."""
    campaign: str | None = None
    """Whose ads have those priors."""
    pace: float | None = None
    """Rounds a second. Where there are no times, it is the clock of `adaptive` and a half-life."""
    unused_priors: Sequence[str] = ()
    """The ads that have a prior of their own but are not played."""
    prices: Mapping[str, float] = field(default_factory=dict)
    """Of the same campaign's ads."""

    @property
    def is_plain(self) -> bool:
        return not (self._set_rules() or self.priors)

    @property
    def moves_shares(self) -> bool:
        """Whether a rule changes the probabilities after the policy has given them."""
        return bool(self.rules.floor or self.rules.unproven_cap < 1 or self.rules.holdout)

    def fitted(self, ads: Mapping[str, Sequence[str]], timeless: str | None) -> Self:
        """Match the priors to the ads of an input's campaigns, and check the half-life's clock.

        `timeless` names the input, if it has no times.
        """
        if timeless and self.rules.half_life and not self.pace:
            raise InputError(
                f"a half-life needs times, and {timeless} has none; give the traffic with --pace, "
                "such as --pace 50000/1d for 50,000 impressions a day"
            )
        if self.pace and not timeless:
            raise InputError("this log has times of its own; leave out --pace")
        campaign = next(iter(ads)) if len(ads) == 1 else self.campaign
        played = set(ads.get(campaign or "", ()))
        priors = {ad: prior for ad, prior in self.priors.items() if ad in played}
        unused = [ad for ad in self.priors if ad not in played]
        prices = {ad: price for ad, price in self.prices.items() if ad in played}
        return replace(self, priors=priors, campaign=campaign, unused_priors=unused, prices=prices)

    def check_goal(self, subject: str, *, orders: bool = False, prices: bool = True) -> None:
        """Raise InputError unless the goal can be measured: by orders, or by ads' prices."""
        goal = self.rules.goal
        if goal == "clicks" or orders or (goal == "value" and prices and self.prices):
            return
        priced = ", and --rules gives none of its ads a price" * (goal == "value" and prices)
        raise InputError(
            f"the goal {goal} cannot be measured, as {subject} has no orders{priced}; use a log "
            "with a --value-column, a world such as shop, or --goal clicks"
        )

    def prices_of(self, pairs: Iterable[tuple[str, str]]) -> FloatArray:
        """Return the price of each (campaign, ad)."""
        return np.array([self.prices.get(ad, 0) * (at == self.campaign) for at, ad in pairs], float)

    def entrants(self, policies: Iterable[Policy]) -> dict[Entrant, "Scenario"]:
        """Return what each entrant plays under. Features alone change no policy but `adaptive`."""
        only_features = list(self._set_rules()) == ["features"] and not self.priors
        only_goal = list(self._set_rules()) == ["goal"] and not self.priors
        entrants = {}
        for policy in policies:
            entrants[Entrant(policy)] = Scenario(pace=self.pace)
            if only_features and policy == "adaptive":
                entrants[Entrant(policy, True, "features")] = self
            elif not (only_features or self.is_plain):
                entrants[Entrant(policy, True, "goal" if only_goal else "rules")] = self
        return entrants

    def with_features(self, features: Iterable[str]) -> Self:
        return replace(self, rules=msgspec.structs.replace(self.rules, features=tuple(features)))

    def rules_for(self, policy: Policy) -> Rules:
        return msgspec.structs.replace(self.rules, policy=policy)

    def own_priors(self, pairs: Iterable[tuple[str, str]]) -> Shapes | None:
        """Return the prior of each (campaign, ad), or None if no ad has one."""
        if not self.priors:
            return None
        return shapes_of([self.priors.get(ad) if at == self.campaign else None for at, ad in pairs])

    @property
    def notes(self) -> list[str]:
        """Sentences that say what the rules are."""
        parts = [
            f"{_SPELLINGS.get(rule, rule)} {value}" for rule, value in self._set_rules().items()
        ]
        if count := len(self.priors):
            parts.append("1 ad's own prior" if count == 1 else f"{count:,} ads' own priors")
        if self.rules.goal == "value" and (count := len(self.prices)):
            parts.append("1 ad's price" if count == 1 else f"{count:,} ads' prices")
        notes = [f"Rules: {', '.join(parts)}."] if parts else []
        if self.rules.half_life and self.pace:
            rounds = self.pace * self.rules.half_life_ms / 1000
            notes.append(f"At the pace given, the half-life is {rounds:,.0f} rounds.")
        if unused := self.unused_priors:
            notes.append(
                f"Own priors that match no ad here: {len(unused):,}, such as that of {unused[0]!r}."
            )
        return notes

    def json_with(self, results: Mapping[Entrant, object]) -> dict[str, object]:
        """Return the rules, and each policy's result with and without them."""
        plain, ruled = (
            {who.policy: result for who, result in results.items() if who.ruled == side}
            for side in (False, True)
        )
        if self.is_plain and not self.unused_priors:
            return {"policies": plain}
        rules = msgspec.structs.asdict(self.rules)
        del rules["policy"], rules["sticky"]
        rules |= {"ad_priors": self.priors, "unused_priors": self.unused_priors, "pace": self.pace}
        return {
            "rules": msgspec.to_builtins(rules),
            "policies": plain | ruled,
            "without_rules": plain,
        }

    def _set_rules(self) -> dict[str, object]:
        own, usual = map(msgspec.structs.asdict, (self.rules, Rules(self.rules.policy)))
        own["features"], usual["features"] = ",".join(self.rules.features), ""
        return {rule: value for rule, value in own.items() if value != usual[rule]}


_SPELLINGS = {"half_life": "half-life", "unproven_cap": "unproven cap"}
PLAIN = Scenario()
