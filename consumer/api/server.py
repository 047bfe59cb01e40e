"""The `api` role: uvicorn on a socket of our own, and the upkeep that goes on beside it."""

import asyncio
import resource
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address

import structlog
import uvicorn
import uvloop

from consumer.api import limits
from consumer.api.app import App
from consumer.api.connection import Connection
from consumer.api.selections import Selections
from consumer.errors import HaltError, InputError, UnavailableError
from consumer.metrics.recorder import Recorder
from consumer.settings import Settings
from consumer.store import Store
from consumer.store.features import PERIOD_S

log = structlog.get_logger()

_TICK_S = 0.1
_REDIS_TIMEOUT_S, _RETRY_S = 0.5, 0.2
_OPEN_FILES = 4 * limits.CONNECTIONS


def serve_api(settings: Settings, recorder: Recorder, stop: threading.Event) -> None:
    """Answer until `stop` is set, and then finish what has begun. Raises InputError."""
    _allow_open_files()
    with _listen(settings) as listener:
        log.info("listening", api="{}:{}".format(*listener.getsockname()))
        uvloop.run(_Api(settings, recorder, stop).run(listener))


class _Api:
    def __init__(self, settings: Settings, recorder: Recorder, stop: threading.Event) -> None:
        self._settings, self._recorder, self._stop = settings, recorder, stop
        self._why_not_ready: str | None = "starting"
        self._halt: HaltError | None = None

    async def run(self, listener: socket.socket) -> None:
        # Every thread more would compete with the loop for the GIL.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1, "events"))
        selections = Selections(self._recorder)
        app = App(self._settings, self._recorder, selections)
        server = uvicorn.Server(_config(app))
        threading.Thread(target=self._watch_store, args=[app], name="store", daemon=True).start()
        with selections.running(self._settings):
            serving = asyncio.create_task(server.serve([listener]))
            while not (await asyncio.wait([serving], timeout=_TICK_S))[0]:
                server.should_exit |= self._stop.is_set()
                _expire_connections(server)
                selections.tick()
                app.record()
                self._recorder.beat(self._why_not_ready)
            await serving
        if self._halt:
            raise InputError(str(self._halt))

    def _watch_store(self, app: App) -> None:
        """Keep the app's layout and features current. The first read makes it ready for good."""
        store = Store(self._settings, _REDIS_TIMEOUT_S)
        features = store.features()
        while not self._stop.is_set():
            try:
                app.layout, app.features = store.layout(), features.by_campaign(fresh=True)
                self._recorder.reached("redis")
                self._why_not_ready = None
            except HaltError as halt:
                if self._why_not_ready:
                    self._halt = halt
                    self._stop.set()
            except UnavailableError as error:
                self._why_not_ready = self._why_not_ready and str(error)
            self._stop.wait(_RETRY_S if self._why_not_ready else PERIOD_S)


def _config(app: App) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        interface="asgi3",
        http=Connection,
        ws="none",
        lifespan="off",
        workers=1,
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=limits.IDLE_S,
        timeout_graceful_shutdown=limits.REQUEST_S + limits.ACKNOWLEDGEMENT_S,
    )


def _expire_connections(server: uvicorn.Server) -> None:
    now_s = time.monotonic()
    for connection in list(server.server_state.connections):
        assert isinstance(connection, Connection)
        connection.expire(now_s)


def _listen(settings: Settings) -> socket.socket:
    assert settings.api
    host, port = settings.api
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        address = socket.getaddrinfo(host, port, family, socket.SOCK_STREAM)[0][4]
        if not (settings.api_token or ip_address(address[0]).is_loopback):
            raise InputError(
                f"ADLEVER_API: {host} is not a loopback address, so set ADLEVER_API_TOKEN"
            )
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InputError(f"ADLEVER_API: cannot listen on {host}:{port}: {cause}") from None


def _allow_open_files() -> None:
    """The usual soft limit would be reached before the limit on connections."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        most = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
