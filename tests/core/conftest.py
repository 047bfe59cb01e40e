import json
from contextlib import ExitStack
from functools import partial

import pytest
from click.testing import CliRunner

from consumer.cli import cli
from tests.core.counting import Counting


@pytest.fixture(autouse=True)
def patient_dispatcher(monkeypatch):
    """These tests check answers, and a busy machine must not turn one into `shed`."""
    monkeypatch.setattr("consumer.serve.dispatcher.STALE_S", 60)


@pytest.fixture
def make_counting(redis_server):
    with ExitStack() as stack:
        yield lambda **flags: stack.enter_context(Counting(redis_server, **flags))


@pytest.fixture
def counting(make_counting):
    return make_counting()


@pytest.fixture
def back_up(counting, redis_server):
    """Calling it returns a function that takes the store back to that moment."""
    redis, pattern = redis_server.client(), f"{counting.settings.namespace}:*"

    def restore(saved):
        redis.delete(*redis.keys(pattern))
        for key, value in saved.items():
            redis.restore(key, 0, value)
        counting.resume()

    return lambda: partial(restore, {key: redis.dump(key) for key in redis.keys(pattern)})


class Adlever:
    """The command line, in this process."""

    def __init__(self, env):
        self.env = env

    def __call__(self, *arguments, code=0, input=None):
        result = CliRunner().invoke(cli, arguments, input, env=self.env, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)


@pytest.fixture
def adlever(counting):
    return Adlever(counting.env)
