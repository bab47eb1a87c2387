"""What was asked, what to answer, and the list that pairs them."""

import secrets
import threading
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal, TypeAlias, get_args

Json: TypeAlias = dict[str, Any]
When: TypeAlias = "str | Callable[[Request], object] | None"

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
Fault: TypeAlias = Literal["error", "cut", "drop", "stall", "pings"]
FAULTS = get_args(Fault)
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")


def new_id(prefix: str) -> str:
    return f"{prefix}_sim{secrets.token_hex(10)}"


def blocks_of(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def text_of(content: Any) -> str:
    """The text of some content, that of tool results, search results and text documents included."""
    pieces = []
    for block in blocks_of(content):
        if block.get("type") == "text":
            pieces.append(block["text"])
        elif block.get("type") in ("tool_result", "search_result"):
            pieces.append(text_of(block.get("content")))
        elif block.get("type") == "document" and block["source"].get("type") == "text":
            pieces.append(block["source"]["data"])
        elif block.get("type") == "document" and block["source"].get("type") == "content":
            pieces.append(text_of(block["source"]["content"]))
    return "\n".join(pieces)


class Request(dict[str, Any]):
    """The body of one request, with how it came and how it ended."""

    def __init__(self, body: Json, headers: Mapping[str, str], custom_id: str | None = None) -> None:
        super().__init__(body)
        self.headers = headers
        self.custom_id = custom_id
        """Set on a row of a batch."""
        self.status: int | None = None
        self.error: str | None = None
        self.response: Json | None = None
        self.usage: Json | None = None
        self.cost = Decimal(0)

    @cached_property
    def betas(self) -> list[str]:
        return [name.strip() for name in self.headers.get("anthropic-beta", "").split(",") if name.strip()]

    @property
    def version(self) -> str | None:
        return self.headers.get("anthropic-version")

    @property
    def container(self) -> str | None:
        """The id of the container that it names."""
        container = self.get("container")
        return container.get("id") if isinstance(container, dict) else container

    @property
    def forces_tool(self) -> bool:
        return self.get("tool_choice", {}).get("type") in ("any", "tool")

    @cached_property
    def system(self) -> str:
        """The text of the system prompt and of all system messages."""
        later = [message.get("content") for message in self["messages"] if message["role"] == "system"]
        return "\n".join(text_of(content) for content in (self.get("system"), *later) if content)

    @cached_property
    def prompt(self) -> str:
        """The text of the last user turn."""
        return text_of(self._last_turn)

    @property
    def results(self) -> list[Json]:
        """The tool results in the last user turn."""
        return [block for block in self._last_turn if block["type"] == "tool_result"]

    @cached_property
    def blocks(self) -> list[Json]:
        """Every content block of every message, those inside tool results too, in order."""
        blocks = []
        for message in self["messages"]:
            for block in blocks_of(message.get("content")):
                blocks.append(block)
                if block["type"] == "tool_result" and isinstance(block.get("content"), list):
                    blocks += block["content"]
        return blocks

    @cached_property
    def declared(self) -> dict[str, Json]:
        """The tools in the request's `tools` by name, deferred ones too."""
        return {tool["name"]: tool for tool in self.get("tools") or () if "name" in tool}

    @staticmethod
    def references(block: Json) -> list[str]:
        """The names of the tools that a search's result has found."""
        content = block.get("content")
        found = content.get("tool_references") if isinstance(content, dict) else content
        return [each["tool_name"] for each in found if "tool_name" in each] if isinstance(found, list) else []

    @cached_property
    def tools(self) -> dict[str, Json]:
        """The tools on offer by name, after any searches and changes in mid-conversation."""
        declared = dict(self.declared)
        offered = {name: tool for name, tool in declared.items() if not tool.get("defer_loading")}
        if len(offered) < len(declared):
            found = (name for block in self.blocks for name in self.references(block))
            offered |= {name: declared[name] for name in found if name in declared}
        for change in self.tool_changes:
            tool = change["tool"].get("definition") or change["tool"]
            name = tool.get("name")
            if "definition" in change["tool"]:
                declared[name] = tool
            if change["type"] == "tool_removal":
                offered.pop(name, None)
            elif name in declared:
                offered[name] = declared[name]
        return offered

    @cached_property
    def tool_changes(self) -> list[Json]:
        changes: list[Json] = []
        for index, message in enumerate(self["messages"]):
            for block in blocks_of(message.get("content")) if index == 0 or message["role"] == "system" else ():
                if block["type"] in ("tool_addition", "tool_removal"):
                    changes.append(block)
                elif block["type"] == "compaction":
                    changes += block.get("tool_changes") or ()
        return changes

    @property
    def schema(self) -> Json | None:
        """The schema of the structured output that is asked for."""
        format = (self.get("output_config") or {}).get("format") or self.get("output_format")
        return format["schema"] if format else None

    @cached_property
    def _last_turn(self) -> list[Json]:
        turn: list[Json] = []
        for message in reversed(self["messages"]):
            if message["role"] == "user":
                turn[:0] = blocks_of(message.get("content"))
            elif turn and message["role"] == "assistant":
                break
        return turn

    def matches(self, when: When) -> bool:
        if isinstance(when, str):
            return when in self.prompt or when in self.system
        return when is None or bool(when(self))


@dataclass(frozen=True)
class ToolUse:
    name: str
    args: Json


class ServerCall(ToolUse):
    """A call of one of the API's own tools that stays open. Its result opens the next reply."""

    def __init__(self, name: str, /, **args: Any) -> None:
        super().__init__(name, args)


@dataclass(frozen=True)
class Cited:
    """Text with a citation: of the document or search result that holds `quote`, or of a page on the web."""

    text: str
    _: KW_ONLY
    quote: str | None = None
    """By default, the text itself."""
    title: str | None = None
    """Picks the document or search result, or names the web page."""
    page: int | None = None
    """The page of a PDF. The simulator does not read PDFs, so it takes the quote on trust."""
    url: str | None = None


@dataclass(eq=False)
class Failure(Exception):
    """An error response. In place of a status, "drop" closes the connection and "stall" never answers."""

    status: int | Literal["drop", "stall"] = 529
    message: str | None = None
    _: KW_ONLY
    retry_after: float | None = None
    code: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    """What the error's `details` hold beside its `code`."""
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0

    def __post_init__(self) -> None:
        if not isinstance(self.status, int) and self.status not in ("drop", "stall"):
            raise ValueError(f'a failure is an HTTP status, "drop" or "stall", not {self.status!r}')

    def body(self) -> Json:
        kind = ERROR_TYPES.get(self.status, "api_error") if isinstance(self.status, int) else "api_error"
        error: Json = {"type": kind, "message": self.message or f"Simulated {kind}"}
        if self.code:
            error["details"] = {"error_code": self.code, **self.details}
        return {"type": "error", "error": error}


class Rejection(Failure):
    """The API's own refusal of a request, which no script asked for."""


def invalid(message: str) -> Rejection:
    return Rejection(400, message)


@dataclass(frozen=True)
class Reply:
    """One response. `value` is text, typed data, a `Call`, a `Cited`, or a list of those and text."""

    value: Any = ...
    _: KW_ONLY
    content: list[Json] | None = None
    """Content blocks to send in place of `value`."""
    files: Mapping[str, bytes | str] | None = None
    """Files that code execution makes before the answer, by name."""
    from_code: bool = False
    """Whether running code makes the calls. It always does for a tool whose `allowed_callers` lack "direct"."""
    container: bool | str | None = None
    """Whether to name a container, or its id. By default, a reply that runs code does."""
    stop_reason: str | None = None
    stop_details: Json | None = None
    thinking: bool | str | None = None
    """Whether to think, or what. `None` leaves it to the model and the request."""
    usage: Json | None = None
    """Fields that replace the counted ones."""
    model: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0
    """Seconds before the response begins."""
    pace: float = 0
    """Seconds before each delta."""
    chunk: int = 16
    """Characters in a delta."""
    fault: Fault | Failure | None = None
    after: int | None = None
    """How many text or tool-input deltas come before the fault. The default is half of them."""

    def __post_init__(self) -> None:
        if isinstance(self.fault, str) and self.fault not in FAULTS:
            raise ValueError(f"a fault is a Failure or one of {', '.join(FAULTS)}, not {self.fault!r}")

    @property
    def error(self) -> Failure | None:
        """The error event of a stream, which without a stream is the response."""
        if self.fault == "error":
            return Failure()
        return self.fault if isinstance(self.fault, Failure) else None


@dataclass(eq=False)
class Step:
    answer: Reply | Failure
    when: When
    times: int | None


class Script:
    """The first step that matches answers. Those that match anything for ever come last, so as to hide none."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.standing: Reply | Failure | None = None
        self._lock = threading.RLock()

    def add(self, answer: Reply | Failure, when: When, times: int | None) -> None:
        with self._lock:
            if when is None and times is None:
                self.standing = answer
            elif times is None or times > 0:
                self.steps.append(Step(answer, when, times))

    def take(self, request: Request) -> Reply | Failure | None:
        with self._lock:
            for step in self.steps:
                if request.matches(step.when):
                    if step.times is not None:
                        step.times -= 1
                        if not step.times:
                            self.steps.remove(step)
                    return step.answer
            return self.standing
