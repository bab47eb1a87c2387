"""Running the calls of a reply: in order, written before they act, and a writing call at most once."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from .._util.jsonio import Json, clean
from ..core.blocks import text_of
from ..core.log import Entry, call_history, calls_in, waiting_calls
from ..errors import ApprovalRequired, ToolError
from ..events import Emit, ToolCall, ToolResult
from ..tools import Context, Outcome, Tool, Toolbox
from .journal import Journal

MAX_SIDE_BY_SIDE = 16


class Signed(NamedTuple):
    """An approver's answer, with who gave it."""

    answer: bool | str
    by: str | None


ApproverAnswer: TypeAlias = bool | str | Signed | None
"""`True` approves; `False`, or a reason, denies; `None` leaves the call waiting."""
Approver: TypeAlias = Callable[[ToolCall], Awaitable[ApproverAnswer]]


@dataclass(slots=True)
class _Ready:
    call: Json
    tool: Tool
    context: Context[Any]
    args: Any


class Calls:
    def __init__(
        self, journal: Journal, toolbox: Toolbox, context: Context[Any], approver: Approver | None, emit: Emit | None
    ) -> None:
        self._journal = journal
        self._toolbox = toolbox
        self._context = context
        self._approver = approver
        self._emit = emit
        self._any_unknown = any(entry.kind == "result" and entry.data.get("unknown") for entry in journal.log)

    async def settle(self, calls: Sequence[Json]) -> None:
        """Give each call its result, or raise `ApprovalRequired`."""
        neighbours: list[_Ready] = []
        history = call_history(self._journal.log)
        for index, call in enumerate(calls):
            tool = self._toolbox.get(call["name"])
            if not (tool and tool.read_only and not tool.may_need_approval) or len(neighbours) == MAX_SIDE_BY_SIDE:
                await self._run(neighbours)
            plan = await self._plan(call, history.get(call["id"], {}))
            while isinstance(plan, Entry):
                await self._run(neighbours)
                await self._seek_approval(plan, calls[index + 1 :])
                history = call_history(self._journal.log)
                plan = await self._plan(call, history[call["id"]])
            if isinstance(plan, Outcome):
                self._announce(call)
                await self._record(call, plan)
                continue
            neighbours.append(plan)
            if not plan.tool.read_only:
                await self._run(neighbours)
        await self._run(neighbours)

    async def _plan(self, call: Json, steps: dict[str, Entry]) -> _Ready | Outcome | Entry:
        """Run it, answer it without running it, or wait: the entry is its `waiting`."""
        if outcome := interrupted(steps):
            return outcome
        decision = steps.get("decision")
        if decision and not decision.data["approved"]:
            reason = decision.data.get("reason")
            return Outcome.failure("A person denied this call" + (f": {reason}" if reason else "."))
        tool = self._toolbox.get(call["name"])
        if tool is None:
            return Outcome.failure(f"There is no tool named {call['name']!r}.")
        try:
            ready = _Ready(call, tool, replace(self._context, call_id=call["id"]), tool.parse(call["input"]))
        except ToolError as error:
            return Outcome.failure(str(error))
        if waiting := steps.get("waiting"):
            if waiting.data["digest"] == tool.digest:
                return ready if decision else waiting
        elif not await self._needs_approval(ready):
            return ready
        return Entry("waiting", id=call["id"], name=tool.name, args=call["input"], digest=tool.digest)

    async def _needs_approval(self, ready: _Ready) -> bool:
        if self._repeats_unknown(ready):
            return True
        tool = ready.tool
        # The rule gets arguments of its own, so that it cannot change those that run.
        return tool.may_need_approval and await tool.needs_approval(ready.context, tool.parse(ready.call["input"]))

    def _repeats_unknown(self, ready: _Ready) -> bool:
        """Whether the last time that this same call ran, nobody learnt how it ended."""
        if not self._any_unknown or ready.tool.read_only:
            return False
        same: set[str] = set()
        started: set[str] = set()
        unknown = False
        for entry in self._journal.log:
            if entry.kind == "reply":
                same, started = {call["id"] for call in calls_in(entry) if _same_call(ready, call)}, set()
            elif entry.kind == "started":
                started.add(entry.data["id"])
            elif entry.kind == "result" and entry.data["id"] in same & started:
                # A repeat that failed says nothing of the first attempt; one that succeeded settles it.
                unknown = bool(entry.data.get("unknown") or (unknown and entry.data.get("is_error")))
        return unknown

    async def _seek_approval(self, waiting: Entry, later: Sequence[Json]) -> None:
        """Record all of the reply's calls that wait, so that a person sees them together."""
        history = call_history(self._journal.log)
        plans = [waiting, *[await self._plan(call, history.get(call["id"], {})) for call in later]]
        known = [steps.get("waiting") for steps in history.values()]
        if fresh := [plan for plan in plans if isinstance(plan, Entry) and not any(plan is old for old in known)]:
            await self._journal.append(*fresh)
        verdict = await self._approver(as_event(waiting)) if self._approver else None
        answer, by = verdict if isinstance(verdict, Signed) else (verdict, None)
        if answer is None:
            raise ApprovalRequired([as_event(entry) for entry in waiting_calls(self._journal.log)])
        said = {key: clean(text) for key, text in (("by", by), ("reason", answer)) if isinstance(text, str)}
        await self._journal.append(Entry("decision", id=waiting.data["id"], approved=answer is True, **said))

    async def _run(self, group: list[_Ready]) -> None:
        """Run these side by side, and empty the list."""
        if not group:
            return
        running, group[:] = group[:], []
        flags = {"read_only": True} if running[0].tool.read_only else {}
        await self._journal.append(*(Entry("started", id=ready.call["id"], **flags) for ready in running))
        for ready in running:
            self._announce(ready.call)
        if len(running) == 1:
            return await self._record(*await _outcome(running[0]))
        tasks = [asyncio.create_task(_outcome(ready)) for ready in running]
        try:
            for landed in asyncio.as_completed(tasks):
                await self._record(*await landed)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _record(self, call: Json, outcome: Outcome) -> None:
        self._any_unknown |= outcome.unknown
        await self._journal.append(result_entry(call["id"], outcome))
        if self._emit:
            self._emit(ToolResult(call["id"], self._name(call), text_of(outcome.content, "\n"), outcome.is_error))

    def _announce(self, call: Json) -> None:
        if self._emit:
            self._emit(ToolCall(call["id"], self._name(call), clean(call["input"])))

    def _name(self, call: Json) -> str:
        tool = self._toolbox.get(call["name"])
        return tool.name if tool else str(call["name"])


def interrupted(steps: dict[str, Entry]) -> Outcome | None:
    """The outcome of a writing call that started and has no result."""
    if "started" in steps and not steps["started"].data.get("read_only"):
        return Outcome.uncertain("The call was interrupted, and its outcome is unknown.")
    return None


def result_entry(call_id: str, outcome: Outcome) -> Entry:
    flags = {name: True for name in ("is_error", "unknown") if getattr(outcome, name)}
    return Entry("result", id=call_id, content=outcome.content, **flags)


def as_event(waiting: Entry) -> ToolCall:
    return ToolCall(waiting.data["id"], waiting.data["name"], clean(waiting.data["args"]))


async def _outcome(ready: _Ready) -> tuple[Json, Outcome]:
    return ready.call, await ready.tool.run(ready.context, ready.args)


def _same_call(ready: _Ready, call: Json) -> bool:
    if call["name"] != ready.call["name"]:
        return False
    try:  # Validated arguments are compared too, so that a spelled-out default makes no difference.
        return bool(call["input"] == ready.call["input"] or ready.tool.parse(call["input"]) == ready.args)
    except ToolError:
        return False
