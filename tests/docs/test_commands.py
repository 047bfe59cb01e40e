"""Every command that a page gives goes through the real command line."""

import ast
import dataclasses
import re
import shlex
from pathlib import Path

import click
import pytest

from benchmarks.__main__ import main as bench
from consumer.cli import cli as adlever
from consumer.settings import Settings, variable
from producer_sim.cli import cli as simulator
from tests.core.conftest import Adlever
from tests.docs.pages import PAGES, ROOT, blocks, inline
from tests.faults.soak import main as soak

PROGRAMS = {
    "adlever": adlever,
    "adlever-sim": simulator,
    "./run demo": simulator.get_command(None, "demo"),
    "./run bench": bench,
    "python -m benchmarks": bench,
    "./run soak": soak,
}
# At the start of a line, or after what runs it in a container or times it.
CALL = re.compile(
    rf"(?:^(?:\$ |\w+=\S+ )?| -- |exec worker |time -v )({'|'.join(PROGRAMS)})(?: +([^#<>\n]*)|$)",
    re.MULTILINE,
)


def calls(text):
    return [(program, shlex.split(rest)) for program, rest in CALL.findall(text)]


def find_command(program, words):
    """Return the subcommand that `words` start with, and its arguments."""
    command = PROGRAMS[program]
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        command = command.get_command(None, words[0])
        assert command, f"{program} has no command {words[0]!r}"
        words = words[1:]
    return command, words


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", PAGES)
def test_every_command_in_a_block_is_parsed_with_its_values(page, folder):
    for block in blocks(page, "sh", ""):
        for program, words in calls(block.content.replace("\\\n", " ")):
            command, arguments = find_command(program, words)
            for name in filter(re.compile(r"[\w-]+\.[a-z.]+").fullmatch, arguments):
                (folder / name).touch()
            command.make_context(shlex.join([program, *words]), arguments).close()


def mentions(page):
    """The commands in a page's sentences, which may leave out the program and any argument."""
    for span in inline(page, "code_inline"):
        yield from calls(span.content)
        first, _, rest = span.content.partition(" ")
        for program in ("adlever", "adlever-sim"):
            if rest and first in PROGRAMS[program].list_commands(None):
                yield program, shlex.split(span.content)


@pytest.mark.parametrize("page", PAGES)
def test_every_command_and_flag_in_a_sentence_exists(page):
    for program, words in mentions(page):
        command, arguments = find_command(program, words)
        flags = {"--help"}.union(*(each.opts + each.secondary_opts for each in command.params))
        assert {word for word in arguments if word.startswith("--")} <= flags, words
        if command is bench:
            command.make_context(program, [word for word in arguments if word != "--help"])


def test_commands_are_found_in_sentences_tables_and_blocks():
    page = "docs/runbook.md"
    assert ("adlever", ["select", "CAMPAIGN"]) in mentions(page)
    assert ("adlever", ["init"]) in mentions(page)
    assert calls(blocks(page, "sh")[0].content) == [("adlever", ["doctor"])] * 2


@pytest.mark.parametrize("page", PAGES)
def test_every_variable_that_is_named_is_a_setting(page):
    named = re.findall(r"ADLEVER_(?!TEST_)\w+", (ROOT / page).read_text())
    settings = {variable(spec) for spec in dataclasses.fields(Settings)}
    assert [name for name in named if not {name, name.removesuffix("_FILE")} & settings] == []


@pytest.mark.parametrize("page", PAGES)
def test_python_blocks_are_python(page):
    for block in blocks(page, "python"):
        ast.parse(block.content)


def test_the_pages_on_campaigns_run_in_order(env, start_worker, folder):
    run = Adlever(env)
    run("init", "--partitions", "1")
    start_worker(env)
    run("ads", "add", "home", "Spring-Sale", "partner-banner")
    for page in ["campaigns", "schedules", "sticky", "features", "goals", "policies", "report"]:
        for block in blocks(f"docs/{page}.md", "sh"):
            for line in re.findall(r"^adlever .*", block.content, re.MULTILINE):
                command, _, output = line.partition(" > ")
                printed = run(*shlex.split(command, comments=True)[1:]).stdout
                if output:
                    Path(output).write_text(printed)


def test_the_campaign_file_that_is_shown_applies(env):
    (block,) = blocks("docs/campaigns.md", "json")
    Adlever(env)("campaigns", "apply", "-", input=block.content)
    assert "new-in" in Adlever(env)("ads", "list", "home").stdout
