"""A bare connection for the hot paths: send now, and later read whatever has arrived.

redis-py logs in and sets up TLS. From then on the socket is read straight into hiredis, which
parses hundreds of messages in the time that redis-py takes for a few dozen.
"""

import selectors
import ssl
from collections.abc import Iterable
from typing import Any

import hiredis

from consumer.errors import RedisUnavailableError
from consumer.redis.address import Node
from consumer.redis.role import IS_A_REPLICA, RoleTimer, is_replica

_PATIENCE_S = 5.0
_WOULD_BLOCK = (TimeoutError, BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_INCOMPLETE = object()


def pack(*command: bytes | str | int) -> bytes:
    return bytes(hiredis.pack_command(command))  # type: ignore[arg-type]


def publish_template(channel: bytes) -> bytes:
    """For many messages on one channel. Format it with a message's length and the message."""
    return (
        pack_publish(channel, b"").removesuffix(b"0\r\n\r\n").replace(b"%", b"%%") + b"%d\r\n%b\r\n"
    )


def pack_publish(channel: bytes, message: bytes) -> bytes:
    return b"*3\r\n$7\r\nPUBLISH\r\n$%d\r\n%b\r\n$%d\r\n%b\r\n" % (
        len(channel),
        channel,
        len(message),
        message,
    )


class Link:
    """For one thread at a time. After an UnavailableError it is of no more use."""

    def __init__(self, connection: Any, node: Node, cluster: bool) -> None:
        connection.connect()
        self.node = node
        self.cluster = cluster
        self._connection = connection
        self._socket = connection._get_socket()
        self._buffer = bytearray(64 * 1024)
        self._reader: Any = hiredis.Reader(notEnoughData=_INCOMPLETE)
        self._role_timer: RoleTimer | None = None
        self._awaiting_role = False
        self._mid_command = False

    def subscribe(self, channels: Iterable[bytes]) -> None:
        """Subscribe, and wait for the server to confirm. Messages stay unread for `receive`.

        RESP3 lets a subscriber publish too, so what it sends and hears share one order. From
        here on, `receive` raises UnavailableError soon after the server becomes a replica.
        """
        self.call("HELLO", 3)
        channels = list(channels)
        self.send(pack("SUBSCRIBE", *channels))
        for _ in channels:
            checked(self.next_reply())
        self._role_timer = None if self.cluster else RoleTimer()

    def call(self, *command: bytes | str | int) -> Any:
        self.send(pack(*command))
        return checked(self.next_reply())

    def send(self, commands: bytes, timeout_s: float = _PATIENCE_S) -> None:
        try:
            self._socket.settimeout(min(timeout_s, _PATIENCE_S))
            self._socket.sendall(commands)
        except OSError as error:
            raise _lost(error) from error

    def send_some(self, commands: bytes | bytearray) -> int:
        """Send what fits without blocking, and return how many bytes that was."""
        try:
            self._socket.settimeout(0)
            sent = int(self._socket.send(commands))
        except _WOULD_BLOCK:
            sent = 0
        except OSError as error:
            raise _lost(error) from error
        self._mid_command = sent < len(commands)
        return sent

    def next_reply(self) -> Any:
        """Wait for one reply. An error reply is returned, not raised."""
        while (reply := self._reader.gets()) is _INCOMPLETE:
            if not self._fill(_PATIENCE_S):
                raise _lost(f"no reply in {_PATIENCE_S:g} s")
        return reply

    def receive(self, timeout_s: float) -> list[Any]:
        """Return the replies and messages that are there, waiting for some bytes if none are."""
        if self._role_timer and self._role_timer.is_due():
            self._role_timer.restart()
            self._ask_role()
        replies = list(iter(self._reader.gets, _INCOMPLETE))
        if not replies and self._fill(timeout_s):
            replies += iter(self._reader.gets, _INCOMPLETE)
        return self._without_role(replies) if self._awaiting_role else replies

    def fileno(self) -> int:
        return int(self._socket.fileno())

    def close(self) -> None:
        self._connection.disconnect()

    def _ask_role(self) -> None:
        """Never blocks, and never cuts into a command. The next check makes up for a miss."""
        if not (self._awaiting_role or self._mid_command) and self._is_writable():
            self.send(pack("HELLO", 3))
            self._awaiting_role = True

    def _is_writable(self) -> bool:
        # The clients run on Windows too, which has no `select.poll`.
        try:
            with selectors.DefaultSelector() as selector:
                selector.register(self._socket, selectors.EVENT_WRITE)
                return bool(selector.select(0))
        except OSError:  # The selector needs a file descriptor, and there may be none left.
            return False

    def _without_role(self, replies: list[Any]) -> list[Any]:
        """Take out the answer to HELLO, which is the only map that a subscriber gets."""
        for index, reply in enumerate(replies):
            if type(reply) is dict:
                if is_replica(reply):
                    raise _lost(IS_A_REPLICA)
                self._awaiting_role = False
                del replies[index]
                break
        return replies

    def _fill(self, timeout_s: float) -> bool:
        try:
            self._socket.settimeout(timeout_s)
            size = self._socket.recv_into(self._buffer)
        except _WOULD_BLOCK:
            return False
        except OSError as error:
            raise _lost(error) from error
        if not size:
            raise _lost("closed by the server")
        self._reader.feed(self._buffer, 0, size)
        return True


def checked(reply: Any) -> Any:
    if isinstance(reply, hiredis.ReplyError):
        raise RedisUnavailableError(f"Redis refused a command: {reply}")
    return reply


def _lost(cause: object) -> RedisUnavailableError:
    return RedisUnavailableError(f"lost the connection to Redis: {cause}")
