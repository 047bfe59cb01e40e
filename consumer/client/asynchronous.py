"""The asyncio client. All calls from one event loop share one connection."""

import asyncio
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
from consumer.wire.selections import Selection


class AsyncClient:
    """`Client` for asyncio, with the same arguments. Safe to share between tasks and loops."""

    def __init__(
        self,
        url: str | Settings | None = None,
        namespace: str | None = None,
        *,
        password: str | None = None,
    ) -> None:
        self._workers = Workers(url, namespace, password)
        self._drivers: dict[asyncio.AbstractEventLoop, _LoopDriver] = {}

    async def select(
        self,
        campaign: str = DEFAULT_CAMPAIGN,
        *,
        timeout: float = DEFAULT_TIMEOUT_S,
        fallback: str | None = None,
        **options: Unpack[Options],
    ) -> Selection:
        selections = self.select_many(campaign, 1, timeout=timeout, fallback=fallback, **options)
        return (await selections)[0]

    async def select_many(
        self,
        campaign: str,
        count: int,
        *,
        timeout: float = DEFAULT_TIMEOUT_S,
        fallback: str | None = None,
        **options: Unpack[Options],
    ) -> list[Selection]:
        call = Call(make_request(campaign, count, options), timeout)
        loop = asyncio.get_running_loop()
        if (driver := self._drivers.get(loop)) is None:
            self._close_drivers()
            driver = self._drivers[loop] = _LoopDriver(self._workers, loop)
        await driver.run(call)
        return self._workers.outcome(call, fallback)

    async def close(self) -> None:
        """Calls that are still waiting end at once, as if they had timed out."""
        self._close_drivers()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _close_drivers(self) -> None:
        """Close this loop's, and those of loops that have ended."""
        for loop in list(self._drivers):
            done = loop.is_closed() or loop is asyncio.get_running_loop()
            if done and (driver := self._drivers.pop(loop, None)):
                driver.close()


class _LoopDriver:
    """Drives one connection from an event loop, and wakes each call when there is news for it."""

    def __init__(self, workers: Workers, loop: asyncio.AbstractEventLoop) -> None:
        self._workers = workers
        self._loop = loop
        self._connection: Connection | None = None
        self._connecting = self._closed = False
        self._last_error: object = CONNECTING
        """Why there is no connection."""
        self._unsent = bytearray()
        self._sleepers: dict[Call, asyncio.Future[None]] = {}

    async def run(self, call: Call) -> None:
        try:
            while (
                not (call.reply or self._closed) and (now_s := time.monotonic()) < call.deadline_s
            ):
                if self._connection is None:
                    self._start_connecting()
                    call.next_attempt_s, call.last_error = now_s + RECONNECT_S, self._last_error
                elif now_s >= call.next_attempt_s:
                    self._send(self._connection.next_commands(call, now_s))
                await self._sleep(call, min(call.next_attempt_s, call.deadline_s) - now_s)
                if not call.reply and self._connection:
                    self._check_alive(self._connection)
        finally:
            if self._connection:
                self._connection.forget(call)
        call.accept_last_refusal()

    def close(self) -> None:
        self._closed = True
        if not self._loop.is_closed():
            self._disconnect("the client was closed")
        elif self._connection:
            self._connection.link.close()

    async def _sleep(self, call: Call, delay_s: float) -> None:
        sleeper = self._sleepers[call] = self._loop.create_future()
        timer = self._loop.call_later(delay_s, self._wake, call)
        try:
            await sleeper
        finally:
            timer.cancel()
            del self._sleepers[call]

    def _wake(self, call: Call) -> None:
        if (sleeper := self._sleepers.get(call)) and not sleeper.done():
            sleeper.set_result(None)

    def _restart_calls(self, last_error: object) -> None:
        self._last_error = last_error
        for call in self._sleepers:
            call.next_attempt_s, call.last_error = 0, last_error
            self._wake(call)

    def _start_connecting(self) -> None:
        # Not on the loop's executor, which may be busy, and which `asyncio.run` waits for.
        if not self._connecting:
            self._connecting = True
            threading.Thread(target=self._connect, name="adlever-connect", daemon=True).start()

    def _connect(self) -> None:
        connection = None
        try:
            connection = Connection(self._workers)
        except UnavailableError as error:
            self._last_error = error
            time.sleep(RECONNECT_S)
        finally:
            # A loop that has ended refuses, and the connection closes as it is collected.
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._on_connected, connection)

    def _on_connected(self, connection: Connection | None) -> None:
        self._connecting = False
        if connection and self._closed:
            connection.link.close()
        elif connection:
            self._connection = connection
            self._loop.add_reader(connection.link.fileno(), self._read, connection)
        self._restart_calls(None if connection else self._last_error)

    def _check_alive(self, connection: Connection) -> None:
        try:
            connection.check_alive()
        except UnavailableError as error:
            self._disconnect(error)

    def _read(self, connection: Connection) -> None:
        try:
            for call in connection.handle(connection.link.receive(0)):
                self._wake(call)
        except UnavailableError as error:
            self._disconnect(error)

    def _send(self, commands: bytes) -> None:
        # Requests made in one turn of the loop leave in one write.
        if commands and not self._unsent:
            self._loop.call_soon(self._write)
        self._unsent += commands

    def _write(self, waited: bool = False) -> None:
        if not (self._connection and self._unsent):
            return
        link = self._connection.link
        try:
            del self._unsent[: link.send_some(self._unsent)]
        except UnavailableError as error:
            self._disconnect(error)
            return
        if self._unsent:
            self._loop.add_writer(link.fileno(), self._write, True)
        elif waited:
            self._loop.remove_writer(link.fileno())

    def _disconnect(self, last_error: object) -> None:
        connection, self._connection = self._connection, None
        self._unsent.clear()
        if connection:
            self._loop.remove_reader(connection.link.fileno())
            self._loop.remove_writer(connection.link.fileno())
            connection.link.close()
        self._restart_calls(last_error)
