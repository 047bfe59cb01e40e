"""`adlever-sim demo`."""

import shlex
from contextlib import ExitStack, suppress
from pathlib import Path

import click

from consumer.errors import UnavailableError
from consumer.report.option import REPORT_FILE, writable_report
from consumer.settings import Settings
from consumer.terminal import json_option, note
from producer_sim.cli.file_options import features_option, file_options
from producer_sim.cli.replay import file_argument, play_and_tell, playable, read_by, source_name
from producer_sim.cli.serving import apache_kafka_option, interrupt_on_signals, keep_checking
from producer_sim.readers import Log, ReadOptions
from producer_sim.replay.plan import Plan
from producer_sim.stack import Worker, free_port, local_servers, scratch_folder
from producer_sim.stack.local import Servers
from producer_sim.stack.process import HOST


@click.command()
@file_argument
@click.option(
    "--keep",
    is_flag=True,
    help="Leave everything up, with the HTTP API and conversions, until Ctrl-C.",
)
@apache_kafka_option
@click.option(
    "--report",
    "report_path",
    type=REPORT_FILE,
    callback=writable_report,
    default="adlever-report.html",
    show_default=True,
    help="Where to write the HTML report.",
)
@features_option
@json_option
@file_options
def demo(
    file: Path,
    read_options: ReadOptions,
    features: tuple[str, ...],
    keep: bool,
    apache_kafka: bool,
    report_path: Path,
    as_json: bool,
) -> None:
    """Start Redis, Kafka and a worker, replay FILE through them and write a report.

    With no FILE, play the bundled sample of 10,000 visitors and 10 ads. The servers listen on
    free loopback ports, and their data is deleted at the end.
    """
    contents = playable(read_by(features, file, read_options))
    note(contents.description)
    interrupt_on_signals()
    note(f"Starting Redis, {'Apache' if apache_kafka else 'an embedded'} Kafka and a worker")
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(scratch_folder())
        sells = isinstance(contents, Log) and contents.conversions is not None
        servers = cleanup.enter_context(local_servers(apache_kafka, conversions=sells or keep))
        api = {"ADLEVER_API": f"{HOST}:{free_port()}"} if keep else {}
        worker = cleanup.enter_context(Worker(servers.settings | api, folder / "worker.log"))
        settings = Settings.load(env=servers.settings)
        try:
            plan = Plan(source_name(file))
            play_and_tell(contents, settings, plan, report_path, as_json, with_showcase=True)
        except UnavailableError:
            # A process that has ended is the real cause, and its log is about to be deleted.
            servers.check()
            worker.check()
            raise
        if keep:
            _stay_up(servers, worker)


def _stay_up(servers: Servers, worker: Worker) -> None:
    with suppress(KeyboardInterrupt):
        note(f"Metrics: http://{worker.address}/metrics")
        note(f"HTTP API: http://{worker.env['ADLEVER_API']}/openapi.json")
        note("To use adlever from another shell, for `adlever campaigns list` and the rest:")
        for name, value in worker.env.items():
            note(f"  export {name}={shlex.quote(value)}")
        note("Ctrl-C stops everything.")
        keep_checking(servers.check, worker.check)
