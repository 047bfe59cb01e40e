"""Can each campaign's goal steer its traffic?"""

from itertools import islice

from consumer.doctor.findings import Results
from consumer.settings import Settings
from consumer.store import Store
from consumer.views.goal_notes import lack_of_evidence

_MOST_FINDINGS = 10


def check(settings: Settings, store: Store) -> Results:
    if settings.conversions_topic:
        return
    lacks = (lack_of_evidence(store, *each) for each in store.catalog.campaigns().items())
    for lack in islice(filter(None, lacks), _MOST_FINDINGS):
        yield "failed", lack
