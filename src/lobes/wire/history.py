"""The changes that make stored blocks acceptable to the API. The log itself is never changed."""

import hashlib
import re
from collections.abc import Collection, Sequence

from .._util.jsonio import Json
from ..core.blocks import THINKING, text_block
from ..core.log import Entry, served

SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
CITABLE = ("document", "search_result")
MAX_CALLED_NAME = 200

_GATEWAYS_FIELD = "provider_specific_fields"  # LiteLLM adds it, empty, even to Claude's own blocks.
_ILLEGAL_IN_ID = re.compile(r"[^a-zA-Z0-9_-]")
_FIELDS = {"text": ("type", "text", "citations"), "tool_use": ("type", "id", "name", "input", "caller", "toolset_name")}


def replayed(content: list[Json]) -> list[Json]:
    """The blocks of a reply that go back to the API."""
    blocks = served(content)
    if blocks is not content:
        hop = max(at for at, block in enumerate(blocks) if block["type"] == "fallback")
        answered = {block.get("tool_use_id") for block in blocks}
        blocks = [
            block
            for at, block in enumerate(blocks)
            if at >= hop
            or not (block["type"] == "connector_text" or (is_server_call(block) and block.get("id") not in answered))
        ]
    kept: list[Json] = []
    gap = False
    for at, block in enumerate(blocks):
        if block["type"] == "text" and not block["text"].strip() and not _parts_sentences(blocks, at):
            gap = True
        # The API takes thinking that comes to lie side by side for one run that was changed.
        elif not (gap and block["type"] in THINKING and kept and kept[-1]["type"] in THINKING):
            kept.append(block)
            gap = False
    return kept


def _parts_sentences(blocks: list[Json], at: int) -> bool:
    """Whether a blank block is the space between cited passages. The API refuses blank text elsewhere."""
    between = 0 < at < len(blocks) - 1 and blocks[at - 1]["type"] == blocks[at + 1]["type"] == "text"
    return between and bool(blocks[at]["text"]) and any(it["type"] == "text" and it["text"].strip() for it in blocks)


def is_server_call(block: Json) -> bool:
    return block["type"] in SERVER_CALLS


def is_server_result(block: Json) -> bool:
    return bool(block["type"].endswith("_tool_result"))


def involves_server(block: Json) -> bool:
    return (
        is_server_call(block) or is_server_result(block) or (block["type"] == "tool_use" and bool(calling_code(block)))
    )


def calling_code(block: Json) -> str | None:
    """The id of the code execution that made this call, if code made it."""
    caller = block.get("caller")
    return str(caller["tool_id"]) if isinstance(caller, dict) and caller.get("tool_id") else None


def without_broken_server_calls(log: Sequence[Entry], start: int) -> dict[int, Entry]:
    """Stand-ins, by index, for the replies from `start` on that hold only one half of a server call.

    Only results may follow an open call, so one is given up when anything else does, or when its tool or its container
    is gone. A result is given up when a summary has replaced its call.
    """
    calls: set[str | None] = set()
    unanswered: set[str | None] = set()
    broken: set[str | None] = set()
    declared: set[str] = set()
    for index, entry in enumerate(log):
        if entry.kind == "setup":
            before, declared = declared, {str(tool["type"]) for tool in entry.data["tools"] if "type" in tool}
            if before - declared:
                broken |= unanswered
        elif entry.kind == "reply" and index >= start:
            for block in entry.content:
                if is_server_call(block):
                    calls.add(block.get("id"))
                    unanswered.add(block.get("id"))
                elif is_server_result(block):
                    unanswered.discard(block.get("tool_use_id"))
        elif unanswered and (entry.kind in ("user", "note", "call") or _replaces_container(entry)):
            broken |= unanswered
    calls -= broken & unanswered
    mended = {}
    for index in range(start, len(log)):
        if log[index].kind == "reply" and (kept := _only_of(calls, log[index].content)) != log[index].content:
            # With no `prefix`, its thinking is left out.
            mended[index] = Entry("reply", message={"content": kept, "model": log[index].data["message"].get("model")})
    return mended


def _replaces_container(entry: Entry) -> bool:
    return entry.kind == "mode" and entry.data["name"] == "new_container"


def _only_of(calls: Collection[str | None], content: list[Json]) -> list[Json]:
    kept, hops = [], sum(block["type"] == "fallback" for block in content)
    for block in content:
        hops -= block["type"] == "fallback"
        if not hops and is_server_call(block) and block.get("id") not in calls:
            continue
        if is_server_result(block) and block.get("tool_use_id") not in calls:
            continue
        orphan = (code := calling_code(block)) and code not in calls
        kept.append({key: value for key, value in block.items() if key != "caller"} if orphan else block)
    return kept


def legal_id(id: str) -> str:
    """A call's id in the characters that Claude takes. Different ids stay different."""
    if id and not _ILLEGAL_IN_ID.search(id):
        return id
    return f"{_ILLEGAL_IN_ID.sub('_', id)[:48]}_{hashlib.sha256(id.encode(errors='replace')).hexdigest()[:8]}"


def for_claude(blocks: list[Json], foreign: bool) -> list[Json]:
    """Without what Claude refuses: unsigned thinking, odd ids and names, and a gateway's or `foreign` fields."""
    kept = []
    for block in blocks:
        if block["type"] == "thinking" and not block.get("signature"):
            continue
        if foreign and (fields := _FIELDS.get(block["type"])):
            block = {key: value for key, value in block.items() if key in fields and value is not None}
        elif _GATEWAYS_FIELD in block:
            block = {key: value for key, value in block.items() if key != _GATEWAYS_FIELD or value}
        if block["type"] == "tool_use" and not 0 < len(block["name"]) <= MAX_CALLED_NAME:
            block = block | {"name": block["name"][:MAX_CALLED_NAME] or "unnamed"}
        if block["type"] == "tool_use" and (id := legal_id(block["id"])) != block["id"]:
            block = block | {"id": id}
        kept.append(block)
    return kept


def is_cited(block: Json) -> bool:
    return isinstance(setting := block.get("citations"), dict) and bool(setting.get("enabled"))


def citing(blocks: list[Json], kinds: Collection[str]) -> list[Json]:
    """With citations on for every block of these kinds."""
    return [block | {"citations": {"enabled": True}} if block["type"] in kinds else block for block in blocks]


def as_text(block: Json) -> Json:
    """A block of a result for code, which can be given only text."""
    if block["type"] == "text":
        return block
    source = block["source"] if isinstance(block.get("source"), dict) else block
    text = source.get("data") if source.get("type") == "text" else source.get("content")
    if isinstance(text, list):
        text = "\n".join(as_text(part)["text"] for part in text)
    return text_block(text or f"[Left out: code can be given only text, and this was of the type {block['type']}.]")
