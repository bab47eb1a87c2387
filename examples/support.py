"""A support agent with memory, whose large refunds wait for a person.

python examples/support.py CUSTOMER TICKET "Please refund order 7"
python examples/support.py CUSTOMER TICKET --approve
"""

import getpass
import sys
from dataclasses import dataclass, field

import lobes


@dataclass
class Shop:
    orders: dict[tuple[str | None, str], int]
    """Cents paid, by customer and order."""
    refunds: dict[str, int] = field(default_factory=dict)


@lobes.tool(read_only=True)
def order_total(ctx: lobes.Context[Shop], order_id: str) -> int:
    """What the customer paid for an order, in cents."""
    if (ctx.scope, order_id) not in ctx.deps.orders:
        raise lobes.ToolError("This customer has no such order.")
    return ctx.deps.orders[ctx.scope, order_id]


@lobes.tool(approval=lambda ctx, args: args["cents"] > 5000)
def refund(ctx: lobes.Context[Shop], order_id: str, cents: int) -> str:
    """Refund part or all of an order."""
    if not 0 < cents <= order_total(ctx, order_id):
        raise lobes.ToolError("That is not a part of what was paid.")
    ctx.deps.refunds[ctx.call_id] = cents  # A payment service would take the call's id as its idempotency key.
    print(f"(refunded {cents} cents)", file=sys.stderr)
    return "Refunded."


agent = lobes.Agent(
    name="blair",
    persona="You work in a shop's support. Remember what customers prefer.",
    tools=[order_total, refund],
    memory=True,
    store="support.db",
    budget=2,
)


def main(customer: str, ticket: str, message: str) -> None:
    shop = Shop({(customer, "7"): 8000})
    try:
        if message == "--approve":
            waiting = [call.id for call in agent.pending_sync(ticket, scope=customer)]
            result = agent.resume_sync(ticket, scope=customer, deps=shop, approve=waiting, by=getpass.getuser())
        else:
            result = agent.run_sync(message, session=ticket, scope=customer, deps=shop)
    except lobes.ApprovalRequired as wait:
        for call in wait.calls:
            print(f"Waiting for approval: {call.name} {call.args}")
    else:
        answer = result.output
        print(answer)


if __name__ == "__main__":
    main(*sys.argv[1:])
