"""Turns the messages of pub/sub into requests, and replies into the commands that publish them."""

import time
from collections import Counter

from consumer.channels import Channels
from consumer.errors import SelectionError
from consumer.metrics import catalogue
from consumer.metrics.recorder import Recorder
from consumer.redis.link import publish_template
from consumer.serve.dispatcher import Dispatcher
from consumer.wire.selections import Reply, decode_request, encode, salvage_request

_SLICE_S = 0.002
"""Replies are sent at least this often, and the socket is read in between."""
_SHORT_BYTES = 500
"""A shorter request is always quick, so the clock is read only after every 16 of those."""
_REMEMBERED_REQUESTS, _KEPT_CHANNELS = 50_000, 5000


class Responder:
    def __init__(
        self, dispatcher: Dispatcher[bytes], channels: Channels, recorder: Recorder
    ) -> None:
        self._dispatcher = dispatcher
        self._channels = channels
        self._templates = _Templates(channels)
        self._recorder = recorder
        self._seen: set[int] = set()
        self._seen_before: set[int] = set()
        """Hashes of recent requests that had a deadline and an id, so that a repeat is dropped.
        When `_seen` is full it becomes `_seen_before`, and the older set is forgotten."""
        recorder.add(catalogue.SELECTION_ERRORS, 0, "repeated")

    def answer(self, messages: list[bytes], received_s: float) -> tuple[int, list[bytes]]:
        """Answer the first messages: as many as fit in `_SLICE_S`, and at least one.

        Returns how many were taken, and a PUBLISH command for each reply that is ready. The other
        replies come from `answer_queued`.
        """
        if len(self._seen) > _REMEMBERED_REQUESTS:
            self._seen, self._seen_before = set(), self._seen
        commands, taken, until_s = [], 0, time.monotonic() + _SLICE_S
        answer_one = self._answer_one
        for taken, message in enumerate(messages, 1):
            if command := answer_one(message, received_s):
                commands.append(command)
            # Reading the clock each time would add 2% to the cost of a plain request.
            if (not taken % 16 or len(message) > _SHORT_BYTES) and time.monotonic() > until_s:
                break
        if commands:
            latency_s = time.monotonic() - received_s
            self._recorder.observe(catalogue.SELECTION_LATENCY, latency_s, len(commands))
        return taken, commands

    def answer_queued(self) -> list[bytes]:
        """Work briefly on the queued requests. Returns a PUBLISH command for each new reply."""
        if replies := self._dispatcher.work():
            now_s = time.monotonic()
            for received_s, count in Counter(at_s for _, _, at_s in replies).items():
                self._recorder.observe(catalogue.SELECTION_LATENCY, now_s - received_s, count)
        return [_publish_command(template, reply) for template, reply, _ in replies]

    def _answer_one(self, message: bytes, received_s: float) -> bytes | None:
        request = None
        try:
            request = decode_request(message)
            if (template := self._templates[request.reply_to]) is None:
                message_text = f"reply_to must start with {self._channels.reply_prefix.decode()}"
                raise SelectionError("invalid_reply_to", message_text)
        except SelectionError as error:
            request = request or salvage_request(message)
            template = self._templates[request.reply_to] or self._templates[None]
            assert template
            return _publish_command(template, self._dispatcher.refusal(request, error))
        if request.deadline and request.request_id is not None:
            if (key := hash(message)) in self._seen or key in self._seen_before:
                self._recorder.add(catalogue.SELECTION_ERRORS, 1, "repeated")
                return None
            self._seen.add(key)
        reply = self._dispatcher.submit(request, template, received_s)
        # `_publish_command`, inlined to spare the hot path a call.
        return None if reply is None else template % (len(body := encode(reply)), body)


class _Templates(dict[str | None, bytes | None]):
    """By `reply_to`, a PUBLISH command that lacks its message. None for a forbidden channel."""

    def __init__(self, channels: Channels) -> None:
        self._channels = channels

    def __missing__(self, reply_to: str | None) -> bytes | None:
        channel = self._channels.selections if reply_to is None else reply_to.encode()
        if reply_to is not None and not channel.startswith(self._channels.reply_prefix):
            return None
        if len(self) >= _KEPT_CHANNELS:
            self.clear()
        template = self[reply_to] = publish_template(channel)
        return template


def _publish_command(template: bytes, reply: Reply) -> bytes:
    return template % (len(body := encode(reply)), body)
