"""Everything that adlever keeps in Redis. docs/storage.md describes the format."""

import time
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec

from consumer.campaigns import Ad
from consumer.channels import Channels
from consumer.redis.server import Server
from consumer.settings import Settings
from consumer.store.catalog import Catalog
from consumer.store.features import Features
from consumer.store.keys import catalog_key, review_keys, shard_keys
from consumer.store.layout import FORMAT, Layout, check_format
from consumer.store.requested import Requested
from consumer.store.scripts import script
from consumer.store.shard import Positions, Shard, lowest

if TYPE_CHECKING:
    from consumer.store.reviews import Holds, Reviews

RECENT_HOLDS_S = 3600
"""A held ad that has not been selected for this long is no longer reported."""
_SINCE, _UNTIL = "conversions_since_s", "conversions_until_s"


class Gap(NamedTuple):
    """The last time in which conversions were off."""

    start_s: int = 0
    """0 if they had never been on."""
    end_s: int = 0
    """How far clicks were counted when they were turned on. 0 if they always were on."""


class Store:
    """Safe to share between threads. Any method may raise UnavailableError."""

    def __init__(self, settings: Settings, timeout_s: float = 5) -> None:
        self.namespace = settings.namespace
        self._wants_conversions = bool(settings.conversions_topic)
        self.server = Server(settings.redis_url, settings.redis_password, timeout_s)
        self.channels = Channels(self.namespace)
        self.catalog = Catalog(self.server, self.namespace)
        self.requested = Requested(self.server, self.namespace)
        self._meta = catalog_key(self.namespace, "meta")

    def layout(self) -> Layout | None:
        """None until a worker has started counting. Raises HaltError on a newer format."""
        with self.server.holding(self._meta) as redis:
            version, layout = redis.hmget(self._meta, "format", "layout")
        check_format(version)
        return layout and msgspec.json.decode(layout, type=Layout)

    def replace_layout(self, expected: Layout | None, wanted: Layout) -> bool:
        """Return False, changing nothing, if another process got there first."""
        if wanted.generation:
            self.stamp_format()
        if expected and wanted.conversions_topic and not expected.conversions_topic:
            since_s = min(self.watermark_s("click"), int(time.time()))
            self.swap_meta(_SINCE, self.meta(_SINCE), str(since_s).encode())
        if expected and expected.conversions_topic and not wanted.conversions_topic:
            self.swap_meta(_UNTIL, self.meta(_UNTIL), str(int(time.time())).encode())
        old = msgspec.json.encode(expected) if expected else b""
        return self.swap_meta("layout", old, msgspec.json.encode(wanted))

    def stamp_format(self) -> None:
        """From here on, an adlever of an older format refuses the store."""
        check_format(stored := self.meta("format"))
        self.swap_meta("format", stored, str(FORMAT).encode())

    def has_current_format(self) -> bool:
        """It has from the start of a migration, while the layout's generation is still 0."""
        return self.meta("format") == str(FORMAT).encode()

    def meta(self, field: str) -> bytes:
        """A field of the hash that describes the store itself. Empty if there is none."""
        with self.server.holding(self._meta) as redis:
            return bytes(redis.hget(self._meta, field) or b"")

    def swap_meta(self, field: str, old: bytes, new: bytes) -> bool:
        """Return False, changing nothing, unless the field holds `old`. Empty is no field."""
        return bool(script("swap").run(self.server, [self._meta], field, old, new))

    def shards(self, layout: Layout | None = None) -> list[Shard]:
        if not (layout := layout or self.layout()):
            return []
        keys = shard_keys(self.namespace, layout.shards, layout.generation)
        return [Shard(self.server, own_keys, layout.generation) for own_keys in keys]

    def features(self) -> Features:
        return Features(self.server, self.namespace)

    def positions(self) -> Positions:
        """Every record below these offsets is in the counts."""
        return lowest([shard.positions() for shard in self.shards()])

    def counts_conversions(self) -> bool:
        """Until a worker has made the store, the settings say."""
        layout = self.layout()
        return bool(layout.conversions_topic) if layout else self._wants_conversions

    def conversions_gap(self) -> Gap:
        return Gap(int(self.meta(_UNTIL) or 0), int(self.meta(_SINCE) or 0))

    def watermark_s(self, kind: Literal["impression", "click", "conversion"]) -> int:
        """Every event of this kind that arrived before this time is counted. 0 if none is known."""
        if (layout := self.layout()) is None:
            return 0
        topics = layout.topics_of(kind)
        positions = lowest([shard.positions() for shard in self.shards(layout)])
        return min((at.watermark_s for p, at in positions.items() if p.topic in topics), default=0)

    def accepted_policy(self) -> str | None:
        """The evicting maxmemory-policy that an operator chose to live with."""
        return self.meta("accepted_policy").decode() or None

    def accept_policy(self, policy: str) -> None:
        self.swap_meta("accepted_policy", self.meta("accepted_policy"), policy.encode())

    def counted_campaigns(self) -> set[str]:
        """The campaigns that have counts since their last reset, listed or not."""
        shards = self.shards()
        counted = {name for shard in shards for name in shard.open_campaigns()}
        closed = [each for shard in shards for each in shard.closed_campaigns().items()]
        records = self.catalog.records([name for name, _ in closed if name not in counted])
        return counted | {
            name for name, at_ms in closed if name in records and at_ms > records[name].reset_ms
        }

    @cached_property
    def reviews(self) -> "Reviews":
        # Imported here because commands that only edit start faster without numpy.
        from consumer.store.reviews import Reviews

        return Reviews(self.server, self.namespace)

    def forget_reviews(self, name: str) -> None:
        """Release the campaign's held ads."""
        for key in review_keys(self.namespace):
            with self.server.holding(key) as redis:
                redis.hdel(key, name)

    def held_ads(self) -> dict[str, "Holds"]:
        """The overdue and the unseen ads that are still selected, by campaign, listed or not."""
        stored, since_s = self.reviews.holds(), time.time() - RECENT_HOLDS_S
        found: dict[str, Holds] = {}
        for name, record in self.catalog.records(list(stored)).items():
            for ad, hold in stored[name].items():
                active = record.campaign.ads.get(ad, Ad()).status(time.time()) == "active"
                served = active and ad not in record.merges
                if hold.selected_s > since_s and served and hold.reason != "silent":
                    found.setdefault(name, {})[ad] = hold
        return found
