"""`Worker`: Temporal's activities. Each finds its work in the store, so a retry goes on from wherever that stands."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import Callable, Coroutine
from typing import Any

from temporalio import activity, worker
from temporalio.exceptions import ApplicationError

from ..agent import Agent
from ..bulk.shard import Shard
from ..errors import ApprovalRequired, LobesError, NotFoundError, SessionBusyError, StoreError
from ..wire import Claude
from .roster import Roster
from .temporal import AGAIN, DONE, QUEUES, Kind, Temporal, Work

logger = logging.getLogger("lobes")

BEAT_SECONDS = 2
BUSY_SECONDS = 0.25


class Worker:
    def __init__(self, roster: Roster, claude_for: Callable[[str, int], Claude]) -> None:
        """`claude_for` takes a job's model and `max_tokens`, and adds this process's credential."""
        self._roster, self._claude_for = roster, claude_for
        self._tasks: set[asyncio.Task[str]] = set()
        self._stopping = self._closed = False

    async def run(self, address: str, max_running: int, drain: float, ready: Callable[[], None]) -> None:
        """Until SIGTERM or Ctrl-C. Work then has `drain` seconds, or until the next signal, and is handed back."""
        await self._roster.store.read(lambda tx: None)  # A store that cannot be opened is reported now.
        pollers = self._pollers(await Temporal.connect(address), max_running)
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
            self._tasks.add(task := asyncio.create_task(work(*ids)))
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
            logger.warning("the %s %s failed: %r", kind, ids, error, exc_info=_if_unexpected(error))
            if isinstance(error, StoreError | _NotHere):
                raise ApplicationError("the worker's log has the cause", type=type(error).__name__)
            return type(error).__name__

        return run

    async def _turn(self, name: str, scope: str | None, id: str, turn: int, cursor: str) -> str:
        """The cursor only tells one queueing of a turn from the next."""
        if (agent := self._roster.agents.get(name)) is None:
            raise _NotHere("this worker's folder has no such agent")
        try:
            with contextlib.suppress(ApprovalRequired):
                while not await _finish(agent, id, scope, turn):
                    if self._stopping:
                        return AGAIN
                    await asyncio.sleep(BUSY_SECONDS)
        except asyncio.CancelledError:
            with contextlib.suppress(LobesError):
                await asyncio.shield(agent.requeue(id, scope=scope))
            raise
        except (StoreError, NotFoundError):
            raise
        except Exception as error:
            with contextlib.suppress(LobesError):  # It may have failed before it began, and so still be queued.
                told = str(error) if isinstance(error, LobesError) else type(error).__name__
                await agent.give_up(id, told, scope=scope, turn=turn)
            raise
        return DONE

    async def _item(self, name: str, id: str) -> str:
        if (panel := self._roster.panels.get(name)) is None:
            raise _NotHere("this worker's folder has no such panel")
        await panel.resume(id)
        return DONE

    async def _shard(self, job: str, run: str, number: int) -> str:
        while not self._stopping:
            with contextlib.suppress(SessionBusyError):
                if await Shard(job, self._roster.store, run, number).work(self._claude_for, lambda: self._stopping):
                    return DONE
            await asyncio.sleep(BUSY_SECONDS)
        return AGAIN


class _NotHere(LobesError):
    """Another worker may have it, as during a deploy."""


async def _finish(agent: Agent, id: str, scope: str | None, turn: int) -> bool:
    """False while another writer has the session, who may be a dead one."""
    session = await agent.session(id, scope=scope)
    if session.turns != turn:
        return True
    with contextlib.suppress(SessionBusyError):
        interrupted = session.status == "interrupted"
        if session.status == "queued" or (interrupted and await agent.recover(id, scope=scope, turn=turn)):
            await agent.resume(id, scope=scope)
        return session.status != "running"
    return False


def _if_unexpected(error: BaseException) -> BaseException | None:
    return None if isinstance(error, LobesError) else error
