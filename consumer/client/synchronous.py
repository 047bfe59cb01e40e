"""The blocking client."""

import os
import queue
import threading
import time
from contextlib import suppress
from typing import Self, Unpack

from consumer.campaigns import DEFAULT_CAMPAIGN
from consumer.client.call import DEFAULT_TIMEOUT_S, Call, Options, make_request
from consumer.client.connection import CONNECTING, RECONNECT_S, Connection
from consumer.client.workers import Workers
from consumer.errors import UnavailableError
from consumer.settings import Settings
from consumer.wire.selections import Request, Selection


class Client:
    """Safe to share between threads, and across a fork. It connects on first use.

    `url` is the Redis that carries requests. What is not given comes from ADLEVER_NAMESPACE, and
    from ADLEVER_REQUESTS_REDIS_URL and its password, or else ADLEVER_REDIS_URL and its password.
    """

    def __init__(
        self,
        url: str | Settings | None = None,
        namespace: str | None = None,
        *,
        password: str | None = None,
    ) -> None:
        self._workers = Workers(url, namespace, password)
        self._pool = _Pool(self._workers)

    def select(
        self,
        campaign: str = DEFAULT_CAMPAIGN,
        *,
        timeout: float = DEFAULT_TIMEOUT_S,
        fallback: str | None = None,
        **options: Unpack[Options],
    ) -> Selection:
        """Return the ad to show, within `timeout` seconds.

        Where there is no selection, return the `fallback` ad, or raise SelectionError without one.
        """
        return self.select_many(campaign, 1, timeout=timeout, fallback=fallback, **options)[0]

    def select_many(
        self,
        campaign: str,
        count: int,
        *,
        timeout: float = DEFAULT_TIMEOUT_S,
        fallback: str | None = None,
        **options: Unpack[Options],
    ) -> list[Selection]:
        """Like `select`, for `count` distinct ads, or as many as are eligible."""
        call = self.call(make_request(campaign, count, options), timeout)
        return self._workers.outcome(call, fallback)

    def call(self, request: Request, timeout_s: float) -> Call:
        """Send a request, and return the call with its reply, if one came."""
        call = Call(request, timeout_s)
        if self._pool.pid != os.getpid():
            self._pool = _Pool(self._workers)
        pool = self._pool
        while (
            not call.reply
            and time.monotonic() < call.deadline_s
            and (connection := pool.take(call))
        ):
            try:
                _run(connection, call)
            except BaseException as error:
                connection.link.close()
                if not isinstance(error, UnavailableError):
                    raise
                # What broke this connection has most likely broken the idle ones too.
                pool.close()
                call.last_error, call.next_attempt_s = error, 0
            else:
                pool.give_back(connection)
        call.accept_last_refusal()
        return call

    def close(self) -> None:
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _run(connection: Connection, call: Call) -> None:
    while not call.reply and (now_s := time.monotonic()) < call.deadline_s:
        if now_s >= call.next_attempt_s and (commands := connection.next_commands(call, now_s)):
            connection.link.send(commands, call.deadline_s - now_s)
        wait_s = min(call.next_attempt_s, call.deadline_s) - now_s
        connection.handle(connection.link.receive(wait_s))
        if not call.reply:
            connection.check_alive()
    connection.forget(call)


class _Pool:
    """Idle connections. A thread opens new ones, so a slow connect can outlive its call."""

    def __init__(self, workers: Workers) -> None:
        self.pid = os.getpid()
        self._workers = workers
        self._idle: queue.SimpleQueue[Connection] = queue.SimpleQueue()
        self._connecting = threading.Lock()
        self._waiting: set[Call] = set()
        self._last_error: UnavailableError | None = None
        self.give_back = self._idle.put

    def take(self, call: Call) -> Connection | None:
        """None if the call's deadline passes first."""
        try:
            return self._idle.get_nowait()
        except queue.Empty:
            self._waiting.add(call)
        try:
            return self._wait(call)
        finally:
            self._waiting.remove(call)

    def close(self) -> None:
        with suppress(queue.Empty):
            while True:
                self._idle.get_nowait().link.close()

    def _wait(self, call: Call) -> Connection | None:
        while (left_s := call.deadline_s - time.monotonic()) > 0:
            if self._connecting.acquire(blocking=False):
                threading.Thread(target=self._connect, name="adlever-connect", daemon=True).start()
            with suppress(queue.Empty):
                return self._idle.get(timeout=min(left_s, RECONNECT_S))
        call.last_error = self._last_error or call.last_error or CONNECTING
        return None

    def _connect(self) -> None:
        try:
            while True:
                connection = Connection(self._workers)
                # Count first: a call that has just taken a connection still seems to wait.
                enough = self._idle.qsize() + 1 >= len(self._waiting)
                self._idle.put(connection)
                self._last_error = None
                if enough:
                    return
        except UnavailableError as error:
            self._last_error = error
            time.sleep(RECONNECT_S)
        finally:
            self._connecting.release()
