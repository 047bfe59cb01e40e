"""The README and the guide are followed as a reader follows them: block by block, in a shell."""

import itertools
import json
import os
import re
import subprocess
import sys
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import pytest

from producer_sim.stack import Process, environment, free_port
from tests.api.calling import counts
from tests.core.conftest import Adlever
from tests.docs.pages import ROOT, blocks
from tests.faults.waiting import eventually
from tests.servers.tools import require

pytestmark = pytest.mark.slow

SHOWN = ("", "json")
"""The languages of the blocks that show what the last command printed."""
INSTALLED = {"./run demo": "adlever-sim demo", ". .venv/bin/activate": "", "pip install": ": "}
"""The tests' own environment stands in for those that these would install."""


class Terminal:
    """Runs blocks in an empty folder, and keeps what each exports for the next."""

    def __init__(self, folder, cleanup):
        self.folder, self.cleanup = folder, cleanup
        self.screen = ""
        (folder / "examples").symlink_to(ROOT / "examples")

    def open(self, settings, stand_ins):
        """Start a new shell, in which `stand_ins` replace what the page says."""
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.env = environment(
            {"PATH": path, "no_proxy": "*", "TMPDIR": str(self.folder)} | settings
        )
        self.stand_ins = INSTALLED | stand_ins

    def type(self, script):
        for written, stand_in in self.stand_ins.items():
            script = script.replace(written, stand_in)
        return script

    def run(self, block):
        if block.info == "python":
            return self._call(sys.executable, "-c", block.content)
        printed = self._call("bash", "-ec", f"{self.type(block.content)}\nenv -0 > exported")
        pairs = (self.folder / "exported").read_text().rstrip("\0").split("\0")
        self.env = dict(pair.split("=", 1) for pair in pairs)
        return printed

    def start(self, block, ready):
        """Start a block that stays up, and wait until `ready` is true of its output."""
        script = f"cd '{self.folder}'\n{self.type(block.content)}"
        log = self.folder / f"line-{block.map[0]}.log"
        process = self.cleanup.enter_context(
            Process(script, ["bash", "-ec", script], log, self.env)
        )
        process.wait_until(lambda: ready(process.log()))
        return process

    def _call(self, *command):
        done = subprocess.run(
            command, cwd=self.folder, env=self.env, stdin=subprocess.DEVNULL, capture_output=True
        )
        printed = done.stdout.decode()
        assert done.returncode == 0, f"{command[-1]}\n{printed}\n{done.stderr.decode()}"
        assert '"error":' not in printed  # curl exits 0 whatever the status.
        self.screen += printed
        return printed

    def follow(self, steps):
        """Run the blocks up to the next that stays up, and return that one."""
        for block in steps:
            if "# stays up" in block.content:
                return block
            if block.info in SHOWN:
                assert outline(block.content)[0] in outline(self.printed)
            else:
                self.printed = self.run(block)
        return None


def outline(output):
    """What is the same in every run: a JSON line's keys, or another line's words."""
    return [re.findall(r'"(\w+)":', line) or line.split() for line in output.splitlines()]


@pytest.fixture
def terminal(tmp_path):
    require("curl")
    with ExitStack() as cleanup:
        yield Terminal(tmp_path, cleanup)


def start_demo(terminal, block, stand_ins):
    """Start the demo in one shell, and paste what it prints into another."""
    terminal.open({}, {})
    demo = terminal.start(block, lambda log: "Ctrl-C" in log)
    terminal.open(dict(re.findall(r"export (\w+)=(.*)", demo.log())), stand_ins)
    return demo


def expect_totals(terminal, more_impressions=0, more_clicks=0):
    """Wait until `home` has what the made-up visitors sent, and this many more."""
    (clicks,) = re.findall(r"Sent 10,000 impressions, ([\d,]+) clicks", terminal.screen)
    expected = [10_000 + more_impressions, int(clicks.replace(",", "")) + more_clicks]

    def totals():
        return [sum(column) for column in zip(*counts(terminal.env).values(), strict=True)]

    eventually(f"impressions and clicks of {expected}", lambda: totals() == expected)


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return response.read().decode()


def is_ready(address):
    try:
        return bool(get(f"http://{address}/readyz"))
    except OSError:
        return False


def test_the_readme_shows_what_its_commands_do(terminal):
    setup, *rest = blocks("README.md", "sh", *SHOWN)
    assert re.findall(r"^\S+ \w+", setup.content, re.MULTILINE) == ["./run demo", "./run test"]
    steps = iter(rest)
    start_demo(terminal, next(steps), {})
    assert terminal.follow(steps) is None
    expect_totals(terminal)
    by_device = Adlever(terminal.env).json("stats", "home", "--by", "device")["values"]
    assert {each["value"] for each in by_device} == {"phone", "desktop"}
    assert "The goal is value" in (terminal.folder / "home.html").read_text()


@pytest.mark.apache_kafka
def test_the_guide_leads_from_the_demo_to_a_live_campaign(terminal, env):
    require("openssl")
    steps = iter(blocks("docs/guide.md", "sh", "python", *SHOWN))
    port = free_port()
    demo = start_demo(terminal, next(steps), {"ad_page.py": f"ad_page.py {port}"})

    page = terminal.start(terminal.follow(steps), lambda log: "Open http" in log)
    assert "/click?id=" in get(f"http://127.0.0.1:{port}/")
    for block in itertools.islice(steps, 2):  # The page's Python, and the export.
        terminal.run(block)
    expect_totals(terminal, 3, 2)  # curl and the Python show and click. The page only shows.
    page.kill()
    demo.kill()

    api, http = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    names = {key: value for key, value in env.items() if key.endswith(("_TOPIC", "_NAMESPACE"))}
    terminal.open(
        names | {"ADLEVER_HTTP": http},
        {
            "kafka.example.com:9092": env["ADLEVER_KAFKA"],
            "redis://redis.example.com:6379/0": env["ADLEVER_REDIS_URL"],
            "ad-conversions": f"{env['ADLEVER_NAMESPACE']}-conversions",
            "0.0.0.0:8108": api,
            "localhost:8108": api,
        },
    )
    terminal.start(terminal.follow(steps), lambda _: is_ready(http))
    assert terminal.follow(steps) is None
    assert json.loads(terminal.printed.splitlines()[-1])["selections"]
    live = Adlever(terminal.env)("campaigns", "export").stdout
    assert live == (terminal.folder / "campaigns.json").read_text()
