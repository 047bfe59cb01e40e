"""Installs as a user would, into an empty environment, and runs away from the checkout."""

import json
import re
import shutil
import sys

import pytest

from producer_sim.stack import Process, free_port
from tests.deploy.conftest import ROOT, eventually, publish, run
from tests.servers.tools import require

# Each test downloads and unpacks every dependency.
pytestmark = pytest.mark.timeout(900)

CONSTRAINTS = ROOT / "constraints.txt"
PIP = sys.executable, "-m", "pip", "--disable-pip-version-check"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository of just the files that the image is built from."""
    folder = tmp_path_factory.mktemp("source")
    for name in [*re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M), ".gitignore"]:
        (folder / name).parent.mkdir(exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)
    git = require("git"), "-c", "user.name=test", "-c", "user.email=test@example.com"
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Source"]):
        run(*git, *arguments, cwd=folder)
    return folder


@pytest.fixture(params=["wheel", "git"])
def url(request, source, tmp_path):
    if request.param == "git":
        return f"git+file://localhost{source}"
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
    return next(tmp_path.glob("adlever-*.whl")).as_uri()


def test_a_bare_install_runs_the_worker_and_the_extra_runs_the_demo(url, env, tmp_path):
    programs = tmp_path / "venv" / "bin"
    run(sys.executable, "-m", "venv", "--without-pip", programs.parent)
    pip = *PIP, "--python", programs / "python"

    run(*pip, "install", "--no-compile", "--constraint", CONSTRAINTS, f"adlever @ {url}")
    assert not re.search("confluent|duckdb|scipy", run(*pip, "freeze"), re.I)
    check_the_worker_counts_and_serves(programs / "adlever", env, tmp_path)

    run(*pip, "install", "--no-compile", "--constraint", CONSTRAINTS, f"adlever[sim] @ {url}")
    result = json.loads(run(programs / "adlever-sim", "demo", "--json", cwd=tmp_path))
    assert result["rounds"] == 10_000
    assert result["clicks"] > 1.4 * result["uniform"]["clicks"]
    assert "<svg" in (tmp_path / "adlever-report.html").read_text()

    # The images install these same packages, and are only repeatable if each one is pinned.
    installed = run(*pip, "freeze", "--exclude", "adlever").split()
    assert set(installed) <= set(CONSTRAINTS.read_text().split()), "run `./run pin`"


def check_the_worker_counts_and_serves(program, env, folder):
    def adlever(*arguments):
        return json.loads(run(program, *arguments, "--json", env=env, cwd=folder))

    def check():
        worker.check()
        stats = adlever("stats", "home")
        assert (stats["impressions"], stats["clicks"]) == (4, 2)
        assert adlever("select", "home")["selections"][0]["ad"] == "a"

    adlever("init", "--partitions=1")
    adlever("ads", "add", "home", "a")
    publish(env, [("home", "a")] * 4)
    command = [program, "worker", f"--http=127.0.0.1:{free_port()}"]
    with Process("The installed worker", command, folder / "worker.log", env) as worker:
        eventually(check)
        run(program, "report", "home", "--output=home.html", env=env, cwd=folder)
        assert "<svg" in (folder / "home.html").read_text()
        assert worker.stop() == 0
