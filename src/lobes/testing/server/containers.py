"""The containers that code runs in, and the API's rules on naming one."""

from .limits import timestamp
from .script import Json, Rejection, Reply, Request, invalid, new_id
from .tool_rules import runs_code

LIFETIME = 30 * 86_400
ANNOUNCED_LIFETIME = 3600
"""`expires_at` is a shorter, rolling value."""


class Containers:
    def __init__(self) -> None:
        self._created: dict[str, float] = {}

    def check(self, request: Request, now: float, foreign: bool) -> None:
        if not (asked := request.get("container")):
            return
        if isinstance(asked, dict) and not asked.get("skills"):
            raise invalid("container: without `skills`, it must be a container's id as a string")
        if not runs_code(request):
            raise invalid("container: can only be provided when using the code execution tool")
        if (id := request.container) and self._created.get(id, now if foreign else 0) + LIFETIME <= now:
            raise Rejection(404, f"Container not found: {id}")

    def describe(self, request: Request, reply: Reply, content: list[Json], now: float) -> Json | None:
        """The container of a reply that ran code. It is a new one unless the request names one."""
        if reply.container is False or not (reply.container or any(map(_is_code, content))):
            return None
        id = reply.container if isinstance(reply.container, str) else request.container or new_id("container")
        self._created.setdefault(id, now)
        asked = request.get("container")
        skills = (
            [{"version": "latest", **each} for each in asked.get("skills") or ()] if isinstance(asked, dict) else []
        )
        return {"id": id, "expires_at": timestamp(now + ANNOUNCED_LIFETIME), **({"skills": skills} if skills else {})}


def _is_code(block: Json) -> bool:
    name = block.get("name", "") if block["type"] == "server_tool_use" else block["type"]
    return "code_execution" in name or "tool_id" in (block.get("caller") or ())
