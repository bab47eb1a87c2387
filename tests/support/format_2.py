"""The team, panel and job whose records are in tests/formats/2. Run in a folder, it writes them there."""

import asyncio
import contextlib
import sqlite3
from pathlib import Path

import lobes
from lobes.testing import Call, Cited, simulated

from . import format_1
from .format_1 import MODEL, SCOPE, job, look_up, panel, refund
from .panels import respond

CONTRACT = lobes.Document(text="Notice is 60 days.", title="Contract", cite=True)


@lobes.tool(external=True)
def ask_customer(question: str) -> str:
    """Ask the customer."""


def lead():
    cashier = lobes.Agent(MODEL, name="cashier", tools=[look_up, refund])
    tools = [cashier.as_tool(description="Makes refunds."), ask_customer]
    return lobes.Agent(MODEL, name="lead", tools=tools, memory=True, store="shop.db")


async def _write(claude):
    agent, where = lead(), {"scope": SCOPE}
    await agent.memory.add("Orders ship from Zürich.", **where)
    for session in ("done", "parked"):
        claude.reply(Call("cashier", prompt="Refund order 7"), thinking=True)
        claude.call("refund", order=7, cents=500)
        with contextlib.suppress(lobes.ApprovalRequired):
            await agent.run("Refund me", attach=[CONTRACT], session=session, idempotency_key="first", **where)
    claude.reply("Refunded 400.")
    claude.reply(Cited("Done, with 60 days of notice.", quote="Notice is 60 days."), thinking=True)
    [call] = await agent.pending("done", **where)
    episode = (await agent.resume("done", approve={call.id: {"cents": 400}}, by="dana", **where)).episode
    Path("episode.json").write_text(episode.dumps(), encoding="utf-8")
    await agent.fork("done", before_turn=2, to="asking", **where)
    claude.call("ask_customer", question="Which city?")
    with contextlib.suppress(lobes.ApprovalRequired):
        await agent.run("Ship it", session="asking", **where)
    await agent.submit("Is it late?", session="queued", output={"type": "boolean"}, **where)

    for id, positions in {"agreed": ("approve", "approve"), "ruled": ("approve", "reject")}.items():
        for reviewer, position in zip(("risk", "cost"), positions, strict=True):
            claude.reply(respond(position), when=f"You review {reviewer}")
        await panel().process({"id": id, "customer": "Globex"})
    await panel().resolve("ruled", "reject", by="dana", note="Too deep.")
    for prompt, answer in zip(format_1.PROMPTS, ("Blue", "Pear"), strict=True):
        claude.reply(answer, when=prompt)
    await job()
    Path("bill.txt").write_text(f"{claude.bill}\n")
    with contextlib.closing(sqlite3.connect(agent.store.path)) as db:
        db.execute("VACUUM INTO 'store.db'")


if __name__ == "__main__":
    with simulated() as simulator:
        asyncio.run(_write(simulator))
