"""Requests that are read but not answered yet. Under overload the oldest are shed."""

from collections import deque

STALE_S = 1.0
"""By now the sender has given up or asked again."""
BEHIND_S = 0.25
"""Once the oldest request has waited this long, the newest are answered first."""
_OVERHEAD_BYTES = 48
_MAX_BYTES = 24 * 1024 * 1024

Chunk = tuple[float, list[bytes]]
"""When the socket was read, and the requests that came in that read."""


class Backlog:
    def __init__(self) -> None:
        self._chunks: deque[Chunk] = deque()
        self._bytes = 0

    def __bool__(self) -> bool:
        return bool(self._chunks)

    def add(self, requests: list[bytes], received_s: float) -> None:
        self._chunks.append((received_s, requests))
        self._bytes += _size(requests)

    def shed(self, now_s: float) -> list[bytes]:
        """Remove and return what is stale or over the memory bound."""
        shed = []
        while self._chunks and (self._bytes > _MAX_BYTES or now_s - self._chunks[0][0] > STALE_S):
            _, requests = self._chunks.popleft()
            self._bytes -= _size(requests)
            shed += requests
        return shed

    def peek(self, now_s: float) -> Chunk:
        """The chunk to answer next: the oldest, or the newest if the worker is behind."""
        return self._chunks[self._end(now_s)]

    def remove(self, count: int, now_s: float) -> None:
        """Remove the first `count` requests of what `peek` gave for the same `now_s`."""
        end = self._end(now_s)
        _, requests = self._chunks[end]
        self._bytes -= _size(requests[:count])
        del requests[:count]
        if not requests:
            del self._chunks[end]

    def _end(self, now_s: float) -> int:
        oldest_s, _ = self._chunks[0]
        return -1 if now_s - oldest_s > BEHIND_S else 0


def _size(requests: list[bytes]) -> int:
    return sum(map(len, requests)) + _OVERHEAD_BYTES * len(requests)
