"""Asking: once, streamed, or over many rows."""

from __future__ import annotations

import functools
from collections.abc import AsyncGenerator, Callable, Generator
from decimal import Decimal
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from .._util.ordered import ClosedInOrder, fed, fed_iter
from .._util.sync import blocking
from ..bulk import CONCURRENCY, Estimate, Prompts, Row
from ..core.log import Entry, current_setup
from ..core.models import DEFAULT_MODEL
from ..core.result import Result
from ..core.schema import Output, T
from ..events import Emit
from ..loop import Check, ChildTool, History, Journal, Loop, RunContext, Typed, log_of, opening, setup_for
from ..loop.inputs import Attachments, Briefs, as_briefs, read_briefs, read_content
from ..loop.stream import Stream, blocking_stream
from ..tools import Tool
from ..wire import ModelLike, RequestOptions, Reuse, as_claude

if TYPE_CHECKING:
    from ..bulk.bulk import Bulk
    from ..store import StoreSpec

P = ParamSpec("P")
R = TypeVar("R")
Frame = TypeVar("Frame")


def _refusing_frames(twin: Callable[P, R]) -> Callable[P, R]:
    """A sync twin reads its input before the method sees it, and so must check it first."""

    @functools.wraps(twin)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        from ..bulk.bulk import refuse_frame

        refuse_frame(args[1] if len(args) > 1 else None)
        return twin(*args, **kwargs)

    return checked


def _releasing(twin: Callable[P, Generator[R, None, None]]) -> Callable[P, Generator[R, None, None]]:
    """So that a loop which an exception has ended does not keep its job."""

    @functools.wraps(twin)
    def watched(*args: P.args, **kwargs: P.kwargs) -> Generator[R, None, None]:
        from ..bulk.abandoned import watch_sync

        rows, job = twin(*args, **kwargs), kwargs.get("job")
        return watch_sync(rows, job) if isinstance(job, str) else rows

    return watched


class Atom:
    """One typed answer, continued by passing its episode back as `on`. Only a named job stores anything."""

    def __init__(self, model: ModelLike = DEFAULT_MODEL, *, briefs: Briefs | None = None) -> None:
        self.claude = as_claude(model)
        self.briefs = as_briefs(briefs)

    async def ask(
        self,
        prompt: str,
        *,
        output: Output[T] = str,  # type: ignore[assignment]
        on: History | None = None,
        attach: Attachments | None = None,
        briefs: Briefs | None = None,
        max_tokens: int | None = None,
        check: Check[T] | None = None,
    ) -> Result[T]:
        """Ask once, and again with the errors if the answer is not a valid `output` or fails `check`.

        `briefs` replace the atom's own, or those of the episode that is continued.
        """
        return await self._ask(prompt, output, on, attach, briefs, max_tokens, check)

    def stream(
        self,
        prompt: str,
        *,
        output: Output[T] = str,  # type: ignore[assignment]
        on: History | None = None,
        attach: Attachments | None = None,
        briefs: Briefs | None = None,
        max_tokens: int | None = None,
        check: Check[T] | None = None,
    ) -> Stream[T]:
        """`ask`, with events on the way: `async with atom.stream(...) as stream`."""
        return Stream(lambda emit: self._ask(prompt, output, on, attach, briefs, max_tokens, check, emit))

    async def map(
        self,
        prompts: Prompts,
        /,
        *,
        output: Output[T] = str,  # type: ignore[assignment]
        briefs: Briefs | None = None,
        max_tokens: int | None = None,
        check: Check[T] | None = None,
        job: str | None = None,
        store: StoreSpec = None,
        batch: bool = False,
        budget: Decimal | float | str | None = None,
        concurrency: int = CONCURRENCY,
    ) -> AsyncGenerator[Row[T], None]:
        """`ask` each prompt, and yield the rows in their order. A row's failure is its `error`.

        With `job`, each answer is stored as it lands, and a later run asks only for what is missing or has failed.
        `batch` sends the job through Message Batches, at half price. `budget` is dollars, over all the job's runs.
        """
        from ..bulk.abandoned import AsyncLoop

        bulk = self._bulk(output, briefs, max_tokens, check, job, store, batch, budget, concurrency)
        async with ClosedInOrder(bulk.rows(prompts)) as rows:
            loop = AsyncLoop(rows, bulk.job)
            async for row in rows:
                loop.pause()
                yield row
                loop.resume()

    async def map_table(
        self,
        frame: Frame,
        prompt: str,
        /,
        *,
        output: Output[T] = str,  # type: ignore[assignment]
        attach: str | list[str] | None = None,
        briefs: Briefs | None = None,
        max_tokens: int | None = None,
        check: Check[T] | None = None,
        job: str | None = None,
        store: StoreSpec = None,
        batch: bool = False,
        budget: Decimal | float | str | None = None,
        concurrency: int = CONCURRENCY,
    ) -> Frame:
        """`map` over a pandas or polars frame. Returns a copy with the answer's fields, `error` and `cost` as columns.

        In `prompt` and in `attach`, which gives each row's files, `{name}` stands for the cell of that column.
        """
        from ..bulk.frames import map_frame

        bulk = self._bulk(output, briefs, max_tokens, check, job, store, batch, budget, concurrency)
        templates = [attach] if isinstance(attach, str) else attach or []
        mapped: Frame = await map_frame(bulk, frame, prompt, templates, output)
        return mapped

    async def submit(
        self,
        prompts: Prompts,
        /,
        *,
        output: Output[T] = str,  # type: ignore[assignment]
        briefs: Briefs | None = None,
        max_tokens: int | None = None,
        check: Check[T] | None = None,
        job: str,
        store: StoreSpec = None,
        budget: Decimal | float | str | None = None,
    ) -> int:
        """`map(batch=True)` without the wait. Returns how many requests are under way; at 0, `map` has all it needs."""
        return await self._bulk(output, briefs, max_tokens, check, job, store, True, budget).submit(prompts)

    async def estimate(
        self,
        prompts: Prompts,
        /,
        *,
        output: Output[T] = str,  # type: ignore[assignment]
        briefs: Briefs | None = None,
        max_tokens: int | None = None,
        check: Check[T] | None = None,
        job: str | None = None,
        store: StoreSpec = None,
        batch: bool = False,
    ) -> Estimate:
        """What `map` would cost, going by the answers that `job` has. It makes no request, and needs no key."""
        return (await self._bulk(output, briefs, max_tokens, check, job, store, batch).survey(prompts)).estimate()

    async def cancel(self, job: str, *, store: StoreSpec = None) -> None:
        """Stop the job's run, in any process, and cancel its batches. The answers so far are kept."""
        from ..bulk.bulk import cancel, job_named

        await cancel(self.claude, job_named(job, store))

    async def erase(self, job: str, *, store: StoreSpec = None) -> None:
        """Delete the job's answers. What it cost stays in the store's totals, without its name."""
        from ..bulk.bulk import job_named

        await job_named(job, store).erase()

    def as_tool(
        self,
        *,
        description: str,
        name: str = "atom",
        output: Output[T] = str,  # type: ignore[assignment]
        max_tokens: int | None = None,
        check: Check[T] | None = None,
    ) -> Tool:
        """This atom as an agent's `read_only` tool, whose result is its answer."""
        Typed(self.claude, output, check)

        async def work(parent: RunContext, tool: str, journal: Journal, prompt: str) -> Result[T]:
            async with parent.child(tool, journal) as run:
                result = await self._answer(
                    run, journal, prompt, output, None, None, max_tokens, check, not journal.log
                )
                await journal.finish(result.output, output is not str)
                return result

        return ChildTool(name, description, work, owner=self, read_only=True)

    ask_sync = blocking(ask)
    stream_sync = blocking_stream(stream)
    map_sync = _refusing_frames(_releasing(fed_iter(map)))
    map_table_sync = blocking(map_table)
    submit_sync = _refusing_frames(fed(submit))
    estimate_sync = _refusing_frames(fed(estimate))
    cancel_sync = blocking(cancel)
    erase_sync = blocking(erase)

    def _bulk(
        self,
        output: Output[T],
        briefs: Briefs | None,
        max_tokens: int | None,
        check: Check[T] | None,
        job: str | None,
        store: StoreSpec,
        batch: bool,
        budget: Decimal | float | str | None = None,
        concurrency: int = CONCURRENCY,
    ) -> Bulk[T]:
        from ..bulk.bulk import Bulk, optional_job
        from ..bulk.question import Question

        system = read_briefs(self.briefs if briefs is None else briefs)
        question = Question(self.claude, system, output, max_tokens, check)
        return Bulk(question, optional_job(job, store), batch, budget, concurrency)

    async def _ask(
        self,
        prompt: str,
        output: Output[T],
        on: History | None,
        attach: Attachments | None,
        briefs: Briefs | None,
        max_tokens: int | None,
        check: Check[T] | None,
        emit: Emit | None = None,
    ) -> Result[T]:
        async with RunContext(emit=emit) as run:
            return await self._answer(run, Journal(log_of(on)), prompt, output, attach, briefs, max_tokens, check)

    async def _answer(
        self,
        run: RunContext,
        journal: Journal,
        prompt: str,
        output: Output[T],
        attach: Attachments | None,
        briefs: Briefs | None,
        max_tokens: int | None,
        check: Check[T] | None,
        asks: bool = True,
    ) -> Result[T]:
        """Unless it `asks`, the journal holds the prompt already."""
        self.claude.cap(max_tokens)
        goal, log = Typed(self.claude, output, check), journal.log
        kept = current_setup(log) if briefs is None else None
        system = kept.data["system"] if kept else read_briefs(self.briefs if briefs is None else briefs)
        options = RequestOptions(max_tokens, reuse=Reuse("atom", trail=run.trail))
        if asks:
            setup = setup_for(log, system, [])
            if briefs is not None and not log:  # Even none at all are the episode's briefs, which continuing keeps.
                setup = Entry("setup", system=system, tools=[])
            journal.stage(*opening(log, setup, await read_content(prompt, attach, run.notice), goal.instructions))
        return await Loop(run, self.claude, journal, goal, options).answer()

    def __repr__(self) -> str:
        return f"Atom({self.claude.model.id!r})"
