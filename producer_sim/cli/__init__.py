"""`adlever-sim`: one module for each command."""

from consumer.errors import InputError
from consumer.terminal import Commands, note

_SIM_EXTRA = {"chardet", "clevercsv", "confluent_kafka", "duckdb", "python_calamine"}

cli = Commands(
    name="adlever-sim",
    help="Play logs through adlever, or compare policies on them with no servers.",
    package=__name__,
    summaries={
        "demo": "Start local servers and a worker, replay a file and write a report.",
        "stack": "Run a local Kafka and Redis until stopped.",
        "replay": "Play a file through the live service.",
        "evaluate": "Compare policies on a file or a simulated world, with no servers.",
    },
)


def main() -> None:
    try:
        cli(prog_name="adlever-sim")
    except ModuleNotFoundError as error:
        if error.name not in _SIM_EXTRA:
            raise
        note(f"error: the simulator needs {error.name}; install adlever with its [sim] extra")
        raise SystemExit(InputError.exit_code) from None
