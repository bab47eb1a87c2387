"""`Bulk`: the options of a run, checked, and the ways to carry it out."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterable, Iterable
from decimal import Decimal
from typing import TYPE_CHECKING, Generic, TypeVar

from .._util.checks import whole_number
from .._util.ordered import NOT_PROMPTS
from ..errors import ConfigError
from ..loop import Budget, Ledger, RunContext
from ..wire import Claude, as_dollars, require_prices
from .estimate import estimate
from .question import Question
from .row_runner import RowRunner
from .rows import CONCURRENCY, Estimate, Prompts, Row

if TYPE_CHECKING:
    from ..store import StoreSpec
    from .batches import Batched
    from .job import Job
    from .sharded import Dispatch

T = TypeVar("T")


class Bulk(Generic[T]):
    def __init__(
        self,
        question: Question[T],
        job: str | None,
        store: "StoreSpec",
        batch: bool,
        budget: Decimal | float | str | None = None,
        concurrency: int = CONCURRENCY,
    ) -> None:
        self._question, self._batch = question, batch
        self._concurrency = whole_number("concurrency", concurrency)
        self._budget = None if budget is None else as_dollars(budget)
        if budget is not None:
            require_prices(question.claude)
        if job is None and store is not None:
            raise ConfigError('answers are stored under the name of a job: pass job="..." with store=')
        self._job = None if job is None else job_named(job, store)

    def rows(self, prompts: Prompts) -> AsyncGenerator[Row[T], None]:
        if self._batch:
            return self._batched().rows(_checked(prompts))
        budget = None if self._budget is None else Budget(self._budget)
        return RowRunner(self._question, self._job, self._concurrency).live(_checked(prompts), budget)

    def on_workers(self, prompts: Prompts, dispatch: "Dispatch") -> AsyncGenerator[Row[T], None]:
        """For a job whose output is text or a JSON Schema, with no `check`: code cannot be stored."""
        from .sharded import Sharded

        assert self._job
        return Sharded(self._question, self._job, self._budget, self._concurrency, dispatch).rows(_checked(prompts))

    async def submit(self, prompts: Prompts) -> int:
        return await self._batched().submit(_checked(prompts))

    async def estimate(self, prompts: Prompts) -> Estimate:
        run = RowRunner(self._question.needing_no_key(), self._job, forgets_failures=True)
        return await estimate(run, _checked(prompts), self._batch)

    async def stored(self, prompts: Prompts, otherwise: Exception) -> AsyncGenerator[Row[T], None]:
        """The rows as the job has them now. Those that it lacks get `otherwise` for an error."""
        async with contextlib.aclosing(RowRunner(self._question.needing_no_key(), self._job).over(prompts)) as rows:
            async for row in rows:
                yield row if isinstance(row, Row) else Row(row.key, error=otherwise)

    def _batched(self) -> "Batched[T]":
        if self._job is None:
            raise ConfigError('a batch outlives the call, so it needs a name: pass job="..."')
        from .batches import READ_AT_ONCE, Batched

        return Batched(RowRunner(self._question, self._job, READ_AT_ONCE), self._job, self._budget)


def job_named(name: str, store: "StoreSpec") -> "Job":
    from .job import Job

    return Job(name, store)


async def cancel(claude: Claude, job: "Job") -> None:
    async with job.held(seize=True):
        if await job.submissions():
            from .submissions import Submissions

            await Submissions(claude, job, RunContext(Ledger(book=job.book)).ledger).cancel()


def _checked(prompts: Prompts) -> Prompts:
    if isinstance(prompts, NOT_PROMPTS) or not isinstance(prompts, Iterable | AsyncIterable):
        raise ConfigError(f"map takes an iterable of prompts, such as a list, not {type(prompts).__name__}")
    return prompts
