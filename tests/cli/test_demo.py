import os
import subprocess

import pytest
from support.command import COMMAND, lobes


@pytest.mark.slow
def test_the_demo_needs_no_key_says_that_it_is_simulated_and_leaves_nothing_behind(tmp_path):
    done = subprocess.run([*COMMAND, "demo"], capture_output=True, text=True, cwd=tmp_path, stdin=subprocess.DEVNULL)
    assert (done.returncode, done.stderr) == (0, "")
    assert "simulator" in done.stdout.splitlines()[0] and "Simulated bill: $" in done.stdout
    assert "Triage(team='billing', urgency=4" in done.stdout
    assert not os.listdir(tmp_path) and not os.path.exists(os.environ["LOBES_HOME"])


def test_the_live_demo_never_falls_back_to_the_simulator():
    done = lobes("demo", "--live")
    assert (done.exit_code, done.stdout) == (2, "") and "set ANTHROPIC_API_KEY" in done.stderr


def test_the_live_demo_uses_the_configured_api(claude):
    claude.fail(401)
    done = lobes("demo", "--live")
    assert (done.exit_code, claude.count) == (1, 1) and "is billed" in done.stdout
