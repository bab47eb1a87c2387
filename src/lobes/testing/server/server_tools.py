"""The blocks that the API's own tools add around a scripted answer, and what their passes add to its usage."""

import re
from collections.abc import Iterator
from itertools import pairwise

from .files import Files
from .prompt import tokens_of
from .script import SERVER_CALLS, Json, Reply, Request, blocks_of, new_id

CODE_CALLER = "code_execution_20260120"


def server_call(name: str, args: Json) -> Json:
    return {"type": "server_tool_use", "id": new_id("srvtoolu"), "name": name, "input": args}


def code_caller(block: Json) -> str | None:
    """The id of the running code that made this call."""
    caller = block.get("caller")
    return str(caller["tool_id"]) if isinstance(caller, dict) and "tool_id" in caller else None


def with_server_work(blocks: list[Json], reply: Reply, request: Request, files: Files) -> list[Json]:
    """Put before an answer the searches and the code that it implies, after the results of calls left open."""
    still_open = _open_calls(request)
    if not still_open and reply.files is None and all(block.keys() == {"type", "text"} for block in blocks):
        return blocks
    work = [*_web_search(blocks, request), *_made_files(reply, files)]
    calls = [block for block in blocks if block["type"] == "tool_use"]
    if calls:
        work += _tool_search(calls, request)
    for call in calls:
        callers = request.declared.get(call["name"], {}).get("allowed_callers") or ["direct"]
        if reply.from_code or "direct" not in callers:
            code = next((each for each in (*still_open, *blocks) if each.get("name") == "code_execution"), None)
            if code is None:
                code = server_call("code_execution", {"code": f"print(await {call['name']}(...))"})
                blocks.insert(blocks.index(call), code)
            kind = next((each for each in callers if each != "direct"), CODE_CALLER)
            call["caller"] = {"type": kind, "tool_id": code["id"]}
    running = set(map(code_caller, calls))
    return [*(_result(call) for call in still_open if call["id"] not in running), *work, *blocks]


def _open_calls(request: Request) -> list[Json]:
    """The server calls that the last reply left without a result."""
    last: Json = next((each for each in reversed(request["messages"]) if each["role"] == "assistant"), {})
    calls: dict[str | None, Json] = {}
    for block in blocks_of(last.get("content")):
        if block["type"] in SERVER_CALLS:
            calls[block["id"]] = block
        elif block["type"] == "tool_use" and (id := code_caller(block)):
            calls.setdefault(id, {"type": "server_tool_use", "id": id, "name": "code_execution"})
        else:
            calls.pop(block.get("tool_use_id"), None)
    return list(calls.values())


def _result(call: Json, found: list[Json] | None = None) -> Json:
    name, found = call["name"], found or []
    content: Json | list[Json]
    if call["type"] == "mcp_tool_use":
        return {"type": "mcp_tool_result", "tool_use_id": call["id"], "is_error": False, "content": []}
    if name == "web_search":
        content = found
    elif name in ("code_execution", "bash_code_execution"):
        content = {"type": f"{name}_result", "stdout": "", "stderr": "", "return_code": 0, "content": found}
    elif name.startswith("tool_search"):
        name, content = "tool_search", {"type": "tool_search_tool_search_result", "tool_references": found}
    else:
        content = {"type": f"{name}_tool_result_error", "error_code": "unavailable"}
    return {"type": f"{name}_tool_result", "tool_use_id": call["id"], "content": content}


def _web_search(blocks: list[Json], request: Request) -> Iterator[Json]:
    pages = {each["url"]: each["title"] for block in blocks for each in block.get("citations", ()) if "url" in each}
    if pages:
        rest = {"type": "web_search_result", "encrypted_content": new_id("page"), "page_age": None}
        yield (call := server_call("web_search", {"query": request.prompt[:100]}))
        yield _result(call, [{"url": url, "title": title, **rest} for url, title in pages.items()])


def _made_files(reply: Reply, files: Files) -> Iterator[Json]:
    if reply.files is not None:
        ids = [files.add(name, data, made=True).id for name, data in reply.files.items()]
        yield (call := server_call("bash_code_execution", {"command": "python simulated.py"}))
        yield _result(call, [{"type": "bash_code_execution_output", "file_id": id} for id in ids])


def _tool_search(calls: list[Json], request: Request) -> Iterator[Json]:
    unseen = dict.fromkeys(call["name"] for call in calls if call["name"] not in request.tools)
    names = [name for name in unseen if request.declared.get(name, {}).get("defer_loading")]
    if names and (search := next((name for name in request.tools if name.startswith("tool_search_tool_")), None)):
        args = {"pattern": "|".join(map(re.escape, names))} if search.endswith("regex") else {"query": " ".join(names)}
        yield (call := server_call(search, args))
        yield _result(call, [{"type": "tool_reference", "tool_name": name} for name in names])


def summed_usage(first: Json, content: list[Json], request: Request) -> Json:
    """The model reads everything again after each server result, and the API reports the sum of those passes."""
    if not any("tool_use_id" in block for block in content):
        return first
    passes = written = reread = searches = 0
    for block, following in pairwise([*content, None]):
        assert block is not None
        written += tokens_of(block)
        searches += block["type"] == "web_search_tool_result"
        if "tool_use_id" in block:
            written += sum(tokens_of(request.declared.get(name, {})) for name in request.references(block))
            if following and "tool_use_id" not in following and block is not content[0] and not code_caller(block):
                passes, reread = passes + 1, reread + written
    cached = first["cache_read_input_tokens"] + first["cache_creation_input_tokens"]
    return first | {
        "input_tokens": first["input_tokens"] * (1 + passes) + reread,
        "cache_read_input_tokens": first["cache_read_input_tokens"] + cached * passes,
        "server_tool_use": {"web_search_requests": searches, "web_fetch_requests": 0},
    }
