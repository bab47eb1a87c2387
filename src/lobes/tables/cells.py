"""Rows, cells and column names."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from json.encoder import encode_basestring
from pathlib import Path
from typing import Any, Protocol, Self

from .._util.jsonio import decode, encode

JSON_LINES = (".jsonl", ".ndjson")
MAX_HEADER_ROW = 100


@dataclass(slots=True)
class Record:
    """One row of a table."""

    line: int
    """Where the row starts in the file, or its position if the source has no lines."""
    cells: dict[str, Any]
    """By column. All text, except from JSON and Parquet, where values keep their types and a key can be absent."""
    skipped: str | None = None
    """Why the row is not data, as in "it is a footer"."""
    file: Path | None = None
    """The file that this row of a folder stands for."""
    fault: str | None = None
    """Why that file's text could not be read."""

    def text(self, column: str) -> str:
        return as_text(self.cells.get(column))


class Reader(Protocol):
    """The rows of one kind of source, which were checked when the reader was made."""

    columns: list[str]
    count: int

    def records(self) -> Iterator[Record]: ...

    def where(self, line: int) -> str: ...


class Number(float):
    """A JSON number that remembers its spelling, so that 1.10 is written back as 1.10."""

    spelling: str

    def __new__(cls, spelling: str) -> Self:
        number = super().__new__(cls, spelling)
        number.spelling = str(spelling)
        return number


def as_json(value: Any) -> str:
    if isinstance(value, str):
        return encode_basestring(value)
    if isinstance(value, Number):
        return value.spelling
    if isinstance(value, dict):
        return "{" + ",".join(f"{as_json(key)}:{as_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(as_json, value)) + "]"
    return encode(value).decode()


def as_text(value: Any) -> str:
    """Text as it is, nothing for null or a data frame's NaN, and JSON for the rest, with no quotes around a date."""
    if isinstance(value, str):
        return value
    if value is None or (isinstance(value, float) and value != value and not isinstance(value, Number)):
        return ""
    return str(decode(text)) if (text := as_json(value)).startswith('"') else text


def folded(name: str) -> str:
    """What two spellings of one column name share."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def column_letters(at: int) -> str:
    """How a spreadsheet names the column at this position: A, B, ..., AA."""
    return (column_letters(at // 26 - 1) if at >= 26 else "") + chr(65 + at % 26)
