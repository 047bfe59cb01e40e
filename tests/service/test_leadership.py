"""The election on a model of pub/sub: one order of messages, and any delay on each connection."""

from collections import Counter, deque

import hiredis
from hypothesis import example, given
from hypothesis import strategies as st

from consumer.channels import Channels
from consumer.serve.leadership import HEARTBEAT_S, Leadership

CHANNELS = Channels("model")
WORKERS = 3


class Member:
    def __init__(self, name):
        self.leadership = Leadership(CHANNELS, name, 0)
        self.commands = hiredis.Reader()
        self.messages = deque()
        self.subscribed = False


class Election:
    def __init__(self):
        self.members = [Member(b"%d" % n) for n in range(WORKERS)]
        self.now_s = 0
        self.answers = Counter()

    def wait(self, _):
        self.now_s += HEARTBEAT_S * 3

    def tick(self, member):
        member.commands.feed(member.leadership.tick(self.now_s))

    def deliver(self, member):
        """Redis runs the commands that the member has sent."""
        for verb, _, *message in iter(member.commands.gets, False):
            if verb == b"PUBLISH":
                for each in self.members:
                    each.messages.extend(message)
            else:
                member.subscribed = verb == b"SUBSCRIBE"

    def read(self, member):
        message = member.messages.popleft() if member.messages else None
        if isinstance(message, bytes):
            member.leadership.on_claim(message, self.now_s)
        elif message and member.leadership.leading:
            self.answers[message] += 1

    def request(self, _):
        request = object()
        for member in self.members:
            if member.subscribed:
                member.messages.append(request)
        return request

    def settle(self):
        for _ in range(30):
            self.now_s += HEARTBEAT_S / 2
            for member in self.members:
                while member.messages:
                    self.read(member)
                self.tick(member)
                self.deliver(member)


actions = st.sampled_from(["wait", "tick", "deliver", "read", "request"])
# Redis stalls, and a claim comes back only after the heartbeat that seemed to overrule it.
LATE_CLAIM = [("wait", 0), ("wait", 0), ("tick", 0), ("tick", 1), ("deliver", 0), ("read", 1)]
LATE_CLAIM += [("wait", 0), ("tick", 1), ("deliver", 1)]


@given(st.lists(st.tuples(actions, st.integers(0, WORKERS - 1)), min_size=20, max_size=80))
@example(LATE_CLAIM)
def test_no_request_is_answered_twice_and_one_subscribed_leader_remains(steps):
    election = Election()
    election.settle()
    election.members.sort(key=lambda member: not member.leadership.leading)
    for action, number in steps:
        getattr(election, action)(election.members[number])
    election.settle()
    last = election.request(None)
    election.settle()
    assert election.answers[last] == 1
    assert set(election.answers.values()) == {1}
    assert sum(member.subscribed for member in election.members) == 1
