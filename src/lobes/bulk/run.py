"""`Run`: a pass over the rows, which answers each from the store, from the API, or not at all."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from .._util.jsonio import Json
from .._util.ordered import in_order
from ..core.cost import ZERO
from ..errors import APIError, ConfigError, LimitError, LobesError, SessionBusyError, StoreError
from ..wire import Attempt, Budget, Gate
from .keeper import Keeper
from .pace import Halted, Pace
from .question import Question
from .rows import CONCURRENCY, Prompt, Prompts, Row
from .tape import Player, Unanswered, stops_the_job

if TYPE_CHECKING:
    from .job import Job

T = TypeVar("T")

MAX_OUTAGE_ROWS = 50
"""When so many rows in succession have run out of retries, the fault is not theirs."""


class Missing(NamedTuple):
    """A row that needs a request. It has no `attempt` if that is in a batch already."""

    key: object
    digest: bytes
    attempt: Attempt | None


class Run(Generic[T]):
    def __init__(
        self,
        question: Question[T],
        job: "Job | None",
        concurrency: int = CONCURRENCY,
        *,
        forgets_failures: bool = False,
        share: float = 1,
    ) -> None:
        self.question = question
        self.job = job
        self._concurrency = concurrency
        self._forgets_failures = forgets_failures
        self._pace = Pace(share)
        self._gates: Sequence[Gate] | None = None
        self._reports = self._reserves = False
        self._asking: dict[bytes, asyncio.Event | None] = {}
        """The rows in hand. Each has an event if an equal row waits for it."""
        self._outages = 0

    async def live(self, prompts: Prompts, budget: Decimal | None, *gates: Gate) -> AsyncGenerator[Row[T], None]:
        self.question.claude.route.transport()  # A fault in the settings is not a row's.
        job = self.job
        async with job.held() if job else contextlib.nullcontext():
            if job:
                await job.require_no_batches()
            budgets = () if budget is None else (Budget(budget, await job.spent() if job else ZERO),)
            self._gates, self._reserves = (*budgets, *gates, self._pace), bool(budgets or gates)
            async with contextlib.aclosing(self.over(prompts, reports=True)) as rows:
                async for row in rows:
                    assert isinstance(row, Row)
                    yield row

    def over(self, prompts: Prompts, *, reports: bool = False) -> AsyncGenerator[Row[T] | Missing, None]:
        """With `reports` the rows reach the caller, so their failures are marked to be asked again by the next run."""
        self._reports = reports
        return in_order(prompts, self._row, self._concurrency)

    async def _row(self, position: int, prompt: str | Prompt) -> Row[T] | Missing:
        key = prompt.key if isinstance(prompt, Prompt) and prompt.key is not None else position
        try:
            content = await self.question.content(prompt)
        except (ConfigError, TypeError) as error:
            return Row(key, error=error)
        try:
            if self.job:
                return await self._kept(key, content, self.job)
            return await self._played(key, content, Player(self.question.claude, b"", self._gates, records=False))
        except Unanswered as unanswered:
            return Missing(key, self.question.digest(content), unanswered.attempt)
        except Exception as error:
            self._pace.halt(error)
            if isinstance(error, Halted):
                raise (self._pace.halted or error) from None
            raise

    async def _kept(self, key: object, content: list[Json], job: "Job") -> Row[T] | Missing:
        digest = self.question.digest(content)
        while digest in self._asking:
            self._asking[digest] = done = self._asking[digest] or asyncio.Event()
            await done.wait()
        self._asking[digest] = None
        try:
            tape, sent, has_failed = await job.find(digest)
            if sent:
                return Missing(key, digest, None)
            if has_failed and self._forgets_failures:
                tape = b""
            player, failed = Player(self.question.claude, tape, self._gates, records=True), False
            keeper = Keeper(job, digest, player)
            if self._reserves:
                player.gates = (*player.gates, keeper)
            try:
                row = await self._played(key, content, player)
                # Any other error is a fault in the caller's `check`, and the answer may pass once that is mended.
                failed = self._reports and isinstance(row.error, LobesError)
                return row
            finally:
                if failed or player.spent or keeper.reserved or player.tape is not tape:
                    await keeper.save(failed=failed)
        finally:
            if awaited := self._asking.pop(digest):
                awaited.set()

    async def _played(self, key: object, content: list[Json], player: Player) -> Row[T]:
        try:
            result = await self.question.answer(content, player)
        except Exception as error:
            if isinstance(error, Unanswered | Halted) or self._is_everyones(error):
                raise
            return Row(key, error=error)
        finally:
            player.gates = ()  # It is its own gate, and the cycle would keep the row's attachments in memory.
        self._outages = 0
        return Row(key, result)

    def _is_everyones(self, error: Exception) -> bool:
        if error is self._pace.halted or (isinstance(error, LimitError) and error.limit == "budget"):
            return True
        if isinstance(error, StoreError | SessionBusyError):  # From a budget that is kept in the store.
            return True
        if not isinstance(error, APIError) or self._gates is None:
            return False
        self._outages = self._outages + 1 if error.retryable else 0
        return stops_the_job(error) or self._outages >= MAX_OUTAGE_ROWS
