"""Wrong calls are refused before any server is asked."""

import pytest
from click.testing import CliRunner

from producer_sim.cli import cli
from producer_sim.stack import free_port

FILES = {
    "log.csv": "campaign,ad,click\nhome,a,1\nblog,b,0\nblog,c,0\n",
    "totals.csv": "ad,impressions,clicks\na,10,2\nb,20,3\n",
}


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        ("replay --speed 2", "--speed goes with a log, not with a matrix"),
        ("replay log.csv --policy ucb", "--policy goes with a matrix, not with a log"),
        ("replay log.csv --prior-cap 5", "--prior-cap goes with --as-prior"),
        ("replay log.csv --as-prior --loop", "not with --as-prior"),
        ("replay log.csv --speed 2", "--speed needs a log with times"),
        ("replay log.csv --as-prior --campaign shop", "none of the file's 2 campaigns"),
        ("replay --features device", "a matrix, which has no features"),
        ("replay totals.csv --features ad", "totals, which have no features"),
        ("demo log.csv --features device", "Its columns are 'campaign', 'ad', 'click'"),
        ("replay log.csv --features campaign,", "a feature's name must have"),
        ("replay log.csv --features campaign --as-prior", "--features goes with a log"),
        ("replay --as-prior", "needs a log or totals"),
        ("replay totals.csv", "--as-prior"),
        ("demo totals.csv", "adlever-sim evaluate"),
        ("replay --loop --rounds 5", "cannot go together"),
        ("replay --junk 1.5", "--junk"),
        ("replay --pace nan", "--pace"),
        ("replay --click-delay soon", "--click-delay"),
        ("replay --delayed-clicks 0.5", "needs --click-delay"),
        ("replay log.csv --report log.csv", "would be overwritten"),
        ("demo --report missing/report.html", "missing is not a folder"),
    ],
)
def test_a_wrong_call_is_named(tmp_path, monkeypatch, call, complaint):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    nowhere = f"127.0.0.1:{free_port()}"
    env = {"ADLEVER_KAFKA": nowhere, "ADLEVER_REDIS_URL": f"redis://{nowhere}"}
    result = CliRunner().invoke(cli, call.split(), env=env)
    assert (result.exit_code, result.stdout) == (2, "")
    assert complaint in result.stderr.splitlines()[-1]
