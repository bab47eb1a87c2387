"""From a scripted reply to the content blocks of a message."""

from typing import Any

from pydantic_core import to_jsonable_python

from ...core.models import Model
from .citations import cited_block
from .files import Files
from .fit import Fitter
from .prompt import CHARS_PER_TOKEN, compact, tokens_of
from .script import SERVER_CALLS, Cited, Json, Reply, Request, ServerCall, ToolUse, new_id
from .server_tools import server_call, with_server_work

CLAUDE_CODE_OUTPUT = "StructuredOutput"


def output_tool(request: Request) -> Json | None:
    """The tool through which this request takes its typed answer."""
    forced = (request.get("tool_choice") or {}).get("name")
    return request.tools.get(forced or CLAUDE_CODE_OUTPUT)


def thinks(request: Request, model: Model) -> bool:
    if request.forces_tool:
        return False
    mode = (request.get("thinking") or {}).get("type")
    return mode in ("adaptive", "enabled") if mode else model.thinks_by_default


def content_for(reply: Reply, request: Request, model: Model, files: Files) -> list[Json]:
    """Thinking is left unsigned. Scripted blocks get none unless it is asked for."""
    if reply.content is None and reply.value is ... and not reply.thinking and reply.files is None:
        return []
    if reply.content is None and request.get("compaction"):
        changes = {"tool_changes": request.tool_changes} if request.tool_changes else {}
        return [{"type": "compaction", "content": reply.value, **changes}]
    if reply.content is None:
        blocks = with_server_work(_answer(reply.value, request, files), reply, request, files)
    else:
        blocks = [dict(block) for block in reply.content]
    for block in blocks:
        if block.get("type") == "tool_use":
            block.setdefault("id", new_id("toolu"))
    start = next((at for at, block in enumerate(blocks) if "tool_use_id" not in block), len(blocks))
    still_in_code = start < len(blocks) and "caller" in blocks[start]
    if reply.thinking is None and reply.content is None and thinks(request, model) and not still_in_code:
        settings = request.get("thinking") or {}
        shown = settings.get("display", "summarized" if settings.get("type") == "enabled" else "omitted") != "omitted"
        blocks.insert(start, {"type": "thinking", "thinking": "Simulated thinking." if shown else ""})
    elif reply.thinking:
        blocks.insert(start, {"type": "thinking", "thinking": "" if reply.thinking is True else reply.thinking})
    return blocks


def _answer(value: Any, request: Request, files: Files) -> list[Json]:
    if value is ...:
        return []
    items = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(item, ToolUse | Cited) for item in items):
        return [_block(item, request, files) for item in items]
    data = to_jsonable_python(value, by_alias=True)
    tool = None if request.schema else output_tool(request)
    if schema := request.schema or (tool and tool.get("input_schema")):
        fitter = Fitter(schema, grammar=not tool or bool(tool.get("strict")))
        if not isinstance(value, str) or fitter.wants_string():
            data = fitter.whole(data)
            if tool:
                return [{"type": "tool_use", "name": tool["name"], "input": data}]
            return [{"type": "text", "text": compact(data)}]
    text = data if isinstance(value, str) else compact(data)
    return [{"type": "text", "text": text}] if text else []


def _block(item: ToolUse | Cited | str, request: Request, files: Files) -> Json:
    if isinstance(item, Cited):
        return cited_block(item, request, files)
    if isinstance(item, ServerCall):
        return server_call(item.name, item.args)
    return _call(item, request) if isinstance(item, ToolUse) else {"type": "text", "text": item}


def _call(call: ToolUse, request: Request) -> Json:
    tool = request.tools.get(call.name) or request.declared.get(call.name, {})
    fitter = Fitter(tool.get("input_schema", {}), grammar=bool(tool.get("strict")))
    args, _ = fitter.fit(to_jsonable_python(call.args, by_alias=True), fitter.root)
    return {"type": "tool_use", "name": call.name, "input": args}


def message_for(content: list[Json], reply: Reply, request: Request, prompt_usage: Json) -> Json:
    last = content[-1]["type"] if content else None
    if last in SERVER_CALLS and reply.content is None:
        last = "tool_use" if any(block["type"] == "tool_use" for block in content) else "pause_turn"
    stop_reason = reply.stop_reason or (last if last in ("tool_use", "compaction", "pause_turn") else "end_turn")
    output = sum(tokens_of(block) for block in content if "tool_use_id" not in block)
    if output > request["max_tokens"] and not (reply.stop_reason or reply.usage):
        content, output, stop_reason = _cut(content, request["max_tokens"]), request["max_tokens"], "max_tokens"
    usage = prompt_usage | {"output_tokens": output}
    if request.get("compaction"):
        usage = dict.fromkeys(usage, 0) | {"cache_creation": None, "iterations": [{"type": "compaction", **usage}]}
    usage |= {name: request[name] for name in ("inference_geo", "speed") if request.get(name)}
    refusal = {"type": "refusal", "category": None, "explanation": None} if stop_reason == "refusal" else None
    return {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": reply.model or request["model"],
        "content": content,
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "stop_details": reply.stop_details or refusal,
        "usage": usage | {"service_tier": "batch" if request.custom_id else "standard"} | (reply.usage or {}),
    }


def _cut(blocks: list[Json], max_tokens: int) -> list[Json]:
    """What the model has written when `max_tokens` runs out."""
    kept = []
    for block in blocks:
        if max_tokens <= 0:
            break
        if tokens_of(block) <= max_tokens or block["type"] not in ("text", "tool_use"):
            kept.append(block)
        elif block["type"] == "text":
            kept.append(block | {"text": block["text"][: max_tokens * CHARS_PER_TOKEN]})
        else:
            kept.append(block | {"input": {}})
        max_tokens -= 0 if "tool_use_id" in block else tokens_of(block)
    return kept
