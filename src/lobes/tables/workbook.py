"""The rows of an xlsx sheet, as text."""

import datetime
import re
import warnings
from collections.abc import Generator
from contextlib import ExitStack, closing
from decimal import Decimal
from pathlib import Path
from typing import Any

import openpyxl

from ..errors import ConfigError
from .cells import MAX_HEADER_ROW, folded
from .file import InputFile
from .grid import Grid
from .header import find_header

ESCAPED = re.compile(r"_x(00[01][0-9A-Fa-f])_")  # How the format spells a control character.


def workbook_rows(file: InputFile, sheet: str | None, needs: set[str], notices: list[str]) -> Grid:
    rows, where = list(sheet_rows(Path(file.name), sheet, needs)), f"{file.name}, row"
    return Grid(
        lambda: iter(rows), find_header({"": rows[:MAX_HEADER_ROW]}, needs, where, notices), needs, where, notices
    )


def sheet_rows(path: Path, name: str | None, needs: set[str]) -> Generator[tuple[int, list[str]], None, None]:
    try:
        with ExitStack() as stack:
            rows = _sheet(stack, path, name, needs, results=False).iter_rows()
            results = None  # A second reading, begun at the first formula: one reading gives formulas or their results.
            for number, row in enumerate(rows, 1):
                if results is None and any(cell.data_type == "f" for cell in row):
                    results = _sheet(stack, path, name, needs, results=True).iter_rows(min_row=number)
                shown = next(results) if results else row
                for cell, result in zip(row, shown, strict=True):
                    if cell.data_type == "f" and result.value is None and result.data_type == "n":
                        raise ConfigError(
                            f"{path}, cell {cell.coordinate}: the formula has no saved result; "
                            "open the file in a spreadsheet and save it"
                        )
                yield number, [_text(cell) for cell in shown]
    except (ConfigError, OSError):
        raise
    except Exception as error:  # A damaged file can fail anywhere in the zip and XML readers.
        raise ConfigError(f"{path} is damaged, has a password, or is not an xlsx file ({error})") from None


def _sheet(stack: ExitStack, path: Path, name: str | None, needs: set[str], *, results: bool) -> Any:
    with warnings.catch_warnings(action="ignore"):  # About styles and extensions, which are not read.
        book = openpyxl.load_workbook(stack.enter_context(path.open("rb")), read_only=True, data_only=results)
    sheets: list[Any] = stack.enter_context(closing(book)).worksheets
    for sheet in sheets:
        sheet.reset_dimensions()  # Some programs record a size that is too small, which would hide rows.
    if name is not None:
        chosen = [sheet for sheet in sheets if folded(sheet.title) == folded(name)]
    else:
        visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
        chosen = [sheet for sheet in visible if _has(sheet, needs)] or [s for s in visible if _has(s, set())][:1]
        chosen = chosen or sheets[:1]
    if len(chosen) != 1:
        titles = ", ".join(repr(sheet.title) for sheet in chosen or sheets)
        raise ConfigError(f"{path} has the sheets {titles}: choose one of them with --sheet")
    return chosen[0]


def _has(sheet: Any, needs: set[str]) -> bool:
    head = sheet.iter_rows(max_row=MAX_HEADER_ROW, values_only=True)
    rows = ({folded(str(cell)) for cell in row if cell is not None} for row in head)
    return any(row and needs <= row for row in rows)


def _text(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case str():
            return ESCAPED.sub(lambda found: chr(int(found[1], 16)), value)
        case bool():
            return "TRUE" if value else "FALSE"
        case datetime.datetime() if value.time() == datetime.time() and "h" not in cell.number_format.lower():
            return value.date().isoformat()
        case int() | float():
            digits = f"{Decimal(f'{value:.15g}') if isinstance(value, float) else Decimal(value):f}"
            padded = digits.isdigit() and set(cell.number_format) == {"0"}  # A postcode, say.
            return digits.zfill(len(cell.number_format)) if padded else digits
    return str(value)
