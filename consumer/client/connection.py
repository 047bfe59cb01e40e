"""What both clients share: which worker to ask, when to ask another, and what a reply means.

Requests go to the workers' own channels, since the well-known one hides which worker has a call.
Each attempt has an id of its own, so that an error shows which worker is done with it. Workers are
found by a roll call: a message that each of them answers with the name of its channel.
"""

import math
import time
from collections import deque
from collections.abc import Iterable
from itertools import count
from typing import Any

from consumer.client.call import Call
from consumer.client.workers import Workers
from consumer.errors import UnavailableError
from consumer.redis.link import Link, pack_publish
from consumer.wire.ids import new_id
from consumer.wire.selections import Reply, decode_reply, encode

RECONNECT_S = 0.05
CONNECTING = "still connecting to Redis"
_NO_WORKER = "no worker is serving"
_NO_ANSWER = "Redis does not answer"
_SILENCE_S = 0.4
"""When Redis leaves a command unanswered for this long, the connection may be dead."""
_RETRY_S = 0.01
_RECHECK_S = 0.05
"""How often a call looks for a new worker, once it has asked all the known ones."""
_LAST_MOMENT_S = 0.005
"""Clocks that are kept in step still differ by this much."""


class Connection:
    """A connection with a reply channel of its own. Connecting blocks; nothing else does I/O."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._channel = workers.channels.reply_prefix + new_id().encode()
        self._reply_to = self._channel.decode()
        self._numbers = count()
        self._calls: dict[Any, Call] = {}
        """By the id of each attempt that awaits its reply."""
        self._blocked: set[Call] = set()
        """Calls that wait for a new worker to appear, or for a silent Redis to answer."""
        self._unconfirmed: deque[tuple[str | None, float]] = deque()
        """What Redis has yet to confirm: an attempt's id or None for a roll call, and when."""
        self._next_roll_call_s = -math.inf
        self._silent = False
        self.link: Link = workers.server.link()
        self._opened_s = self._heard_s = time.monotonic()
        try:
            self.link.subscribe([self._channel])
        except BaseException:
            self.link.close()
            raise

    def next_commands(self, call: Call, now_s: float) -> bytes:
        """Return the commands for the call's next attempt, if it is time for one."""
        if call.request.reply_to != self._reply_to:
            self._adopt(call)
        if call.unconfirmed or self._silent:
            # Redis is slow, not the worker, so an attempt on another worker would wait as long.
            if not call.awaited:
                self._blocked.add(call)
            call.next_attempt_s = now_s + min(call.hedge_after_s, _RECHECK_S)
            call.last_error = _NO_ANSWER
            return b""
        if call.awaited:
            self._workers.deprioritise(call.awaited)
        in_flight, call.awaited = bool(call.attempts), None
        if worker := self._pick(call):
            commands = self._attempt(call, worker, now_s)
        else:
            self._blocked.add(call)
            wait_s = min(call.hedge_after_s, _RECHECK_S) if in_flight else _RETRY_S
            call.next_attempt_s = now_s + wait_s
            commands = b""
        # A call that has a slow worker, or none, looks for others before a roll call is due.
        if now_s >= self._next_roll_call_s and (
            self._workers.roll_call_due(now_s) or in_flight or not worker
        ):
            commands += self._roll_call(now_s)
        return commands

    def handle(self, replies: list[Any]) -> list[Call]:
        """Take what Redis sent. Return the calls that now have a reply, or an earlier next attempt.

        Raises UnavailableError if the connection should be replaced.
        """
        changed: list[Call] = []
        now_s = time.monotonic()
        if replies:
            self._heard_s = now_s
            if self._silent:
                self._silent, changed = False, _make_due(self._blocked, now_s)
        for reply in replies:
            if not isinstance(reply, list):  # Redis's answer to our oldest PUBLISH.
                attempt, _ = self._unconfirmed.popleft()
                if attempt is None:
                    changed += self._on_roll_call_published(reply, now_s)
                elif (call := self._calls.get(attempt)) and self._on_publish(call, attempt, reply):
                    changed.append(call)
            elif (message := reply[2]).startswith(b"{"):  # A worker's reply.
                answer = decode_reply(message)
                if (call := self._calls.get(answer.request_id)) and not call.reply:
                    self._on_reply(call, answer, now_s)
                    changed.append(call)
            else:  # A worker's channel, in answer to a roll call.
                changed += self._on_worker_found(message, now_s)
        return changed

    def forget(self, call: Call) -> None:
        """Call this once a call has ended, with a reply or without."""
        self._blocked.discard(call)
        if call.request.reply_to == self._reply_to:
            for attempt in call.attempts:
                del self._calls[attempt]

    def check_alive(self) -> None:
        """Raise UnavailableError if the silence is this connection's, and not all of Redis's."""
        if self._unconfirmed:
            since_s = max(self._unconfirmed[0][1], self._heard_s) + _SILENCE_S
            self._silent = time.monotonic() > since_s
            if self._silent and self._workers.probe.is_dead(since_s):
                raise UnavailableError(_NO_ANSWER)

    def _adopt(self, call: Call) -> None:
        """Take a new call, or one whose connection broke, which loses its attempts' replies."""
        call.request.reply_to = self._reply_to
        if call.attempts:
            call.cut_off += tuple(call.attempts.values())
            call.attempts, call.awaited, call.unconfirmed = {}, None, False

    def _pick(self, call: Call) -> bytes | None:
        pick, asked = self._workers.pick, call.asked
        return (pick(asked + call.cut_off) if call.cut_off else None) or pick(asked)

    def _attempt(self, call: Call, worker: bytes, now_s: float) -> bytes:
        request, left_s = call.request, call.deadline_s - now_s
        request.request_id = attempt = str(next(self._numbers))
        timed = now_s > self._workers.skewed_until_s and left_s < math.inf
        request.deadline = math.ceil((time.time() + left_s) * 1000) if timed else None
        self._calls[attempt], call.attempts[attempt] = call, worker
        self._unconfirmed.append((attempt, now_s))
        self._blocked.discard(call)
        call.awaited, call.unconfirmed = worker, True
        call.next_attempt_s = now_s + call.hedge_after_s
        return pack_publish(worker, encode(request))

    def _roll_call(self, now_s: float) -> bytes:
        self._next_roll_call_s = math.inf  # One at a time, or they would pile up in a stall.
        self._unconfirmed.append((None, now_s))
        return pack_publish(self._workers.channels.roll_call, self._channel)

    def _on_roll_call_published(self, listeners: Any, now_s: float) -> list[Call]:
        self._next_roll_call_s = now_s + _RETRY_S / 2
        if type(listeners) is not int:
            # An ACL forbids the roll call, which leaves only the leader to ask.
            return self._on_worker_found(self._workers.channels.select, now_s)
        for call in self._blocked:
            if not call.attempts:
                call.last_error = _NO_WORKER
        no_workers = not listeners and self._blocked and now_s > self._opened_s + _SILENCE_S
        if no_workers and self._workers.server.address.service:
            # The workers may have followed the Sentinels to a new primary.
            raise UnavailableError(_NO_WORKER)
        return []

    def _on_worker_found(self, worker: bytes, now_s: float) -> list[Call]:
        self._workers.add(worker, now_s)
        return _make_due((call for call in self._blocked if worker not in call.asked), now_s)

    def _on_publish(self, call: Call, attempt: str, listeners: Any) -> bool:
        """Take Redis's answer to an attempt's PUBLISH. Return whether it reached nobody."""
        call.unconfirmed = False
        # In a Cluster the count covers one node only, so 0 means nothing there.
        if type(listeners) is int and (listeners or self.link.cluster):
            call.next_attempt_s, call.last_error = self._heard_s + call.hedge_after_s, None
            return False
        worker = self._close(call, attempt)
        if listeners == 0:
            self._workers.drop(worker)
            call.last_error = _NO_WORKER
            self._move_on(call)
        else:
            call.last_error = f"Redis refused the request: {listeners}"
            call.next_attempt_s = self._heard_s + call.hedge_after_s
        return True

    def _on_reply(self, call: Call, answer: Reply, now_s: float) -> None:
        code = answer.error and answer.error.code
        if code == "expired":
            self._close(call, answer.request_id)
            if call.deadline_s - now_s > min(_LAST_MOMENT_S, call.timeout_s / 10):
                self._workers.note_skew(now_s)
                call.next_attempt_s, call.awaited = now_s, None
            else:
                call.next_attempt_s = call.deadline_s
        elif code in ("shed", "unavailable"):
            call.refusals[self._close(call, answer.request_id)] = answer
            self._move_on(call)
        else:
            call.reply = answer

    def _close(self, call: Call, attempt: Any) -> bytes:
        """End an attempt, and return its worker."""
        del self._calls[attempt]
        if attempt == call.request.request_id:
            call.awaited, call.unconfirmed = None, False
        return call.attempts.pop(attempt)

    def _move_on(self, call: Call) -> None:
        """Ask the next worker at once, unless one still has time, or all have refused."""
        if not call.awaited:
            call.next_attempt_s = self._heard_s
        if not call.attempts and self._workers.last_seen_s.keys() <= call.refusals.keys():
            call.accept_last_refusal()


def _make_due(calls: Iterable[Call], now_s: float) -> list[Call]:
    due = list(calls)
    for call in due:
        call.next_attempt_s = now_s
    return due
