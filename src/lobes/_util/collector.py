"""Keeping the garbage collector from going over work in flight again and again, where it frees nothing."""

import contextlib
import gc
import threading
from collections.abc import Iterator

MAX_ROOM = 100_000

_lock = threading.RLock()  # A finalizer may end one block while another begins.
_rooms: list[int] = []
_usual = 0


@contextlib.contextmanager
def room_for(objects: int) -> Iterator[None]:
    """Let so many more objects pile up between collections. Blocks may overlap, and a threshold of 0 stays off."""
    global _usual
    with _lock:
        if not _rooms:
            _usual = gc.get_threshold()[0]
        _rooms.append(objects)
        _apply()
    try:
        yield
    finally:
        with _lock:
            _rooms.remove(objects)
            _apply()


def _apply() -> None:
    gc.set_threshold(_usual and _usual + min(sum(_rooms), MAX_ROOM))
