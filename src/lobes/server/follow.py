"""Following one turn to its end, wherever it runs."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass

from ..agent import Agent, Session
from ..core.turns import Turn
from .dispatch import SWEEP_SECONDS, Dispatcher, shutting_down
from .feed import Feed, frame
from .models import Reply
from .problems import Problem, problem_of

POLL_SECONDS = 0.2
PING_SECONDS = 15
PING = b": ping\n\n"
"""Keeps a proxy from closing a quiet stream."""

STOPPED_POLLS = 10
"""A server that shuts down stops a turn, and only then queues it again."""
IDLE_POLLS = round(2.5 * SWEEP_SECONDS / POLL_SECONDS)
"""By then every server's sweep has seen a queued turn, so it is time to ask why nobody runs it."""
UNDER_WAY = ("queued", "running", "interrupted")


@dataclass
class TurnFollower:
    """Gives one client a turn's events and its ending: live if this process runs it, and else from the store."""

    dispatcher: Dispatcher
    agent: Agent
    session: Session
    turn: int

    def __post_init__(self) -> None:
        self._feed = self.dispatcher.feed(self.session, self.turn)
        self._outcome: Reply | Problem | None = None

    async def reply(self) -> Reply:
        """Wait until the turn is done or needs approval. Raises a `Problem` for any other ending."""
        if self._feed:
            await self._feed.ended.wait()
            self._outcome = self._feed.outcome
        if self._outcome is None:
            async for _ in self._stored():
                pass
        return self._ending()

    async def frames(self) -> AsyncIterator[bytes]:
        """`start`, the turn's events from its beginning, then `result` or `error`. A later `start` begins anew."""
        start = frame({"type": "start", "session": self.session.id, "turn": self.turn})
        try:
            if self._feed:
                yield start
                async for frames in self._live(self._feed):
                    yield frames
            if self._outcome is None:
                yield start
                async for frames in self._stored():
                    yield frames
            reply = self._ending().model_dump()
            waiting = frame({"type": "waiting", "calls": reply["pending"]}) if reply["pending"] else b""
            yield waiting + frame({"type": "result", **reply})
        except Exception as error:
            yield frame({"type": "error", **problem_of(error).to_json()})

    def _ending(self) -> Reply:
        assert self._outcome is not None
        if isinstance(self._outcome, Problem):
            raise self._outcome
        return self._outcome

    async def _live(self, feed: Feed) -> AsyncIterator[bytes]:
        position = 0
        while position < feed.count or not feed.ended.is_set():
            if position == feed.count:
                await feed.wait(PING_SECONDS)
            frames, position = feed.since(position), feed.count
            if frames is None:
                return
            if frames or not feed.ended.is_set():
                yield frames or PING
        self._outcome = feed.outcome

    async def _stored(self) -> AsyncIterator[bytes]:
        """Poll the store until the turn has an outcome, and yield the frames that are new each time."""
        told: set[object] = set()
        id, scope = self.session.id, self.session.scope
        seen, polls, unchanged = None, 0, 0
        inquiry: asyncio.Task[Problem | None] | None = None
        try:
            while True:
                unchanged += 1
                if (progress := await self.agent.progress(id, scope=scope)) != seen:
                    seen, unchanged = progress, 0
                    session, turn = await self.agent.records.turn(id, self.turn, scope=scope)
                    if session.status == "running" and not progress[-1]:  # Claimed between the two reads.
                        seen = None
                    for key, event in turn.events():
                        if key not in told:
                            told.add(key)
                            yield frame(event.to_json())
                if session.status != "stopped" or unchanged >= STOPPED_POLLS:
                    self._outcome = _outcome(session, turn)
                idle = session.status in ("queued", "interrupted")
                if inquiry and inquiry.done():
                    self._outcome = self._outcome or (inquiry.result() if idle else None)
                    inquiry = None
                if self._outcome:
                    return
                if self.dispatcher.closed:
                    raise shutting_down()
                await asyncio.sleep(POLL_SECONDS)
                if (polls := polls + 1) % round(PING_SECONDS / POLL_SECONDS) == 0:
                    yield PING
                if idle and not inquiry and polls % IDLE_POLLS == 0:
                    inquiry = asyncio.create_task(self.dispatcher.why_not_started(self.agent, session))
        finally:
            if inquiry:
                inquiry.cancel()


def _outcome(session: Session, turn: Turn) -> Reply | Problem | None:
    """What to tell a client of a stored turn, or `None` while it is under way."""
    is_last = turn.number == session.turns
    if is_last and session.status in UNDER_WAY:
        return None
    bill = {"usage": turn.usage.to_json(), "cost": turn.cost.to_json()}
    known = {"session": session.id, "turn": turn.number, **bill}
    if turn.answer is not None:
        return Reply.model_validate(known | {"status": "done", "output": turn.output})
    status = session.status if is_last else "replaced"
    if status == "waiting":
        return Reply.model_validate(known | {"status": "waiting", "pending": [it.to_json() for it in session.pending]})
    if status == "failed":
        return Problem(502, "turn_failed", session.error or "the turn failed")
    return Problem(409, "cancelled", f"the turn was {status} before it had an answer")
