"""`ReviewRound`: one item before its reviewers. All are asked at once, and each review is stored as it lands."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from .._util.jsonio import encode
from ..core.cost import Posting
from ..errors import LobesError
from ..loop import RunContext
from ..store import Claim, Tx, panels
from .decision import Progress, Review
from .items import Item
from .seats import Seat

R = TypeVar("R")

GATHER_SECONDS = 0.005
"""How long a review waits for the rest, so that those that land together share a commit."""


def unasked(seats: Sequence[Seat], progress: Progress) -> list[Seat]:
    have = progress.reviews
    return [seat for seat in seats if seat.id not in have or have[seat.id].version != seat.version]


def in_flight(progress: Progress) -> bytes:
    """The progress as it is stored while reviewers are being asked. If the process dies, its cost is a lower bound."""
    return encode(replace(progress, cost=replace(progress.cost, complete=False)).to_json())


class ReviewRound:
    def __init__(
        self, run: RunContext, panel: str, item: Item, seats: Sequence[Seat], progress: Progress, claim: Claim | None
    ) -> None:
        """Without a claim, nothing is stored."""
        self.run, self.panel, self.item, self.seats, self.progress = run, panel, item, seats, progress
        self._claim = claim

    async def reviews(self, timeout: float) -> tuple[Review, ...]:
        """The last to land are left for the caller to store with the decision."""
        missing = unasked(self.seats, self.progress)
        for seat in missing:
            seat.check()
        asking = {asyncio.create_task(self._ask(seat, timeout)) for seat in missing}
        try:
            while asking:
                landed, asking = await asyncio.wait(asking, return_when=asyncio.FIRST_COMPLETED)
                for task in landed:
                    task.result()
                if asking and (await asyncio.wait(asking, timeout=GATHER_SECONDS))[1]:
                    await self._save(in_flight(self.progress))
        finally:
            for task in asking:
                task.cancel()
            await asyncio.gather(*asking, return_exceptions=True)
        return tuple(self.progress.reviews[seat.id] for seat in self.seats)

    async def commit(self, work: Callable[[Tx], R]) -> R:
        """One write, which takes the charges so far along."""
        book = self.run.ledger.book
        assert book

        def billed(tx: Tx) -> R:
            value = work(tx)
            book.write(tx, postings)
            return value

        postings: list[Posting]
        with book.taking() as postings:
            return await book.store.write(billed)

    async def salvage(self) -> None:
        """After a failure or a cancellation, keep the reviews that have been paid for."""
        with contextlib.suppress(LobesError):  # The first error is the one to report.
            await self._save(encode(self.progress.to_json()))

    async def _ask(self, seat: Seat, timeout: float) -> None:
        async with RunContext(parent=self.run) as run:
            try:
                self.progress.reviews[seat.id] = await seat.ask(self.item, self.panel, run, timeout)
            finally:
                usage, cost = run.ledger.totals()
                self.progress.usage += usage
                self.progress.cost += cost

    async def _save(self, trail: bytes) -> None:
        if claim := self._claim:

            def work(tx: Tx) -> None:
                claim.check(tx)
                panels.save_trail(tx, self.panel, self.item.id, trail)

            await self.commit(work)
