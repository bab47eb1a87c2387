"""From a turn's events to the chunks of the AI SDK's UI message stream, and from those to a whole message."""

import base64
import mimetypes
from collections.abc import Iterable

from .._util.jsonio import Json

WAITING = "waiting"
"""The id of the one part that lists the calls which wait for approval."""


class Chunker:
    """Writes one assistant message. `shown` are the ids of its parts that the browser has already."""

    def __init__(self, message_id: str | None = None, shown: Iterable[str] = ()) -> None:
        self._message_id = message_id
        self._calls = set(shown)
        self._answered = set(shown)
        """Calls whose results the browser has, or will give."""
        self._texts = self._sources = 0
        self._in_text = self._step_is_over = False
        self._files: list[Json] = []

    def start(self) -> list[Json]:
        """The new step also keeps the browser from sending the last step's results again."""
        named = {"messageId": self._message_id} if self._message_id else {}
        cleared = [_waiting([])] if WAITING in self._calls else []
        return [{"type": "start", **named}, *cleared, {"type": "start-step"}]

    def add_file(self, id: str, name: str, data: bytes | None) -> None:
        """A file that the turn made, for the end of the message. Without its bytes it is only named."""
        self._files.append({"type": "data-file", "id": id, "data": {"id": id, "name": name}})
        if data is not None:
            kind = mimetypes.guess_type(name)[0] or "application/octet-stream"
            url = f"data:{kind};base64,{base64.b64encode(data).decode()}"
            self._files.append({"type": "file", "mediaType": kind, "url": url})

    def chunks(self, event: Json) -> list[Json]:
        match None if event.get("source") else event["type"]:
            case "text":
                opening = [] if self._in_text else [*self._next_step(), self._open_text()]
                return [*opening, {"type": "text-delta", "id": f"text-{self._texts}", "delta": event["text"]}]
            case "reset":
                self._in_text = False
                return [*self._next_step(), {"type": "reset-step"}]
            case "tool_call":
                return [*(self._next_step() if event.get("server") else ()), *self._call(event, in_browser=False)]
            case "tool_result":
                return self._result(event)
            case "progress":
                data = {"toolCallId": event["id"], "toolName": event["name"], "text": event["text"]}
                return [{"type": "data-progress", "data": data, "transient": True}]
            case "citation":
                return [self._source(event)]
            case "waiting":
                calls = [it for it in event["calls"] if not it.get("external")]
                asked = (self._call(it, in_browser=True) for it in event["calls"] if it.get("external"))
                return [*self._close_text(), *(it for some in asked for it in some), *[_waiting(calls)] * bool(calls)]
            case "result":
                reason = "stop" if event["status"] == "done" else "tool-calls"
                finish = {"type": "finish", "finishReason": reason, "messageMetadata": {"status": event["status"]}}
                return [*self._close_text(), *self._files, {"type": "finish-step"}, finish]
            case "error" if event["error"]["type"] == "cancelled":
                stopped = {"type": "message-metadata", "messageMetadata": {"status": "cancelled"}}
                return [*self._close_text(), stopped, {"type": "abort"}]
            case "error":
                return [*self._close_text(), {"type": "error", "errorText": event["error"]["message"]}]
        return []

    def _open_text(self) -> Json:
        self._in_text, self._texts = True, self._texts + 1
        return {"type": "text-start", "id": f"text-{self._texts}"}

    def _close_text(self) -> list[Json]:
        was_open, self._in_text = self._in_text, False
        return [{"type": "text-end", "id": f"text-{self._texts}"}] * was_open

    def _next_step(self) -> list[Json]:
        """Each reply is a step, since a reset takes back a whole step."""
        is_over, self._step_is_over = self._step_is_over, False
        return [{"type": "finish-step"}, {"type": "start-step"}] * is_over

    def _call(self, call: Json, in_browser: bool) -> list[Json]:
        self._step_is_over |= not call.get("server")
        if call["id"] in self._calls:
            return []
        self._calls.add(call["id"])
        named = {"toolCallId": call["id"], "toolName": call["name"], "input": call.get("args", {})}
        return [*self._close_text(), {"type": "tool-input-available", **named, "providerExecuted": not in_browser}]

    def _result(self, result: Json) -> list[Json]:
        if result["id"] in self._answered:
            return []
        call = [] if result["id"] in self._calls else self._call(result, in_browser=False)
        if result["is_error"]:
            ending = {"type": "tool-output-error", "errorText": result.get("text", "The call did not succeed.")}
        else:
            ending = {"type": "tool-output-available", "output": result.get("text")}
        return [*call, {**ending, "toolCallId": result["id"], "providerExecuted": True}]

    def _source(self, citation: Json) -> Json:
        self._sources += 1
        details = {name: citation.get(name) for name in ("quote", "pages", "span")}
        source = {"sourceId": f"source-{self._sources}", "providerMetadata": {"lobes": details}}
        if (url := citation.get("url") or "").lower().startswith(("https://", "http://")):  # A page makes it a link.
            return {"type": "source-url", **source, "url": url, "title": citation.get("title") or url}
        kind = "application/pdf" if citation.get("pages") else "text/plain"
        return {"type": "source-document", **source, "mediaType": kind, "title": citation.get("title") or "Document"}


def _waiting(calls: list[Json]) -> Json:
    listed = [{"toolCallId": it["id"], "toolName": it["name"]} for it in calls]
    return {"type": "data-waiting", "id": WAITING, "data": {"calls": listed}}


def parts_of(chunks: Iterable[Json]) -> list[Json]:
    """The parts that a browser would have made of these chunks."""
    parts: list[Json] = []
    calls: dict[str, Json] = {}
    for chunk in chunks:
        match kind := chunk["type"]:
            case "start-step":
                parts.append({"type": "step-start"})
            case "reset-step":
                while parts[-1]["type"] != "step-start":
                    parts.pop()
            case "text-start":
                parts.append(text := {"type": "text", "text": "", "state": "done"})
            case "text-delta":
                text["text"] += chunk["delta"]
            case "tool-input-available":
                call = {name: chunk[name] for name in ("toolCallId", "input", "providerExecuted")}
                parts.append(call := {"type": f"tool-{chunk['toolName']}", "state": "input-available", **call})
                calls[chunk["toolCallId"]] = call
            case "tool-output-available" | "tool-output-error":
                call = calls[chunk["toolCallId"]]
                call |= chunk | {"type": call["type"], "state": kind.removeprefix("tool-")}
            case _ if kind.startswith(("source-", "data-", "file")):
                parts.append(chunk)
    return parts
