"""`Planner`: what becomes of a call. It runs, it is answered without running, or it waits for a person."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from .._util.jsonio import Json, clean
from ..core.log import Entry, starts_write
from ..errors import ToolError
from ..events import ToolCall
from ..tools import Context, Outcome, Tool, Toolbox
from .context import RunContext
from .hooks import around_hooks
from .journal import Journal
from .writes import has_doubts, in_doubt, writes_in

NOT_RUN = Outcome.failure("The call was not run: the turn was interrupted.")
_NOT_AGAIN = (
    "The call was not run: the same call failed earlier in this turn, and may have taken effect. "
    "Find out whether it did, or tell the user."
)


@dataclass(slots=True)
class Ready:
    """A call that may run now."""

    call: Json
    tool: Tool
    context: Context[Any]
    args: Any
    is_edited: bool = False
    has_begun: bool = False
    """It was started before, and is one that may go on or run again."""
    given: Outcome | None = None
    """The result that someone gave for an external call."""
    child: Journal | None = None
    """The journal of the child that it has begun."""
    writes: Sequence[Json] = ()
    """That child's, where they bear on a call whose outcome is unknown."""

    @property
    def read_only(self) -> bool:
        return self.tool.read_only or self.given is not None

    @property
    def resumes_child(self) -> bool:
        return self.has_begun and self.tool.delegates


Plan: TypeAlias = Ready | Outcome | Entry
"""An entry is the `waiting` that says what it waits for."""


class Planner:
    def __init__(self, run: RunContext, journal: Journal, toolbox: Toolbox) -> None:
        self._run, self._journal, self._toolbox = run, journal, toolbox
        self.any_unknown = bool(journal.earlier_writes) or has_doubts(journal.log)

    async def plan(self, call: Json, steps: dict[str, Entry]) -> Plan:
        """`steps` is the call's part of `call_history`."""
        tool = self._toolbox.get(call["name"])
        if may_have_written(steps) and not (can_go_on(steps) and tool and tool.delegates):
            return INTERRUPTED
        decision, waiting = steps.get("decision"), steps.get("waiting")
        if decision and not decision.data["approved"]:
            reason = decision.data.get("reason")
            return Outcome.failure("A person denied this call" + (f": {reason}" if reason else "."))
        if tool is None:
            return waiting if waiting and not decision else Outcome.failure(f"There is no tool named {call['name']!r}.")
        context = Context(self._run.deps, self._run.scope, self._run.session, call["id"])
        try:
            ready = Ready(call, tool, context, tool.parse(call["input"]), has_begun="started" in steps)
        except ToolError as error:
            return Outcome.failure(str(error))
        if waiting and waiting.data.get("external"):
            if waiting.data.get("edited"):
                _as_edited(ready, waiting.data["args"])
            if decision:
                content = self._journal.held[call["id"]] if decision.data.get("held") else decision.data["result"]
                ready.given = Outcome(content, bool(decision.data.get("is_error")))
            return ready if decision else waiting
        if (earlier := await self._unknown_twin(ready)) == "raised" and not waiting:
            return Outcome.failure(_NOT_AGAIN)
        if waiting:
            is_as_approved = waiting.data["digest"] == tool.digest and _as_shown(ready, waiting.data["args"])
            if not (is_as_approved or ready.resumes_child):  # A deploy cannot void an approval that has been used.
                return _waiting(ready)
            if not decision:
                return waiting
            if "args" in decision.data and not _as_edited(ready, decision.data["args"]):
                return _waiting(ready)
        elif not ready.resumes_child and (earlier or await self._needs_approval(ready)):
            return _waiting(ready)
        if not tool.external:
            return ready
        hooked = {"hooked": True} if around_hooks(self._run.hooks) else {}
        return _waiting(ready, external=True, edited=ready.is_edited, **hooked)

    async def _needs_approval(self, ready: Ready) -> bool:
        if not (tool := ready.tool).may_need_approval:
            return False
        await self._journal.append()  # The rule may take long.
        with self._run.user_code():  # It gets arguments of its own, so that it cannot change those that run.
            return await tool.needs_approval(ready.context, tool.parse(ready.call["input"]), self._run.tool_timeout)

    async def writes(self) -> list[Json]:
        """The whole team's so far, if the outcome of any is unknown."""
        return [*self._journal.earlier_writes, *await writes_in(self._journal)] if self.any_unknown else []

    async def _unknown_twin(self, ready: Ready) -> str | None:
        if not self.any_unknown or ready.tool.read_only or ready.resumes_child:
            return None
        return in_doubt(await self.writes(), lambda write: _same_call(ready, write))


INTERRUPTED = Outcome.uncertain("The call was interrupted, and its outcome is unknown.")


def may_have_written(steps: dict[str, Entry]) -> bool:
    return "started" in steps and starts_write(steps["started"])


def can_go_on(steps: dict[str, Entry]) -> bool:
    """False for a writing call that has started, unless it is a child's, which goes on from its own log."""
    return not may_have_written(steps) or "child" in steps["started"].data


def as_event(waiting: Entry) -> ToolCall:
    data = waiting.data
    source, external = tuple(data.get("source", ())), bool(data.get("external"))
    return ToolCall(data["id"], data["name"], clean(data["args"]), source=source, external=external)


def _waiting(ready: Ready, **flags: bool) -> Entry:
    tool = ready.tool
    return Entry(
        "waiting", id=ready.call["id"], name=tool.name, args=tool.shown(ready.args), digest=tool.digest, **flags
    )


def _as_edited(ready: Ready, args: Json) -> bool:
    """Whether the arguments that a person chose are valid. If so, `ready` now holds them."""
    try:
        ready.args, ready.is_edited = ready.tool.parse(args), True
    except ToolError:
        return False
    return True


def _as_shown(ready: Ready, shown: Json) -> bool:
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


def _same_call(ready: Ready, call: Json) -> bool:
    if call["name"] != ready.call["name"]:
        return False
    try:  # Validated arguments are compared too, so that a spelled-out default makes no difference.
        return bool(call["input"] == ready.call["input"] or ready.tool.parse(call["input"]) == ready.args)
    except ToolError:
        return False


def result_entry(call_id: str, outcome: Outcome, writes: Sequence[Json] = ()) -> Entry:
    flags: Json = {name: True for name in ("is_error", "unknown") if getattr(outcome, name)}
    if outcome.unknown and outcome.raised is not None:
        flags["raised"] = True
    if writes:
        flags["writes"] = list(writes)
    return Entry("result", id=call_id, content=outcome.content, **flags, **(outcome.sources or {}))
