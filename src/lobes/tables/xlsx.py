"""Writing an xlsx file of one sheet, in which text is never a formula.

Rows go to a nameless file as they come. The libraries either hold them all or leave named files behind after a kill.
"""

import math
import re
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from typing import IO, Any

from ..documents.spreadsheet import Figure
from ..errors import ConfigError
from .cells import as_text, column_letters

MAX_ROWS, MAX_COLUMNS, MAX_CELL_UNITS = 1_048_576, 16_384, 32_767

_UNSAFE = re.compile(r"[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN, _KINDS = f"{_SCHEMAS}/spreadsheetml/2006/main", f"{_SCHEMAS}/officeDocument/2006/relationships"
_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml"
_LINKS = f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{{}}</Relationships>'
_PARTS = {
    "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
    '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
    '<Default Extension="xml" ContentType="application/xml"/>'
    f'<Override PartName="/xl/workbook.xml" ContentType="{_TYPE}.sheet.main+xml"/>'
    f'<Override PartName="/xl/styles.xml" ContentType="{_TYPE}.styles+xml"/>'
    f'<Override PartName="/xl/worksheets/sheet1.xml" ContentType="{_TYPE}.worksheet+xml"/></Types>',
    "_rels/.rels": _LINKS.format(f'<Relationship Id="rId1" Type="{_KINDS}/officeDocument" Target="xl/workbook.xml"/>'),
    "xl/_rels/workbook.xml.rels": _LINKS.format(
        f'<Relationship Id="rId1" Type="{_KINDS}/worksheet" Target="worksheets/sheet1.xml"/>'
        f'<Relationship Id="rId2" Type="{_KINDS}/styles" Target="styles.xml"/>'
    ),
    "xl/workbook.xml": f'<workbook xmlns="{_MAIN}" xmlns:r="{_KINDS}"><bookViews><workbookView/></bookViews>'
    '<sheets><sheet name="Sheet1" sheetId="1" r:id="rId1"/></sheets></workbook>',
    # The second style keeps a cell as text when someone edits it.
    "xl/styles.xml": f'<styleSheet xmlns="{_MAIN}"><fonts count="1"><font><sz val="11"/><name val="Calibri"/></font>'
    '</fonts><fills count="2"><fill><patternFill patternType="none"/></fill><fill><patternFill patternType="gray125"/>'
    '</fill></fills><borders count="1"><border/></borders><cellStyleXfs count="1"><xf/></cellStyleXfs>'
    '<cellXfs count="2"><xf xfId="0"/><xf xfId="0" numFmtId="49" applyNumberFormat="1"/></cellXfs>'
    '<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>',
}
_SHEET_START = (
    f'<worksheet xmlns="{_MAIN}"><sheetViews><sheetView workbookViewId="0">'
    '<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/></sheetView></sheetViews>'
    '<sheetFormatPr defaultColWidth="20" defaultRowHeight="15"/><sheetData>'
)


class Workbook:
    """Text that is too long for a cell goes on in further columns, at the right."""

    def __init__(self, columns: Sequence[str]) -> None:
        self.split_cells = 0
        self._columns, self._rows = columns, 1
        self._names: list[str] = []
        self._letters: list[str] = []
        self._continued: dict[tuple[int, int], int] = {}
        for column in columns:
            self._add_column(column)

    def row(self, row: Mapping[str, Any]) -> str:
        """The XML of the next row."""
        if (number := self._rows + 1) > MAX_ROWS:
            raise ConfigError(f"a workbook holds only {MAX_ROWS:,} rows: write .csv or .jsonl")
        self._rows, cells, rest = number, [], []
        for at, column in enumerate(self._columns):
            value, place = row.get(column), f"{self._letters[at]}{number}"
            if isinstance(value, bool):
                cells.append(f'<c r="{place}" t="b"><v>{value:d}</v></c>')
            elif text := as_text(value):
                if isinstance(value, int | float | Figure) and _is_exact(text):
                    cells.append(f'<c r="{place}"><v>{text}</v></c>')
                    continue
                if len(text) > MAX_CELL_UNITS // 2 and len(pieces := _split(text)) > 1:
                    self.split_cells += 1
                    text = pieces[0]
                    rest += [(self._continuation(at, part), it) for part, it in enumerate(pieces[1:], 2)]
                cells.append(_text_cell(place, text))
        cells += [_text_cell(f"{self._letters[at]}{number}", text) for at, text in sorted(rest)]
        return f'<row r="{number}">{"".join(cells)}</row>'

    def pack(self, rows: IO[bytes], size: int, target: IO[bytes]) -> None:
        """Writes the workbook around the rows' XML."""
        header = "".join(_text_cell(f"{it}1", name) for it, name in zip(self._letters, self._names, strict=True))
        with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:
            for name, xml in _PARTS.items():
                archive.writestr(zipfile.ZipInfo(name), xml)
            with archive.open("xl/worksheets/sheet1.xml", "w", force_zip64=size > 2**30) as sheet:
                sheet.write(f'{_SHEET_START}<row r="1">{header}</row>'.encode(errors="replace"))
                shutil.copyfileobj(rows, sheet)
                sheet.write(b"</sheetData></worksheet>")

    def _continuation(self, at: int, part: int) -> int:
        if (at, part) not in self._continued:
            self._continued[at, part] = len(self._names)
            self._add_column(f"{self._columns[at]} (part {part})")
        return self._continued[at, part]

    def _add_column(self, name: str) -> None:
        if len(self._names) == MAX_COLUMNS:
            raise ConfigError(f"a workbook holds only {MAX_COLUMNS:,} columns: write .csv or .jsonl")
        self._letters.append(column_letters(len(self._names)))
        self._names.append(name)


def _is_exact(number: str) -> bool:
    """Whether a spreadsheet would keep the number whole. It cuts a long id to 15 digits."""
    digits = number.lower().partition("e")[0].lstrip("-0.")
    return math.isfinite(float(number)) and len(digits) <= (15 if number.lstrip("-").isdigit() else 18)


def _split(text: str) -> list[str]:
    """A cell's limit counts an emoji twice."""
    size = MAX_CELL_UNITS if len(text.encode("utf-16-le", "replace")) == 2 * len(text) else MAX_CELL_UNITS // 2
    if len(text.encode("utf-16-le", "replace")) <= 2 * MAX_CELL_UNITS:
        return [text]
    return [text[at : at + size] for at in range(0, len(text), size)]


def _text_cell(place: str, text: str) -> str:
    style = ' s="1"' if len(text) <= 255 else ""  # Older Excels show longer text in that style as ####.
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    if "_x" in text or not text.isprintable():
        text = _UNSAFE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
    return f'<c r="{place}"{style} t="inlineStr"><is><t xml:space="preserve">{text}</t></is></c>'
