"""Names the tally that each impression counts in: by its ad, its group and its context."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from consumer.campaigns import DEFAULT_CAMPAIGN
from consumer.contexts import Context
from consumer.ledger.names import SEPARATOR, context_part, tally_name
from consumer.store.features import Features
from consumer.wire import ids
from consumer.wire.contexts import ContextReader
from consumer.wire.events import Columns
from consumer.wire.fields import Fields

_CACHED_NAMES = 50_000
_CACHED_CONTEXTS, _CACHED_READERS = 200_000, 2000

_FeatureList = tuple[str, ...]


class Namer:
    """For one thread. With no `features`, it names no context."""

    def __init__(self, fields: Fields, features: Features | None) -> None:
        self._fields = fields
        self._features = features
        self._plain_names = _PlainNames()
        self._readers: dict[_FeatureList, ContextReader[bytes]] = {}
        self._cached_contexts = 0

    def names(
        self, impressions: Columns, values: Sequence[Any], documents: Mapping[int, Any]
    ) -> tuple[list[bytes], list[bytes]]:
        """Return each impression's name in two parts: up to its group, and its context.

        The second list is empty if none of their campaigns has features.
        May raise UnavailableError.
        """
        names = self._without_contexts(impressions)
        if not self._features:
            return names, []
        # An ad that is new here may be in a campaign that was made a moment ago.
        features = self._features.by_campaign(fresh=self._plain_names.has_new)
        self._plain_names.has_new = False
        groups = _by_features(names, features) if features else {}
        contexts = [b""] * len(names) if groups else []
        for own, places in groups.items():
            if len(places) == len(names):
                return names, self._read(own, values, impressions.rows, documents)
            parts = self._read(own, values, [impressions.rows[at] for at in places], documents)
            for place, part in zip(places, parts, strict=True):
                contexts[place] = part
        return names, contexts

    def _without_contexts(self, impressions: Columns) -> list[bytes]:
        keys: Any = impressions.ads
        if ids.MARK in "".join(impressions.ids):
            keys = map(tuple.__add__, keys, zip(map(ids.group_of, impressions.ids), strict=True))
        return list(map(self._plain_names.__getitem__, keys))

    def _read(
        self,
        features: _FeatureList,
        values: Sequence[Any],
        rows: Sequence[int],
        documents: Mapping[int, Any],
    ) -> list[bytes]:
        if len(self._readers) > _CACHED_READERS or self._cached_contexts > _CACHED_CONTEXTS:
            self._readers, self._cached_contexts = {}, 0
        if not (reader := self._readers.get(features)):
            reader = ContextReader(self._fields, features, partial(_part_of_name, features))
            self._readers[features] = reader
        before, parts = reader.cached, reader.read(values, rows, documents)
        self._cached_contexts += reader.cached - before
        return parts


def _part_of_name(features: _FeatureList, context: Context) -> bytes:
    return context_part(zip(features, context, strict=True))


def _by_features(
    names: list[bytes], by_campaign: Mapping[bytes, _FeatureList]
) -> Mapping[_FeatureList, Sequence[int]]:
    """Return the places of the names whose campaigns have features."""
    by_name = {name: by_campaign.get(name.partition(SEPARATOR)[0], ()) for name in set(names)}
    if len(distinct := set(by_name.values())) == 1:
        return {features: range(len(names)) for features in distinct if features}
    places = defaultdict(list)
    for place, features in enumerate(map(by_name.__getitem__, names)):
        if features:
            places[features].append(place)
    return places


class _PlainNames(dict[tuple[Any, ...], bytes]):
    """The tally name for a campaign, an ad and perhaps a group, as they were sent."""

    has_new = False

    def __missing__(self, key: tuple[Any, ...]) -> bytes:
        if len(self) >= _CACHED_NAMES:
            self.clear()
        campaign, ad, *group = key
        campaign = DEFAULT_CAMPAIGN if campaign is None else campaign
        name = self[key] = tally_name(str(campaign), str(ad), "".join(group))
        self.has_new = True
        return name
