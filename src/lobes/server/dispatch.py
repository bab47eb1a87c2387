"""`Dispatcher`: has the turns and items that requests have stored done, as tasks of this process."""

import asyncio
import contextlib
from collections.abc import Coroutine, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from .._util.jsonio import Json
from ..agent import Agent, CannotResumeError, Session
from ..errors import ApprovalRequired, NotFoundError, SessionBusyError, StoreError
from ..panel import Decision, Panel
from ..workers.feed import Feed
from ..workers.relay import Relay
from ..workers.roster import Roster
from ..workers.runner import QueuedTurn, TurnRunner
from .models import Reply
from .problems import Problem, failure_of, logger, problem_of

T = TypeVar("T")

SWEEP_SECONDS = 2
SWEEP_SESSIONS = 1000
MAX_SWEEPS_APART = 32
CLAIM_PAUSES = (0.02, 0.05, 0.1, 0.2)
"""A request that is being refused holds the session for a moment too."""


def shutting_down() -> Problem:
    return Problem(503, "shutting_down", "the server is stopping: what it accepted is stored, so ask again")


class LocalFeed(Feed):
    """The feed of a turn that runs in this process, with what its clients are told at the end."""

    outcome: Reply | Problem | None = None
    """`None` after the end means that only the store knows."""
    declined: Problem | None = None
    """Why this process left the turn in the queue."""

    def fail(self, error: Exception) -> None:
        self.outcome = problem_of(error)
        self.end()


@dataclass
class _RunningTurn:
    session: Session
    feed: LocalFeed
    task: asyncio.Task[None]


def _key(session: Session) -> tuple[str, str | None, str]:
    return session.agent, session.scope, session.id


class Dispatcher:
    """Starts a task for each turn and item, up to `max_running`, and takes up turns that nobody is running."""

    def __init__(self, roster: Roster, max_running: int) -> None:
        self.closed = False
        """Nothing more will end in this process, so nobody should go on waiting here."""
        self._roster = roster
        self._max_running = max_running
        self.relay = Relay(roster.store)
        self._runner = TurnRunner(self.relay)
        self._running: dict[tuple[str, str | None, str], _RunningTurn] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._reserved = 0
        self._draining = False

    @contextlib.contextmanager
    def reserve(self) -> Iterator[None]:
        """Hold a place for one more piece of work while it is being stored, or raise a `Problem`."""
        if self._draining:
            raise shutting_down()
        if not self._free:
            raise Problem(429, "overloaded", f"{self._max_running:,} turns and items are running: try again shortly")
        self._reserved += 1
        try:
            yield
        finally:
            self._reserved -= 1

    async def start(self, agent: Agent, session: Session, new: bool = False) -> None:
        """Have the session's queued or interrupted turn run. A `new` one holds only its message."""
        known = self._running.get(_key(session))
        if self.closed or (known and (known.session.turns, known.session.cursor) == (session.turns, session.cursor)):
            return
        feed = LocalFeed()
        task = self._spawn(self._run(QueuedTurn(agent, session.scope, session.id, session.turns), feed, new))
        running = self._running[_key(session)] = _RunningTurn(session, feed, task)
        task.add_done_callback(lambda _: self._forget(running))

    async def why_not_started(self, agent: Agent, session: Session) -> Problem | None:
        """Offer an idle turn again, and return the reason if it is declined. This may wait for the turn to end."""
        if self._draining or not self._free:
            return None
        if _key(session) not in self._running:
            await self.start(agent, session)
        if feed := self.feed(session, session.turns):
            await feed.ended.wait()
        return feed.declined if feed else None

    def feed(self, session: Session, turn: int) -> LocalFeed | None:
        """That turn's live events, if it runs in this process."""
        running = self._running.get(_key(session))
        return running.feed if running and running.session.turns == turn else None

    def running_in(self, agent: Agent, scope: str | None) -> int:
        return sum(key[1] == scope and key[0] == agent.name for key in self._running)

    def abandon(self, session: Session) -> None:
        """Stop working on the session's turn, which has been cancelled in the store."""
        if (running := self._running.get(_key(session))) and running.session.turns == session.turns:
            running.task.cancel()

    async def process(self, panel: Panel, item: Json) -> Decision:
        """Have the panel decide an item. The work goes on if the caller leaves."""
        with self.reserve():
            task = self._spawn(self._decide(panel, item))
        await asyncio.wait([task])
        if task.cancelled():
            raise shutting_down()
        return task.result()

    async def keep_sweeping(self) -> None:
        """Look for turns that nobody is running, until cancelled."""
        seen: dict[str, int] | None = None
        while True:
            try:
                seen = await self._sweep(seen)
            except Exception as error:
                logger.error("cannot look for unfinished turns: %r", error)
            await asyncio.sleep(SWEEP_SECONDS)

    async def drain(self, seconds: float) -> None:
        """Let work end for that long, and leave the rest for the next process."""
        self._draining = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._tasks or self._reserved:
                    await asyncio.sleep(0.02)
        self.closed = True
        self.relay.end_mirrors()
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

    def _forget(self, running: _RunningTurn) -> None:
        if self._running.get(_key(running.session)) is running:
            del self._running[_key(running.session)]
        running.feed.end()

    async def _sweep(self, seen: dict[str, int] | None) -> dict[str, int]:
        """Count the sweeps in which each turn has been idle, and start it in the 2nd, the 4th, the 8th and so on.

        Whoever has just queued a turn is about to start it, and one that stays idle is one that we cannot run.
        """
        idle = {}
        for agent in self._roster.agents.values():
            for session in await agent.sessions_in_all_scopes("unfinished", limit=SWEEP_SESSIONS):
                sweeps = 1 if seen is None else seen.get(session.cursor, 0)
                if self._free and _key(session) not in self._running:
                    sweeps += 1
                    if sweeps > 1 and (sweeps.bit_count() == 1 or sweeps % MAX_SWEEPS_APART == 0):
                        await self.start(agent, session)
                idle[session.cursor] = sweeps
        return idle

    async def _run(self, turn: QueuedTurn, feed: LocalFeed, new: bool) -> None:
        """Run the turn, and leave in the feed what its clients are to be told."""
        known: Json = {"session": turn.session, "turn": turn.number}
        try:
            if result := await self._runner.run(turn, CLAIM_PAUSES, feed, new):
                feed.outcome = Reply.model_validate(result.to_json() | known | {"status": "done"})
        except ApprovalRequired as wait:
            bill = {"usage": wait.usage.to_json(), "cost": wait.cost.to_json()}
            pending = [call.to_json() for call in wait.calls]
            feed.outcome = Reply.model_validate(known | bill | {"status": "waiting", "pending": pending})
        except (SessionBusyError, NotFoundError):  # Cancelled, erased or taken over: the store says which.
            pass
        except StoreError:  # The feed has told its clients, and a sweep takes the turn up again.
            pass
        except CannotResumeError as error:  # Its clients wait a little, since another server may be able to.
            logger.warning("a turn of %s in session %r is left queued: %s", turn.agent.name, turn.session, error)
            feed.declined = Problem(409, "cannot_resume", f"the turn is still queued: {error}")
        except asyncio.CancelledError:
            if self.closed:
                feed.outcome = shutting_down()
            raise
        except Exception as error:
            logger.warning("a turn of %s in session %r failed: %r", turn.agent.name, turn.session, error)
            feed.outcome = failure_of(error)
