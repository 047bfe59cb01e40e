import json
import re
import signal
import socket
import subprocess
import sys

import pytest

from producer_sim.stack import environment
from tests.api.calling import Api, counts
from tests.faults.waiting import eventually
from tests.replay.conftest import Shell, tallied


@pytest.fixture
def start_demo(tmp_path):
    """The demo gets a temporary folder of its own, which it has to leave empty."""
    (scratch := tmp_path / "scratch").mkdir()
    demos = []

    def start(*args):
        demo = subprocess.Popen(
            [sys.executable, "-m", "producer_sim", "demo", *args],
            cwd=tmp_path,
            env=environment({"TMPDIR": str(scratch), "ADLEVER_NAMESPACE": "not for the demo"}),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        demos.append(demo)
        return demo

    yield start
    for demo in demos:
        with demo:
            demo.kill()
    assert list(scratch.iterdir()) == []


def read_until(stream, words):
    lines = []
    for line in stream:
        lines.append(line)
        if words in line:
            return "".join(lines)
    pytest.fail("".join(lines))


def test_the_sample_is_learned_and_reported(start_demo, tmp_path):
    demo = start_demo()
    printed, progress = demo.communicate()
    assert demo.returncode == 0, progress
    assert "Played 10,000 rounds" in printed
    clicks = {
        name: int(re.search(rf"^{name}.* ([\d,]+)$", printed, re.M)[1].replace(",", ""))
        for name in ("thompson", "uniform")
    }
    assert clicks["thompson"] > 1.4 * clicks["uniform"]
    page = (tmp_path / "adlever-report.html").read_text()
    assert all(name in page for name in ("thompson", "offline ucb", "uniform", "best ad"))
    assert "Who prefers what" in page


@pytest.mark.parametrize(
    "flags", [[], pytest.param(["--apache-kafka"], marks=pytest.mark.apache_kafka)]
)
def test_keep_stays_up_until_ctrl_c(start_demo, tmp_path, flags):
    (tmp_path / "ads.csv").write_text("a,b\n" + "1,0\n0,0\n" * 50)
    demo = start_demo("ads.csv", "--keep", "--json", *flags)
    result = json.loads(demo.stdout.readline())
    told = read_until(demo.stderr, "Ctrl-C")
    env = dict(re.findall(r"export (\w+)=(.*)", told))
    assert Shell(env, tmp_path).counts(result["campaign"]) == tallied(result)
    api = Api(env["ADLEVER_API"])
    api.post("/v1/select", {"campaign": result["campaign"]}, 200)
    shown = {"id": "1", "campaign": "mine", "ad": "a"}
    api.post("/v1/events", {"impressions": [shown], "clicks": [{"id": "1"}]}, 200)
    eventually("the counts", lambda: counts(env, "mine") == {"a": (1, 1)})
    demo.send_signal(signal.SIGINT)
    assert demo.wait(60) == 0
    ports = set(re.findall(r"127\.0\.0\.1:(\d+)", told))
    assert len(ports) == 4
    for port in ports:
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", int(port)))


def test_ctrl_c_during_the_replay_ends_it_quietly(start_demo, tmp_path):
    (tmp_path / "ads.csv").write_text("a,b\n" + "1,0\n0,0\n" * 200_000)
    demo = start_demo("ads.csv")
    read_until(demo.stderr, " left")
    demo.send_signal(signal.SIGINT)
    printed, rest = demo.communicate()
    assert (demo.returncode, printed, rest.strip()) == (1, "", "Aborted!")
