"""Calling other people's code, which may block, hang, exit or ignore a cancellation."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Iterator
from queue import SimpleQueue
from typing import Any, TypeVar

R = TypeVar("R")

CLEANUP_SECONDS = 2
MAX_IDLE_THREADS = 16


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


async def attempt(work: Callable[[], Awaitable[R]], timeout: float | None) -> R | BaseException:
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
    value, error = await _in_thread(lambda: function(*args, **kwargs))
    if error is not None:
        raise error
    return await value if inspect.isawaitable(value) else value


# An executor will not do: hung calls would fill it, and the interpreter joins its threads at exit.
_Ending = tuple[Any, BaseException | None]
_Inbox = SimpleQueue[tuple[Callable[[], Any], contextvars.Context, asyncio.Future[_Ending]]]
_idle: list[_Inbox] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def _in_thread(job: Callable[[], Any]) -> asyncio.Future[_Ending]:
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="lobes-tool", daemon=True).start()
    future = asyncio.get_running_loop().create_future()
    inbox.put((job, contextvars.copy_context(), future))
    return future


def _serve(inbox: _Inbox) -> None:
    while _serve_one(inbox):
        pass


def _serve_one(inbox: _Inbox) -> bool:
    """Whether the thread stays. A function of its own, so that an idle thread holds on to nothing."""
    job, context, future = inbox.get()
    ending: _Ending
    try:
        ending = context.run(job), None
    except BaseException as error:
        ending = None, error
    if stays := len(_idle) < MAX_IDLE_THREADS:
        _idle.append(inbox)
    with contextlib.suppress(RuntimeError):  # The loop has closed.
        future.get_loop().call_soon_threadsafe(_settle, future, ending)
    return stays


def _settle(future: asyncio.Future[_Ending], ending: _Ending) -> None:
    if not future.cancelled():
        future.set_result(ending)
