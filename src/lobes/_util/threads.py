"""Blocking calls that may never return, kept off the event loop."""

import asyncio
import atexit
import contextlib
import contextvars
import os
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

R = TypeVar("R")

MAX_IDLE_THREADS = 16

Outcome: TypeAlias = tuple[Any, BaseException | None]
"""What a function returned, or what it raised."""

# An executor will not do: hung calls would fill it, and the interpreter joins its threads at exit.
_Inbox: TypeAlias = "queue.SimpleQueue[tuple[Callable[[], Any], contextvars.Context, asyncio.Future[Outcome]]]"
_idle: list[_Inbox] = []
_abandon_hooks: contextvars.ContextVar[set[Callable[[], None]]] = contextvars.ContextVar("abandon hooks")
_kept: list[object] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


async def in_thread(function: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
    """Call `function` in a thread, with the caller's contextvars. Cancelling abandons the call, which runs on."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="lobes-call", daemon=True).start()
    future, context = asyncio.get_running_loop().create_future(), contextvars.copy_context()
    hooks: set[Callable[[], None]] = set()
    context.run(_abandon_hooks.set, hooks)
    inbox.put((lambda: function(*args, **kwargs), context, future))
    value: R
    try:
        value, error = await future
    except asyncio.CancelledError:
        for hook in hooks.copy():
            with contextlib.suppress(RuntimeError):  # Its loop has closed.
                hook()
        raise
    if error is not None:
        raise error
    return value


def on_abandon(hook: Callable[[], None]) -> Callable[[], None]:
    """Have `hook` called if the `in_thread` call that this runs in is abandoned. Returns what takes that back."""
    hooks = _abandon_hooks.get(set())
    hooks.add(hook)
    return lambda: hooks.discard(hook)


def _serve(inbox: _Inbox) -> None:
    while _serve_one(inbox):
        pass


def _serve_one(inbox: _Inbox) -> bool:
    """Whether the thread stays. A function of its own, so that an idle thread holds on to nothing."""
    job, context, future = inbox.get()
    outcome: Outcome
    try:
        outcome = context.run(job), None
    except BaseException as error:
        outcome = None, error
    if stays := len(_idle) < MAX_IDLE_THREADS:
        _idle.append(inbox)
    with contextlib.suppress(RuntimeError):  # The loop has closed.
        future.get_loop().call_soon_threadsafe(settle, future, outcome)
    return stays


def settle(future: asyncio.Future[Outcome], outcome: Outcome) -> None:
    if not future.cancelled():
        future.set_result(outcome)


def cancel_at_next_await() -> None:
    """Deliver again a cancellation that the running task has caught, because it had to finish something first."""
    task = asyncio.current_task()
    assert task is not None

    def cancel() -> None:
        if task.cancelling():  # Not if a time-out's block has ended meanwhile, and has taken its request back.
            task.uncancel()
            task.cancel()

    task.get_loop().call_soon(cancel)


async def checkpoint() -> None:
    """Let a cancellation that was put off strike now, before something starts that cannot be taken back."""
    if (task := asyncio.current_task()) and task.cancelling():
        await asyncio.sleep(0)


def keep_for_ever(*inherited: object) -> None:
    """Never finalize these. A forked child that closed its parent's loops or connections would break them for both."""
    _kept.extend(inherited)


@atexit.register
def _outlive_the_interpreter() -> None:
    if _kept:
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(_kept))
