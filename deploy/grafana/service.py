"""The Service dashboard. Counters are summed over replicas; of gauges, the max is taken."""

from grafana_foundation_sdk.builders.dashboard import Dashboard, Row

from deploy.grafana.panels import DEPLOYMENT, board, lines, number, rows

_NONE_IS_BAD = {None: "red", 1: "green"}
_ANY_IS_BAD = {None: "green", 1: "red"}


def service() -> Dashboard:
    dashboard = board("Service", "Whether events are counted and requests are answered.")
    sections = {"Now": _now(), "Counting": _counting(), "Serving": _serving(), "Health": _health()}
    for title, panels in sections.items():
        dashboard.with_row(Row(title))
        for panel in panels:
            dashboard.with_panel(panel)
    return dashboard


def _now() -> list:
    counting, serving = (
        f"sum({_series('ready', role=role)}) or vector(0)" for role in ("ingest", "serve")
    )
    return [
        number("Counting", "Workers that are ready to count.", "none", counting, _NONE_IS_BAD),
        number("Serving", "Workers that are ready to answer.", "none", serving, _NONE_IS_BAD),
        number(
            "Alarms",
            "Causes for which counts are not exact. `adlever doctor` names them.",
            "none",
            f"sum(max by (cause) ({_series('alarm')}))",
            _ANY_IS_BAD,
        ),
        number("Lag", "Records that are not counted yet.", "short", f"sum({_lag('records')})"),
        number("Events", "Records read, of any outcome.", "cps", f"sum({_rate('events_total')})"),
        number("Selections", "Ads chosen.", "cps", f"sum({_rate('selections_total')})"),
    ]


def _counting() -> list:
    partition = "{{topic}} {{partition}}"
    return [
        lines(
            "Events by outcome",
            "A click that waits for its impression appears once it is credited or given up on.",
            "cps",
            {"{{kind}} {{outcome}}": f"sum by (kind, outcome) ({_rate('events_total')})"},
            stacked=True,
        ),
        lines(
            "Dead letters",
            "Records that were refused, by reason.",
            "cps",
            {"{{reason}}": f"sum by (reason) ({_rate('dead_letters_total')})"},
            stacked=True,
        ),
        lines(
            "Lag by partition",
            "Records in Kafka that are not counted yet.",
            "short",
            {partition: _lag("records")},
        ),
        lines(
            "Lag in time",
            "How long those records have waited, at most.",
            "s",
            {partition: _lag("seconds")},
        ),
        lines(
            "Click delay",
            "From an impression to its click. ADLEVER_WINDOW should lie well above this.",
            "s",
            _quantiles("click_delay"),
        ),
        lines(
            "Join",
            "What Redis remembers for the length of the window.",
            "short",
            {
                "entries": f"max({_series('join_entries')})",
                "clicks that wait for their impression": f"max({_series('join_waiting_clicks')})",
            },
        ),
        lines(
            "Conversion delay",
            "From an impression to its conversion. None past ADLEVER_CONVERSION_WINDOW is seen.",
            "s",
            _quantiles("conversion_delay"),
        ).no_value("Needs ADLEVER_CONVERSIONS_TOPIC"),
        lines(
            "Join of conversions",
            "What Redis remembers for the length of the conversion window.",
            "short",
            {
                "clicked impressions": f"max({_series('join_clicked_ids')})",
                "conversions that wait for a click": f"max({_series('join_waiting_conversions')})",
            },
        ).no_value("Needs ADLEVER_CONVERSIONS_TOPIC"),
    ]


def _serving() -> list:
    return [
        lines(
            "Selections by worker",
            "The Python client spreads its requests; the well-known channel has one worker.",
            "cps",
            {"{{instance}}": f"sum by (instance) ({_rate('selections_total')})"},
            stacked=True,
        ),
        lines(
            "Selection errors",
            "Requests that were refused or shed.",
            "cps",
            {"{{code}}": f"sum by (code) ({_rate('selection_errors_total')})"},
            stacked=True,
        ),
        lines(
            "Selection latency",
            "Inside the worker, from reading a request to sending its reply.",
            "s",
            _quantiles("selection_latency"),
        ),
        lines(
            "Age of the served counts",
            "How far out of date the counts behind a selection were, at most.",
            "s",
            {"{{instance}}": _series("served_counts_age_seconds")},
        ),
        lines(
            "HTTP API requests",
            "Requests that the API answered, by route and status.",
            "reqps",
            {"{{route}} {{status}}": f"sum by (route, status) ({_rate('api_requests_total')})"},
            stacked=True,
        ).no_value("Needs ADLEVER_API"),
        lines(
            "HTTP API events",
            "Events that came through the API, and that Kafka acknowledged.",
            "cps",
            {"{{kind}}": f"sum by (kind) ({_rate('api_events_total')})"},
            stacked=True,
        ).no_value("Needs ADLEVER_API"),
    ]


def _health() -> list:
    # Only the shards' nodes are known, and several shards may share one: hence the max.
    used, most = _series("redis_used_bytes"), _series("redis_max_bytes")
    rebalances, restarts = (
        f"sum(increase({_series(name)}[$__rate_interval]))"
        for name in ("rebalances_total", "process_restarts_total")
    )
    return [
        lines(
            "Redis memory",
            "A maxmemory of 0 is no limit. The join is summed over all nodes.",
            "bytes",
            {
                "fullest node": f"max({used})",
                "maxmemory": f"min({most})",
                "join": f"max({_series('join_bytes')})",
            },
        ),
        lines(
            "Dependencies lost",
            "Workers that cannot reach a server, by the role that needs it.",
            "none",
            {
                "{{dependency}} for {{role}}": (
                    f"sum by (dependency, role) (1 - {_series('dependency_up')})"
                )
            },
        ),
        lines(
            "Rebalances and restarts",
            "Partitions handed out anew, and processes that a worker had to replace.",
            "none",
            {"rebalances": rebalances, "restarts": restarts},
        ),
        rows(
            "Workers",
            "How many run each build, in each role.",
            "none",
            {"Workers": f"count by (version, role, kafka_client) ({_series('build_info')})"},
        ),
    ]


def _series(name: str, role: str | None = None) -> str:
    return f"adlever_{name}{{{DEPLOYMENT}" + (f', role="{role}"}}' if role else "}")


def _rate(name: str) -> str:
    return f"rate({_series(name)}[$__rate_interval])"


def _lag(unit: str) -> str:
    """A worker that has lost a server goes on exporting the lag that it last saw."""
    cut_off = f"{_series('dependency_up', role='ingest')} == 0"
    return f"max by (topic, partition) ({_series(f'lag_{unit}')} unless on (instance) {cut_off})"


def _quantiles(name: str) -> dict[str, str]:
    buckets = f"sum by (le) ({_rate(f'{name}_seconds_bucket')})"
    return {f"p{p}": f"histogram_quantile({p / 100}, {buckets})" for p in (50, 90, 99)}
