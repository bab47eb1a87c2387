"""The sheets of an OpenDocument file, as LibreOffice saves it."""

import re
from functools import partial
from xml.etree.ElementTree import Element

from .archive import Archive, local_name
from .cells import ERRORS, Formula, duration_text, number_text
from .sheets import Allowance, Rows, Worksheet, fill_merged

_OFFICE, _STYLE, _TABLE, _TEXT = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("office", "style", "table", "text")
)
_VALUE_TYPE = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}value-type"
_CODE = re.compile(r"[^.,]{0,40}\d-\d+|\d+(?:\.\d\d){2,}")  # Such as 2026-0042, which no amount looks like.
_DURATION = re.compile(r"PT(\d+)H(\d+)M([\d.]+)S")


def ods_sheets(archive: Archive, allowance: Allowance) -> list[Worksheet]:
    tables: dict[Element, tuple[Rows, list[tuple[int, int, int]]]] = {}
    hidden, number = set(), 0
    for name, element, above in archive.elements("content.xml", {"table-row", "style"}):
        if name == "style":
            if any(it.get(_TABLE + "display") == "false" for it in element):
                hidden.add(element.get(_STYLE + "name"))
            continue
        if not any(it.tag == _OFFICE + "spreadsheet" for it in above):
            raise ValueError("it is another kind of OpenDocument file")
        if (table := next(it for it in above if it.tag == _TABLE + "table")) not in tables:
            tables[table], number = ([], []), 0
        rows, merged = tables[table]
        cells = _cells(element, number + 1, merged, allowance)
        times = _count(element, _TABLE + "number-rows-repeated")
        allowance.spend(len(cells) * (times - 1) + 1, sum(map(len, cells)) * (times - 1))
        rows += [(number + at, list(cells)) for at in range(1, times + 1)] if cells else []
        number += times
    return [
        Worksheet(
            table.get(_TABLE + "name", ""),
            table.get(_TABLE + "style-name", "") not in hidden,
            partial(_first, fill_merged(rows, merged, allowance)),
        )
        for table, (rows, merged) in tables.items()
    ]


def _first(rows: Rows, last: int | None) -> Rows:
    return rows[:last]


def _cells(row: Element, number: int, merged: list[tuple[int, int, int]], allowance: Allowance) -> list[str]:
    cells, column = list[str](), 0
    for cell in row:
        times = _count(cell, _TABLE + "number-columns-repeated")
        if cell.tag == _TABLE + "table-cell" and (text := _text(cell, allowance)):
            allowance.spend(column + times - len(cells), len(text) * times)
            cells += [""] * (column - len(cells)) + [text] * times
            if (spanned := _count(cell, _TABLE + "number-rows-spanned")) > 1:
                merged.append((number, number + spanned - 1, column))
        column += times
    return cells


def _count(element: Element, attribute: str) -> int:
    return max(1, int(element.get(attribute, 1)))


def _text(cell: Element, allowance: Allowance) -> str:
    shown = "\n".join(_words(it, allowance) for it in cell if it.tag == _TEXT + "p")
    if cell.get(_VALUE_TYPE) == "error":  # Spelled "Err:502", or in the language of whoever saved it.
        return shown if shown in ERRORS else "#VALUE!"
    match kind := cell.get(_OFFICE + "value-type"):
        case "float" | "percentage" | "currency" if shown not in (*ERRORS, "TRUE", "FALSE"):
            value = cell.attrib[_OFFICE + "value"]
            if value.isdigit() and _CODE.fullmatch(shown) and re.sub(r"\D", "", shown).endswith(value):
                return shown
            return number_text(int(value) if value.isdigit() else float(value), _format(kind, value, shown))
        case "date":
            return cell.attrib[_OFFICE + "date-value"].removesuffix("T00:00:00").replace("T", " ")
        case "time" if found := _DURATION.fullmatch(cell.get(_OFFICE + "time-value", "")):
            seconds = int(found[1]) * 3600 + int(found[2]) * 60 + float(found[3])
            is_date = seconds >= 86_400 * 365 and found[1] not in shown  # A moment of which only the time is shown.
            return number_text(seconds / 86_400, "h:m:s") if is_date else duration_text(seconds)
        case "boolean":
            return cell.attrib[_OFFICE + "boolean-value"].upper()
        case None if not len(cell) and (formula := cell.get(_TABLE + "formula")):
            return Formula(formula.removeprefix("of:"))
    return shown or cell.get(_OFFICE + "string-value", "")


def _format(kind: str, value: str, shown: str) -> str:
    """The format that the cell's saved text implies."""
    if kind == "percentage":
        return "0%"
    is_grouped = re.search(r"\d[.,]\d", shown) or re.fullmatch(r"\D*[1-9]\d{0,2}(['\s]\d{3})+\D*", shown)
    if value.isdigit() and not is_grouped and re.sub(r"\D", "", shown).lstrip("0") == value:
        return "".join("0" if it.isdigit() else "\\" + it for it in shown[:100])
    around = re.fullmatch(r'([^\d"]*)[\d.,\'\s]*\d([^\d"]*)', re.sub(r"[-\u2212()]", "", shown[:100]))
    whole = value.lstrip("-").partition(".")[0]
    is_scaled = len(re.sub(r"\D", "", shown)) < len(whole)  # It shows millions, say, so its unit is not the value's.
    return f'"{around[1]}"0.0"{around[2]}"' if around and not is_scaled else "General"


def _words(element: Element, allowance: Allowance) -> str:
    match local_name(element):
        case "s":
            allowance.spend(0, spaces := _count(element, _TEXT + "c"))
            return " " * spaces
        case "tab":
            return "\t"
        case "line-break":
            return "\n"
    return (element.text or "") + "".join(_words(it, allowance) + (it.tail or "") for it in element)
