"""Which ads a request may be given."""

from itertools import repeat

import numpy as np

from consumer.errors import SelectionError
from consumer.policies.grid import Indices
from consumer.views.ad_index import AdIndex
from consumer.wire.selections import Request

_NEVER_SEEN = -1
_WHY_INACTIVE = {
    "scheduled": "before its start",
    "ended": "past its end",
    "exhausted": "at a maximum",
}


def eligible_ads(index: AdIndex, request: Request) -> tuple[list[str], Indices]:
    """Return those of the request's `ads` that may be shown, and their rows in the index.

    A merged ad competes once, and is returned under the name that the request gave it.
    """
    merges = index.record.merges
    found = list(map(index.active_places.get, request.ads or ()))  # type: ignore[arg-type]
    if not request.exclude and None not in (places := set(found)) and len(places) == len(found):
        # The usual case, and a fast path: all are active, and no two are the same ad.
        return list(request.ads or ()), index.active[np.array(found, np.intp)]  # type: ignore[arg-type]
    names = list(map(str, request.ads or ()))
    given = dict(zip(map(merges.get, names, names) if merges else names, names, strict=True))
    excluded = (merges.get(ad, ad) for ad in map(str, request.exclude or ()))
    for ad in (*excluded, *index.withdrawn.intersection(given)):
        given.pop(ad, None)
    rows = map(index.row_of.get, given, repeat(_NEVER_SEEN))
    return list(given.values()), np.fromiter(rows, np.intp, len(given))


def no_eligible_ads(campaign: str, index: AdIndex, request: Request) -> SelectionError:
    if request.ads is not None or index.active_ads:
        why = f"campaign {campaign!r} may show none of the ads that the request allows"
    elif statuses := index.availability.kinds:
        reasons = ["paused or retired"] * bool(statuses - _WHY_INACTIVE.keys())
        reasons += [reason for status, reason in _WHY_INACTIVE.items() if status in statuses]
        why = f"every ad of campaign {campaign!r} is {' or '.join(reasons)}"
    else:
        why = f"campaign {campaign!r} lists no ads; `adlever ads add` lists some"
    return SelectionError("no_eligible_ads", why)
