"""Talking to MCP servers, through the official client."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client

from .._util.jsonio import Json, encode
from ..core.schema import Invalid
from ..errors import ConfigError, LobesError, ToolError
from .arguments import as_object, from_schema, invalid_arguments
from .base import Context, Outcome, Tool, logger
from .mcp import MCP
from .mcp_results import parts_of
from .mcp_text import ENCODING, mend_response
from .results import content_of_parts

START_SECONDS = 60
SIGN_IN_SECONDS = 300  # More for a server with `auth`, since a person may have to sign in.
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
async def connect(servers: Sequence[MCP]) -> AsyncIterator[tuple[list[Tool], list[str]]]:
    """The servers' tools, and a notice for each that is left out.

    The servers start side by side, and have all stopped when the block is left.
    """
    connections = [Connection(server) for server in servers]
    try:
        tools = [tool for connection in connections for tool in await connection.tools()]
        yield tools, [notice for connection in connections for notice in connection.notices]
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
        self.notices: list[str] = []
        self._offered: list[Any] = []  # The listing as it came.
        self._listed: asyncio.Future[set[str]] = asyncio.get_running_loop().create_future()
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
        seconds = START_SECONDS + (SIGN_IN_SECONDS if server.auth else 0)
        if not (await asyncio.wait(ends, timeout=seconds, return_when=asyncio.FIRST_COMPLETED))[0]:
            raise LobesError(f"the MCP server {server.label} did not answer within {seconds} seconds")
        if not self._listed.done():
            raise LobesError(f"cannot connect to the MCP server {server.label}: {self._failure}{self._remark}")
        names = dict.fromkeys(filter(None, map(_name_of, self._offered)))
        for wanted, purpose in ((server.only or frozenset(), "for only="), (server.allow, "to allow")):
            if missing := wanted - names.keys():
                why = f"has no tool {min(missing)} {purpose}; it has {', '.join(names) or 'none'}"
                raise ConfigError(f"the MCP server {server.label} {why}")
        return await asyncio.to_thread(self._usable, self._listed.result())

    def _usable(self, accepted: set[str]) -> list[Tool]:
        """`accepted` names the tools that the client is willing to call."""
        server = self.server
        tools: dict[str, Tool] = {}
        for item in self._offered:
            name = _name_of(item)
            if server.only is not None and name not in server.only:
                continue
            try:
                if name not in accepted:
                    raise ConfigError("it breaks the protocol's rules" if name else "it has no name")
                if name in tools:
                    raise ConfigError("the server lists that name twice, and the first is used")
                tools[name] = RemoteTool(self, item)
            except ConfigError as error:
                why = server.redact(str(error))
                self.notices.append(f"the tool {name!r:.100} of the MCP server {server.label} is left out: {why}")
                logger.warning("%s", self.notices[-1])
        return list(tools.values())

    async def _hold(self) -> None:
        try:
            with self.scope:
                async with (
                    self._transport() as transport,
                    Client(transport, validate_tool_results=False, middleware=[self._intercept]) as client,
                ):
                    self._client = client
                    self._listed.set_result(await self._list_tools(client))
                    await anyio.sleep_forever()
        except Exception as error:
            self._failure = self._describe(error)
        finally:
            self._client = None

    async def _list_tools(self, client: Client) -> set[str]:
        names: set[str] = set()
        cursor = None
        while True:
            page = await client.list_tools(cursor=cursor)
            names |= {tool.name for tool in page.tools}
            if len(self._offered) > MAX_TOOLS:
                raise LobesError(f"it lists more than {MAX_TOOLS:,} tools")
            if not (cursor := page.next_cursor):
                return names

    async def _intercept(self, message: Any, send: Callable[[Any], Awaitable[Json]]) -> Json:
        """Takes listings and results past the client's validation, which refuses all of one for a single odd part."""
        result = await send(message)
        if message.method == "tools/list" and isinstance(tools := result.get("tools"), list):
            if not self._listed.done():
                self._offered += tools
            return result | {"tools": [_outline(item) for item in tools if _name_of(item)]}
        if message.method == "tools/call" and result.get("resultType", "complete") == "complete":
            return {"resultType": "complete", "content": [], "structuredContent": result}
        return result

    @contextlib.asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        server = self.server
        if server.url:
            timeout = httpx2.Timeout(START_SECONDS, read=None)
            hooks: Json = {"response": [self._note_status, mend_response]}
            http = httpx2.AsyncClient(headers=server.headers, auth=server.auth, timeout=timeout, event_hooks=hooks)
            async with http:
                yield streamable_http_client(
                    server.url, http_client=http, max_sse_event_size=MAX_EVENT_BYTES, keep_open_on_network_error=True
                )
            return
        # The client adds to `env` only a short list of harmless variables.
        child = StdioServerParameters(
            command=server.command, args=server.args, env=server.env, cwd=server.cwd, encoding=ENCODING
        )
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

    async def call(self, ctx: Context[Any], name: str, args: Json) -> Outcome:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            ctx.progress(message or (f"{progress:g} of {total:g}" if total else f"{progress:g}"))

        if self._client is None:
            return Outcome.failure("The call did not run: the connection to its server is closed.")
        try:
            result = (await self._client.call_tool(name, args, progress_callback=report)).structured_content
        except Exception as error:
            why = self._describe(error)
            if isinstance(error, MCPError) and error.code not in _INCONCLUSIVE:
                details = "" if error.data in (None, "") else f"\n{self.server.redact(encode(error.data).decode())}"
                return Outcome.failure(why + details)
            self._broke |= getattr(error, "code", None) != types.INTERNAL_ERROR
            logger.error("tool %s of the MCP server %s gave no result: %s", name, self.server.label, why)
            return Outcome.uncertain(f"The server gave no result ({why[:STDERR_SHOWN]}).")
        return Outcome(content_of_parts(parts_of(result)), is_error=result.get("isError") in (True, "true"))


class RemoteTool(Tool):
    """A tool of an MCP server. It is never `read_only`: a server's hints about itself grant nothing."""

    def __init__(self, connection: Connection, listed: Json) -> None:
        server, name, description = connection.server, listed["name"], listed.get("description")
        if isinstance(execution := listed.get("execution"), dict) and execution.get("taskSupport") == "required":
            raise ConfigError("it runs only as an MCP task, which lobes does not start")
        self._arguments = from_schema(listed.get("inputSchema") or {})
        super().__init__(
            f"{server.name}_{name}" if server.name else name,
            description.strip() if isinstance(description, str) else None,
            self._arguments.schema,
            approval=name not in server.allow,
            timeout=server.timeout,
            deferred=server.deferred,
        )
        self._connection = connection
        self._remote_name = name

    @property
    def is_lost(self) -> bool:
        return self._connection.is_lost

    def parse(self, args: Json) -> Json:
        try:
            return self._arguments.take(self._names.restore(as_object(args)))
        except Invalid as invalid:
            raise invalid_arguments(invalid) from None
        except Exception as error:  # A fault of this tool's schema must not end the turn.
            raise ToolError(self._explain(error)) from None

    async def _invoke(self, ctx: Context[Any], args: Json) -> Outcome:
        return await self._connection.call(ctx, self._remote_name, args)


def _name_of(listed: Any) -> str:
    return name if isinstance(listed, dict) and isinstance(name := listed.get("name"), str) else ""


def _outline(listed: Json) -> Json:
    """What the client needs of a tool: its name, and the properties, some of which may ask to be sent as headers."""
    schema = listed.get("inputSchema")
    fields = schema.get("properties") if isinstance(schema, dict) else None
    kept = {name: it for name, it in fields.items() if isinstance(it, dict)} if isinstance(fields, dict) else {}
    return {"name": listed["name"], "inputSchema": {"type": "object", "properties": kept}}
