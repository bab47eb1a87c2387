"""Reading and copying the stored work of a session's children."""

from collections.abc import Iterator, Sequence

from .._util.jsonio import decode
from ..core.log import Entry, calls_in
from ..core.turns import Status, Turn
from ..loop import ChildTool
from ..store import Tx, children, sessions
from ..tools import Toolbox
from .journal import child_charges, read_log
from .memory import Memory


def tool_names(toolbox: Toolbox) -> dict[str, str]:
    return {tool.wire_name: tool.name for tool in toolbox}


def memories_of_children(toolbox: Toolbox) -> Iterator[Memory]:
    for tool in toolbox:
        if isinstance(tool, ChildTool):
            if getattr(tool.owner, "remembers", False):
                yield tool.owner.memory  # type: ignore[attr-defined]
            yield from memories_of_children(tool.toolbox)


def read_children(
    tx: Tx, root: int, log: Sequence[Entry], toolbox: Toolbox, status: Status, path: str = ""
) -> dict[str, Turn]:
    """The turns of the children that these entries began. One that is unfinished stands as the root does."""
    found: dict[str, Turn] = {}
    if not (began := {it.data["child"]: it.data["id"] for it in log if it.kind == "started" and "child" in it.data}):
        return found
    tools = {call["id"]: toolbox.get(call["name"]) for it in log if it.kind == "reply" for call in calls_in(it)}
    answered = {entry.data["id"] for entry in log if entry.kind == "result"}
    for name, call_id in began.items():
        if head := sessions.find(tx, key := sessions.child_key(root, path + name)):
            inner = tool.toolbox if isinstance(tool := tools.get(call_id), ChildTool) else Toolbox()
            entries, about = read_log(key, sessions.entries(tx, head)), decode(head.about)
            entries = entries[next(at for at, entry in enumerate(entries) if entry.kind == "user") :]
            own: Status = "cancelled" if call_id in answered else status
            now = None if head.status in ("done", "failed") else (own, None)
            below = read_children(tx, root, entries, inner, own, f"{path}{name}/")
            found[name] = Turn(entries, 1, child_charges(about), tool_names(inner), now, below)
    return found


def copy_children(tx: Tx, origin: int, copy: int, log: Sequence[Entry]) -> None:
    """Give a fork the children that its entries began."""
    for name in {entry.data["child"] for entry in log if entry.kind == "started" and "child" in entry.data}:
        for path, head in children.under(tx, origin, name).items():
            id = sessions.save(tx, sessions.child_key(copy, path), head.status, head.about)
            sessions.append(tx, id, 0, sessions.entries(tx, head))
