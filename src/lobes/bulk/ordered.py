"""Working on many items at once, and giving the outcomes in order."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Coroutine, Iterable
from typing import Any, TypeVar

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
    items: Iterable[A] | AsyncIterable[A], work: Callable[[int, A], Coroutine[Any, Any, R]], concurrency: int
) -> AsyncGenerator[R, None]:
    """After an error nothing more starts, and what has started may finish. Closing the generator cancels it."""
    outcomes: asyncio.Queue[asyncio.Task[Any]] = asyncio.Queue()
    running: set[asyncio.Task[R]] = set()
    room, failed = asyncio.Event(), False

    def finished(task: asyncio.Task[R]) -> None:
        nonlocal failed
        running.discard(task)
        failed |= task.cancelled() or task.exception() is not None
        room.set()

    async def feed() -> None:
        position = 0
        async for item in each(items):
            running.add(task := asyncio.create_task(work(position, item)))
            task.add_done_callback(finished)
            outcomes.put_nowait(task)
            position += 1
            while failed or len(running) >= concurrency or outcomes.qsize() >= concurrency * LOOK_AHEAD:
                room.clear()
                await room.wait()

    feeder = asyncio.create_task(feed())
    feeder.add_done_callback(outcomes.put_nowait)
    try:
        while (task := await outcomes.get()) is not feeder:
            room.set()
            try:
                outcome = await task
            except Exception:
                feeder.cancel()
                await asyncio.gather(*running, return_exceptions=True)
                raise
            yield outcome
        feeder.result()
    finally:
        for task in (feeder, *running):
            task.cancel()
        await asyncio.gather(feeder, *running, return_exceptions=True)
