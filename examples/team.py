"""A lead with two specialists, under one budget. Card numbers are never stored, and each call is audited.

python examples/team.py TICKET "I was charged twice for order 7"
python examples/team.py TICKET --approve
"""

import getpass
import json
import re
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import BaseModel

import lobes
from lobes.events import ToolCall

CHARGES = {"7": ["8000 cents to 4242 4242 4242 4242", "8000 cents to 4242 4242 4242 4242"]}


class Findings(BaseModel):
    order_id: str
    overcharged_cents: int


@lobes.tool(read_only=True)
def charges(order_id: str) -> str:
    """What was charged for an order."""
    return "\n".join(CHARGES.get(order_id, ["Nothing."]))


@lobes.tool(approval=True)
def refund(order_id: str, cents: int) -> str:
    """Refund part or all of an order."""
    print(f"(refunded {cents} cents for order {order_id})", file=sys.stderr)
    return "Refunded."


class Redactor:
    def on_message(self, ctx: lobes.Context[None], text: str) -> str:
        return re.sub(r"\b\d(?:[ -]?\d){12,18}\b", "[card]", text)

    async def around_call(self, ctx: lobes.Context[None], call: ToolCall, run: Callable[[], Awaitable[Any]]) -> Any:
        result = await run()
        return self.on_message(ctx, result) if isinstance(result, str) else result


class Audit:
    async def around_call(self, ctx: lobes.Context[None], call: ToolCall, run: Callable[[], Awaitable[Any]]) -> Any:
        with open("audit.jsonl", "a") as log:
            print(json.dumps({"session": ctx.session, "tool": call.name, "args": call.args}), file=log)
        return await run()


analyst = lobes.Agent("claude/haiku", name="analyst", persona="You check what was charged.", tools=[charges])
cashier = lobes.Agent("claude/sonnet", name="cashier", persona="You make refunds.", tools=[refund])
lead = lobes.Agent(
    name="lead",
    persona="You answer customers. Have the analyst check a claim before the cashier acts on it.",
    tools=[
        analyst.as_tool(description="Finds out whether an order was overcharged.", output=Findings),
        cashier.as_tool(description="Refunds an amount on an order."),
    ],
    hooks=[Audit(), Redactor()],
    store="team.db",
    budget=2,
)


def main(ticket: str, message: str) -> None:
    try:
        if message == "--approve":
            print(lead.resume_sync(ticket, approve=lead.pending_sync(ticket), by=getpass.getuser()).output)
        else:
            print(lead.run_sync(message, session=ticket).output)
    except lobes.ApprovalRequired as wait:
        for call in wait.calls:
            print(f"Waiting for approval: {' > '.join(call.source)} > {call.name} {call.args}")


if __name__ == "__main__":
    main(*sys.argv[1:])
