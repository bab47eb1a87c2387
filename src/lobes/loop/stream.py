"""`Stream`: the events of a call as they happen, and then its result."""

import asyncio
import functools
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Generic, ParamSpec, Self

from typing_extensions import TypeVar

from .._util.sync import SyncCall
from ..core.result import Result
from ..errors import ConfigError
from ..events import Emit, Event

T = TypeVar("T", default=str)
P = ParamSpec("P")

BATCH_SECONDS = 0.002
BATCH_EVENTS = 16
"""Events that trickle in faster than this are read a few at a time, since waking up costs more than reading one."""

_ONLY_ONCE = "a stream runs only once"
_NOT_ENTERED = "enter the stream first: `async with ... as stream` (`with`, for stream_sync)"
_LEFT_EARLY = "the stream was left before it ended, which cancelled it: get its result inside the block"


class Stream(Generic[T]):
    """Use it in `async with`: entering starts the work, and leaving cancels what is left of it."""

    def __init__(self, work: Callable[[Emit], Coroutine[Any, Any, Result[T]]]) -> None:
        self._work = work
        self._events: deque[Event] = deque()
        self._task: asyncio.Task[Result[T]] | None = None
        self._waiter: asyncio.Future[None] | None = None

    async def __aenter__(self) -> Self:
        if self._task is not None:
            raise ConfigError(_ONLY_ONCE)
        self._task = asyncio.create_task(self._work(self._emit))
        self._task.add_done_callback(self._wake)
        return self

    async def __aexit__(self, *exception: object) -> None:
        task = self._started()
        task.cancel()
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            task.cancel()  # A second cancellation ends its wait for a tool.
            raise
        if not task.cancelled():
            task.exception()  # Seen, so that asyncio does not log it.

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._events:
            task = self._started()
            if task.done():
                task.result()  # A failed call must not look like a stream that simply ended.
                raise StopAsyncIteration
            self._waiter = task.get_loop().create_future()
            await self._waiter
        return self._events.popleft()

    async def result(self) -> Result[T]:
        """Wait for the whole answer."""
        if (task := self._started()).cancelled():  # A CancelledError would pass for the caller's own.
            raise ConfigError(_LEFT_EARLY)
        return await task

    def _started(self) -> asyncio.Task[Result[T]]:
        if self._task is None:
            raise ConfigError(_NOT_ENTERED)
        return self._task

    def _emit(self, event: Event) -> None:
        self._events.append(event)
        if self._waiter is not None:
            self._wake()

    def _wake(self, _: object = None) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter is not None and not waiter.done():
            waiter.set_result(None)


class SyncStream(Generic[T]):
    """A `Stream` for `with` and `for`. `owner` is the object whose method made it."""

    def __init__(self, stream: Stream[T], owner: object = None) -> None:
        self._work, self._owner = stream._work, owner
        self._call: SyncCall[Result[T]] | None = None

    def __enter__(self) -> Self:
        if self._call is not None:
            raise ConfigError(_ONLY_ONCE)
        self._call = SyncCall(lambda call: self._work(call.put), self._owner)
        self._call.loop.keep_going()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._started().__exit__(kind, error, traceback)

    def __iter__(self) -> Iterator[Event]:
        call = self._started()
        events = call.items
        while True:
            asked = time.monotonic()
            if not call.has_item():
                break
            trickles = len(events) < BATCH_EVENTS and time.monotonic() - asked < BATCH_SECONDS
            while events:
                yield events.popleft()
            if trickles and not call.done and (rest := asked + BATCH_SECONDS - time.monotonic()) > 0:
                time.sleep(rest)
        self.result()  # A failed call must not look like a stream that simply ended.

    def result(self) -> Result[T]:
        """Wait for the whole answer."""
        call = self._started()
        if call.closing and (call.task is None or not call.task.done() or call.task.cancelled()):
            raise ConfigError(_LEFT_EARLY)
        return call.result()

    def _started(self) -> SyncCall[Result[T]]:
        if self._call is None:
            raise ConfigError(_NOT_ENTERED)
        return self._call


def blocking_stream(method: Callable[P, Stream[T]]) -> Callable[P, SyncStream[T]]:
    """The twin of a streaming method: `stream_sync = blocking_stream(stream)`."""

    @functools.wraps(method)
    def twin(*args: P.args, **kwargs: P.kwargs) -> SyncStream[T]:
        return SyncStream(method(*args, **kwargs), args[0])

    return twin
