"""Each campaign's features, as counting needs them: soon after an edit, and without its ads."""

import math
import time

import msgspec

from consumer.redis.server import Server
from consumer.store.keys import catalog_key

PERIOD_S = 0.25
"""An edit may take this long to be seen."""
_VERSION = b""
"""The field that changes with any other. No campaign has an empty name."""
_decode = msgspec.json.Decoder(tuple[str, ...]).decode


class Features:
    """For one thread."""

    def __init__(self, server: Server, namespace: str) -> None:
        self._server = server
        self._key = catalog_key(namespace, "features")
        self._by_campaign: dict[bytes, tuple[str, ...]] = {}
        self._version: bytes | None = None
        self._due_s = -math.inf

    def by_campaign(self, *, fresh: bool = False) -> dict[bytes, tuple[str, ...]]:
        """Only campaigns that have features. It is the same object until one of them changes.

        May block for a round trip, and raise UnavailableError.
        """
        if fresh or time.monotonic() >= self._due_s:
            asked_s = time.monotonic()
            with self._server.holding(self._key) as redis:
                if redis.hget(self._key, _VERSION) != self._version:
                    stored = redis.hgetall(self._key)
                    self._version = stored.pop(_VERSION, None)
                    self._by_campaign = {name: _decode(own) for name, own in stored.items()}
            self._due_s = asked_s + PERIOD_S
        return self._by_campaign
