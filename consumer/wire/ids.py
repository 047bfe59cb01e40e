"""Selection ids, and the group that one carries while a campaign has a holdout.

With a holdout of 50 per mille, an id ends in `~h50` if it was held out, and otherwise in `~p50`.
Lift compares only those two, so traffic from before the holdout cannot bias it.
"""

import os
import re
from collections.abc import Iterator
from itertools import chain, repeat

MARK = "~"
_LENGTH = 24
_GROUP = re.compile(r"~([hp][1-9][0-9]{0,2})\Z")


def new_id() -> str:
    return os.urandom(_LENGTH // 2).hex()


def new_ids() -> Iterator[str]:
    """Unguessable ids, without a system call for each. Not to be carried over a fork."""
    blocks = map(os.urandom, repeat(512 * _LENGTH // 2))
    return chain.from_iterable(block.hex(" ", _LENGTH // 2).split(" ") for block in blocks)


def group(per_mille: int, *, held_out: bool) -> str:
    return f"{'h' if held_out else 'p'}{per_mille}"


def group_of(selection_id: str) -> str:
    """Return the group that an id carries, or an empty string."""
    match = _GROUP.search(selection_id, len(selection_id) - 5)
    return match[1] if match else ""


def per_mille_of(group: str) -> int:
    """0 for no group."""
    return int(group[1:] or 0)


def is_held_out(group: str) -> bool:
    return group.startswith("h")
