"""A bound on the requests that a process has open at once, so that it does not run out of file descriptors."""

import asyncio
import contextlib
import os
import threading
from collections import deque

MAX_CONNECTIONS = 4096
_WITHOUT_RLIMIT = 1024


class Slots:
    """A semaphore that any thread's event loop may use. Requests past the bound wait their turn."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._taken = self._size = 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def take(self) -> None:
        with self._lock:
            if self._taken >= self._size:
                self._size = _bound()  # The program may have raised its limit.
            if self._taken < self._size:
                self._taken += 1
                return
            self._waiting.append(turn := asyncio.get_running_loop().create_future())
        try:
            await turn
        except BaseException:
            if turn.done() and not turn.cancelled():
                self.give_back()
            raise

    def give_back(self) -> None:
        with self._lock:
            while self._waiting:
                turn = self._waiting.popleft()
                with contextlib.suppress(RuntimeError):  # Its loop has closed.
                    if not turn.done():
                        turn.get_loop().call_soon_threadsafe(self._hand_over, turn)
                        return
            self._taken -= 1

    def _hand_over(self, turn: asyncio.Future[None]) -> None:
        if turn.done():
            self.give_back()
        else:
            turn.set_result(None)


def _bound() -> int:
    """Half the descriptors, since the program and its store need some too."""
    try:
        import resource
    except ImportError:
        return _WITHOUT_RLIMIT
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return MAX_CONNECTIONS if soft < 0 else max(1, min(MAX_CONNECTIONS, soft // 2))


slots = Slots()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: Slots.__init__(slots))
