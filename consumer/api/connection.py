"""uvicorn's connection, with the limits that it lacks.

It has none on the size of headers, on the time that a request takes to arrive or on pipelining,
and it counts connections only once they have sent a request.
"""

import asyncio
import time
from http import HTTPStatus
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from consumer.api import limits
from consumer.api.responses import ApiError

_FRAMING_BYTES = 16
"""What a chunk of a body may take for its size and line breaks."""
_LINGER_S = 1


class _WholeResponses:
    """A transport that sends a response's head with its body. uvicorn writes each by itself."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head = b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if data.endswith(b"\r\n\r\n") and not (self._head or data.startswith(b"HTTP/1.1 100")):
            self._head = data
        else:
            self._transport.write(self._head + data)
            self._head = b""

    def flush(self) -> None:
        if self._head:
            self.write(b"")

    def close(self) -> None:
        self.flush()
        self._transport.close()


class Connection(HttpToolsProtocol):
    """Has one deadline at any time, which the server enforces by calling `expire`."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._output = _WholeResponses(transport)
        super().connection_made(cast(asyncio.Transport, self._output))
        self._deadline_s = time.monotonic() + limits.REQUEST_S
        self._answering: RequestResponseCycle | None = None
        self._receiving = False
        self._head_bytes_left = limits.HEAD_BYTES
        """How many more bytes the request may send, apart from its body."""
        if len(self.connections) > limits.CONNECTIONS:
            self._refuse("shed", f"the limit of {limits.CONNECTIONS:,} connections is reached")

    def connection_lost(self, exc: Exception | None) -> None:
        # uvicorn tells only the last of pipelined requests, and the first would write on.
        if self._answering:
            self._answering.disconnected = True
        super().connection_lost(exc)

    def expire(self, now_s: float) -> None:
        if now_s < self._deadline_s:
            return
        if self._receiving and not self.transport.is_closing():
            self._refuse("too_slow", f"the request did not arrive within {limits.REQUEST_S} s")
        else:
            # `close` would wait for ever on a caller that does not read.
            self.transport.abort()

    def data_received(self, data: bytes) -> None:
        while data and not self.transport.is_closing():
            if not self._receiving:
                self._receiving, self._deadline_s = True, time.monotonic() + limits.REQUEST_S
            piece, data = data[: self._head_bytes_left], data[self._head_bytes_left :]
            self._head_bytes_left -= len(piece)
            try:
                self.parser.feed_data(piece)
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + piece[upgrade.args[0] :] + data
            except httptools.HttpParserError:
                self._refuse("invalid_request", "the request is not valid HTTP/1.1")
            if not self._head_bytes_left:
                message = f"the headers are over the limit of {limits.HEAD_BYTES:,} bytes"
                self._refuse("headers_too_large", message)
            elif len(self.pipeline) > limits.PIPELINED:
                self.transport.abort()

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            self.headers = []  # Trailers come next, and must not join the headers.
            if not self.pipeline:
                self._answering = self.cycle

    def on_body(self, body: bytes) -> None:
        self._head_bytes_left = min(
            self._head_bytes_left + len(body) + _FRAMING_BYTES, limits.HEAD_BYTES
        )
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes_left = limits.HEAD_BYTES
        if not self.parser.should_upgrade():
            self._receiving, self._deadline_s = False, time.monotonic() + limits.IDLE_S
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._output.flush()
        # Otherwise uvicorn would start a timer of its own for the idle connection.
        if self.pipeline:
            self._answering = self.pipeline[-1][0]
            super().on_response_complete()
        elif not self.transport.is_closing():
            self.flow.resume_reading()

    def _decline_upgrade(self) -> bytes:
        """Decline an upgrade: return the request's head without it, for a new parser.

        Java's client offers HTTP/2 unasked, and httptools would drop the body of such a request.
        """
        method = self.parser.get_method()
        if method == b"CONNECT":
            self._refuse("invalid_request", "the API is not a proxy")
        lines = [b"%b %b HTTP/1.1" % (method, self.url)]
        lines += [b"%b:%b" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        return b"\r\n".join([*lines, b"", b""])

    def _refuse(self, code: str, message: str) -> None:
        """Send an error without involving the app, and close the connection."""
        if self.transport.is_closing():
            return
        status, body, headers = ApiError(code, message).response()
        lines = [
            b"HTTP/1.1 %d %b" % (status, HTTPStatus(status).phrase.encode()),
            b"content-type: application/json",
            b"content-length: %d" % len(body),
            b"connection: close",
            *(b"%b: %b" % header for header in headers),
        ]
        # An earlier request that is still unanswered would take this reply for its own.
        if not self.pipeline and (
            not self.cycle or self.cycle.response_complete or self.cycle.more_body
        ):
            self.transport.write(b"\r\n".join([*lines, b"", body]))
        if self.cycle:
            self.cycle.disconnected = True
        self.transport.close()
        self._deadline_s = time.monotonic() + _LINGER_S
