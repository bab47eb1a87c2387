"""The event loops behind the `_sync` twins.

A call borrows a loop and runs it on its own thread. The loop outlives the call, so the next one finds its connections.
A caller that cannot run a loop uses the one that has a thread to itself.
"""

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in enum look-ups, which cost as much as an event.
import asyncio
import atexit
import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from .threads import keep_for_ever

AWAY_SECONDS = 0.05
"""How long unfinished work stands still before a stand-in thread runs its loop for the caller."""
PINNED_SECONDS = 2.0
"""The same while the caller's own async code is under way, since that may use what is bound to the caller's thread."""
EXIT_SECONDS = 10
MAX_IDLE = 16
MAX_LOOPS = max(os.sysconf("SC_OPEN_MAX") // 16, MAX_IDLE) if hasattr(os, "sysconf") else 64
"""Each loop holds three files open."""

if sys.platform == "win32":
    _Base = asyncio.ProactorEventLoop
else:
    _Base = asyncio.SelectorEventLoop


class Loop(_Base):
    """An event loop that is run by whichever thread waits for it, one at a time."""

    def __init__(self, *, background: bool = False) -> None:
        self._paused = 0.0
        super().__init__()
        self.background = background
        self.borrower = 0
        self.calls: set[object] = set()
        self.pins = 0
        self.stand_in: threading.Thread | None = None
        self._turn = threading.Condition()
        self._runner: int | None = None
        self._waiting = 0
        self._left = self._stopped = time.monotonic()
        _loops.add(self)
        if background:
            threading.Thread(target=self._run_in_background, name="lobes", daemon=True).start()

    def time(self) -> float:
        """Leaves out the time for which pinned code was kept waiting, so that it does not time out."""
        return time.monotonic() - self._paused

    def run_once(self, ready: Callable[[], object]) -> None:
        """Run until something stops the loop, unless `ready()`. If another thread runs it, wait for that stop."""
        handler = _signal.getsignal(_signal.SIGINT)
        signals: list[tuple[Any, ...]] = []

        def put_off(*signal: Any) -> None:  # A KeyboardInterrupt inside the loop would break whichever task it hit.
            if signals:  # Something blocks the loop.
                signals.clear()
                handler(*signal)
            else:
                signals.append(signal)
                self.call_soon_threadsafe(self.stop)

        if guarded := callable(handler) and threading.get_ident() == threading.main_thread().ident:
            _signal.signal(_signal.SIGINT, put_off)
        try:
            if self._take_turn(ready):
                try:
                    self.run_forever()
                finally:
                    self._end_turn(by_caller=True)
        finally:
            if guarded and (newer := _signal.signal(_signal.SIGINT, handler)) is not put_off:
                _signal.signal(_signal.SIGINT, newer)
        if signals:
            handler(*signals.pop())

    def _take_turn(self, ready: Callable[[], object]) -> bool:
        with self._turn:
            if ready():
                return False
            can_run = asyncio._get_running_loop() is None
            if can_run and self._runner is None:
                self._begin_turn()
                return True
            if not can_run:
                self.keep_going()
            elif self.stand_in and self._runner == self.stand_in.ident:
                self._left = time.monotonic()
                self.call_soon_threadsafe(self.stop)
            self._waiting += 1
            try:
                self._turn.wait(1)
            finally:
                self._waiting -= 1
            return False

    def _begin_turn(self) -> None:
        self._runner = threading.get_ident()
        if self.pins:
            self._paused += time.monotonic() - self._stopped

    def _end_turn(self, *, by_caller: bool) -> None:
        with self._turn:
            self._runner, self._stopped = None, time.monotonic()
            if by_caller:
                self._left = self._stopped
            if self._waiting:
                self._turn.notify_all()
            if self.stand_in is None and asyncio.all_tasks(self):
                self.keep_going()

    def keep_going(self) -> None:
        """Have a thread run the loop whenever no caller does, until it has no calls and no tasks."""
        with self._turn, contextlib.suppress(RuntimeError):  # No thread can start as the program exits.
            if self.stand_in is None and not self.background:
                thread = threading.Thread(target=self._stand_in, name="lobes", daemon=True)
                thread.start()
                self.stand_in = thread

    def _stand_in(self) -> None:
        while True:
            with self._turn:
                free = self._runner is None
                if self.is_closed() or (free and not self.calls and not asyncio.all_tasks(self)):
                    self.stand_in = None
                    return
                if needed := free and time.monotonic() - self._left > (PINNED_SECONDS if self.pins else AWAY_SECONDS):
                    self._begin_turn()
            if not needed:
                time.sleep(AWAY_SECONDS)
                continue
            timer = self.call_later(1, self.stop)
            self._run_for_others()
            timer.cancel()
            self._end_turn(by_caller=False)

    def _run_for_others(self) -> None:
        # These stop a loop as they leave a task. The task keeps them for whoever waits for it.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            self.run_forever()

    def _run_in_background(self) -> None:
        if _has_green_threads():
            _hide_from_other_greenlets(self)
        while True:
            self._run_for_others()

    def catch_up(self) -> None:
        """Notice the connections that were closed while the loop stood still, so that no request is sent on one."""

        def stop_after_one_step() -> None:  # It runs as the turn is taken, so a stand-in cannot use up the stop.
            self.call_soon_threadsafe(self.stop)

        self._left = time.monotonic()
        if self._left - self._stopped > AWAY_SECONDS:
            for _ in range(4):  # The end of a TLS connection takes that many steps to reach its pool.
                self.run_once(stop_after_one_step)

    def shut_down(self) -> None:
        """Cancel what is left, and close the connections. A loop that another caller is running is left alone."""
        if self._runner is not None and not (self.stand_in and self._runner == self.stand_in.ident):
            return
        ending = asyncio.run_coroutine_threadsafe(self._end_tasks(), self)
        if self.background:
            with contextlib.suppress(TimeoutError):
                ending.result(EXIT_SECONDS)
            return
        ending.add_done_callback(lambda _: self.call_soon_threadsafe(self.stop))
        while not ending.done():
            self.run_once(ending.done)
        with self._turn:
            if self._runner is None:
                _loops.discard(self)
                self.close()

    async def _end_tasks(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(EXIT_SECONDS):
                if tasks := [task for task in asyncio.all_tasks() - {asyncio.current_task()} if task.cancel()]:
                    await asyncio.wait(tasks)
                await self.shutdown_asyncgens()


_loops: set[Loop] = set()
_idle: list[Loop] = []
_background: list[Loop] = []
_lending = threading.RLock()


def background() -> Loop:
    """The loop that has a thread to itself."""
    with _lending:
        if not _background:
            _background.append(Loop(background=True))
        return _background[0]


def borrow() -> Loop:
    """A loop for one call. A thread gets the one that it had last, if that is free."""
    me = threading.get_native_id()  # A new thread may have the ident of one that has just ended.
    with _lending:
        if asyncio._get_running_loop() or _has_green_threads() or (not _idle and len(_loops) >= MAX_LOOPS):
            return background()
        if _idle:
            loop = next((loop for loop in reversed(_idle) if loop.borrower == me), _idle[-1])
            _idle.remove(loop)
        else:
            loop = Loop()
    loop.borrower = me
    loop.catch_up()
    return loop


def give_back(loop: Loop) -> None:
    if loop.background:
        return
    if len(_idle) < MAX_IDLE or asyncio._get_running_loop() or asyncio.all_tasks(loop):
        _idle.append(loop)
    else:
        loop.shut_down()


def is_usable(loop: Loop) -> bool:
    """False once the program is ending, and for a loop that belongs to the process that forked this one."""
    return not sys.is_finalizing() and loop in _loops


def _has_green_threads() -> bool:
    gevent, eventlet = sys.modules.get("gevent.monkey"), sys.modules.get("eventlet.patcher")
    return bool((gevent and gevent.is_anything_patched()) or (eventlet and eventlet.already_patched))


def _hide_from_other_greenlets(loop: Loop) -> None:
    """asyncio notes the running loop for each OS thread, so Django would take every greenlet for async code.

    An OS thread for the loop is no way out: gevent starts subprocesses only on the main one.
    """
    greenlet = sys.modules["greenlet"]
    own = greenlet.getcurrent()

    def on_switch(event: str, greenlets: tuple[object, object]) -> None:
        if own in greenlets:
            asyncio._set_running_loop(loop if greenlets[1] is own and loop.is_running() else None)
        if earlier:
            earlier(event, greenlets)

    earlier = greenlet.settrace(on_switch)


def _leave_to_parent() -> None:
    global _lending
    _lending = threading.RLock()
    keep_for_ever(*_loops)
    for known in (_loops, _idle, _background):
        known.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)


@atexit.register
def _shut_down() -> None:
    _idle.clear()
    for loop in list(_loops):
        loop.shut_down()
