"""A workbook as lines of text."""

import contextlib
import datetime
import io
import re
from collections.abc import Callable, Generator, Iterator
from decimal import Decimal
from typing import Any

from .markup import MAX_CELLS, table_row, too_many_cells

_CONTROL = re.compile(r"_x(00[01][0-9A-Fa-f])_")  # How a workbook spells a control character.


def workbook_lines(markup: io.BytesIO, name: str, notice: Callable[[str], None]) -> Generator[str, None, None]:
    import openpyxl

    cells = 0.0  # An empty row counts a little, since its number can be as high as the file likes.
    # One reading gives formulas and the other their results.
    results, formulas = (openpyxl.load_workbook(markup, read_only=True, data_only=it) for it in (True, False))
    with contextlib.closing(results), contextlib.closing(formulas):
        sheets: list[Any] = results.worksheets
        for sheet in sheets:
            if sheet.sheet_state != "visible":
                notice(f"{name} has a hidden sheet, {sheet.title!r}, which was left out")
                continue
            twin: Any = formulas[sheet.title]
            sheet.reset_dimensions()  # Some programs record a size that is too small, which would hide rows.
            twin.reset_dimensions()
            written: Iterator[Any] | None = None
            heading = [f"\n# {sheet.title}"]
            for number, row in enumerate(sheet.iter_rows(), 1):
                if (cells := cells + (len(row) or 0.5)) > MAX_CELLS:
                    raise too_many_cells(name)
                if not row and not written:
                    continue
                texts = [cell_text(cell) for cell in row]
                if written is None and any(cell.value is None and hasattr(cell, "row") for cell in row):
                    written = twin.iter_rows(min_row=number, values_only=True)
                if written:  # A formula that no spreadsheet has worked out is shown as it is written.
                    both = zip(row, texts, next(written), strict=True)
                    texts = [text or (str(it or "") if cell.data_type == "n" else "") for cell, text, it in both]
                while texts and not texts[-1].strip():
                    texts.pop()
                if texts:
                    yield from (*heading, table_row(texts))
                    heading = []


def cell_text(cell: Any) -> str:
    """The value of a workbook's cell, with what its format adds to the meaning."""
    match value := cell.value:
        case None:
            return ""
        case str():
            return _CONTROL.sub(lambda found: chr(int(found[1], 16)), value)
        case bool():
            return "TRUE" if value else "FALSE"
        case datetime.datetime() if value.time() == datetime.time() and "h" not in cell.number_format.lower():
            return value.date().isoformat()
        case int() | float():
            return _number(Decimal(f"{value:.15g}" if isinstance(value, float) else value), cell.number_format)
    return str(value)


def _number(number: Decimal, spelling: str) -> str:
    """Never rounded. It keeps a percent sign, a currency or a unit, and the shape of a code such as INV-00042."""
    if spelling == "General":
        return f"{number:f}"
    spelling = re.sub(r"\[\$([^\]-]*)[^\]]*\]", r'"\1"', spelling.partition(";")[0])
    pieces = re.findall(r'"([^"]*)"|\\(.)|[_*].|\[[^\]]*\]|General|([0#?.,]|[Ee][+-])|([^@])', spelling)
    shape = [digit or None for _, _, digit, _ in pieces]
    words = [quoted or escaped or plain for quoted, escaped, _, plain in pieces]
    places = [at for at, digit in enumerate(shape) if digit] or [0]
    if shape and shape[places[-1]] == ",":  # It shows thousands or millions, so its unit is not the value's.
        return f"{number:f}"
    if any(plain == "%" for *_, plain in pieces):
        number = number.scaleb(2)
    digits = f"{number:f}"
    if digits.isdigit() and set(shape) <= {"0", None} and len(digits) <= shape.count("0"):
        padded = iter(digits.zfill(shape.count("0")))
        return "".join(next(padded) if digit else word for digit, word in zip(shape, words, strict=True)).strip()
    return f"{''.join(words[: places[0]])}{digits}{''.join(words[places[-1] :])}".strip()
