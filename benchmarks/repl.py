"""What `Repl.ask` adds to the Agent SDK's bare `query()`, with the same Claude Code, model, prompt and reading tools.

Both run against the simulator's scripted replies. Each figure compares medians of wall time over interleaved rounds;
"from process start" is a new Python process, imports included.
"""

import asyncio
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .contest import interleaved
from .figures import Figure

MODEL, PROMPT, ANSWER = "claude-sonnet-5-6", "What does app.py print?", "1"
TRIALS = (("one reply", 0, False, 15), ("five reads and a reply", 5, False, 11), ("from process start", 0, True, 5))


async def with_lobes(cwd):
    import lobes

    return (await lobes.Repl(MODEL, cwd=cwd).ask(PROMPT)).output


async def with_query(cwd):
    from claude_agent_sdk import ClaudeAgentOptions, query

    preset = {"type": "preset", "preset": "claude_code"}
    options = ClaudeAgentOptions(model=MODEL, cwd=cwd, tools=["Read", "Glob", "Grep"], system_prompt=preset)
    return [message async for message in query(prompt=PROMPT, options=options)][-1].result


SIDES = {"lobes": with_lobes, "SDK": with_query}


def timed(claude, cwd, reads, is_cold, rounds):
    def once(name):
        for _ in range(reads):
            claude.call("Read", file_path=f"{cwd}/app.py")
        claude.reply(ANSWER)
        began = time.perf_counter()
        if is_cold:
            answer = subprocess.check_output([sys.executable, "-m", __name__, name, cwd], text=True).strip()
        else:
            answer = asyncio.run(SIDES[name](cwd))
        assert answer == ANSWER and not claude.unused
        return {"ms": (time.perf_counter() - began) * 1000}

    interleaved(SIDES, 1, once)
    times = interleaved(SIDES, rounds, once)
    return times["lobes"]["ms"], times["SDK"]["ms"]


def measure():
    from lobes.testing import simulated

    with simulated() as claude, tempfile.TemporaryDirectory() as cwd:
        Path(cwd, "app.py").write_text("print(1)\n")
        for work, *trial in TRIALS:
            ours, bare = timed(claude, cwd, *trial)
            yield Figure(f"`Repl.ask`, {work}", "ms", ours, {"SDK": bare})
            yield Figure(f"`Repl.ask`, {work}: added to `query()`", "%", (ours / bare - 1) * 100, target=10)


if __name__ == "__main__":
    print(asyncio.run(SIDES[sys.argv[1]](sys.argv[2])))
