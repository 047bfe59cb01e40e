"""Decides when a worker should stop trusting its place in the consumer group, and join anew."""

import math

_SAME_CONFLICT_S = 6.0
"""An idle worker stores its positions every two seconds, so a rival's show at least this often."""


class Membership:
    """Does no I/O. Each sign has to last for `patience_s`, since a rebalance shows them too."""

    def __init__(self, patience_s: float, now_s: float) -> None:
        self._patience_s = patience_s
        self._opened_s = self._joined_s = now_s
        self._first_overtaken_s = self._last_overtaken_s = -math.inf

    def overtaken(self, now_s: float) -> None:
        """Note that another process has moved a position of this worker's."""
        if now_s > self._last_overtaken_s + _SAME_CONFLICT_S:
            self._first_overtaken_s = now_s
        self._last_overtaken_s = now_s

    def reason_to_rejoin(self, now_s: float, *, joined: bool, unread: bool) -> str | None:
        """`unread` says that some partition has no reader."""
        if joined:
            self._joined_s = now_s
        if unread and now_s > self._opened_s + self._patience_s:
            return "partitions have no reader"
        if now_s > self._joined_s + self._patience_s:
            return "a rebalance has not ended"
        if self._last_overtaken_s > self._first_overtaken_s + self._patience_s:
            return "another worker keeps counting the same partitions"
        return None
