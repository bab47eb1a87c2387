"""`ChildTool`: an Agent, an Atom or a Repl as another agent's tool, with a log of its own to resume from."""

import hashlib
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from .._util.jsonio import Json
from ..core.log import Entry, call_history, held_calls, starts_write, waiting_calls
from ..core.result import Result
from ..core.turns import Turn
from ..errors import (
    ApprovalRequired,
    ConfigError,
    InvalidOutputError,
    LimitError,
    LobesError,
    RefusedError,
    ToolError,
    TruncatedError,
)
from ..tools import Context, Outcome, Tool, Toolbox
from ..tools.base import Approval
from ..tools.results import content_of
from .context import RunContext
from .hooks import on_message
from .journal import Journal
from .recovery import is_refusal
from .sources import to_pass_up

MAX_DEPTH = 8
UNIQUE_ID_CHARS = 20
"""A call's id of this length is taken to be random, and a shorter one to be a counter."""

Work: TypeAlias = Callable[[RunContext, str, Journal, str], Awaitable[Result[Any]]]
"""Given the parent's context, the tool's name, the child's journal and the prompt, it runs the child's turn."""

_ARGUMENTS = {
    "type": "object",
    "properties": {"prompt": {"type": "string", "description": "The whole task. It sees nothing else that was said."}},
    "required": ["prompt"],
    "additionalProperties": False,
}


class ChildWaits(ApprovalRequired):
    """`entries` are the child's `waiting` entries."""

    def __init__(self, error: ApprovalRequired, entries: list[Entry]) -> None:
        super().__init__(error.calls)
        self.entries = entries


class ChildTool(Tool):
    delegates = True

    def __init__(
        self,
        name: str,
        description: str,
        work: Work,
        *,
        owner: object,
        toolbox: Toolbox | None = None,
        approval: Approval = False,
        read_only: bool = False,
        waits: bool = False,
    ) -> None:
        """`owner` is the Agent, Atom or Repl. `waits`: one of its calls may have to wait for a person."""
        if not all(isinstance(text, str) and text.strip() for text in (name, description)):
            raise ConfigError("as_tool needs a name and a description, which tell the model what to hand over")
        super().__init__(name, description, _ARGUMENTS, approval=approval, read_only=read_only)
        self.owner, self.toolbox, self.waits, self._work = owner, toolbox or Toolbox(), waits, work
        self.depth: int = 1 + max((it.depth for it in self.toolbox if isinstance(it, ChildTool)), default=0)
        if self.depth > MAX_DEPTH:
            raise ConfigError(f"agents can be nested at most {MAX_DEPTH} deep")

    def parse(self, args: Json) -> Json:
        if args.keys() != {"prompt"} or not isinstance(args["prompt"], str) or not args["prompt"].strip():
            raise ToolError("The call did not run: it takes one argument, prompt, which is text that is not blank.")
        return dict(args)

    async def _invoke(self, ctx: Context[Any], args: Any) -> Outcome:
        raise ConfigError(f"tool {self.name} can be run only by an agent")

    async def delegate(self, parent: RunContext, journal: Journal, prompt: str, decided: Sequence[Entry]) -> Outcome:
        """The child's answer, or its failure. What is no fault of the child's is raised, and stops the parent too."""
        if journal.status == "done":
            output = Turn(journal.log).output
        else:
            try:
                async with journal.recording_failure():
                    if fresh := _for_child(decided, journal.log):
                        journal.stage(*fresh)
                    if not journal.log:
                        context = Context(parent.deps, parent.scope, parent.session, "")
                        prompt = await on_message(parent.hooks, context, prompt)
                    result = await self._work(parent, self.name, journal, prompt)
            except ApprovalRequired as wait:
                raise ChildWaits(wait, waiting_calls(journal.log)) from None
            except LobesError as error:
                return self._failure(parent, journal, error)
            output = result.output
            for notice in result.notices:
                parent.notice(f"{self.name}: {notice}")
        return Outcome(content_of(output), value=output, sources=to_pass_up(journal.log))

    def _failure(self, parent: RunContext, journal: Journal, error: LobesError) -> Outcome:
        is_own = isinstance(error, RefusedError | TruncatedError | InvalidOutputError | LimitError | ToolError)
        if parent.ledger.has_refused(error) or not (is_own or is_refusal(error)):
            raise error
        why = f"{self.name} gave no answer: {error}."
        is_unknown = bool(error.changed) or has_written(journal.log)
        return replace(Outcome.uncertain(why), raised=error) if is_unknown else Outcome.failure(why)


def has_written(log: Sequence[Entry]) -> bool:
    return any(map(starts_write, log))


def may_wait(tool: Tool, has_approver: bool) -> bool:
    """Whether a call of this tool can leave the session waiting, in the ordinary course of things."""
    if isinstance(tool, ChildTool) and any(may_wait(it, has_approver or not tool.waits) for it in tool.toolbox):
        return True
    asks = tool.may_need_approval or (isinstance(tool, ChildTool) and tool.waits)
    return tool.external or (asks and not has_approver)


def child_name(call_id: str) -> str:
    return hashlib.sha256(call_id.encode()).hexdigest()[:16]


def passed_up(log: Sequence[Entry], call_id: str, tool: str, waits: Iterable[Entry]) -> list[Entry]:
    """The entries that show in a parent's log what its child now waits for, and no longer does."""
    history = call_history(log)
    shown = {it["waiting"].data["inner"]: it for it in history.values() if _belongs(it, call_id)}
    entries = []
    for wait in waits:
        inner, steps = wait.data["id"], shown.pop(wait.data["id"], None)
        if steps and steps.keys() == {"waiting"} and _is_same(steps["waiting"], wait):
            continue
        is_unique = len(inner) >= UNIQUE_ID_CHARS and inner not in history
        id = steps["waiting"].data["id"] if steps else inner if is_unique else f"{child_name(call_id)[:8]}.{inner}"
        place = {"id": id, "call": call_id, "inner": inner, "source": [tool, *wait.data.get("source", ())]}
        entries.append(Entry("waiting", **wait.data | place))
    return entries + [Entry("started", id=it["waiting"].data["id"]) for it in shown.values() if len(it) == 1]


def passed_down(log: Sequence[Entry], call_id: str) -> list[Entry]:
    """The decisions on a child's calls, each with the `waiting` entry that it answers, under the child's own id."""
    return [
        Entry("decision", **it["decision"].data | {"id": it["waiting"].data["inner"], "on": it["waiting"]})
        for it in call_history(log).values()
        if _belongs(it, call_id) and "decision" in it
    ]


def held_for(parent: Journal, call_id: str) -> dict[str, list[Json]]:
    """The held results of a child's calls, under the child's own ids. Only the root stores them."""
    return {inner: parent.held[id] for inner, id in _held_ids(parent, call_id).items()}


def marks_of_use(parent: Journal, call_id: str, child: Journal) -> list[Entry]:
    """The entries that let a parent forget the held results which its waiting child has used."""
    unused = held_calls(child.log)
    return [
        Entry("started", id=id, read_only=True)
        for inner, id in _held_ids(parent, call_id).items()
        if inner not in unused
    ]


def _held_ids(parent: Journal, call_id: str) -> dict[str, str]:
    """The parent's ids, by the child's."""
    if not parent.held:
        return {}
    history = call_history(parent.log)
    return {history[id]["waiting"].data["inner"]: id for id in held_calls(parent.log) if _belongs(history[id], call_id)}


def _for_child(decided: Sequence[Entry], log: Sequence[Entry]) -> list[Entry]:
    """Those that answer a call which still waits as it was shown."""
    waits = {entry.data["id"]: entry for entry in waiting_calls(log)} if decided else {}
    return [
        Entry("decision", **{name: value for name, value in it.data.items() if name != "on"})
        for it in decided
        if it.data["id"] in waits and _is_same(it.data["on"], waits[it.data["id"]])
    ]


def _belongs(steps: dict[str, Entry], call_id: str) -> bool:
    return "waiting" in steps and steps["waiting"].data.get("call") == call_id


def _is_same(one: Entry, other: Entry) -> bool:
    return all(one.data.get(name) == other.data.get(name) for name in ("name", "args", "digest", "external"))
