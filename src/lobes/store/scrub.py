"""Zeroing the unused space in a SQLite file's pages.

`secure_delete` zeroes a row where it lies when it is deleted. But when SQLite rebuilds a page to move rows to its
neighbours, it leaves their old bytes in the gap between the page's cell pointers and its cells. No SQL reaches that gap
short of VACUUM, which rewrites the whole file under the write lock. So the gaps are found by reading the file with no
lock, and only those that hold something are overwritten. See https://www.sqlite.org/fileformat.html#b_tree_pages.
"""

import os
import struct
import threading
from collections.abc import Iterable
from pathlib import Path

PAGES_PER_READ = 64

_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}  # By a b-tree page's first byte.
_MOST_PAGES = 2 << 24  # Other pages begin with a page number, whose first byte is 0 or 1 below this.
_CELLS = struct.Struct(">3xHH")

# Closing any descriptor of a file drops all of this process's locks on it, so these stay open while the file exists.
_descriptors: dict[tuple[int, int], int] = {}
_opening = threading.Lock()


class PageFile:
    """A database file, read and written past SQLite."""

    def __init__(self, path: Path) -> None:
        self.descriptor = _descriptor(path)
        self.header = os.pread(self.descriptor, 100, 0)
        self.page_size = int.from_bytes(self.header[16:18])

    @property
    def is_plain(self) -> bool:
        """Whether a page's first byte tells its kind: it has no reserved bytes or pointer maps, and is not huge."""
        small = os.fstat(self.descriptor).st_size < _MOST_PAGES * self.page_size
        return small and self.page_size >= 512 and not self.header[20] and not any(self.header[52:56])

    def stained(self) -> list[int]:
        """The offsets of the pages whose gap holds something. The first page has only the schema, and is left out."""
        size, found = self.page_size, []
        zeros = memoryview(bytes(size))
        for offset in range(size, os.fstat(self.descriptor).st_size, size * PAGES_PER_READ):
            pages = os.pread(self.descriptor, size * PAGES_PER_READ, offset)
            for at in range(0, len(pages) - size + 1, size):
                if pages[at] in _HEADER_BYTES:
                    start, end = self._gap(pages, at)
                    if not pages.startswith(zeros[: end - start], at + start):
                        found.append(offset + at)
        return found

    def zero_gaps(self, offsets: Iterable[int]) -> None:
        """The caller holds the write lock, and has seen the whole write-ahead log copied to the file."""
        for offset in offsets:
            page = os.pread(self.descriptor, self.page_size, offset)
            if len(page) == self.page_size and page[0] in _HEADER_BYTES:
                start, end = self._gap(page, 0)
                os.pwrite(self.descriptor, bytes(end - start), offset + start)

    def sync(self) -> None:
        os.fsync(self.descriptor)

    def _gap(self, pages: bytes, at: int) -> tuple[int, int]:
        cells, end = _CELLS.unpack_from(pages, at)
        start = _HEADER_BYTES[pages[at]] + 2 * cells
        return (start, end) if start <= end <= self.page_size else (0, 0)


def _descriptor(path: Path) -> int:
    with _opening:
        for key, descriptor in list(_descriptors.items()):
            if not os.fstat(descriptor).st_nlink:
                os.close(_descriptors.pop(key))
        status = path.stat()
        key = status.st_dev, status.st_ino
        if key not in _descriptors:
            _descriptors[key] = os.open(path, os.O_RDWR)
        return _descriptors[key]
