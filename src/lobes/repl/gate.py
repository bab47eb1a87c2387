"""What happens before a tool call: a Python tool runs, and a write is checked and noted."""

import asyncio
import os
from itertools import dropwhile, takewhile
from pathlib import Path

from .._util.jsonio import Json
from ..core.log import Entry, open_calls
from ..errors import ConfigError
from ..loop.calls import Calls
from ..tools import Toolbox
from .autorun import RUNS_LATER, Snapshot
from .changes import Changes
from .launch import FINISHING, READING, SHELL, WRITING, Launch
from .process import cleanups_of
from .protocol import decision


class Gate:
    def __init__(self, launch: Launch, toolbox: Toolbox, calls: Calls) -> None:
        for definition in toolbox.definitions:
            name = definition.get("name", "")
            if toolbox.get(name) is None:
                raise ConfigError(f"Claude Code cannot use the server tool {definition['type']}")
            if name in (*READING, *WRITING, SHELL, FINISHING):
                raise ConfigError(f"Claude Code has its own tool named {name}: give yours another name=")
        self._launch = launch
        self._toolbox = toolbox
        self._calls = calls
        self._changes = Changes(launch.cwd) if launch.cwd and WRITING[0] in launch.built_in else None
        self._guarded: Path | None = None
        self._restored: set[str] = set()

    def check_offer(self, names: list[str]) -> None:
        """Of the tools that Claude Code says it has, before the model can call one."""
        given = {*self._launch.built_in, FINISHING, *(tool.wire_name for tool in self._toolbox)}
        if extra := sorted(set(names) - given):
            raise ConfigError(f"Claude Code has tools that it was not given: {', '.join(extra)}")

    async def decide(self, call_id: str, name: str, args: Json, log: list[Entry], scratch: Path) -> Json:
        """An empty answer leaves the call to Claude Code's own permission rules."""
        if self._toolbox.get(name):
            # Its neighbours go with it, so that those which only read run side by side.
            from_here = dropwhile(lambda call: call["id"] != call_id, open_calls(log))
            await self._calls.settle(list(takewhile(lambda call: self._toolbox.get(call["name"]), from_here)))
            return decision("allow")
        if name not in self._launch.built_in:
            return decision("deny", f"There is no tool named {name!r}.")
        assert self._launch.cwd
        if moved := self._launch.private.moved():
            raise ConfigError(f"{moved} was moved during the run, and so can no longer be hidden: move it back")
        named = str(args.get("file_path") or args.get("notebook_path") or args.get("path") or "")
        if self._launch.private.include(self._launch.cwd / named):
            return decision("deny", "That file is private.")
        if name in READING:
            return {}
        assert self._changes
        if name == SHELL:
            await asyncio.to_thread(self._changes.before_command, scratch)
            await self._guard(self._changes.cwd, scratch)
            return decision("allow")  # The sandbox confines it. Claude Code would want a person for a mere `&`.
        path = self._writable(self._changes.cwd, named)
        if path is None or self._launch.private.include(path):
            return decision("deny", "That is outside the folder, or a file that other programs would run.")
        await asyncio.to_thread(self._changes.before_edit, path)
        return {}

    async def changed(self) -> tuple[str, ...]:
        found = await asyncio.to_thread(self._changes.found) if self._changes else ()
        unlisted = self._restored | {os.path.relpath(it, self._launch.cwd) for it in self._launch.private.files}
        return tuple(name for name in found if name not in unlisted)

    async def _guard(self, cwd: Path, scratch: Path) -> None:
        """Before a process's first command: what the sandbox cannot do alone."""
        if self._guarded != scratch:
            snapshot, cleanups = await asyncio.to_thread(Snapshot, cwd), cleanups_of(scratch)
            cleanups.callback(lambda: self._restored.update(snapshot.restore()))
            cleanups.enter_context(self._launch.private.kept_in_place())
            self._guarded = scratch

    def _writable(self, cwd: Path, named: str) -> Path | None:
        if "\0" in named or not (path := Path(os.path.realpath(cwd / named))).is_relative_to(cwd):
            return None
        is_nested = any(part.lower() in RUNS_LATER for part in path.relative_to(cwd).parts)
        return None if is_nested or any(map(path.is_relative_to, self._launch.protected)) else path
