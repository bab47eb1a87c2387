"""A stdio MCP server of the older protocol. It starts at once, and a call's arguments are its reply.

With a `tools.json` in its folder it lists those tools, and all of them but `echo` return their arguments as text.
"""

import json
import os
import sys
import time
from pathlib import Path

PAGES = {
    None: {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}], "nextCursor": "2"},
    "2": {"tools": [{"name": "either", "inputSchema": {"type": "object", "anyOf": [{"required": ["a"]}]}}]},
}
if Path("tools.json").exists():
    PAGES = {None: {"tools": json.loads(Path("tools.json").read_text())}}

Path("pid").write_text(str(os.getpid()))
for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params") or {}
    if "id" not in request or "mute" in sys.argv:
        continue
    if request["method"] == "initialize":
        info = {"name": "plain", "version": "1"}
        reply = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
    elif request["method"] == "tools/list":
        reply = {"result": PAGES[params.get("cursor")]}
    elif request["method"] == "tools/call" and params["name"] == "echo":
        reply = params["arguments"]
    elif request["method"] == "tools/call":
        reply = {"result": {"content": [{"type": "text", "text": json.dumps(params["arguments"])}]}}
    else:
        reply = {"error": {"code": -32601, "message": "no such method"}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
if "stubborn" in sys.argv:
    time.sleep(60)
