"""Run by the released lobes of format 1: `released.py STORE` obeys one command for each line of its input."""

import asyncio
import sys
import time

import lobes
from lobes.store import Claim, open_store, pool

store = sys.argv[1]
pool.IDLE_SECONDS = 600  # Its connections and their prepared statements are to outlast the upgrade.


@lobes.tool(approval=True)
def refund(cents: int) -> str:
    """Pay back."""
    return "Refunded."


def refuse_one(decision):
    if decision.id == "owed":
        raise ZeroDivisionError


agent = lobes.Agent(name="blair", tools=[refund], store=store)
panel = lobes.Panel(
    [lobes.Reviewer("risk")], name="deals", strategy=lobes.Unanimous(), store=store, on_resolve=refuse_one
)
claim = Claim(open_store(store), "it", what="it")


async def fill():
    await agent.run("One", session="talk", idempotency_key="first")
    await agent.run("Two " + "long " * 20_000, session="talk", idempotency_key="zweite-ü")
    await agent.run("Three", session="talk")
    await agent.submit("Queued", session="queued")
    parked = await asyncio.gather(agent.run("Refund", session="parked"), return_exceptions=True)
    assert isinstance(parked[0], lobes.ApprovalRequired), parked
    await panel.process({"id": "told"})
    owed = await asyncio.gather(panel.process({"id": "owed"}), return_exceptions=True)
    assert isinstance(owed[0], ZeroDivisionError), owed
    assert [row.result async for row in lobes.Atom().map(["a", "b"], job="answered", store=store)]
    await lobes.Atom().submit(["c", "d"], job="batched", store=store)


async def write():
    """Often enough for psycopg to prepare the statements."""
    for number in range(8):
        await lobes.Agent(name="blair", memory=True, store=store).memory.add(f"{number} {time.time()}", scope="s")


COMMANDS = {
    "fill": fill,
    "write": write,
    "submit": lambda: agent.submit("Late", session="late"),
    "rule": lambda: panel.resolve("told", "reject"),
    "erase": lambda: agent.erase("talk"),
    "take": lambda: claim.store.write(claim.take),
    "release": lambda: claim.store.write(claim.release),
}

for line in sys.stdin:
    try:
        asyncio.run(COMMANDS[line.strip()]())
        print("ok", flush=True)
    except lobes.StoreError as error:
        print(error, flush=True)
