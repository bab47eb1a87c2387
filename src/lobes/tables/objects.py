"""Rows that name their own columns: JSON Lines, JSON arrays, Parquet and dicts."""

import base64
import datetime
import io
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from decimal import Decimal
from itertools import islice
from typing import Any

from .._util import extras
from .._util.jsonio import MAX_NESTING, clean, is_deeper
from .._util.pasted import plain_json, unfenced
from ..errors import ConfigError
from .cells import JSON_LINES, Number, Record, folded
from .file import InputFile

HEAD_BYTES = 10_000

_JSON = json.JSONDecoder(parse_float=Number, parse_constant=Number)
_NOTHING = object()
"""What a text of blanks and comments holds."""


class Objects:
    """The columns are the keys of all the rows, in the order in which they first appear."""

    def __init__(self, name: str, unit: str, rows: Callable[[], Iterator[Record]], columns: Sequence[str] = ()) -> None:
        self._name, self._unit, self._rows = name, unit, rows
        self.count, keys = 0, dict.fromkeys(columns)
        for record in rows():
            self.count += 1
            keys.update(record.cells)
        self.columns = list(keys)

    def records(self) -> Iterator[Record]:
        return self._rows()

    def where(self, line: int) -> str:
        return f"{self._name}, {self._unit} {line}"


def start_of(file: InputFile) -> str:
    """How the file begins as JSON, past any fence and comments."""
    return plain_json(unfenced(file.head(HEAD_BYTES).decode("utf-8-sig", "replace"))).lstrip()


def json_rows(file: InputFile, needs: set[str], notices: list[str]) -> Objects:
    """One object a line, an array of objects, or an object that holds the rows."""
    with closing(file.lines(None)) as lines:
        is_array = start_of(file).startswith("[")
        if not is_array and (file.suffix in JSON_LINES or _starts_with_two_objects(lines)):
            return Objects(file.name, "line", lambda: _json_lines(file))
    text = file.text("save it as JSON Lines")
    try:
        value = [] if (value := _parsed(text)) is _NOTHING else value
    except (ValueError, RecursionError) as error:
        raise file.not_text() if "\0" in text else ConfigError(f"{file.name} is not JSON: {error}") from None
    if isinstance(value, dict):
        value = _rows_in(value, needs, file.name, notices)
    rows = value if isinstance(value, list) else [value]
    for at, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            raise ConfigError(f"{file.name}, item {at}: each item must be a JSON object")
    return Objects(file.name, "item", lambda: (Record(at, row) for at, row in enumerate(rows, 1)))


def _rows_in(value: dict[str, Any], needs: set[str], name: str, notices: list[str]) -> list[Any]:
    """An array that the object holds, or a data frame as pandas saves it. Otherwise the object is the one row."""
    has_needs = bool(needs) and needs <= set(map(folded, value))
    if not has_needs:
        arrays = dict(_arrays(value))
        fit = [key for key, rows in arrays.items() if needs <= set(map(folded, rows[0]))] if len(arrays) > 1 else arrays
        if len(fit) == 1:
            notices.append(f"the rows of {name} are those in its {(key := next(iter(fit)))!r}")
            return arrays[key]
    match value:
        case {"columns": [*columns], "data": [*data]} if all(
            isinstance(it, list) and len(it) == len(columns) for it in data
        ):
            return [dict(zip(map(str, columns), row, strict=True)) for row in data]
    parts = [dict(enumerate(it)) if isinstance(it, list) else it for it in value.values()]
    if not parts or not all(isinstance(it, dict) for it in parts):
        return [value]
    if needs and not has_needs and needs <= set(map(folded, map(str, parts[0]))):
        notices.append(f"each key of {name} is read as a row")
        return [{"key": key} | row for key, row in zip(value, parts, strict=True)]
    if all(it.keys() == parts[0].keys() for it in parts) and (has_needs or all(str(it).isdigit() for it in parts[0])):
        notices.append(f"each key of {name} is read as a column")
        return [{column: it[row] for column, it in zip(value, parts, strict=True)} for row in parts[0]]
    return [value]


def _arrays(value: dict[str, Any], path: str = "") -> Iterator[tuple[str, list[Any]]]:
    for key, item in value.items():
        if isinstance(item, list) and item and isinstance(item[0], dict):
            yield path + key, item
        elif isinstance(item, dict):
            yield from _arrays(item, f"{path}{key}.")


def _starts_with_two_objects(lines: Iterator[str]) -> bool:
    plain = (plain_json(line) if len(line) < HEAD_BYTES else line for line in lines)  # One line may be the whole table.
    first = list(islice(filter(None, map(str.strip, plain)), 2))
    if len(first) < 2 or not all(line.startswith("{") for line in first):
        return False
    if first[0].endswith("},"):  # A whole row, or the start of an object that holds the rows.
        with suppress(ValueError, RecursionError):
            return isinstance(_parsed(first[0]), dict)
    return first[0].endswith("}")


def _json_lines(file: InputFile) -> Iterator[Record]:
    for line, text in enumerate(file.lines(None), 1):
        if not text or text.isspace():
            continue
        try:
            if (cells := _parsed(text)) is _NOTHING:
                continue
            if not isinstance(cells, dict):
                raise ValueError("it is another kind of value")
        except (ValueError, RecursionError) as error:
            if "\0" in text:
                raise file.not_text() from None
            why = f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            raise ConfigError(f"{file.name}, line {line}: each line must be one JSON object ({why})") from None
        yield Record(line, cells)


def _parsed(text: str) -> Any:
    try:
        value = _JSON.decode(text)
    except json.JSONDecodeError:  # Only now, so that a clean table is gone through once.
        if not (text := plain_json(text).rstrip().removesuffix(",")):
            return _NOTHING
        value = _JSON.decode(text)
    if len(text) > 2 * MAX_NESTING and is_deeper(value):
        raise ValueError(f"it is nested more than {MAX_NESTING} levels deep")
    return clean(value) if "\\ud" in text or "\\uD" in text else value


def parquet_rows(file: InputFile) -> Objects:
    extras.require("parquet", "polars")
    import polars

    source = file.plain_path.resolve() if file.plain_path else file.whole("unpack it into a file")
    columns: list[str] = []

    def records() -> Iterator[Record]:
        try:
            frame = polars.scan_parquet(io.BytesIO(source) if isinstance(source, bytes) else source, glob=False)
            # Widened directly, 0.1 would become 0.10000000149011612.
            frame = frame.with_columns(polars.col(polars.Float32).cast(polars.String).cast(polars.Float64))
            columns[:] = frame.collect_schema().names()
            rows = (row for batch in frame.collect_batches(chunk_size=10_000) for row in batch.iter_rows(named=True))
            yield from (Record(at, _plain(row)) for at, row in enumerate(rows, 1))
        except (polars.exceptions.PolarsError, polars.exceptions.PanicException, OSError) as error:
            raise ConfigError(f"{file.name} is damaged, or is not a Parquet file ({error})") from None

    reader = Objects(file.name, "row", records)
    reader.columns = columns  # Also if it has no rows.
    return reader


def dict_rows(rows: Sequence[Mapping[Any, Any]]) -> Objects:
    records = [Record(at, _plain(row)) for at, row in enumerate(rows, 1)]
    return Objects("the table", "row", lambda: iter(records))


def _plain(value: Any) -> Any:
    """As JSON would hold it. NaN is how data frames spell an empty cell."""
    match value:
        case None | str() | int():
            return value
        case float():
            return value if value == value else None
        case Mapping():
            return {str(key): _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
        case Decimal() if value.is_finite():
            return Number(f"{value:f}")
        case bytes():
            return base64.b64encode(value).decode()
        case datetime.date():
            return str(value) if value == value else None
    return _plain(value.tolist()) if hasattr(value, "tolist") else str(value)
