"""Talking to MCP servers, through the official client."""

import asyncio
import base64
import contextlib
import os
import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client

from .._util.jsonio import Json, clean, encode
from ..errors import ConfigError, LobesError, ToolError
from .base import Context, Outcome, Tool, logger
from .mcp import MCP
from .results import content_of_parts

START_SECONDS = 60
MAX_TOOLS = 10_000
MAX_EVENT_BYTES = 64 * 2**20
STDERR_SHOWN = 1000

# The client also makes these up, for a broken connection, a gateway's error or a reply that it cannot read.
_INCONCLUSIVE = (
    types.CONNECTION_CLOSED,
    types.REQUEST_TIMEOUT,
    types.INTERNAL_ERROR,
    types.INVALID_REQUEST,
    types.PARSE_ERROR,
)


@contextlib.asynccontextmanager
async def connect(servers: Sequence[MCP]) -> AsyncIterator[list[Tool]]:
    """The servers start side by side, and have all stopped when the block is left."""
    connections = [Connection(server) for server in servers]
    try:
        yield [tool for connection in connections for tool in await connection.tools()]
    finally:
        for connection in connections:
            connection.scope.cancel()
        await _outlast([connection.task for connection in connections])


async def _outlast(tasks: list[asyncio.Task[None]]) -> None:
    """Wait even if cancelled, since leaving early would orphan a process. The client bounds each of its waits."""
    cancelled = None
    with anyio.CancelScope(shield=True):
        while not all(task.done() for task in tasks):
            try:
                await asyncio.wait(tasks)
            except asyncio.CancelledError as error:
                cancelled = error
    if cancelled:
        raise cancelled


class Connection:
    """A task of its own holds the client, whose task groups would otherwise wrap or cancel the caller's code."""

    def __init__(self, server: MCP) -> None:
        self.server = server
        self.scope = anyio.CancelScope()
        self._listed: asyncio.Future[list[types.Tool]] = asyncio.get_running_loop().create_future()
        self._client: Client | None = None
        self._broke = False
        self._failure = "it was stopped"
        self._remark = ""  # What the server said beside the protocol: its stderr, or an HTTP status.
        self.task = asyncio.create_task(self._hold())

    @property
    def is_lost(self) -> bool:
        return self._broke or self._client is None

    async def tools(self) -> list[Tool]:
        server = self.server
        ends: list[asyncio.Future[Any]] = [self._listed, self.task]
        if not (await asyncio.wait(ends, timeout=START_SECONDS, return_when=asyncio.FIRST_COMPLETED))[0]:
            raise LobesError(f"the MCP server {server.label} did not answer within {START_SECONDS} seconds")
        if not self._listed.done():
            raise LobesError(f"cannot connect to the MCP server {server.label}: {self._failure}{self._remark}")
        listed = self._listed.result()
        if missing := server.allow - {item.name for item in listed}:
            offered = ", ".join(item.name for item in listed) or "none"
            raise ConfigError(f"the MCP server {server.label} has no tool {min(missing)} to allow; it has {offered}")
        return [RemoteTool(self, item) for item in listed]

    async def _hold(self) -> None:
        try:
            with self.scope:
                async with self._transport() as transport, Client(transport, validate_tool_results=False) as client:
                    self._client = client
                    self._listed.set_result(await _list_tools(client))
                    await anyio.sleep_forever()
        except Exception as error:
            self._failure = self._describe(error)
        finally:
            self._client = None

    @contextlib.asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        server = self.server
        if server.url:
            timeout = httpx2.Timeout(START_SECONDS, read=None)
            hooks = {"response": [self._note_status]}
            async with httpx2.AsyncClient(headers=server.headers, timeout=timeout, event_hooks=hooks) as http:
                yield streamable_http_client(
                    server.url, http_client=http, max_sse_event_size=MAX_EVENT_BYTES, keep_open_on_network_error=True
                )
            return
        # The client adds to `env` only a short list of harmless variables.
        child = StdioServerParameters(command=server.command, args=server.args, env=server.env, cwd=server.cwd)
        with tempfile.TemporaryFile("w+", errors="replace") as stderr:
            try:
                yield stdio_client(child, stderr)
            finally:
                # Read more than is shown, so that no secret is cut in two before it is hidden.
                stderr.seek(max(os.fstat(stderr.fileno()).st_size - 64 * STDERR_SHOWN, 0))
                if said := server.redact(stderr.read()).strip()[-STDERR_SHOWN:]:
                    self._remark = f". Its stderr ends:\n{said}"
                    logger.debug("the stderr of the MCP server %s ends:\n%s", server.label, said)

    async def _note_status(self, response: httpx2.Response) -> None:
        self._remark = f" (HTTP {response.status_code})" if response.is_error else ""

    def _describe(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        return self.server.redact(str(error) or type(error).__name__)

    async def call(self, name: str, args: Json) -> Outcome:
        if self._client is None:
            return Outcome.failure("The call did not run: the connection to its server is closed.")
        try:
            result = await self._client.call_tool(name, args)
        except Exception as error:
            why = self._describe(error)
            if isinstance(error, MCPError) and error.code not in _INCONCLUSIVE:
                return Outcome.failure(why)
            self._broke |= getattr(error, "code", None) != types.INTERNAL_ERROR
            logger.error("tool %s of the MCP server %s gave no result: %s", name, self.server.label, why)
            return Outcome.uncertain(f"The server gave no result ({why[:STDERR_SHOWN]}).")
        return Outcome(content_of_parts(_parts(result)), is_error=result.is_error)


class RemoteTool(Tool):
    """Never `read_only`: a server's hints about itself grant nothing."""

    def __init__(self, connection: Connection, listed: types.Tool) -> None:
        server = connection.server
        name = f"{server.name}_{listed.name}" if server.name else listed.name
        schema = {**listed.input_schema, "type": "object"}
        description = listed.description or ""
        # The API refuses these at the root of a schema, and with them the whole request.
        if rules := {key: schema.pop(key) for key in ("allOf", "anyOf", "oneOf") if key in schema}:
            description += f"\n\nThe arguments must also match: {encode(rules).decode()}"
        approval = listed.name not in server.allow
        super().__init__(name, description.strip(), schema, approval=approval, timeout=server.timeout)
        self._connection = connection
        self._remote_name = listed.name

    @property
    def is_lost(self) -> bool:
        return self._connection.is_lost

    def parse(self, args: Json) -> Any:
        """The schema is the server's, and so is the checking."""
        if not isinstance(args, dict):
            raise ToolError("The call did not run: its arguments must be an object.")
        return clean(args)

    async def _invoke(self, ctx: Context[Any], args: Json) -> Outcome:
        return await self._connection.call(self._remote_name, args)


async def _list_tools(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursor = None
    while True:
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if len(tools) > MAX_TOOLS:
            raise LobesError(f"it lists more than {MAX_TOOLS:,} tools")
        if not (cursor := page.next_cursor):
            return tools


def _parts(result: types.CallToolResult) -> Iterator[str | bytes]:
    for block in result.content:
        item = block.resource if isinstance(block, types.EmbeddedResource) else block
        if isinstance(item, types.TextContent | types.TextResourceContents):
            yield item.text
        elif isinstance(item, types.ResourceLink):
            yield item.model_dump_json(include={"name", "uri", "description"}, exclude_none=True)
        else:
            try:
                yield base64.b64decode(item.blob if isinstance(item, types.BlobResourceContents) else item.data)
            except ValueError:
                yield "[Returned, but not shown: a file that is not valid base64.]"
    # Servers are asked to repeat structured content as text, and not all do.
    if result.structured_content is not None and not any(block.type == "text" for block in result.content):
        yield encode(result.structured_content).decode()
