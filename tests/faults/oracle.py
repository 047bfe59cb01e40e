"""What the counts should be: Kafka's log, copied into one table and joined in SQL.

It imports nothing from adlever, forgets nothing and knows no order.
"""

from collections.abc import Sequence
from pathlib import Path

import duckdb
from confluent_kafka import (
    OFFSET_BEGINNING,
    TIMESTAMP_LOG_APPEND_TIME,
    Consumer,
    KafkaError,
    KafkaException,
    TopicPartition,
)

TABLE = """
    CREATE TABLE log (topic TEXT, place TEXT, arrival BIGINT, by_broker BOOL, id TEXT,
                      campaign TEXT, ad TEXT, ts BIGINT, device TEXT, member TEXT,
                      sale TEXT, worth DECIMAL(18, 4))
"""
LOAD = """
    INSERT INTO log
    SELECT topic, place, arrival, by_broker, if(bad, NULL, event.id), event.campaign, event.ad,
           event.ts,
           try_cast(value AS JSON) ->> '$.context.device',
           try_cast(value AS JSON) ->> '$.context.member',
           try_cast(value AS JSON) ->> '$.order', worth
    FROM (SELECT *,
                 try_cast(regexp_extract(value, '"value": ([0-9.]+)', 1) AS DECIMAL(18, 4))
                     AS worth,
                 regexp_matches(value, '"value": [^0-9n]') AS bad,
                 from_json(try_cast(value AS JSON),
                              '{"id": "TEXT", "campaign": "TEXT", "ad": "TEXT", "ts": "BIGINT"}'
                    ) AS event
          FROM read_csv($file, auto_detect = false, delim = '\t', quote = '', columns = {
              'topic': 'TEXT', 'place': 'TEXT', 'arrival': 'BIGINT', 'by_broker': 'BOOL',
              'value': 'TEXT'}))
"""
# An impression's time is its ts, capped at the arrival of whichever copy was counted. A producer's
# stamp caps nothing: no traffic with such stamps has a ts in the future.
BY_TIME = """
    WITH copy AS (SELECT *, if(by_broker, least(ts, arrival), ts) // 1000 AS time_s FROM log
                  WHERE topic = $impressions AND id IS NOT NULL),
         impression AS (SELECT id, campaign, ad, ts,
                               min(time_s) AS start_s, max(time_s) + 1 AS end_s
                        FROM copy GROUP BY ALL),
         click AS (SELECT id, ts FROM log WHERE topic = $clicks)
    SELECT campaign, ad, start_s, end_s, count(*) AS shown, count(*) FILTER (EXISTS (
        FROM click WHERE click.id = impression.id AND abs(click.ts - impression.ts) <= $window
    )) AS clicked
    FROM impression GROUP BY campaign, ad, start_s, end_s
"""
COUNTS = f"SELECT campaign, ad, sum(shown), sum(clicked) FROM ({BY_TIME}) GROUP BY ALL"
BY_CONTEXT = """
    WITH impression AS (SELECT DISTINCT id, campaign, ad, ts, device, member FROM log
                        WHERE topic = $impressions AND id IS NOT NULL),
         click AS (SELECT id, ts FROM log WHERE topic = $clicks)
    SELECT campaign, ad, device, member, count(*), count(*) FILTER (EXISTS (
        FROM click WHERE click.id = impression.id AND abs(click.ts - impression.ts) <= $window
    ))
    FROM impression GROUP BY campaign, ad, device, member
"""
# Of the conversions that qualify, one stands for each order.
SALES = """
    WITH copy AS (SELECT *, if(by_broker, least(ts, arrival), ts) // 1000 AS time_s FROM log
                  WHERE topic = $impressions AND id IS NOT NULL),
         impression AS (SELECT id, campaign, ad, ts, device, member,
                               min(time_s) AS start_s, max(time_s) + 1 AS end_s
                        FROM copy GROUP BY ALL),
         click AS (SELECT id, ts FROM log WHERE topic = $clicks),
         clicked AS (FROM impression WHERE EXISTS (
             FROM click WHERE click.id = impression.id AND abs(click.ts - impression.ts) <= $window
         )),
         standing AS (
             SELECT clicked.*, worth FROM clicked JOIN log AS conversion USING (id)
             WHERE topic = $conversions AND abs(conversion.ts - clicked.ts) <= $conversion_window
             QUALIFY 1 = row_number() OVER (
                 PARTITION BY sale, if(sale IS NULL, id, NULL)
                 ORDER BY conversion.ts, clicked.ts DESC, worth DESC NULLS LAST))
    SELECT campaign, ad, {columns}, count(*), (coalesce(sum(worth), 0) * 10000)::BIGINT
    FROM standing GROUP BY ALL
"""
# Where these differ, the counting rules allow more than one answer.
UNDECIDED = """
    SELECT id FROM log WHERE id IS NOT NULL GROUP BY id
    HAVING max(arrival) FILTER (topic != $conversions) - min(arrival) FILTER (topic != $conversions)
           > $window
        OR max(arrival) - min(arrival) > greatest($window, $conversion_window)
        OR count(DISTINCT (campaign, ad, ts, device, member)) FILTER (topic = $impressions) > 1
    UNION ALL
    SELECT sale FROM log WHERE topic = $conversions AND sale IS NOT NULL GROUP BY sale
    HAVING max(arrival) - min(arrival) > $conversion_window
"""


class Oracle:
    """`topics` are those of impressions, of clicks, perhaps of conversions, and of dead letters."""

    def __init__(
        self, kafka: str, topics: Sequence[str], windows_ms: tuple[int, int], folder: Path
    ):
        self._kafka = kafka
        *self._topics, self._dead_letters = topics
        self._impressions, self._clicks, conversions = [*self._topics, ""][:3]
        self._window_ms = windows_ms[0]
        self._of_conversions = {"conversions": conversions, "conversion_window": windows_ms[1]}
        self._file = folder / "oracle.tsv"
        self._offsets: dict[tuple[str, int], int] = {}
        self._buried: set[str] = set()
        self._database = duckdb.connect(config={"temp_directory": str(folder / "oracle.tmp")})
        self._database.execute("SET enable_progress_bar = false")
        self._database.execute(TABLE)

    def close(self) -> None:
        self._database.close()

    def read(self) -> None:
        """Take in the committed records that are new since the last call."""
        with self._file.open("w") as file:
            for record in self._new_records(*self._topics):
                topic, (clock, arrival) = record.topic(), record.timestamp()
                place = f"{topic} {record.partition()} {record.offset()}"
                by_broker, value = clock == TIMESTAMP_LOG_APPEND_TIME, record.value().decode()
                file.write(f"{topic}\t{place}\t{arrival}\t{by_broker}\t{value}\n")
        self._database.execute(LOAD, {"file": str(self._file)})

    def events(self) -> int:
        return self._rows("SELECT count(*) FROM log")[0][0]

    def counts(self) -> dict[tuple[str, str], tuple[int, int]]:
        """Impressions and clicks, by campaign and ad."""
        return {row[:2]: row[2:] for row in self._joined(COUNTS)}

    def by_time(self) -> list[tuple[str, str, int, int, int, int]]:
        """Rows of campaign, ad, the start and end of a span in seconds, impressions and clicks."""
        return self._joined(BY_TIME)

    def orders_by_time(self) -> list[tuple[str, str, int, int, int, int]]:
        """The same, with conversions and their value in ten-thousandths."""
        return self._joined(SALES.format(columns="start_s, end_s"), **self._of_conversions)

    def cells(
        self, features: dict[str, list[str]], *, orders: bool = False
    ) -> dict[tuple[str, ...], tuple[int, int]]:
        """Both sums by campaign, ad, and each feature and value, if it has any."""
        of_orders = SALES.format(columns="device, member")
        rows = (
            self._joined(of_orders, **self._of_conversions) if orders else self._joined(BY_CONTEXT)
        )
        cells: dict[tuple[str, ...], tuple[int, int]] = {}
        for campaign, ad, device, member, shown, clicked in rows:
            given, listed = (("device", device), ("member", member)), features.get(campaign, ())
            if words := [word for pair in given if pair[0] in listed and pair[1] for word in pair]:
                before = cells.get(cell := (campaign, ad, *words), (0, 0))
                cells[cell] = before[0] + shown, before[1] + clicked
        return cells

    def undecided(self) -> list[str]:
        """The ids and orders whose records arrived over a window apart, and ids that disagree."""
        rows = self._rows(
            UNDECIDED, impressions=self._impressions, window=self._window_ms, **self._of_conversions
        )
        return [row[0] for row in rows]

    def junk(self) -> set[str]:
        """The places of the records that are no events."""
        return {row[0] for row in self._rows("SELECT place FROM log WHERE id IS NULL")}

    def dead_letters(self) -> set[str]:
        """The places that the dead letters name."""
        for letter in self._new_records(self._dead_letters):
            headers = {name: value.decode() for name, value in letter.headers()}
            self._buried.add("{topic} {partition} {offset}".format(**headers))
        return self._buried

    def _joined(self, query: str, **more):
        topics = {"impressions": self._impressions, "clicks": self._clicks}
        return self._rows(query, window=self._window_ms, **topics, **more)

    def _rows(self, query: str, **parameters):
        return self._database.execute(query, parameters).fetchall()

    def _new_records(self, *topics: str):
        consumer = Consumer(
            {
                "bootstrap.servers": self._kafka,
                "group.id": "oracle",
                "enable.auto.commit": False,
                "auto.offset.reset": "error",
                "isolation.level": "read_committed",
                "enable.partition.eof": True,
                "fetch.wait.max.ms": 10,
                "fetch.queue.backoff.ms": 10,
                "log_level": 0,
            }
        )
        try:
            unread = {
                (topic, number)
                for topic in topics
                for number in consumer.list_topics(topic, timeout=60).topics[topic].partitions
            }
            consumer.assign(
                [TopicPartition(*at, self._offsets.get(at, OFFSET_BEGINNING)) for at in unread]
            )
            while unread:
                for record in consumer.consume(10_000, 0.02):
                    at = record.topic(), record.partition()
                    if not record.error():
                        self._offsets[at] = record.offset() + 1
                        yield record
                    elif record.error().code() == KafkaError._PARTITION_EOF:
                        unread.discard(at)
                    else:
                        raise KafkaException(record.error())
        finally:
            consumer.close()
