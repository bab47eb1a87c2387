"""Each limit of docs/limits.md is the one in force."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.limits import CASES

TESTS = Path(__file__).parents[1]
QUICK = ("reply", "schema_depth")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
@pytest.mark.parametrize("case", [pytest.param(it, marks=() if it in QUICK else pytest.mark.slow) for it in CASES])
def test_input_at_the_limit_works_and_input_past_it_is_refused_under_a_cap_on_memory(case, tmp_path):
    # The cap is on address space, of which each thread's own arena would take 64 MiB.
    env = os.environ | {"PYTHONPATH": str(TESTS), "MALLOC_ARENA_MAX": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "support.limits", case]
    run = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=120)
    assert run.returncode == 0, run.stderr[-2000:]
