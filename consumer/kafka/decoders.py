"""How each topic's records are read."""

from consumer.errors import InputError
from consumer.settings import Settings
from consumer.wire.documents import Schemas
from consumer.wire.events import EventDecoder


def decoders(settings: Settings) -> dict[str, EventDecoder]:
    """Return a decoder for each topic of events. They are for one thread.

    Keep them while waiting for a registry: they hold the lookup that is under way.
    """
    registry = _registry(settings) if settings.schema_registry_url else None
    return {
        topic: EventDecoder(
            settings.fields,
            impressions=topic in settings.impressions_topics,
            clicks=topic in settings.clicks_topics,
            conversions=topic in settings.conversions_topics,
            schemas=registry,
        )
        for topic in settings.topics
    }


def _registry(settings: Settings) -> Schemas:
    try:
        from consumer.kafka.registry import Registry
    except ImportError:
        raise InputError(
            "ADLEVER_SCHEMA_REGISTRY_URL needs adlever's [registry] extra to be installed"
        ) from None
    return Registry(settings)
