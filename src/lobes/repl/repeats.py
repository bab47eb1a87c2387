"""Claude Code's own writes start at most once: the repeat of one that was cut off waits for a person."""

from .._util.jsonio import Json, clean, encode
from ..core.log import Entry, call_history, calls_in
from ..loop import Journal, Signed
from ..loop.calls import Calls
from ..loop.plans import INTERRUPTED, NOT_RUN
from ..loop.writes import in_doubt
from ..tools import Outcome
from .launch import SHELL

_APPROVED = "The call has not run yet: it had to wait for a person, who has now approved it. Make the same call again."


class Repeats:
    def __init__(self, journal: Journal, calls: Calls) -> None:
        self._journal, self._calls = journal, calls

    async def refusal(self, call: Json) -> str | None:
        """Why a write may not run, if a person has said so. Raises `ApprovalRequired` if one has yet to be asked."""
        # A child that failed was not cut off, and its successor must be free to run the tests again.
        writes = [it for it in await self._calls.writes() if "raised" not in it]
        if not in_doubt(writes, lambda write: _is_same(write, call)) or self._is_approved(call):
            return None
        waiting = Entry("waiting", id=call["id"], name=call["name"], args=call["input"], digest="")
        return _refusal_in(await self._calls.ask(waiting))

    def note_start(self, call_id: str) -> None:
        self._journal.stage(Entry("started", id=call_id))

    async def close(self, call: Json) -> None:
        """Give its result to a call that an earlier process left open, since Claude Code cannot go on with one."""
        steps = call_history(self._journal.log).get(call["id"], {})
        if "started" in steps or "waiting" not in steps:
            return self._calls.close(call, INTERRUPTED if "started" in steps else NOT_RUN)
        decision = steps.get("decision") or await self._calls.ask(steps["waiting"])
        return self._calls.close(call, Outcome.failure(_refusal_in(decision) or _APPROVED))

    def _is_approved(self, call: Json) -> bool:
        """Whether such a call has an approval that no start has used."""
        ids, approved = set[str](), False
        for entry in self._journal.log:
            if entry.kind == "reply":
                ids = {it["id"] for it in calls_in(entry) if _is_same(it, call)}
            elif entry.kind in ("decision", "started") and entry.data["id"] in ids:
                approved = entry.kind == "decision" and not _refusal_in(entry)
        return approved


def _is_same(one: Json, other: Json) -> bool:
    """The model words a command's description anew each time."""
    if one["name"] == other["name"] == SHELL:
        return bool(one["input"].get("command") == other["input"].get("command"))
    return (one["name"], one["input"]) == (other["name"], other["input"])


def _refusal_in(decision: Entry) -> str | None:
    data = decision.data
    return denial(data.get("args", True) if data["approved"] else data.get("reason"))


def denial(given: object) -> str | None:
    """What the model is told, unless the approver said yes. Claude Code's own calls run as they are or not at all."""
    answer: object = given.answer if isinstance(given, Signed) else given
    if answer is True:
        return None
    if isinstance(answer, dict):
        answer = f"they want these arguments instead: {encode(answer).decode()}"
    return "A person denied this call" + (f": {clean(answer)}" if answer and isinstance(answer, str) else ".")
