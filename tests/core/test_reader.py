"""What a reader makes of records that wait: its excuses, its watermarks and its reading ahead."""

import math
import time
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from consumer.ingest.audit import Survey
from consumer.ingest.cursor import Cursor
from consumer.ingest.reader import Reader
from consumer.kafka.source import Run
from consumer.partitions import OffsetRange, Partition, Position
from consumer.settings import Settings

SETTINGS = Settings.load({})
FLOWING, STUCK = (Partition(SETTINGS.impressions_topic, number) for number in range(2))
END = 100_000


def reader_at(offset, end=END, room_bytes=0):
    """A minute ago, a survey found `end` records in each partition."""
    then_s, ranges = time.time() - 60, dict.fromkeys([FLOWING, STUCK], OffsetRange(0, end, end, ""))
    watch = SimpleNamespace(latest=Survey(then_s, then_s, ranges, [], [], room_bytes))
    source = Mock()
    reader = Reader(SETTINGS, source, watch, SimpleNamespace(room_for_stragglers=True))
    reader.seek({FLOWING: Position(offset, 0, ""), STUCK: Position(0, 0, "")})
    return reader, source


def poll(reader, source, offsets):
    run = Run(FLOWING, list(offsets), [0] * len(offsets), [b"{}"] * len(offsets), False)
    source.poll.return_value = [run] if offsets else []
    reader.poll(0, 200)


def test_full_polls_of_new_records_excuse_nothing():
    reader, source = reader_at(END)
    poll(reader, source, range(END, END + 200))
    assert not reader.busy


def test_a_backlog_is_an_excuse_even_when_its_records_come_a_few_at_a_time():
    reader, source = reader_at(0)
    poll(reader, source, range(3))
    assert reader.busy


def test_reading_ahead_is_an_excuse_only_while_records_come():
    reader, source = reader_at(0)
    reader.start_looking_ahead()
    poll(reader, source, [])
    assert reader.looking_ahead
    assert not reader.busy
    poll(reader, source, range(200))
    assert reader.busy


def test_the_watermark_catches_up_as_soon_as_a_transaction_is_read():
    cursor = Cursor(Position(0, 0, ""))
    for second in range(1000, 1061, 2):
        cursor.add_sighting(second * 100, second, second, spacing_s=225)
    cursor.move(1060 * 100)
    assert cursor.position.watermark_s == 1058


@pytest.mark.parametrize(
    ("records", "room_bytes", "ahead"),
    [(50_000, 0, False), (80_000, 10**7, True), (500_000, 10**8, False), (500_002, math.inf, True)],
)
def test_a_backlog_is_held_whole_where_there_is_room(records, room_bytes, ahead):
    reader, _ = reader_at(0, records // 2, room_bytes)
    stored = {at: cursor.position for at, cursor in reader.cursors.items()}
    assert reader.should_look_ahead([Run(FLOWING, [0], [0], [b"{}"], False)], stored) == ahead
