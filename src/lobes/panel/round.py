"""`ReviewRound`: one item before its reviewers. Those of a wave are asked at once, and each review is stored."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from .._util.jsonio import encode
from ..core.cost import Posting
from ..errors import LobesError, SessionBusyError
from ..loop import RunContext
from ..store import Claim, Store, Tx, panels
from .decision import Progress, Review
from .items import Item
from .seats import Seat
from .sitting import Sitting

R = TypeVar("R")

GATHER_SECONDS = 0.005
"""How long a review waits for the rest, so that those that land together share a commit."""
POLL_SECONDS = 0.05


def claim_on(store: Store, panel: str, id: str) -> Claim:
    return Claim(store, "panel", panel, id, what=f"item {id!r}")


async def when_free(store: Store, work: Callable[[Tx], R]) -> R:
    """A write that takes an item's claim. If another caller has it, its decision will be ours."""
    while True:
        try:
            return await store.write(work)
        except SessionBusyError:
            await asyncio.sleep(POLL_SECONDS)


def unasked(seats: Sequence[Seat], progress: Progress) -> list[Seat]:
    return [seat for seat in seats if not _has_answered(seat, progress.reviews)]


def _has_answered(seat: Seat, reviews: Mapping[str, Review]) -> bool:
    return seat.id in reviews and reviews[seat.id].version == seat.version


def objection(seats: Sequence[Seat], reviews: Sequence[Review]) -> str | None:
    """Why no strategy may decide. There is a review for each seat."""
    for seat, review in zip(seats, reviews, strict=True):
        if review.escalate:
            return f"{seat.id} asked for a person" + (f": {review.reasoning}" if review.reasoning else "")
        if seat.can_veto and review.abstained not in (None, "declined"):
            return f"{seat.id} could have vetoed, and did not vote: {review.reasoning}"
    return None


def in_flight(progress: Progress) -> Progress:
    """The progress as it is stored while reviewers are being asked. If the process dies, its cost is a lower bound."""
    return replace(progress, cost=replace(progress.cost, complete=False))


class ReviewRound:
    def __init__(
        self,
        run: RunContext,
        panel: str,
        item: Item,
        seats: Sequence[Seat],
        progress: Progress,
        claim: Claim | None,
        timeout: float,
        may_write: bool = True,
    ) -> None:
        """Without a claim, nothing is stored. Without `may_write`, no reviewer is offered a writing tool."""
        self.run, self.panel, self.item, self.seats, self.progress = run, panel, item, seats, progress
        self._claim, self._timeout, self._may_write = claim, timeout, may_write
        self._saving = asyncio.Lock()

    def reviews(self) -> tuple[Review, ...]:
        """One for each seat, in their order."""
        have = self.progress.reviews
        return tuple(have[it.id] if _has_answered(it, have) else it.abstention("not_asked") for it in self.seats)

    async def ask(self, seats: Sequence[Seat], save_first: bool = False) -> None:
        """Ask those of them that have not answered. The last reviews to land are left for the caller to store.

        If one meets an outage or the end of a budget, the others may finish, and then its error is raised.
        """
        if not (missing := unasked(seats, self.progress)):
            return
        for seat in missing:
            seat.check()
        if save_first:
            await self._save()
        asking, faults = {asyncio.create_task(self._ask(seat)) for seat in missing}, []
        try:
            while asking:
                landed, asking = await asyncio.wait(asking, return_when=asyncio.FIRST_COMPLETED)
                faults += [fault for task in landed if (fault := task.exception())]
                if asking and (await asyncio.wait(asking, timeout=GATHER_SECONDS))[1]:
                    await self._save()
        finally:
            for task in asking:
                task.cancel()
            await asyncio.gather(*asking, return_exceptions=True)
        if faults:
            raise faults[0]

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

    @contextlib.asynccontextmanager
    async def salvaging(self) -> AsyncIterator[None]:
        """After a failure or a cancellation, keep the reviews that have been paid for."""
        try:
            yield
        except (Exception, asyncio.CancelledError):
            with contextlib.suppress(LobesError):  # The first error is the one to report.
                await self._save(at_rest=True)
            raise

    def storing(self, progress: Progress, claim: Claim) -> Callable[[Tx], None]:
        """The work that stores the progress as it is now."""
        trail = encode(progress.to_json())

        def work(tx: Tx) -> None:
            claim.check(tx)
            panels.save_trail(tx, self.panel, self.item.id, trail)

        return work

    async def _ask(self, seat: Seat) -> None:
        progress = self.progress
        version, logs = progress.logs.setdefault(seat.id, (seat.version, {}))
        # A changed reviewer cannot go on from its predecessor's log, and must not repeat what that one did.
        is_heir = version != seat.version and bool(logs)
        if not is_heir:
            progress.logs[seat.id] = seat.version, logs
        may_write, save = self._may_write and not is_heir, self._save if self._claim else None
        sitting = Sitting(self.panel, self.item, may_write, {} if is_heir else logs, save)
        async with RunContext(parent=self.run, name=seat.name) as run:
            try:
                progress.reviews[seat.id] = await seat.ask(sitting, run, self._timeout)
            finally:
                usage, cost = run.ledger.totals()
                progress.usage += usage
                progress.cost += cost

    async def _save(self, at_rest: bool = False) -> None:
        if claim := self._claim:
            async with self._saving:  # An older state must not overtake a newer one.
                await self.commit(self.storing(self.progress if at_rest else in_flight(self.progress), claim))
