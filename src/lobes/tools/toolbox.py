"""A set of tools, as the model sees it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from .._util.jsonio import Json
from ..errors import ConfigError
from .base import Tool
from .definitions import TOOL_SEARCH, server_tool
from .function import FunctionTool, tool
from .mcp import MCP

ToolSource: TypeAlias = Tool | Callable[..., Any] | Json | MCP
"""A dict is one of Anthropic's server tools, and is sent as it is."""


class Toolbox:
    def __init__(self, sources: Iterable[ToolSource] = (), notices: Iterable[str] = ()) -> None:
        if isinstance(sources, str | dict) or not isinstance(sources, Iterable):
            raise ConfigError(f"tools must be a list, not {type(sources).__name__}")
        self.notices: Sequence[str] = tuple(notices)
        """Which tools were left out, and why."""
        self._servers: list[MCP] = []
        entries: dict[str, Tool | Json] = {}
        for source in sources:
            if isinstance(source, MCP):
                self._servers.append(source)
                continue
            name, entry = _entry(source)
            if name in entries:
                shown = entry.name if isinstance(entry, Tool) else name
                raise ConfigError(f"two tools are named {shown}: give one, or its MCP server, another name=")
            entries[name] = entry
        # Sorted, so that the order of registration cannot cool the cache.
        self._entries = dict(sorted(entries.items()))
        self.server_tools = [entry for entry in self._entries.values() if not isinstance(entry, Tool)]
        """The dicts that were given."""
        self.definitions = [e.definition if isinstance(e, Tool) else e for e in self._entries.values()]
        if any(tool.deferred for tool in self):
            if not any(it["type"].startswith("tool_search_tool") for it in self.server_tools):
                self.definitions.append(TOOL_SEARCH)
            # The last tool takes the cache mark, which a deferred one cannot.
            self.definitions.sort(key=lambda it: not it.get("defer_loading"))

    def open(self) -> contextlib.AbstractAsyncContextManager["Toolbox"]:
        """Connects the MCP servers for the length of the block, and gives a toolbox that has their tools too."""
        return self._connected() if self._servers else contextlib.nullcontext(self)

    @contextlib.asynccontextmanager
    async def _connected(self) -> AsyncIterator["Toolbox"]:
        from .._util.extras import require

        require("mcp", "mcp")
        from .connection import connect

        async with connect(self._servers) as (tools, notices):
            yield Toolbox([*self._entries.values(), *tools], notices)

    @contextlib.asynccontextmanager
    async def kept(self) -> AsyncIterator["Toolbox"]:
        """The same tools, but what `open` connects stays connected until this block ends."""
        async with contextlib.AsyncExitStack() as connections:
            kept = _Kept(self, connections)
            try:
                yield kept
            finally:
                kept.is_over = True

    def get(self, wire_name: str) -> Tool | None:
        entry = self._entries.get(wire_name)
        return entry if isinstance(entry, Tool) else None

    def __iter__(self) -> Iterator[Tool]:
        return (entry for entry in self._entries.values() if isinstance(entry, Tool))

    def __repr__(self) -> str:
        return f"<Toolbox {[*self._entries, *self._servers]}>"


class _Kept(Toolbox):
    def __init__(self, plain: Toolbox, connections: contextlib.AsyncExitStack) -> None:
        super().__init__([*plain._entries.values(), *plain._servers])
        self.is_over = False
        self._connections, self._connecting = connections, asyncio.Lock()
        self._opened: Toolbox | None = None
        self._loop = asyncio.get_running_loop()

    @contextlib.asynccontextmanager
    async def _connected(self) -> AsyncIterator[Toolbox]:
        if self.is_over:
            raise ConfigError("the block that kept the MCP servers connected has ended: use the original agent")
        if asyncio.get_running_loop() is not self._loop:
            raise ConfigError("MCP servers stay in one event loop: use _sync methods with connected_sync, and only so")
        async with self._connecting:
            if self._opened is None or any(tool.is_lost for tool in self._opened):
                await self._connections.aclose()
                self._opened = await self._connections.enter_async_context(super()._connected())
        yield self._opened


def _entry(source: Tool | Callable[..., Any] | Json) -> tuple[str, Tool | Json]:
    if isinstance(source, dict):
        given = server_tool(source)
        return str(given.get("name") or f"{given['type']} {given.get('mcp_server_name', '')}"), given
    made = source if isinstance(source, Tool) else tool(source) if callable(source) else None
    if made is None:
        raise ConfigError(f"a tool is a function, a lobes.MCP or a server tool's dict, not {type(source).__name__}")
    if isinstance(made, FunctionTool) and made.needs_instance:
        raise ConfigError(f"tool {made.name} is a method: take it from an instance, not from the class")
    return made.wire_name, made
