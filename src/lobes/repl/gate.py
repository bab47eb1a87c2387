"""What happens before a tool call: a Python tool runs, and a write is checked, approved and noted."""

import asyncio
import copy
import os
from itertools import dropwhile, takewhile
from pathlib import Path

from .._util.jsonio import Json, clean
from ..core.log import Entry, open_calls
from ..errors import ConfigError
from ..events import ToolCall
from ..loop.calls import Calls
from ..tools import Toolbox
from .autorun import RUNS_LATER, Snapshot
from .changes import Changes
from .diffs import diff_of
from .launch import FINISHING, READING, SHELL, WRITING, Launch
from .process import cleanups_of
from .protocol import decision
from .repeats import Repeats, denial


class Gate:
    def __init__(self, launch: Launch, toolbox: Toolbox, calls: Calls, repeats: Repeats) -> None:
        for definition in toolbox.server_tools:
            raise ConfigError(f"Claude Code cannot use the server tool {definition['type']}")
        for tool in toolbox:
            if "input_schema" not in tool.definition:
                raise ConfigError(f"Claude Code cannot use a tool of the type {tool.definition['type']}")
            if tool.wire_name in (*READING, *WRITING, SHELL, FINISHING):
                raise ConfigError(f"Claude Code has its own tool named {tool.name}: give yours another name=")
        self._launch = launch
        self._toolbox = toolbox
        self._calls = calls
        self._repeats = repeats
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
        if name not in READING and not self._launch.approver and not self._refusal(name, args):
            # As the model made it, and the log has it: Claude Code may have rewritten the arguments.
            call = next((it for it in open_calls(log) if it["id"] == call_id), None)
            if refusal := await self._repeats.refusal(call or {"id": call_id, "name": name, "input": args}):
                return decision("deny", refusal)
        # The folder may change while a person decides. So all is checked again, and a new diff is asked about anew.
        approved = None
        while not (refusal := self._refusal(name, args)):
            if name in READING:
                return {}
            if (question := await self._question(call_id, name, args)) == approved:
                allowed = await self._allow(name, args, scratch)
                self._repeats.note_start(call_id)
                return allowed
            assert self._launch.approver and question
            approved = copy.deepcopy(question)
            if refusal := denial(await self._launch.approver(question)):
                break
        return decision("deny", refusal)

    def _refusal(self, name: str, args: Json) -> str | None:
        cwd, private = self._launch.cwd, self._launch.private
        assert cwd
        if moved := private.moved():
            raise ConfigError(f"{moved} was moved during the run, and so can no longer be hidden: move it back")
        if private.include(cwd / _named(args)):
            return "That file is private."
        if name in WRITING and ((path := self._writable(cwd, _named(args))) is None or private.include(path)):
            return "That is outside the folder, or a file that other programs would run."
        return None

    async def _question(self, call_id: str, name: str, args: Json) -> ToolCall | None:
        """The call as the approver sees it, if there is one."""
        assert self._changes
        if not self._launch.approver:
            return None
        if name == SHELL:
            return ToolCall(call_id, name, clean(args))
        cwd = self._changes.cwd
        diff = await asyncio.to_thread(diff_of, cwd, Path(os.path.realpath(cwd / _named(args))), name, args)
        return ToolCall(call_id, name, clean(args | {"diff": diff}))

    async def _allow(self, name: str, args: Json, scratch: Path) -> Json:
        assert self._changes
        if name == SHELL:
            await asyncio.to_thread(self._changes.before_command, scratch)
            await self._guard(self._changes.cwd, scratch)
            return decision("allow")  # The sandbox confines it. Claude Code would want a person for a mere `&`.
        await asyncio.to_thread(self._changes.before_edit, Path(os.path.realpath(self._changes.cwd / _named(args))))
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


def _named(args: Json) -> str:
    return str(args.get("file_path") or args.get("notebook_path") or args.get("path") or "")
