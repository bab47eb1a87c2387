"""Reviewers that vote, a person who rules, and a panel that learns when to decide alone."""

import random
from dataclasses import dataclass

from ..._util.jsonio import Json
from ...panel import Calibrated, Panel, Reviewer, Vote
from ...testing import Call
from . import Tour

ITEMS = 200


@dataclass
class Guesser:
    """Stands in for a model that is right with a given chance."""

    id: str
    skill: float

    async def review(self, item: Json) -> Vote:
        right = random.Random(f"{self.id} {item['id']}").random() < self.skill
        return Vote("approve" if item["sound"] == right else "reject")


async def step(tour: Tour) -> None:
    if tour.simulator:
        keeps = Call("respond", explanation="It keeps a large account.", position="approve", confidence=0.8)
        costs = Call("respond", explanation="It takes the margin below zero.", position="reject", confidence=0.9)
        tour.simulator.reply(keeps, when="risk to revenue")
        tour.simulator.reply(costs, when="review cost")
    risk = Reviewer("risk", tour.claude, system="You review risk to revenue.")
    finance = Reviewer("finance", tour.claude, system="You review cost.")

    panel = Panel([risk, finance], store=tour.folder / "panel.db")

    tour.title("Panel: reviewers vote, and doubt goes to a person")
    decision = await panel.process({"id": "i1", "title": "40% discount: Globex Q4", "margin": "35%"})
    votes = ", ".join(f"{review.reviewer}: {review.position or review.abstained}" for review in decision.votes)
    code = 'panel.process({"id": "i1", "title": "40% discount: Globex Q4", "margin": "35%"})'
    tour.show(code, f"{votes}; {decision.status} ({decision.why})", decision.cost)
    tour.show('panel.resolve("i1", "reject", by="you").why', (await panel.resolve("i1", "reject", by="you")).why)

    guessers = [Guesser(f"guesser {number}", skill) for number, skill in enumerate((0.9, 0.85, 0.8, 0.5))]
    learner = Panel(guessers, store=":memory:", strategy=Calibrated(max_error=0.1, seed=0))
    automatic = wrong = 0
    for number in range(ITEMS):
        truth = random.Random(number).choice(learner.positions)
        decision = await learner.process({"id": number, "sound": truth == "approve"})
        if decision.automatic:
            automatic, wrong = automatic + 1, wrong + (decision.position != truth)
        else:
            await learner.resolve(number, truth)
    code = (
        f"Calibrated(max_error=0.1)  # {ITEMS} made-up items; stand-in reviewers, right 90, 85, 80 and 50% of the time"
    )
    tour.show(
        code, f"asked a person about {ITEMS - automatic}, decided {automatic} alone, and got {wrong} of those wrong"
    )
