"""Made-up visitors, who see the ads of the campaign `home`, click and order, over the HTTP API.

Run `python examples/visitors.py [VISITORS]` with the worker's ADLEVER_API, and its
ADLEVER_API_TOKEN if it has one. Conversions must be on. These events count like real ones, so
use it on a trial such as `adlever-sim demo --keep`.
"""

import argparse
import json
import os
import random
import sys
import time
from collections import Counter
from http.client import HTTPConnection
from typing import Any

CAMPAIGN = "home"
# What adlever has to find out: each device has its own ad, and the most clicked ad earns little.
CLICK_RATES = {
    "phone": {"Spring sale": 0.2, "Get the app": 0.15},
    "desktop": {"Spring sale": 0.2, "Free shipping": 0.15},
}
USUAL_CLICK_RATE = 0.03
ORDERS_PER_CLICK = 0.25
MEAN_ORDERS = {"Spring sale": 10}
USUAL_MEAN_ORDER = 50
VISITORS_PER_REPORT = 50

Events = dict[str, list[dict[str, Any]]]


def post(api: HTTPConnection, path: str, body: dict[str, Any]) -> Any:
    headers = {"Content-Type": "application/json"}
    if token := os.environ.get("ADLEVER_API_TOKEN"):
        headers["Authorization"] = f"Bearer {token}"
    api.request("POST", path, json.dumps(body).encode(), headers)
    reply = json.load(api.getresponse())
    if "error" in reply:
        sys.exit(f"error: {reply['error']['message']}")
    return reply


def visit(api: HTTPConnection, user: str, events: Events) -> None:
    """Ask for one visitor's ad, and add what they do to `events`."""
    device = random.choice(list(CLICK_RATES))
    context = {"device": device}
    reply = post(api, "/v1/select", {"campaign": CAMPAIGN, "user": user, "context": context})
    selection_id, ad = reply["selections"][0]["id"], reply["selections"][0]["ad"]
    impression = {"id": selection_id, "campaign": CAMPAIGN, "ad": ad, "context": context}
    events["impressions"].append(impression)
    if random.random() >= CLICK_RATES[device].get(ad, USUAL_CLICK_RATE):
        return
    events["clicks"].append({"id": selection_id})
    if random.random() < ORDERS_PER_CLICK:
        value = MEAN_ORDERS.get(ad, USUAL_MEAN_ORDER) * random.uniform(0.5, 1.5)
        events["conversions"].append({"id": selection_id, "value": round(value, 2)})


def main(address: str, visitors: int) -> None:
    time.sleep(1)  # Workers take up to a second to count by a feature that was just set.
    api = HTTPConnection(address, timeout=10)
    sent: Counter[str] = Counter()
    for first in range(0, visitors, VISITORS_PER_REPORT):
        events: Events = {"impressions": [], "clicks": [], "conversions": []}
        for number in range(first, min(first + VISITORS_PER_REPORT, visitors)):
            visit(api, f"visitor-{number}", events)
        sent.update(post(api, "/v1/events", events))
    print("Sent " + ", ".join(f"{count:,} {kind}" for kind, count in sent.items()))


if __name__ == "__main__":
    address = os.environ.get("ADLEVER_API", "127.0.0.1:8108")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("visitors", nargs="?", type=int, default=10_000)
    try:
        main(address, parser.parse_args().visitors)
    except OSError as error:
        sys.exit(f"error: no answer from ADLEVER_API, {address}: {error}")
