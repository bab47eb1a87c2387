"""Calling other people's code, which may block, hang, exit or ignore a cancellation."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar

from .._util.threads import in_thread

R = TypeVar("R")

CLEANUP_SECONDS = 2


class Overdue(Exception):
    """Our deadline passed, as opposed to a `TimeoutError` of the code's own."""


def layers(function: Any) -> Iterator[Any]:
    """`function`, then whatever it binds or decorates, inwards."""
    while function is not None:
        yield function
        if isinstance(function, functools.partial):
            function = function.func
        else:
            function = function.__func__ if inspect.ismethod(function) else getattr(function, "__wrapped__", None)


async def attempt(
    work: Callable[[], Awaitable[R]], timeout: float | None, finish: str | None = None
) -> R | BaseException:
    """The result of `work`, or what stopped it. Its own task keeps its cancellations apart from the caller's."""

    async def guarded() -> R | BaseException:
        try:
            return await work()
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            return error

    task = asyncio.create_task(guarded())
    try:
        in_time, _ = await asyncio.wait([task], timeout=timeout)
    finally:
        if task.cancel():
            await asyncio.wait([task], timeout=CLEANUP_SECONDS)
    return task.result() if in_time else Overdue()


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Await an async function, or run a sync one in a thread."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    value = await in_thread(function, *args, **kwargs)
    return await value if inspect.isawaitable(value) else value


async def call_check(check: Callable[[Any], Any], output: Any) -> Any:
    """Call the user's `check`, sync or async, and return what it says."""
    value = check(output)
    return await value if inspect.isawaitable(value) else value
