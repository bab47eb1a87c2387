"""`Episode`: a conversation as a value."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from .._util.jsonio import Json, clean, decode, encode
from ..errors import ConfigError
from .blocks import THINKING, text_block, text_of, with_image_titles
from .log import Entry, calls_in, check_blocks, current_setup, served, withdrawn
from .turns import read_turns

FORMAT = 2


@dataclass(frozen=True)
class Exchange:
    """One message from the caller and the text of its answer. `exid` is the id of the reply that ended it."""

    input: str
    output: str
    exid: str | None = None

    @property
    def hash(self) -> str:
        return _digest([self.input, self.output])


@dataclass(frozen=True, repr=False, eq=False)
class Episode:
    """Immutable, so continuing one twice forks it. Holds thinking: show people its `redacted()` form."""

    log: tuple[Entry, ...] = ()
    exid: str | None = None

    @cached_property
    def exchanges(self) -> tuple[Exchange, ...]:
        """The turns that have an answer."""
        return tuple(
            Exchange(it.prompt, it.answer, it.reply_id) for it in read_turns(self.log) if it.answer is not None
        )

    @property
    def hash(self) -> str:
        """Of the exchanges' text alone: not of briefs, attachments, models or ids."""
        return _digest([exchange.hash for exchange in self.exchanges])

    @property
    def system(self) -> str:
        """The briefs in force."""
        setup = current_setup(self.log)
        return setup.data["system"] if setup else ""

    def dumps(self) -> str:
        """The whole episode as JSON, for storage."""
        return encode({"format": FORMAT, "exid": self.exid, "log": [entry.to_json() for entry in self.log]}).decode()

    @classmethod
    def loads(cls, stored: str | bytes) -> Self:
        try:
            data = decode(stored)
            if not isinstance(data, dict) or not isinstance(data.get("format"), int):
                raise ValueError("it has no format version")
            if data["format"] > FORMAT:
                raise ConfigError(f"this episode has format {data['format']}, from a newer lobes: upgrade to read it")
            if not isinstance(data.get("log"), list):
                raise ValueError("it has no log")
            return cls(tuple(Entry.from_json(entry) for entry in data["log"]), data.get("exid"))
        except (ValueError, TypeError) as error:
            raise ConfigError(f"not an episode, or a damaged one: {error}") from None

    def redacted(self) -> "Episode":
        """Without thinking and signatures. It can still be continued."""
        return Episode(tuple(redact(entry) for entry in self.log), self.exid)

    def to_messages(self) -> list[Json]:
        """Role and content dicts, without briefs, thinking or unfinished calls. Content that is all text is a `str`."""
        messages: list[Json] = []
        for role, blocks in _portable(self.log):
            blocks = with_image_titles(blocks)
            if messages and messages[-1]["role"] == role:
                messages[-1]["content"] += clean(blocks)
            elif blocks:
                messages.append({"role": role, "content": clean(blocks)})
        for message in messages:
            if all(block["type"] == "text" for block in message["content"]):
                message["content"] = text_of(message["content"], "\n\n" if message["role"] == "user" else "")
        return messages

    @classmethod
    def from_messages(cls, messages: Iterable[Mapping[str, Any]]) -> Self:
        """From role and content dicts. System messages become the briefs; a call or result alone is left out."""
        log: list[Entry] = []
        briefs: list[str] = []
        for number, message in enumerate(messages, 1):
            try:
                role, blocks = _role_and_blocks(message)
                if role == "system":
                    briefs.append(text_of(blocks, "\n\n"))
                else:
                    log += _entries(role, blocks)
            except (ValueError, RecursionError) as error:
                raise ConfigError(f"message {number}: {error}") from None
        setup = [Entry("setup", system="\n\n".join(briefs), tools=[])] if briefs else []
        return cls((*setup, *_paired(log)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Episode) and (self.log, self.exid) == (other.log, other.exid)

    def __hash__(self) -> int:
        return hash(self.hash)

    def __repr__(self) -> str:
        return f"<Episode of {len(self.exchanges)} exchanges, {self.hash[:12]}>"


class LazyEpisode(Episode):
    """An episode whose log is fetched when it is first used, so that a result need not carry a long history."""

    _fetch: Callable[[], tuple[Entry, ...]]

    def __init__(self, fetch: Callable[[], tuple[Entry, ...]]) -> None:
        object.__setattr__(self, "_fetch", fetch)

    @cached_property
    def log(self) -> tuple[Entry, ...]:
        return self._fetch()

    def __reduce__(self) -> tuple[Any, ...]:
        return Episode, (self.log,)


def redact(entry: Entry) -> Entry:
    if entry.kind == "compaction" and "block" in entry.data:
        return Entry("compaction", keep=entry.data["keep"], summary=entry.data["block"].get("content") or "")
    if entry.kind != "reply":
        return entry
    content = [block for block in entry.content if block["type"] not in THINKING]
    # `stop_details` can hold a resumption token, and `incomplete_content` cut thinking.
    message = {key: value for key, value in entry.data["message"].items() if key in _SHOWN} | {"content": content}
    return Entry("reply", **{key: value for key, value in entry.data.items() if key != "prefix"} | {"message": message})


_SHOWN = ("id", "type", "role", "model", "stop_reason", "usage")


def call_block(call: Entry) -> Json:
    return {"type": "tool_use", **{key: call.data[key] for key in ("id", "name", "input")}}


def result_block(result: Entry) -> Json:
    """A result as the API takes it: an error holds only text, and search results stand only among their own kind."""
    block: Json = {"type": "tool_result", "tool_use_id": result.data["id"]}
    content = [block for block in with_image_titles(result.content) if block["type"] != "text" or block["text"].strip()]
    kinds = {block["type"] for block in content}
    if result.data.get("is_error"):
        if kinds <= {"text"}:
            return block | {"content": content or [text_block("The call failed.")], "is_error": True}
        content, kinds = [text_block("The call failed."), *content], kinds | {"text"}
    if "search_result" in kinds and len(kinds) > 1:
        content = [_as_document(it) if it["type"] == "search_result" else it for it in content]
    if content:
        block["content"] = content
    return block


def _as_document(found: Json) -> Json:
    fields = {"title": found.get("title"), "context": found.get("source"), "citations": found.get("citations")}
    source = {"type": "content", "content": found.get("content")}
    return {"type": "document", "source": source} | {name: value for name, value in fields.items() if value}


def _digest(parts: list[str]) -> str:
    return hashlib.sha256(encode(parts)).hexdigest()


def _portable(log: tuple[Entry, ...]) -> Iterator[tuple[str, list[Json]]]:
    finished = {entry.data["id"] for entry in log if entry.kind == "result"}
    skipped = withdrawn(log)
    for index, entry in enumerate(log):
        if index in skipped:
            continue
        if entry.kind in ("user", "note"):
            yield "user", entry.content
        elif entry.kind == "result":
            yield "user", [result_block(entry)]
        elif entry.kind == "call":
            yield "assistant", [call_block(entry)]
        elif entry.kind == "reply":
            unfinished = [call for call in calls_in(entry) if call["id"] not in finished]
            blocks = served(entry.content)
            yield "assistant", [block for block in blocks if block["type"] not in THINKING and block not in unfinished]


def _role_and_blocks(message: Mapping[str, Any]) -> tuple[str, list[Json]]:
    if not isinstance(message, Mapping):
        raise ValueError("it is not a dict")
    role, content = message.get("role"), message.get("content")
    if role not in ("system", "user", "assistant"):
        raise ValueError(f"the role must be system, user or assistant, not {role!r}")
    if message.get("tool_calls"):
        raise ValueError("give tool calls as tool_use blocks in its content")
    if not isinstance(content, str | list):
        raise ValueError("the content must be text or a list of blocks")
    blocks = [text_block(content)] if isinstance(content, str) else clean(content)
    check_blocks(blocks)
    return role, [_unmarked(block) for block in blocks if block["type"] not in THINKING]


def _unmarked(block: Json) -> Json:
    """lobes places the cache marks, and a request may hold only four."""
    if block["type"] == "tool_result" and isinstance(block.get("content"), list):
        check_blocks(block["content"])
        block["content"] = [_unmarked(inner) for inner in block["content"]]
    return {key: value for key, value in block.items() if key != "cache_control"}


def _paired(log: list[Entry]) -> Iterator[Entry]:
    called = {call["id"] for entry in log if entry.kind == "reply" for call in calls_in(entry)}
    answered = {entry.data["id"] for entry in log if entry.kind == "result"}
    for entry in log:
        if entry.kind == "reply":
            blocks = [block for block in entry.content if block["type"] != "tool_use" or block["id"] in answered]
            yield from _entries("assistant", blocks)
        elif entry.kind != "result" or entry.data["id"] in called:
            yield entry


def _entries(role: str, blocks: list[Json]) -> Iterator[Entry]:
    if role == "assistant":
        stop = "tool_use" if any(block["type"] == "tool_use" for block in blocks) else "end_turn"
        yield Entry("reply", message={"role": "assistant", "content": blocks, "stop_reason": stop})
        return
    for block in blocks:
        if block["type"] == "tool_result":
            content = block.get("content") or []
            content = [text_block(content)] if isinstance(content, str) else content
            result = {"kind": "result", "id": block.get("tool_use_id"), "content": content}
            yield Entry.from_json(result | ({"is_error": True} if block.get("is_error") else {}))
    if rest := [block for block in blocks if block["type"] != "tool_result"]:
        yield Entry("user", content=rest)
