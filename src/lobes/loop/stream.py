"""`Stream`: the events of a call as they happen, and then its result."""

import asyncio
import functools
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from queue import SimpleQueue
from typing import Any, Generic, ParamSpec, Self

from typing_extensions import TypeVar

from .._util.sync import run
from ..core.result import Result
from ..errors import ConfigError
from ..events import Emit, Event

T = TypeVar("T", default=str)
P = ParamSpec("P")


class Stream(Generic[T]):
    """Use it in `async with`: entering starts the work, and leaving cancels what is left of it."""

    def __init__(self, work: Callable[[Emit], Coroutine[Any, Any, Result[T]]]) -> None:
        self._work = work
        self._events: deque[Event] = deque()
        self._task: asyncio.Task[Result[T]] | None = None
        self._waiter: asyncio.Future[None] | None = None

    async def __aenter__(self) -> Self:
        if self._task is not None:
            raise ConfigError("a stream runs only once")
        self._task = asyncio.create_task(self._work(self._emit))
        self._task.add_done_callback(self._wake)
        return self

    async def __aexit__(self, *exception: object) -> None:
        task = self._started()
        task.cancel()
        await asyncio.wait([task])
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
            raise ConfigError(
                "the stream was left before it ended, which cancelled it: get its result inside the block"
            )
        return await task

    def _started(self) -> asyncio.Task[Result[T]]:
        if self._task is None:
            raise ConfigError("enter the stream first: `async with ... as stream` (`with`, for stream_sync)")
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
    """A `Stream` for `with` and `for`."""

    def __init__(self, stream: Stream[T]) -> None:
        # Events cross to the caller's thread by a queue: a trip to the background loop for each would cost more.
        self._events: SimpleQueue[Event | None] = SimpleQueue()
        self._stream = Stream(lambda _: stream._work(self._events.put))

    def __enter__(self) -> Self:
        async def start() -> None:
            await self._stream.__aenter__()
            self._stream._started().add_done_callback(lambda _: self._events.put(None))

        run(start())
        return self

    def __exit__(self, *exception: object) -> None:
        run(self._stream.__aexit__())

    def __iter__(self) -> Iterator[Event]:
        self._stream._started()
        while event := self._events.get():
            yield event
        self._events.put(None)  # For whoever iterates next.
        self.result()  # A failed call must not look like a stream that simply ended.

    def result(self) -> Result[T]:
        return run(self._stream.result())


def blocking_stream(method: Callable[P, Stream[T]]) -> Callable[P, SyncStream[T]]:
    """The twin of a streaming method: `stream_sync = blocking_stream(stream)`."""

    @functools.wraps(method)
    def twin(*args: P.args, **kwargs: P.kwargs) -> SyncStream[T]:
        return SyncStream(method(*args, **kwargs))

    return twin
