"""Before a message begins a turn: whether it needs a session, whether that takes it, and what it passes over."""

from collections.abc import Sequence

from .._util.jsonio import Json
from ..core.blocks import text_of
from ..core.log import Entry, waiting_calls
from ..core.turns import ending
from ..errors import ApprovalRequired, ConfigError
from ..loop import ChildTool, as_event, closing
from ..loop.children import may_wait
from ..store import need_store
from ..tools import MCP, Tool, Toolbox
from .journal import SessionJournal
from .message import Message
from .settings import AgentSettings

TITLE_CHARS = 80


def needs_session(agent: AgentSettings, toolbox: Toolbox) -> bool:
    """Whether a run that names no session may leave something that has to outlive it."""
    for tool in toolbox:
        if may_wait(tool, has_approver=agent.approver is not None):
            what = "the result of {}" if tool.external else "approval of {} (with no approver=)"
            need_store(agent.store, "waiting for " + what.format(tool.name))
    may_park = (_may_park(tool, agent.tool_timeout) for tool in toolbox)
    return agent.store is not None and (bool(agent.memories) or any(may_park))


def _may_park(tool: Tool, timeout: float | None) -> bool:
    """Repeating a writing call that timed out needs approval too."""
    if isinstance(tool, ChildTool):
        timeout = getattr(tool.owner, "tool_timeout", None) or timeout
        has_servers = any(isinstance(source, MCP) for source in getattr(tool.owner, "tools", ()))  # Not yet listed.
        return tool.may_need_approval or tool.waits or has_servers or any(_may_park(it, timeout) for it in tool.toolbox)
    return tool.may_need_approval or tool.external or (bool(tool.timeout or timeout) and not tool.read_only)


def admit(journal: SessionJournal, message: Message, asks_inline: bool) -> None:
    """Refuse a message that the session cannot take now. The first that it takes gives it its title."""
    if message.seed and journal.log:
        raise ConfigError(f"session {journal.key.name!r} already has a history, and on= can only begin one")
    if not asks_inline and (waiting := waiting_calls(journal.log)):
        raise ApprovalRequired([as_event(entry) for entry in waiting])
    title = " ".join(text_of(message.content, " ")[:1000].split())[:TITLE_CHARS]
    journal.about["title"] = journal.about.get("title") or title


def passing_over(log: Sequence[Entry], status: str | None, about: Json) -> list[Entry]:
    """Closes a turn that a new message finds unfinished, and puts in the log how it stood."""
    status = status if status in (None, "done", "failed", "stopped", "cancelled") else "interrupted"
    if status in (None, "done") or ((ended := ending(log)) and status in (ended.data["status"], "cancelled")):
        return []  # A fork counts as cancelled, however its last turn had ended.
    return [*closing(log), Entry("status", status=status, error=about.get("error"))]
