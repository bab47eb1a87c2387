"""`ShardBudget`: a job's budget, kept in the store so that it holds across workers."""

import asyncio
from decimal import Decimal
from typing import NamedTuple

from ..core.cost import ZERO
from ..errors import LimitError, LobesError
from ..loop import Budget
from ..store import Tx, shards
from .job import Grouped, Job

POLL_SECONDS = 0.1


class _Change(NamedTuple):
    worst: Decimal
    if_lost: Decimal
    spent: Decimal | None = None
    """`None` asks for a reservation, and an amount settles one."""


class ShardBudget(Budget):
    """One shard's view of the budget. Each shard has a row in the store with what it has spent and reserved."""

    def __init__(self, job: Job, shard: int, limit: Decimal, spent: Decimal) -> None:
        """`spent` is by earlier runs."""
        super().__init__(limit)
        self._job, self._shard, self._before = job, shard, spent
        self._changes = Grouped(self._apply_all)
        self._failure: Exception | None = None

    async def reserve(self, worst: Decimal, if_lost: Decimal) -> None:
        change = _Change(worst, if_lost)
        while (granted := (await self._changes.add(change))[id(change)]) is False:
            await asyncio.sleep(POLL_SECONDS)
        if isinstance(granted, LimitError):
            self.refusals.add(granted)
            raise granted

    def settle(self, worst: Decimal, if_lost: Decimal, spent: Decimal) -> None:
        """Nothing waits for this write: until it lands, the worst case stays reserved."""
        self._changes.add(_Change(worst, if_lost, spent)).add_done_callback(lambda it: it.cancelled() or it.exception())

    async def settled(self) -> None:
        await self._changes.drained()

    async def _apply_all(self, changes: list[_Change]) -> dict[int, bool | LimitError]:
        if self._failure:  # What a lost write should have freed would be waited for in vain.
            raise self._failure
        try:
            return await self._job.store.write(lambda tx: self._apply(tx, changes))
        except LobesError as error:
            self._failure = error
            raise

    def _apply(self, tx: Tx, changes: list[_Change]) -> dict[int, bool | LimitError]:
        job, answers = self._job, dict[int, bool | LimitError]()
        others = {it.shard: it for it in shards.spending(tx, job.name, job.claim)}
        own, asks = others.pop(self._shard), [change for change in changes if change.spent is None]
        for worst, if_lost, spent in changes:
            if spent is not None:
                own = own.plus(spent, -worst, -if_lost)
        everyone = [own, *others.values()]
        whole = Budget(
            self.limit, sum((it.spent for it in everyone), self._before), sum((it.reserved for it in everyone), ZERO)
        )
        if sum(ask.worst for ask in asks) > whole.left:
            # What a dead worker had in flight will never be settled, so it is not waited for.
            for other in others.values():
                if other.reserved and not shards.is_claimed(tx, job.name, other.shard):
                    whole.settle(other.reserved, other.if_lost, other.if_lost)
        for ask in asks:
            try:
                answers[id(ask)] = whole.take(ask.worst)
            except LimitError as error:
                answers[id(ask)] = error
            if answers[id(ask)] is True:
                own = own.plus(ZERO, ask.worst, ask.if_lost)
        shards.set_spending(tx, job.name, own)
        return answers
