"""What a store was made with, which every worker on it has to agree on."""

from typing import Self

import msgspec
from msgspec.structs import replace

from consumer.durations import format_ms
from consumer.errors import HaltError
from consumer.settings import Settings

FORMAT = 2


class Layout(msgspec.Struct, frozen=True, omit_defaults=True):
    shards: int
    window_ms: int
    impressions_topic: str
    clicks_topic: str
    """Each of these two holds its topics in sorted order, with commas between them."""
    generation: int = 0
    """Part of each shard's keys. A rebuild makes a new one, and 0 is a store in format 1."""
    conversions_topic: str = ""
    conversion_window_ms: int = 0
    """These two are empty while conversions are off."""

    @classmethod
    def of(cls, settings: Settings, generation: int = 1) -> Self:
        kinds = settings.impressions_topics, settings.clicks_topics, settings.conversions_topics
        impressions, clicks, conversions = (",".join(sorted(own)) for own in kinds)
        sales = conversions, settings.conversion_window_ms if conversions else 0
        return cls(settings.shards, settings.window_ms, impressions, clicks, generation, *sales)

    def __str__(self) -> str:
        sales = (
            f", and {self.conversions_topic} with one of {format_ms(self.conversion_window_ms)},"
        )
        return (
            f"{self.impressions_topic} and {self.clicks_topic} with a window of "
            f"{format_ms(self.window_ms)}{sales if self.conversions_topic else ''} "
            f"in {self.shards} shard{'s' * (self.shards > 1)}"
        )

    def turned_on(self, wanted: Self) -> Self:
        """Return it with the conversions of `wanted`, unless it has some of its own."""
        own = self if self.conversions_topic else wanted
        return replace(
            self,
            conversions_topic=own.conversions_topic,
            conversion_window_ms=own.conversion_window_ms,
        )

    def topics_of(self, kind: str) -> list[str]:
        return str(getattr(self, f"{kind}s_topic")).split(",")

    def check_same(self, wanted: Self) -> None:
        """Raise HaltError if a worker with the `wanted` layout would corrupt this store."""
        if wanted.shards != self.shards:
            raise _disagreement("SHARDS", wanted.shards, self.shards, "rebuild")
        if wanted.window_ms != self.window_ms:
            mine, stored = format_ms(wanted.window_ms), format_ms(self.window_ms)
            raise _disagreement("WINDOW", mine, stored, "accept")
        for name in ("impressions_topic", "clicks_topic", "conversions_topic"):
            if getattr(wanted, name) != getattr(self, name):
                mine, stored = getattr(wanted, name), getattr(self, name)
                raise _disagreement(name.upper(), mine or "not set", stored or "none", "accept")
        if wanted.conversion_window_ms != self.conversion_window_ms:
            mine, stored = map(format_ms, (wanted.conversion_window_ms, self.conversion_window_ms))
            raise _disagreement("CONVERSION_WINDOW", mine, stored, "accept")


def check_format(stored: bytes | None) -> None:
    if stored and int(stored) > FORMAT:
        raise HaltError(
            "format_newer",
            f"the store has format {int(stored)}, newer than format {FORMAT} of this adlever; "
            "upgrade adlever",
        )


def _disagreement(name: str, mine: object, stored: object, command: str) -> HaltError:
    return HaltError(
        "settings_differ",
        f"ADLEVER_{name} is {mine}, but this namespace is counted with {stored}; use that, or "
        f"another ADLEVER_NAMESPACE, or change it with `adlever store {command} --new-settings`",
    )
