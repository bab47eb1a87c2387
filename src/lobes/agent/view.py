"""Sessions as people see them. Nothing here holds thinking."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from .._util.jsonio import Json, decode
from ..core.blocks import text_of
from ..core.cost import Charge, Cost, Usage, totals
from ..core.episode import answer_text, redact
from ..core.log import Entry, final_reply, served, turns_of
from ..events import ToolCall
from ..store.sessions import Head


@dataclass(frozen=True, slots=True)
class Session:
    agent: str
    scope: str | None
    id: str
    status: str
    """queued, running, interrupted (its process died), waiting, done, failed, stopped or cancelled."""
    title: str
    """The start of its first message."""
    turns: int
    model: str
    usage: Usage
    cost: Cost
    pending: list[ToolCall]
    """The calls that wait for a decision."""
    error: str | None
    """Why the last turn failed."""
    file: str | None
    """The agent file that last ran it."""
    created: datetime
    updated: datetime
    cursor: str
    """Pass it as `before` to list the sessions that come after this one."""

    def to_json(self) -> Json:
        return {name: getattr(self, name) for name in self.__slots__} | {
            "usage": self.usage.to_json(),
            "cost": self.cost.to_json(),
            "pending": [call.to_json() for call in self.pending],
            "created": self.created.isoformat(),
            "updated": self.updated.isoformat(),
        }


def summary(agent: str, head: Head, claimed: bool, charges: dict[int, list[Charge]]) -> Session:
    about = decode(head.about)
    usage, cost = totals(charge for turn in charges.values() for charge in turn)
    return Session(
        agent=agent,
        scope=head.scope or None,
        id=head.name,
        status="running" if claimed else "interrupted" if head.status == "running" else head.status,
        title=about["title"],
        turns=about["turns"],
        model=about["model"],
        usage=usage,
        cost=cost,
        pending=[ToolCall(call["id"], call["name"], call["args"]) for call in about["pending"]],
        error=about["error"],
        file=about.get("file"),
        created=datetime.fromtimestamp(head.created / 1000, UTC),
        updated=datetime.fromtimestamp(head.updated / 1000, UTC),
        cursor=f"{head.updated}-{head.id}",
    )


def history(log: Sequence[Entry], charges: dict[int, list[Charge]], names: Mapping[str, str]) -> Iterator[Json]:
    """One item for each turn. `names` maps tools' wire names to their own."""
    log = [redact(entry) for entry in log]
    for number, span in enumerate(turns_of(log), 1):
        asked, *rest = log[span]
        usage, cost = totals(charges.get(number, ()))
        final = final_reply(rest)
        yield {
            "number": number,
            "at": asked.data.get("at"),
            "prompt": text_of(asked.content, "\n\n"),
            "attachments": [it.get("title") or it["type"] for it in asked.content if it["type"] != "text"],
            "steps": _steps([entry for entry in rest if entry is not final], names),
            "answer": answer_text(final.content) if final else None,
            "usage": usage.to_json(),
            "cost": cost.to_json(),
        }


def _steps(entries: Sequence[Entry], names: Mapping[str, str]) -> list[Json]:
    steps: list[Json] = []
    calls: dict[str, Json] = {}
    for entry in entries:
        if entry.kind == "reply":
            if text := answer_text(entry.content).strip():
                steps.append({"type": "text", "text": text})
            for block in served(entry.content):
                if block["type"] in ("tool_use", "server_tool_use", "mcp_tool_use"):
                    name = str(block.get("name"))
                    call = ToolCall(block.get("id", ""), names.get(name, name), block.get("input", {})).to_json()
                    status = "requested" if block["type"] == "tool_use" else "server"
                    calls[call["id"]] = call | {"status": status, "decision": None, "result": None}
                    steps.append(calls[call["id"]])
        elif entry.kind == "compaction":
            steps.append({"type": "compaction"})
        elif "id" in entry.data and entry.data["id"] in calls:
            calls[entry.data["id"]] |= _progress(entry, calls[entry.data["id"]])
    return steps


def _progress(entry: Entry, call: Json) -> Json:
    data = entry.data
    match entry.kind:
        case "waiting":
            return {"status": "waiting", "name": data["name"], "decision": None}
        case "decision":
            decision = {name: data.get(name) for name in ("approved", "by", "reason")}
            return {"status": "approved" if data["approved"] else "denied", "decision": decision}
        case "result":
            status = "unknown" if data.get("unknown") else "error" if data.get("is_error") else "done"
            text = "\n".join(it["text"] if it["type"] == "text" else f"[{it['type']}]" for it in entry.content)
            return {"status": "denied" if call["status"] == "denied" else status, "result": text}
    return {"status": "started"}
