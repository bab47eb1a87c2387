"""A panel on discounts, which asks you until your rulings show whom it can trust.

python examples/discounts.py ID CUSTOMER PERCENT
"""

import asyncio
import getpass
import sys
from typing import Any

import lobes


class Ceiling:
    """A rule can sit beside models. This one sends every deep discount to a person."""

    id = "ceiling"

    async def review(self, item: dict[str, Any]) -> lobes.Vote:
        deep = item["percent"] > 30
        return lobes.Vote(
            "reject" if deep else "approve", reasoning=f"{item['percent']}%, of 30% allowed", escalate=deep
        )


panel = lobes.Panel(
    [
        lobes.Reviewer("risk", "claude/sonnet", system="You review discounts for risk to revenue."),
        lobes.Reviewer("finance", "claude/haiku", system="You review discounts for cost and margin."),
        Ceiling(),
    ],
    store="discounts.db",
    strategy=lobes.Calibrated(max_error=0.05),
)


async def main(id: str, customer: str, percent: str) -> None:
    decision = await panel.process({"id": id, "title": f"Discount for {customer}", "percent": float(percent)})
    if decision.status == "escalated":
        print(f"Over to you: {decision.why}")
        for vote in decision.votes:
            print(f"  {vote.reviewer}: {vote.position} ({vote.reasoning})")
        decision = await panel.resolve(id, input("approve or reject? ").strip(), by=getpass.getuser())
    print(f"{id}: {decision.position}")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
