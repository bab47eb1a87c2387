"""Following one turn to its end, wherever it runs."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass

from .._util.jsonio import Json
from ..agent import Agent, Session
from .feed import Feed, frame, retold
from .models import Reply
from .problems import Problem, problem_of
from .runner import Runner, shutting_down

POLL_SECONDS = 0.2
PING_SECONDS = 15
PING = b": ping\n\n"
"""Keeps a proxy from closing a quiet stream."""

STOPPED_POLLS = 10
"""A server that shuts down stops a turn, and only then queues it again."""
UNDER_WAY = ("queued", "running", "interrupted")


@dataclass
class Follower:
    runner: Runner
    agent: Agent
    session: Session
    turn: int

    def __post_init__(self) -> None:
        self._feed = self.runner.feed(self.session, self.turn)
        self._outcome: Reply | Problem | None = None

    async def reply(self) -> Reply:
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
        told: set[tuple[int, str]] = set()
        seen, polls, stopped = None, 0, 0
        while True:
            if (progress := await self.agent.progress(self.session.id, scope=self.session.scope)) != seen:
                seen, shown = progress, await self.agent.show(self.session.id, scope=self.session.scope)
                turn = shown["history"][self.turn - 1]
                for key, event in retold(turn):
                    if key not in told:
                        told.add(key)
                        yield frame(event)
            stopped = stopped + 1 if shown["status"] == "stopped" else 0
            if not 0 < stopped < STOPPED_POLLS and (outcome := _outcome(shown, turn)):
                self._outcome = outcome
                return
            if self.runner.closed:
                raise shutting_down()
            await asyncio.sleep(POLL_SECONDS)
            if (polls := polls + 1) % round(PING_SECONDS / POLL_SECONDS) == 0:
                yield PING


def _outcome(session: Json, turn: Json) -> Reply | Problem | None:
    status = session["status"] if turn["number"] == session["turns"] else "replaced"
    known = {"session": session["id"], "turn": turn["number"], "usage": turn["usage"], "cost": turn["cost"]}
    if status in UNDER_WAY:
        return None
    if status in ("done", "replaced") and turn["answer"] is not None:
        return Reply(status="done", output=turn["answer"], **known)
    if status == "waiting":
        return Reply(status="waiting", pending=session["pending"], **known)
    if status == "failed":
        return Problem(502, "turn_failed", session["error"] or "the turn failed")
    return Problem(409, "cancelled", f"the turn was {status} before it had an answer")
