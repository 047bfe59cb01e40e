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
from consumer.serve.backlog import STALE_S, Backlog
from consumer.serve.dispatcher import Dispatcher
from consumer.serve.leadership import HEARTBEAT_S, Leadership
from consumer.serve.responder import Responder
from consumer.serve.threads import running_dispatcher
from consumer.settings import Settings
from consumer.store import Store
from consumer.wire.ids import new_id

log = structlog.get_logger()

_REDIS_TIMEOUT_S = 0.5
_RETRY_S = 0.2
_SILENCE_S = 3.0
"""A leader sends heartbeats several times a second, so this much silence means a dead link."""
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
    wakeup = _Wakeup()
    with running_dispatcher(settings, recorder, wakeup.set) as dispatcher:
        responder = Responder(dispatcher, store.channels, recorder)
        opened = False
        while not stop.is_set():
            try:
                # Check the store's format once only. Later, serving must go on from its snapshots
                # even while the node that holds the layout is down.
                if not opened:
                    store.layout()
                    opened = True
                with (
                    closing(server.link()) as link,
                    watching_for_failover(server, link.node) as demoted,
                ):
                    session = _Session(
                        link, store.channels, dispatcher, responder, wakeup, recorder
                    )
                    recorder.reached(dependency)
                    session.run(stop, demoted)
            except HaltError as halt:
                raise InputError(str(halt)) from None
            except UnavailableError as error:
                _report_outage(recorder, error, dependency if opened else "redis")
                stop.wait(_RETRY_S)


def _report_outage(recorder: Recorder, error: UnavailableError, dependency: str) -> None:
    if dependency == "redis":
        recorder.missed(error)
    else:
        recorder.set(catalogue.DEPENDENCY_UP, 0, dependency, "serve")
        if recorder.seldom(dependency):
            log.warning("waiting for the Redis that carries requests", error=str(error))
    recorder.set(catalogue.LEADER, 0)
    recorder.beat(str(error))


class _Wakeup:
    """Lets another thread end the wait for a socket."""

    def __init__(self) -> None:
        self.fileno, self._writing = os.pipe()
        os.set_blocking(self._writing, False)

    def set(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._writing, b"!")

    def clear(self) -> None:
        os.read(self.fileno, 65536)


class _Session:
    """One subscribed connection, from the first request on it to the last."""

    def __init__(
        self,
        link: Link,
        channels: Channels,
        dispatcher: Dispatcher[bytes],
        responder: Responder,
        wakeup: _Wakeup,
        recorder: Recorder,
    ) -> None:
        name = new_id().encode()
        self._link, self._channels, self._recorder = link, channels, recorder
        self._dispatcher, self._responder, self._wakeup = dispatcher, responder, wakeup
        self._socket, self._socket_or_wakeup = select.poll(), select.poll()
        self._socket.register(link.fileno(), select.POLLIN)
        for fileno in (link.fileno(), wakeup.fileno):
            self._socket_or_wakeup.register(fileno, select.POLLIN)
        self._own_channel = channels.worker_prefix + name
        self._backlog = Backlog()
        self._subscribed = True
        self._requested_s = -math.inf
        self._signals_busy = False
        link.subscribe([self._own_channel, channels.leader, channels.roll_call])
        self._heard_s = self._drained_s = self._record_s = time.monotonic()
        self._leadership = Leadership(channels, name, self._heard_s)

    def run(self, stop: threading.Event, demoted: threading.Event) -> None:
        while not (stop.is_set() or demoted.is_set()):
            self._turn()
            self._signal_busy()
        self._drain()

    def _drain(self) -> None:
        """Hand over any leadership, unsubscribe, and answer every request that was received."""
        self._leadership.leave()
        self._link.send(self._leadership.tick(time.monotonic()))
        deadline_s = time.monotonic() + _HANDOVER_S
        while self._leadership.is_candidate and time.monotonic() < deadline_s:
            self._turn()
        self._link.send(pack("UNSUBSCRIBE"))
        while self._subscribed or self._backlog or self._dispatcher.waiting:
            self._turn()
        # Closing with unread bytes resets the connection, and Redis would drop the last replies.
        self._link.send(pack("PING"))
        while self._link.next_reply() != b"PONG":
            pass

    def _turn(self) -> None:
        """Read what has arrived, shed what is stale, answer a slice of the rest, and send."""
        self._read(self._wait_for_work())
        now_s = time.monotonic()
        commands: list[bytes] = []
        if stale := self._backlog.shed(now_s):
            self._shed(stale, now_s)
        if self._backlog:
            received_s, messages = self._backlog.peek(now_s)
            taken, commands = self._responder.answer(messages, received_s)
            self._backlog.remove(taken, now_s)
        if self._dispatcher.waiting:
            commands += self._responder.answer_queued()
        if commands:
            self._link.send(b"".join(commands))
        if claims := self._leadership.tick(now_s):
            self._link.send(claims)
        if now_s - self._heard_s > _SILENCE_S:
            raise RedisUnavailableError(f"Redis has been silent for {_SILENCE_S:g} s")
        if now_s >= self._record_s:
            self._record(now_s)

    def _shed(self, requests: list[bytes], now_s: float) -> None:
        """Drop stale requests, but answer those within their deadline: they are not sent again."""
        now_ms = time.time() * 1000
        awaited = [each for each in requests if _deadline_ms(each) > now_ms]
        self._recorder.add(catalogue.SELECTION_ERRORS, len(requests) - len(awaited), "shed")
        while awaited:
            taken, commands = self._responder.answer(awaited, now_s - STALE_S)
            del awaited[:taken]
            self._link.send(b"".join(commands))

    def _signal_busy(self) -> None:
        """Stay subscribed to the busy channel while requests come. Ingest counts subscribers."""
        if (busy := self._heard_s < self._requested_s + _BUSY_S) != self._signals_busy:
            self._signals_busy = busy
            self._link.send(pack("SUBSCRIBE" if busy else "UNSUBSCRIBE", self._channels.busy))

    def _wait_for_work(self) -> float:
        """Return how long the next read may block.

        While requests wait for the refresher, this blocks instead, since it also hears the wakeup.
        """
        if self._backlog or self._dispatcher.has_work:
            return 0
        if not self._dispatcher.waiting:
            return HEARTBEAT_S
        if self._wakeup.fileno in dict(self._socket_or_wakeup.poll(_WAITING_S * 1000)):
            self._wakeup.clear()
        self._drained_s = min(time.monotonic(), self._drained_s + _WAITING_S)
        return 0

    def _read(self, timeout_s: float) -> None:
        """Empty the socket, as only a request that was read can be seen to be stale."""
        replies = self._link.receive(timeout_s)
        now_s = time.monotonic()
        # If this process was paused, the requests may date from when the socket was last empty.
        received_s = self._drained_s = min(now_s, self._drained_s + timeout_s)
        for _ in range(_READS_A_TURN):
            if not self._socket.poll(0):
                self._drained_s = now_s
                break
            replies += self._link.receive(0)
        if replies:
            self._heard_s = now_s
            self._route(replies, received_s, now_s)

    def _route(self, replies: list[Any], received_s: float, now_s: float) -> None:
        """Pass on each message by its channel, in order, since a claim changes who answers."""
        requests = []
        own, well_known, leading = (
            self._own_channel,
            self._channels.select,
            self._leadership.leading,
        )
        for reply in replies:
            if type(reply) is int:  # Redis's answer to a PUBLISH of ours.
                continue
            kind, channel, payload = reply if type(reply) is list else checked(reply)
            if kind != b"message":  # A change of subscription, with how many are left.
                self._subscribed = payload > 0
            elif channel == own:
                requests.append(payload)
            elif channel == well_known:
                if leading:
                    requests.append(payload)
            elif channel == self._channels.leader:
                self._leadership.on_claim(payload, now_s)
                leading = self._leadership.leading
            elif payload.startswith(self._channels.reply_prefix):  # A client's roll call.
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
    """Find a request's deadline, or 0, without decoding it: a worker that sheds has no time to."""
    found = _DEADLINE.search(request)
    return int(found[1]) if found else 0
