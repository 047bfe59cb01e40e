"""Names, times and amounts, as a sentence for a manager has them."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from consumer.campaigns import Goal
from consumer.report.content import Figure, number
from consumer.terminal import counted

PER_IMPRESSIONS = 1000
"""Value is given for so many impressions."""
RATES: dict[Goal, str] = {
    "clicks": "click rate",
    "conversions": "conversion rate",
    "value": f"value per {PER_IMPRESSIONS:,} impressions",
}
_LONGEST_NAME, _NAMES_LISTED = 60, 3
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def quoted(name: str) -> str:
    """A name can neither fill its sentence nor change the direction of the words around it."""
    if len(name) > _LONGEST_NAME:
        name = f"{name[: _LONGEST_NAME // 2]}…{name[1 - _LONGEST_NAME // 2 :]}"
    name = _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], name)
    return f"“{name}”" if name.isascii() else f"“\u2068{name}\u2069”"


def listed(names: Sequence[str]) -> str:
    parts = list(map(quoted, names[: _NAMES_LISTED + 1]))
    if (more := len(names) - _NAMES_LISTED) > 1:
        parts[-1] = f"{more:,} more"
    return joined(parts)


def joined(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def amount(earnings: float, goal: Goal) -> str:
    if goal == "value":
        return f"{earnings:,.{0 if abs(earnings) >= 100 else 2}f} in value"
    return counted(earnings, goal.removesuffix("s"))


def rounded(estimate: float) -> float:
    """An estimate has three digits at most."""
    return float(f"{estimate:.3g}")


def rate_figure(goal: Goal, rate: float, *ends: float) -> Figure:
    scale = PER_IMPRESSIONS if goal == "value" else 1
    low, high = [scale * end for end in ends] or (None, None)
    return Figure(scale * rate, low, high, "count" if goal == "value" else "rate")


def rate_text(goal: Goal, rate: float) -> str:
    figure = rate_figure(goal, rate)
    return number(figure.value, figure.unit)


def chance(share: float) -> str:
    """No chance reads as a certainty."""
    return "over 99%" if share > 0.99 else "under 1%" if share < 0.01 else f"{share:.0%}"


def percent(share: float) -> str:
    return "under 0.1%" if share < 0.001 else f"{share:.1%}" if share < 0.1 else f"{share:,.0%}"


def day(time_s: float) -> str:
    moment = datetime.fromtimestamp(time_s, UTC)
    return f"{moment.day} {moment:%b %Y}"


def moment(time_s: float) -> str:
    return f"{day(time_s)}, {datetime.fromtimestamp(time_s, UTC):%H:%M}"
