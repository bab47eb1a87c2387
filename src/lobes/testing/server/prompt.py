"""A request as the flat run of parts that the model reads: tools, then system, then messages."""

import json
from dataclasses import dataclass
from hashlib import sha256

from .script import Json, Request, blocks_of

CHARS_PER_TOKEN = 4
MEDIA_TOKENS = 1500
THINKING_TOKENS = 20
"""What a signature stands for, beyond any text that is shown."""
THINKING = ("thinking", "redacted_thinking")

canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode
compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


@dataclass(slots=True)
class Part:
    role: str
    """A message's role, or "tools" or "preamble" for the two top-level fields."""
    path: str
    block: Json
    digest: bytes
    """Of the content alone: neither cache markers nor the order of keys count."""
    tokens: int
    marker: Json | None
    kind: str | None


def text_tokens(text: str) -> int:
    return -(-len(text) // CHARS_PER_TOKEN)


def tokens_of(block: Json) -> int:
    kind = block.get("type")
    if kind == "text":
        return text_tokens(block["text"])
    if kind in THINKING:
        return THINKING_TOKENS + text_tokens(block.get("thinking", ""))
    if kind == "tool_result":
        return 5 + sum(map(tokens_of, blocks_of(block.get("content"))))
    if kind == "compaction":
        return text_tokens(block.get("content") or "")
    if kind in ("image", "document") and block["source"].get("type") not in ("text", "content"):
        return MEDIA_TOKENS
    return text_tokens(compact(block))


def unmarked(block: Json) -> tuple[Json, Json | None]:
    marker = block.get("cache_control")
    bare = {key: value for key, value in block.items() if key != "cache_control" and value is not None}
    if bare.get("type") == "tool_result" and "content" in bare:
        inner = [unmarked(each) for each in blocks_of(bare["content"])]
        bare["content"] = [each for each, _ in inner]
        marker = marker or next((each for _, each in inner if each), None)
    return bare, marker


def part(role: str, path: str, block: Json) -> Part:
    bare, marker = unmarked(block)
    text = canonical(bare)
    is_json = role == "tools" or bare.get("type") == "tool_use"
    tokens = text_tokens(text) if is_json and "\\u" not in text else tokens_of(bare)  # Spares encoding it again.
    return Part(role, path, block, digest(role.encode(), text.encode()), tokens, marker, block.get("type"))


def digest(*pieces: bytes) -> bytes:
    return sha256(b"\0".join(pieces)).digest()


def flatten(request: Request) -> list[Part]:
    tools = list(enumerate(request.get("tools") or ()))
    parts = [part("tools", f"tools.{i}", tool) for i, tool in tools if not tool.get("defer_loading")]
    deferred = {tool.get("name"): tool for _, tool in tools if tool.get("defer_loading")}
    parts += [part("preamble", f"system.{i}", block) for i, block in enumerate(blocks_of(request.get("system") or []))]
    for i, message in enumerate(request["messages"]):
        for j, block in enumerate(blocks_of(message.get("content"))):
            # A deferred tool enters the prompt where it is first referred to.
            if block["type"] == "tool_addition" and (tool := deferred.pop(block["tool"].get("name"), None)):
                parts.append(part("system", f"messages.{i}.content.{j}", unmarked(tool)[0]))
            parts.append(part(message["role"], f"messages.{i}.content.{j}", block))
            for name in request.references(block) if deferred else ():
                parts[-1].tokens += tokens_of(deferred.pop(name)) if name in deferred else 0
    return parts
