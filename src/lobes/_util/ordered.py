"""Working on many items at once and giving the outcomes in order, and the sync twins of methods that do."""

import asyncio
import functools
import logging
import time
from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Coroutine,
    Generator,
    Iterable,
    Iterator,
    Mapping,
)
from typing import Any, Generic, ParamSpec, TypeVar

from .sync import SyncCall, interrupted, iterating

P = ParamSpec("P")
A = TypeVar("A")
R = TypeVar("R")

LOOK_AHEAD = 8
"""Times the concurrency: how far the work may run ahead of a slow item or a slow consumer."""
NOT_PROMPTS = (str, bytes, Mapping)
"""Iterable, but each letter or key would be paid for as a prompt."""
GROUP = 32
GROUP_SECONDS = 0.001
"""A sync caller's input and rows pass in groups, since each stop of the loop has a cost."""

logger = logging.getLogger("lobes")


async def each(items: Iterable[A] | AsyncIterable[A]) -> AsyncIterator[A]:
    if isinstance(items, AsyncIterable):
        async for item in items:
            yield item
    else:
        for item in items:
            yield item


async def in_order(
    items: Iterable[A] | AsyncIterable[A],
    work: Callable[[int, A], Coroutine[Any, Any, R]],
    concurrency: int,
    grace: float = 0,
) -> AsyncGenerator[R, None]:
    """Yield `work(position, item)` for each item, in order, with up to `concurrency` under way.

    After an error nothing more starts, and what has started may finish. After a cancellation it has `grace` seconds
    for that, which a second one cuts short. Closing the generator for another reason cancels it at once.
    """
    outcomes: asyncio.Queue[asyncio.Future[Any]] = asyncio.Queue()
    ready: deque[tuple[int, A, asyncio.Future[R]]] = deque()
    workers: set[asyncio.Task[None]] = set()
    room, failed = asyncio.Event(), False

    # A worker takes its next item in the same step that frees its last. With a task for each item, hundreds end and
    # then hundreds begin, which keeps the garbage collector busy.
    async def serve() -> None:
        nonlocal failed
        while ready and not failed:
            position, item, outcome = ready.popleft()
            room.set()
            try:
                value = await work(position, item)
                if not outcome.cancelled():
                    outcome.set_result(value)
            except Exception as error:
                failed = True
                if not outcome.cancelled():
                    outcome.set_exception(error)
                    outcome.exception()  # Only the first is raised, and asyncio would log the others.
            except BaseException:
                failed = True
                outcome.cancel()
                raise
        workers.discard(asyncio.current_task())

    async def feed() -> None:
        position, loop = 0, asyncio.get_running_loop()
        async for item in each(items):
            ready.append((position, item, outcome := loop.create_future()))
            outcomes.put_nowait(outcome)
            position += 1
            if len(workers) < concurrency:
                workers.add(loop.create_task(serve()))
            while failed or len(ready) >= concurrency or outcomes.qsize() >= concurrency * LOOK_AHEAD:
                room.clear()
                await room.wait()

    feeder = asyncio.create_task(feed())
    feeder.add_done_callback(outcomes.put_nowait)
    try:
        while (pending := await outcomes.get()) is not feeder:
            room.set()
            try:
                outcome = await pending
            except Exception:
                feeder.cancel()
                await asyncio.gather(*workers, return_exceptions=True)
                raise
            yield outcome
        feeder.result()
    finally:
        ready.clear()
        feeder.cancel()
        try:
            if grace and workers and (consumer := asyncio.current_task()) and consumer.cancelling():
                if interrupted():
                    logger.warning("Waiting up to %g s for the work under way. Press Ctrl-C again to stop now.", grace)
                await asyncio.wait(workers, timeout=grace)
        finally:
            for task in workers:
                task.cancel()
            await asyncio.gather(feeder, *workers, return_exceptions=True)


class ClosedInOrder(Generic[R]):
    """`aclosing`, for a chain of generators whose consumer may abandon it.

    A loop that ends closes all its generators at once, and those of a chain then trip over each other. It cancels its
    tasks before that, so a task closes the chain from its outer end.
    """

    def __init__(self, chain: AsyncGenerator[R, None]) -> None:
        self._chain = chain
        self._left = asyncio.Event()
        self._closed_early = False
        self._watch = asyncio.create_task(self._close_if_cancelled())

    async def _close_if_cancelled(self) -> None:
        try:
            await self._left.wait()
        except asyncio.CancelledError:
            if not self._left.is_set() and not getattr(self._chain, "ag_running", False):
                self._closed_early = True
                await self._chain.aclose()
            raise

    async def __aenter__(self) -> AsyncGenerator[R, None]:
        return self._chain

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._left.set()
        await self._chain.aclose()
        if kind is None and self._closed_early:  # The rows must not seem to have simply ended.
            raise asyncio.CancelledError


def fed_iter(method: Callable[P, AsyncIterator[R]]) -> Callable[P, Generator[R, None, None]]:
    """The sync twin of an async generator method whose first argument is its input: `map_sync = fed_iter(map)`.

    The input is read on the caller's thread, as a database cursor must be.
    """

    @functools.wraps(method)
    def twin(*args: P.args, **kwargs: P.kwargs) -> Generator[R, None, None]:
        with iterating(lambda call: _with_input(call, method, args, kwargs), GROUP) as call:
            while call.has_item():
                yield call.items.popleft()

    return twin


def fed(method: Callable[P, Coroutine[Any, Any, R]]) -> Callable[P, R]:
    """The sync twin of a coroutine method whose first argument is its input, which is read on the caller's thread."""

    @functools.wraps(method)
    def twin(*args: P.args, **kwargs: P.kwargs) -> R:
        async def work(call: SyncCall[R]) -> R:
            return await _with_input(call, method, args, kwargs)

        with SyncCall(work) as call:
            return call.result()

    return twin


def _with_input(call: SyncCall[Any], method: Callable[..., R], args: tuple[Any, ...], kwargs: dict[str, Any]) -> R:
    if len(args) > 1 and isinstance(args[1], Iterable) and not isinstance(args[1], NOT_PROMPTS):
        args = (args[0], _read_by_caller(call, args[1]), *args[2:])
    return method(*args, **kwargs)


async def _read_by_caller(call: SyncCall[Any], items: Iterable[A]) -> AsyncIterator[A]:
    def read(unread: Iterator[A]) -> tuple[list[A], Exception | None]:
        """Some items, and what ended the input after them."""
        group: list[A] = []
        until = time.monotonic() + GROUP_SECONDS
        try:
            while not call.closing and (not group or (len(group) < GROUP and time.monotonic() < until)):
                group.append(next(unread))
        except Exception as error:
            return group, error
        return group, None

    unread, ending = await call.on_caller(lambda: iter(items)), None
    while ending is None:
        group, ending = await call.on_caller(lambda: read(unread))
        for item in group:
            yield item
    if not isinstance(ending, StopIteration):
        raise ending
