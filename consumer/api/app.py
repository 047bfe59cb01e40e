"""The ASGI app: admits a request, reads its body, and passes it to its route."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from consumer.api import guard, limits, ofrep, openapi
from consumer.api.events import EventReader, Records
from consumer.api.producer import Producer
from consumer.api.responses import ApiError, Response
from consumer.api.selections import Selections
from consumer.metrics import catalogue
from consumer.metrics.recorder import Recorder
from consumer.settings import Settings
from consumer.store.layout import Layout
from consumer.wire.selections import encode

_Message = dict[str, Any]
_Receive = Callable[[], Awaitable[_Message]]
_Send = Callable[[_Message], Awaitable[None]]

_JSON = (b"content-type", b"application/json")


class _Route(NamedTuple):
    name: str
    """Its label in the metrics."""
    method: str | None
    handle: Callable[[bytes], Awaitable[Response]]
    refuse: Callable[[ApiError], Response] = ApiError.response


class _DisconnectedError(Exception):
    """The caller hung up before the end of its body."""


class App:
    def __init__(self, settings: Settings, recorder: Recorder, selections: Selections) -> None:
        self.layout: Layout | None = None
        """The store's layout, which names the topics that are counted."""
        self.features: Mapping[bytes, tuple[str, ...]] | None = None
        """Each campaign's features. Like `layout`, it is None until Redis has been read."""
        self._token = settings.api_token.encode() if settings.api_token else None
        self._recorder, self._selections = recorder, selections
        self._events = EventReader(settings)
        self._producer = Producer(settings, recorder, [kind.topic for kind in self._events.kinds])
        self._document = encode(openapi.document())
        self._large_bodies_bytes = 0
        self._answered: defaultdict[tuple[str, int], int] = defaultdict(int)
        self._routes = {
            "/v1/select": _Route("select", "POST", selections.select),
            "/v1/events": _Route("events", "POST", self._take_events),
            "/openapi.json": _Route("openapi", "GET", self._describe),
            ofrep.BULK_PATH: _Route(
                "ofrep", "POST", ofrep.evaluate_all, partial(ofrep.refusal, "")
            ),
        }

    async def __call__(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        route = self._routes.get(scope["path"]) or self._other_route(scope["path"])
        try:
            self._check(route, scope["method"], dict(scope["headers"]))
            message = await receive()
            body = message.get("body")
            if body is None or message["more_body"] or len(body) > limits.SMALL_BODY_BYTES:
                status, body, headers = await self._handle_in_parts(route, message, receive)
            else:
                status, body, headers = await route.handle(body)
        except ApiError as error:
            status, body, headers = route.refuse(error)
        except _DisconnectedError:
            return
        self._answered[route.name, status] += 1
        headers = (_JSON, (b"content-length", b"%d" % len(body)), *headers)
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    def record(self) -> None:
        for (route, status), count in self._answered.items():
            self._recorder.add(catalogue.API_REQUESTS, count, route, str(status))
        self._answered.clear()

    def _other_route(self, path: str) -> _Route:
        if not path.startswith(ofrep.FLAG_PATH):
            return _Route("other", None, _not_found)
        key = path.removeprefix(ofrep.FLAG_PATH)
        evaluate = partial(ofrep.evaluate, self._selections, key)
        return _Route("ofrep", "POST", evaluate, partial(ofrep.refusal, key))

    def _check(self, route: _Route, method: str, headers: Mapping[bytes, bytes]) -> None:
        guard.admit(headers, self._token)
        if route.method and method != route.method:
            allow = ((b"allow", route.method.encode()),)
            raise ApiError("method_not_allowed", f"use {route.method}", allow)
        if route.method == "POST":
            guard.require_json(headers)
        # The parser has checked that this is a number, of 64 bits apart from leading zeros.
        if float(headers.get(b"content-length", 0)) > limits.BODY_BYTES:
            raise _too_large()

    async def _handle_in_parts(
        self, route: _Route, message: _Message, receive: _Receive
    ) -> Response:
        """Read a large or chunked body. Large ones share a memory limit until they are answered."""
        body, held = bytearray(), 0
        try:
            while "body" in message:
                body += message["body"]
                if len(body) > limits.BODY_BYTES:
                    raise _too_large()
                if len(body) > limits.SMALL_BODY_BYTES:
                    self._large_bodies_bytes += len(body) - held
                    held = len(body)
                    if self._large_bodies_bytes > limits.LARGE_BODIES_BYTES:
                        raise ApiError("shed", "the worker has no room for another large body")
                if not message["more_body"]:
                    return await route.handle(bytes(body))
                message = await receive()
            raise _DisconnectedError
        finally:
            self._large_bodies_bytes -= held

    async def _take_events(self, body: bytes) -> Response:
        if len(body) > limits.SMALL_BODY_BYTES:
            records = await asyncio.to_thread(self._events.read, body, self.features)
        else:
            records = self._events.read(body, self.features)
        self._check_counted(records)
        await self._producer.send(records)
        return 200, encode({f"{each.kind}s": len(each.values) for each in records}), ()

    def _check_counted(self, records: list[Records]) -> None:
        """Refuse to write to a topic that no worker counts, where the events would be lost.

        This worker may have conversions on before the store does. That refuses only a request
        that holds conversions.
        """
        if layout := self.layout:
            for kind, topic, values in records:
                if (values or kind != "conversion") and topic not in layout.topics_of(kind):
                    raise _not_counted(kind, topic, layout)

    async def _describe(self, _body: bytes) -> Response:
        return 200, self._document, ()


async def _not_found(_body: bytes) -> Response:
    raise ApiError("not_found", "there is no such path; GET /openapi.json lists them")


def _not_counted(kind: str, topic: str, layout: Layout) -> ApiError:
    if counted := ",".join(layout.topics_of(kind)):
        advice = "give it the topics of the workers that count"
    else:
        counted = f"no {kind}s"
        advice = "run `adlever init`, and restart the workers that count with this one's topics"
    message = f"this worker would write to {topic}, but the store counts {counted}; {advice}"
    return ApiError("unavailable", message)


def _too_large() -> ApiError:
    return ApiError("too_large", f"the body is over the limit of {limits.BODY_BYTES:,} bytes")
