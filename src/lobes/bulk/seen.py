"""`Seen`: the requests that a pass has met."""

import sqlite3
from typing import Self

MAX_IN_MEMORY = 20_000


class Seen:
    """A set of digests. A large one moves to a temporary file, so that a job's memory does not grow with its rows."""

    def __init__(self) -> None:
        self._recent: set[bytes] = set()
        self._file: sqlite3.Connection | None = None

    def add(self, digest: bytes) -> bool:
        """Returns whether it is new."""
        if digest in self._recent:
            return False
        if self._file and self._file.execute("SELECT 1 FROM seen WHERE digest = ?", (digest,)).fetchone():
            return False
        self._recent.add(digest)
        if len(self._recent) >= MAX_IN_MEMORY:
            if self._file is None:
                self._file = sqlite3.connect("", check_same_thread=False)
                self._file.execute("CREATE TABLE seen (digest BLOB PRIMARY KEY) WITHOUT ROWID")
            with self._file:
                self._file.executemany("INSERT INTO seen VALUES (?)", zip(sorted(self._recent)))
            self._recent.clear()
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()
