"""A worker's roles, and the HTTP port that speaks for them."""

import socket
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version

import structlog

from consumer import logs
from consumer.metrics import catalogue
from consumer.metrics.collector import Collector
from consumer.settings import Settings
from consumer.store import Store
from consumer.wire.status import Status
from consumer.worker.http import Check, Health, start_http
from consumer.worker.roles import Role
from consumer.worker.status import start_answering

log = structlog.get_logger()

_DRAIN_S = 8.0
"""Counts are exact even after a kill, so a role that waits on a dead server is not awaited."""
_SCRAPE_TIMEOUT_S = 2.0


def store_name(settings: Settings) -> str:
    """The same on all workers of a deployment, and known while Redis is down."""
    redis = settings.redis_url
    # A list of Sentinels or Cluster nodes may grow, which should not rename the deployment.
    server = redis.service or str(redis).partition(",")[0]
    return f"{settings.namespace}@{server}/{redis.options['db']}"


class Supervisor:
    def __init__(self, settings: Settings, role: str) -> None:
        logs.configure(settings, "supervisor")
        self._settings = settings
        self._names = ["ingest", "serve"] if role == "all" else [role]
        if settings.api and "serve" in self._names:
            self._names.append("api")
        self._roles: list[Role] = []
        self._phase: str | None = "starting"
        store = Store(settings, _SCRAPE_TIMEOUT_S)
        self._collector = Collector(
            store,
            settings.metrics_ads,
            counting=role != "serve",
            conversions=bool(settings.conversions_topics),
            name=store_name(settings),
        )
        self._collector.set(catalogue.BUILD, 1, version("adlever"), settings.kafka_client, role)
        checks: dict[str, Check] = {
            "/healthz": lambda: Health(self._stuck()),
            "/readyz": lambda: Health(self._troubles(), self._alarms(*self._names)),
        }
        checks |= {f"/readyz/{name}": partial(self._health_of, name) for name in self._names}
        start_http(settings.http, self._collector.scrape, checks)
        start_answering(store, self._status)
        log.info("starting", roles=self._names, http="{}:{}".format(*settings.http))

    def tend(self, period_s: float) -> None:
        """Keep each role running. Raises InputError if one refuses the settings."""
        for name in self._names[len(self._roles) :]:
            self._roles.append(Role(name, self._settings, self._collector))
        self._phase = None
        for role in self._roles:
            role.tend(period_s)
            if role.refusal:
                raise role.refusal
        if ages_s := [role.counts_age_s for role in self._roles if role.counts_age_s is not None]:
            self._collector.set(catalogue.COUNTS_AGE, max(ages_s))

    def drain(self, hurry: Callable[[], bool]) -> None:
        self._phase = "stopping"
        deadline_s = time.monotonic() + _DRAIN_S
        for role in self._roles:
            role.ask_to_stop()
        while not (hurry() or all(role.has_ended() for role in self._roles)):
            if time.monotonic() > deadline_s:
                log.warning("a role is still waiting for a server; ending it")
                break
            time.sleep(0.02)
        for role in self._roles:
            role.kill()
        log.info("stopped")

    def _stuck(self) -> dict[str, str | None]:
        return {role.name: role.stuck() for role in self._roles}

    def _troubles(self) -> dict[str, str | None]:
        if self._phase:
            return {"worker": self._phase}
        return {role.name: role.trouble() for role in self._roles}

    def _trouble_of(self, role: str) -> str | None:
        troubles = self._troubles()
        return troubles.get(role, troubles.get("worker"))

    def _alarms(self, *roles: str) -> list[str]:
        return [alarm for role in self._roles if role.name in roles and (alarm := role.alarm())]

    def _health_of(self, role: str) -> Health:
        return Health({role: self._trouble_of(role)}, self._alarms(role))

    def _status(self) -> Status:
        def events(*labels: str) -> int:
            return int(self._collector.value(catalogue.EVENTS, *labels))

        name = f"{socket.gethostname()}:{self._settings.http[1]}"
        return Status(
            name,
            {role: self._trouble_of(role) for role in self._names},
            self._settings.fields.pairs(),
            counted_clicks=events("click", "counted"),
            unmatched_clicks=events("click", "unmatched"),
            counted_conversions=events("conversion", "counted"),
            lost_conversions=events("conversion", "late") + events("conversion", "unmatched"),
            requests_redis=str(self._settings.requests_redis_url or "") or None,
            alarms=self._alarms(*self._names),
        )
