"""What the mapping made of a topic's newest records."""

from dataclasses import dataclass
from typing import Any, Self

from consumer.kafka.samples import Sampled
from consumer.wire.documents import read_all
from consumer.wire.events import Columns, Decoded, EventDecoder
from consumer.wire.refusal import RefusalError
from consumer.wire.shapes import Shape


@dataclass
class Reading:
    topic: str
    records: list[Sampled]
    decoder: EventDecoder
    decoded: Decoded
    documents: dict[str | None, list[Any]]
    """The records that could be parsed, by kind. They are personal data: show none of it."""

    @classmethod
    def of(cls, topic: str, records: list[Sampled], decoder: EventDecoder) -> Self:
        """Raises RegistryUnavailableError."""
        values = [record.value for record in records]
        reading = cls(topic, records, decoder, decoder.decode(values), {})
        for document in read_all(values, decoder.schemas):
            if not isinstance(document, RefusalError):
                reading.documents.setdefault(decoder.kind_of(document), []).append(document)
        return reading

    def columns(self, kind: str) -> Columns | None:
        return next((each for each in self.decoded.columns if event_kind(each) == kind), None)

    @property
    def kinds(self) -> dict[str, str]:
        """Each kind of event that the topic may hold, and the value of the kind field for it."""
        return {_shape_kind(shape): value for value, shape in self.decoder.shapes.items()}


def event_kind(columns: Columns) -> str:
    return "conversion" if columns.purchases else "click" if columns.ads is None else "impression"


def _shape_kind(shape: Shape) -> str:
    if "order" in shape.fields:
        return "conversion"
    return "impression" if "ad" in shape.fields else "click"
