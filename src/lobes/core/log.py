"""The log: the entries of a conversation. It only grows, and requests are derived from it.

kind        data                            meaning
setup       system, tools, [appended]       The exact prompt and tools from here on. With `appended` (content blocks),
                                            a model that can is told of the change and keeps the earlier prefix.
user        content                         A message from the caller. It begins a turn.
note        content, [mark]                 Text in the user's role that lobes wrote, such as a re-ask. A `mark` tells
                                            the model that the turn was left unfinished on purpose.
reply       message, [prefix], [native]     A reply as it came. `prefix` fingerprints what its thinking is bound to;
                                            `native` says that the API enforced the schema. lobes may add to the message
                                            `file_names`, `first_pass_tokens` and `earlier_container`.
call        id, name, input                 A tool call that lobes wrote, to hand over text without authority.
waiting     id, name, args, digest          The call needs approval. `args` are validated, with defaults; `digest`
                                            fingerprints the tool's definition. `external`: it needs its result. For a
            [external], [call, inner,       child's call, `call` is the call that began the child, `inner` the id that
            source], [hooked]               the child knows, and `source` the tools that lead to it. `hooked`: its
                                            result will go through hooks.
decision    id, approved, [by], [reason]    A person's answer to the latest `waiting` of that call, with the `args` that
            [args], [result, is_error],     they changed or the `result` that they gave. If it is `held`, the result is
            [held]                          empty here, and is kept beside the log until hooks have seen it.
started     id, [read_only], [child]        The call is about to run. `child` names the log of the child that it begins.
result      id, content, [is_error],        Its outcome. `unknown`: it may or may not have taken effect. `raised`: that
            [unknown], [raised], [writes]   is because the tool raised an exception. `writes`: the writing calls of the
            [citations], [files]            child that it began, kept only where some outcome is unknown. `citations`
                                            and `files` are that child's too.
status      status, [error], [output]       How a stored turn ended: "done", "failed", "stopped", "interrupted" or
                                            "cancelled". `output` is a typed answer as JSON. A later reply voids it.
compaction  keep, summary | block           Stands in for the entries before index `keep`.
rejected                                    The last `user` entry was refused unanswered. A new one takes its place.
withheld    entry, block, mark              The API refused this block of the result, or this lost file of the message,
                                            at index `entry`. `mark` is sent in its place.
mode        name                            How this conversation is sent from here on: "drop_block" (the API drops
                                            mismatched thinking), "no_thinking" (thinking so far is left out),
                                            "plain" (no beta and no system message: the endpoint refused one),
                                            "no_strict" (tools are not strict) or "new_container" (the old one is gone,
                                            or is another session's).

An entry may hold further keys, which requests ignore.
"""

from collections.abc import Sequence
from itertools import pairwise
from operator import itemgetter
from typing import Any, Self

from .._util.jsonio import MAX_NESTING, Json, decode, encode, is_deeper
from .._util.outline import COUNT, Fields, Outline, check, misfit, tagged

type_of = itemgetter("type")
"""Of a content block."""

_TEXT = {"type", "text"}
_SOURCED = {"source": {"type?": str, "data?": str}}
BLOCK = tagged(
    "type",
    {
        "text": {"text": str},
        "tool_use": {"id": str, "name": str, "input": dict},
        "image": _SOURCED,
        "document": _SOURCED,
    },
    {"id??": str, "tool_use_id??": str},
)
_COUNTS = {
    "input_tokens??": COUNT,
    "output_tokens??": COUNT,
    "cache_read_input_tokens??": COUNT,
    "cache_creation_input_tokens??": COUNT,
    "cache_creation??": {"ephemeral_5m_input_tokens??": COUNT, "ephemeral_1h_input_tokens??": COUNT},
    "model??": str,
}
_INCIDENTAL: dict[str, Outline] = {
    "id": str,
    "model": str,
    "usage": Fields(
        _COUNTS | {"iterations??": [Fields(_COUNTS)], "server_tool_use??": {"web_search_requests??": COUNT}}
    ),
    "input_transformations": [dict],
}
_CITATION = {"quote": str, "title??": str, "url??": str, "pages": [COUNT]}
_ENTRIES: dict[str, dict[str, Any]] = {
    "setup": {"system": str, "tools": [{"name?": str}], "appended??": [BLOCK], "deleted?": [COUNT]},
    "user": {"content": [BLOCK], "briefs?": str},
    "note": {"content": [BLOCK]},
    "reply": {"message": {"content": [BLOCK]} | {f"{name}??": outline for name, outline in _INCIDENTAL.items()}},
    "call": {"id": str, "name": str, "input": dict},
    "waiting": {"id": str, "name": str, "args": dict, "digest": str, "call?": str, "source?": [str]},
    "decision": {"id": str, "approved": bool, "args?": dict, "result?": [BLOCK]},
    "started": {"id": str, "child?": str},
    "result": {
        "id": str,
        "content": [BLOCK],
        "writes?": [{"name": str, "input": dict}],
        "citations?": [_CITATION],
        "files?": [{"id": str, "name": str}],
    },
    "compaction": {"keep": COUNT},
    "rejected": {},
    "status": {"status": str, "error??": str},
    "withheld": {"entry": COUNT, "block": COUNT, "mark": str},
    "mode": {"name": str},
}
_ENTRY = tagged("kind", _ENTRIES, {"id?": str, "facts?": [COUNT]})


class Entry:
    """Never changed once made, which is why its encoding can be kept."""

    __slots__ = ("data", "encoded", "kind")

    def __init__(self, kind: str, /, **data: Any) -> None:
        self.kind = kind
        self.data: Json = data
        self.encoded: Any = None
        """Its blocks as they are sent; filled in by the first request that holds it."""

    @property
    def content(self) -> list[Json]:
        blocks: list[Json] = self.data["message"]["content"] if self.kind == "reply" else self.data["content"]
        return blocks

    def to_json(self) -> Json:
        return {"kind": self.kind, **self.data}

    @classmethod
    def from_json(cls, data: Any) -> Self:
        """Raises `ValueError` for what is not an entry."""
        kind = data.get("kind") if isinstance(data, dict) else None
        if not isinstance(kind, str) or kind not in _ENTRIES:
            raise ValueError("an entry is of no known kind")
        check(data, _ENTRY, f"a {kind} entry")
        if kind == "compaction":
            check(data, {"block": {"content": str}} if "block" in data else {"summary": str}, "a compaction entry")
        entry = cls(kind, **data)
        del entry.data["kind"]
        return entry

    def dumps(self) -> bytes:
        return encode(self.to_json())

    @classmethod
    def loads(cls, stored: bytes | str) -> Self:
        return cls.from_json(decode(stored))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Entry) and (self.kind, self.data) == (other.kind, other.data)

    def __repr__(self) -> str:
        return f"<Entry {self.kind}>"


def check_blocks(blocks: Any) -> None:
    """Raises `ValueError` unless each block has the fields that lobes reads."""
    if type(blocks) is list and all(map(_is_bare_text, blocks)):
        return
    check(blocks, [BLOCK], "a content block")
    if any(block["type"] != "text" and is_deeper(block) for block in blocks):
        raise ValueError(f"a content block is nested more than {MAX_NESTING} levels deep")


def _is_bare_text(block: Any) -> bool:
    return type(block) is dict and block.keys() == _TEXT and block["type"] == "text" and type(block["text"]) is str


def drop_odd_fields(message: Json) -> None:
    """A reply is of use without those of its incidental fields that are of the wrong type. Its cost is then unknown."""
    for name, outline in _INCIDENTAL.items():
        if (
            (value := message.get(name)) is not None
            and type(value) is not outline
            and misfit(value, outline) is not None
        ):
            del message[name]


def last(log: Sequence[Entry], *kinds: str) -> int:
    """The index of the last entry of one of these kinds, or -1."""
    index = len(log)
    for entry in reversed(log):
        index -= 1
        if entry.kind in kinds:
            return index
    return -1


def current_setup(log: Sequence[Entry]) -> Entry | None:
    index = last(log, "setup")
    return log[index] if index >= 0 else None


def turns_of(log: Sequence[Entry]) -> list[slice]:
    """Each runs from a message of the caller's up to the next."""
    starts = [index for index, entry in enumerate(log) if entry.kind == "user"]
    return [slice(start, stop) for start, stop in pairwise([*starts, len(log)])]


def withdrawn(log: Sequence[Entry]) -> set[int]:
    """The indices of the entries that are not sent again: a message that was rejected, or cancelled before any reply,
    and what lobes had added to it."""
    found: set[int] = set()
    asked, replied, dropped = 0, False, False
    for index, entry in enumerate(log):
        kind = entry.kind
        if kind == "user":
            if dropped:
                added = ("user", "note", "call", "result", "withheld")
                found.update(at for at in range(asked, index) if log[at].kind in added)
            asked, replied, dropped = index, False, False
        elif kind == "reply":
            replied, dropped = True, False
        elif kind == "rejected" or (kind == "status" and entry.data["status"] == "cancelled" and not replied):
            dropped = True
    return found


def withheld(log: Sequence[Entry], skipped: set[int]) -> dict[int, dict[int, str]]:
    """The marks that stand in for blocks of results, by entry and block. `skipped` is what is `withdrawn`."""
    marks: dict[int, dict[int, str]] = {}
    for index, entry in enumerate(log):
        if entry.kind == "withheld" and index not in skipped:
            marks.setdefault(entry.data["entry"], {})[entry.data["block"]] = entry.data["mark"]
    return marks


def has_container(log: Sequence[Entry]) -> bool:
    """Whether code has run in a container that the next request would name."""
    for entry in reversed(log):
        if entry.kind == "mode" and entry.data["name"] == "new_container":
            break
        if entry.kind == "reply" and entry.data["message"].get("container"):
            return True
    return False


def calls_in(reply: Entry) -> list[Json]:
    """The `tool_use` blocks that a reply asks the client to run."""
    return [block for block in served(reply.content) if block["type"] == "tool_use"]


def served(content: list[Json]) -> list[Json]:
    """Without the thinking and the calls of a model that the server fell back from."""
    if "fallback" not in map(type_of, content):
        return content
    hop = max(index for index, block in enumerate(content) if block["type"] == "fallback")
    void = ("thinking", "redacted_thinking", "tool_use")
    return [block for block in content[:hop] if block["type"] not in void] + content[hop:]


def open_calls(log: Sequence[Entry]) -> list[Json]:
    """The calls of the last reply that have no result yet."""
    index = last(log, "reply")
    if index < 0:
        return []
    answered = {entry.data["id"] for entry in log[index:] if entry.kind == "result"}
    return [call for call in calls_in(log[index]) if call["id"] not in answered]


def is_final(message: Json) -> bool:
    """Whether the model ended its turn with this message, and was not cut, paused or refused."""
    return message.get("stop_reason") in ("end_turn", "stop_sequence")


def final_reply(log: Sequence[Entry]) -> Entry | None:
    """The reply that ended the model's turn, if nobody has spoken since."""
    index = last(log, "reply", "user", "note", "result")
    if index >= 0 and log[index].kind == "reply":
        return log[index] if is_final(log[index].data["message"]) else None
    return None


def starts_write(entry: Entry) -> bool:
    return entry.kind == "started" and not entry.data.get("read_only")


def call_history(log: Sequence[Entry]) -> dict[str, dict[str, Entry]]:
    """For each call of the last reply, its latest entry of each kind. A `waiting` voids what came before it."""
    history: dict[str, dict[str, Entry]] = {}
    for entry in log[last(log, "reply") + 1 :]:
        if entry.kind in ("waiting", "decision", "started", "result"):
            steps = history.setdefault(entry.data["id"], {})
            if entry.kind == "waiting":
                steps.clear()
            steps[entry.kind] = entry
    return history


def waiting_calls(log: Sequence[Entry]) -> list[Entry]:
    """The `waiting` entries that nobody has answered."""
    history = call_history(log)
    waits = (steps["waiting"] for steps in history.values() if steps.keys() == {"waiting"})
    return [wait for wait in waits if "result" not in history.get(wait.data.get("call", ""), ())]


def held_calls(log: Sequence[Entry]) -> set[str]:
    """The ids of the calls whose `held` result is still to be used. A child's is marked `started` once it is used."""
    history = call_history(log)

    def is_used(steps: dict[str, Entry]) -> bool:
        outer = steps["waiting"].data.get("call") if "waiting" in steps else None
        return "result" in steps if outer is None else "started" in steps or "result" in history.get(outer, ())

    held = {id: steps for id, steps in history.items() if "decision" in steps and steps["decision"].data.get("held")}
    return {id for id, steps in held.items() if not is_used(steps)}
