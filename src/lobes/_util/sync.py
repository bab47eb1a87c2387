"""The one mechanism behind every `_sync` twin: a background event loop."""

import asyncio
import atexit
import contextlib
import contextvars
import functools
import os
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator
from typing import Any, ParamSpec, TypeVar

from ..errors import ConfigError

P = ParamSpec("P")
R = TypeVar("R")

CLEANUP_SECONDS = 10


class _Background:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self._run, name="lobes", daemon=True)
        self.thread.start()

    def _run(self) -> None:
        while True:
            # These stop a loop as they leave a task. The task keeps them for whoever waits for it.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self.loop.run_forever()


_by_process: dict[int, _Background] = {}  # A forked child keeps its parent's entry, so that nothing closes its sockets.
_starting = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_starting.acquire, after_in_parent=_starting.release, after_in_child=_starting.release)


def _background() -> _Background:
    pid = os.getpid()
    if pid not in _by_process:
        with _starting:
            if pid not in _by_process:
                _by_process[pid] = _Background()
    return _by_process[pid]


@atexit.register
def _close_pools() -> None:
    if background := _by_process.get(os.getpid()):
        closing = asyncio.run_coroutine_threadsafe(background.loop.shutdown_asyncgens(), background.loop)
        with contextlib.suppress(TimeoutError):
            closing.result(CLEANUP_SECONDS)


def run(work: Coroutine[Any, Any, R]) -> R:
    """Run `work` with the caller's contextvars and wait for it. Ctrl-C cancels it."""
    background = _background()
    if sys.is_finalizing():  # The loop's thread is gone. This ends a generator that was left unfinished, in silence.
        work.close()
        raise GeneratorExit
    if threading.current_thread() is background.thread:
        work.close()
        raise ConfigError("a _sync method cannot run inside an async tool or callback: await its async twin")
    finished = threading.Lock()
    finished.acquire()
    tasks: list[asyncio.Task[R]] = []

    def start() -> None:
        tasks.append(background.loop.create_task(work))
        tasks[0].add_done_callback(end)

    def end(task: asyncio.Task[R]) -> None:
        if not task.cancelled():
            task.exception()  # Seen, so that asyncio does not log it after a Ctrl-C.
        finished.release()

    background.loop.call_soon_threadsafe(start, context=contextvars.copy_context())
    try:
        finished.acquire()
    except BaseException:
        background.loop.call_soon_threadsafe(lambda: tasks[0].cancel())
        finished.acquire(timeout=CLEANUP_SECONDS)
        raise
    return tasks[0].result()


def blocking(method: Callable[P, Coroutine[Any, Any, R]]) -> Callable[P, R]:
    """The twin of a coroutine method: `ask_sync = blocking(ask)`."""

    @functools.wraps(method)
    def twin(*args: P.args, **kwargs: P.kwargs) -> R:
        return run(method(*args, **kwargs))

    return twin


def blocking_iter(method: Callable[P, AsyncIterator[R]]) -> Callable[P, Generator[R, None, None]]:
    """The twin of an async generator method: `map_sync = blocking_iter(map)`."""

    @functools.wraps(method)
    def twin(*args: P.args, **kwargs: P.kwargs) -> Generator[R, None, None]:
        items = method(*args, **kwargs)
        end: Any = object()
        try:
            while (item := run(_called(anext, items, end))) is not end:
                yield item
        finally:
            if close := getattr(items, "aclose", None):
                run(_called(close))

    return twin


async def _called(function: Callable[..., Awaitable[Any]], *args: Any) -> Any:
    """The awaitable is made on the loop, so none is left unawaited if the work never starts."""
    return await function(*args)
