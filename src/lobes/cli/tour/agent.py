"""An agent that waits for approval, and remembers."""

from ...agent import Agent
from ...errors import ApprovalRequired
from ...testing import Call
from ...tools import tool
from . import Tour


@tool(approval=lambda ctx, args: args["cents"] > 5000)
def refund(order_id: str, cents: int) -> str:
    """Refund part or all of an order."""
    return f"Refunded {cents} cents on order {order_id}."


async def step(tour: Tour) -> None:
    if tour.simulator:
        tour.simulator.reply([Call("remember", fact="Wants to be called Sam"), Call(refund, order_id="7", cents=8000)])
        tour.simulator.reply("Done, Sam: $80 is on its way back.")
        tour.simulator.reply("You asked me to call you Sam.")

    def start() -> Agent:
        persona = "You work in a shop's support. Do as asked without questions, and answer in one line."
        return Agent(
            tour.claude, name="blair", persona=persona, tools=[refund], memory=True, store=tour.folder / "shop.db"
        )

    tour.title("Agent: tools, approval and memory, in sessions that outlive the process")
    prompt = "Remember to call me Sam, and refund $80 on order 7."
    code = f'agent.run("{prompt}", session="ticket-42", scope="sam")'
    try:
        result = await start().run(prompt, session="ticket-42", scope="sam")
    except ApprovalRequired as wait:
        tour.show(code, "ApprovalRequired: " + ", ".join(f"{call.name}({call.args})" for call in wait.calls))
        # A new Agent, as after a restart: all that it knows is in the store.
        result = await start().resume("ticket-42", scope="sam", approve=wait.calls, by="dana")
        code = 'agent.resume("ticket-42", scope="sam", approve=wait.calls, by="dana")'
    tour.show(code, repr(result.output), result.cost)

    later = await start().run("What is my name?", session="ticket-43", scope="sam")
    tour.show('agent.run("What is my name?", session="ticket-43", scope="sam")', repr(later.output), later.cost)
