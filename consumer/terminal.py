"""What the two command lines share: lazy subcommands, exit codes, and text that stays text."""

import importlib
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click
import msgspec

from consumer.errors import AdleverError

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


class Commands(click.Group):
    """Imports a subcommand only to run it, and turns each explained failure into one line.

    `summaries` maps a command to its line in `--help`. The command itself is the attribute
    of that name in the module of that name in `package`.
    """

    def __init__(self, *, package: str, summaries: Mapping[str, str], **options: Any) -> None:
        super().__init__(context_settings={"help_option_names": ["-h", "--help"]}, **options)
        self._package = package
        self._summaries = summaries

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._summaries)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._summaries:
            return None
        module = importlib.import_module(f"{self._package}.{cmd_name}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(self._summaries.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except AdleverError as error:
            note(f"error: {error}")
            ctx.exit(error.exit_code)
        except click.BadParameter as error:
            note(f"error: {error.format_message()}")
            ctx.exit(error.exit_code)


def plain(text: str) -> str:
    """Spell out the characters that a terminal would obey instead of showing."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'s' * (round(count) != 1)}"


def say(line: str) -> None:
    """Print one line of a result."""
    print(plain(line))


def note(line: str) -> None:
    """Print one line that is no part of the result."""
    print(plain(line), file=sys.stderr, flush=True)


def print_json(result: object) -> None:
    click.echo(msgspec.json.Encoder(decimal_format="number").encode(result))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, text: int = 1) -> None:
    """Print aligned columns. The first `text` hold words; the rest hold numbers."""
    from rich.cells import cell_len

    table = [[plain(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    lines = []
    for row in table:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = (cell + gaps[i] if i < text else gaps[i] + cell for i, cell in enumerate(row))
        lines.append("  ".join(cells).rstrip())
    click.secho(lines[0], bold=True)
    for line in lines[1:]:
        print(line)


def per_thousand(each_impression: float | None) -> str:
    if each_impression is None:
        return "-"
    amount = each_impression * 1000
    return f"{amount:,.0f}" if amount >= 100 else f"{amount:.3g}" if amount >= 0.001 else "0"
