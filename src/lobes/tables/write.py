"""Writing rows to a file that appears whole or not at all."""

import csv
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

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


@contextmanager
def write_table(
    path: Path, columns: Sequence[str], *, before_rename: Callable[[Path], object] | None = None
) -> Iterator[Write]:
    """Gives a function that writes one row. The file takes its place only if the block ends without an error."""
    check_writable(path)
    kind, target = path.suffix.lower(), path.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        # Excel reads a CSV file as UTF-8 only if it starts with a byte-order mark.
        with draft.open("x", encoding="utf-8" if kind in JSON_LINES else "utf-8-sig", newline="") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            yield _json_lines(file) if kind in JSON_LINES else _delimited(file, columns, DELIMITERS[kind])
            file.flush()
            os.fsync(file.fileno())
        if before_rename:
            before_rename(draft)
        draft.replace(target)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        draft.unlink(missing_ok=True)


def _json_lines(file: TextIO) -> Write:
    return lambda row: file.write(as_json(row) + "\n")


def _delimited(file: TextIO, columns: Sequence[str], delimiter: str) -> Write:
    writer = csv.writer(file, delimiter=delimiter)
    writer.writerow(map(_inert, columns))
    return lambda row: writer.writerow([_inert(as_text(row.get(column))) for column in columns])


def _inert(text: str) -> str:
    """An apostrophe makes a spreadsheet show what it would otherwise run."""
    return "'" + text if FORMULA.match(text) and not NUMBER.fullmatch(text) else text
