"""/metrics, /healthz and /readyz."""

import gzip
import socket
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from http import HTTPStatus
from typing import Any, NamedTuple
from wsgiref.simple_server import WSGIRequestHandler, make_server
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client.exposition import ThreadingWSGIServer, gzip_accepted

from consumer.errors import InputError


class Health(NamedTuple):
    troubles: Mapping[str, str | None]
    """What is wrong with each part, or None for a part that is well."""
    alarms: Sequence[str] = ()
    """These are shown, but do not fail the check."""


Check = Callable[[], Health]


class _QuietHandler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: Any) -> None:
        """Probes and scrapes would drown the log."""


def start_http(
    address: tuple[str, int], scrape: Callable[[], bytes], checks: Mapping[str, Check]
) -> None:
    """Serve from a background thread, for as long as the process lives."""

    def app(environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        if (path := environ["PATH_INFO"]) == "/metrics":
            return [_metrics(scrape, environ, respond)]
        status, text = _checked(checks[path]) if path in checks else (HTTPStatus.NOT_FOUND, "")
        headers = [("Content-Type", "text/plain; charset=utf-8")]
        respond(f"{status.value} {status.phrase}", headers)
        return [text.encode()]

    class Server(ThreadingWSGIServer):
        address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET

        def handle_error(self, request: Any, client_address: Any) -> None:
            """A caller that stalls or hangs up is no news, and would break the log's format."""

    try:
        server = make_server(*address, app, Server, _QuietHandler)
    except OSError as error:
        host, port = address
        raise InputError(
            f"ADLEVER_HTTP: cannot listen on {host}:{port}: {error.strerror}"
        ) from None
    threading.Thread(target=server.serve_forever, name="http", daemon=True).start()


def _metrics(
    scrape: Callable[[], bytes], environ: WSGIEnvironment, respond: StartResponse
) -> bytes:
    if environ["REQUEST_METHOD"] != "GET":
        respond("405 Method Not Allowed", [("Allow", "GET")])
        return b""
    body, headers = scrape(), [("Content-Type", "text/plain; version=0.0.4; charset=utf-8")]
    if gzip_accepted(environ.get("HTTP_ACCEPT_ENCODING", "")):
        # The best compression would take longer than all the rest of a large scrape.
        body = gzip.compress(body, compresslevel=1)
        headers.append(("Content-Encoding", "gzip"))
    respond("200 OK", headers)
    return body


def _checked(check: Check) -> tuple[HTTPStatus, str]:
    troubles, alarms = check()
    status = HTTPStatus.SERVICE_UNAVAILABLE if any(troubles.values()) else HTTPStatus.OK
    lines = [f"{part}: {trouble or 'ok'}" for part, trouble in troubles.items()]
    return status, "".join(f"{line}\n" for line in [*lines, *alarms])
