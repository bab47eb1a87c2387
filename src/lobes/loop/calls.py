"""Running the calls of a reply: in order, written before they act, and a writing call at most once."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._util.jsonio import Json, clean
from .._util.threads import checkpoint
from ..core.blocks import text_of
from ..core.log import Entry, call_history, calls_in, waiting_calls
from ..errors import ApprovalRequired, ToolError
from ..events import Emit, ToolCall, ToolResult
from ..tools import Context, Outcome, Tool, Toolbox
from .context import RunContext, Signed
from .journal import Journal

MAX_SIDE_BY_SIDE = 16

_NOT_AGAIN = (
    "The call was not run: the same call failed earlier in this turn, and may have taken effect. "
    "Find out whether it did, or tell the user."
)


@dataclass(slots=True)
class _Ready:
    call: Json
    tool: Tool
    context: Context[Any]
    args: Any


class Calls:
    def __init__(self, run: RunContext, journal: Journal, toolbox: Toolbox) -> None:
        self._run, self._journal, self._toolbox = run, journal, toolbox
        self._any_unknown = any(entry.kind == "result" and entry.data.get("unknown") for entry in journal.log)

    async def settle(self, calls: Sequence[Json]) -> None:
        """Give each call its result, or raise `ApprovalRequired`. The last result is left staged."""
        neighbours: list[_Ready] = []
        history = call_history(self._journal.log)
        for index, call in enumerate(calls):
            tool = self._toolbox.get(call["name"])
            if not (tool and tool.read_only and not tool.may_need_approval) or len(neighbours) == MAX_SIDE_BY_SIDE:
                await self._run_together(neighbours)
            plan = await self._plan(call, history.get(call["id"], {}))
            while isinstance(plan, Entry):
                await self._run_together(neighbours)
                await self._seek_approval(plan, calls[index + 1 :])
                history = call_history(self._journal.log)
                plan = await self._plan(call, history[call["id"]])
            if isinstance(plan, Outcome):
                self._record(call, plan, has_run=False)
                continue
            neighbours.append(plan)
            if not plan.tool.read_only:
                await self._run_together(neighbours)
        await self._run_together(neighbours)

    async def _plan(self, call: Json, steps: dict[str, Entry]) -> _Ready | Outcome | Entry:
        """Run it, answer it without running it, or wait: the entry is its `waiting`."""
        if outcome := interrupted(steps):
            return outcome
        decision, waiting = steps.get("decision"), steps.get("waiting")
        if decision and not decision.data["approved"]:
            reason = decision.data.get("reason")
            return Outcome.failure("A person denied this call" + (f": {reason}" if reason else "."))
        if (tool := self._toolbox.get(call["name"])) is None:
            return waiting if waiting and not decision else Outcome.failure(f"There is no tool named {call['name']!r}.")
        context = Context(self._run.deps, self._run.scope, self._run.session, call["id"])
        try:
            ready = _Ready(call, tool, context, tool.parse(call["input"]))
        except ToolError as error:
            return Outcome.failure(str(error))
        earlier = self._unknown_twin(ready)
        if earlier == "raised":
            return Outcome.failure(_NOT_AGAIN)
        if waiting:
            if waiting.data["digest"] == tool.digest and _as_shown(ready, waiting.data["args"]):
                return ready if decision else waiting
        elif not (earlier or await self._needs_approval(ready)):
            return ready
        return Entry("waiting", id=call["id"], name=tool.name, args=tool.shown(ready.args), digest=tool.digest)

    async def _needs_approval(self, ready: _Ready) -> bool:
        if not (tool := ready.tool).may_need_approval:
            return False
        await self._journal.append()  # The rule may take long.
        with self._run.user_code():  # It gets arguments of its own, so that it cannot change those that run.
            return await tool.needs_approval(ready.context, tool.parse(ready.call["input"]), self._run.tool_timeout)

    def _unknown_twin(self, ready: _Ready) -> str | None:
        """If this same call last ran with an unknown outcome: "raised" since the last answer, or "interrupted"."""
        if not self._any_unknown or ready.tool.read_only:
            return None
        same: set[str] = set()
        started: set[str] = set()
        raised = cut_short = answered = False
        for entry in self._journal.log:
            if entry.kind == "user":
                raised = raised and not answered  # Only an answer can have told the user.
            elif entry.kind == "reply":
                answered = not calls_in(entry)
                same, started = {call["id"] for call in calls_in(entry) if _same_call(ready, call)}, set()
            elif entry.kind == "started":
                started.add(entry.data["id"])
            elif entry.kind == "result" and entry.data["id"] in same & started:
                raised = bool(entry.data.get("raised"))
                # A repeat that failed says nothing of the first attempt; one that succeeded settles it.
                cut_short = bool((entry.data.get("unknown") and not raised) or (cut_short and "is_error" in entry.data))
        return "raised" if raised else "interrupted" if cut_short else None

    async def _seek_approval(self, waiting: Entry, later: Sequence[Json]) -> None:
        """Record all of the reply's calls that wait, so that a person sees them together."""
        history = call_history(self._journal.log)
        plans = [waiting, *[await self._plan(call, history.get(call["id"], {})) for call in later]]
        known = [steps.get("waiting") for steps in history.values()]
        await self._journal.append(
            *(it for it in plans if isinstance(it, Entry) and all(it is not old for old in known))
        )
        with self._run.user_code():
            given = await self._run.approver(as_event(waiting)) if self._run.approver else None
        answer, by = given if isinstance(given, Signed) else (given, None)
        if answer is None:
            raise ApprovalRequired([as_event(entry) for entry in waiting_calls(self._journal.log)])
        said = {key: clean(text) for key, text in (("by", by), ("reason", answer)) if isinstance(text, str)}
        await self._journal.append(Entry("decision", id=waiting.data["id"], approved=answer is True, **said))

    async def _run_together(self, group: list[_Ready]) -> None:
        """Run these side by side, and empty the list."""
        if not group:
            return
        running, group[:] = group[:], []
        flags = {"read_only": True} if running[0].tool.read_only else {}
        await self._journal.append(*(Entry("started", id=ready.call["id"], **flags) for ready in running))
        for ready in running:
            self._announce(ready.call, self._run.emit)
        if len(running) == 1:
            self._land(*await self._outcome(running[0]))
            return await checkpoint()  # A writing tool may have been let finish after a cancellation.
        tasks = [asyncio.create_task(self._outcome(ready)) for ready in running]
        try:
            for landed in asyncio.as_completed(tasks):
                await self._journal.append()
                self._land(*await landed)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _outcome(self, ready: _Ready) -> tuple[_Ready, Outcome]:
        with self._run.user_code() as code:
            outcome = await ready.tool.run(ready.context, ready.args, self._run.tool_timeout)
        if outcome.overdue:
            code.abandon()
        return ready, outcome

    def _land(self, ready: _Ready, outcome: Outcome) -> None:
        """A budget that ran out inside the tool stops the turn. A call that only reads then runs again on `resume`."""
        out_of_money = outcome.raised if self._run.ledger.has_refused(outcome.raised) else None
        if not (out_of_money and ready.tool.read_only):
            self._record(ready.call, outcome)
        if out_of_money:
            raise out_of_money

    def _record(self, call: Json, outcome: Outcome, has_run: bool = True) -> None:
        """Stage the result. Its event follows the commit, so that nobody is shown what a crash could undo."""

        def tell() -> None:
            if not has_run:
                self._announce(call, emit)
            if emit:
                emit(ToolResult(call["id"], self._name(call), text_of(outcome.content, "\n"), outcome.is_error))

        emit = self._run.emit
        self._any_unknown |= outcome.unknown
        self._journal.stage(result_entry(call["id"], outcome), then=tell if emit else None)

    def _announce(self, call: Json, emit: Emit | None) -> None:
        if emit:
            emit(ToolCall(call["id"], self._name(call), clean(call["input"])))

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
    if outcome.unknown and outcome.raised is not None:
        flags["raised"] = True
    return Entry("result", id=call_id, content=outcome.content, **flags)


def as_event(waiting: Entry) -> ToolCall:
    return ToolCall(waiting.data["id"], waiting.data["name"], clean(waiting.data["args"]))


def _as_shown(ready: _Ready, shown: Json) -> bool:
    """Whether the call can run with the arguments that a person was shown. If so, `ready` now holds those.

    They can differ from today's where a default is computed, or where a deploy has changed one.
    """
    tool = ready.tool
    if shown in (tool.shown(ready.args), ready.call["input"]):
        return True
    try:
        args = tool.parse(shown)
    except ToolError:
        return False
    if same := tool.shown(args) == shown:
        ready.args = args
    return same


def _same_call(ready: _Ready, call: Json) -> bool:
    if call["name"] != ready.call["name"]:
        return False
    try:  # Validated arguments are compared too, so that a spelled-out default makes no difference.
        return bool(call["input"] == ready.call["input"] or ready.tool.parse(call["input"]) == ready.args)
    except ToolError:
        return False
