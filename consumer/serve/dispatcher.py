"""Answers requests from the snapshots, for any transport. It does no I/O, and never blocks.

A plain request (one ad, with no `ads` or `exclude`) is answered on the spot. The others queue by
campaign, and campaigns take turns of a millisecond or so. In each turn new requests go first, so a
costly one holds up nobody for long.
"""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from functools import partial
from heapq import heappop, heappush
from itertools import islice
from typing import Generic

import structlog

from consumer.campaigns import DEFAULT_CAMPAIGN
from consumer.errors import SelectionError
from consumer.metrics import catalogue
from consumer.metrics.recorder import Recorder
from consumer.serve.backlog import BEHIND_S, STALE_S
from consumer.serve.cache import Entry
from consumer.serve.draft import Draft, Rng
from consumer.serve.queues import CampaignQueue, QueuedReply, ReplyTo, Task, Ticket
from consumer.serve.refresher import Refresher
from consumer.serve.reviewer import Unreviewed
from consumer.serve.snapshot import Snapshot
from consumer.wire.selections import Failure, Reply, Request, Selection

log = structlog.get_logger()

ERROR_CODES = (
    "invalid_request",
    "invalid_reply_to",
    "no_eligible_ads",
    "unavailable",
    "expired",
    "shed",
)
_NOT_LOADED = "the worker cannot read Redis, or is still reading this campaign"
_MIN_DEADLINE_MS = 1e11
"""A smaller deadline must have been sent in seconds, or as a duration."""
_BUSY_SHARE = 0.1
"""Above this share of a core, this thread is busy and the refresher slows down. It is low, because
a refresher at full speed takes the GIL so often that this thread cannot use much more."""
_REPORT_S, _REPORT_S_A_CAMPAIGN = 2.0, 0.002
_QUEUES_COMPARED = 50
_TURN_S = 0.001
_REQUESTS_A_TURN = 128
_QUEUED_NAMES, _OVERHEAD_NAMES = 500_000, 10
"""The bound on the sum of `Ticket.size`. At most half of it may be waiting for Redis."""


class Dispatcher(Generic[ReplyTo]):
    """For one thread. `wake` is called from another, when `work` has something new to do."""

    def __init__(
        self,
        refresher: Refresher,
        unreviewed: Unreviewed,
        recorder: Recorder,
        wake: Callable[[], None],
        rng: Rng | None = None,
    ) -> None:
        self.waiting = 0
        """Requests that `submit` has left for later, and that have no reply yet."""
        self._refresher, self._entries = refresher, refresher.entries
        self._unreviewed, self._first = unreviewed, unreviewed.first
        self._recorder, self._wake, self._rng = recorder, wake, rng or Rng()
        self._queues: dict[str, CampaignQueue[ReplyTo]] = {}
        self._loading: list[tuple[float, int, Ticket[ReplyTo]]] = []
        """A heap of when each request stops waiting for Redis."""
        self._loaded: deque[Ticket[ReplyTo]] = deque()
        """Tickets whose campaign has loaded. The refresher's thread appends to it."""
        self._size = 0
        self._sizes: Counter[str] = Counter()
        """The size of the waiting tickets by campaign. `_size` is their sum."""
        self._loading_size = 0
        """The part of `_size` that waits for Redis. `_make_room` cannot shed it."""
        self._cpu_s = self._recorded_s = self._reported_s = 0.0
        self._replies: list[QueuedReply[ReplyTo]] = []
        self._served: defaultdict[str, int] = defaultdict(int)
        """The selections that are not in the metrics yet, by campaign."""
        for code in ERROR_CODES:
            recorder.add(catalogue.SELECTION_ERRORS, 0, code)

    @property
    def has_work(self) -> bool:
        return bool(self.waiting and (self._queues or self._loaded))

    def submit(self, request: Request, reply_to: ReplyTo, received_s: float) -> Reply | None:
        """Return the reply, or None if `work` will. `received_s` is on the monotonic clock."""
        if request.deadline and request.deadline < time.time() * 1000:
            return self.refusal(request, _expired(request))
        if type(name := request.campaign) is not str:
            name = DEFAULT_CAMPAIGN if name is None else str(name)
        entry = self._entries.get(name)
        if entry and not request.fresh:
            entry.used_s = received_s
            if request.ads is None and not request.exclude and (request.count or 1) == 1:
                try:
                    selection = entry.selector.select_one(request, self._rng)
                except SelectionError as error:
                    return self.refusal(request, error)
                if selection is not None:
                    self._served[name] += 1
                    self._first[name][selection.ad] += 1
                    return Reply(request.request_id, name, [selection])
        # Leave it for `work`, if there is room.
        size = _OVERHEAD_NAMES + len(request.ads or ()) + len(request.exclude or ())
        size += len(request.context or ())
        loading = not entry or request.fresh
        if loading and self._loading_size + size > _QUEUED_NAMES // 2:
            return self.refusal(request, _shed())
        if self._size + size > _QUEUED_NAMES and not self._make_room(name):
            return self.refusal(request, _shed())
        ticket = Ticket(request, reply_to, name, received_s, size)
        self.waiting, self._size = self.waiting + 1, self._size + size
        self._sizes[name] += size
        if loading:
            self._loading_size += size
            until_s = received_s + _load_timeout_s(request, has_snapshot=bool(entry))
            heappush(self._loading, (until_s, id(ticket), ticket))
            self._refresher.load(name, partial(self._on_loaded, ticket), fresh=request.fresh)
        else:
            self._enqueue(ticket)
        return None

    def work(self) -> list[QueuedReply[ReplyTo]]:
        """Work on the waiting requests for a millisecond or so. Returns the replies that are ready.

        Call it while `has_work`, after `wake`, and every 10 ms while any is `waiting`.
        """
        now_s = time.monotonic()
        while self._loaded:
            self._admit(self._loaded.popleft())
        while self._loading and (now_s >= self._loading[0][0] or not self._loading_size):
            self._admit(heappop(self._loading)[2])
        while self._queues and time.monotonic() < now_s + _TURN_S:
            queue = self._queues.pop(name := next(iter(self._queues)))
            self._take_turn(name, queue)
            if queue.new or queue.unstarted or queue.long:
                self._queues[name] = queue
        replies, self._replies = self._replies, []
        return replies

    def refusal(self, request: Request, error: SelectionError) -> Reply:
        self._recorder.add(catalogue.SELECTION_ERRORS, 1, error.code)
        return Reply(request.request_id, error=Failure(error.code, error.message))

    def record(self) -> None:
        """Tell the metrics and the refresher how things stand. Call it a few times a second."""
        now_s = time.monotonic()
        share = (time.thread_time() - self._cpu_s) / (now_s - self._recorded_s or 1)
        self._refresher.set_busy(share > _BUSY_SHARE)
        self._cpu_s, self._recorded_s = time.thread_time(), now_s
        # Each campaign costs a series in the report, so many are reported less often.
        if now_s >= self._reported_s + min(len(self._served) * _REPORT_S_A_CAMPAIGN, _REPORT_S):
            self._reported_s = now_s
            self._report_selections()

    def _report_selections(self) -> None:
        for name, count in self._served.items():
            # A request can name any campaign, so only listed ones get a series of their own.
            listed = (entry := self._entries.get(name)) and entry.snapshot.counts.record.listed
            self._recorder.add(catalogue.SELECTIONS, count, name if listed else "")
        self._served.clear()
        self._unreviewed.trim()

    def _on_loaded(self, ticket: Ticket[ReplyTo]) -> None:
        self._loaded.append(ticket)
        self._wake()

    def _admit(self, ticket: Ticket[ReplyTo]) -> None:
        """Queue a ticket once its load has ended or timed out, whichever is first."""
        if ticket.state == "loading":
            self._loading_size -= ticket.size
            self._enqueue(ticket)

    def _enqueue(self, ticket: Ticket[ReplyTo]) -> None:
        if (queue := self._queues.get(ticket.campaign)) is None:
            queue = self._queues[ticket.campaign] = CampaignQueue()
        ticket.state = "queued"
        queue.new.append(ticket)

    def _make_room(self, name: str) -> bool:
        """Shed what waits in the longest queue, unless that is this campaign's own."""
        longest = max(
            islice(self._queues, _QUEUES_COMPARED), key=self._sizes.__getitem__, default=name
        )
        if self._sizes[longest] <= self._sizes[name]:
            return False
        for ticket in self._queues.pop(longest).tickets:
            self._close(ticket, _shed())
        return True

    def _take_turn(self, name: str, queue: CampaignQueue[ReplyTo]) -> None:
        if queue.new:
            if entry := self._entries.get(name):
                entry.used_s = queue.new[-1].received_s
            until_s = time.monotonic() + _TURN_S
            self._start_new(entry, queue, until_s)
        until_s = time.monotonic() + _TURN_S
        while queue.unstarted and time.monotonic() < until_s:
            if not self._run(task := queue.unstarted.popleft(), time.monotonic() + 2 * _TURN_S):
                queue.long.append(task)
        while queue.long and self._run(queue.long[0], until_s):
            queue.long.popleft()

    def _start_new(
        self, entry: Entry | None, queue: CampaignQueue[ReplyTo], until_s: float
    ) -> None:
        """Answer the new requests that are quick, and make tasks of the others."""
        # Drafts can be filled together if they share a snapshot and a number of slots.
        bulk: dict[tuple[Snapshot, int], list[tuple[Ticket[ReplyTo], Draft]]] = defaultdict(list)
        for _ in range(min(len(queue.new), _REQUESTS_A_TURN)):
            oldest = queue.new[0]
            # When behind, only the newest can still be in time.
            behind = oldest.received_s < until_s - BEHIND_S and self._still_wanted(oldest)
            ticket = queue.new.pop() if behind else queue.new.popleft()
            if not self._still_wanted(ticket):
                continue
            try:
                if entry is None:
                    raise SelectionError("unavailable", _NOT_LOADED)
                snapshot, steps = entry.selector.current(), None
                if (in_context := snapshot.cached_context(ticket.request)) is None:
                    steps = self._fill_for_new_context(snapshot, ticket)
                elif (draft := in_context.start_draft(ticket.request, self._rng)) is None:
                    steps = self._fill_in_steps(in_context, ticket)
                elif in_context.fills_in_bulk(draft):
                    bulk[in_context, draft.slots].append((ticket, draft))
                elif in_context.fill_from_cache(draft, self._rng) is None:
                    self._close(ticket, draft.selections)
                else:
                    steps = self._fill_in_steps(in_context, ticket, draft)
                if steps:
                    queue.unstarted.append(Task(steps, [ticket]))
            except Exception as error:
                self._fail([ticket], error)
            if time.monotonic() > until_s:
                break
        for (snapshot, _slots), pairs in bulk.items():
            tickets = [ticket for ticket, _ in pairs]
            queue.unstarted.append(Task(self._fill_in_bulk(snapshot, pairs), tickets))

    def _fill_for_new_context(self, snapshot: Snapshot, ticket: Ticket[ReplyTo]) -> Iterator[None]:
        in_context = snapshot.compute_context(ticket.request)
        yield
        draft = in_context.start_draft(ticket.request, self._rng)
        yield from self._fill_in_steps(in_context, ticket, draft)

    def _fill_in_steps(
        self, snapshot: Snapshot, ticket: Ticket[ReplyTo], draft: Draft | None = None
    ) -> Iterator[None]:
        while draft is None:
            yield from snapshot.precompute()
            draft = snapshot.start_draft(ticket.request, self._rng)
        yield from snapshot.fill(draft, self._rng)
        self._close(ticket, draft.selections)

    def _fill_in_bulk(
        self, snapshot: Snapshot, pairs: list[tuple[Ticket[ReplyTo], Draft]]
    ) -> Iterator[None]:
        yield from snapshot.fill_in_bulk([draft for _, draft in pairs], self._rng)
        for ticket, draft in pairs:
            self._close(ticket, draft.selections)

    def _run(self, task: Task[ReplyTo], until_s: float) -> bool:
        """Run a task's steps until `until_s`, and at least one. Return whether it has ended."""
        try:
            if not any(map(self._still_wanted, task.tickets)):
                return True
            for _ in task.steps:
                if time.monotonic() > until_s:
                    return False
        except Exception as error:
            self._fail(task.tickets, error)
        return True

    def _fail(self, tickets: list[Ticket[ReplyTo]], error: Exception) -> None:
        """A fault in one request's work must not end the others'."""
        if not isinstance(error, SelectionError):
            if self._recorder.seldom("request"):
                log.exception("a request failed", campaign=tickets[0].campaign)
            error = SelectionError("unavailable", "the request failed; the worker's log says why")
        for ticket in tickets:
            self._close(ticket, error)

    def _still_wanted(self, ticket: Ticket[ReplyTo]) -> bool:
        """Whether the sender still waits for a reply. If not, the ticket is refused and closed."""
        if (deadline := ticket.request.deadline) and deadline < time.time() * 1000:
            self._close(ticket, _expired(ticket.request))
        elif not deadline and time.monotonic() > ticket.received_s + STALE_S:
            self._close(ticket, _shed())
        return ticket.state != "closed"

    def _close(self, ticket: Ticket[ReplyTo], outcome: list[Selection] | SelectionError) -> None:
        if ticket.state == "closed":
            return
        ticket.state, name = "closed", ticket.campaign
        self.waiting, self._size = self.waiting - 1, self._size - ticket.size
        self._sizes[name] -= ticket.size
        if not self._sizes[name]:
            del self._sizes[name]
        if isinstance(outcome, SelectionError):
            reply = self.refusal(ticket.request, outcome)
        else:
            self._served[name] += len(outcome)
            self._first[name][outcome[0].ad] += 1
            if len(outcome) > 1:
                later = self._unreviewed.later[name]
                for selection in outcome[1:]:
                    later[selection.ad] += 1
            reply = Reply(ticket.request.request_id, name, outcome)
        self._replies.append((ticket.reply_to, reply, ticket.received_s))


def _load_timeout_s(request: Request, *, has_snapshot: bool) -> float:
    """How long to wait for Redis. With a snapshot to fall back on, leave time to use it."""
    left_s = request.deadline / 1000 - time.time() if request.deadline else STALE_S
    return min(left_s, STALE_S) / (2 if has_snapshot else 1)


def _expired(request: Request) -> SelectionError:
    if (request.deadline or 0) < _MIN_DEADLINE_MS:
        return SelectionError("invalid_request", "deadline must be in milliseconds since 1970")
    return SelectionError("expired", "by the worker's clock, the request's deadline has passed")


def _shed() -> SelectionError:
    return SelectionError("shed", "the worker has more requests than it can answer")
