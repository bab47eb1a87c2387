"""Receiving one response, JSON or SSE, in chunks of any size. No I/O happens here."""

from collections.abc import Callable, Mapping
from typing import Any

from .._util.jsonio import Json, decode
from ..core.blocks import THINKING, answer_text
from ..core.citations import server_result
from ..core.log import check_blocks
from ..errors import APIError
from ..events import Event, Text, Thinking, ToolCall, ToolResult
from .dialects import INPUT_COUNTS, USABLE_STOPS, normalise, stop_reason
from .failures import failure, request_id
from .history import is_server_call, is_server_result

MAX_REPLY_BYTES = 128 * 2**20
"""For a whole response, and so for one line of a stream."""

_STREAMED_FIELDS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_CUT_STOPS = ("max_tokens", "model_context_window_exceeded", "refusal")
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError)


class _Malformed(ValueError):
    """Its text quotes nothing from the reply, and so can be shown."""


class ResponseParser:
    def __init__(self, emit: Callable[[Event], None] | None = None, secrets: tuple[str, ...] = ()) -> None:
        self.delivered = True
        """False when the request is known not to have reached the server."""
        self.status: int | None = None
        self.headers: Mapping[str, str] = {}
        self.received = 0
        self.message: Json = {}
        """As much of the reply as has come."""
        self.counted = False
        """Whether the usage in `message` is final."""
        self.emitted = False
        self._emit = emit
        self._secrets = secrets
        self._is_stream = self._stopped = self._cut_block = False
        self._unread: list[bytes] = []
        self._data: list[bytes] = []
        self._open: dict[int, tuple[str, list[str], Json]] = {}
        """By index: the field that a block streams, its pieces so far, and the block."""
        self._indices = self._first_pass = 0
        self._server_calls: dict[str, str] = {}
        self._said = self._paragraph_due = False

    @property
    def is_watched(self) -> bool:
        """Whether its events go to a listener."""
        return self._emit is not None

    def anew(self) -> "ResponseParser":
        """For another response to the same listener."""
        return ResponseParser(self._emit, self._secrets)

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.status, self.headers = status, headers
        self._is_stream = status == 200 and "text/event-stream" in headers.get("content-type", "")

    def feed(self, chunk: bytes) -> None:
        self.received += len(chunk)
        if self.received > MAX_REPLY_BYTES:
            raise self._fault(f"the reply is larger than the limit of {MAX_REPLY_BYTES >> 20} MiB", retryable=False)
        end = chunk.rfind(b"\n") + 1 if self._is_stream else 0
        if not end:
            self._unread.append(chunk)
            return
        lines = b"".join((*self._unread, chunk[:end])) if self._unread else chunk[:end]
        self._unread = [chunk[end:]] if end < len(chunk) else []
        self._read_lines(lines)

    def finish(self) -> Json:
        """The whole message, or an `APIError`."""
        assert self.status is not None
        rest = b"".join(self._unread)
        if not 200 <= self.status < 300:
            raise failure(self.status, self.headers, rest, self._secrets)
        if self._is_stream or rest.startswith((b"event:", b"data:")):  # Some gateways mislabel a stream.
            self._is_stream = True
            self._read_lines(rest + b"\n\n")
            self._end_stream()
        else:
            self._read_json(rest)
        try:
            normalise(self.message)
            check_blocks(self.message["content"])
        except _MALFORMED as error:
            reason = error if isinstance(error, ValueError) else "a content block is not an object with a type"
            raise self._fault(f"the reply is malformed: {reason}") from None
        content = self.message["content"]
        if self._first_pass and any(map(is_server_result, content)) and self._first_pass < _prompt_tokens(self.message):
            self.message["first_pass_tokens"] = self._first_pass
        if self._emit and not self._is_stream:
            for block in self.message["content"]:
                self._tell_of_server(block)
            if text := answer_text(self.message["content"]):
                self._send(Text(text))
        return self.message

    def _end_stream(self) -> None:
        reason, lack = stop_reason(self.message), None
        if not self._stopped:
            lack = "it has no message_stop"
        elif reason is None:
            lack = "it gives no stop reason"
        elif reason in USABLE_STOPS:  # A reply that says it was cut or refused may leave a block unfinished.
            # Some gateways close no block. Whole JSON shows that a call is whole all the same.
            self._cut_block |= any(_lacks_arguments(*opened) for opened in self._open.values())
            try:
                for index in list(self._open):
                    self._stop_block(index)
            except _MALFORMED as error:
                raise self._fault(f"the stream is malformed ({type(error).__name__})") from None
            lack = "the arguments of a tool call are cut" if self._cut_block else None
        if lack:
            raise self._fault(f"the stream ended before the reply was whole: {lack}")

    def _read_json(self, body: bytes) -> None:
        try:
            message = decode(body)
        except ValueError:
            message = None
        if isinstance(message, dict) and message.get("error"):
            self.counted = True
            raise failure(200, self.headers, message, self._secrets)
        if isinstance(message, dict) and message.get("stop_reason") and isinstance(text := message.get("content"), str):
            message["content"] = [{"type": "text", "text": text}]
        if not isinstance(message, dict) or not isinstance(message.get("content"), list):
            raise self._fault("the endpoint answered with something other than a message: check base_url")
        self.message, self.counted = message, True

    def _read_lines(self, lines: bytes) -> None:
        data = self._data
        try:
            for line in lines.splitlines():
                if line[:5] == b"data:":
                    data.append(line[5:])
                elif not line and data:
                    payload = data[0] if len(data) == 1 else b"\n".join(data)
                    data.clear()
                    if not self._stopped and payload.lstrip()[:1] == b"{":
                        self._apply(decode(payload))
                    elif payload.strip() == b"[DONE]":
                        self._stopped = True
        except _MALFORMED as error:
            # Of any other error only the type, since its text could quote thinking.
            what = error if isinstance(error, _Malformed) else type(error).__name__
            raise self._fault(f"the stream is malformed ({what})") from None

    def _apply(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            delta = event["delta"]
            field = _STREAMED_FIELDS.get(delta["type"])
            opened = self._open.get(event["index"])
            if field is None:
                _amend(opened[2] if opened else self.message["content"][event["index"]], delta)
            elif piece := delta[field]:
                if opened is None or opened[0] != field:
                    opened = self._change_block(event["index"], field)
                opened[1].append(piece)
                if field == "text" and self._emit:
                    self._say(piece)
        elif kind == "content_block_start":
            self._start_block(event["index"], event["content_block"])
        elif kind == "content_block_stop":
            if event["index"] in self._open:
                self._stop_block(event["index"])
            elif event["index"] >= self._indices and self._indices:
                raise _Malformed("a block is missing")
        elif kind == "message_start":
            if self.message.get("content"):
                raise _Malformed("a second message begins inside the first")
            self.message = {**event["message"], "content": list(event["message"].get("content") or ())}
            self.counted = self.message.get("stop_reason") is not None
            self._indices, self._first_pass = len(self.message["content"]), _prompt_tokens(self.message)
        elif kind == "message_delta":
            # Usage is a running total: overwrite, and keep what the delta leaves out or has no count for.
            counts = _given(event.get("usage") or {})
            if not any(map(counts.get, INPUT_COUNTS)) and not counts.get("iterations"):
                counts = {name: count for name, count in counts.items() if name not in INPUT_COUNTS}
            usage = (self.message.get("usage") or {}) | counts
            extras = {key: value for key, value in event.items() if key not in ("type", "delta", "usage")}
            said = stop_reason(self.message)
            self.message |= _given(event.get("delta") or {}) | _given(extras) | {"usage": usage}
            if said in _CUT_STOPS:  # A gateway may follow the model's stop reason with a default of its own.
                self.message["stop_reason"] = said
            self.counted |= "output_tokens" in counts
        elif kind == "message_stop":
            self._stopped = True
        elif kind == "error" or (kind is None and "error" in event):
            self.counted |= not self.message.get("content")  # The server gave up before it wrote anything.
            raise failure(200, self.headers, event, self._secrets)

    def _change_block(self, index: int, field: str) -> tuple[str, list[str], Json]:
        """Some gateways stream thinking into a text block, or text into a thinking block. Each gets its own."""
        if field == "partial_json" or index not in self._open:
            raise _Malformed("a piece belongs to no open block")
        self._start_block(index, {"type": field, field: ""})
        return self._open[index]

    def _start_block(self, index: int, block: Json) -> None:
        if not 0 <= index <= self._indices:
            raise _Malformed("a block is missing")
        if index in self._open:  # Some gateways give every block the same index.
            self._cut_block |= _lacks_arguments(*self._open[index])
            self._stop_block(index)
        if not isinstance(block["type"], str):
            raise _Malformed("a block has no type")
        self._indices = max(self._indices, index + 1)
        self.message["content"].append(block)
        self._open[index] = block["type"] if block["type"] in ("text", "thinking") else "partial_json", [], block
        self.counted = False
        if block["type"] == "fallback" and (model := (block.get("to") or {}).get("model")):
            self.message["model"] = model
        if not self._emit:
            return
        if block["type"] == "text":
            self._say(block.get("text", ""))
            return
        self._paragraph_due = self._said
        if block["type"] in THINKING:
            self._send(Thinking())

    def _stop_block(self, index: int) -> None:
        field, pieces, block = self._open.pop(index)
        streamed = "".join(pieces)
        if field != "partial_json":
            block[field] = (block.get(field) or "") + streamed
        elif streamed.strip():
            try:
                block["input"] = decode(streamed)
            except ValueError:
                block["input"], self._cut_block = {}, True
        elif block["type"] == "tool_use":
            block.setdefault("input", {})
        if self._emit and not self._cut_block:
            self._tell_of_server(block)

    def _tell_of_server(self, block: Json) -> None:
        if is_server_call(block):
            id, name, args = str(block.get("id")), str(block.get("name")), block.get("input")
            self._server_calls[id] = name
            self._send(ToolCall(id, name, args if isinstance(args, dict) else {}, server=True))
        elif is_server_result(block):
            id = str(block.get("tool_use_id"))  # Its call may have been left open by the reply before.
            name = self._server_calls.get(id) or block["type"].removesuffix("_tool_result")
            self._send(ToolResult(id, name, *server_result(block)))

    def _say(self, text: str) -> None:
        if text:
            self._send(Text("\n\n" + text if self._paragraph_due else text))
            self._said, self._paragraph_due = True, False

    def _send(self, event: Event) -> None:
        assert self._emit
        self.emitted = True
        self._emit(event)

    def _fault(self, message: str, retryable: bool = True) -> APIError:
        return APIError(message, retryable=retryable, request_id=request_id(self.headers))


def _lacks_arguments(field: str, pieces: list[str], block: Json) -> bool:
    """Of a block that was never closed. Some gateways give a call's whole arguments in its start."""
    return field == "partial_json" and not any(pieces) and not block.get("input")


def _amend(block: Json, delta: Json) -> None:
    if delta["type"] == "signature_delta":
        block["signature"] = delta["signature"]
    elif delta["type"] == "citations_delta":
        block["citations"] = block.get("citations") or []
        block["citations"].append(delta["citation"])
    elif delta["type"] == "compaction_delta":
        block |= {key: value for key, value in delta.items() if key != "type"}


def _prompt_tokens(message: Json) -> int:
    usage = message.get("usage")
    return sum([it for it in map(usage.get, INPUT_COUNTS) if type(it) is int]) if isinstance(usage, dict) else 0


def _given(fields: Mapping[str, Any]) -> Json:
    return {key: value for key, value in fields.items() if value is not None}
