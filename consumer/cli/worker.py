import click

from consumer.cli.options import all_settings_options
from consumer.settings import Settings


@click.command()
@click.option(
    "--role",
    type=click.Choice(["all", "ingest", "serve"]),
    default="all",
    show_default=True,
    help="ingest counts events; serve answers requests, also over HTTP with --api.",
)
@all_settings_options
def worker(settings: Settings, role: str) -> None:
    """Count events from Kafka and answer requests from Redis, until SIGTERM or Ctrl-C.

    Run as many workers as you like with the same settings: they share the work. Passwords come
    from ADLEVER_KAFKA_PASSWORD and ADLEVER_REDIS_PASSWORD, and the API's token from
    ADLEVER_API_TOKEN, or from the files that those variables name with _FILE added.
    """
    from consumer.worker.main import supervise

    supervise(settings, role)
