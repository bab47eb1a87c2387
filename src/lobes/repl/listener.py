"""One reply, from the API events that Claude Code relays."""

from collections.abc import Callable
from typing import Any

from .._util.jsonio import Json, encode
from ..events import Emit, Text
from ..loop.partials import with_partials
from ..wire.parser import ResponseParser
from .launch import FINISHING


class Listener(ResponseParser):
    def __init__(self, emit: Emit | None, partial: Callable[[str], Any] | None) -> None:
        super().__init__(emit)
        self.begin(200, {"content-type": "text/event-stream"})
        self._answer: Emit | None = None
        if emit and partial:
            self._answer = with_partials(lambda event: None if isinstance(event, Text) else emit(event), partial)

    def hear(self, event: Json) -> None:
        self.feed(b"data:%b\n\n" % encode(event))
        piece = event.get("delta", {}).get("partial_json")
        if piece and self._answer and self.message["content"][event["index"]].get("name") == FINISHING:
            self._answer(Text(piece))
