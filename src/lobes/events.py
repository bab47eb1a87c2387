"""What a stream yields. `Text` and `Partial` are provisional until the result."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeAlias

__all__ = [
    "Citation",
    "Event",
    "Item",
    "Partial",
    "Progress",
    "Reset",
    "Text",
    "Thinking",
    "ToolCall",
    "ToolResult",
    "Waiting",
]

_IF_SET = ("source", "server", "external")


@dataclass(slots=True)
class _Event:
    type: ClassVar[str]
    source: tuple[str, ...] = field(default=(), kw_only=True)
    """Empty for the call's own events. For a child's, the names of the tools that lead to it, outermost first."""

    def to_json(self) -> dict[str, Any]:
        plain: dict[str, Any] = {"type": self.type}
        for name in self.__dataclass_fields__:
            if (value := getattr(self, name)) or name not in _IF_SET:
                plain[name] = list(value) if isinstance(value, tuple) else value
        return plain


@dataclass(slots=True)
class Text(_Event):
    """More text of the reply."""

    type: ClassVar[Literal["text"]] = "text"
    text: str


@dataclass(slots=True)
class Partial(_Event):
    """The typed answer so far, as unvalidated JSON data."""

    type: ClassVar[Literal["partial"]] = "partial"
    value: Any


@dataclass(slots=True)
class Item(_Event):
    """An item of a list in the typed answer, whole and of its type. `path` leads to the list."""

    type: ClassVar[Literal["item"]] = "item"
    path: tuple[str | int, ...]
    index: int
    value: Any

    def to_json(self) -> dict[str, Any]:
        from pydantic_core import to_jsonable_python

        return _Event.to_json(self) | {"value": to_jsonable_python(self.value)}


@dataclass(slots=True)
class Thinking(_Event):
    """The model has begun to think. What it thinks is never shown."""

    type: ClassVar[Literal["thinking"]] = "thinking"


@dataclass(slots=True)
class ToolCall(_Event):
    type: ClassVar[Literal["tool_call"]] = "tool_call"
    id: str
    name: str
    args: dict[str, Any]
    server: bool = field(default=False, kw_only=True)
    """Anthropic runs it."""
    external: bool = field(default=False, kw_only=True)
    """It waits for someone to give its result, and not for approval."""


@dataclass(slots=True)
class ToolResult(_Event):
    type: ClassVar[Literal["tool_result"]] = "tool_result"
    id: str
    name: str
    text: str
    is_error: bool = False


@dataclass(slots=True)
class Progress(_Event):
    """What a running tool has passed to `ctx.progress`. The model never sees it."""

    type: ClassVar[Literal["progress"]] = "progress"
    id: str
    name: str
    text: str


@dataclass(slots=True, unsafe_hash=True)
class Citation(_Event):
    """A source that the answer cites."""

    type: ClassVar[Literal["citation"]] = "citation"
    quote: str
    title: str | None = None
    url: str | None = None
    pages: tuple[int, ...] = ()
    """The pages of a PDF that the quote is on, counted from 1."""
    span: tuple[int, int] | None = None
    """The start and end, in the answer's text, of what it supports."""


@dataclass(slots=True)
class Reset(_Event):
    """Discard this reply so far: another takes its place."""

    type: ClassVar[Literal["reset"]] = "reset"
    reason: str


@dataclass(slots=True)
class Waiting(_Event):
    """These calls wait for a person's approval, or for their results."""

    type: ClassVar[Literal["waiting"]] = "waiting"
    calls: list[ToolCall]

    def to_json(self) -> dict[str, Any]:
        return {"type": self.type, "calls": [call.to_json() for call in self.calls]}


Event: TypeAlias = Text | Partial | Item | Thinking | ToolCall | ToolResult | Progress | Citation | Reset | Waiting
Emit: TypeAlias = Callable[[Event], None]
