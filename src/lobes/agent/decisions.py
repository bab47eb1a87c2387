"""What a person decides about calls that wait."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from .._util.jsonio import Json, clean
from ..core.log import Entry, call_history, open_calls, waiting_calls
from ..errors import ConfigError, NotFoundError
from ..events import ToolCall

Approvals: TypeAlias = str | ToolCall | Iterable[str | ToolCall]
Denials: TypeAlias = Approvals | Mapping[str, str | None]
"""Calls or their ids, or a reason for each id."""


def decisions(approve: Approvals, deny: Denials, by: str | None) -> list[Entry]:
    approved, denied = _ids(approve, "approve"), _ids(deny, "deny")
    if both := approved.keys() & denied.keys():
        raise ConfigError(f"call {min(both)} cannot be both approved and denied")
    if isinstance(approve, Mapping):
        raise ConfigError("approve takes a list of call ids, not a dict")
    if not all(isinstance(text, str | None) for text in (by, *denied.values())):
        raise ConfigError("by, and the reason for a denial, must be text")
    return [
        Entry("decision", id=id, approved=id in approved, by=clean(by), reason=clean(reason))
        for id, reason in (approved | denied).items()
    ]


def _ids(calls: Denials, what: str) -> dict[str, str | None]:
    listed = [calls] if isinstance(calls, str) or not isinstance(calls, Iterable) else list(calls)
    if not all(isinstance(call, str | ToolCall) for call in listed):
        raise ConfigError(f"{what} takes the ids of waiting calls, as `pending` gives them")
    if isinstance(calls, Mapping):
        return dict(calls)
    return dict.fromkeys(call if isinstance(call, str) else call.id for call in listed)


def news(log: Sequence[Entry], decided: list[Entry]) -> list[Entry]:
    """Those that answer a waiting call. A repeat is dropped; any other is an error."""
    waiting = {entry.data["id"] for entry in waiting_calls(log)}
    earlier = {entry.data["id"]: entry.data["approved"] for entry in log if entry.kind == "decision"}
    for decision in decided:
        if (id := decision.data["id"]) in waiting:
            continue
        if id not in earlier:
            raise NotFoundError(f"no call {id!r} waits in this session")
        if earlier[id] != decision.data["approved"]:
            raise ConfigError(f"call {id} was already {'approved' if earlier[id] else 'denied'}")
    return [decision for decision in decided if decision.data["id"] in waiting]


def owed(log: Sequence[Entry]) -> list[Json]:
    """The open calls up to the last that was put to a person. A new message may not pass over them."""
    calls, history = open_calls(log), call_history(log)
    put = [at for at, call in enumerate(calls, 1) if "waiting" in history.get(call["id"], ())]
    return calls[: max(put, default=0)]
