"""The live service, as a replay sees it."""

from collections.abc import Sequence

from consumer.durations import format_ms
from consumer.errors import AdleverError, InputError
from consumer.settings import Settings
from consumer.store import Store
from consumer.views.counts import Counts
from consumer.views.reader import Reader
from producer_sim.publisher.records import Records
from producer_sim.replay.feed import Feed
from producer_sim.replay.plan import Plan
from producer_sim.replay.tally import Tally

Pairs = Sequence[tuple[str, str]]


class Service:
    def __init__(self, settings: Settings, plan: Plan) -> None:
        """Return once a worker is level with the topics."""
        self.settings, self.patience_ms = settings, plan.patience_ms
        self.store = Store(settings)
        self.feed = Feed(settings, self.store, plan)
        # The worker's window is the one that counts, whatever this shell's settings say.
        self.window_ms = (self.store.layout() or settings).window_ms
        if plan.faults.click_delay_ms > self.window_ms // 2:
            raise InputError(
                f"--click-delay may be half the worker's window of {format_ms(self.window_ms)} "
                "at most, so that every click is sure to count"
            )

    def records(self, pairs: Pairs, features: Sequence[str] = ()) -> Records:
        shared = any(map(self.settings.is_shared, self.settings.topics))
        return Records(self.settings.fields, pairs, shared, features)

    def check_counts(self, pairs: Pairs, tally: Tally) -> dict[str, Counts]:
        """Return each campaign's counts, or raise unless they are what was published, ad by ad."""
        counts = Reader(self.store, lift=False).counts_of({campaign for campaign, _ in pairs})
        counted = {campaign: each.by_ad() for campaign, each in counts.items()}
        published = zip(tally.impressions.tolist(), tally.clicks.tolist(), strict=True)
        for (campaign, ad), sent in zip(pairs, published, strict=True):
            if (got := counted[campaign].get(ad, (0, 0))) != sent:
                raise AdleverError(
                    f"ad {ad!r} of campaign {campaign!r} has {got[0]:,} impressions and "
                    f"{got[1]:,} clicks, but {sent[0]:,} and {sent[1]:,} were published; see "
                    f"`adlever doctor` and the topic {self.settings.dead_letters_topic}"
                )
        return counts
