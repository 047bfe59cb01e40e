"""A log's hold on its campaigns: it may reset only what a log's replay alone has filled."""

import time
from collections.abc import Mapping

import msgspec

from consumer import limits
from consumer.campaigns import Campaign, Rules
from consumer.errors import InputError
from consumer.store import resets
from consumer.store.features import PERIOD_S as FEATURES_PERIOD_S
from consumer.terminal import note
from consumer.views.reader import Reader
from producer_sim.replay.live_traffic import live_campaigns
from producer_sim.replay.service import Service

_LOG = "log: "


class _Note(msgspec.Struct):
    """What a log's replay keeps in `Campaign.simulation`."""

    impressions: int
    """The most that it can have published since the last reset."""
    since: dict[int, int] | None
    """Where the impressions' partitions ended as it began. None once `impressions` is exact."""


class Claim:
    def __init__(self, service: Service, impressions: Mapping[str, int], rules: Rules) -> None:
        """Empty these campaigns and set their rules, or touch none if any is not the simulator's.

        Their ads stay unlisted, so that no worker serves them.
        """
        self._service, self._store, self._rules = service, service.store, rules
        topic = service.settings.impressions_topic
        self._since = {
            at.number: end for at, end in service.feed.starts.items() if at.topic == topic
        }
        for name in self._checked(list(impressions)):
            resets.reset(self._store, name)
        self.expect(impressions)
        if rules.features:
            time.sleep(FEATURES_PERIOD_S)  # Until then, a worker may count by the old ones.

    def expect(self, impressions: Mapping[str, int]) -> None:
        """Note how many impressions each campaign is to have, before they are published."""
        for name, count in impressions.items():
            if not self._write(name, _Note(count, self._since)):
                raise _refusal(name, "has gone live")

    def settle(self, impressions: Mapping[str, int]) -> None:
        """Note how many were published in the end."""
        for name, count in impressions.items():
            self._write(name, _Note(count, None))

    def _checked(self, names: list[str]) -> list[str]:
        """Return those of the campaigns that have counts."""
        listed = self._store.catalog.campaigns()
        if len(listed.keys() | names) > limits.CAMPAIGNS:
            raise InputError(
                f"the log's {len(names):,} campaigns would pass the limit of "
                f"{limits.CAMPAIGNS:,}; `--campaign-column none` makes them one"
            )
        counted, unfinished = [], {}
        for name, counts in Reader(self._store, lift=False).counts_of(names).items():
            impressions = int(counts.impressions.sum())
            own = _own_note(name, listed.get(name), impressions, self._rules.features)
            if impressions:
                counted.append(name)
                if own and own.since is not None:
                    unfinished[name] = tuple(own.since.items())
        self._check_unfinished(unfinished)
        return counted

    def _check_unfinished(self, starts: Mapping[str, tuple[tuple[int, int], ...]]) -> None:
        """Nobody knows how much a killed replay published, so only Kafka can tell whose it is."""
        settings, patience_ms = self._service.settings, self._service.patience_ms
        for start in set(starts.values()):
            note("The last replay did not finish; looking for live events since it began")
            for name in live_campaigns(settings, dict(start), self._since, patience_ms):
                if starts.get(name) == start:
                    raise _refusal(name, "has gone live: it holds impressions that no replay sent")

    def _write(self, name: str, own: _Note) -> bool:
        """Return False, changing nothing, if an operator has taken the campaign."""
        taken = False

        def renew(campaign: Campaign | None) -> Campaign | None:
            nonlocal taken
            if taken := bool(campaign and not _note_of(campaign)):
                return campaign
            return Campaign(self._rules, simulation=_LOG + msgspec.json.encode(own).decode())

        self._store.catalog.edit(name, renew)
        return not taken


def _note_of(campaign: Campaign) -> _Note | None:
    text = campaign.simulation or ""
    if campaign.ads or not text.startswith(_LOG):
        return None
    return msgspec.json.decode(text.removeprefix(_LOG), type=_Note)


def _own_note(
    name: str, campaign: Campaign | None, counted: int, features: tuple[str, ...]
) -> _Note | None:
    """Return the last replay's note, or None for a campaign that is new. Refuse any other."""
    if campaign is None:
        if counted:
            raise _refusal(name, "has counts that the simulator did not make")
        return None
    own = _note_of(campaign)
    if own is None:
        unlisted = ", ".join(repr(each) for each in features if each not in campaign.rules.features)
        also = f". Its features do not include {unlisted}, and a replay changes none of its rules"
        fault = "was not made by a log's replay, or has gone live since"
        raise _refusal(name, fault, also if unlisted else "")
    if counted > own.impressions:
        raise _refusal(
            name, "has gone live: it holds more impressions than the simulator published"
        )
    return own


def _refusal(name: str, fault: str, also: str = "") -> InputError:
    return InputError(
        f"campaign {name!r} {fault}, so a replay may not reset it; choose another with "
        f"--campaign or --prefix, or give it priors with --as-prior{also}"
    )
