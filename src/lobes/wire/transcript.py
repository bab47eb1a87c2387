"""The messages of a request, derived from the log and the model's facts and from nothing else.

Thinking is valid only behind the very prefix that it was produced behind. So each reply records a fingerprint of that
prefix, and its thinking is sent exactly when the prefix derived now has the same one.
"""

import hashlib
from collections.abc import Iterable, Sequence

from .._util.jsonio import Json, encode
from ..core.blocks import THINKING, text_block
from ..core.episode import call_block, result_block
from ..core.log import Entry, last, served, withdrawn, withheld
from ..core.models import Model, find

TOOL_CHANGE_BETAS = ("mid-conversation-tool-changes-2026-07-01", "inline-tools-2026-09-15")
COMPACTION_BETA = "compact-2026-09-04"

_RESHAPING = frozenset({"setup", "compaction", "mode", "user", "withheld"})
_NO_SETUP = Entry("setup", system="", tools=[])
_SPACER = encode(text_block("(End of the tool results.)"))


class Transcript:
    """A fold over the log. `follow` takes in only the new entries, so each is encoded and hashed once."""

    def __init__(self, model: Model, known_endpoint: bool, asked_betas: Sequence[str] = ()) -> None:
        self.model = model
        self._known_endpoint = known_endpoint
        self._asked_betas = asked_betas
        self._seen = 0

    def follow(self, log: Sequence[Entry]) -> None:
        fresh = log[self._seen :]
        if not self._seen or any(entry.kind in _RESHAPING for entry in fresh):
            self._restart(log)
        else:
            for entry in fresh:
                self._take(entry)
        self._seen = len(log)

    def may_use(self, *betas: str) -> bool:
        """An unknown model or endpoint is sent no beta unasked. An endpoint is known once Claude has answered on it."""
        if all(beta in self._asked_betas for beta in betas):
            return True
        return self.model.known and (self._known_endpoint or self._claude_answered) and "plain" not in self.modes

    def tail(self) -> list[bytes]:
        """The messages after `closed`: the user's open one, then any change of instructions."""
        blocks = [block for _, block in sorted(self._results)] + self._said
        if self._changes and not self._said and self.model.distrusts_system_after_results:
            blocks.append(_SPACER)
        if not blocks:
            return []
        return [_message(b"user", blocks), *([_message(b"system", self._changes)] if self._changes else ())]

    def fingerprint(self, tail: Iterable[bytes]) -> str:
        digest = self._digest.copy()
        for message in tail:
            digest.update(message)
        return digest.hexdigest()[:16]

    @property
    def loses_thinking(self) -> bool:
        """Whether thinking is left out that the last request still had."""
        return self._left_out_thinking and not self._last_reply_bound

    def _restart(self, log: Sequence[Entry]) -> None:
        self.closed: list[bytes] = []
        self.last_user = -1
        """The index in `closed` of the message that the previous request ended on."""
        self.betas: list[str] = []
        self.appends = False
        """Whether it holds a system message."""
        places: dict[str, list[int]] = {}
        for index, entry in enumerate(log):
            places.setdefault(entry.kind, []).append(index)
        self.modes = {log[index].data["name"]: index for index in places["mode"]} if "mode" in places else {}
        self.counted: Json | None = None
        """The usage of the last reply, which measures everything up to it."""
        self.uncounted: list[Entry] = []
        self.cites = False
        """Whether it holds a document or a search result with citations on."""
        self._results: list[tuple[int, bytes]] = []
        self._said: list[bytes] = []
        self._changes: list[bytes] = []
        self._call_order: dict[str, int] = {}
        self._left_out_thinking, self._last_reply_bound = False, True
        replied = "reply" in places
        self._claude_answered = replied and find(log[places["reply"][-1]].data["message"].get("model") or "").known

        compacted, base = places.get("compaction", [-1])[-1], -1
        for index in places.get("setup", ()):
            if index < compacted or not self._can_append(log[index]):
                base = index
        self.setup = log[base] if base >= 0 else _NO_SETUP
        if self.setup.encoded is None:
            system = [encode(text_block(self.setup.data["system"]))] if self.setup.data["system"].strip() else []
            self.setup.encoded = system, [encode(tool) for tool in self.setup.data["tools"]]
        self.system: list[bytes] = self.setup.encoded[0]
        self.tools: list[bytes] = self.setup.encoded[1]
        self._digest = hashlib.sha256(b"".join((*self.system, b"\n", *self.tools)))
        self.uncounted.append(self.setup)

        start = self._take_summary(log[compacted]) if compacted >= 0 else 0
        skipped = withdrawn(log) if "rejected" in places or "status" in places else set()
        thinking_from = self.modes.get("no_thinking", 0)
        abandoned = _abandoned_server_calls(log[: max(0, last(log, "user"))]) if replied else {}
        marks = withheld(log, skipped) if "withheld" in places else {}
        for index in range(start, len(log)):
            entry = abandoned.get(index, log[index])
            if index in marks and entry.kind == "result":
                entry = _marked(entry, marks[index])
            if index not in skipped and not (entry.kind == "setup" and index <= base):
                self._take(entry, may_think=index >= thinking_from, measures=index > compacted)

    def _can_append(self, setup: Entry) -> bool:
        appended = setup.data.get("appended")
        if not appended or self.model.system_role != "yes" or "plain" in self.modes:
            return False
        return all(block["type"] == "text" for block in appended) or self.may_use(*TOOL_CHANGE_BETAS)

    def _take_summary(self, compaction: Entry) -> int:
        block = compaction.data.get("block")
        # A block's own tool changes are relative to the tools of its day, and the latest tools are sent now.
        if block and self.model.compaction and not block.get("tool_changes") and self.may_use(COMPACTION_BETA):
            self._close(_message(b"assistant", [encode(block)]))
            self.betas.append(COMPACTION_BETA)
        else:
            summary = block["content"] if block else compaction.data["summary"]
            self._said.append(encode(text_block(f"A summary of the conversation so far:\n\n{summary}")))
        self.uncounted.append(compaction)
        return max(0, int(compaction.data["keep"]))

    def _take(self, entry: Entry, may_think: bool = True, measures: bool = True) -> None:
        kind = entry.kind
        if kind in ("user", "note"):
            if entry.encoded is None:
                entry.encoded = [encode(block) for block in entry.content if _sendable(block)]
            self._said += entry.encoded
            self.cites |= _cites(entry)
        elif kind == "result":
            if entry.encoded is None:
                entry.encoded = encode(result_block(entry))
            self._results.append((self._call_order.get(entry.data["id"], 0), entry.encoded))
            self.cites |= _cites(entry)
        elif kind == "reply":
            self._take_reply(entry, may_think)
            usage = entry.data["message"].get("usage")
            if measures and usage and self._last_reply_bound:
                self.counted, self.uncounted = usage, []
                return
        elif kind == "call":
            self._close_tail(hold_changes=True)
            self._close(_message(b"assistant", [encode(call_block(entry))]))
        elif kind == "setup":
            self.appends = True
            self._changes += [encode(block) for block in entry.data["appended"]]
            if any(block["type"] != "text" for block in entry.data["appended"]):
                self.betas += TOOL_CHANGE_BETAS
        else:
            return
        self.uncounted.append(entry)

    def _take_reply(self, reply: Entry, may_think: bool) -> None:
        if reply.encoded is None:
            blocks = [block for block in served(reply.content) if _sendable(block)]
            reply.encoded = [(block["type"] in THINKING, encode(block)) for block in blocks]
        spoken = [block for is_thinking, block in reply.encoded if not is_thinking]
        if not spoken:  # The API refuses an empty turn.
            self._last_reply_bound = self.fingerprint(self.tail()) == reply.data.get("prefix")
            return
        self._close_tail()
        self._last_reply_bound = self.fingerprint(()) == reply.data.get("prefix")
        if self._last_reply_bound and may_think:
            spoken = [block for _, block in reply.encoded]
        self._left_out_thinking |= len(spoken) < len(reply.encoded)
        self._close(_message(b"assistant", spoken))
        self._call_order = {block["id"]: at for at, block in enumerate(reply.content) if block["type"] == "tool_use"}

    def _close_tail(self, hold_changes: bool = False) -> None:
        held, self._changes = (self._changes, []) if hold_changes else ([], self._changes)
        if tail := self.tail():
            self.last_user = len(self.closed)
            for message in tail:
                self._close(message)
            self._results, self._said, self._changes = [], [], []
        self._changes += held

    def _close(self, message: bytes) -> None:
        self.closed.append(message)
        self._digest.update(message)


def _abandoned_server_calls(log: Sequence[Entry]) -> dict[int, Entry]:
    """Replies without the server calls that a new message cut short, which the API refuses to see left open."""
    replies = [(index, entry) for index, entry in enumerate(log) if entry.kind == "reply"]
    answered = {block.get("tool_use_id") for _, reply in replies for block in reply.content}
    mended = {}
    for index, reply in replies:
        kept = [block for block in reply.content if block["type"] != "server_tool_use" or block.get("id") in answered]
        if len(kept) < len(reply.content):
            mended[index] = Entry("reply", message={"content": kept})
    return mended


def _marked(result: Entry, marks: dict[int, str]) -> Entry:
    content = [text_block(marks[at]) if at in marks else block for at, block in enumerate(result.content)]
    return Entry("result", **result.data | {"content": content})


def _cites(entry: Entry) -> bool:
    return any(isinstance(it := block.get("citations"), dict) and it.get("enabled") for block in entry.content)


def _sendable(block: Json) -> bool:
    return block["type"] != "text" or bool(block["text"].strip())


def _message(role: bytes, blocks: Sequence[bytes]) -> bytes:
    return b'{"role":"%b","content":[%b]}' % (role, b",".join(blocks))
