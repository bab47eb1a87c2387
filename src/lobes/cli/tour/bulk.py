"""One question over many rows, resumed."""

from typing import Any, Literal

from ...atom import Atom
from ...core.cost import NO_COST
from . import Tour

REVIEWS = {"Arrived early and works well.": "happy", "Broke after a day.": "unhappy", "Just what I needed.": "happy"}


async def step(tour: Tour) -> None:
    if tour.simulator:
        for review, mood in REVIEWS.items():
            tour.simulator.reply(mood, when=review)
    atom = Atom(tour.claude, briefs=["Say how the customer feels."])
    reviews, store = list(REVIEWS), tour.folder / "jobs.db"
    mood_type: Any = Literal["happy", "unhappy"]

    tour.title("Bulk: a job stores each answer as it lands, and asks only for what it lacks")
    for known, asked, shown in ((0, reviews[:2], "reviews[:2]"), (2, reviews, "reviews")):
        rows = [row async for row in atom.map(asked, output=mood_type, job="moods", store=store)]
        moods = [row.result.output if row.result else row.error for row in rows]
        cost = sum((row.result.cost for row in rows[known:] if row.result), NO_COST)
        outcome = f"{moods}, of which {known} came from the store" if known else moods
        tour.show(f'atom.map({shown}, output=Literal["happy", "unhappy"], job="moods")', outcome, cost)
