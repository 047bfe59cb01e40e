"""Repairs reach a running worker's selections."""

import time
from contextlib import closing

from consumer.client import Client
from consumer.settings import Settings
from tests.core.conftest import Adlever
from tests.core.counting import Counting
from tests.core.past import BOT_HOUR, BOT_S, show
from tests.service.watching import PATIENT_S

IN_FORCE_S = 1


def test_each_repair_and_its_undo_is_in_force_within_a_second(redis_server, start_worker, cleanup):
    counting = cleanup.enter_context(Counting(redis_server))
    adlever = Adlever(counting.env)
    adlever("ads", "add", "home", "a", "b")
    adlever("campaigns", "set", "home", "--policy", "thompson")
    show(counting, "a", 500, 10, BOT_S - 1)
    show(counting, "a", 500, 500, BOT_S)
    show(counting, "b", 500, 100)
    show(counting, "B", 3000, 3000)
    counting.fold()
    start_worker(counting.env, "serve")
    client = cleanup.enter_context(closing(Client(Settings.load(counting.env))))

    def choice(**request):
        selection = client.select("home", timeout=PATIENT_S, **request)
        return selection.ad if selection.probability > 0.99 else round(selection.probability, 2)

    def after(*command):
        adlever(*command)
        time.sleep(IN_FORCE_S)
        return choice()

    # A worker rereads a campaign unasked only after 5 s, so each step needs its announcement.
    assert choice() == "a"
    assert after("campaigns", "exclude", "home", *BOT_HOUR) == "b"
    assert after("campaigns", "undo", "home") == "a"
    assert after("ads", "merge", "home", "B", "b") == "b"
    assert after("campaigns", "reset", "home") == 0.5
    assert after("campaigns", "undo", "home") == "b"
    assert after("campaigns", "undo", "home") == "a"

    # A request that names a merged ad competes with the counts of the ad that it went into.
    show(counting, "old b", 1, 0)
    show(counting, "b", 20_000, 20_000)
    assert choice(ads=["a", "old b"], fresh=True) != "old b"
    assert after("ads", "merge", "home", "old b", "b") == "b"
    assert choice(ads=["a", "old b"]) == "old b"
    assert choice(exclude=["old b"]) == "a"
