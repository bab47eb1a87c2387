"""`ChatRequest`: what the AI SDK's `useChat` posts, reduced to what can be believed."""

import base64
import binascii
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError

from .._util.jsonio import Json
from ..documents import Document
from ..errors import ConfigError, ToolError


class UIMessage(BaseModel):
    id: str
    role: Literal["system", "user", "assistant"]
    parts: list[Json]


class ChatBody(BaseModel):
    """Only the last message is read. Other fields are ignored."""

    id: str = Field(description="The chat, which is the session's id.")
    messages: list[UIMessage] = Field(min_length=1)
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = Field(None, alias="messageId")


@dataclass(frozen=True, slots=True)
class ChatRequest:
    """The last message of a request. The rest is the browser's claim of what was said, and the store knows better."""

    session: str
    message_id: str
    action: Literal["send", "results", "regenerate", "edit"]
    prompt: str = ""
    attach: list[Document] = field(default_factory=list)
    outputs: dict[str, Any] = field(default_factory=dict)
    """For "results", all the tool outputs in the message. Use only those of calls that wait and are `external`."""
    shown: frozenset[str] = frozenset()
    """For "results", the ids of the parts that the browser has."""

    @classmethod
    def parse(cls, body: Json | ChatBody) -> Self:
        """From the request's JSON. Raises `ConfigError`."""
        try:
            chat = ChatBody.model_validate(body)
        except ValidationError as error:
            first = error.errors()[0]
            raise ConfigError(f"not a chat request: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
        last, regenerates = chat.messages[-1], chat.trigger == "regenerate-message"
        if last.role == "assistant" and not regenerates:
            ids = (part.get("toolCallId", part.get("id")) for part in last.parts)
            shown = frozenset(id for id in ids if isinstance(id, str))
            return cls(chat.id, last.id, "results", outputs=_outputs(last.parts), shown=shown)
        if last.role != "user":
            raise ConfigError("the last message must be the user's")
        prompt = "\n\n".join(_text(part, "text") for part in last.parts if part.get("type") == "text")
        attach = [_document(part) for part in last.parts if part.get("type") == "file"]
        if regenerates:
            return cls(chat.id, last.id, "regenerate", prompt, attach)
        return cls(chat.id, last.id, "edit" if chat.message_id == last.id else "send", prompt, attach)


def from_base64(data: str) -> bytes:
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except (binascii.Error, ValueError):
        raise ConfigError("a file's data must be base64") from None


def _document(part: Json) -> Document:
    kind, _, data = _text(part, "url").partition(",")
    if not (kind.startswith("data:") and kind.endswith(";base64")):
        raise ConfigError("a file must be sent as its bytes, in a base64 data: URL")
    return Document(from_base64(data), title=part.get("filename"), cite=True)


def _outputs(parts: list[Json]) -> dict[str, Any]:
    outputs = {}
    for part in parts:
        if part.get("state") == "output-available":
            outputs[_text(part, "toolCallId")] = part.get("output")
        elif part.get("state") == "output-error":
            outputs[_text(part, "toolCallId")] = ToolError(_text(part, "errorText"))
    return outputs


def _text(part: Json, name: str) -> str:
    if not isinstance(value := part.get(name), str):
        raise ConfigError(f"a part of the message has no text in {name!r}")
    return value
