"""The Claude Code binary as a child process that speaks JSON lines, and never outlives its caller.

The SDK's own launcher is not used: it hands the child the whole environment, and leaves it working after a cancel.
"""

import asyncio
import contextlib
import os
import signal
import tempfile
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import AsyncIterator, Sequence
from importlib.util import find_spec
from pathlib import Path

from .._util.extras import require
from .._util.jsonio import Json, decode, encode
from ..errors import APIError, ConfigError

CLAUDE_CODE_VERSION = "2.1.358"
"""The one that the tests run on. To move on, change it with the pin in pyproject.toml, and run tests/repl."""
MAX_LINE_BYTES = 256 * 2**20
GRACE_SECONDS = 2

# It reads the child's id, and then waits. The caller's death, even by SIGKILL, ends the wait without a line.
_WATCHDOG = f"""
read group
read _ || {{ [ "$group" ] && kill -s TERM -- "-$group" && sleep {GRACE_SECONDS} && kill -s KILL -- "-$group"; }}
exec rm -rf -- "$1"
"""
_lifelines: set[int] = set()
_cleanups: dict[Path, contextlib.ExitStack] = {}


def find_binary() -> Path:
    """The bundled one alone, since its version is the one that was tested."""
    require("code", "claude_agent_sdk")
    if os.name != "posix":
        raise ConfigError("a Repl needs Linux or macOS: on Windows, use WSL")
    spec = find_spec("claude_agent_sdk")
    assert spec and spec.origin
    binary = Path(spec.origin).parent / "_bundled" / "claude"
    if not binary.is_file():
        raise ConfigError("this claude-agent-sdk has no Claude Code inside: install it from a wheel")
    # An installer can override the pin, and what `ask` and `act` promise rests on this version's flags and formats.
    stamp = binary.parents[1] / "_cli_version.py"
    if not (stamp.is_file() and f'"{CLAUDE_CODE_VERSION}"'.encode() in stamp.read_bytes()):
        raise ConfigError(
            f"a Repl is tested only on Claude Code {CLAUDE_CODE_VERSION}, and this claude-agent-sdk has another: "
            "install lobes with its `code` extra again"
        )
    return binary.resolve()


class Process:
    def __init__(self, scratch: Path, lifeline: int) -> None:
        self.scratch = scratch
        """Owner-only, and removed when the process has ended."""
        self._lifeline = lifeline
        self._child: asyncio.subprocess.Process | None = None

    async def start(self, command: Sequence[str], environment: dict[str, str], cwd: Path) -> None:
        try:
            with open(self.scratch / "stderr", "wb") as stderr:
                self._child = await asyncio.create_subprocess_exec(
                    *command,
                    stdin=PIPE,
                    stdout=PIPE,
                    stderr=stderr,
                    cwd=cwd,
                    env=environment,
                    start_new_session=True,
                    limit=MAX_LINE_BYTES,
                )
        except (OSError, ValueError) as error:
            raise ConfigError(f"cannot start Claude Code: {error}") from None
        os.write(self._lifeline, b"%d\n" % self._child.pid)

    def send(self, message: Json) -> None:
        assert self._child and self._child.stdin
        self._child.stdin.write(encode(message) + b"\n")

    async def receive(self) -> Json | None:
        """The next message, or `None` when the process has ended."""
        assert self._child and self._child.stdout
        while True:
            try:
                line = await self._child.stdout.readline()
            except ValueError:
                raise APIError(f"Claude Code sent a message over the limit of {MAX_LINE_BYTES >> 20} MiB") from None
            if not line.endswith(b"\n"):
                return None
            with contextlib.suppress(ValueError):  # A library in the binary may print a warning of its own.
                if isinstance(message := decode(line), dict):
                    return message

    def last_words(self) -> str:
        return (self.scratch / "stderr").read_text(errors="replace").strip()

    async def stop(self) -> None:
        """SIGTERM first, on which it ends its shell commands and takes down its sandbox."""
        if (child := self._child) is None:
            return
        assert child.stdin and child.stdout
        _signal_group(child.pid, signal.SIGTERM)
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(GRACE_SECONDS):
                    while await child.stdout.read(2**20):
                        pass
        finally:
            _signal_group(child.pid, signal.SIGKILL)
            child.stdin.close()
        await child.wait()


@contextlib.asynccontextmanager
async def supervised() -> AsyncIterator[Process]:
    """A process yet to be started. However the block or the caller ends, nothing of it is left."""
    scratch = Path(tempfile.mkdtemp(prefix="lobes-")).resolve()
    watched, lifeline = os.pipe()
    _lifelines.add(lifeline)
    watchdog = None
    try:
        with open(watched, "rb") as stdin:
            watchdog = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", _WATCHDOG, "lobes-watchdog", scratch),
                stdin=stdin,
                stdout=DEVNULL,
                stderr=DEVNULL,
                cwd="/",
                env={"PATH": os.defpath},
                start_new_session=True,
            )
        process, _cleanups[scratch] = Process(scratch, lifeline), contextlib.ExitStack()
        try:
            yield process
        finally:
            try:
                await process.stop()
            finally:
                await asyncio.shield(asyncio.to_thread(_cleanups.pop(scratch).close))
    finally:
        with contextlib.suppress(OSError):
            os.write(lifeline, b"\n") if watchdog else scratch.rmdir()
        _lifelines.discard(lifeline)
        os.close(lifeline)
        if watchdog:
            await watchdog.wait()


def cleanups_of(scratch: Path) -> contextlib.ExitStack:
    """What is done, on a thread, once the process with that scratch folder has ended, even by a cancel."""
    return _cleanups[scratch]


def _signal_group(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies.
        os.killpg(group, number)


def _drop_lifelines() -> None:
    """A fork that kept them open would hide its parent's death."""
    while _lifelines:
        os.close(_lifelines.pop())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_lifelines)
