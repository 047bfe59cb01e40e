"""Serving over pub/sub: read all that has arrived, answer some of it, and again."""

import math
import os
import re
import select
import threading
import time
from contextlib import closing, suppress
from typing import Any

import structlog

from consumer.channels import Channels
from consumer.errors import HaltError, InputError, RedisUnavailableError, UnavailableError
from consumer.metrics import catalogue
from consumer.metrics.recorder import Recorder
from consumer.redis.failover import watching_for_failover
from consumer.redis.link import Link, checked, pack, pack_publish
from consumer.redis.server import Server
from consumer.serve.answers import Answers
from consumer.serve.backlog import STALE_S, Backlog
from consumer.serve.dispatcher import Dispatcher
from consumer.serve.leadership import HEARTBEAT_S, Leadership
from consumer.serve.service import dispatching
from consumer.settings import Settings
from consumer.store import Store
from consumer.wire.ids import new_id

log = structlog.get_logger()

_REDIS_TIMEOUT_S = 0.5
_RETRY_S = 0.2
_SILENCE_S = 3.0
"""A leader speaks several times a second, so silence for this long means a dead connection."""
_HANDOVER_S = 0.5
_READS_A_TURN = 64
_WAITING_S = 0.01
_BUSY_S = 10.0
"""For this long after a request, ingest is asked to keep its scripts short."""
_DEADLINE = re.compile(rb'"deadline"\s*:\s*(\d{1,20})')


def serve(settings: Settings, recorder: Recorder, stop: threading.Event) -> None:
    """Answer requests until `stop` is set. Raises InputError on a store of a newer format."""
    store = Store(settings, _REDIS_TIMEOUT_S)
    server = Server(*settings.requests_redis, _REDIS_TIMEOUT_S)
    dependency = "requests_redis" if settings.requests_redis_url else "redis"
    alarm = _Alarm()
    with dispatching(settings, recorder, alarm.ring) as dispatcher:
        answers = Answers(dispatcher, store.channels, recorder)
        opened = False
        while not stop.is_set():
            try:
                # Only at the start: pub/sub and the last counts outlive the node with the layout.
                if not opened:
                    store.layout()
                    opened = True
                with (
                    closing(server.link()) as link,
                    watching_for_failover(server, link.node) as demoted,
                ):
                    session = _Session(link, store.channels, dispatcher, answers, alarm, recorder)
                    recorder.reached(dependency)
                    session.run(stop, demoted)
            except HaltError as halt:
                raise InputError(str(halt)) from None
            except UnavailableError as error:
                _report(recorder, error, dependency if opened else "redis")
                stop.wait(_RETRY_S)


def _report(recorder: Recorder, error: UnavailableError, dependency: str) -> None:
    if dependency == "redis":
        recorder.missed(error)
    else:
        recorder.set(catalogue.DEPENDENCY_UP, 0, dependency, "serve")
        if recorder.seldom(dependency):
            log.warning("waiting for the Redis that carries requests", error=str(error))
    recorder.set(catalogue.LEADER, 0)
    recorder.beat(str(error))


class _Alarm:
    """Lets another thread end the wait for a socket."""

    def __init__(self) -> None:
        self.fileno, self._writing = os.pipe()
        os.set_blocking(self._writing, False)

    def ring(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._writing, b"!")

    def silence(self) -> None:
        os.read(self.fileno, 65536)


class _Session:
    """One subscribed connection, from the first request on it to the last."""

    def __init__(
        self,
        link: Link,
        channels: Channels,
        dispatcher: Dispatcher[bytes],
        answers: Answers,
        alarm: _Alarm,
        recorder: Recorder,
    ) -> None:
        name = new_id().encode()
        self._link, self._channels, self._recorder = link, channels, recorder
        self._dispatcher, self._answers, self._alarm = dispatcher, answers, alarm
        self._unread, self._unread_or_alarm = select.poll(), select.poll()
        self._unread.register(link.fileno(), select.POLLIN)
        for fileno in (link.fileno(), alarm.fileno):
            self._unread_or_alarm.register(fileno, select.POLLIN)
        self._own_channel = channels.worker_prefix + name
        self._backlog = Backlog()
        self._subscribed = True
        self._requested_s = -math.inf
        self._says_busy = False
        link.subscribe([self._own_channel, channels.leader, channels.roll_call])
        self._heard_s = self._emptied_s = self._record_s = time.monotonic()
        self._leadership = Leadership(channels, name, self._heard_s)

    def run(self, stop: threading.Event, demoted: threading.Event) -> None:
        while not (stop.is_set() or demoted.is_set()):
            self._turn()
            self._say_if_busy()
        self._leadership.leave()
        self._link.send(self._leadership.tick(time.monotonic()))
        deadline_s = time.monotonic() + _HANDOVER_S
        while self._leadership.in_the_running and time.monotonic() < deadline_s:
            self._turn()
        self._link.send(pack("UNSUBSCRIBE"))
        while self._subscribed or self._backlog or self._dispatcher.waiting:
            self._turn()
        # Closing with unread bytes resets the connection, and Redis would drop the last replies.
        self._link.send(pack("PING"))
        while self._link.next_reply() != b"PONG":
            pass

    def _turn(self) -> None:
        self._read(self._patience_s())
        now_s = time.monotonic()
        commands: list[bytes] = []
        if stale := self._backlog.shed(now_s):
            self._shed(stale, now_s)
        if self._backlog:
            received_s, messages = self._backlog.next(now_s)
            taken, commands = self._answers.to(messages, received_s)
            self._backlog.answered(taken, now_s)
        if self._dispatcher.waiting:
            commands += self._answers.later()
        if commands:
            self._link.send(b"".join(commands))
        if claims := self._leadership.tick(now_s):
            self._link.send(claims)
        if now_s - self._heard_s > _SILENCE_S:
            raise RedisUnavailableError(f"Redis has been silent for {_SILENCE_S:g} s")
        if now_s >= self._record_s:
            self._record(now_s)

    def _shed(self, requests: list[bytes], now_s: float) -> None:
        """Drop them, but for those whose sender still waits: it will not ask this worker again."""
        now_ms = time.time() * 1000
        awaited = [each for each in requests if _deadline_ms(each) > now_ms]
        self._recorder.add(catalogue.SELECTION_ERRORS, len(requests) - len(awaited), "shed")
        while awaited:
            taken, commands = self._answers.to(awaited, now_s - STALE_S)
            del awaited[:taken]
            self._link.send(b"".join(commands))

    def _say_if_busy(self) -> None:
        if (busy := self._heard_s < self._requested_s + _BUSY_S) != self._says_busy:
            self._says_busy = busy
            self._link.send(pack("SUBSCRIBE" if busy else "UNSUBSCRIBE", self._channels.busy))

    def _patience_s(self) -> float:
        if self._backlog or self._dispatcher.has_work:
            return 0
        if not self._dispatcher.waiting:
            return HEARTBEAT_S
        if self._alarm.fileno in dict(self._unread_or_alarm.poll(_WAITING_S * 1000)):
            self._alarm.silence()
        self._emptied_s = min(time.monotonic(), self._emptied_s + _WAITING_S)
        return 0

    def _read(self, timeout_s: float) -> None:
        """Empty the socket, as only a request that was read can be seen to be stale."""
        replies = self._link.receive(timeout_s)
        now_s = time.monotonic()
        # After a freeze, what is waiting has been there since the socket was last empty.
        received_s = self._emptied_s = min(now_s, self._emptied_s + timeout_s)
        for _ in range(_READS_A_TURN):
            if not self._unread.poll(0):
                self._emptied_s = now_s
                break
            replies += self._link.receive(0)
        if replies:
            self._heard_s = now_s
            self._sort(replies, received_s, now_s)

    def _sort(self, replies: list[Any], received_s: float, now_s: float) -> None:
        requests = []
        own, well_known, leading = (
            self._own_channel,
            self._channels.select,
            self._leadership.leading,
        )
        for reply in replies:
            if type(reply) is int:
                continue
            kind, channel, payload = reply if type(reply) is list else checked(reply)
            if kind != b"message":
                self._subscribed = payload > 0
            elif channel == own:
                requests.append(payload)
            elif channel == well_known:
                if leading:
                    requests.append(payload)
            elif channel == self._channels.leader:
                self._leadership.hear(payload, now_s)
                leading = self._leadership.leading
            elif payload.startswith(self._channels.reply_prefix):
                self._link.send(pack_publish(payload, self._own_channel))
        if requests:
            self._requested_s = now_s
            self._backlog.add(requests, received_s)

    def _record(self, now_s: float) -> None:
        self._record_s = now_s + HEARTBEAT_S / 2
        self._dispatcher.record()
        self._recorder.set(catalogue.LEADER, self._leadership.leading)
        self._recorder.beat(None if self._leadership.settled else "electing a leader")


def _deadline_ms(request: bytes) -> int:
    """Or 0. It costs far less than decoding, which matters to a worker that is behind."""
    found = _DEADLINE.search(request)
    return int(found[1]) if found else 0
