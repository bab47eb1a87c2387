"""Writing rows to a file that appears whole or not at all."""

import csv
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ..errors import ConfigError
from .cells import JSON_LINES, as_json, as_text

DELIMITERS = {".csv": ",", ".tsv": "\t"}

_FORMULA = re.compile(r"[\t\r]|[\s\0]*[=+\-@\uff1d\uff0b\uff0d\uff20]")
# Without a name in it, a formula can call nothing and refer to nothing. These are amounts and telephone numbers.
_HARMLESS = re.compile(r" *[+-][-\d \xa0\u202f.,'/()%$€£¥]*(?:(?<=\d)[eE][+-]?\d+|(?<=[\d ,])ext\.? \d+| x\d+)?")
_SURROGATE = re.compile("[\ud800-\udfff]")


def check_writable(path: Path) -> None:
    if path.suffix.lower() not in (*DELIMITERS, *JSON_LINES, ".xlsx"):
        raise ConfigError(f"cannot write {path}: the name must end in .csv, .tsv, .jsonl or .xlsx")
    if path.exists() and not path.is_file():
        raise ConfigError(f"cannot write {path}: it is not a file")
    if not os.access(folder := path.resolve().parent, os.W_OK | os.X_OK):
        raise ConfigError(f"cannot write {path}: its folder {'is read-only' if folder.is_dir() else 'does not exist'}")


@contextmanager
def write_table(path: str | os.PathLike[str], columns: Sequence[str]) -> Iterator["Writer"]:
    """Writes a .csv, .tsv, .jsonl or .xlsx file, which takes its place only if the block ends without an error."""
    check_writable(path := Path(path))
    target = path.resolve()
    with ExitStack() as stack:
        yield (writer := Writer(path.suffix.lower(), list(columns), target.parent, stack))
        draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}.part")
        try:
            with draft.open("xb") as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(target, draft)
                shutil.copyfileobj(writer._finished(), file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


class Writer:
    """Takes the rows of `write_table`, and counts the cells that could not be written as they are."""

    def __init__(self, kind: str, columns: list[str], folder: Path, stack: ExitStack) -> None:
        self._columns, self._guarded, self._mended = columns, 0, 0
        # The rows may take hours, and a nameless file leaves nothing behind if the process is killed meanwhile.
        self._new_file: Callable[[], Any] = lambda: stack.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
        self._file: Any = self._new_file()
        self._book = self._csv = None
        self._is_packed = False
        if kind in DELIMITERS:
            self._put("\ufeff")  # Excel reads a CSV file as UTF-8 only if it starts with this mark.
            self._csv = csv.writer(SimpleNamespace(write=self._put), delimiter=DELIMITERS[kind])
            self._csv.writerow(map(self._inert, columns))
        elif kind == ".xlsx":
            from .xlsx import Workbook

            self._book = Workbook(columns)

    def write(self, row: Mapping[str, Any]) -> None:
        """Adds one row."""
        if self._csv:
            self._csv.writerow([self._inert(as_text(row.get(column))) for column in self._columns])
        else:
            self._put(self._book.row(row) if self._book else as_json(row) + "\n")

    @property
    def notices(self) -> list[str]:
        """What had to be changed so far, for the user to see."""
        changes = {
            "cell{s} that a spreadsheet could run got a leading '; .xlsx and .jsonl need none": self._guarded,
            "cell{s} too long for a workbook went on in further columns": self._book.split_cells if self._book else 0,
            "broken character{s} became \ufffd": self._mended,
        }
        return [f"{count:,} {what.format(s='s' * (count > 1))}" for what, count in changes.items() if count]

    def digest(self) -> bytes:
        """The SHA-256 of the file, once the last row is written."""
        return hashlib.file_digest(self._finished(), "sha256").digest()

    def _finished(self) -> Any:
        if self._book and not self._is_packed:
            rows, size, self._file, self._is_packed = self._file, self._file.tell(), self._new_file(), True
            rows.seek(0)
            self._book.pack(rows, size, self._file)
        self._file.seek(0)
        return self._file

    def _put(self, text: str) -> None:
        try:
            self._file.write(text.encode())
        except UnicodeEncodeError:  # Half of a surrogate pair, which no UTF-8 file can hold.
            text, count = _SURROGATE.subn("\ufffd", text)
            self._mended += count
            self._file.write(text.encode())

    def _inert(self, text: str) -> str:
        """An apostrophe makes a spreadsheet show what it would otherwise run."""
        if not _FORMULA.match(text) or _HARMLESS.fullmatch(text):
            return text
        self._guarded += 1
        return "'" + text
