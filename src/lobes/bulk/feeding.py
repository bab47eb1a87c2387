"""The sync twins of methods that take prompts. These are read on the caller's thread, as a database cursor must be."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Generator, Iterator
from typing import Any, ParamSpec, TypeVar

from ..sync import blocking_iter

P = ParamSpec("P")
R = TypeVar("R")

_END = object()


def fed_iter(method: Callable[P, AsyncGenerator[R, None]]) -> Callable[P, Generator[R, None, None]]:
    """The twin of an async generator method whose first argument is the prompts."""

    @functools.wraps(method)
    def twin(*args: P.args, **kwargs: P.kwargs) -> Generator[R, None, None]:
        if len(args) > 1 and isinstance(args[1], Iterator):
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


def _fed(prompts: Iterator[Any], start: Callable[[Any], AsyncGenerator[R, None]]) -> Generator[R, None, None]:
    with contextlib.closing(blocking_iter(_events)(start)) as events:
        for event in events:
            if isinstance(event, asyncio.Future):
                try:
                    wanted: tuple[Any, Exception | None] = next(prompts, _END), None
                except Exception as error:
                    wanted = _END, error
                event.get_loop().call_soon_threadsafe(_hand_over, event, wanted)
            else:
                yield event


def _hand_over(want: asyncio.Future[Any], wanted: object) -> None:
    if not want.cancelled():
        want.set_result(wanted)


async def _events(start: Callable[[Any], AsyncGenerator[Any, None]]) -> AsyncIterator[Any]:
    """The method's items and, among them, a future for each prompt that it wants."""
    events: asyncio.Queue[Any] = asyncio.Queue()

    async def source() -> AsyncIterator[Any]:
        while True:
            events.put_nowait(want := asyncio.get_running_loop().create_future())
            prompt, error = await want
            if error:
                raise error
            if prompt is _END:
                return
            yield prompt

    async def pump() -> None:
        async with contextlib.aclosing(start(source())) as items:
            async for item in items:
                events.put_nowait(item)
                await events.join()

    pumping = asyncio.create_task(pump())
    pumping.add_done_callback(events.put_nowait)
    try:
        while (event := await events.get()) is not pumping:
            events.task_done()
            yield event
        pumping.result()
    finally:
        pumping.cancel()
        await asyncio.gather(pumping, return_exceptions=True)
