"""The calls that may have changed something, in a whole team, so that none is repeated while its outcome is unknown.

Each is its `name` and `input`, with the flags of its result: `is_error`, `unknown` and `raised`.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from .._util.jsonio import Json
from ..core.log import Entry, calls_in, starts_write
from .journal import Journal

_FLAGS = ("is_error", "unknown", "raised")
_TOLD: Json = {"name": None}
"""Stands where a message follows an answer, which can have told the user of a failure."""


def has_doubts(log: Sequence[Entry]) -> bool:
    return any(it.kind == "result" and (it.data.get("unknown") or "writes" in it.data) for it in log)


async def writes_in(journal: Journal, is_over: bool = False) -> list[Json]:
    """In order, with those of its children. With `is_over`, a call that has no result will never get one."""
    writes: list[Json] = []
    calls: dict[str, Json] = {}
    started: dict[str, Json] = {}
    answered = False

    async def add(id: str, result: Json) -> None:
        child = started.pop(id).get("child")
        if "writes" in result:
            writes.extend(result["writes"])
        elif child and result.get("unknown"):  # It was cut off, so only its own log knows what it did.
            writes.extend(await of_child(await journal.child(child, is_new=False), result))
        writes.append(calls[id] | {flag: True for flag in _FLAGS if result.get(flag)})

    for entry in journal.log[:]:
        kind, data = entry.kind, entry.data
        if kind == "user" and answered:
            writes.append(_TOLD)
        elif kind == "reply":
            calls, started = {it["id"]: {"name": it["name"], "input": it["input"]} for it in calls_in(entry)}, {}
            answered = not calls
        elif kind == "decision" and "args" in data and data["id"] in calls:
            calls[data["id"]]["input"] = data["args"]
        elif starts_write(entry) and data["id"] in calls:
            started[data["id"]] = data
        elif kind == "result" and data["id"] in started:
            await add(data["id"], data)
    for id in list(started) if is_over else ():
        await add(id, {"unknown": True})
    return writes


async def of_child(child: Journal, result: Json) -> list[Json]:
    """`result` is that of the call which began it. If that is unknown, no model has heard of those that succeeded."""
    unheard = {flag: True for flag in _FLAGS if result.get(flag)} if result.get("unknown") else {}
    return [it if it.keys() & _FLAGS else it | unheard for it in await writes_in(child, is_over=True)]


def in_doubt(writes: Iterable[Json], is_same: Callable[[Json], bool]) -> Literal["raised", "interrupted"] | None:
    """If the same call last ran with an unknown outcome: "raised" since the last answer, or "interrupted"."""
    raised = cut_short = False
    for write in writes:
        if write is _TOLD:
            raised = False
        elif is_same(write):
            raised = "raised" in write
            # A repeat that failed says nothing of the first attempt; one that succeeded settles it.
            cut_short = ("unknown" in write and not raised) or (cut_short and "is_error" in write)
    return "raised" if raised else "interrupted" if cut_short else None
