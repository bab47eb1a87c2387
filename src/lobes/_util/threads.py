"""Blocking calls that may never return, kept off the event loop."""

import asyncio
import contextlib
import contextvars
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

R = TypeVar("R")

MAX_IDLE_THREADS = 16

# An executor will not do: hung calls would fill it, and the interpreter joins its threads at exit.
_Ending = tuple[Any, BaseException | None]
_Inbox = SimpleQueue[tuple[Callable[[], Any], contextvars.Context, asyncio.Future[_Ending]]]
_idle: list[_Inbox] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


async def in_thread(function: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
    """Runs with the caller's contextvars. Cancelling leaves the call behind."""
    value: R
    value, error = await _submit(lambda: function(*args, **kwargs))
    if error is not None:
        raise error
    return value


def _submit(job: Callable[[], Any]) -> asyncio.Future[_Ending]:
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="lobes-call", daemon=True).start()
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
