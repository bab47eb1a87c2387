"""Following one turn to its end, wherever it runs."""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import asdict, dataclass

from .._util.jsonio import Json
from ..agent import Agent, Session
from ..core.turns import Turn
from ..workers.feed import Feed
from ..workers.runner import QueuedTurn
from .dispatch import SWEEP_SECONDS, Dispatcher, LocalFeed, shutting_down
from .models import Reply
from .problems import Problem, problem_of
from .told import Told

POLL_SECONDS = 0.2
SLOW_POLL_SECONDS = 2
"""Where servers and workers say when they begin and end a turn, the store is read only for other programs' sake."""
PING_SECONDS = 15
HEAD_START_SECONDS = 0.1

STOPPED_SECONDS = 2
"""A server that shuts down stops a turn, and only then queues it again."""
IDLE_SECONDS = 2.5 * SWEEP_SECONDS
"""By then every server's sweep has seen a queued turn, so it is time to ask why nobody runs it."""
UNDER_WAY = ("queued", "running", "interrupted")


@dataclass
class TurnFollower:
    """Gives one client a turn's events and its ending: live from whichever process runs it, or else from the store."""

    dispatcher: Dispatcher
    agent: Agent
    session: Session
    turn: int

    def __post_init__(self) -> None:
        self.told = Told()
        self._feed: Feed | None = self.dispatcher.feed(self.session, self.turn)
        self._outcome: Reply | Problem | None = None
        self._inquiry: asyncio.Task[Problem | None] | None = None
        self._idle_since = time.monotonic()

    async def give_head_start(self) -> None:
        """Wait a moment for the turn's first event, so that a response is begun while the model is already at work.

        Beginning one takes CPU, and in a burst of messages each request to the model would wait for all of that.
        """
        if self._feed and not self._feed.count:
            await self._feed.wait(HEAD_START_SECONDS)

    async def reply(self) -> Reply:
        """Wait until the turn is done or waits. Raises a `Problem` for any other ending."""
        if isinstance(self._feed, LocalFeed):
            await self._feed.ended.wait()
            self._outcome, self._feed = self._feed.outcome, None
        async for _ in self._tellings():
            pass
        return self._ending()

    async def events(self) -> AsyncIterator[list[Json]]:
        """`start`, the turn's events from its beginning, then `result` or `error`. An empty list is a sign of life."""
        yield [{"type": "start", "session": self.session.id, "turn": self.turn}]
        try:
            async for events in self._tellings():
                if (fresh := self.told.news(events)) or not events:
                    yield fresh
            reply = self._ending().model_dump()
            waiting = [{"type": "waiting", "calls": reply["pending"]}] if reply["pending"] else []
            yield [*self.told.rest(), *waiting, {"type": "result", **reply}]
        except Exception as error:
            yield [{"type": "error", **problem_of(error).to_json()}]

    def _ending(self) -> Reply:
        assert self._outcome is not None
        if isinstance(self._outcome, Problem):
            raise self._outcome
        return self._outcome

    async def _tellings(self) -> AsyncIterator[list[Json]]:
        try:
            while self._outcome is None:
                self.told.again()
                feed, self._feed, began = self._feed, None, time.monotonic()
                async for events in self._live(feed) if feed else self._stored():
                    yield events
                # A worker that declines the turn has a feed for a moment too, and that must not put the inquiry off.
                if feed and time.monotonic() - began >= SWEEP_SECONDS:
                    self._idle_since = time.monotonic()
        finally:
            if self._inquiry:
                self._inquiry.cancel()

    async def _live(self, feed: Feed) -> AsyncIterator[list[Json]]:
        position, spoke = 0, time.monotonic()
        while position < feed.count or not feed.ended.is_set():
            if position == feed.count:
                await feed.wait(PING_SECONDS)
            events, position = feed.since(position), feed.count
            if events is None:
                return
            if events or time.monotonic() - spoke >= PING_SECONDS:
                spoke = time.monotonic()
                yield events
        self._outcome = feed.outcome if isinstance(feed, LocalFeed) else None

    async def _stored(self) -> AsyncIterator[list[Json]]:
        """Yield what the store gains, until the turn has an outcome or there is a feed to follow."""
        told: set[object] = set()
        id, scope = self.session.id, self.session.scope
        name = QueuedTurn(self.agent, scope, id, self.turn).name
        seen, pause = None, POLL_SECONDS
        changed = spoke = time.monotonic()
        while True:
            local = self.dispatcher.feed(self.session, self.turn)
            mirror = None if local else self.dispatcher.relay.mirror(name)
            changes = mirror.changes if mirror else 0
            if (progress := await self.agent.progress(id, scope=scope)) != seen:
                seen, changed, pause = progress, time.monotonic(), POLL_SECONDS
                session, turn = await self.agent.records.turn(id, self.turn, scope=scope)
                if session.status == "running" and not progress[-1]:  # Claimed between the two reads.
                    seen = None
                if fresh := {key: event.to_json() for key, event in turn.events() if key not in told}:
                    told |= fresh.keys()
                    spoke = time.monotonic()
                    yield [*fresh.values()]
            if session.status != "stopped" or time.monotonic() - changed >= STOPPED_SECONDS:
                self._outcome = _outcome(session, turn)
            idle = session.status in ("queued", "interrupted")
            if self._inquiry and self._inquiry.done():
                self._outcome = self._outcome or (self._inquiry.result() if idle else None)
                self._inquiry = None
            if self._outcome:
                return
            if self.dispatcher.closed:
                raise shutting_down()
            if mirror is None:
                await asyncio.sleep(POLL_SECONDS)
            elif mirror.runner is None and mirror.changes == changes:
                await mirror.wait(pause)
                pause = POLL_SECONDS if self._inquiry else min(2 * pause, SLOW_POLL_SECONDS)
            feed = local or (mirror if mirror and mirror.runner else None)
            if feed and feed.since(0) is not None and not (local and (idle or local.ended.is_set())):
                self._feed = feed
                return
            if mirror and mirror.runner:  # Its beginning is gone.
                await asyncio.sleep(POLL_SECONDS)
            if time.monotonic() - spoke >= PING_SECONDS:
                spoke = time.monotonic()
                yield []
            if idle and not self._inquiry and time.monotonic() - self._idle_since >= IDLE_SECONDS:
                self._idle_since = time.monotonic()
                self._inquiry = asyncio.create_task(self.dispatcher.why_not_started(self.agent, session))


def _outcome(session: Session, turn: Turn) -> Reply | Problem | None:
    """What to tell a client of a stored turn, or `None` while it is under way."""
    is_last = turn.number == session.turns
    if is_last and session.status in UNDER_WAY:
        return None
    bill = {"usage": turn.usage.to_json(), "cost": turn.cost.to_json()}
    known = {"session": session.id, "turn": turn.number, **bill}
    if turn.answer is not None:
        sources = {"citations": [it.to_json() for it in turn.citations], "files": [*map(asdict, turn.files)]}
        return Reply.model_validate(known | sources | {"status": "done", "output": turn.output})
    status = session.status if is_last else "replaced"
    if status == "waiting":
        return Reply.model_validate(known | {"status": "waiting", "pending": [it.to_json() for it in session.pending]})
    if status == "failed":
        return Problem(502, "turn_failed", session.error or "the turn failed")
    return Problem(409, "cancelled", f"the turn was {status} before it had an answer")
