"""An MCP server on the official package: over stdio, or over HTTP on the listening socket given as an argument."""

import asyncio
import json
import os
import socket
import sys

import uvicorn
from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("shop")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="fs.picture")
def picture():
    return ["A chart:", Image(data=b"\x89PNG\r\n\x1a\n" + bytes(16), format="png")]


@server.tool()
def about() -> str:
    return json.dumps({"pid": os.getpid(), "env": dict(os.environ), "cwd": os.getcwd()})


@server.tool()
def refuse() -> str:
    raise ToolError("out of stock")


@server.tool()
async def hang() -> str:
    await asyncio.sleep(600)


@server.tool()
def die() -> str:
    os._exit(1)


async def guarded(scope, receive, send):
    if scope["type"] == "http" and (b"authorization", b"Bearer right-token") not in scope["headers"]:
        await send({"type": "http.response.start", "status": 401, "headers": []})
        await send({"type": "http.response.body"})
    else:
        await app(scope, receive, send)


if sys.argv[1:]:
    app = server.streamable_http_app()
    uvicorn.Server(uvicorn.Config(guarded, log_level="error")).run([socket.socket(fileno=int(sys.argv[1]))])
else:
    server.run()
