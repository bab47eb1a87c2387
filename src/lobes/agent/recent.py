"""The logs that this process has lately answered from, so that a session's next message verifies, decodes and encodes
only what is new. The store is still read each time, and a log is used again only if it holds the very same bytes."""

import os
import threading
from typing import NamedTuple

from ..core.log import Entry
from ..store.sessions import Key
from ..wire import Transcripts

MAX_BYTES = 16 * 2**20
"""For all of them, as they are stored."""
MIN_ENTRIES = 30
"""A shorter log is quick to read afresh."""


class KeptLog(NamedTuple):
    stored: list[bytes]
    """The rows, with their checksums."""
    omitted: int
    entries: list[Entry]
    """The start of `stored`, verified and decoded."""
    transcripts: Transcripts


class RecentLogs:
    """Drops the least recently used first. Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._logs: dict[Key, tuple[KeptLog, int]] = {}
        self._bytes = 0

    def take(self, key: Key, stored: list[bytes], omitted: int) -> KeptLog:
        """What is known of the start of `stored`, which may be nothing. It is the caller's alone."""
        with self._lock:
            kept = self._pop(key)
        if kept and kept.omitted == omitted and kept.stored == stored[: len(kept.stored)]:
            return kept
        return KeptLog([], omitted, [], {})

    def keep(self, key: Key, log: KeptLog) -> None:
        if len(log.stored) < MIN_ENTRIES or (size := sum(map(len, log.stored))) > MAX_BYTES:
            return
        with self._lock:
            self._pop(key)
            self._logs[key] = log, size
            self._bytes += size
            while self._bytes > MAX_BYTES:
                self._pop(next(iter(self._logs)))

    def clear(self) -> None:
        with self._lock:
            self._logs, self._bytes = {}, 0

    def _pop(self, key: Key) -> KeptLog | None:
        log, size = self._logs.pop(key, (None, 0))
        self._bytes -= size
        return log


recent = RecentLogs()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: RecentLogs.__init__(recent))
