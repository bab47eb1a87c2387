"""`Job`: one run's hold on a named job in the store."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from decimal import Decimal
from typing import Generic, TypeVar

from ..core.cost import Posting
from ..errors import ConfigError, NotFoundError, SessionBusyError
from ..loop.ledger import today
from ..loop.recording import CacheNotes
from ..store import (
    Claim,
    Store,
    StoreSpec,
    Tx,
    check_key,
    jobs,
    jobs_status,
    need_store,
    open_store,
    revoke,
    shards,
    spend,
)
from ..store.book import Book
from ..store.claims import is_held
from .abandoned import release_abandoned

A = TypeVar("A")
R = TypeVar("R")

CLAIM_SECONDS = 2.0
"""A run whose loop was left with `break` needs a moment to let go."""
ADVANCE_TOLERANCE = 20
"""A stored reservation serves a request whose own would differ from it by at most one part in so many."""


class Job:
    def __init__(self, name: str, store: StoreSpec, *, shares: bool = False) -> None:
        """A job that `shares` copies the answers that other such jobs have, and lets them copy its own."""
        self.name = check_key(name, "job name")
        self.store = need_store(open_store(store), "a job")
        self.claim = Claim(self.store, "job", self.name, what=f"the job {self.name!r}")
        self.shares = shares
        self.copied: Counter[str] = Counter()
        """How many answers came from each other job."""
        self.command: tuple[int, bytes] | None = None
        """The size of the input and the command that is running, to be recorded once it holds the job."""
        self.partners: list[str] = []
        self._has_asked = False
        self._finds = Grouped(self._find_all)
        self._shared_finds = Grouped(self._find_shared)
        self._saves = Grouped(self._save_all)
        self.book = _GroupedBook(self.store, self.name, self._saves)
        self.cache_notes = CacheNotes(self.store, "lobes map")
        """All jobs share them, since a script may name a new job each time that it sends the same briefs."""

    @contextlib.asynccontextmanager
    async def held(self, *, seize: bool = False, asks: bool = True) -> AsyncIterator[None]:
        """With `seize`, a run that has the job is stopped. The first hold that `asks` forgets older failures."""
        begins_run = asks and not seize and not self._has_asked

        def take(tx: Tx) -> None:
            if seize and not shards.clear(tx, self.name) + revoke(tx, "job", self.name) + jobs.exists(tx, self.name):
                raise self._unknown()
            self.claim.take(tx)
            shards.clear(tx, self.name)
            if begins_run:
                jobs.forget_failures(tx, self.name)
            if self.command:
                jobs_status.start(tx, self.name, *self.command)

        await release_abandoned(self.name, self.store)
        async with self.claim:
            deadline = time.monotonic() + CLAIM_SECONDS
            while not self.claim.held:
                try:
                    await self.store.write(take)
                    break
                except SessionBusyError:
                    if time.monotonic() > deadline:
                        raise
                    await asyncio.sleep(0.05)
            self._has_asked |= begins_run
            try:
                yield
            finally:
                await self._saves.drained()

    async def write(self, work: Callable[[Tx], R], *, shield: bool = False) -> R:
        def checked(tx: Tx) -> R:
            self.claim.check(tx)
            return work(tx)

        return await self.store.write(checked, shield=shield)

    async def find(self, digest: bytes) -> jobs.StoredRow:
        self.book.loop = asyncio.get_running_loop()
        return (await self._finds.add(digest)).get(digest) or jobs.StoredRow()

    async def meet_partners(self, question: str) -> None:
        """Find the jobs that share their answers to this question, and join them if the job is held."""
        if self.shares:
            if self.claim.held:
                await self.write(lambda tx: jobs.share(tx, self.name, question))
            self.partners = [
                it for it in await self.store.read(lambda tx: jobs.sharing(tx, question)) if it != self.name
            ]

    async def find_shared(self, digest: bytes) -> list[tuple[str, jobs.StoredRow]]:
        """What each partner has for this request."""
        found = await self._shared_finds.add(digest)
        return [(partner, rows[digest]) for partner, rows in found.items() if digest in rows]

    async def exists(self) -> bool:
        return await self.store.read(lambda tx: jobs.exists(tx, self.name) or is_held(tx, "job", self.name))

    async def status(self) -> jobs_status.Status:
        return await self.store.read(lambda tx: jobs_status.status(tx, self.name))

    async def save(self, digest: bytes, tape: bytes, failed: bool, is_whole: bool) -> None:
        """Goes ahead even if the caller is cancelled, since the row has been paid for."""
        state = jobs.FAILED if failed else jobs.ANSWERED if is_whole else jobs.UNANSWERED
        await self._saves.add(jobs.NewResponses(digest, tape, (), state))

    async def spent(self) -> Decimal:
        return await self.store.read(lambda tx: spend.spent(tx, spend.Account(job=self.name)))

    async def submissions(self) -> list[jobs.Submission]:
        return await self.store.read(lambda tx: jobs.submissions(tx, self.name))

    async def require_no_batches(self) -> None:
        if await self.submissions():
            raise ConfigError(f"the job {self.name!r} has batches under way: go on with it as a batch, or cancel it")

    async def erase(self) -> None:
        def erase(tx: Tx) -> None:
            if jobs.submissions(tx, self.name):
                raise ConfigError(f"the job {self.name!r} has batches under way, which are billed: cancel it first")
            if not shards.clear(tx, self.name) + revoke(tx, "job", self.name) + jobs.erase(tx, self.name):
                raise self._unknown()

        await self.store.write(erase)
        await self.store.purge()

    def _unknown(self) -> NotFoundError:
        return NotFoundError(f"there is no job {self.name!r} in {self.store.name}")

    async def _find_all(self, digests: list[bytes]) -> dict[bytes, jobs.StoredRow]:
        return await self.store.read(lambda tx: jobs.find(tx, self.name, digests))

    async def _find_shared(self, digests: list[bytes]) -> dict[str, dict[bytes, jobs.StoredRow]]:
        return await self.store.read(lambda tx: {partner: jobs.find(tx, partner, digests) for partner in self.partners})

    async def _save_all(self, items: list[jobs.NewResponses | Posting]) -> None:
        """One commit for the rows that have landed, their charges, and the reservations of the next requests."""
        rows = [item for item in items if isinstance(item, jobs.NewResponses)]
        reservations = [item for item in items if isinstance(item, Posting)]

        def work(tx: Tx) -> None:
            jobs.save(tx, self.name, rows)
            self.book.write(tx, [*postings, *reservations])

        with self.book.renewing(), self.book.taking() as postings:
            await self.write(work, shield=True)


class _GroupedBook(Book):
    """Many rows share each commit, and a reservation that one has done with serves the next row of about its size."""

    def __init__(self, store: Store, job: str, saves: "Grouped[jobs.NewResponses | Posting, None]") -> None:
        account = spend.Account(job=job)

        def account_now(tx: Tx) -> spend.Account:
            return account if jobs.exists(tx, job) or spend.charges(tx, account) else spend.Account()

        super().__init__(store, account, account_now)
        self._saves = saves
        self._used: list[Posting] = []
        self._today = today()
        self.loop: asyncio.AbstractEventLoop | None = None
        """That of the job's rows."""

    def take_advance(self, model: str, if_lost: Decimal | None) -> Posting | None:
        advance = super().take_advance(model, if_lost)
        if advance and if_lost is not None and abs(advance.charge.at_most - if_lost) * ADVANCE_TOLERANCE > if_lost:
            self.add([advance._replace(sign=-1)])
            return None
        return advance

    def settle(self, reservation: Posting, charges: list[Posting]) -> None:
        if reservation.nested or reservation.day != self._today:
            return super().settle(reservation, charges)
        with self._lock:
            self.unposted += charges
            return self._used.append(reservation)

    @contextlib.contextmanager
    def renewing(self) -> Iterator[None]:
        """Around a commit. Only once a request's charges are stored is its reservation free for another."""
        with self._lock:
            count, self._today = len(self._used), today()
        yield
        with self._lock:
            self.advances += self._used[:count]
            del self._used[:count]

    async def reserve(self, reservation: Posting) -> None:
        if asyncio.get_running_loop() is not self.loop:  # A sync check's nested calls have a loop of their own.
            return await super().reserve(reservation)
        try:
            await self._saves.add(reservation)
        except asyncio.CancelledError:  # The write goes ahead all the same.
            self.add([reservation._replace(sign=-1)])
            raise

    async def flush(self) -> None:
        if asyncio.get_running_loop() is self.loop:
            await self._saves.drained()
        with self._lock:
            self.advances += self._used
            self._used.clear()
        await super().flush()


class Grouped(Generic[A, R]):
    """Items that come while the store is busy share its next transaction."""

    def __init__(self, work: Callable[[list[A]], Awaitable[R]]) -> None:
        self._work = work
        self._waiting: list[tuple[A, asyncio.Future[R]]] = []
        self._task: asyncio.Task[None] | None = None

    def add(self, item: A) -> asyncio.Future[R]:
        self._waiting.append((item, done := asyncio.get_running_loop().create_future()))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        return done

    async def drained(self) -> None:
        if self._task:
            await asyncio.wait([self._task])
        await self._drain()  # The end of `asyncio.run` cancels the task, perhaps before it has begun.

    async def _drain(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting, []
            try:
                outcome = await self._work([item for item, _ in group])
            except Exception as error:
                for _, done in group:
                    if not done.done():
                        done.set_exception(error)
            else:
                for _, done in group:
                    if not done.done():
                        done.set_result(outcome)
