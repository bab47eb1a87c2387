"""The one reader of a turn: from the log, its status, its steps, its answer and whether that was accepted.

A turn runs from one message of the caller's up to the next. Nothing that is read here holds thinking.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias, cast

from .._util.jsonio import Json
from ..events import Citation, Event, Reset, Text, ToolCall, ToolResult
from .blocks import answer_text, as_plain_text, text_of
from .citations import citations_before_answer, citations_in, cited_content, made_files, server_result
from .cost import Charge, Cost, Usage, totals
from .log import Entry, final_reply, last, served, turns_of, waiting_calls

Status: TypeAlias = Literal["queued", "running", "interrupted", "waiting", "done", "failed", "stopped", "cancelled"]
CallStatus: TypeAlias = Literal[
    "requested", "server", "waiting", "approved", "denied", "started", "done", "error", "unknown"
]


@dataclass(slots=True)
class TextStep:
    """Text that the model wrote on its way, and that is not the answer."""

    type: Literal["text"] = field(default="text", kw_only=True)
    text: str


@dataclass(slots=True)
class CallDecision:
    approved: bool
    by: str | None
    reason: str | None
    args: dict[str, Any] | None = None
    """The arguments that ran, if the person changed the model's."""


@dataclass(slots=True)
class CallStep:
    type: Literal["tool_call"] = field(default="tool_call", kw_only=True)
    id: str
    name: str
    args: dict[str, Any]
    status: CallStatus
    decision: CallDecision | None = None
    result: str | None = None
    server: bool = False
    """Anthropic ran it."""
    child: "Turn | None" = None
    """The work of the agent that the call was handed to."""


@dataclass(slots=True)
class CompactionStep:
    """A summary took the place of the history so far."""

    type: Literal["compaction"] = "compaction"


@dataclass(slots=True)
class MadeFile:
    """A file that code execution made."""

    id: str
    name: str


Step: TypeAlias = TextStep | CallStep | CompactionStep


def final_text(log: Sequence[Entry], typed: bool) -> str:
    """All that the model wrote since the user's side last spoke or, if `typed`, the passage that ends it."""
    content, answer = _final_blocks(log, typed)
    return answer_text(content[answer.start : answer.stop])


def final_citations(log: Sequence[Entry], typed: bool) -> tuple[Citation, ...]:
    """The last turn's citations: those of its answer, with spans in `final_text`, and then any others."""
    earlier = citations_before_answer(log[max(0, last(log, "user")) :])
    return *citations_in(*_final_blocks(log, typed)), *earlier


def _final_blocks(log: Sequence[Entry], typed: bool) -> tuple[list[Json], range]:
    content: list[Json] = []
    for entry in log[last(log, "user", "note", "result") + 1 :]:
        if entry.kind == "reply":
            content += cited_content(entry)
    if not typed or len(content) == 1:
        return content, range(len(content))
    end = max((at + 1 for at, block in enumerate(content) if block["type"] == "text"), default=0)
    return content, range(max((at for at, it in enumerate(content[:end]) if it["type"] != "text"), default=0), end)


def ending(log: Sequence[Entry]) -> Entry | None:
    """The `status` entry that says how the last turn ended, unless it has gone on since."""
    index = last(log, "status", "user", "reply")
    return log[index] if index >= 0 and log[index].kind == "status" else None


@dataclass(repr=False, eq=False)
class Turn:
    entries: Sequence[Entry]
    """The caller's message, and all that followed it."""
    number: int = 1
    charges: Sequence[Charge] = ()
    names: Mapping[str, str] = field(default_factory=dict)
    """Tools' own names, by the names that they have on the wire."""
    now: tuple[Status, str | None] | None = None
    """For a session's last turn, the session's status and error, which know more than the log does."""
    children: Mapping[str, "Turn"] = field(default_factory=dict)
    """By the names in the `started` entries."""

    @property
    def at(self) -> str | None:
        return self.entries[0].data.get("at")

    @property
    def prompt(self) -> str:
        return text_of(self.entries[0].content, "\n\n")

    @property
    def attachments(self) -> list[str]:
        return [block.get("title") or block["type"] for block in self.entries[0].content if block["type"] != "text"]

    @cached_property
    def status(self) -> Status:
        if self.now:
            return self.now[0]
        if ended := ending(self.entries):
            return cast(Status, ended.data["status"])
        return "done" if final_reply(self.entries) else "waiting" if waiting_calls(self.entries) else "interrupted"

    @property
    def error(self) -> str | None:
        """Why it failed."""
        ended = ending(self.entries)
        return self.now[1] if self.now else ended.data.get("error") if ended else None

    @cached_property
    def answer(self) -> str | None:
        """The text of the answer, once that has been accepted."""
        return final_text(self.entries, self._is_typed) if self.status == "done" and final_reply(self.entries) else None

    @property
    def citations(self) -> tuple[Citation, ...]:
        return () if self.answer is None else final_citations(self.entries, self._is_typed)

    @property
    def files(self) -> list[MadeFile]:
        return [MadeFile(id, name) for id, name in made_files(self.entries).items()]

    @property
    def output(self) -> Any:
        """A typed answer as JSON data, and any other as its text."""
        return self._stored_output[0] if self._stored_output and self.answer is not None else self.answer

    @property
    def reply_id(self) -> str | None:
        reply = final_reply(self.entries)
        return reply.data["message"].get("id") if reply else None

    @property
    def usage(self) -> Usage:
        return totals(self.charges)[0]

    @property
    def cost(self) -> Cost:
        return totals(self.charges)[1]

    @property
    def steps(self) -> list[Step]:
        """What led to the answer."""
        answer_from = len(self.entries) if self.answer is None else last(self.entries, "user", "note", "result")
        return [step for index, step in self._steps if index < answer_from or not isinstance(step, TextStep)]

    def events(self) -> Iterator[tuple[tuple[int, str], Event]]:
        """The events that the turn stands for, each with a key that it keeps as the turn grows."""
        entries, previous = self.entries, None
        for at, (index, step) in enumerate(self._steps):
            if isinstance(step, TextStep):
                paused = previous is not None and all(it.kind == "reply" for it in entries[previous:index])
                yield (at, "text"), Text("\n\n" + step.text if paused else step.text)
                previous = index
                if self._was_asked_again(index):
                    yield (at, "reset"), Reset("the answer was not valid")
            elif isinstance(step, CallStep) and (step.status == "started" or step.result is not None or step.child):
                yield (at, "call"), ToolCall(step.id, step.name, step.args, server=step.server)
                for key, event in step.child.events() if step.child else ():
                    yield (at, repr(key)), replace(event, source=(step.name, *event.source))
                if step.result is not None:
                    failed = step.status not in ("done", "server")
                    yield (at, "result"), ToolResult(step.id, step.name, step.result, failed)
        for at, citation in enumerate(self.citations):
            yield (at, "citation"), citation

    def to_json(self) -> Json:
        usage, cost = totals(self.charges)
        plain = ("number", "at", "prompt", "attachments", "status", "error", "answer", "output")
        steps = [_step_json(step) for step in self.steps]
        return {name: getattr(self, name) for name in plain} | {
            "steps": steps,
            "citations": [citation.to_json() for citation in self.citations],
            "files": [asdict(file) for file in self.files],
            "usage": usage.to_json(),
            "cost": cost.to_json(),
        }

    @property
    def _is_typed(self) -> bool:
        reply = final_reply(self.entries)
        return self._stored_output is not None or bool(reply and reply.data.get("native"))

    @cached_property
    def _stored_output(self) -> tuple[Any] | None:
        ended = ending(self.entries)
        return (ended.data["output"],) if ended and "output" in ended.data else None

    def _was_asked_again(self, index: int) -> bool:
        after = next((it for it in self.entries[index + 1 : index + 9] if it.kind in ("note", "reply", "result")), None)
        is_final = final_reply(self.entries[index : index + 1]) is not None
        return is_final and after is not None and after.kind == "note" and "mark" not in after.data

    @cached_property
    def _steps(self) -> list[tuple[int, Step]]:
        """Each with the index of the entry that began it. The answer's text is among them."""
        steps: list[tuple[int, Step]] = []
        calls: dict[str, CallStep] = {}
        for index, entry in enumerate(self.entries):
            if entry.kind == "reply":
                if text := answer_text(entry.content).strip():
                    steps.append((index, TextStep(text)))
                for block in served(entry.content):
                    if block["type"] in ("tool_use", "server_tool_use", "mcp_tool_use"):
                        id, name = block.get("id", ""), str(block.get("name"))
                        status: CallStatus = "requested" if block["type"] == "tool_use" else "server"
                        calls[id] = CallStep(id, self.names.get(name, name), block.get("input", {}), status)
                        calls[id].server = status == "server"
                        steps.append((index, calls[id]))
                    elif call := calls.get(block.get("tool_use_id") or ""):
                        call.result, failed = server_result(block)
                        call.status = "error" if failed else "server"
            elif entry.kind == "compaction":
                steps.append((index, CompactionStep()))
            elif call := calls.get(entry.data.get("id", "")):
                _advance(call, entry)
                call.child = self.children.get(entry.data.get("child", ""), call.child)
            elif entry.kind == "waiting" and (call := calls.get(entry.data.get("call", ""))):
                call.status = "waiting"
        return steps


def read_turns(
    log: Sequence[Entry],
    charges: Mapping[int, Sequence[Charge]] | None = None,
    names: Mapping[str, str] | None = None,
    now: tuple[Status, str | None] | None = None,
    children: Mapping[str, Turn] | None = None,
) -> list[Turn]:
    """All the turns of a log. `charges` are by turn number, and `now` is for the last turn."""
    spans = turns_of(log)
    return [
        Turn(
            log[span],
            number,
            (charges or {}).get(number, ()),
            names or {},
            now if number == len(spans) else None,
            children or {},
        )
        for number, span in enumerate(spans, 1)
    ]


def _step_json(step: Step) -> Json:
    if not isinstance(step, CallStep):
        return asdict(step)
    return asdict(replace(step, child=None)) | {"child": step.child and step.child.to_json()}


def _advance(call: CallStep, entry: Entry) -> None:
    data = entry.data
    match entry.kind:
        case "waiting" if data.get("external") and call.status == "approved":
            call.status = "waiting"  # For its result. The approval stands, beside the model's own arguments.
        case "decision" if call.decision:
            call.status = "approved" if data["approved"] else "denied"
            if not data["approved"]:
                call.decision = CallDecision(False, data.get("by"), data.get("reason"), call.decision.args)
        case "waiting":
            call.status, call.name, call.args, call.decision = "waiting", data["name"], data["args"], None
        case "decision":
            call.status = "approved" if data["approved"] else "denied"
            call.decision = CallDecision(data["approved"], data.get("by"), data.get("reason"), data.get("args"))
        case "started":
            call.status = "started"
        case "result":
            if call.status != "denied":
                call.status = "unknown" if data.get("unknown") else "error" if data.get("is_error") else "done"
            call.result = as_plain_text(entry.content)
