"""Is Kafka in reach, with its topics and the rights to them?"""

from consumer.doctor import workers
from consumer.doctor.findings import Results
from consumer.kafka.access import missing_rights
from consumer.kafka.topics import Topics
from consumer.settings import Settings
from consumer.store import Store


def check(settings: Settings, store: Store, *, store_is_up: bool) -> Results:
    with Topics(settings) as topics:
        yield "ok", f"Kafka at {settings.kafka}, with {topics.broker_count()} broker(s)"
        access = topics.access()
    for problem in access.problems():
        yield "failed", problem
    if access.denied_to_api and (settings.api or (store_is_up and workers.statuses(store, "api"))):
        # Only a warning, as the API may log in as another user, or be used only to select.
        rights = missing_rights(*access.denied_to_api)
        yield "warning", f"the HTTP API cannot take events as this user; {rights}"
