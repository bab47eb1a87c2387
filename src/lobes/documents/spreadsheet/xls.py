"""The sheets of a workbook in the format of Excel 97."""

import io
from functools import partial
from typing import Any

import xlrd

from .cells import number_text
from .sheets import Allowance, Rows, Worksheet, fill_merged


def xls_sheets(data: bytes, allowance: Allowance) -> list[Worksheet]:
    book = xlrd.open_workbook(
        file_contents=data, formatting_info=True, on_demand=True, ragged_rows=True, logfile=io.StringIO()
    )
    sheets = []
    for at in range(book.nsheets):
        sheet = book.sheet_by_index(at)
        allowance.spend(sum(sheet.row_len(row) or 1 for row in range(sheet.nrows)))
        sheets.append(Worksheet(sheet.name, not sheet.visibility, partial(_rows, sheet, allowance)))
    return sheets


def _rows(sheet: Any, allowance: Allowance, last: int | None) -> Rows:
    rows: Rows = []
    for at in range(min(sheet.nrows, last or sheet.nrows)):
        cells = [_text(cell, sheet.book) for cell in sheet.row(at)]
        allowance.spend(0, sum(map(len, cells)))
        if any(cells):
            rows.append((at + 1, cells))
    return fill_merged(rows, ((top + 1, bottom, left) for top, bottom, left, _ in sheet.merged_cells), allowance)


def _text(cell: Any, book: Any) -> str:
    if cell.ctype in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
        known = book.format_map.get(book.xf_list[cell.xf_index].format_key)
        code = (known and known.format_str) or ("y-m-d" if cell.ctype == xlrd.XL_CELL_DATE else "General")
        return number_text(cell.value, code, bool(book.datemode))
    if cell.ctype == xlrd.XL_CELL_BOOLEAN:
        return "TRUE" if cell.value else "FALSE"
    return str(xlrd.error_text_from_code[cell.value] if cell.ctype == xlrd.XL_CELL_ERROR else cell.value)
