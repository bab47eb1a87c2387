"""Writing rows to a file that appears whole or not at all."""

import csv
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from typing import Any, BinaryIO, TextIO, cast

from ..errors import ConfigError
from .cells import JSON_LINES, as_json, as_text

DELIMITERS = {".csv": ",", ".tsv": "\t"}
FORMULA = re.compile(r"[\t\r]|[\s\0]*[=+\-@\uff1d\uff0b\uff0d\uff20]")
NUMBER = re.compile(r"\s*[+-][\d.,]*(?:\d[eE][+-]?\d+)?%?\s*")

Write = Callable[[Mapping[str, Any]], object]


def check_writable(path: Path) -> None:
    if path.suffix.lower() not in (*DELIMITERS, *JSON_LINES):
        raise ConfigError(f"cannot write {path}: the name must end in .csv, .tsv or .jsonl")
    if path.exists() and not path.is_file():
        raise ConfigError(f"cannot write {path}: it is not a file")
    if not os.access(folder := path.resolve().parent, os.W_OK | os.X_OK):
        raise ConfigError(f"cannot write {path}: its folder {'is read-only' if folder.is_dir() else 'does not exist'}")


class Writer:
    def __init__(self, file: TextIO, write: Write) -> None:
        self.write = write
        """Takes one row."""
        self.notices: list[str] = []
        self._file = file

    def digest(self) -> bytes:
        """The SHA-256 of the file, once the last row is written."""
        return hashlib.file_digest(cast(BufferedReader, _rewound(self._file)), "sha256").digest()


@contextmanager
def write_table(path: str | os.PathLike[str], columns: Sequence[str]) -> Iterator[Writer]:
    """A .csv, .tsv or .jsonl file, which takes its place only if the block ends without an error."""
    check_writable(path := Path(path))
    kind, target = path.suffix.lower(), path.resolve()
    # Excel reads a CSV file as UTF-8 only if it starts with a byte-order mark.
    encoding = "utf-8" if kind in JSON_LINES else "utf-8-sig"
    # The rows may take hours, and a nameless file leaves nothing behind if the process is killed meanwhile.
    with tempfile.TemporaryFile("w+", encoding=encoding, newline="", dir=target.parent) as rows:
        yield Writer(rows, _json_lines(rows) if kind in JSON_LINES else _delimited(rows, columns, DELIMITERS[kind]))
        draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}.part")
        try:
            with draft.open("xb") as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(target, draft)
                shutil.copyfileobj(_rewound(rows), file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def _rewound(file: TextIO) -> BinaryIO:
    file.flush()
    file.buffer.seek(0)
    return file.buffer


def _json_lines(file: TextIO) -> Write:
    return lambda row: file.write(as_json(row) + "\n")


def _delimited(file: TextIO, columns: Sequence[str], delimiter: str) -> Write:
    writer = csv.writer(file, delimiter=delimiter)
    writer.writerow(map(_inert, columns))
    return lambda row: writer.writerow([_inert(as_text(row.get(column))) for column in columns])


def _inert(text: str) -> str:
    """An apostrophe makes a spreadsheet show what it would otherwise run."""
    return "'" + text if FORMULA.match(text) and not NUMBER.fullmatch(text) else text
