"""The one mechanism behind every `_sync` twin: async work, and a caller that waits for it."""

import asyncio
import contextlib
import contextvars
import functools
import queue
import signal
import time
import weakref
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterator
from typing import Any, Generic, ParamSpec, Self, TypeVar, cast

from ..errors import ConfigError
from . import loops
from .threads import Outcome, on_abandon, settle

P = ParamSpec("P")
R = TypeVar("R")
V = TypeVar("V")

CLEANUP_SECONDS = 2
"""What is left for cleaning up after a second Ctrl-C."""
GATHER_SECONDS = 0.005

_current: contextvars.ContextVar[weakref.ref["SyncCall[Any]"]] = contextvars.ContextVar("sync call")
_loop_of: dict[int, loops.Loop] = {}  # By their ids, the objects whose methods have to run on one loop.


class SyncCall(Generic[R]):
    """Async work that sync code waits for. It has the caller's contextvars, and leaving the block cancels it.

    The work hands items to the caller with `put`, and has functions run on the caller's thread with `on_caller`.
    `owner` is the object whose method this is.
    """

    def __init__(self, work: Callable[[Self], Coroutine[Any, Any, R]], owner: object = None) -> None:
        if isinstance(asyncio._get_running_loop(), loops.Loop):
            raise ConfigError("a _sync method cannot run inside an async tool or callback: await its async twin")
        bound = _loop_of.get(id(owner))
        self.loop = bound if bound and loops.is_usable(bound) else loops.borrow()
        self._borrowed = self.loop is not bound
        self.task: asyncio.Task[R] | None = None
        self.items: deque[Any] = deque()
        self.done = self.closing = self.interrupted = self._wake_is_due = False
        self._requests: deque[tuple[Callable[[], Any], asyncio.Future[Outcome]]] = deque()
        self._wakeups: queue.SimpleQueue[None] | None = queue.SimpleQueue() if self.loop.background else None
        self.loop.calls.add(self)
        context = contextvars.copy_context()
        context.run(_current.set, weakref.ref(self))
        self.loop.call_soon_threadsafe(self._start, work, context=context)
        self._unlink = on_abandon(self._cancel)

    # On the loop.

    def _start(self, work: Callable[[Self], Coroutine[Any, Any, R]]) -> None:
        self.task = self.loop.create_task(work(self))
        self.task.add_done_callback(self._end)

    def _end(self, task: asyncio.Task[R]) -> None:
        if not task.cancelled():
            task.exception()  # Seen, so that asyncio does not log it after a Ctrl-C.
        self.done = True
        self.loop.calls.discard(self)
        self._wake()

    def _wake(self) -> None:
        if self._wakeups is None:
            self.loop.stop()
        elif self._wakeups.empty():
            self._wakeups.put(None)

    def put(self, item: object) -> None:
        self.items.append(item)
        if len(self.items) == 1:
            self._wake()

    def put_soon(self, item: object) -> None:
        """`put`, but items that come close together wake the caller only once."""
        if not self._wake_is_due:
            self._wake_is_due = True
            self.loop.call_later(GATHER_SECONDS, self._wake_for_items)
        self.items.append(item)

    def _wake_for_items(self) -> None:
        self._wake_is_due = False
        if self.items:
            self._wake()

    async def on_caller(self, function: Callable[[], V]) -> V:
        """Have the caller run `function` outside the loop, once it has taken the items so far."""
        self._requests.append((function, future := self.loop.create_future()))
        self._wake()
        value, error = await future
        if error is not None:
            raise error
        return cast(V, value)

    # On the caller's thread.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self.closing or not loops.is_usable(self.loop):
            return
        self.closing, self.interrupted = True, isinstance(error, KeyboardInterrupt)
        try:
            if not self.done:
                self._cancel()
                if not isinstance(asyncio._get_running_loop(), loops.Loop):  # The garbage collector can strike there.
                    self._wait_for_cleanup()
        finally:
            self._unlink()
            del self._unlink  # It refers to this call, which would stay in memory with its result.
            if self._borrowed:
                loops.give_back(self.loop)

    def _cancel(self) -> None:
        self.loop.call_soon_threadsafe(lambda: self.task and self.task.cancel())

    def _wait_for_cleanup(self) -> None:
        try:
            self.wait(lambda: self.done)
        except BaseException:
            self._cancel()
            deadline = time.monotonic() + CLEANUP_SECONDS
            self.loop.call_soon_threadsafe(self.loop.call_later, CLEANUP_SECONDS, self._wake)
            self.wait(lambda: self.done or time.monotonic() >= deadline)
            raise

    def wait(self, ready: Callable[[], object]) -> None:
        while not ready():
            if self._requests:
                self._serve(*self._requests.popleft())
            elif self._wakeups is None:
                self.loop.run_once(lambda: ready() or self._requests)
            else:
                self._wakeups.get()

    def _serve(self, function: Callable[[], Any], future: asyncio.Future[Outcome]) -> None:
        if future.cancelled():
            return
        outcome: Outcome = None, asyncio.CancelledError()
        try:
            outcome = function(), None
        except Exception as error:
            outcome = None, error
        finally:
            self.loop.call_soon_threadsafe(settle, future, outcome)

    def has_item(self) -> bool:
        """Wait for an item. False once the work has ended and all are taken."""
        if not self.items:
            self.wait(lambda: self.items or self.done)
        return bool(self.items)

    def result(self) -> R:
        self.wait(lambda: self.done)
        assert self.task is not None
        return self.task.result()


def current_call() -> SyncCall[Any] | None:
    """The `_sync` call that the running task works for, while its caller is still there."""
    reference = _current.get(None)
    call = reference() if reference else None
    return call if call and not call.done and call.loop is asyncio._get_running_loop() else None


def interrupted() -> bool:
    """Whether Ctrl-C is what cancels the running task, in a `_sync` call or under `asyncio.run`."""
    if call := current_call():
        return call.interrupted
    # `asyncio.run` cancels without a message, so only its signal handler knows.
    runner = getattr(getattr(signal.getsignal(signal.SIGINT), "func", None), "__self__", None)
    return bool(getattr(runner, "_interrupt_count", 0))


async def pinned(work: Callable[[], Awaitable[R]]) -> R:
    """Await the user's async code. In a `_sync` call it waits for the caller's thread, if a stand-in has the loop."""
    if (call := current_call()) is None or (loop := call.loop).background:
        return await work()
    loop.pins += 1
    try:
        if loop.stand_in:
            loop.stop()
            await asyncio.sleep(0)
        return await work()
    finally:
        loop.pins -= 1


async def on_one_loop(work: Awaitable[R]) -> R:
    """Await what is bound to one event loop, such as a user's HTTP client. All `_sync` calls use the same for it."""
    loop = asyncio.get_running_loop()
    if not isinstance(loop, loops.Loop) or loop.background:
        return await work

    async def there() -> R:
        return await work

    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(there(), loops.background()))


def run(work: Coroutine[Any, Any, R], owner: object = None) -> R:
    """Run `work` with the caller's contextvars and wait for it. Ctrl-C cancels it."""
    try:
        call = SyncCall(lambda _: work, owner)
    except BaseException:
        work.close()
        raise
    with call:
        return call.result()


def blocking(method: Callable[P, Coroutine[Any, Any, R]]) -> Callable[P, R]:
    """The twin of a coroutine method: `ask_sync = blocking(ask)`."""

    @functools.wraps(method)
    def twin(*args: P.args, **kwargs: P.kwargs) -> R:
        return run(method(*args, **kwargs), args[0] if args else None)

    return twin


@contextlib.contextmanager
def iterating(start: Callable[[SyncCall[None]], AsyncIterator[Any]], ahead: int) -> Iterator[SyncCall[None]]:
    """A call whose items are those of an async generator, which runs up to `ahead` items ahead of the caller."""

    async def hand_over(call: SyncCall[None]) -> None:
        count = 0
        async with contextlib.aclosing(cast(AsyncGenerator[Any, None], start(call))) as items:
            async for item in items:
                call.put_soon(item)
                count += 1
                if count % ahead == 0:
                    await call.on_caller(lambda: None)

    with SyncCall(hand_over) as call:
        yield call
        call.result()


def blocking_iter(method: Callable[P, AsyncIterator[R]]) -> Callable[P, Generator[R, None, None]]:
    """The twin of an async generator method, in step with its caller.

    While the caller holds an item, that item's own twins run on the generator's loop, whichever thread calls them. So
    they reach the connections that the generator keeps open.
    """

    @functools.wraps(method)
    def twin(*args: P.args, **kwargs: P.kwargs) -> Generator[R, None, None]:
        with iterating(lambda _: method(*args, **kwargs), 1) as call:
            while call.has_item():
                _loop_of[id(item := call.items.popleft())] = call.loop
                try:
                    yield item
                finally:
                    _loop_of.pop(id(item), None)

    return twin
