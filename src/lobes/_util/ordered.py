"""Working on many items at once, and giving the outcomes in order."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Coroutine, Iterable
from typing import Any, Generic, TypeVar

A = TypeVar("A")
R = TypeVar("R")

LOOK_AHEAD = 8
"""Times the concurrency: how far the work may run ahead of a slow item or a slow consumer."""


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
    """After an error nothing more starts, and what has started may finish. Closing the generator cancels it."""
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
                outcome.set_result(await work(position, item))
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
        for task in (feeder, *workers):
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
