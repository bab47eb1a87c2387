"""The sync twins of methods that take prompts. These are read on the caller's thread, as a database cursor must be."""

import asyncio
import contextlib
import functools
import itertools
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Generator, Iterable, Iterator, Mapping
from typing import Any, ParamSpec, TypeVar

from .sync import blocking_iter

P = ParamSpec("P")
R = TypeVar("R")

NOT_PROMPTS = (str, bytes, Mapping)
"""Iterable, but each letter or key would be paid for as a prompt."""
GROUP = 32
GROUP_SECONDS = 0.001
"""Prompts and rows cross between the threads in groups, since a crossing costs as much as a request."""

_Some = tuple[list[Any], Exception | None]
"""Prompts, and what ended the input after them."""


def fed_iter(method: Callable[P, AsyncGenerator[R, None]]) -> Callable[P, Generator[R, None, None]]:
    """The twin of an async generator method whose first argument is the prompts."""

    @functools.wraps(method)
    def twin(*args: P.args, **kwargs: P.kwargs) -> Generator[R, None, None]:
        if len(args) > 1 and isinstance(args[1], Iterable) and not isinstance(args[1], NOT_PROMPTS):
            call: Any = method
            return _fed(args[1], lambda source: call(args[0], source, *args[2:], **kwargs))
        return blocking_iter(method)(*args, **kwargs)

    return twin


def fed(method: Callable[P, Coroutine[Any, Any, R]]) -> Callable[P, R]:
    """Likewise for a coroutine method."""

    async def once(*args: P.args, **kwargs: P.kwargs) -> AsyncGenerator[R, None]:
        yield await method(*args, **kwargs)

    @functools.wraps(method)
    def twin(*args: P.args, **kwargs: P.kwargs) -> R:
        [value] = fed_iter(once)(*args, **kwargs)
        return value

    return twin


def _fed(prompts: Iterable[Any], start: Callable[[Any], AsyncGenerator[R, None]]) -> Generator[R, None, None]:
    unread = iter(prompts)
    with contextlib.closing(blocking_iter(_events)(start)) as groups:
        for event in itertools.chain.from_iterable(groups):
            if isinstance(event, asyncio.Future):
                event.get_loop().call_soon_threadsafe(_hand_over, event, _some(unread))
            else:
                yield event


def _some(prompts: Iterator[Any]) -> _Some:
    some: list[Any] = []
    until = time.monotonic() + GROUP_SECONDS
    try:
        while not some or (len(some) < GROUP and time.monotonic() < until):
            some.append(next(prompts))
    except Exception as error:
        return some, error
    return some, None


def _hand_over(want: asyncio.Future[_Some], wanted: _Some) -> None:
    if not want.cancelled():
        want.set_result(wanted)


async def _events(start: Callable[[Any], AsyncGenerator[Any, None]]) -> AsyncIterator[list[Any]]:
    """The method's items and, among them, a future each time that it wants prompts."""
    events: asyncio.Queue[Any] = asyncio.Queue()

    async def source() -> AsyncIterator[Any]:
        while True:
            events.put_nowait(want := asyncio.get_running_loop().create_future())
            some, error = await want
            for prompt in some:
                yield prompt
            if isinstance(error, StopIteration):
                return
            if error:
                raise error

    async def pump() -> None:
        async with contextlib.aclosing(start(source())) as items:
            async for item in items:
                events.put_nowait(item)
                if events.qsize() >= GROUP:
                    await events.join()

    pumping = asyncio.create_task(pump())
    pumping.add_done_callback(events.put_nowait)
    try:
        while True:
            group = [await events.get()]
            group += (events.get_nowait() for _ in range(events.qsize()))
            for _ in group:
                events.task_done()
            yield [event for event in group if event is not pumping]
            if any(event is pumping for event in group):
                break
        pumping.result()
    finally:
        pumping.cancel()
        await asyncio.gather(pumping, return_exceptions=True)
