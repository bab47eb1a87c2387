"""`Shard`: a worker's part of a job. It is an ordinary run, whose prompts come from the store."""

import contextlib
import copy
from collections.abc import AsyncIterator, Callable
from decimal import Decimal
from typing import Any, NamedTuple, cast

from .._util.jsonio import Json, clean, decode, encode
from ..errors import ConfigError, LimitError, LobesError, SessionBusyError, StoreError
from ..store import Store, shards
from ..wire import Claude
from .job import Job
from .question import Question
from .row_runner import RowRunner
from .rows import Prompt
from .shard_budget import ShardBudget

PAGE_ROWS = 32


class Plan(NamedTuple):
    """All that a worker needs but a credential."""

    model: str
    max_tokens: int
    system: str
    schema: Json | None
    fingerprint: str
    concurrency: int
    share: float
    """Of the rate limits."""
    budget: str | None
    spent: str
    effort: str | None = None


class _Stored(Question[Any]):
    async def content(self, prompt: Any) -> list[Json]:
        content: list[Json] = decode(prompt.text)
        return content


class Shard(Job):
    def __init__(self, name: str, store: Store, run: str, number: int) -> None:
        super().__init__(name, store)
        self.claim = shards.claim_on(store, name, number)
        self._run, self._number = run, number
        self._ended = False

    async def work(self, claude_for: Callable[[str, int], Claude], stopping: Callable[[], bool]) -> bool:
        """Whether nothing is left. Once `stopping` says so, it asks no more. What stops the job is stored too."""
        async with self.claim:
            stored = await self.store.write(lambda tx: shards.take(tx, self.name, self._run, self._number, self.claim))
            if stored is None:
                return True
            try:
                await self._ask(Plan(**decode(stored)), claude_for, stopping)
            except (StoreError, SessionBusyError):
                raise
            except LobesError as error:
                failure = encode([clean(str(error)), error.limit if isinstance(error, LimitError) else None])
                await self.write(lambda tx: shards.fail(tx, self.name, self._number, failure))
                raise
        return self._ended

    @contextlib.asynccontextmanager
    async def held(self, *, seize: bool = False, asks: bool = True) -> AsyncIterator[None]:
        """The job itself is held by the process that handed it over."""
        try:
            yield
        finally:
            await self._saves.drained()

    async def _ask(self, plan: Plan, claude_for: Callable[[str, int], Claude], stopping: Callable[[], bool]) -> None:
        output: Any = str if plan.schema is None else plan.schema
        claude = copy.copy(claude_for(plan.model, plan.max_tokens))
        claude.effort = cast(Any, plan.effort)
        question = _Stored(claude, plan.system, output)
        if question.fingerprint != plan.fingerprint:
            raise ConfigError("a worker has another ANTHROPIC_BASE_URL, or another version of lobes, than this command")
        budget = ShardBudget(self, self._number, Decimal(plan.budget), Decimal(plan.spent)) if plan.budget else None
        run = RowRunner(question, self, plan.concurrency, share=plan.share, row_costs=False)
        count, done = 0, b""
        try:
            async with contextlib.aclosing(run.live(self._prompts(stopping), budget)) as rows:
                async for row in rows:
                    count, done = count + 1, row.key
                    if count % PAGE_ROWS == 0:
                        await self._drop(done)
            await self._drop(done)
        finally:
            if budget:
                await budget.settled()

    async def _drop(self, up_to: bytes) -> None:
        await self.write(lambda tx: shards.drop_prompts(tx, self.name, self._number, up_to))

    async def _prompts(self, stopping: Callable[[], bool]) -> AsyncIterator[Prompt]:
        digest = b""
        while page := await self._page(digest):
            for digest, content in page:
                if stopping():
                    return
                yield Prompt(content.decode(), key=digest)
        self._ended = True

    async def _page(self, after: bytes) -> list[tuple[bytes, bytes]]:
        return await self.store.read(lambda tx: shards.prompts(tx, self.name, self._number, after, PAGE_ROWS))
