"""Receiving one response, JSON or SSE, in chunks of any size. No I/O happens here."""

from collections.abc import Callable, Mapping
from typing import Any

from .._util.jsonio import Json, decode
from ..core.blocks import THINKING, answer_text
from ..core.log import check_blocks
from ..errors import APIError
from ..events import Event, Text, Thinking
from .failures import failure, request_id

MAX_REPLY_BYTES = 128 * 2**20
"""For a whole response, and so for one line of a stream."""

_STREAMED_FIELDS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError)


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
        self._open: dict[int, list[str]] = {}
        self._said = self._paragraph_due = False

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
        if self._is_stream:
            self._read_lines(rest + b"\n\n")
            reason = self.message.get("stop_reason")
            # A reply that says it was cut or refused may leave a block unfinished; one to be used may not.
            usable = reason in ("end_turn", "stop_sequence", "tool_use", "pause_turn")
            if not self._stopped or reason is None or (usable and (self._open or self._cut_block)):
                raise self._fault("the stream ended before the reply was whole")
        else:
            self._read_json(rest)
        try:
            check_blocks(self.message["content"])
        except _MALFORMED as error:
            raise self._fault(f"the reply is malformed: {error}") from None
        if self._emit and not self._is_stream and (text := answer_text(self.message["content"])):
            self._send(Text(text))
        return self.message

    def _read_json(self, body: bytes) -> None:
        try:
            message = decode(body)
        except ValueError:
            message = None
        if isinstance(message, dict) and message.get("error"):
            self.counted = True
            raise failure(200, self.headers, message, self._secrets)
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
        except _MALFORMED as error:
            # Only the type: the text of the error could quote thinking.
            raise self._fault(f"the stream is malformed ({type(error).__name__})") from None

    def _apply(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            delta = event["delta"]
            field = _STREAMED_FIELDS.get(delta["type"])
            if field is None:
                _amend(self.message["content"][event["index"]], delta)
                return
            self._open[event["index"]].append(delta[field])
            if field == "text" and self._emit:
                self._say(delta[field])
        elif kind == "content_block_start":
            self._start_block(event["index"], event["content_block"])
        elif kind == "content_block_stop":
            self._stop_block(self.message["content"][event["index"]], "".join(self._open.pop(event["index"])))
        elif kind == "message_start":
            if self.message:
                raise ValueError("a second message")
            self.message = {**event["message"], "content": list(event["message"].get("content") or ())}
            self.counted = self.message.get("stop_reason") is not None
        elif kind == "message_delta":
            # Usage is a running total: overwrite, and keep what the delta leaves out.
            usage = (self.message.get("usage") or {}) | _given(event.get("usage") or {})
            extras = {key: value for key, value in event.items() if key not in ("type", "delta", "usage")}
            self.message |= _given(event["delta"]) | _given(extras) | {"usage": usage}
            self.counted = "output_tokens" in (event.get("usage") or ())
        elif kind == "message_stop":
            self._stopped = True
        elif kind == "error" or (kind is None and "error" in event):
            self.counted |= not self.message.get("content")  # The server gave up before it wrote anything.
            raise failure(200, self.headers, event, self._secrets)

    def _start_block(self, index: int, block: Json) -> None:
        content = self.message["content"]
        if index != len(content):
            raise ValueError("a block is missing")
        content.append(block)
        self._open[index] = []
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

    def _stop_block(self, block: Json, streamed: str) -> None:
        if block["type"] in ("text", "thinking"):
            block[block["type"]] = block.get(block["type"], "") + streamed
        elif streamed.strip():
            try:
                block["input"] = decode(streamed)
            except ValueError:
                block["input"], self._cut_block = {}, True
        elif block["type"] == "tool_use":
            block.setdefault("input", {})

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


def _amend(block: Json, delta: Json) -> None:
    if delta["type"] == "signature_delta":
        block["signature"] = delta["signature"]
    elif delta["type"] == "citations_delta":
        block["citations"] = block.get("citations") or []
        block["citations"].append(delta["citation"])
    elif delta["type"] == "compaction_delta":
        block |= {key: value for key, value in delta.items() if key != "type"}


def _given(fields: Mapping[str, Any]) -> Json:
    return {key: value for key, value in fields.items() if value is not None}
