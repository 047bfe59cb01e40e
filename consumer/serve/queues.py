"""What the dispatcher keeps of the requests that it could not answer at once."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

from consumer.wire.selections import Reply, Request

ReplyTo = TypeVar("ReplyTo")
"""Whatever a transport needs to send a reply."""
QueuedReply = tuple[ReplyTo, Reply, float]
"""For a request that had to wait: where to send its reply, the reply, and when the request came."""


@dataclass(slots=True)
class Ticket(Generic[ReplyTo]):
    """A request that waits: for its campaign to load from Redis, and then in a queue."""

    request: Request
    reply_to: ReplyTo
    campaign: str
    received_s: float
    size: int
    """A measure of its memory: how many ad names and context keys it holds, plus an overhead."""
    state: Literal["loading", "queued", "closed"] = "loading"


@dataclass(slots=True)
class Task(Generic[ReplyTo]):
    """The work that answers some tickets. It can be paused after each of its steps."""

    steps: Iterator[None]
    tickets: list[Ticket[ReplyTo]]


@dataclass
class CampaignQueue(Generic[ReplyTo]):
    """A ticket moves down these three queues until it is answered, so quick ones go first."""

    new: deque[Ticket[ReplyTo]] = field(default_factory=deque)
    unstarted: deque[Task[ReplyTo]] = field(default_factory=deque)
    """Tasks for the tickets that cached chances could not answer. Each gets one short run."""
    long: deque[Task[ReplyTo]] = field(default_factory=deque)
    """Tasks that did not end within that run."""

    @property
    def tickets(self) -> list[Ticket[ReplyTo]]:
        tasks = *self.unstarted, *self.long
        return [*self.new, *(ticket for task in tasks for ticket in task.tickets)]
