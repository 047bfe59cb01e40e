"""How far a recount reads: as far as the workers had, so that the two can be compared."""

import time
from collections.abc import Mapping
from typing import NamedTuple, Self

from consumer.ingest import audit
from consumer.ingest.accept import PARKED_S
from consumer.partitions import OffsetRange, Partition
from consumer.store.shard import Positions


class Goal(NamedTuple):
    ranges: dict[Partition, OffsetRange]
    """Each partition, as if it ended at the goal."""
    watermark_s: float
    """No record past the goal is dated before this time."""
    log_changed: bool
    """Whether Kafka has lost counted records in some other way than by retention."""

    @classmethod
    def of(cls, counted: Positions, held: Mapping[Partition, OffsetRange]) -> Self:
        """A partition whose position is missing, or no longer fits it, is read to its end."""
        causes = {at: each.cause for at, each in audit.breaks(counted, held, counted).items()}
        changed = {at for at in causes if causes[at] in audit.LOG_CHANGES}
        ranges = {}
        for at, (start, readable_end, _, topic_id) in held.items():
            fits = at in counted and at not in changed
            end = max(start, counted[at].offset) if fits else readable_end
            ranges[at] = OffsetRange(start, end, end, topic_id)
        read = {at for at, each in counted.items() if each.watermark_s != PARKED_S}
        watermark_s = min([time.time(), *(counted[at].earliest_s for at in read & held.keys())])
        return cls(ranges, watermark_s, bool(changed or read - held.keys()))
