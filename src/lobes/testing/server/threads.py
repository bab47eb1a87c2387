"""Conversations that the server holds between turns, as the official SDK's tool runner expects by default."""

from .prompt import unmarked
from .script import Failure, Json, Request, blocks_of

HELD_FIELDS = ("system", "tools")
FIXED_FIELDS = (
    "model",
    "thinking",
    "tool_choice",
    "output_config",
    "mcp_servers",
    "context_management",
    "cache_control",
)
LIFETIME = 300


class Threads:
    def __init__(self) -> None:
        self._held: dict[str, Json | None] = {}
        """By the id of the latest response. `None` once it has been continued."""
        self._terms: dict[str, tuple[float, list[object]]] = {}
        """When each lapses, and the settings that must not change."""

    def expand(self, request: Request, now: float) -> None:
        """Make a request that continues a thread into the whole conversation."""
        previous = _previous(request)
        if previous is None or not isinstance(request.get("messages"), list):
            return
        if previous not in self._held or self._terms[previous][0] <= now:
            raise Failure(404, f"No thread state was found for {previous}", code="thread_not_found")
        if (held := self._held[previous]) is None:
            raise Failure(400, f"{previous} has already been continued", code="thread_already_continued")
        if self._terms[previous][1] != _fingerprint(request):
            raise Failure(400, "The settings differ from the thread's", code="thread_fingerprint_mismatch")
        request.update(held | request | {"messages": held["messages"] + request["messages"]})

    def hold(self, request: Request, message: Json, now: float) -> None:
        self._terms[message["id"]] = now + LIFETIME, _fingerprint(request)
        if previous := _previous(request):
            self._held[previous] = None
        sent = [
            each | {"content": [unmarked(block)[0] for block in blocks_of(each.get("content"))]}
            for each in request["messages"]
        ]
        reply = [{"role": "assistant", "content": message["content"]}] if message["content"] else []
        fields = {name: request[name] for name in HELD_FIELDS if name in request}
        self._held[message["id"]] = fields | {"messages": sent + reply}


def _fingerprint(request: Request) -> list[object]:
    return [set(request.betas), *map(request.get, FIXED_FIELDS)]


def _previous(request: Request) -> str | None:
    thread = request.get("thread")
    return (
        str(thread.get("previous_message_id"))
        if isinstance(thread, dict) and thread.get("type") == "continue"
        else None
    )
