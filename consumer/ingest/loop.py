"""Keeps a counting session going: connects, and after any failure starts again from Redis."""

import threading
from contextlib import ExitStack, closing

import structlog

from consumer.errors import HaltError, InputError, UnavailableError
from consumer.ingest.accept import claim_at_start
from consumer.ingest.audit import claim_layout
from consumer.ingest.migration import migrate
from consumer.ingest.outcomes import record_zeros
from consumer.ingest.session import Session
from consumer.ingest.stalls import Stalls
from consumer.ingest.upkeep import Upkeep
from consumer.ingest.watch import RebuiltError, Watch
from consumer.ingest.writer import Writer
from consumer.kafka.dead_letters import DeadLetters
from consumer.kafka.decoders import decoders
from consumer.kafka.source import source_type
from consumer.kafka.topics import Topics
from consumer.metrics import catalogue
from consumer.metrics.recorder import Recorder
from consumer.settings import Settings
from consumer.store import Store
from consumer.store.count_call import constants

log = structlog.get_logger()

_RETRY_S = 0.5
_HALTED_RETRY_S = 1.0


def ingest(settings: Settings, recorder: Recorder, stop: threading.Event) -> None:
    """Count until `stop` is set. Raises InputError if the store is not one for these settings."""
    # These two raise now, before the group is joined, if an extra that they need is missing.
    source_type(settings)
    decoders(settings)
    record_zeros(recorder, conversions=bool(settings.conversions_topics))
    recorder.add(catalogue.SKIPPED, 0)
    store = Store(settings)
    stalls = Stalls(settings, store)
    started, claim = False, claim_at_start
    while not stop.is_set():
        try:
            with ExitStack() as stack:
                topics = stack.enter_context(Topics(settings))
                topics.check()
                layout = claim(store, settings)
                started = True
                if not layout.generation:
                    migrate(store, layout, recorder, stop)
                    continue
                claim = claim_layout
                watch = Watch(settings, store, topics, stalls, recorder)
                _open(stack, settings, store, watch, recorder).run(stop)
        except RebuiltError as rebuilt:
            log.info(str(rebuilt))
        except HaltError as halt:
            if not started:
                raise InputError(str(halt)) from None
            recorder.set(catalogue.ALARM, 1, halt.cause)
            recorder.beat(str(halt))
            if recorder.seldom(halt.cause):
                log.error("counting has stopped", cause=halt.cause, error=str(halt))
            stop.wait(_HALTED_RETRY_S)
        except UnavailableError as error:
            recorder.missed(error)
            recorder.beat(str(error))
            stalls.last_error = str(error)
            stop.wait(_RETRY_S)
        recorder.set(catalogue.PARTITIONS, 0)
        stalls.paused, stalls.full = (), False


def _open(
    stack: ExitStack, settings: Settings, store: Store, watch: Watch, recorder: Recorder
) -> Session:
    # The group is joined last, so that a worker that cannot count takes no partitions.
    stack.callback(watch.close)
    shards = store.shards(watch.layout)
    writer = stack.enter_context(closing(Writer(store, shards, constants(settings))))
    upkeep = Upkeep(store, shards, recorder, conversions=bool(settings.conversions_topics))
    stack.callback(upkeep.close)
    dead_letters = stack.enter_context(closing(DeadLetters(settings)))
    source = stack.enter_context(closing(source_type(settings)(settings)))
    return Session(
        settings, source, writer, watch, upkeep, store.features(), dead_letters, recorder
    )
