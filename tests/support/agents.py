"""A shop whose tools note each start, and ways to read what was sent."""

import asyncio

import pytest

import lobes


class Shop:
    def __init__(self):
        self.started = []
        self.entered, self.release = asyncio.Event(), asyncio.Event()

    @lobes.tool(read_only=True)
    async def look(self, item: str) -> str:
        self.started.append(("look", item))
        return f"{item} is in stock"

    @lobes.tool
    async def pay(self, cents: int) -> str:
        self.started.append(("pay", cents))
        return "paid"

    @lobes.tool(approval=True)
    async def refund(self, cents: int) -> str:
        self.started.append(("refund", cents))
        return "refunded"

    @lobes.tool
    async def ship(self, order: int = 1) -> str:
        self.started.append(("ship", order))
        self.entered.set()
        await self.release.wait()
        return "shipped"

    def agent(self, *model, **options):
        return lobes.Agent(
            *model, **{"name": "blair", "tools": [self.look, self.pay, self.refund, self.ship]} | options
        )

    async def shipping(self, work):
        """A task for `work`, once that is inside `ship`."""
        task = asyncio.ensure_future(work)
        await asyncio.wait_for(self.entered.wait(), 20)
        return task


async def parked(work):
    with pytest.raises(lobes.ApprovalRequired) as waiting:
        await work
    return waiting.value.calls


def blocks(request, kind):
    return [block for message in request["messages"] for block in message["content"] if block["type"] == kind]


def thinking_sent(request):
    return [block["signature"] for block in blocks(request, "thinking")]


def thinking_made(requests):
    return [it["signature"] for request in requests for it in request.response["content"] if it["type"] == "thinking"]
