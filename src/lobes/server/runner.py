"""Who does the work that requests have stored. The routes know only `Runner`."""

import asyncio
import contextlib
from collections.abc import Coroutine, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from .._util.jsonio import Json
from ..agent import Agent, Session
from ..errors import ApprovalRequired, LobesError, NotFoundError, SessionBusyError
from ..panel import Decision, Panel
from ..store import ClaimLostError
from ..workers.roster import Roster
from .feed import Feed, retold
from .models import Reply
from .problems import Problem, failure_of, logger

T = TypeVar("T")

SWEEP_SECONDS = 2
SWEEP_SESSIONS = 1000
CLAIM_PAUSES = (0.02, 0.05, 0.1, 0.2)
"""A request that is being refused holds the session for a moment too."""


def shutting_down() -> Problem:
    return Problem(503, "shutting_down", "the server is stopping: what it accepted is stored, so ask again")


class Runner(Protocol):
    closed: bool
    """Nothing more will end in this process, so nobody should go on waiting here."""

    def room(self) -> contextlib.AbstractContextManager[None]:
        """Hold a place for one more piece of work while it is being stored, or raise a `Problem`."""

    async def start(self, agent: Agent, session: Session, fresh: bool = False) -> None:
        """Have the session's queued or interrupted turn run. A `fresh` one holds only its message."""

    def feed(self, session: Session, turn: int) -> Feed | None:
        """If that turn runs in this process."""

    def abandon(self, session: Session) -> None:
        """Its turn has been cancelled in the store."""

    async def process(self, panel: Panel, item: Json) -> Decision:
        """The work goes on if the caller leaves."""

    async def attend(self) -> None:
        """Runs for as long as requests are taken."""

    async def drain(self, seconds: float) -> None:
        """Let work end for that long, and leave the rest for the next process."""


@dataclass
class _Run:
    session: Session
    feed: Feed
    task: asyncio.Task[None]


def _key(session: Session) -> tuple[str, str | None, str]:
    return session.agent, session.scope, session.id


class LocalRunner:
    """Runs the work as tasks of this process, and takes up turns that nobody is running."""

    def __init__(self, roster: Roster, max_running: int) -> None:
        self.closed = False
        self._roster = roster
        self._max_running = max_running
        self._runs: dict[tuple[str, str | None, str], _Run] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._reserved = 0
        self._draining = False

    @contextlib.contextmanager
    def room(self) -> Iterator[None]:
        if self._draining:
            raise shutting_down()
        if not self._free:
            raise Problem(429, "overloaded", f"{self._max_running:,} turns and items are running: try again shortly")
        self._reserved += 1
        try:
            yield
        finally:
            self._reserved -= 1

    async def start(self, agent: Agent, session: Session, fresh: bool = False) -> None:
        run = self._runs.get(_key(session))
        if self.closed or (run and (run.session.turns, run.session.cursor) == (session.turns, session.cursor)):
            return
        feed = Feed()
        task = self._spawn(self._run(agent, session, feed, fresh))
        run = self._runs[_key(session)] = _Run(session, feed, task)
        task.add_done_callback(lambda _: self._forget(run))

    def feed(self, session: Session, turn: int) -> Feed | None:
        run = self._runs.get(_key(session))
        return run.feed if run and run.session.turns == turn else None

    def abandon(self, session: Session) -> None:
        if (run := self._runs.get(_key(session))) and run.session.turns == session.turns:
            run.task.cancel()

    async def process(self, panel: Panel, item: Json) -> Decision:
        with self.room():
            task = self._spawn(self._decide(panel, item))
        await asyncio.wait([task])
        if task.cancelled():
            raise shutting_down()
        return task.result()

    async def attend(self) -> None:
        seen: dict[str, int] | None = None
        while True:
            try:
                seen = await self._sweep(seen)
            except Exception as error:
                logger.error("cannot look for unfinished turns: %r", error)
            await asyncio.sleep(SWEEP_SECONDS)

    async def drain(self, seconds: float) -> None:
        self._draining = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._tasks or self._reserved:
                    await asyncio.sleep(0.02)
        self.closed = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    @property
    def _free(self) -> int:
        return max(0, self._max_running - len(self._tasks) - self._reserved)

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())  # Its caller may have left.
        return task

    async def _decide(self, panel: Panel, item: Json) -> Decision:
        return await panel.process(item)

    def _forget(self, run: _Run) -> None:
        if self._runs.get(_key(run.session)) is run:
            del self._runs[_key(run.session)]
        run.feed.end()

    async def _sweep(self, seen: dict[str, int] | None) -> dict[str, int]:
        """Counts the sweeps in which each turn has been idle, and starts it in the 2nd, the 4th, the 8th and so on.

        Whoever has just queued a turn is about to start it, and one that stays idle cannot even record its failure.
        """
        idle = {}
        for agent in self._roster.agents.values():
            for session in await agent.sessions_in_all_scopes("unfinished", limit=SWEEP_SESSIONS):
                sweeps = 1 if seen is None else seen.get(session.cursor, 0)
                if self._free and _key(session) not in self._runs:
                    sweeps += 1
                    if sweeps > 1 and sweeps.bit_count() == 1:
                        await self.start(agent, session)
                idle[session.cursor] = sweeps
        return idle

    async def _run(self, agent: Agent, session: Session, feed: Feed, fresh: bool) -> None:
        id, scope = session.id, session.scope
        try:
            for pause in CLAIM_PAUSES:
                try:
                    if fresh or await self._take_up(agent, session, feed):
                        feed.outcome = await self._resume(agent, session, feed)
                    return
                except (ClaimLostError, NotFoundError):  # Cancelled, erased or taken over: the store says which.
                    return
                except SessionBusyError:
                    if feed.count:
                        return
                    fresh = False
                    await asyncio.sleep(pause)
        except asyncio.CancelledError:
            if self.closed:
                feed.outcome = shutting_down()
                with contextlib.suppress(LobesError):
                    await asyncio.shield(agent.requeue(id, scope=scope))
            raise
        except Exception as error:
            problem = failure_of(error)
            if problem.status != 503:  # Once the store is back, the turn is taken up again.
                logger.warning("a turn of %s in session %r failed: %r", agent.name, id, error)
                with contextlib.suppress(LobesError):  # It may have failed before it began, and so still be queued.
                    await agent.give_up(id, problem.message, scope=scope, turn=session.turns)
            feed.outcome = problem

    async def _take_up(self, agent: Agent, session: Session, feed: Feed) -> bool:
        """Whether the turn is still to be run. If so, the feed is given what has happened in it."""
        if not await agent.recover(session.id, scope=session.scope, turn=session.turns):
            return False
        shown = await agent.show(session.id, scope=session.scope)
        for _, event in retold(shown["history"][session.turns - 1]):
            feed.add(event)
        return True

    async def _resume(self, agent: Agent, session: Session, feed: Feed) -> Reply:
        known: Json = {"session": session.id, "turn": session.turns}
        try:
            async with agent.resume_stream(session.id, scope=session.scope) as stream:
                async for event in stream:
                    if event.type != "waiting":
                        feed.add(event.to_json())
                return Reply.model_validate((await stream.result()).to_json() | known | {"status": "done"})
        except ApprovalRequired as wait:
            bill = {"usage": wait.usage.to_json(), "cost": wait.cost.to_json()}
            return Reply.model_validate(
                known | bill | {"status": "waiting", "pending": [call.to_json() for call in wait.calls]}
            )
