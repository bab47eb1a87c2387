"""Telling a fault that will pass, and so stops the item, from one that is the reviewer's abstention."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Iterator
from typing import NamedTuple, TypeVar

from ..errors import APIError, ConfigError, StoreError
from ..loop import Ledger
from ..loop.recovery import is_refusal
from ..store.claims import ClaimLostError
from ..wire import Attempt
from ..wire.failures import is_overflow, lost_container

R = TypeVar("R")

MAX_FAILED_ITEMS = 10
"""When so many items in succession meet a server error, the fault is not theirs."""

_OF_ONE_REPLY = ("the reply stopped for a reason", "the reply is larger")
_OF_THE_SETUP = ("no credentials", "a budget needs the price")


def is_passing(error: BaseException) -> bool:
    """Whether the fault lies with the endpoint, the account or a store, and so says nothing about the item."""
    if isinstance(error, APIError):
        is_own = is_refusal(error) or is_overflow(error) or lost_container(error)
        return error.retryable or not (is_own or str(error).startswith(_OF_ONE_REPLY))
    is_setup = isinstance(error, ConfigError) and str(error).startswith(_OF_THE_SETUP)
    return is_setup or isinstance(error, StoreError | ClaimLostError)


class Failed(NamedTuple):
    id: str
    error: APIError


async def or_failed(id: str, work: Awaitable[R]) -> R | Failed:
    """Returns a server error, since the item may have caused it. Any other fault is raised."""
    try:
        return await work
    except APIError as error:
        if error.retryable and (error.status == 500 or (error.status is None and error.type == "api_error")):
            return Failed(id, error)
        raise


class FailedItems:
    """Lets the work on many items go on past those that `Failed`, until that looks like an outage."""

    def __init__(self) -> None:
        self._first: Failed | None = None
        self.count = self._in_succession = 0

    def follow(self, outcome: object) -> None:
        """Give it each item's outcome, in the items' order."""
        if not isinstance(outcome, Failed):
            self._in_succession = 0
            return
        self._first = self._first or outcome
        self.count, self._in_succession = self.count + 1, self._in_succession + 1
        if self._in_succession >= MAX_FAILED_ITEMS:
            raise outcome.error

    def raise_first(self) -> None:
        if first := self._first:
            more = f", and {self.count - 1:,} more" if self.count > 1 else ""
            first.error.add_note(f"item {first.id!r} is left undecided{more}")
            raise first.error


class RequestWatch:
    """Follows the requests of one review on its ledger, whatever code makes them and whatever that does with errors."""

    def __init__(self, ledger: Ledger) -> None:
        ledger.watcher, self._ledger = self, ledger
        self._fault: BaseException | None = None
        self._has_heard = False
        self._sent: dict[int, float] = {}
        self._waiting: set[int] = set()
        self._waited = self._since = 0.0
        self._lock = threading.Lock()  # A sync reviewer's requests come from its thread.

    def waited(self) -> float:
        """The seconds for which a request has been held back, as for room in a budget."""
        with self._lock:
            return self._waited + (time.monotonic() - self._since if self._waiting else 0)

    def stop_behind(self, error: BaseException | None) -> BaseException | None:
        """For a review that gave no vote: the outage, or the end of a budget, that is to blame, if one is."""
        return next(filter(self._stops, _causes(error)), self._fault)

    def waits(self, attempt: Attempt) -> None:
        with self._lock:
            self._since = self._since if self._waiting else time.monotonic()
            self._waiting.add(id(attempt))

    def sends(self, attempt: Attempt) -> None:
        self._end_wait(attempt)
        self._sent[id(attempt)] = time.monotonic()

    def ended(self, attempt: Attempt, error: BaseException | None) -> None:
        self._end_wait(attempt)
        sent = self._sent.pop(id(attempt), None)
        self._has_heard |= attempt.parser.status is not None
        if not isinstance(error, asyncio.CancelledError):
            self._fault = error if error and self._stops(error) else None
        elif sent is not None and not (self._has_heard or self._fault):
            silence = time.monotonic() - sent
            # A stream begins at once. Any other reply is silent until it is whole, so the model may only be slow.
            if attempt.request.stream or silence >= attempt.claude.idle_timeout:
                message = f"timed out: the API did not begin to answer in {silence:.3g} s"
                self._fault = APIError(message, retryable=True, type="timeout_error")

    def _end_wait(self, attempt: Attempt) -> None:
        with self._lock:
            if self._waiting == {id(attempt)}:
                self._waited += time.monotonic() - self._since
            self._waiting.discard(id(attempt))

    def _stops(self, error: BaseException) -> bool:
        return is_passing(error) or self._ledger.has_refused(error)


def _causes(error: BaseException | None, depth: int = 10) -> Iterator[BaseException]:
    """The error, those that it groups, and those that it was raised from."""
    if error and depth:
        yield error
        for inner in (*(error.exceptions if isinstance(error, BaseExceptionGroup) else ()), error.__cause__):
            yield from _causes(inner, depth - 1)
