"""A job on workers: its missing rows are stored in shards, and read back when those are done."""

import asyncio
import contextlib
import logging
import math
import os
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable
from decimal import Decimal
from typing import Any, TypeAlias

from .._util.jsonio import Json, decode, encode
from ..errors import APIError, ConfigError, LimitError, LobesError
from ..store import shards
from .batches import spooled
from .job import Job
from .question import Question
from .row_runner import RowRunner
from .rows import Prompt, Prompts, Row
from .shard import Plan

log = logging.getLogger("lobes.bulk")

Dispatch: TypeAlias = Callable[[str, str, int], Coroutine[Any, Any, str | None]]
"""Has a worker do the shard (job, run, number). Gives the name of the error that ended it, if one did."""

SHARD_CONCURRENCY = 8
MAX_SHARDS = 32
WRITE_ROWS, WRITE_BYTES = 500, 4 * 2**20
REPORT_SECONDS = 10


class Sharded:
    def __init__(
        self, question: Question[Any], job: Job, budget: Decimal | None, concurrency: int, dispatch: Dispatch
    ) -> None:
        self._question, self._job, self._budget, self._dispatch = question.needing_no_key(), job, budget, dispatch
        self._concurrency = concurrency
        self._count = min(MAX_SHARDS, math.ceil(concurrency / SHARD_CONCURRENCY))

    async def rows(self, prompts: Prompts) -> AsyncGenerator[Row[Any], None]:
        job = self._job
        async with spooled(prompts) as spool, job.held():
            await job.require_no_batches()
            try:
                async with job.claim.interrupting():
                    await self._hand_over(await self._store(spool))
            finally:
                with contextlib.suppress(LobesError):  # The next run clears them too.
                    await job.write(lambda tx: shards.clear(tx, job.name), shield=True)
            async with contextlib.aclosing(RowRunner(self._question, job).over(spool, reports=True)) as rows:
                async for row in rows:
                    yield row if isinstance(row, Row) else Row(row.key, error=_unanswered())

    async def _store(self, prompts: Iterable[str | Prompt]) -> list[int]:
        """Returns the shards that have rows. Equal rows fall into one."""
        job, used, size = self._job, set[int](), 0
        waiting: list[tuple[int, bytes, bytes]] = []
        keyed = (
            Prompt(it, key=it) if isinstance(it, str) else Prompt(it.text, attach=it.attach, key=it) for it in prompts
        )
        async with contextlib.aclosing(RowRunner(self._question, job).over(keyed)) as rows:
            async for row in rows:
                if isinstance(row, Row):
                    continue
                content = encode(await self._question.content(row.key))
                used.add(shard := int.from_bytes(row.digest) % self._count)
                waiting.append((shard, row.digest, content))
                if (size := size + len(content)) >= WRITE_BYTES or len(waiting) == WRITE_ROWS:
                    await job.write(lambda tx: shards.add_prompts(tx, job.name, waiting))
                    waiting.clear()
                    size = 0
        await job.write(lambda tx: shards.add_prompts(tx, job.name, waiting))
        return sorted(used)

    async def _hand_over(self, numbers: list[int]) -> None:
        job, question, run = self._job, self._question, os.urandom(8).hex()
        shared: Json = {
            "model": question.claude.model.id,
            "max_tokens": question.claude.cap(),
            "effort": question.claude.effort,
            "system": question.system,
            "schema": question.schema,
            "fingerprint": question.fingerprint,
            "budget": None if self._budget is None else str(self._budget),
            "spent": str(await job.spent()),
        }
        plans = []
        for place, number in enumerate(numbers):
            concurrency = (self._concurrency + place) // len(numbers)
            plans.append((number, encode(Plan(concurrency=concurrency, share=1 / len(numbers), **shared)._asdict())))
        await job.write(lambda tx: shards.begin(tx, job.name, run, plans))
        tasks = [asyncio.create_task(self._dispatch(job.name, run, number)) for number in numbers]
        try:
            while tasks and (await asyncio.wait(tasks, timeout=REPORT_SECONDS))[1]:
                log.info("about %s rows are with the workers", f"{await self._left():,}")
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        for number, task in zip(numbers, tasks, strict=True):
            if name := task.result():
                raise await self._failure(number, name)
        if await self._left():
            raise ConfigError(f"a worker did not find the job: give each the store {job.store.name}")

    async def _left(self) -> int:
        return await self._job.store.read(lambda tx: shards.count_prompts(tx, self._job.name))

    async def _failure(self, number: int, name: str) -> LobesError:
        stored = await self._job.store.read(lambda tx: shards.failure(tx, self._job.name, number))
        message, limit = decode(stored) if stored else (f"{name}, whose cause is in its log", None)
        return LimitError(message, limit=limit) if limit else LobesError(f"a worker stopped the job: {message}")


def _unanswered() -> APIError:
    """Neither leaves anything in the store."""
    return APIError("not answered: it was rate-limited too often, or its attachment changed", retryable=True)
