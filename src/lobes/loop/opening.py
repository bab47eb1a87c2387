"""The entries that begin a turn. Pure functions of the log."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from .._util.jsonio import Json
from ..core.blocks import text_block
from ..core.episode import Episode
from ..core.log import Entry, call_history, current_setup, last, open_calls
from ..core.turns import ending
from ..errors import ConfigError
from .plans import INTERRUPTED, NOT_RUN, may_have_written, result_entry

History: TypeAlias = Episode | Sequence[Episode]
"""An episode, or a Repl's series, whose last episode is the one in context."""


def log_of(on: History | None) -> tuple[Entry, ...]:
    if on is None:
        return ()
    episode = on[-1] if isinstance(on, tuple | list) and on else on
    if not isinstance(episode, Episode):
        raise ConfigError(f"on= takes an Episode, such as result.episode, not {type(on).__name__}")
    return episode.log


def opening(
    log: Sequence[Entry], setup: Entry | None, content: list[Json], instructions: str | None = None, **keys: Any
) -> list[Entry]:
    """Close what is open, change the setup if one is given, and ask. `keys` are kept with the message."""
    entries = [
        *(closing(log) + _mark(log) if log else ()),
        *([setup] if setup else ()),
        Entry("user", content=content, **keys),
    ]
    return [*entries, note(instructions)] if instructions else entries


def closing(log: Sequence[Entry]) -> list[Entry]:
    """A result for each call that has none, which will now never run."""
    if not (calls := open_calls(log)):
        return []
    history = call_history(log)
    return [
        result_entry(call["id"], INTERRUPTED if may_have_written(history.get(call["id"], {})) else NOT_RUN)
        for call in calls
    ]


def _mark(log: Sequence[Entry]) -> list[Entry]:
    """Keeps the model from finishing, along with the next message, a request that its sender stopped."""
    status = ended.data["status"] if (ended := ending(log)) else None
    if status == "stopped" or (status == "cancelled" and last(log, "reply") > last(log, "user")):
        text = f"[The request above was {status} before it was finished. Do not carry on with it unless asked to.]"
        return [Entry("note", content=[text_block(text)], mark=True)]
    return []


def note(text: str) -> Entry:
    return Entry("note", content=[text_block(text)])


def setup_for(log: Sequence[Entry], system: str, tools: list[Json], announce: str | None = None) -> Entry | None:
    """The entry that puts this prompt and these tools in force, or `None` if they are.

    Without `announce` they replace the old ones, and earlier thinking and the cache are lost. With it the change is
    appended where the model allows; `announce` then tells the model what is new, if anything but tools is.
    """
    current = current_setup(log)
    old_system, old_tools = (current.data["system"], current.data["tools"]) if current else ("", [])
    if (old_system, old_tools) == (system, tools) and not announce:
        return None
    changes = _tool_changes(old_tools, tools)
    if announce is None or changes is None or not any(entry.kind == "reply" for entry in log):
        return Entry("setup", system=system, tools=tools)
    said = [text_block(announce)] if announce else []
    return Entry("setup", system=system, tools=tools, appended=said + changes)


def _tool_changes(old: list[Json], new: list[Json]) -> list[Json] | None:
    """`None` where a change cannot be appended: only client tools can be defined by value."""
    added = [tool for tool in new if tool not in old]
    names = {tool.get("name") for tool in new}
    removed = [tool for tool in old if tool.get("name") not in names]
    if any(not tool.keys() >= {"name", "input_schema"} for tool in added + removed):
        return None
    return [
        *({"type": "tool_removal", "tool": {"type": "tool_reference", "name": tool["name"]}} for tool in removed),
        *({"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}} for tool in added),
    ]
