"""`ShardBudget`: a run's budget, kept in the store so that it holds across workers."""

import asyncio
from decimal import Decimal

from ..core.cost import ZERO
from ..errors import LimitError, LobesError
from ..store import Tx, shards
from ..wire import Attempt, Budget
from .job import Grouped, Job

POLL_SECONDS = 0.1


class ShardBudget:
    """A `Gate` for one shard. As with a `Budget`, each attempt reserves its worst case before it goes."""

    def __init__(self, job: Job, shard: int, limit: Decimal, spent: Decimal) -> None:
        """`spent` is by earlier runs."""
        self._job, self._shard, self._limit, self._before = job, shard, limit, spent
        self._posts = Grouped(self._post_all)
        self._failure: Exception | None = None

    async def enter(self, attempt: Attempt) -> None:
        while (granted := (await self._posts.add((attempt, True)))[id(attempt)]) is False:
            await asyncio.sleep(POLL_SECONDS)
        if isinstance(granted, LimitError):
            raise granted

    async def leave(self, attempt: Attempt) -> None:
        """Nothing waits for this write: until it lands, the worst case stays reserved."""
        self._posts.add((attempt, False)).add_done_callback(lambda it: it.cancelled() or it.exception())

    async def settled(self) -> None:
        await self._posts.drained()

    async def _post_all(self, posts: list[tuple[Attempt, bool]]) -> dict[int, bool | LimitError]:
        if self._failure:  # What a lost write should have freed would be waited for in vain.
            raise self._failure
        job = self._job
        asks = {id(attempt): attempt.worst_case or ZERO for attempt, enters in posts if enters}
        left = [attempt for attempt, enters in posts if not enters]
        freed = sum((attempt.worst_case or ZERO for attempt in left), ZERO)
        paid = sum((charge.at_most for attempt in left for charge in attempt.charges), ZERO)

        def work(tx: Tx) -> dict[int, bool | LimitError]:
            tabs = shards.tabs(tx, job.name, job.claim)
            whole = Budget(self._limit, self._before + paid + sum(tab.spent for tab in tabs))
            whole.reserved = sum((tab.reserved for tab in tabs), ZERO) - freed
            if whole.spent + whole.reserved + sum(asks.values()) > whole.limit:
                # What a dead worker had in flight will never be settled, so it is not waited for.
                lost = sum(it.reserved for it in tabs if it.reserved and not shards.is_claimed(tx, job.name, it.shard))
                whole.spent, whole.reserved = whole.spent + lost, whole.reserved - lost
            before, answers = whole.reserved, dict[int, bool | LimitError]()
            for key, amount in asks.items():
                try:
                    answers[key] = whole.take(amount)
                except LimitError as error:
                    answers[key] = error
            own = next(tab for tab in tabs if tab.shard == self._shard)
            reserved = own.reserved - freed + whole.reserved - before
            shards.set_tab(tx, job.name, shards.Tab(own.shard, own.spent + paid, reserved))
            return answers

        try:
            return await job.store.write(work)
        except LobesError as error:
            self._failure = error
            raise
