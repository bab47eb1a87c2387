"""`TurnRunner`: the one way in which a server or a worker runs a turn that is queued in the store."""

import asyncio
import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..agent import Agent, CannotResumeError
from ..agent.call import AgentCall
from ..agent.journal import error_text
from ..agent.queue import MAX_DEATHS
from ..core.result import Result
from ..errors import ApprovalRequired, LobesError, NotFoundError, SessionBusyError, StoreError
from ..store import ClaimLostError
from .feed import Feed
from .isolation import Isolation
from .relay import Relay

OUTAGE_PAUSE_SECONDS = 1


@dataclass(frozen=True)
class QueuedTurn:
    agent: Agent
    scope: str | None
    session: str
    number: int

    @property
    def name(self) -> str:
        """The same in every process."""
        return repr((self.agent.name, self.scope, self.session, self.number))


class TurnRunner:
    """Runs queued turns, and leaves each in the store as its ending deserves. A process has one.

    | The turn met                        | and is left | `run` raises                      |
    |-------------------------------------|-------------|-----------------------------------|
    | a call that needs approval          | waiting     | `ApprovalRequired`                |
    | another writer                      | to that one | `SessionBusyError`                |
    | code that this process lacks        | queued      | `CannotResumeError`               |
    | a store that is away                | queued      | `StoreError`, once it is back     |
    | the cancellation of its task        | queued      | `CancelledError`                  |
    | any other error                     | failed      | that error                        |
    """

    def __init__(self, relay: Relay) -> None:
        self._relay = relay
        self._isolation = Isolation()

    async def run(self, turn: QueuedTurn, pauses: Iterable[float], feed: Feed, new: bool = False) -> Result[Any] | None:
        """Finish the turn and return its result, or `None` if it was no longer to be run.

        While another writer has the session, it tries again after each of `pauses`. A turn is `new` if this process
        has just stored it, and then needs no reading.
        """
        try:
            for pause in pauses:
                try:
                    return await self._attempt(turn, feed, new)
                except SessionBusyError as error:
                    if isinstance(error, ClaimLostError):  # The feed would hear a part of the turn twice.
                        raise
                new = False
                await asyncio.sleep(pause)
            raise SessionBusyError(f"session {turn.session!r} is in use by another writer")
        except (ApprovalRequired, SessionBusyError, CannotResumeError, NotFoundError):
            raise
        except StoreError as error:
            feed.fail(error)
            if error.retryable:
                await _hand_back_after_outage(turn)
            raise
        except Exception as error:
            with contextlib.suppress(LobesError):  # It may have failed before it began, and so still be queued.
                await turn.agent.queue.give_up(
                    turn.session, error_text(error) or "", scope=turn.scope, turn=turn.number
                )
            raise

    async def _attempt(self, turn: QueuedTurn, feed: Feed, new: bool) -> Result[Any] | None:
        if (deaths := 0 if new else await _take(turn)) is None:
            return None
        # A death counts against every turn that was running. So the one that would fail a turn must be its own.
        alone = deaths >= MAX_DEATHS - 1
        waits = alone or self._isolation.in_force
        async with self._isolation.alone() if alone else self._isolation.together():
            if waits and await _take(turn) != deaths:  # Another process has had it meanwhile.
                raise SessionBusyError(f"session {turn.session!r} was taken by another writer")
            if not new:
                feed.catch_up((await turn.agent.records.turn(turn.session, turn.number, scope=turn.scope))[1])
            try:
                with self._relay.offering(turn.name, feed):
                    return await AgentCall(turn.agent, turn.session, turn.scope, None, str, None, feed.hear).resume([])
            except asyncio.CancelledError:
                with contextlib.suppress(LobesError):
                    await asyncio.shield(_hand_back(turn))
                raise


async def _take(turn: QueuedTurn) -> int | None:
    return await turn.agent.queue.take(turn.session, scope=turn.scope, turn=turn.number)


async def _hand_back(turn: QueuedTurn) -> None:
    await turn.agent.queue.hand_back(turn.session, scope=turn.scope, turn=turn.number)


async def _hand_back_after_outage(turn: QueuedTurn) -> None:
    """Waits for as long as the store is away."""
    while True:
        try:
            return await _hand_back(turn)
        except LobesError as error:
            if not (isinstance(error, StoreError) and error.retryable):
                return None
        await asyncio.sleep(OUTAGE_PAUSE_SECONDS)
