"""What a user can say about a file, where its content leaves room for doubt."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Kind = Literal["matrix", "log", "totals"]


@dataclass(frozen=True)
class ReadOptions:
    """None leaves a choice to the reader. A column named `none` is one that the file lacks."""

    kind: Kind | None = None
    ad_column: str | None = None
    more_ad_columns: tuple[str, ...] = ()
    click_column: str | None = None
    click_value: str | None = None
    impressions_column: str | None = None
    campaign_column: str | None = None
    id_column: str | None = None
    time_column: str | None = None
    propensity_column: str | None = None
    position_column: str | None = None
    value_column: str | None = None
    features: tuple[str, ...] = ()
    """A log has a column for each. Other kinds of file are read without them."""
    time_format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal_mark: str | None = None
    keep_sums: bool = False
    clicks: Path | None = None
    """A second file, whose rows are the clicks on the log's impressions."""
    clicks_id_column: str | None = None
    clicks_time_column: str | None = None

    def names(self, role: str) -> bool:
        return getattr(self, f"{role}_column") not in (None, "none")
