"""Typed answers, continued and streamed."""

from typing import Literal

from pydantic import BaseModel, Field

from ...atom import Atom
from ...events import Text
from . import Tour


class Triage(BaseModel):
    team: Literal["billing", "shipping", "technical"]
    urgency: int = Field(ge=1, le=5)
    amounts: dict[str, int] = Field(description="Each sum that is named, in dollars")


async def step(tour: Tour) -> None:
    if tour.simulator:
        tour.simulator.reply({"team": "billing", "urgency": 9, "amounts": {"charged": 98, "due": 49}})
        tour.simulator.reply({"team": "billing", "urgency": 4, "amounts": {"charged": 98, "due": 49}})
        tour.simulator.reply("Sorry about the double charge: the extra $49 is on its way back to you.")
    atom = Atom(tour.claude, briefs=["You triage support tickets. Be terse."])

    tour.title("Atom: a typed answer, validated and priced")
    first = await atom.ask("I was charged $98 for my $49 plan.", output=Triage)
    tour.show('atom.ask("I was charged $98 for my $49 plan.", output=Triage)', repr(first.output), first.cost)
    if first.usage.requests > 1:
        tour.show("result.usage.requests", f"{first.usage.requests}: an invalid answer was sent back with its errors")

    async with atom.stream("Draft a one-line reply.", on=first.episode) as stream:
        deltas = [event async for event in stream if isinstance(event, Text)]
        reply = await stream.result()
    code = 'atom.stream("Draft a one-line reply.", on=result.episode)'
    tour.show(code, f"{reply.output!r}, in {len(deltas)} deltas", reply.cost)
