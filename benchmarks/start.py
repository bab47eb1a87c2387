"""From the start of a process to its first typed answer."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from . import mock, work
from .contest import EVERYONE, compared, interleaved
from .figures import Figure

ROUNDS = 5
LOBES = str(Path(sys.executable).with_name("lobes"))

_FIRST_ANSWER = """
import asyncio
from benchmarks import work
from benchmarks.contestants import {module} as contestant

async def main():
    print((await contestant.typed({url!r}, work.form_type(4))()).model_dump_json(), flush=True)

asyncio.run(main())
"""


def launch(command, expected=None, **variables):
    """The time until the first line of output, and the peak memory."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    began = time.perf_counter()
    with subprocess.Popen(command, env=os.environ | variables, **streams) as process:
        line = process.stdout.readline()
        elapsed = time.perf_counter() - began
        process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0 and (expected is None or json.loads(line) == expected), (command, line)
    return {"ms": elapsed * 1000, "mib": usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)}


def measure():
    with mock.serving() as server, tempfile.NamedTemporaryFile("w", suffix=".json") as schema:
        url = f"{server}/form/4/burst"
        write = "import json; from benchmarks import work; print(json.dumps(work.form_type(4).model_json_schema()))"
        subprocess.run([sys.executable, "-c", write], stdout=schema, check=True)
        commands = {
            name: [sys.executable, "-c", _FIRST_ANSWER.format(module=it, url=url)] for name, it in EVERYONE.items()
        }
        commands["command"] = [LOBES, "ask", work.PROMPT, "--schema", schema.name]

        def first_answer(name):
            return launch(commands[name], work.form_values(4), ANTHROPIC_BASE_URL=url)

        interleaved(commands, 1, first_answer)  # Compiles the bytecode.
        results = interleaved(commands, ROUNDS, first_answer)
    by_command = results | {"lobes": results.pop("command")}
    by_command.pop("command", None)
    for door, figures in (("First typed answer", results), ("`lobes ask --schema`", by_command)):
        yield compared(f"{door}, from process start", "ms", figures, "ms", 6)
        yield compared(f"{door}, peak memory", "MiB", figures, "mib", 2)
    bare = {"help": [LOBES, "--help"], "python": [sys.executable, "-c", "print()"]}
    times = interleaved(bare, 15, lambda name: launch(bare[name]))
    yield Figure(
        "`lobes --help`, over a bare interpreter", "ms", times["help"]["ms"] - times["python"]["ms"], target=150
    )
