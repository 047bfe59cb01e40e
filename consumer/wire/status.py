"""What a worker says of itself on the status channel."""

from msgspec import Struct


class Status(Struct):
    worker: str
    """Its host's name and HTTP port."""
    troubles: dict[str, str | None]
    """Why each of its roles is not ready, or None for one that is."""
    fields: dict[str, str] = {}
    """Its ADLEVER_FIELDS, with the defaults."""
    counted_clicks: int = 0
    unmatched_clicks: int = 0
    counted_conversions: int = 0
    lost_conversions: int = 0
    """Those that were late or unmatched. These four are since it started."""
    requests_redis: str | None = None
    """The address in its ADLEVER_REQUESTS_REDIS_URL."""
    alarms: list[str] = []
    """What needs an operator although its roles are ready."""
