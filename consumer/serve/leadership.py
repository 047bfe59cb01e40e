"""Agrees on the one worker that answers the well-known channel, with pub/sub alone.

Claims travel in the same stream as requests, so every worker sees a change of leader between the
same two requests: none is answered twice or not at all. No key is written, so a full or emptied
Redis changes nothing.
"""

import math
from typing import NamedTuple

from consumer.channels import Channels
from consumer.redis.link import pack, pack_publish

HEARTBEAT_S = 0.25
_LEASE_S = 1.2
_LISTEN_FIRST_S = 0.6
"""A new worker waits this long to hear of a leader before it claims."""


class _Claim(NamedTuple):
    """The greater claim wins."""

    term: int
    worker: bytes


class Leadership:
    """Does no I/O: methods return the commands to send on the subscribed connection."""

    def __init__(self, channels: Channels, worker: bytes, now_s: float) -> None:
        self._channels = channels
        self._worker = worker
        self._leader = _Claim(0, b"")
        self._expires_s = now_s + _LISTEN_FIRST_S
        self._heartbeat_s = -math.inf
        self._claim: _Claim | None = None
        """Our claim, until a greater one is heard. Meanwhile we subscribe to the requests."""
        self._leaving = False
        self.leading = False

    @property
    def settled(self) -> bool:
        """Whether any worker's claim has been heard yet."""
        return self._leader.term > 0

    @property
    def is_candidate(self) -> bool:
        """Whether this worker leads, or has a claim on its way."""
        return self._claim is not None

    def tick(self, now_s: float) -> bytes:
        """Withdraw a beaten claim, send a leader's heartbeat, or claim once the lease expires."""
        if self._claim and self._leader > self._claim:
            self._claim = None
            return pack("UNSUBSCRIBE", self._channels.select)
        if now_s < self._heartbeat_s + HEARTBEAT_S:
            return b""
        if self.leading:
            self._heartbeat_s = now_s
            return self._publish(b"leave" if self._leaving else b"lead", self._leader.term)
        if self._leaving or now_s < self._expires_s:
            return b""
        self._heartbeat_s, self._claim = now_s, _Claim(self._leader.term + 1, self._worker)
        return pack("SUBSCRIBE", self._channels.select) + self._publish(b"lead", self._claim.term)

    def on_claim(self, message: bytes, now_s: float) -> None:
        try:
            verb, term, worker = message.split()
            claim = _Claim(int(term), worker)
        except ValueError:
            return
        if claim >= self._leader:
            self._leader, self.leading = claim, claim.worker == self._worker
            self._expires_s = now_s + _LEASE_S
            if verb == b"leave" and not self.leading:
                self._expires_s = self._heartbeat_s = -math.inf

    def leave(self) -> None:
        """Ask for a successor with the next tick. This worker leads on until one has claimed."""
        self._leaving, self._heartbeat_s = True, -math.inf

    def _publish(self, verb: bytes, term: int) -> bytes:
        return pack_publish(self._channels.leader, b"%b %d %b" % (verb, term, self._worker))
