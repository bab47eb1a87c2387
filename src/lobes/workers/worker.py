"""`Worker`: Temporal's activities. Each finds its work in the store, so a retry goes on from wherever that stands."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

from temporalio import activity, worker

from ..agent import CannotResumeError
from ..bulk.shard import Shard
from ..errors import ApprovalRequired, LobesError, NotFoundError, SessionBusyError, StoreError
from ..store import shards
from ..wire import Claude
from .feed import Feed
from .relay import Relay
from .roster import Roster
from .runner import OUTAGE_PAUSE_SECONDS, QueuedTurn, TurnRunner
from .temporal import AGAIN, DECLINED, DONE, QUEUES, Kind, Temporal, Work

logger = logging.getLogger("lobes")

BEAT_SECONDS = 2
BUSY_SECONDS = 0.25


class NotServedError(LobesError):
    """This worker's folder lacks the agent or panel. Another worker may have it, as during a deploy."""


class Worker:
    """Takes turns, items and shards from Temporal, and does them."""

    def __init__(self, roster: Roster, claude_for: Callable[[str, int], Claude]) -> None:
        """`claude_for` takes a job's model and `max_tokens`, and adds this process's credential."""
        self._roster, self._claude_for = roster, claude_for
        self._relay = Relay(roster.store)
        self._runner = TurnRunner(self._relay)
        self._tasks: set[asyncio.Task[str]] = set()
        self._stopping = self._closed = False

    async def run(self, address: str, max_running: int, drain: float, ready: Callable[[], None]) -> None:
        """Work until SIGTERM or Ctrl-C. What has not ended in `drain` seconds, or by a second one, is handed back."""
        await self._roster.store.read(lambda tx: None)  # A store that cannot be opened is reported now.
        async with self._relay.running():
            await self._poll(self._pollers(await Temporal.connect(address), max_running), drain, ready)

    async def _poll(self, pollers: list[worker.Worker], drain: float, ready: Callable[[], None]) -> None:
        signals: asyncio.Queue[None] = asyncio.Queue()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
        polling = asyncio.gather(*(it.run() for it in pollers))
        ready()

        async def signalled(timeout: float | None) -> None:
            either: list[asyncio.Future[Any]] = [polling, asked := asyncio.create_task(signals.get())]
            await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
            asked.cancel()

        await signalled(None)
        self._stopping = True
        stopped = asyncio.gather(*(it.shutdown() for it in pollers))
        await signalled(drain)
        self._closed = True
        for task in self._tasks:
            task.cancel()
        try:
            await polling
        except RuntimeError as error:
            raise LobesError(f"Temporal gives this worker no more work: {error}") from None
        await stopped

    def _pollers(self, temporal: Temporal, max_running: int) -> list[worker.Worker]:
        works: dict[Kind, Callable[..., Coroutine[Any, Any, str]]] = {"shard": self._shard}
        if self._roster.agents or self._roster.panels:
            works |= {"turn": self._turn, "item": self._item}
        logging.getLogger("temporalio.activity").setLevel(logging.ERROR)  # We report failures, with their cause.
        return [
            worker.Worker(
                temporal.client,
                task_queue=queue,
                workflows=[Work],
                activities=[self._activity(kind, work) for kind, work in works.items() if QUEUES[kind] == queue],
                max_concurrent_activities=max_running,
                max_cached_workflows=0,  # Or a workflow would wait for the worker that last saw it, even a dead one.
                disable_eager_activity_execution=True,
            )
            for queue in {QUEUES[kind] for kind in works}
        ]

    def _activity(self, kind: Kind, work: Callable[..., Coroutine[Any, Any, str]]) -> Callable[..., Any]:
        @activity.defn(name=kind)
        async def run(ids: list[Any]) -> str:
            if self._closed:
                return AGAIN
            self._tasks.add(task := asyncio.create_task(self._through_outages(work, ids)))
            task.add_done_callback(self._tasks.discard)
            while not task.done():
                # Temporal's cancellations are ignored. Where it has given this attempt up, the claim says who goes on.
                with contextlib.suppress(asyncio.CancelledError):
                    if (await asyncio.wait([task], timeout=BEAT_SECONDS))[1]:
                        activity.heartbeat()
            if task.cancelled():
                return AGAIN
            if (error := task.exception()) is None:
                return task.result()
            # An error's text may quote a prompt or a reply, so only its class leaves this process.
            if isinstance(error, NotServedError | NotFoundError | CannotResumeError | StoreError):
                logger.warning("the %s %s is declined in %s: %s", kind, ids, self._roster.store.name, error)
                return DECLINED + type(error).__name__
            logger.warning("the %s %s failed: %r", kind, ids, error, exc_info=_if_unexpected(error))
            return type(error).__name__

        return run

    async def _through_outages(self, work: Callable[..., Coroutine[Any, Any, str]], ids: list[Any]) -> str:
        """Do the work. If the store is away, have it offered again, however often that takes."""
        try:
            return await work(*ids)
        except StoreError as error:
            if not error.retryable:
                raise
            logger.warning("%s is put off: %s", ids, error)
            await asyncio.sleep(OUTAGE_PAUSE_SECONDS)
            return AGAIN

    async def _turn(self, name: str, scope: str | None, id: str, number: int, cursor: str) -> str:
        if (agent := self._roster.agents.get(name)) is None:
            raise NotServedError("this worker's folder has no such agent")
        if not _is_at_or_after((await agent.session(id, scope=scope)).cursor, cursor):
            raise NotFoundError(f"session {id!r} is another session of that name, or an old copy")
        try:
            await self._runner.run(QueuedTurn(agent, scope, id, number), self._busy_pauses(), Feed())
        except ApprovalRequired:
            pass
        except SessionBusyError:
            return AGAIN
        return DONE

    def _busy_pauses(self) -> Iterator[float]:
        """Wait for another writer until this worker stops, since that writer may be a dead one."""
        yield BUSY_SECONDS
        while not self._stopping:
            yield BUSY_SECONDS

    async def _item(self, name: str, id: str) -> str:
        if (panel := self._roster.panels.get(name)) is None:
            raise NotServedError("this worker's folder has no such panel")
        await panel.resume(id)
        return DONE

    async def _shard(self, job: str, run: str, number: int) -> str:
        if not await self._roster.store.read(lambda tx: shards.has_run(tx, job, run)):
            raise NotFoundError(f"the job {job!r} has no such run: it was stopped, or is in another store")
        while not self._stopping:
            with contextlib.suppress(SessionBusyError):
                if await Shard(job, self._roster.store, run, number).work(self._claude_for, lambda: self._stopping):
                    return DONE
            await asyncio.sleep(BUSY_SECONDS)
        return AGAIN


def _is_at_or_after(ours: str, theirs: str) -> bool:
    """Whether our cursor is of the row that the server saw, as it was then or later."""
    (our_time, our_row), (their_time, their_row) = (map(int, cursor.split("-")) for cursor in (ours, theirs))
    return our_row == their_row and our_time >= their_time


def _if_unexpected(error: BaseException) -> BaseException | None:
    return None if isinstance(error, LobesError) else error
