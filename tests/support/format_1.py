"""The agent, panel and job whose records are in tests/formats/1."""

import lobes

MODEL = "claude-opus-5-5"
SCOPE = "customer-9"
PROMPTS = ["Name a colour", "Name a fruit"]
refunds = []


@lobes.tool(read_only=True)
def look_up(order: int) -> str:
    """Find an order."""
    return f"Order {order} has shipped."


@lobes.tool(approval=True)
def refund(order: int, cents: int) -> str:
    """Pay an order back."""
    refunds.append((order, cents))
    return "Refunded."


def agent():
    return lobes.Agent(
        MODEL, name="blair", persona="You run the shop.", tools=[look_up, refund], memory=True, store="shop.db"
    )


def panel():
    reviewers = [lobes.Reviewer(id, MODEL, system=f"You review {id}.") for id in ("risk", "cost")]
    return lobes.Panel(reviewers, name="deals", strategy=lobes.Unanimous(), store="shop.db")


async def job(prompts=PROMPTS):
    import anthropic

    # Answers are kept by endpoint. A client's address counts even under the simulator, whose port changes.
    claude = lobes.Claude(MODEL, client=anthropic.AsyncAnthropic(api_key="made-up", base_url="http://127.0.0.1:9"))
    return [row.result.output async for row in lobes.Atom(claude).map(prompts, job="names", store="shop.db")]
