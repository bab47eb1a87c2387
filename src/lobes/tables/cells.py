"""Cells and column names as text."""

import unicodedata
from typing import Any, Self

from .._util.jsonio import encode

JSON_LINES = (".jsonl", ".ndjson")
MAX_HEADER_ROW = 100


class Number(float):
    """A JSON number that remembers its spelling, so that 1.10 is written back as 1.10."""

    spelling: str

    def __new__(cls, spelling: str) -> Self:
        number = super().__new__(cls, spelling)
        number.spelling = str(spelling)
        return number


def as_json(value: Any) -> str:
    if isinstance(value, Number):
        return value.spelling
    if isinstance(value, dict):
        return "{" + ",".join(f"{as_json(key)}:{as_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(as_json, value)) + "]"
    return encode(value).decode()


def as_text(value: Any) -> str:
    """Text as it is, nothing for null, and JSON for the rest."""
    return value if isinstance(value, str) else "" if value is None else as_json(value)


def folded(name: str) -> str:
    """What two spellings of one column name share."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
