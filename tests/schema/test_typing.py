import subprocess
import sys

import pytest

PROGRAM = """
import enum
from typing import Annotated, Any, Literal, assert_type

import lobes

class Review: ...
class Level(enum.Enum):
    LOW = 1

ask = lobes.Atom().ask_sync
assert_type(ask("").output, str)
assert_type(ask("", output=Review).output, Review)
assert_type(ask("", output=Level).output, Level)
assert_type(ask("", output=dict[str, list[Review]]).output, dict[str, list[Review]])
assert_type(ask("", output={"type": "integer"}).output, Any)
assert_type(ask("", output=Review | None).output, Review | Any)
assert_type(ask("", output=Literal[1, 2]).output, Any)
assert_type(ask("", output=Annotated[int, "even"]).output, Any)
"""


@pytest.mark.slow
def test_mypy_infers_the_output_and_never_a_wrong_str(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "program.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
