"""`Told`: what one client has heard of a turn, so that another telling of the turn gives it only the rest."""

from collections.abc import Iterable

from .._util.jsonio import Json, encode

_RESET = {"type": "reset", "reason": "the reply was begun again"}


class Told:
    """A telling runs from the turn's beginning, live or from the store. They differ in how they cut the text.

    A passage is the text between two calls. Only the last one can be unfinished, and so only that is compared.
    """

    def __init__(self) -> None:
        self._known: set[object] = set()
        self._calls = 0
        """Of the turn's own, those that the client has heard of."""
        self._passage: list[str] = []
        self._retold_calls: set[str] = set()
        self._retold: str | None = None
        """This telling's last passage, while it has not caught up with the client's."""
        self._catching_up = False

    def again(self) -> None:
        """Another telling begins."""
        self._retold_calls = set()
        self._retold = "" if self._passage else None
        self._catching_up = bool(self._known or self._passage)

    def news(self, events: Iterable[Json]) -> list[Json]:
        fresh: list[Json] = []
        for event in events:
            fresh += self._news(event)
        self._catching_up = False
        return fresh

    def rest(self) -> list[Json]:
        """At the end of a passage: if the client has heard more of it than stands, what puts that right."""
        retold, self._retold = self._retold, None
        if retold is None or retold.strip() == "".join(self._passage).strip():
            return []
        self._passage = [retold] if retold else []
        return [_RESET, *(_text(it) for it in self._passage)]

    def _news(self, event: Json) -> list[Json]:
        kind, is_own = event["type"], not event.get("source")
        if kind in ("tool_call", "tool_result", "citation"):
            key = encode(event) if kind == "citation" else (kind, event["id"], *event.get("source", ()))
            ends_passage = kind == "tool_call" and is_own and not event.get("server")
            if ends_passage:
                self._retold_calls.add(event["id"])
            if key in self._known:
                return []
            self._known.add(key)
            if not ends_passage:
                return [event]
            before = self.rest()
            self._calls, self._passage = self._calls + 1, []
            return [*before, event]
        if kind not in ("text", "reset") or not is_own:
            return [] if self._catching_up else [event]
        if len(self._retold_calls) < self._calls:
            return []
        if self._retold is not None:
            return self._compare(self._retold + event["text"] if kind == "text" else "")
        if kind == "text":
            self._passage.append(event["text"])
        else:
            self._passage = []
        return [event]

    def _compare(self, retold: str) -> list[Json]:
        heard, self._retold = "".join(self._passage).lstrip(), retold
        if heard.startswith(retold := retold.lstrip()):
            return []
        if not retold.startswith(heard):
            return self.rest()
        self._retold, self._passage = None, [retold]
        return [_text(retold[len(heard) :])]


def _text(text: str) -> Json:
    return {"type": "text", "text": text}
