import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from support.raw import closed, output, send

from lobes.cli.simulate import simulate


@contextmanager
def running(*args):
    command = [sys.executable, "-c", "from lobes.cli.simulate import simulate; simulate()", *args]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            assert "no model is called" in process.stderr.readline()
            assert f"ANTHROPIC_BASE_URL={url} " in process.stderr.readline()
            yield SimpleNamespace(port=int(url.rpartition(":")[2]), stderr=process.stderr)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 0
        finally:
            process.kill()


def test_without_a_script_every_request_gets_a_placeholder():
    with running() as server:
        assert "simulated" in send(server).turn["content"][-1]["text"]
        typed = send(server, **output(closed(name={"type": "string"}, size={"enum": ["s", "m"]})))
        assert json.loads(typed.turn["content"][-1]["text"]) == {"name": "simulated", "size": "s"}


@pytest.mark.slow
def test_a_script_is_followed_to_its_end(tmp_path):
    steps = [{"fail": 429, "retry_after": 1}, {"call": "look", "args": {"n": 7}}, {"reply": "Dône"}]
    (tmp_path / "script.json").write_text(json.dumps(steps, ensure_ascii=False), encoding="utf-8-sig")
    with running("--script", tmp_path / "script.json") as server:
        assert send(server).headers["retry-after"] == "1"
        assert send(server).turn["content"][-1]["input"] == {"n": 7}
        assert send(server).turn["content"][-1]["text"] == "Dône"
        assert send(server).status == 400
        assert "no reply is scripted" in server.stderr.readline()


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("[{", "Invalid JSON"),
        ("{}", "valid array"),
        ('[{"reply": 1}, {"say": 1}]', 'step 2: needs "reply", "call" or "fail"'),
        ('[{"reply": 1, "wen": "x"}]', "step 1: wen: Extra inputs"),
    ],
)
def test_a_bad_script_names_its_fault(tmp_path, script, complaint):
    (tmp_path / "script.json").write_text(script)
    run = CliRunner().invoke(simulate, ["--script", str(tmp_path / "script.json")])
    assert run.exit_code == 2
    assert complaint in run.stderr


def test_a_taken_port_is_one_line(claude):
    run = CliRunner().invoke(simulate, ["--port", str(claude.port)])
    assert (run.exit_code, run.stderr) == (1, f"Error: cannot listen on port {claude.port}: Address already in use\n")
