"""The messages of a request, derived from the log and the model's facts and from nothing else.

Thinking is valid only behind the very prefix that it was produced behind. So each reply records a fingerprint of that
prefix, and its thinking is sent exactly when the prefix derived now has the same one.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from .._util.jsonio import Json, encode
from ..core.blocks import text_block, with_image_titles
from ..core.episode import call_block, result_block
from ..core.log import Entry, last, withdrawn, withheld
from ..core.models import Model, find
from . import history
from .dialects import INPUT_COUNTS
from .encoding import (
    UPLOAD,
    EncodedReply,
    encode_message,
    encode_reply,
    has_uploads,
    is_sendable,
    with_marks,
    without_uploads,
)
from .preamble import preamble_of

TOOL_CHANGE_BETAS = ("mid-conversation-tool-changes-2026-07-01", "inline-tools-2026-09-15")
COMPACTION_BETA = "compact-2026-09-04"

_RESHAPING = frozenset({"setup", "compaction", "mode", "withheld"})
_SPOKEN = ("user", "note", "call")
_NO_SETUP = Entry("setup", system="", tools=[])
_SPACER = encode(text_block("(End of the tool results.)"))
_NEW_CONTAINER = encode(text_block("[Code now runs in a new container. Make again any earlier file that you need.]"))


class Transcript:
    """A fold over the log. `follow` takes in only the new entries, so each is encoded and hashed once."""

    def __init__(self, model: Model, known_endpoint: bool, asked_betas: Sequence[str] = ()) -> None:
        self.model = model
        self._known_endpoint = known_endpoint
        self._asked_betas = asked_betas
        self._for_claude = model.known or known_endpoint
        self._rules = self._for_claude + model.known
        """Replies are encoded alike for transcripts that agree in this."""
        self._seen = 0
        self._current: str | None = None
        self._open: list[bytes] | None = None
        self._cite_all: set[str] = set()

    def follow(self, log: Sequence[Entry]) -> None:
        if self._seen == len(log) > 0:
            return
        self._current = self._open = None
        if not (self._seen and self._extend(log)):
            self._cite_all = set()
            self._restart(log)
        if mixed := self._cited & self._uncited:  # The API wants citations on for all of a kind, or for none.
            self._cite_all |= mixed
            self._restart(log)
        self._seen = len(log)

    def _extend(self, log: Sequence[Entry]) -> bool:
        """Take in the new entries, unless one of them may change how those before it are sent."""
        for entry in log[self._seen :]:
            if entry.kind in _RESHAPING or (entry.kind in _SPOKEN and self._uses_server_tools):
                return False
            if entry.kind == "user" and (self._last_message_changes or self._claude_answered != _is_claude_last(log)):
                return False
            self._take(entry)
        return True

    @property
    def tools(self) -> list[bytes]:
        return self.preamble.tools

    @property
    def cites(self) -> bool:
        """Whether it holds a document or a search result with citations on."""
        return bool(self._cited)

    def may_use(self, *betas: str) -> bool:
        """An unknown model or endpoint is sent no beta unasked. An endpoint is known once Claude has answered on it."""
        if all(beta in self._asked_betas for beta in betas):
            return True
        return self.model.known and (self._known_endpoint or self._claude_answered) and "plain" not in self.modes

    def tail(self) -> list[bytes]:
        """The messages after `closed`: the user's open one, then any change of instructions.

        New instructions wait while a server call is open, since text would end its turn.
        """
        blocks = [block for _, block in sorted(self._results)] + self._said
        if not blocks:
            return []
        changes = [block for is_text, block in self._changes if not (is_text and self.open_server_calls)]
        if changes and not self._said and not self.open_server_calls and self.model.distrusts_system_after_results:
            blocks.append(_SPACER)
        return [encode_message(b"user", blocks), *([encode_message(b"system", changes)] if changes else ())]

    def fingerprint(self, tail: Iterable[bytes]) -> str:
        digest = self._digest.copy()
        for message in tail:
            digest.update(message)
        return digest.hexdigest()[:16]

    @property
    def open(self) -> list[bytes]:
        """The `tail` of the log as it was last followed."""
        self._open = self._open or self.tail()
        return self._open

    @property
    def current(self) -> str:
        """The fingerprint of the whole prompt."""
        self._current = self._current or self.fingerprint(self.open)
        return self._current

    @property
    def size(self) -> int:
        """Of the whole prompt, in bytes."""
        results = sum(len(block) for _, block in self._results) if self._results else 0
        changes = sum(len(block) for _, block in self._changes) if self._changes else 0
        return self.preamble.size + self.closed_size + results + changes + sum(map(len, self._said))

    @property
    def has_results(self) -> bool:
        """Whether the open message answers tool calls."""
        return bool(self._results)

    @property
    def attachments(self) -> Sequence[bytes]:
        """The blocks that come before the prompt's own text in the open message."""
        return self._said[: self._attached] if self._attached and not self._results else ()

    def attachment_digests(self) -> Iterator[str]:
        """For each of `attachments`, that of the prompt up to its end."""
        digest = self._digest.copy()
        for block in self.attachments:
            digest.update(block)
            yield digest.hexdigest()

    @property
    def loses_thinking(self) -> bool:
        """Whether thinking is left out that the last request still had."""
        return self._left_out_thinking and not self._last_reply_bound

    def _restart(self, log: Sequence[Entry]) -> None:
        self.closed: list[bytes] = []
        self.closed_size = self._attached = 0
        self.previous: str | None = None
        """The fingerprint of the prompt that the last reply answered."""
        self.previous_end = -1
        """The index in `closed` of the message that the previous request ended on."""
        self.betas: list[str] = []
        self.appends = False
        """Whether it holds a system message."""
        places: dict[str, list[int]] = {}
        for index, entry in enumerate(log):
            places.setdefault(entry.kind, []).append(index)
        self.modes = {log[index].data["name"]: index for index in places["mode"]} if "mode" in places else {}
        self.counted = 0
        """The tokens that the API has counted, which are those of all but the `uncounted` entries."""
        self.uncounted: list[Entry] = []
        self.open_server_calls: set[str | None] = set()
        self._cited: set[str] = set()
        self._uncited: set[str] = set()
        self._from_code: set[str] = set()
        self._results: list[tuple[int, bytes]] = []
        self._said: list[bytes] = []
        self._changes: list[tuple[bool, bytes]] = []
        self._call_order: dict[str, int] = {}
        self._left_out_thinking, self._last_reply_bound = False, True
        self._claude_answered = "reply" in places and _is_claude_last(log)
        self.needs_container = False
        """Whether the unanswered message has files for code execution."""
        self._last_message_changes = False
        """Whether the next message may withdraw the last one, or take its uploads away."""

        compacted, base = places.get("compaction", [-1])[-1], -1
        for index in places.get("setup", ()):
            if index < compacted or not self._can_append(log[index]):
                base = index
        self.setup = log[base] if base >= 0 else _NO_SETUP
        self.preamble = preamble_of(self.setup, allow_strict="no_strict" not in self.modes)
        self._digest = hashlib.sha256(b"".join((*self.preamble.system, b"\n", *self.tools)))
        self.setup_digest = self._digest.hexdigest()
        self.uncounted.append(self.setup)

        start = self._take_summary(log[compacted]) if compacted >= 0 else 0
        skipped = withdrawn(log) if "rejected" in places or "status" in places else set()
        thinking_from = self.modes.get("no_thinking", 0)
        marks = withheld(log, skipped) if "withheld" in places else {}
        replies = places.get("reply", ())
        self._uses_server_tools = bool(replies) and any(
            self._encoded(log[index]).server_blocks for index in replies if index >= start
        )
        mended = history.without_broken_server_calls(log, start) if self._uses_server_tools else {}
        asked = places.get("user", [-1])[-1]
        for index in range(start, len(log)):
            entry = mended.get(index, log[index])
            if index in marks and entry.kind in ("user", "result"):
                entry = with_marks(entry, marks[index])
            if entry.kind == "user" and index < asked and not self.preamble.runs_code:
                entry = without_uploads(entry)
            elif entry.kind == "mode" and entry.data["name"] == "new_container" and self.preamble.runs_code:
                earlier = set(places.get("user", ())) - skipped
                self._upload_again(
                    with_marks(log[at], marks.get(at, {})) for at in range(start, index) if at in earlier
                )
            if index not in skipped and not (entry.kind == "setup" and index <= base):
                self._take(entry, may_think=index >= thinking_from, measures=index > compacted)
        self.container: str | None = None
        """The id of the container in which the conversation's code ran. A summary does not end it."""
        for index in replies:
            if index > self.modes.get("new_container", -1):
                self._note_container(log[index])

    def _note_container(self, reply: Entry) -> None:
        container = reply.data["message"].get("container") or reply.data["message"].get("earlier_container")
        if isinstance(container, dict) and isinstance(container.get("id"), str):
            self.container = container["id"]

    def _upload_again(self, messages: Iterable[Entry]) -> None:
        """A new container gets only the files of the message that is being answered."""
        if _NEW_CONTAINER not in self._said:
            self._said.append(_NEW_CONTAINER)
        for upload in (encode(block) for message in messages for block in message.content if block["type"] == UPLOAD):
            if upload not in self._said:
                self._said.append(upload)

    def _can_append(self, setup: Entry) -> bool:
        appended = setup.data.get("appended")
        if not appended or self.model.system_role != "yes" or "plain" in self.modes:
            return False
        if all(block["type"] == "text" for block in appended):
            return True
        return self.may_use(*TOOL_CHANGE_BETAS) and "no_strict" not in self.modes

    def _take_summary(self, compaction: Entry) -> int:
        block = compaction.data.get("block")
        # A block's own tool changes are relative to the tools of its day, and the latest tools are sent now.
        if block and self.model.compaction and not block.get("tool_changes") and self.may_use(COMPACTION_BETA):
            self._close(encode_message(b"assistant", [encode(block)]))
            self.betas.append(COMPACTION_BETA)
        else:
            summary = block["content"] if block else compaction.data["summary"]
            self._said.append(encode(text_block(f"A summary of the conversation so far:\n\n{summary}")))
        self.uncounted.append(compaction)
        return max(0, int(compaction.data["keep"]))

    def _take(self, entry: Entry, may_think: bool = True, measures: bool = True) -> None:
        kind = entry.kind
        if kind in ("user", "note"):
            if self._cite_all:
                entry = Entry(kind, content=history.citing(entry.content, self._cite_all))
            if entry.encoded is None:
                entry.encoded = [encode(block) for block in with_image_titles(entry.content) if is_sendable(block)]
            if kind == "user":
                self._last_message_changes = self.needs_container = has_uploads(entry)
                self._attached = max(0, len(self._said) + len(entry.encoded) - 1)
            self._said += entry.encoded
            self._note_citations(entry.content)
        elif kind == "result":
            self._results.append((self._call_order.get(entry.data["id"], 0), self._result(entry)))
        elif kind == "reply":
            self._take_reply(entry, may_think)
            self._note_container(entry)
            self.needs_container = False
            if measures and self._last_reply_bound and self._count(entry):
                return
        elif kind == "call":
            self._close_tail(hold_changes=True)
            self._close(encode_message(b"assistant", [encode(call_block(entry))]))
        elif kind == "setup":
            self.appends = True
            self._changes += [(block["type"] == "text", encode(block)) for block in entry.data["appended"]]
            if any(block["type"] != "text" for block in entry.data["appended"]):
                self.betas += TOOL_CHANGE_BETAS
        else:
            self._last_message_changes |= kind == "rejected" or entry.data.get("status") == "cancelled"
            return
        self.uncounted.append(entry)

    def _result(self, result: Entry) -> bytes:
        id = result.data["id"]
        sent_id = history.legal_id(id) if self._for_claude else id
        if sent_id != id or id in self._from_code or self._cite_all:
            content = [history.as_text(it) for it in result.content] if id in self._from_code else result.content
            result = Entry("result", **result.data | {"id": sent_id, "content": content})
        if result.encoded is None:
            block = result_block(result)
            if self._cite_all and "content" in block:
                block["content"] = history.citing(block["content"], self._cite_all)
            result.encoded = encode(block), [it for it in block.get("content", ()) if it["type"] in history.CITABLE]
        encoded: bytes = result.encoded[0]
        self._note_citations(result.encoded[1])
        return encoded

    def _note_citations(self, blocks: list[Json]) -> None:
        for block in blocks:
            if block["type"] in history.CITABLE:
                (self._cited if history.is_cited(block) else self._uncited).add(block["type"])

    def _count(self, reply: Entry) -> bool:
        """Take in what the reply's usage says of the context's size. Returns whether that covers the reply itself."""
        message = reply.data["message"]
        usage = message.get("usage") or {}
        if steps := [step for step in usage.get("iterations") or () if step.get("type") == "message"]:
            usage = steps[-1]
        elif any(map(history.is_server_result, self._encoded(reply).server_blocks)):
            # The usage is a sum over the server's passes. Only a stream tells the size of the first.
            if type(first := message.get("first_pass_tokens")) is int:
                self.counted, self.uncounted = first, []
            return False
        prompt = sum([usage.get(name) or 0 for name in INPUT_COUNTS])
        if not prompt or prompt > (self.model.context_window or prompt):
            return False
        self.counted, self.uncounted = prompt + (usage.get("output_tokens") or 0), []
        return True

    def _encoded(self, reply: Entry) -> EncodedReply:
        if reply.encoded is None or reply.encoded[0] != self._rules:
            reply.encoded = self._rules, encode_reply(reply, self.model if self._for_claude else None)
        encoded: EncodedReply = reply.encoded[1]
        return encoded

    def _take_reply(self, reply: Entry, may_think: bool) -> None:
        encoded = self._encoded(reply)
        if not encoded.spoken:  # The API refuses an empty turn.
            self._last_reply_bound = self.fingerprint(self.tail()) == reply.data.get("prefix")
            return
        self._close_tail()
        self.previous = self.fingerprint(())
        self._last_reply_bound = self.previous == reply.data.get("prefix")
        blocks = encoded.blocks if self._last_reply_bound and may_think else encoded.spoken
        self._left_out_thinking |= len(blocks) < len(encoded.blocks)
        self._close(encode_message(b"assistant", blocks))
        self._call_order = encoded.calls
        for block in encoded.server_blocks:
            self._uses_server_tools = True
            if history.is_server_call(block):
                self.open_server_calls.add(block.get("id"))
            elif history.is_server_result(block):
                self.open_server_calls.discard(block.get("tool_use_id"))
            else:
                self._from_code.add(block["id"])

    def _close_tail(self, hold_changes: bool = False) -> None:
        held, self._changes = (self._changes, []) if hold_changes else ([], self._changes)
        if tail := self.tail():
            for message in tail:
                self._close(message)
            self.previous_end = len(self.closed) - 1
            self._results, self._said, self._attached = [], [], 0
            self._changes = [change for change in self._changes if change[0]] if self.open_server_calls else []
        self._changes += held

    def _close(self, message: bytes) -> None:
        self.closed.append(message)
        self.closed_size += len(message)
        self._digest.update(message)


Transcripts: TypeAlias = dict[tuple[Model, bool, tuple[str, ...]], Transcript]
"""Those of one log, by the arguments that each was made with."""


def _is_claude_last(log: Sequence[Entry]) -> bool:
    """Whether the last reply is from a model that the table knows."""
    return (index := last(log, "reply")) >= 0 and find(log[index].data["message"].get("model") or "").known
