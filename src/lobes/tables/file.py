"""`InputFile`: the bytes and lines of a file or a pipe, which can be read more than once."""

import codecs
import gzip
import io
import re
import shutil
import sys
import tempfile
import threading
import weakref
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from .._util.files import check_size, guess_encoding
from .._util.pasted import unfenced
from ..errors import ConfigError

MAX_ROW_CHARACTERS = 32_000_000
MAX_WHOLE_BYTES = 256 * 2**20  # For what cannot be read row by row.

_FENCE = re.compile(r"```\w*\s*")  # Around a table that was copied from a chat.


class InputFile:
    """A gzip file is unpacked as it is read. `path` is None for standard input."""

    def __init__(self, path: Path | None, encoding: str | None) -> None:
        self.name = "standard input" if path is None else str(path)
        self.suffix = Path(path.name.lower().removesuffix(".gz")).suffix if path else ""
        self._path, self._encoding, self._packed = path, encoding, False
        self._copy: Any = None
        self._lock = threading.Lock()
        if path is None or path.is_fifo():
            with self._reading(), ExitStack() as stack:
                self._copy = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._copy.close)
                shutil.copyfileobj(stack.enter_context(path.open("rb")) if path else sys.stdin.buffer, self._copy)
        self._packed = self.head(2) == b"\x1f\x8b"

    @property
    def plain_path(self) -> Path | None:
        """For a library that reads the file by itself. None if it is packed or came through a pipe."""
        return None if self._packed or self._copy else self._path

    def head(self, size: int) -> bytes:
        with self._open() as file:
            return bytes(file.read(size))

    def whole(self, advice: str) -> bytes:
        try:
            check_size(self.plain_path.stat().st_size if self.plain_path else 0, MAX_WHOLE_BYTES, self.name)
            with self._open() as file:
                data = io.BytesIO()
                while data.tell() <= MAX_WHOLE_BYTES and (piece := file.read(2**20)):
                    data.write(piece)
            check_size(data.tell(), MAX_WHOLE_BYTES, self.name)
        except ConfigError as error:
            raise ConfigError(f"{error}: {advice}") from None
        return data.getvalue()

    def guess_encoding(self, notices: list[str]) -> None:
        """Valid UTF-8 is read as such, whatever else it could be, and an encoding that was named is kept."""
        if self._encoding is None and not self._is_utf8():
            advice = "save it as UTF-8, or name its encoding with --encoding"
            data = self.whole(advice)
            try:
                self._encoding = guess_encoding(data, self.name)
            except ConfigError as error:
                raise ConfigError(f"{error}: {advice}") from None
            notices.append(f"{self.name} was read as {self._encoding}; if that is wrong, pass --encoding")

    def _is_utf8(self) -> bool:
        decoder = codecs.getincrementaldecoder("utf-8")()
        if b"\0" in self.head(1000).partition(b"\n")[0]:  # UTF-16 without its mark.
            return False
        with self._open() as file:
            try:
                while piece := file.read(2**16):
                    if decoder.decode(piece) == "\0" * 2**16:
                        break  # Not text at all, and it may be endless. Reading its lines will say so.
                decoder.decode(b"", final=True)
            except UnicodeError:
                return False
        return True

    def lines(self, newline: str | None) -> Generator[str, None, None]:
        """A file with no line ends is refused without being read whole."""
        with self._open() as raw, io.TextIOWrapper(raw, self._codec(), newline=newline) as file:
            lines = self._checked(iter(partial(file.readline, MAX_ROW_CHARACTERS + 1), ""))
            if _FENCE.fullmatch(first := next(lines, "")):
                first, lines = "\n", _before_last_fence(lines)
            yield first
            yield from lines

    def _checked(self, lines: Iterator[str]) -> Iterator[str]:
        for line, text in enumerate(lines, 1):
            if len(text) > MAX_ROW_CHARACTERS:
                raise too_long(f"{self.name}, line {line}", "the line")
            yield text.removeprefix("\ufeff")  # On any line, since files get joined.

    def text(self, advice: str) -> str:
        with self._reading():
            return unfenced(self.whole(advice).decode(self._codec()).removeprefix("\ufeff"))

    def not_text(self) -> ConfigError:
        return ConfigError(
            f"{self.name} is not {self._encoding or 'UTF-8'} text: save it as UTF-8, or name its encoding with "
            "--encoding (Excel on Windows often writes cp1252 or utf-16)"
        )

    def _codec(self) -> str:
        try:
            "a".encode(encoding := self._encoding or "utf-8")
        except (LookupError, ValueError):
            raise ConfigError(f"{encoding!r} is not a text encoding: try cp1252, utf-16 or shift_jis") from None
        return encoding

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with self._reading(), ExitStack() as stack:
            file: Any
            if self._copy or self._path is None:
                file = stack.enter_context(io.BufferedReader(_Cursor(self._copy, self._lock)))
            else:
                file = stack.enter_context(self._path.open("rb"))
            yield stack.enter_context(gzip.open(file)) if self._packed else file

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise self.not_text() from None
        except (OSError, EOFError, zlib.error) as error:
            raise ConfigError(f"cannot read {self.name}: {getattr(error, 'strerror', None) or error}") from None


class _Cursor(io.RawIOBase):
    """A position of its own in a file that has no name to be opened by."""

    def __init__(self, file: Any, lock: threading.Lock) -> None:
        self._file, self._lock, self._position = file, lock, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with self._lock:
            self._file.seek(self._position)
            size: int = self._file.readinto(buffer)
        self._position += size
        return size


def _before_last_fence(lines: Iterator[str]) -> Iterator[str]:
    held: list[str] = []
    for text in lines:
        if not (held and text.isspace()):
            yield from held
            held = []
        if held or text.strip() == "```":
            held.append(text)
        else:
            yield text


def too_long(where: str, what: str, hint: str = "") -> ConfigError:
    return ConfigError(f"{where}: {what} is over the limit of {MAX_ROW_CHARACTERS:,} characters{hint}")
