"""The dispatcher on an event loop, and /v1/select."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from consumer.api.responses import Response, failure
from consumer.errors import SelectionError
from consumer.metrics import catalogue
from consumer.metrics.recorder import Recorder
from consumer.serve.dispatcher import Dispatcher
from consumer.serve.threads import running_dispatcher
from consumer.settings import Settings
from consumer.wire.selections import Reply, Request, decode_request, encode, salvage_request

_WAITING_S = 0.01
_Waiter = list[asyncio.Future[Reply]]
"""Empty, or one future. Most requests are answered at once, and never pay for a future."""


class Selections:
    """For the event loop's thread. Call `tick` several times a second."""

    _dispatcher: Dispatcher[_Waiter]

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._loop = asyncio.get_running_loop()
        self._scheduled = self._timer_set = False
        self._latencies_s: list[float] = []

    @contextmanager
    def running(self, settings: Settings) -> Iterator[None]:
        """Run the dispatcher's background threads. Requests can be answered only in this block."""
        with running_dispatcher(settings, self._recorder, self._wake) as self._dispatcher:
            yield

    async def select(self, body: bytes) -> Response:
        try:
            reply = await self.reply_to(decode_request(body, strict=True))
        except SelectionError as error:
            reply = self.refusal(salvage_request(body), error)
        if reply.error:
            return failure(reply.error.code, encode(reply))
        return 200, encode(reply), ()

    async def reply_to(self, request: Request) -> Reply:
        received_s = time.monotonic()
        waiter: _Waiter = []
        if (reply := self._dispatcher.submit(request, waiter, received_s)) is None:
            waiter.append(self._loop.create_future())
            self._schedule()
            reply = await waiter[0]
        self._latencies_s.append(time.monotonic() - received_s)
        return reply

    def refusal(self, request: Request, error: SelectionError) -> Reply:
        # Alerts count requests by the latency histogram, so a refusal must be in it too.
        self._latencies_s.append(0)
        return self._dispatcher.refusal(request, error)

    def tick(self) -> None:
        self._dispatcher.record()
        if self._latencies_s:
            self._recorder.observe_all(catalogue.SELECTION_LATENCY, np.array(self._latencies_s))
            self._latencies_s.clear()

    def _wake(self) -> None:
        with suppress(RuntimeError):  # The refresher outlives the loop by a moment.
            self._loop.call_soon_threadsafe(self._schedule)

    def _schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._loop.call_soon(self._work)

    def _work(self) -> None:
        """One slice at a time, so that the sockets are read in between."""
        self._scheduled = False
        for (future,), reply, _ in self._dispatcher.work():
            if not future.cancelled():
                future.set_result(reply)
        if self._dispatcher.has_work:
            self._schedule()
        elif self._dispatcher.waiting and not self._timer_set:
            self._timer_set = True
            self._loop.call_later(_WAITING_S, self._on_timer)

    def _on_timer(self) -> None:
        self._timer_set = False
        self._schedule()
