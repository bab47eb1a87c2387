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
from .estimate import Survey
from .question import Question
from .row_runner import RowRunner
from .rows import CONCURRENCY, Prompts, Row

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
        job: "Job | None",
        batch: bool,
        budget: Decimal | float | str | None = None,
        concurrency: int = CONCURRENCY,
        *,
        row_costs: bool = True,
    ) -> None:
        self.job, self._row_costs = job, row_costs
        self.spent_from: Budget | None = None
        """The budget of the latest live run."""
        self._question, self._batch = question, batch
        self._concurrency = whole_number("concurrency", concurrency)
        self._budget = None if budget is None else as_dollars(budget)
        if budget is not None:
            require_prices(question.claude)

    def rows(self, prompts: Prompts) -> AsyncGenerator[Row[T], None]:
        if self._batch:
            return self._batched().rows(_checked(prompts))
        self.spent_from = None if self._budget is None else Budget(self._budget)
        runner = RowRunner(self._question, self.job, self._concurrency, row_costs=self._row_costs)
        return runner.live(_checked(prompts), self.spent_from)

    def on_workers(self, prompts: Prompts, dispatch: "Dispatch") -> AsyncGenerator[Row[T], None]:
        """For a job whose output is text or a JSON Schema, with no `check`: code cannot be stored."""
        from .sharded import Sharded

        assert self.job
        return Sharded(self._question, self.job, self._budget, self._concurrency, dispatch).rows(_checked(prompts))

    async def submit(self, prompts: Prompts) -> int:
        return await self._batched().submit(_checked(prompts))

    async def survey(self, prompts: Prompts) -> Survey:
        run = RowRunner(self._question.needing_no_key(), self.job, forgets_failures=True)
        return await Survey.of(run, _checked(prompts), self._batch)

    async def stored(self, prompts: Prompts, otherwise: Exception) -> AsyncGenerator[Row[T], None]:
        """The rows as the job has them now. Those that it lacks get `otherwise` for an error."""
        runner = RowRunner(self._question.needing_no_key(), self.job, row_costs=self._row_costs)
        async with contextlib.aclosing(runner.over(prompts)) as rows:
            async for row in rows:
                yield row if isinstance(row, Row) else Row(row.key, error=otherwise)

    def _batched(self) -> "Batched[T]":
        if self.job is None:
            raise ConfigError('a batch outlives the call, so it needs a name: pass job="..."')
        from .batches import READ_AT_ONCE, Batched

        runner = RowRunner(self._question, self.job, READ_AT_ONCE, row_costs=self._row_costs)
        return Batched(runner, self.job, self._budget)


def optional_job(name: str | None, store: "StoreSpec") -> "Job | None":
    if name is None and store is not None:
        raise ConfigError('answers are stored under the name of a job: pass job="..." with store=')
    return None if name is None else job_named(name, store)


def job_named(name: str, store: "StoreSpec") -> "Job":
    from .job import Job

    return Job(name, store)


async def cancel(claude: Claude, job: "Job") -> None:
    async with job.held(seize=True):
        if await job.submissions():
            from .submissions import Submissions

            await Submissions(claude, job, RunContext(Ledger(book=job.book)).ledger).cancel()


async def collect(claude: Claude, job: "Job") -> None:
    """Store the results of the job's batches that have ended, unless a run is at work and will."""
    status = await job.status()
    if status.waiting and not status.running:
        from .submissions import Submissions

        async with job.held(asks=False):
            await Submissions(claude, job, RunContext(Ledger(book=job.book)).ledger).look()


def is_frame(value: object) -> bool:
    return hasattr(type(value), "columns") and not callable(type(value).columns)  # type: ignore[attr-defined]


def refuse_frame(prompts: object) -> None:
    """Iterating over a data frame gives its columns, which would be paid for as prompts."""
    if is_frame(prompts):
        raise ConfigError(
            'prompts cannot be a data frame: use atom.map_table(frame, "Triage: {Body}"), or pass one of its columns'
        )


def _checked(prompts: Prompts) -> Prompts:
    refuse_frame(prompts)
    if isinstance(prompts, NOT_PROMPTS) or not isinstance(prompts, Iterable | AsyncIterable):
        raise ConfigError(f"map takes an iterable of prompts, such as a list, not {type(prompts).__name__}")
    return prompts
