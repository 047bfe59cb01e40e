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
_REMEMBERED, _KEPT_CHANNELS = 50_000, 5000


class Answers:
    def __init__(
        self, dispatcher: Dispatcher[bytes], channels: Channels, recorder: Recorder
    ) -> None:
        self._dispatcher = dispatcher
        self._channels = channels
        self._commands = _Commands(channels)
        self._recorder = recorder
        self._seen: set[int] = set()
        self._seen_before: set[int] = set()
        """The hashes of the last requests that had a deadline and an id."""
        recorder.add(catalogue.SELECTION_ERRORS, 0, "repeated")

    def to(self, messages: list[bytes], received_s: float) -> tuple[int, list[bytes]]:
        """Take as many messages as fit in a slice of time, and at least one.

        Returns how many that was, and the replies that are ready.
        """
        if len(self._seen) > _REMEMBERED:
            self._seen, self._seen_before = set(), self._seen
        commands, taken, until_s = [], 0, time.monotonic() + _SLICE_S
        answer = self._answer
        for taken, message in enumerate(messages, 1):
            if command := answer(message, received_s):
                commands.append(command)
            # Reading the clock costs a fiftieth of a plain request, and only a long one is slow.
            if (not taken % 16 or len(message) > _SHORT_BYTES) and time.monotonic() > until_s:
                break
        if commands:
            latency_s = time.monotonic() - received_s
            self._recorder.observe(catalogue.SELECTION_LATENCY, latency_s, len(commands))
        return taken, commands

    def later(self) -> list[bytes]:
        """Work for a moment on the requests that were left. Returns the replies that are ready."""
        if replies := self._dispatcher.work():
            now_s = time.monotonic()
            for received_s, count in Counter(each[2] for each in replies).items():
                self._recorder.observe(catalogue.SELECTION_LATENCY, now_s - received_s, count)
        return [_filled(command, reply) for command, reply, _ in replies]

    def _answer(self, message: bytes, received_s: float) -> bytes | None:
        request = None
        try:
            request = decode_request(message)
            if (command := self._commands[request.reply_to]) is None:
                message_text = f"reply_to must start with {self._channels.reply_prefix.decode()}"
                raise SelectionError("invalid_reply_to", message_text)
        except SelectionError as error:
            request = request or salvage_request(message)
            command = self._commands[request.reply_to] or self._commands[None]
            assert command
            return _filled(command, self._dispatcher.refusal(request, error))
        if request.deadline and request.request_id is not None:
            if (key := hash(message)) in self._seen or key in self._seen_before:
                self._recorder.add(catalogue.SELECTION_ERRORS, 1, "repeated")
                return None
            self._seen.add(key)
        reply = self._dispatcher.submit(request, command, received_s)
        return None if reply is None else command % (len(body := encode(reply)), body)


class _Commands(dict[str | None, bytes | None]):
    """The PUBLISH for each `reply_to`, to be `_filled`. None for a channel that is not allowed."""

    def __init__(self, channels: Channels) -> None:
        self._channels = channels

    def __missing__(self, reply_to: str | None) -> bytes | None:
        channel = self._channels.selections if reply_to is None else reply_to.encode()
        if reply_to is not None and not channel.startswith(self._channels.reply_prefix):
            return None
        if len(self) >= _KEPT_CHANNELS:
            self.clear()
        command = self[reply_to] = publish_template(channel)
        return command


def _filled(command: bytes, reply: Reply) -> bytes:
    return command % (len(body := encode(reply)), body)
