"""The rules that an evaluation plays under, beside each plain policy."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import msgspec

from consumer.campaigns import Policy, Prior, Rules
from consumer.errors import InputError
from consumer.policies.beta import Shapes
from consumer.policies.odds import shapes_of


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
        return replace(self, priors=priors, campaign=campaign, unused_priors=unused)

    def entrants(self, policies: Iterable[Policy]) -> dict[Entrant, "Scenario"]:
        """Return what each entrant plays under. Features alone change no policy but `adaptive`."""
        only_features = list(self._set_rules()) == ["features"] and not self.priors
        entrants = {}
        for policy in policies:
            entrants[Entrant(policy)] = Scenario(pace=self.pace)
            if only_features and policy == "adaptive":
                entrants[Entrant(policy, True, "features")] = self
            elif not (only_features or self.is_plain):
                entrants[Entrant(policy, True)] = self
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
