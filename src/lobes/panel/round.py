"""One item before its reviewers: all asked at once, and each review stored as it lands."""

import asyncio
import contextlib
from collections.abc import Sequence

from .._util.jsonio import encode
from ..core.cost import Charge, totals
from ..errors import LobesError
from ..loop import Journal
from ..store import Claim, Tx, panels, spend
from .decision import Progress, Review
from .items import Item
from .seats import Seat

GATHER_SECONDS = 0.005
"""How long a review waits for the rest, so that those that land together share a commit."""


class ReviewRound:
    def __init__(self, panel: str, item: Item, seats: Sequence[Seat], progress: Progress, claim: Claim | None) -> None:
        """Without a claim, nothing is stored."""
        self.panel, self.item, self.seats, self.progress, self.claim = panel, item, seats, progress, claim
        self.unsaved: list[Charge] = []

    async def reviews(self, timeout: float) -> tuple[Review, ...]:
        """The last to land are left for the caller to store, with the decision and `unsaved`."""
        have = self.progress.reviews
        missing = [seat for seat in self.seats if seat.id not in have or have[seat.id].version != seat.version]
        for seat in missing:
            seat.check()
        asking = {asyncio.create_task(self._ask(seat, timeout)) for seat in missing}
        try:
            while asking:
                landed, asking = await asyncio.wait(asking, return_when=asyncio.FIRST_COMPLETED)
                for task in landed:
                    task.result()
                if asking and (await asyncio.wait(asking, timeout=GATHER_SECONDS))[1]:
                    await self.save()
        finally:
            for task in asking:
                task.cancel()
            await asyncio.gather(*asking, return_exceptions=True)
        return tuple(have[seat.id] for seat in self.seats)

    async def _ask(self, seat: Seat, timeout: float) -> None:
        journal = Journal()
        try:
            self.progress.reviews[seat.id] = await seat.ask(self.item, self.panel, journal, timeout)
        finally:
            if journal.charges:
                usage, cost = totals(journal.charges)
                self.progress.usage += usage
                self.progress.cost += cost
                self.unsaved += journal.charges

    async def save(self) -> None:
        if (claim := self.claim) is None:
            return
        trail, charges = encode(self.progress.to_json()), tuple(self.unsaved)

        def work(tx: Tx) -> None:
            claim.check(tx)
            panels.save_trail(tx, self.panel, self.item.id, trail)
            self.bill(tx, charges)

        await claim.store.write(work)
        del self.unsaved[: len(charges)]

    def bill(self, tx: Tx, charges: Sequence[Charge]) -> None:
        spend.record(tx, spend.Account(panel=self.panel), charges)

    async def salvage(self) -> None:
        """After a failure or a cancellation, keep what has been paid for."""
        with contextlib.suppress(LobesError):  # The first error is the one to report.
            await self.save()
        if self.unsaved and self.claim:
            with contextlib.suppress(LobesError):
                await self.claim.store.write(lambda tx: self.bill(tx, self.unsaved))
