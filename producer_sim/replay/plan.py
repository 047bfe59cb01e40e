"""What a replay is asked to do, and what it did."""

import threading
from dataclasses import dataclass, field

from consumer.campaigns import Policy
from producer_sim.publisher.faults import Faults
from producer_sim.replay.sales import SalesTally
from producer_sim.replay.tally import Tally


@dataclass(frozen=True)
class Plan:
    """`adlever-sim replay --help` says what each choice means."""

    source: str
    """The file's name without its endings, for naming campaigns."""
    campaign: str | None = None
    prefix: str = "replay-"
    rounds: int | None = None
    loop: bool = False
    pace: float | None = None
    speed: float | None = None
    policy: Policy | None = None
    unlearned: int = 100
    faults: Faults = field(default_factory=Faults)
    patience_ms: int = 30_000
    stop: threading.Event = field(default_factory=threading.Event)
    """Once set, the replay starts no more rounds, holds nothing back, and ends as usual."""


@dataclass(frozen=True)
class Outcome:
    pairs: list[tuple[str, str]]
    """The campaign and ad of each entry in the tally."""
    tally: Tally
    seconds: float
    policy: Policy | None = None
    """What chose the ads. None where a log did."""
    notes: tuple[str, ...] = ()
    sales: SalesTally | None = None

    @property
    def campaigns(self) -> list[str]:
        return list(dict.fromkeys(campaign for campaign, _ in self.pairs))
