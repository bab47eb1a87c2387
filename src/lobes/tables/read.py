"""`Table`: the rows of a file, a folder or a pipe."""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from ..core.blocks import OLD_OFFICE, ZIP
from ..errors import ConfigError
from .cells import JSON_LINES, Reader, Record, folded
from .delimited import delimited_rows
from .file import InputFile
from .folder import WILDCARD, Folder
from .objects import dict_rows, json_rows, parquet_rows, start_of

DELIMITED = (".csv", ".tsv", ".tab", ".txt")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")

Source: TypeAlias = str | os.PathLike[str] | Sequence[Mapping[Any, Any]]

_JSON_START = re.compile(r'(?:\[\s*)?\{\s*"')

logger = logging.getLogger("lobes.tables")


def read_table(
    source: str | os.PathLike[str], *, needs: Iterable[str] = (), encoding: str | None = None, sheet: str | None = None
) -> list[dict[str, Any]]:
    """Reads the rows of a CSV, TSV, JSON, Parquet or workbook file, or of a folder or a glob with one row a file.

    `needs` names the columns that you use, which finds the header and the sheet. Rows get these keys as you spell them.
    Totals and footers are left out. That, and an encoding other than UTF-8, is a warning on the `lobes.tables` logger.
    """
    needs = [needs] if isinstance(needs, str) else list(needs)
    table = Table(source, needs=needs, encoding=encoding, sheet=sheet)
    spellings = {table.column(name): name for name in needs}
    rows = []
    for record in table:
        if record.fault:
            raise ConfigError(record.fault)
        row = {spellings.get(column, column): record.cells.get(column) for column in table.columns}
        rows.append(row | {"path": record.file} if record.file else row)
    for notice in table.notices:
        logger.warning("%s", notice)
    return rows


class Table:
    """Rows that can be gone through more than once. Making it checks them all, and a fault is a `ConfigError`.

    `needs` names the columns that must exist. They also show which row is the header, when a title stands above it.
    """

    def __init__(
        self,
        source: Source,
        *,
        needs: Iterable[str] = (),
        encoding: str | None = None,
        sheet: str | None = None,
        exclude: Iterable[Path] = (),
    ) -> None:
        self.notices: list[str] = []
        """What was guessed or left out, for the user to see."""
        needs = list(needs)
        self._reader: Reader
        if isinstance(source, str | os.PathLike):
            self.path = Path(source)
            self._reader = self._open({folded(name) for name in needs}, encoding, sheet, exclude)
        else:
            self.path, self._reader = Path("the table"), dict_rows(source)
        self.is_folder = isinstance(self._reader, Folder)
        self.columns = self._reader.columns
        self.count = self._reader.count
        """The rows, with those that are skipped."""
        if not self.columns:
            raise ConfigError(f"{self._name} is empty")
        for name in needs:
            self.column(name)

    def __iter__(self) -> Iterator[Record]:
        return (record for record in self._reader.records() if not record.skipped)

    def records(self) -> Iterator[Record]:
        """All the rows, with those that are skipped."""
        return self._reader.records()

    def find(self, name: str) -> str | None:
        """The file's spelling of a column, whatever its letter case and spaces."""
        if name in self.columns:
            return name
        found = [column for column in self.columns if folded(column) == folded(name)]
        if len(found) > 1:
            raise ConfigError(f"in {self._name}, {name!r} could be the column {found[0]!r} or {found[1]!r}")
        return found[0] if found else None

    def column(self, name: str) -> str:
        """As `find`, for a column that must exist."""
        if (found := self.find(name)) is not None:
            return found
        listed = ", ".join(repr(column[:60]) for column in (["file", "text"] if self.is_folder else self.columns[:50]))
        raise ConfigError(f"{self._name} has no column {name!r}; its columns are {listed}")

    def where(self, line: int) -> str:
        return self._reader.where(line)

    def reads(self, path: Path) -> bool:
        """Whether the file at this path is the input, or a part of it."""
        files = self._reader.files if isinstance(self._reader, Folder) else [self.path]
        return path.exists() and any(file.exists() and path.samefile(file) for file in files)

    @property
    def _name(self) -> str:
        return "standard input" if str(self.path) == "-" else str(self.path)

    def _open(self, needs: set[str], encoding: str | None, sheet: str | None, exclude: Iterable[Path]) -> Reader:
        """The file's first bytes say what it is, and otherwise its name does."""
        path, piped = self.path, str(self.path) == "-"
        if not piped and (os.path.isdir(path) or (WILDCARD.search(str(path)) and not os.path.exists(path))):
            return Folder(path, "text" in needs, encoding, exclude, self.notices)
        if not (piped or os.path.isfile(path) or (os.path.exists(path) and path.is_fifo())):
            raise ConfigError(f"cannot read {path}: {'it is not a file' if os.path.exists(path) else 'no such file'}")
        file = InputFile(None if piped else path, encoding)
        if file.suffix not in ("", ".json", ".parquet", *DELIMITED, *JSON_LINES, *WORKBOOKS):
            raise ConfigError(f"cannot read {path}: save it as .csv, .tsv, .json, .jsonl, .parquet, .xlsx or .ods")
        head = file.head(1000)
        if file.suffix == ".xls" and not head.startswith((ZIP, OLD_OFFICE)):  # Many systems export text by this name.
            if head.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith((b"<", b"MIME-Version")):
                raise ConfigError(f"{path} is a web page or XML: open it in a spreadsheet, and save it as .xlsx")
        elif head.startswith((ZIP, OLD_OFFICE)) or file.suffix in WORKBOOKS:
            from .workbook import workbook_rows

            return workbook_rows(file, sheet, needs, self.notices)
        if head.startswith(b"PAR1\x15") or file.suffix == ".parquet":
            return parquet_rows(file)
        looks_like_json = not file.suffix and _JSON_START.match(start_of(file))
        if looks_like_json or file.suffix in (".json", *JSON_LINES):
            return json_rows(file, needs, self.notices)
        return delimited_rows(file, needs, self.notices)
