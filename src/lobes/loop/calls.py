"""Running the calls of a reply: in order, written before they act, and a writing call at most once."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import replace

from .._util.jsonio import Json, clean, decode, encode
from .._util.threads import checkpoint
from ..core.blocks import as_plain_text
from ..core.log import Entry, call_history, waiting_calls
from ..errors import ApprovalRequired, ConfigError, ToolError
from ..events import Emit, Progress, ToolCall, ToolResult
from ..tools import Outcome, Toolbox
from ..tools.results import with_remark
from ..wire.tracing import add_content, mark_failed, tool_span
from .children import ChildTool, ChildWaits, child_name, has_written, held_for, marks_of_use, passed_down, passed_up
from .context import RunContext, Signed
from .hooks import around_call, around_hooks
from .journal import Journal
from .plans import Planner, Ready, as_event, result_entry
from .writes import has_doubts, of_child

MAX_SIDE_BY_SIDE = 16


class Calls:
    def __init__(self, run: RunContext, journal: Journal, toolbox: Toolbox) -> None:
        self._run, self._journal, self._toolbox = run, journal, toolbox
        self._planner = Planner(run, journal, toolbox)
        self._hooks = around_hooks(run.hooks)

    async def settle(self, calls: Sequence[Json]) -> None:
        """Give each call its result, or raise `ApprovalRequired`. The last result is left staged."""
        neighbours: list[Ready] = []
        history = call_history(self._journal.log)
        for index, call in enumerate(calls):
            tool = self._toolbox.get(call["name"])
            if not (tool and tool.read_only and not tool.may_need_approval) or len(neighbours) == MAX_SIDE_BY_SIDE:
                await self._run_together(neighbours)
            plan = await self._planner.plan(call, history.get(call["id"], {}))
            while isinstance(plan, Entry):
                await self._run_together(neighbours)
                await self._wait(plan, calls[index + 1 :])
                history = call_history(self._journal.log)
                plan = await self._planner.plan(call, history[call["id"]])
            if isinstance(plan, Outcome):
                self._record(call, plan, has_run=False)
                continue
            neighbours.append(plan)
            if not plan.tool.read_only:
                await self._run_together(neighbours)
        await self._run_together(neighbours)

    async def ask(self, waiting: Entry) -> Entry:
        """The decision on a call that is run elsewhere. With nobody at hand to give it, raises `ApprovalRequired`."""
        await self._wait(waiting, ())
        return call_history(self._journal.log)[waiting.data["id"]]["decision"]

    def close(self, call: Json, outcome: Outcome) -> None:
        """Stage the result of a call that is run elsewhere."""
        self._record(call, outcome)

    async def writes(self) -> list[Json]:
        return await self._planner.writes()

    async def _wait(self, waiting: Entry, later: Sequence[Json]) -> None:
        """Record all of the reply's calls that wait, so that a person sees them together, and ask any approver."""
        history = call_history(self._journal.log)
        plans = [waiting, *[await self._planner.plan(call, history.get(call["id"], {})) for call in later]]
        known = [steps.get("waiting") for steps in history.values()]
        await self._journal.append(
            *(it for it in plans if isinstance(it, Entry) and all(it is not old for old in known))
        )
        given = None
        if self._run.approver and not waiting.data.get("external"):
            with self._run.user_code():
                given = await self._run.approver(as_event(waiting))
        answer, by = given if isinstance(given, Signed) else (given, None)
        if answer is None:
            raise self._parked()
        said = {key: clean(text) for key, text in (("by", by), ("reason", answer)) if isinstance(text, str)}
        if isinstance(answer, dict):
            said["args"] = edited(self._toolbox, waiting, answer)
        approved = answer is True or isinstance(answer, dict)
        await self._journal.append(Entry("decision", id=waiting.data["id"], approved=approved, **said))

    def _parked(self) -> ApprovalRequired:
        return ApprovalRequired([as_event(entry) for entry in waiting_calls(self._journal.log)])

    async def _run_together(self, group: list[Ready]) -> None:
        """Run these side by side, and empty the list."""
        if not group:
            return
        running, group[:] = group[:], []
        await self._journal.append(*map(_started, running))
        for ready in running:
            self._announce(ready.call, self._run.emit, ready)
        if len(running) == 1:
            waits = [self._land(*await self._outcome(running[0]))]
            await checkpoint()  # A writing tool may have been let finish after a cancellation.
        else:
            waits, tasks = [], [asyncio.create_task(self._outcome(ready)) for ready in running]
            try:
                for landed in asyncio.as_completed(tasks):
                    await self._journal.append()
                    waits.append(self._land(*await landed))
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
        if any(waits):
            raise self._parked()

    async def _outcome(self, ready: Ready) -> tuple[Ready, Outcome | ChildWaits]:
        tool, call_id = ready.tool, ready.call["id"]
        if emit := self._run.emit:
            loop = asyncio.get_running_loop()

            def report(text: str) -> None:
                with contextlib.suppress(RuntimeError):  # A tool that was abandoned may outlive the loop.
                    loop.call_soon_threadsafe(emit, Progress(call_id, tool.name, text))

            ready.context = replace(ready.context, _report=report)
        with tool_span(tool.name, call_id) as span, self._run.user_code(is_tool=True) as code:
            try:
                if self._hooks:
                    shown = ToolCall(call_id, tool.name, tool.shown(ready.args), source=self._run.source)
                    outcome = await around_call(
                        self._hooks, ready.context, shown, lambda: self._call(ready), ready.read_only
                    )
                else:
                    outcome = await self._call(ready)
            except ChildWaits as waits:
                return ready, waits
            if ready.resumes_child and not ready.child:  # A hook has answered in its place, and so cut it off.
                ready.child = await self._journal.child(child_name(call_id), is_new=False)
                if has_written(ready.child.log):
                    outcome = Outcome.uncertain(as_plain_text(outcome.content))
            if span:
                add_content(span, "gen_ai.tool.call.arguments", tool.shown(ready.args))
                add_content(span, "gen_ai.tool.call.result", as_plain_text(outcome.content))
                if outcome.is_error:
                    mark_failed(span, type(outcome.raised).__name__ if outcome.raised else "ToolError")
        if outcome.overdue:
            code.abandon()
        if (child := ready.child) and (outcome.unknown or child.earlier_writes or has_doubts(child.log)):
            ready.writes = await of_child(child, result_entry(call_id, outcome).data)
        return ready, outcome

    async def _call(self, ready: Ready) -> Outcome:
        if not isinstance(tool := ready.tool, ChildTool):
            return ready.given or await tool.run(ready.context, ready.args, self._run.tool_timeout)
        call_id = ready.call["id"]
        journal = await self._journal.child(child_name(call_id), is_new=not ready.has_begun)
        journal.id_suffix = f"_in_{child_name(call_id)}"
        journal.earlier_writes = () if tool.read_only else await self._planner.writes()
        journal.held = held_for(self._journal, call_id)
        ready.has_begun, ready.child = True, journal
        return await tool.delegate(self._run, journal, ready.args["prompt"], passed_down(self._journal.log, call_id))

    def _land(self, ready: Ready, outcome: Outcome | ChildWaits) -> bool:
        """Record how the call ended, and say whether it is a child's that waits.

        A budget that ran out inside the tool stops the turn. A call that only reads then runs again on `resume`.
        """
        if isinstance(outcome, ChildWaits):
            self._journal.stage(*passed_up(self._journal.log, ready.call["id"], ready.tool.name, outcome.entries))
            if ready.child:
                self._journal.stage(*marks_of_use(self._journal, ready.call["id"], ready.child))
            return True
        for notice in outcome.notices:
            self._run.notice(notice)
        if ready.is_edited:
            args = encode(ready.tool.shown(ready.args)).decode()
            told = f"A person changed the arguments, and the call ran with {args}."
            outcome = replace(outcome, content=with_remark(outcome.content, told))
        out_of_money = outcome.raised if self._run.ledger.has_refused(outcome.raised) else None
        if not (out_of_money and ready.tool.read_only):
            self._record(ready.call, outcome, writes=ready.writes)
        if out_of_money:
            raise out_of_money
        return False

    def _record(self, call: Json, outcome: Outcome, has_run: bool = True, writes: Sequence[Json] = ()) -> None:
        """Stage the result. Its event follows the commit, so that nobody is shown what a crash could undo."""

        def tell() -> None:
            if not has_run:
                self._announce(call, emit)
            if emit:
                emit(ToolResult(call["id"], self._name(call), as_plain_text(outcome.content), outcome.is_error))

        emit = self._run.emit
        self._planner.any_unknown |= outcome.unknown or bool(writes)
        self._journal.stage(result_entry(call["id"], outcome, writes), then=tell if emit else None)

    def _announce(self, call: Json, emit: Emit | None, ready: Ready | None = None) -> None:
        if emit:
            args = ready.tool.shown(ready.args) if ready and ready.is_edited else clean(call["input"])
            emit(ToolCall(call["id"], self._name(call), args))

    def _name(self, call: Json) -> str:
        tool = self._toolbox.get(call["name"])
        return tool.name if tool else str(call["name"])


def edited(toolbox: Toolbox, waiting: Entry, changes: Json) -> Json:
    """A waiting call's arguments with a person's changes. They are validated now if its tool is at hand."""
    try:
        args: Json = decode(encode(waiting.data["args"] | changes))
    except ValueError as error:
        raise ConfigError(f"the changed arguments of {waiting.data['name']} must be JSON data: {error}") from None
    tool = None
    for name in (*waiting.data.get("source", ()), waiting.data["name"]):
        tool = next((it for it in toolbox if it.name == name), None)
        toolbox = tool.toolbox if isinstance(tool, ChildTool) else Toolbox()
    try:
        if tool:
            tool.parse(args)
    except ToolError as error:
        problems = "; ".join(str(error).splitlines()[1:]) or error
        raise ConfigError(f"the changed arguments of {waiting.data['name']} are not valid: {problems}") from None
    return args


def _started(ready: Ready) -> Entry:
    flags: Json = {"read_only": True} if ready.read_only else {}
    if ready.tool.delegates:
        flags["child"] = child_name(ready.call["id"])
    return Entry("started", id=ready.call["id"], **flags)
