"""What a person decides about calls that wait."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from .._util.jsonio import Json, clean
from ..core.log import Entry, call_history, open_calls, waiting_calls
from ..errors import ConfigError, NotFoundError, ToolError
from ..events import ToolCall
from ..loop.calls import edited
from ..loop.journal import Journal
from ..tools import Toolbox
from ..tools.results import content_of

_Calls: TypeAlias = str | ToolCall | Iterable[str | ToolCall]
Approvals: TypeAlias = _Calls | Mapping[str, Mapping[str, Any] | None]
"""Calls or their ids, or for each id the arguments to change."""
Denials: TypeAlias = _Calls | Mapping[str, str | None]
"""Calls or their ids, or a reason for each id."""
Results: TypeAlias = Mapping[str, Any]
"""For each external call's id, what a tool would return, or a `ToolError`."""


def decisions(
    approve: Approvals, deny: Denials, results: Results | None, by: str | None, note: str | None
) -> list[Entry]:
    approved, denied = _ids(approve, "approve"), _ids(deny, "deny")
    if not isinstance(results, Mapping | None):
        raise ConfigError("results takes a dict, with a result for each waiting call's id")
    given = _ids(results or {}, "results")
    if both := (approved.keys() & denied.keys()) | (given.keys() & (approved | denied).keys()):
        raise ConfigError(f"call {min(both)} cannot be both approved and denied, or decided and given a result")
    if not all(isinstance(changes, Mapping | None) for changes in approved.values()):
        raise ConfigError("approve takes a list of call ids, or for each id a dict of the arguments to change")
    if not all(isinstance(text, str | None) for text in (by, note, *denied.values())):
        raise ConfigError("by, note and the reason for a denial must be text")
    if note and not (approved or given):
        raise ConfigError("a note goes with an approval or a result; give a denial's reason as deny={id: reason}")
    said: dict[str, Json] = {id: {"args": dict(it)} if it else {} for id, it in approved.items()}
    said |= {id: _result(value) for id, value in given.items()}
    said = {id: more | {"reason": clean(note)} if note else more for id, more in said.items()}
    said |= {id: {"reason": clean(reason)} for id, reason in denied.items()}
    return [Entry("decision", id=id, approved=id not in denied, by=clean(by), **more) for id, more in said.items()]


def _ids(calls: Any, what: str) -> dict[str, Any]:
    listed = [calls] if isinstance(calls, str) or not isinstance(calls, Iterable) else list(calls)
    if not all(isinstance(call, str | ToolCall) for call in listed):
        raise ConfigError(f"{what} takes the ids of waiting calls, as `pending` gives them")
    if isinstance(calls, Mapping):
        return dict(calls)
    return dict.fromkeys(call if isinstance(call, str) else call.id for call in listed)


def _result(value: Any) -> Json:
    if isinstance(value, ToolError):
        return {"result": content_of(str(value)), "is_error": True}
    try:
        return {"result": content_of(value)}
    except ValueError:
        raise ConfigError(f"a result is what a tool could return, not {type(value).__name__}") from None


def news(log: Sequence[Entry], decided: list[Entry], toolbox: Toolbox) -> list[Entry]:
    """Those that answer a waiting call, with changed arguments in full. A repeat is dropped; any other is an error."""
    waiting = {entry.data["id"]: entry for entry in waiting_calls(log)}
    earlier = {(it.data["id"], "result" in it.data): it.data for it in log if it.kind == "decision"}
    fresh = []
    for data in (decision.data for decision in decided):
        id, is_result = data["id"], "result" in data
        wait, before = waiting.get(id), earlier.get((id, is_result))
        if wait and (not data["approved"] or is_result == bool(wait.data.get("external"))):
            changed = {"args": edited(toolbox, wait, data["args"])} if "args" in data else {}
            fresh.append(Entry("decision", **data | changed))
        elif before:
            _require_repeat(before, data)
        elif wait:
            raise ConfigError(
                f"call {id} waits for {'approval, not a result' if is_result else 'its result: give results='}"
            )
        else:
            raise NotFoundError(f"no call {id!r} waits in this session")
    return fresh


def hold_results(journal: Journal, fresh: list[Entry], has_hooks: bool) -> list[Entry]:
    """The decisions as the log takes them. The results that hooks have yet to see go to `journal.held`."""
    hooked = {it.data["id"] for it in waiting_calls(journal.log) if has_hooks or it.data.get("hooked")} if fresh else ()
    held = {it.data["id"]: it.data["result"] for it in fresh if "result" in it.data and it.data["id"] in hooked}
    journal.held |= held
    return [
        Entry("decision", **it.data | {"result": [], "held": True}) if it.data["id"] in held else it for it in fresh
    ]


def _require_repeat(before: Json, now: Json) -> None:
    if before["approved"] != now["approved"]:
        raise ConfigError(f"call {now['id']} was already {'approved' if before['approved'] else 'denied'}")
    if not before.get("held") and before.get("result") != now.get("result"):  # Even a digest could give it away.
        raise ConfigError(f"call {now['id']} already has another result")
    if ("args" in before) != ("args" in now) or before.get("args", {}) | now.get("args", {}) != before.get("args", {}):
        raise ConfigError(f"call {now['id']} was already approved, with other arguments")


def owed(log: Sequence[Entry]) -> list[Json]:
    """The open calls up to the last that was put to a person. A new message may not pass over them."""
    calls, waits = (
        open_calls(log),
        (steps["waiting"].data for steps in call_history(log).values() if "waiting" in steps),
    )
    put = {wait.get("call", wait["id"]) for wait in waits}
    return calls[: max((at for at, call in enumerate(calls, 1) if call["id"] in put), default=0)]
