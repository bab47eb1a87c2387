"""A job through Message Batches, in waves: each asks what the rows still lack."""

import contextlib
import pickle
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import IO, Generic, TypeVar

from .._util.ordered import each
from ..core.cost import ZERO, dollars
from ..errors import ConfigError
from ..loop import Budget
from ..wire import Attempt, Request
from .estimate import Survey, batch_worst_case
from .job import Job
from .row_runner import RowRunner
from .rows import Prompt, Prompts, Row
from .submissions import Asked, Submissions, log
from .waves import Wave

T = TypeVar("T")

MAX_BATCH_REQUESTS = 100_000
MAX_BATCH_BYTES = 64_000_000
"""A quarter of what the API takes: a body is built in memory, and a broken upload leaves its rows in doubt."""
_WRAPPING_BYTES = 90
READ_AT_ONCE = 8
"""Rows. Those that are read ahead wait in memory, with their attachments, while a batch is uploaded."""


@dataclass
class _Draft:
    rows: list[Asked] = field(default_factory=list)
    size: int = 0

    def fits(self, request: Request) -> bool:
        return len(self.rows) < MAX_BATCH_REQUESTS and self.size + len(request.body) < MAX_BATCH_BYTES

    def add(self, digest: bytes, request: Request, reserved: Decimal, lowered: int) -> None:
        self.rows.append(Asked(digest, request.body, reserved, lowered))
        self.size += len(request.body) + _WRAPPING_BYTES


class _Spool:
    """The prompts in a nameless temporary file, since each wave goes over them again."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._count = 0

    def add(self, prompt: str | Prompt) -> None:
        if isinstance(prompt, Prompt) and isinstance(prompt.attach, Iterator):
            prompt = replace(prompt, attach=list(prompt.attach))
        try:
            pickle.dump(prompt, self._file)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise ConfigError(f"in a batch, prompts and their keys must be picklable: {error}") from None
        self._count += 1

    def __iter__(self) -> Iterator[str | Prompt]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))


@contextlib.asynccontextmanager
async def spooled(prompts: Prompts) -> AsyncIterator[_Spool]:
    with tempfile.TemporaryFile() as file:
        spool = _Spool(file)
        async for prompt in each(prompts):
            spool.add(prompt)
        yield spool


class Batched(Generic[T]):
    def __init__(self, runner: RowRunner[T], job: Job, budget: Decimal | None) -> None:
        self._runner, self._job, self._budget = runner, job, budget
        self._submissions = Submissions(runner.question.claude, job, runner.run.ledger)
        self._has_warned = False

    async def rows(self, prompts: Prompts) -> AsyncGenerator[Row[T], None]:
        async with self._begun(prompts) as spool:
            async with self._job.claim.interrupting():
                while await self._wave(spool):
                    await self._submissions.wait()
            async with contextlib.aclosing(self._runner.over(spool, reports=True)) as rows:
                async for row in rows:
                    if not isinstance(row, Row):
                        raise ConfigError("an attachment or a check's verdict changed during the job: run it again")
                    yield row

    async def submit(self, prompts: Prompts) -> int:
        async with self._begun(prompts) as spool:
            await self._wave(spool)
            return sum(it.size for it in await self._job.submissions())

    @contextlib.asynccontextmanager
    async def _begun(self, prompts: Prompts) -> AsyncIterator[_Spool]:
        async with spooled(prompts) as spool, self._job.held(), self._runner.run:
            await self._submissions.look()
            yield spool

    async def _room(self) -> Budget | None:
        """The job's budget as it stands, within those of any work around it."""
        limits = [] if self._budget is None else [self._budget]
        if not (limits or self._runner.run.ledger.outer_budgets()):
            return None
        spent, outer = await self._job.spent(), self._runner.run.ledger.outer_budgets()
        limit = min([*limits, *(spent + budget.left for budget in outer)])
        return Budget(limit, spent, sum((it.reserved for it in await self._job.submissions()), ZERO))

    async def _plan(self, spool: _Spool, budget: Budget) -> Wave:
        survey = await Survey.of(self._runner, spool, batch=True)
        wave = Wave(survey, budget.left)
        if survey.requests and not (wave.fits or self._has_warned):
            self._has_warned = True
            log.warning(
                "the rows could cost %s if every reply ran to max_tokens, and the budget has %s left, so they may go "
                "in several waves of up to 24 hours each, usually three at most; a lower max_tokens avoids that",
                dollars(survey.at_most),
                dollars(max(ZERO, budget.left)),
            )
        return wave

    async def _wave(self, spool: _Spool) -> bool:
        """Submit the missing requests that the budget has room for. Returns whether any batch is under way."""
        budget, seen = await self._room(), set[bytes]()
        wave = await self._plan(spool, budget) if budget else None
        drafts: dict[tuple[str, ...], _Draft] = {}  # By betas, which hold for a whole batch.
        async with contextlib.aclosing(self._runner.over(spool)) as rows:
            async for row in rows:
                if isinstance(row, Row) or row.attempt is None or row.digest in seen:
                    continue
                seen.add(row.digest)
                if wave and not wave.takes_next():
                    continue
                full = row.attempt.request.max_tokens
                max_tokens = wave.max_tokens(row.attempt, row.cut_at) if wave else full
                amount = batch_worst_case(row.attempt, max_tokens)
                if budget and not budget.take(amount):
                    break
                request = self._request(row.attempt, max_tokens)
                if request.betas in drafts and not drafts[request.betas].fits(request):
                    await self._submissions.create(drafts.pop(request.betas).rows, request.betas)
                if request.betas not in drafts:
                    drafts[request.betas] = _Draft()
                drafts[request.betas].add(row.digest, request, amount, max_tokens if max_tokens < full else 0)
        for betas, draft in drafts.items():
            await self._submissions.create(draft.rows, betas)
        return bool(await self._job.submissions())

    def _request(self, attempt: Attempt, max_tokens: int) -> Request:
        if not attempt.request.stream and max_tokens == attempt.request.max_tokens:
            return attempt.request
        return replace(attempt, options=replace(attempt.options, max_tokens=max_tokens)).rebuilt(stream=False)
