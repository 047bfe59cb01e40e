"""The contexts that requests lately gave, as every serving worker adds to them, for `doctor`.

Only the features that a campaign lists are ever here.
"""

from collections import Counter
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from consumer.redis.server import Server
from consumer.store.keys import catalog_key
from consumer.store.scripts import script

HALF_LIFE_S = 600
"""Every number below fades at this rate, which is what "lately" means."""
FORGOTTEN_S = 3600
COMMONEST = 20


class Feature(Struct, frozen=True):
    requests: float
    """Since the campaign listed the feature."""
    given: float
    """Those of `requests` that had a value for it."""
    values: dict[str, float]
    """The requests with each of its commonest values, commonest first. They may be too low."""
    given_since_s: float | None = None
    """When requests began to have a value for it."""


class Summary(Struct, frozen=True):
    """One campaign's, as it stood at `at_s`, when a worker last had a request to add."""

    at_s: float
    features: dict[str, Feature]

    def then(self, later: "Summary") -> "Summary":
        """Add a later summary. A feature that it lacks is no longer listed, and is dropped."""
        age_s = max(0, later.at_s - self.at_s)
        earlier, left = self.features if age_s < FORGOTTEN_S else {}, 0.5 ** (age_s / HALF_LIFE_S)
        features = {
            name: _added(earlier.get(name, _NEVER_REQUESTED), left, feature)
            for name, feature in later.features.items()
        }
        return Summary(max(self.at_s, later.at_s), features)


_NEVER_REQUESTED = Feature(0, 0, {})
_NOTHING = Summary(0, {})
_decode = msgspec.json.Decoder(Summary).decode


class Requested:
    def __init__(self, server: Server, namespace: str) -> None:
        self._server = server
        self._key = catalog_key(namespace, "requested")

    def lately(self, now_s: float, campaigns: Sequence[str] | None = None) -> dict[str, Summary]:
        """Of every campaign with features that was lately asked for, or of those in `campaigns`."""
        with self._server.holding(self._key) as redis:
            if campaigns is None:
                found = [(name.decode(), own) for name, own in redis.hgetall(self._key).items()]
            else:
                stored = redis.hmget(self._key, campaigns) if campaigns else []
                found = list(zip(campaigns, stored, strict=True))
        summaries = {name: _decode(own) for name, own in found if own}
        return {name: each for name, each in summaries.items() if now_s - each.at_s < FORGOTTEN_S}

    def add(self, campaign: str, summary: Summary) -> None:
        """A full Redis refuses the write."""
        while True:
            with self._server.holding(self._key) as redis:
                stored = redis.hget(self._key, campaign) or b""
            added = msgspec.json.encode((_decode(stored) if stored else _NOTHING).then(summary))
            if script("swap", flags="").run(self._server, [self._key], campaign, stored, added):
                return

    def forget(self, campaign: str) -> None:
        with self._server.holding(self._key) as redis:
            redis.hdel(self._key, campaign)


def _added(earlier: Feature, left: float, later: Feature) -> Feature:
    values = Counter({value: count * left for value, count in earlier.values.items()})
    values.update(later.values)
    still_given = earlier.given * left >= 0.5
    return Feature(
        earlier.requests * left + later.requests,
        earlier.given * left + later.given,
        {value: count for value, count in values.most_common(COMMONEST) if count >= 0.01},
        earlier.given_since_s if still_given else later.given_since_s,
    )
