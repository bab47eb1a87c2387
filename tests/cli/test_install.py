"""Installed as a user would, outside the checkout. pip reaches its index by this machine's own settings."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_lobes_runs_the_demo_and_answers(claude, source, tmp_path, monkeypatch):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", ROOT)
        [requirement] = Path("dist").glob("*.whl")
    venv.create("env", with_pip=True)
    run("env/bin/pip", "install", "--no-compile", requirement)
    [package] = Path("env").glob("lib/*/site-packages/lobes")
    assert (package / "py.typed").exists()

    keyless = {name: value for name, value in os.environ.items() if name != "ANTHROPIC_API_KEY"}
    assert "Simulated bill: $" in run("env/bin/lobes", "demo", env=keyless)
    Path("schema.json").write_text('{"type": "array", "items": {"type": "integer"}}')
    claude.reply([2, 3, 5])
    answer = json.loads(run("env/bin/lobes", "ask", "Three primes", "--schema", "schema.json", "--json"))
    assert (answer["output"], float(answer["cost"]["total"])) == ([2, 3, 5], float(claude.bill))
