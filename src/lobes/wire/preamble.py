"""The system prompt and the tools as they are sent, and what they tell about a request."""

import hashlib
from functools import cached_property

from .._util.jsonio import Json, encode
from ..core.blocks import text_block
from ..core.log import Entry

_WEB_TOOLS = ("web_search_", "web_fetch_")
_WEB_TOOLS_RUN_CODE_FROM = "20260209"


class Preamble:
    """Made once for each `setup` entry, however many tools that holds."""

    def __init__(self, system: str, tools: list[Json]) -> None:
        self.system = [encode(text_block(system))] if system.strip() else []
        self.tools = [encode(tool) for tool in tools]
        self.tools_size = sum(map(len, self.tools))
        """In bytes, like `size`, and without the deferred tools."""
        self.marks: list[object] = []
        """The cache marks that the caller has put on tools."""
        self.markable = -1
        """The index of the tool that takes the cache mark, or -1."""
        self.deferred: dict[str, int] = {}
        """The size in bytes of each tool that is no part of the prompt until a search finds it."""
        self.strict = self.has_server_tools = self.runs_code = self.code_is_free = False
        for index, tool in enumerate(tools):
            if tool.get("defer_loading"):
                self.deferred[tool.get("name", "")] = len(self.tools[index])
                self.tools_size -= len(self.tools[index])
            else:
                self.markable = -1 if "cache_control" in tool else index
                self.marks += [tool["cache_control"]] if tool.get("cache_control") else []
            self.strict |= bool(tool.get("strict"))
            if "code_execution" in str(tool.get("allowed_callers", "")):  # That alone lets the model run code.
                self.runs_code = self.has_server_tools = True
            if (kind := tool.get("type")) and kind != "custom":
                kind, self.has_server_tools = str(kind), True
                self.code_is_free |= kind.startswith(_WEB_TOOLS) and kind[-8:] >= _WEB_TOOLS_RUN_CODE_FROM
                self.runs_code |= self.code_is_free or kind.startswith("code_execution_")
        self.size = self.tools_size + sum(map(len, self.system))

    @cached_property
    def tools_digest(self) -> str:
        return hashlib.sha256(b"".join(self.tools)).hexdigest()


def preamble_of(setup: Entry, allow_strict: bool = True) -> Preamble:
    if setup.encoded is None:
        setup.encoded = Preamble(setup.data["system"], setup.data["tools"])
    preamble: Preamble = setup.encoded
    if allow_strict or not preamble.strict:
        return preamble
    tools = [{key: value for key, value in tool.items() if key != "strict"} for tool in setup.data["tools"]]
    return Preamble(setup.data["system"], tools)
