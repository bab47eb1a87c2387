"""`RowRunner`: a pass over the rows, which answers each from the store, from the API, or not at all."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from .._util.collector import room_for
from .._util.jsonio import Json
from .._util.ordered import in_order
from ..core.cost import Charge
from ..errors import APIError, ConfigError, LobesError, SessionBusyError, StoreError
from ..loop import Budget, Ledger, RunContext
from ..wire import Attempt, Wrapper
from ..wire.failures import stops_all_requests
from ..wire.source import one_writer
from .lookahead import Lookahead
from .outage import Outage, RowFailures
from .pace import WARM_SECONDS, Halted, Pace
from .question import Question
from .rows import CONCURRENCY, Prompt, Prompts, Row
from .seen import Seen
from .tape import Tape, Unanswered

if TYPE_CHECKING:
    from .job import Job

T = TypeVar("T")

_ONE_WRITER = functools.partial(one_writer, WARM_SECONDS)
"""It stands outside the pace, so that a row which waits takes none of the rate limit."""

GRACE_SECONDS = 10
"""How long a job's requests in flight may take to land after Ctrl-C. They are paid for either way."""
OBJECTS_PER_ROW = 250
"""About as many as a row in flight holds, of those that the garbage collector tracks."""

OnReplay = Callable[[Attempt, Sequence[Charge]], None]
"""Is given a stored row's first request, and what the row cost."""


class Missing(NamedTuple):
    """A row that needs a request. It has no `attempt` if that is in a batch already."""

    key: object
    digest: bytes
    attempt: Attempt | None
    cut_at: int = 0
    """The lowered `max_tokens` that its latest reply ran into."""


class RowRunner(Generic[T]):
    def __init__(
        self,
        question: Question[T],
        job: "Job | None",
        concurrency: int = CONCURRENCY,
        *,
        forgets_failures: bool = False,
        share: float = 1,
        row_costs: bool = True,
    ) -> None:
        """Equal rows have one answer, whose cost goes to the first. Without `row_costs`, nobody reads a row's cost."""
        self.question = question
        self.job = job
        self.run = RunContext(Ledger(book=job.book if job else None))
        """Each row's parent."""
        self._concurrency = concurrency
        self._forgets_failures = forgets_failures
        self._outage = Outage(waits=job is not None)
        self._pace = Pace(share, self._outage.answered)
        self._lookahead = Lookahead()
        self._live = self._reports = False
        self._row_costs = row_costs
        self._seen: Seen | None = None
        self._on_replay: OnReplay | None = None
        self._asking: dict[bytes, asyncio.Event | None] = {}
        """The rows in hand. Each has an event if an equal row waits for it."""

    async def live(self, prompts: Prompts, budget: Budget | None) -> AsyncGenerator[Row[T], None]:
        """Ask for all that the job lacks. What it has spent so far is added to `budget`."""
        self.question.claude.route.transport()  # A fault in the settings is not a row's.
        job, ledger = self.job, self.run.ledger
        notes = job.cache_notes.kept_for(self.run) if job else contextlib.nullcontext()
        async with job.held() if job else contextlib.nullcontext(), self.run, notes:
            if job:
                await job.require_no_batches()
            if job and budget:
                budget.spent += await job.spent()
            ledger.budget, self._live = budget, True
            async with contextlib.aclosing(self.over(prompts, reports=True)) as rows:
                async for row in rows:
                    assert isinstance(row, Row)
                    yield row

    async def over(
        self, prompts: Prompts, *, reports: bool = False, on_replay: OnReplay | None = None
    ) -> AsyncGenerator[Row[T] | Missing, None]:
        """With `reports` the rows reach the caller, so their failures are marked to be asked again by the next run."""
        self._reports, self._on_replay = reports, on_replay
        self._lookahead.survey(prompts, self._concurrency)
        if self.job:
            await self.job.meet_partners(self.question.fingerprint)
        grace = GRACE_SECONDS if self._live and self.job else 0
        with (
            room_for(OBJECTS_PER_ROW * self._concurrency),
            Seen() if self.job and (self._row_costs or on_replay) else contextlib.nullcontext() as self._seen,
        ):
            async with contextlib.aclosing(in_order(prompts, self._row, self._concurrency, grace=grace)) as rows:
                async for row in rows:
                    yield row

    async def _row(self, position: int, prompt: str | Prompt) -> Row[T] | Missing:
        key = prompt.key if isinstance(prompt, Prompt) and prompt.key is not None else position
        try:
            reading = self.question.content(prompt)
            has_files = isinstance(prompt, Prompt) and prompt.attach
            content = await (self._lookahead.read(position, reading) if has_files else reading)
        except (ConfigError, TypeError) as error:
            return Row(key, error=error)
        try:
            if self.job:
                return await self._stored_row(key, content, self.job)
            ledger = Ledger()
            return await self._answer(key, content, ledger, () if self._live else (Tape(b"", False, ledger.charges),))
        except Unanswered as unanswered:
            return Missing(key, self.question.digest(content), unanswered.attempt, unanswered.cut_at)
        except Exception as error:
            self._pace.halt(error)
            self._outage.give_up()
            if isinstance(error, Halted | APIError):
                raise (self._pace.halted or error) from None
            raise

    async def _stored_row(self, key: object, content: list[Json], job: "Job") -> Row[T] | Missing:
        digest = self.question.digest(content)
        while digest in self._asking:
            self._asking[digest] = done = self._asking[digest] or asyncio.Event()
            await done.wait()
        self._asking[digest] = None
        try:
            recorded, sent, has_failed = await job.find(digest)
            if sent:
                return Missing(key, digest, None)
            if has_failed and self._forgets_failures:
                recorded = b""
            is_first = self._seen is None or self._seen.add(digest)
            if not recorded and job.partners and (copy := await self._shared_row(key, content, digest, job, is_first)):
                return copy
            ledger, failed = Ledger(), False
            tape = Tape(recorded, self._live, ledger.charges if is_first else [])
            try:
                row = await self._answer(key, content, ledger, (tape,))
                if self._on_replay and is_first and tape.first:
                    self._on_replay(tape.first, ledger.charges)
                # Any other error is a fault in the caller's `check`, and the answer may pass once that is mended.
                failed = self._reports and isinstance(row.error, LobesError)
                if self._live and isinstance(row.error, APIError) and row.error.retryable:
                    failed = False  # The next run goes on from the replies so far.
                return row
            finally:
                if failed or tape.recorded is not recorded:
                    await job.save(digest, tape.recorded, failed, tape.is_whole)
        finally:
            if awaited := self._asking.pop(digest):
                awaited.set()

    async def _shared_row(
        self, key: object, content: list[Json], digest: bytes, job: "Job", is_first: bool
    ) -> Row[T] | Missing | None:
        """The row from another job's answer, which is copied if this job is held. A failure is never copied."""
        found = await job.find_shared(digest)
        for partner, stored in found:
            if stored.failed or stored.sent:
                continue
            ledger = Ledger()
            tape = Tape(stored.tape, False, ledger.charges if is_first else [])
            with contextlib.suppress(Unanswered):
                if (row := await self._answer(key, content, ledger, (tape,))).result:
                    if job.claim.held:
                        await job.save(digest, stored.tape, failed=False, is_whole=True)
                    job.copied[partner] += is_first
                    if self._on_replay and is_first and tape.first:
                        self._on_replay(tape.first, ledger.charges)
                    return row
        if waiting := next((partner for partner, stored in found if stored.sent), None):
            if not job.claim.held:
                return Missing(key, digest, None)
            raise ConfigError(
                f"the job {waiting!r} has sent some of these rows in a batch, and they would be paid for twice: "
                "give that name as --job to go on with it, or cancel it"
            )
        return None

    async def _answer(self, key: object, content: list[Json], ledger: Ledger, tape: Sequence[Wrapper]) -> Row[T]:
        patience = functools.partial(self._outage.goes_on, RowFailures(self._outage.answers)) if self._live else None
        try:
            async with RunContext(ledger, parent=self.run, patience=patience) as run:
                shared = self._lookahead.shared(content) if len(content) > 1 else 0
                wrappers: list[Wrapper] = [*tape, _ONE_WRITER, self._pace] if shared else [*tape, self._pace]
                return Row(key, await self.question.answer(run, content, wrappers, shared))
        except Exception as error:
            if isinstance(error, Unanswered | Halted) or self._stops_the_job(error):
                raise
            return Row(key, error=error)

    def _stops_the_job(self, error: Exception) -> bool:
        if error is self._pace.halted or self.run.ledger.has_refused(error):
            return True
        if isinstance(error, StoreError | SessionBusyError):  # From a reservation that could not be stored.
            return True
        return (
            self._live
            and isinstance(error, APIError)
            and (stops_all_requests(error) or self._outage.stops_the_job(error))
        )
