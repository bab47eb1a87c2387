"""What a stream yields. `Text` and `Partial` are provisional until the result."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Literal, TypeAlias

__all__ = ["Event", "Partial", "Reset", "Text", "Thinking", "ToolCall", "ToolResult", "Waiting"]


@dataclass(slots=True)
class _Event:
    type: ClassVar[str]

    def to_json(self) -> dict[str, Any]:
        return {"type": self.type, **asdict(self)}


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
class Thinking(_Event):
    """The model has begun to think. What it thinks is never shown."""

    type: ClassVar[Literal["thinking"]] = "thinking"


@dataclass(slots=True)
class ToolCall(_Event):
    type: ClassVar[Literal["tool_call"]] = "tool_call"
    id: str
    name: str
    args: dict[str, Any]


@dataclass(slots=True)
class ToolResult(_Event):
    type: ClassVar[Literal["tool_result"]] = "tool_result"
    id: str
    name: str
    text: str
    is_error: bool = False


@dataclass(slots=True)
class Reset(_Event):
    """Discard this reply so far: another takes its place."""

    type: ClassVar[Literal["reset"]] = "reset"
    reason: str


@dataclass(slots=True)
class Waiting(_Event):
    """These calls wait for a person's approval."""

    type: ClassVar[Literal["waiting"]] = "waiting"
    calls: list[ToolCall]

    def to_json(self) -> dict[str, Any]:
        return {"type": self.type, "calls": [call.to_json() for call in self.calls]}


Event: TypeAlias = Text | Partial | Thinking | ToolCall | ToolResult | Reset | Waiting
Emit: TypeAlias = Callable[[Event], None]
