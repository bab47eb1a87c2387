"""Type checkers refuse wrong or missing deps."""

import inspect
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import lobes

PROGRAM = """
from typing import assert_type

import lobes

class Database: ...
class Review: ...

db, typed, plain = Database(), lobes.Agent[Database]("claude/sonnet"), lobes.Agent("claude/sonnet")

async def main() -> None:
    assert_type((await typed.run("", deps=db, session="s")).output, str)
    assert_type((await typed.resume("s", deps=db, output=Review, approve=["a"])).output, Review)
    assert_type(typed.run_sync("", deps=db, output=list[Review]).output, list[Review])
    assert_type(plain.run_sync("", output=Review).output, Review)
    assert_type(plain.run_sync("", deps=3).output, str)
    lobes.Agent[Database | None]().run_sync("")
    await typed.run("")  # refused
    await typed.run("", deps=3)  # refused
    await typed.resume("s")  # refused
    typed.run_sync("", deps=None)  # refused
    typed.stream("")  # refused
    typed.stream_sync("", deps="db")  # refused
    typed.resume_sync("s")  # refused
    typed.resume_stream("s")  # refused
    typed.resume_stream_sync("s")  # refused
    plain.run_sync("", sesion="s")  # refused
    async with typed.connected() as same:
        await same.run("")  # refused
"""
REFUSED = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# refused")}


def checked(folder, *command):
    (folder / "program.py").write_text(PROGRAM)
    return subprocess.run([*command, "program.py"], cwd=folder, capture_output=True, text=True).stdout


@pytest.mark.slow
def test_mypy(tmp_path):
    said = checked(tmp_path, sys.executable, "-m", "mypy", "--strict")
    assert set(map(int, re.findall(r"program.py:(\d+): error", said))) == REFUSED, said


@pytest.mark.slow
def test_pyright(tmp_path):
    if not (pyright := shutil.which("pyright", path=Path(sys.executable).parent)):
        pytest.skip("pyright is not installed")
    (tmp_path / "pyrightconfig.json").write_text(json.dumps({"enableExperimentalFeatures": True}))
    said = checked(tmp_path, pyright, "--pythonpath", sys.executable)
    assert set(map(int, re.findall(r"program.py:(\d+):\d+ - error", said))) == REFUSED, said


@pytest.mark.parametrize(("method", "options"), [("run", "_Sending"), ("resume", "_Resuming")])
def test_the_checkers_signatures_have_every_argument(method, options):
    source = inspect.getsource(sys.modules[lobes.Agent.__module__])
    listed = re.findall(r"(\w+):", re.search(rf"class {options}\(.*?\):\n(.*?)\n\n", source, re.DOTALL)[1])
    taken = list(inspect.signature(getattr(lobes.Agent[int](), method)).parameters)[1:]
    assert sorted(taken) == sorted([*listed, "deps", "output", "check"])
