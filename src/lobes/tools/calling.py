"""Calling other people's code, which may block, hang, exit or ignore a cancellation."""

import asyncio
import contextvars
import functools
import inspect
import logging
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar

from .._util.sync import current_call, interrupted, pinned
from .._util.threads import cancel_at_next_await, checkpoint, in_thread

R = TypeVar("R")

CLEANUP_SECONDS = 2
FINISH_SECONDS = 0.5
"""Short, because a time-out, `agent.cancel` and a server's drain each promise to end soon."""

_WRONG_THREAD = "SQLite objects created in a thread"

logger = logging.getLogger("lobes")
_running: contextvars.ContextVar[list[object]] = contextvars.ContextVar("sync functions of this attempt")
_finishing: set[asyncio.Task[Any]] = set()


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
    work: Callable[[], Awaitable[R]],
    timeout: float | None,
    finish: str | None = None,
    excused: Callable[[], float] | None = None,
) -> R | BaseException:
    """The result of `work`, or what stopped it. Its own task keeps its cancellations apart from the caller's.

    `finish` names work that should not be cut in half. If the caller is cancelled while the work has a sync function
    running, that may end first: within `timeout` after Ctrl-C, and within `FINISH_SECONDS` otherwise. If it does, the
    result is returned and the cancellation strikes at the caller's next `await`. A second cancellation ends the wait.
    `excused` gives the seconds so far that do not count against `timeout`.
    """
    running: list[object] = []

    async def guarded() -> R | BaseException:
        _running.set(running)
        try:
            return await work()
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            return error

    await checkpoint()
    task = asyncio.create_task(guarded())
    clock = task.get_loop().time
    deadline = None if timeout is None else clock() + timeout
    try:
        await asyncio.wait([task], timeout=timeout)
        while excused and deadline and not task.done() and (left := deadline + excused() - clock()) > 0:
            await asyncio.wait([task], timeout=max(left, 0.05))  # While time is being excused, `left` stands still.
    except asyncio.CancelledError:
        if finish is not None and running:
            await _let_finish(task, finish, None if deadline is None else deadline - clock())
        if finish is None or not task.done() or task.cancelled() or isinstance(task.result(), asyncio.CancelledError):
            raise
        cancel_at_next_await()
    finally:
        if overdue := not task.done():
            await cancel_and_wait(task)
    return Overdue() if overdue else task.result()


async def _let_finish(task: asyncio.Task[Any], name: str, seconds: float | None) -> None:
    if interrupted():
        logger.warning("Waiting for the tool %s to finish. Press Ctrl-C again to stop now.", name)
    else:
        seconds = FINISH_SECONDS if seconds is None else min(seconds, FINISH_SECONDS)
    _finishing.add(task)
    try:
        await asyncio.wait([task], timeout=seconds)
    finally:
        _finishing.discard(task)


async def cancel_and_wait(task: asyncio.Task[Any]) -> None:
    task.cancel()
    try:
        waits = True
        while waits and not task.done():
            await asyncio.wait([task], timeout=CLEANUP_SECONDS)
            # The work may be an agent, whose own tool is finishing.
            inner = [other for other in _finishing.copy() if other.get_loop() is task.get_loop()]
            if waits := bool(inner) and interrupted():
                await asyncio.wait([task, *inner], return_when=asyncio.FIRST_COMPLETED)
    except asyncio.CancelledError:
        task.cancel()
        raise


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Await an async function, or run a sync one in a thread."""
    if inspect.iscoroutinefunction(function):
        return await pinned(lambda: function(*args, **kwargs))
    running = _running.get([])
    running.append(function)
    try:
        value = await in_thread(function, *args, **kwargs)
    finally:
        running.pop()
    return await pinned(lambda: value) if inspect.isawaitable(value) else value


async def call_check(check: Callable[[Any], Any], output: Any) -> Any:
    """Call the user's `check` and return what it says.

    A sync one stays off the event loop: on the caller's own thread in a `_sync` call, and otherwise in another.
    """
    if inspect.iscoroutinefunction(check):
        return await pinned(lambda: check(output))
    if waiting := current_call():
        value = await waiting.on_caller(functools.partial(contextvars.copy_context().run, check, output))
    else:
        value = await _check_in_thread(check, output)
    return await pinned(lambda: value) if inspect.isawaitable(value) else value


async def _check_in_thread(check: Callable[[Any], Any], output: Any) -> Any:
    """Trying a query on the caller's sqlite3 connection is a common check, and only the loop's thread can do it."""
    try:
        value = await in_thread(check, output)
        if not (isinstance(value, str) and value is not output and _WRONG_THREAD in value):
            return value
    except Exception as error:
        if _WRONG_THREAD not in str(error):
            raise
    return check(output)
