"""What a turn needs of the process that goes on with it. Without that, it is refused before anything runs."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._util.jsonio import Json, decode, encode
from ..core.log import Entry, call_history, current_setup, last, open_calls
from ..errors import ConfigError
from ..loop.plans import can_go_on
from ..tools import Toolbox


class CannotResumeError(ConfigError):
    """This process lacks something that the turn needs. Nothing was run or stored, and another process can go on."""


def needs_of(output: Any, check: Any, deps: Any) -> Json:
    """What is stored of a call's options: a JSON Schema itself, and of code only that there was some."""
    needs: Json = {name: True for name, given in (("check", check), ("deps", deps)) if given is not None}
    if output is not str:
        needs["output"] = decode(encode(dict(output))) if isinstance(output, Mapping) else True
    return needs


def require(session: str, needs: Json, given: Json) -> None:
    if lacking := [name for name, stored in needs.items() if stored is True and name not in given]:
        listed = " and ".join(f"{name}=" for name in lacking)
        raise CannotResumeError(
            f"the turn in session {session!r} was begun with {listed}, which cannot be stored: "
            "resume it from the program that began it, and pass the same again"
        )


def lacking_tools(log: Sequence[Entry], toolbox: Toolbox) -> list[Json]:
    """The open calls that may have to run, of tools that the model was offered and that this process does not have."""
    if not (calls := [call for call in open_calls(log) if toolbox.get(call["name"]) is None]):
        return []
    setup, history = current_setup(log[: last(log, "reply")]), call_history(log)
    offered = {tool.get("name") for tool in setup.data["tools"]} if setup else set()
    offered -= {tool.get("name") for tool in toolbox.server_tools}

    def may_run(steps: dict[str, Entry]) -> bool:
        return can_go_on(steps) and ("decision" not in steps or steps["decision"].data["approved"])

    return [call for call in calls if call["name"] in offered and may_run(history.get(call["id"], {}))]


def require_tools(session: str, log: Sequence[Entry], toolbox: Toolbox) -> None:
    history = call_history(log)
    for call in lacking_tools(log, toolbox):
        if history.get(call["id"], {}).keys() != {"waiting"}:
            raise CannotResumeError(
                f"the turn in session {session!r} calls the tool {call['name']}, which this agent does not have: "
                "resume it with code that has the tool, or cancel the turn"
            )
