"""`Table`: a file of rows, read lazily."""

import codecs
import csv
import json
import os
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from .._util.jsonio import MAX_NESTING, clean, is_deeper
from ..errors import ConfigError
from .cells import JSON_LINES, MAX_HEADER_ROW, Number, as_text, folded

DELIMITED = (".csv", ".tsv", ".tab", ".txt")
WORKBOOKS = (".xlsx", ".xlsm")
DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"
MAX_ROW_CHARACTERS = 32_000_000

_Row = tuple[int, list[str]]
_JSON = json.JSONDecoder(parse_float=Number, parse_constant=Number)


@dataclass(frozen=True, slots=True)
class Record:
    line: int
    """Where the row starts in the file."""
    cells: dict[str, Any]
    """By column. All text, except from JSON Lines, where values keep their types and a key can be absent."""

    def text(self, column: str) -> str:
        return as_text(self.cells.get(column))


class _Header(NamedTuple):
    line: int
    names: list[str]
    delimiter: str


class Table:
    """Can be iterated more than once. Every fault in the file is a `ConfigError` that names the line.

    `needs` names the columns that must exist. They also show which row is the header, when a title stands above it.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        needs: Iterable[str] = (),
        encoding: str | None = None,
        sheet: str | None = None,
    ) -> None:
        self.path = Path(path)
        self.columns: list[str] = []
        self.notices: list[str] = []
        """What was left out, for the user to see."""
        self._kind = self.path.suffix.lower()
        self._encoding = encoding or "UTF-8"
        self._sheet = sheet
        if not self.path.is_file():
            raise ConfigError(f"cannot read {path}: {'it is not a file' if self.path.exists() else 'no such file'}")
        if self._kind not in (*DELIMITED, *JSON_LINES, *WORKBOOKS):
            raise ConfigError(f"cannot read {path}: save it as .csv, .tsv, .jsonl or .xlsx")
        needs = list(needs)
        self._needs = {folded(name) for name in needs}
        if self._kind in JSON_LINES:
            self.columns = list({name: None for record in self for name in record.cells})
        else:
            self._header = self._find_header()
            self._names = [name.strip() or f"column {at}" for at, name in enumerate(self._header.names, 1)]
            self.columns = self._names
        if not self.columns:
            raise ConfigError(f"{path} is empty")
        for name in needs:
            self.column(name)
        if repeated := [name for name, count in Counter(self.columns).items() if count > 1]:
            raise ConfigError(f"{self.where(self._header.line)}: two columns are named {repeated[0]!r}; rename one")
        if self._kind not in JSON_LINES:
            self._drop_margins()

    def find(self, name: str) -> str | None:
        """The file's spelling of a column, whatever its letter case and spaces."""
        if name in self.columns:
            return name
        found = [column for column in self.columns if folded(column) == folded(name)]
        if len(found) > 1:
            raise ConfigError(f"in {self.path}, {name!r} could be the column {found[0]!r} or {found[1]!r}")
        return found[0] if found else None

    def column(self, name: str) -> str:
        """As `find`, for a column that must exist."""
        if (found := self.find(name)) is not None:
            return found
        if "\0" in "".join(self.columns):
            raise self._not_text()
        listed = ", ".join(repr(column[:60]) for column in self.columns[:50])
        raise ConfigError(f"{self.path} has no column {name!r}; its columns are {listed}")

    def where(self, line: int) -> str:
        return f"{self.path}, {'row' if self._kind in WORKBOOKS else 'line'} {line}"

    def __iter__(self) -> Iterator[Record]:
        return self._objects() if self._kind in JSON_LINES else self._records()

    def _objects(self) -> Iterator[Record]:
        with self._reading(), self._open(newline=None) as file:
            for line, text in enumerate(self._lines(file), 1):
                if text.isspace():
                    continue
                try:
                    cells = _JSON.decode(text)
                    if not isinstance(cells, dict):
                        raise ValueError("it is another kind of value")
                    if len(text) > 2 * MAX_NESTING and is_deeper(cells):
                        raise ValueError(f"it is nested more than {MAX_NESTING} levels deep")
                    cells = clean(cells) if "\\ud" in text or "\\uD" in text else cells
                except (ValueError, RecursionError) as error:
                    if "\0" in text:
                        raise self._not_text() from None
                    why = f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
                    raise ConfigError(f"{self.where(line)}: each line must be one JSON object ({why})") from None
                yield Record(line, cells)

    def _drop_margins(self) -> None:
        """A column with neither a name nor a value is layout."""
        named = zip(self._names, self._header.names, strict=True)
        margins = {name for name, written in named if not written.strip() and folded(name) not in self._needs}
        with closing(self._records()) as records:
            while margins and (record := next(records, None)):
                margins = {name for name in margins if not record.cells[name].strip()}
        self.columns = [name for name in self._names if name not in margins]

    def _records(self) -> Generator[Record, None, None]:
        header, width, margins = self._header, len(self._names), set(self._names) - set(self.columns)
        spaced = width > 1 and all(name.startswith(" ") for name in header.names[1:])
        for line, cells in self._rows(header.delimiter, spaced=spaced):
            if line <= header.line or not "".join(cells).strip():
                continue
            if self._kind in WORKBOOKS:
                cells += [""] * (width - len(cells))
            if len(cells) < width or _filled(cells[width:]):
                fix = "name every column"
                if self._kind in DELIMITED:
                    fix = f"give each row every cell, and put quotes around one that holds {header.delimiter!r}"
                raise ConfigError(
                    f"{self.where(line)}: the row has {len(cells)} cells, and the header has {width}; {fix}"
                )
            if header.delimiter == "\t" and _spans_rows(cells):
                raise ConfigError(
                    f"{self.where(line)}: a quote here opens a cell that takes in the rows below it; "
                    "delete the quote, or save the file as .csv"
                )
            named = zip(self._names, cells, strict=False)
            yield Record(line, {name: cell for name, cell in named if name not in margins})

    def _find_header(self) -> _Header:
        """The first row that has the most needed columns, under the delimiter that splits it furthest."""
        heads: dict[str, list[_Row]] = {}
        for delimiter in "," if self._kind in WORKBOOKS else DELIMITERS:
            with closing(self._rows(delimiter, spaced=True, strict=False)) as rows:
                heads[delimiter] = list(islice(rows, MAX_HEADER_ROW))
        found = [_Header(line, cells, mark) for mark, rows in heads.items() for line, cells in rows if _filled(cells)]
        if not found:
            return _Header(0, [], ",")

        def matches(header: _Header) -> int:
            return len(self._needs.intersection(map(folded, header.names)))

        line, names, delimiter = max(found, key=lambda header: (matches(header), -header.line, len(header.names)))
        if above := [cells for at, cells in heads[delimiter] if at < line]:
            # A title is narrower than the table or set apart from it. Anything else may be data.
            if _filled(above[-1]) and max(map(_filled, above)) >= _filled(names):
                raise ConfigError(
                    f"{self.where(line)} has the column names, but what stands above it looks like data; "
                    "delete it, or correct the names in the first row"
                )
            if any(map(_filled, above)):
                self.notices.append(f"{self.where(line)} is the header; what stands above it was skipped")
        if len(names) == 1 and not any(matches(other) for other in found if len(other.names) > 1):
            delimiter = NO_DELIMITER  # A list with one heading: its commas are text.
        with closing(self._rows(delimiter, strict=False)) as rows:
            plain = next((cells for at, cells in rows if at == line), names)
        if len(plain) == len(names):  # Keeps the sign of a file that has a space after each delimiter.
            names = [" " * raw.startswith(" ") + name for raw, name in zip(plain, names, strict=True)]
        while not names[-1].strip():
            names.pop()
        return _Header(line, names, delimiter)

    def _rows(self, delimiter: str, *, spaced: bool = False, strict: bool = True) -> Generator[_Row, None, None]:
        with self._reading():
            if self._kind in WORKBOOKS:
                from .workbook import sheet_rows

                yield from sheet_rows(self.path, self._sheet, self._needs)
                return
            csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
            with self._open(newline="") as file:
                reader = csv.reader(self._lines(file), delimiter=delimiter, skipinitialspace=spaced, strict=strict)
                line = 1
                try:
                    for cells in reader:
                        yield line, cells
                        line = reader.line_num + 1
                except csv.Error as error:
                    if strict and "field limit" in str(error):
                        raise self._too_long(line, "the cell", ": is its closing quote missing?") from None
                    if strict:
                        cause = str(error).replace(f"'{NO_DELIMITER}'", "a line break")
                        raise ConfigError(
                            f"{self.where(line)}: a cell that opens with a quote must end with one, "
                            f"and a quote inside it is doubled ({cause})"
                        ) from None

    def _lines(self, file: Any) -> Iterator[str]:
        """A file with no line ends is refused without being read whole."""
        for line, text in enumerate(iter(partial(file.readline, MAX_ROW_CHARACTERS + 1), ""), 1):
            if len(text) > MAX_ROW_CHARACTERS:
                raise self._too_long(line, "the line")
            yield text

    def _too_long(self, line: int, what: str, hint: str = "") -> ConfigError:
        return ConfigError(f"{self.where(line)}: {what} is over the limit of {MAX_ROW_CHARACTERS:,} characters{hint}")

    def _open(self, newline: str | None) -> Any:
        encoding = self._encoding
        with suppress(LookupError):
            encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        try:
            return self.path.open(encoding=encoding, newline=newline)
        except LookupError:
            raise ConfigError(f"{encoding!r} is not a text encoding: try cp1252, utf-16 or shift_jis") from None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise self._not_text() from None
        except OSError as error:
            raise ConfigError(f"cannot read {self.path}: {error.strerror or error}") from None

    def _not_text(self) -> ConfigError:
        return ConfigError(
            f"{self.path} is not {self._encoding} text: save it as UTF-8, or name its encoding with --encoding "
            "(Excel on Windows often writes cp1252 or utf-16)"
        )


def _spans_rows(cells: list[str]) -> bool:
    """Many programs write TSV without quoting, and then two stray quotes would make one row of several."""
    lines = "\t".join(cells).split("\n")
    return len(lines) > 1 and len(cells) > 1 and all(line.count("\t") == len(cells) - 1 for line in lines)


def _filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())
