"""Reviewers for tests of a panel."""

import asyncio

from lobes import Vote
from lobes.testing import Call


def respond(position, confidence=0.9, explanation="Because."):
    return Call("respond", explanation=explanation, position=position, confidence=confidence)


class Says:
    """Votes what the item holds under its id, or else `default`: a position, a Vote, None, "crash" or "hang"."""

    def __init__(self, id, default="approve", **attributes):
        self.id, self.default, self.asked = id, default, []
        vars(self).update(attributes)

    async def review(self, item):
        self.asked.append(item["id"])
        answer = item.get(self.id, self.default)
        if answer == "crash":
            raise RuntimeError("password=hunter2")
        if answer == "hang":
            await asyncio.Event().wait()
        return Vote(answer) if isinstance(answer, str) else answer


def trio(**attributes):
    return [Says(id, **attributes) for id in "abc"]


async def teach(panel, count, prefix="t"):
    """Rule on `count` items, on which a, b and c are right but for one of them now and then."""
    number = 0
    while count:
        right, wrong = ("approve", "reject") if number % 2 else ("reject", "approve")
        votes = {id: wrong if number % 11 == 3 * seat else right for seat, id in enumerate("abc")}
        if (await panel.process({"id": f"{prefix}{number}", **votes})).status == "escalated":
            await panel.resolve(f"{prefix}{number}", right)
            count -= 1
        number += 1
