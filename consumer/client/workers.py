"""What a client knows of the workers, across all of its calls and connections."""

import logging
import math
import os
import time
from collections.abc import Collection
from itertools import count

from consumer.channels import Channels
from consumer.client.call import Call
from consumer.redis.probe import Probe
from consumer.redis.server import Server
from consumer.settings import Settings
from consumer.wire.ids import new_id
from consumer.wire.selections import Selection

log = logging.getLogger("adlever.client")

_CONNECT_TIMEOUT_S = 2.0
_ROLL_CALL_PERIOD_S = 1.0
_ABSENT_S, _FORGOTTEN_S = 3.0, 30.0
"""A worker that misses the roll calls which others answer is passed over, and later forgotten."""
_SKEW_S = 60.0
"""Requests have no deadline for this long after a worker's clock was seen to be ahead."""
_WARNING_PERIOD_S = 10.0


class Workers:
    """A worker joins by answering a roll call, and leaves when a request to it reaches nobody.

    Threads share it without a lock: a race can only lose an update, which the next roll call mends.
    """

    def __init__(
        self, url: str | Settings | None, namespace: str | None, password: str | None
    ) -> None:
        settings = url if isinstance(url, Settings) else _load_settings(url, namespace, password)
        self.server = Server(*settings.requests_redis, _CONNECT_TIMEOUT_S)
        self.probe = Probe(self.server)
        self.channels = Channels(settings.namespace)
        self.last_seen_s: dict[bytes, float] = {}
        """When each worker last answered a roll call. It is replaced, never changed in place."""
        self.skewed_until_s = -math.inf
        self._preferred: tuple[bytes, ...] = ()
        """The workers that are asked first."""
        self._turns = count()
        self._roll_call_s = self._warned_s = -math.inf

    def add(self, worker: bytes, now_s: float) -> None:
        known = {w: at_s for w, at_s in self.last_seen_s.items() if at_s > now_s - _FORGOTTEN_S}
        # The well-known channel reaches one of these workers, which could get a call twice.
        known.pop(self.channels.select, None)
        self.last_seen_s = known = known | {worker: now_s}
        preferred = dict.fromkeys([*self._preferred, worker])
        self._preferred = tuple(w for w in preferred if known.get(w, -math.inf) > now_s - _ABSENT_S)

    def deprioritise(self, worker: bytes) -> None:
        """Prefer the other workers, until this one answers a roll call."""
        self._preferred = tuple(other for other in self._preferred if other != worker)

    def drop(self, worker: bytes) -> None:
        self.deprioritise(worker)
        self.last_seen_s = {
            other: at_s for other, at_s in self.last_seen_s.items() if other != worker
        }

    def pick(self, asked: Collection[bytes]) -> bytes | None:
        """The next worker in turn that was not asked yet."""
        preferred = self._preferred
        workers = preferred if preferred and not asked else self._likeliest(asked)
        return workers[next(self._turns) % len(workers)] if workers else None

    def roll_call_due(self, now_s: float) -> bool:
        if due := now_s >= self._roll_call_s + _ROLL_CALL_PERIOD_S:
            self._roll_call_s = now_s
        return due

    def note_skew(self, now_s: float) -> None:
        first, self.skewed_until_s = self.skewed_until_s == -math.inf, now_s + _SKEW_S
        if first:
            log.warning(
                "a worker's clock is ahead of this machine's, so requests go without a deadline "
                "for now; synchronise the clocks"
            )

    def outcome(self, call: Call, fallback: str | None) -> list[Selection]:
        """Return the call's selections, or else the fallback ad. Without one, raise its error."""
        if call.reply and call.reply.selections:
            return call.reply.selections
        error = call.error()
        if fallback is None:
            raise error
        if time.monotonic() > self._warned_s + _WARNING_PERIOD_S:
            self._warned_s = time.monotonic()
            log.warning("showing the fallback ad: %s", error)
        return [Selection(new_id(), fallback, None)]

    def _likeliest(self, asked: Collection[bytes]) -> tuple[bytes, ...]:
        """Of those not asked, the ones that answered the latest roll call."""
        if self.channels.select in asked:
            return ()
        left = {worker: at_s for worker, at_s in self.last_seen_s.items() if worker not in asked}
        left = {worker: left[worker] for worker in self._preferred if worker in left} or left
        since_s = max(left.values(), default=0) - _ROLL_CALL_PERIOD_S / 2
        return tuple(worker for worker, at_s in left.items() if at_s > since_s)


def _load_settings(url: str | None, namespace: str | None, password: str | None) -> Settings:
    """Read only the settings of the Redis that carries requests, so no other stops a client."""
    given = [name for name, text in os.environ.items() if text]
    second = "ADLEVER_REQUESTS_REDIS_" if url else "ADLEVER_REQUESTS_REDIS_URL"
    redis = "requests_redis" if any(name.startswith(second) for name in given) else "redis"
    prefixes = f"ADLEVER_{redis.upper()}_", "ADLEVER_NAMESPACE"
    env = {name: os.environ[name] for name in given if name.startswith(prefixes)}
    flags = {f"{redis}_url": url, f"{redis}_password": password, "namespace": namespace}
    return Settings.load(env, **flags)
