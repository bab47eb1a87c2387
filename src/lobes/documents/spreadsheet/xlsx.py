"""The sheets of an xlsx file.

No library serves here: openpyxl is several times slower, and calamine gives no number formats, so it would read the
postcode 02134 as 2134.
"""

import functools
import posixpath
import re
from xml.etree.ElementTree import Element

from .archive import Archive, local_name
from .cells import Formula, number_text
from .sheets import Allowance, Rows, Worksheet, fill_merged

_ESCAPED = re.compile(r"_x((?!D[89A-F])[0-9A-F]{4})_", re.IGNORECASE)  # How a workbook spells a control character.
_RANGE = re.compile(r"([A-Z]+)(\d+):[A-Z]+(\d+)")
_BUILT_IN_FORMATS = {
    **dict.fromkeys((9, 10), "0%"),
    **dict.fromkeys((14, 15, 16, 17, *range(27, 32), 34, 35, 36, *range(50, 59)), "y-m-d"),
    **dict.fromkeys((18, 19, 20, 21, 32, 33, 45, 47), "h:m:s"),
    22: "y-m-d h:m",
    46: "[h]:m:s",
}


def xlsx_sheets(archive: Archive, allowance: Allowance) -> list[Worksheet]:
    return _Book(archive, allowance).sheets


class _Book:
    def __init__(self, archive: Archive, allowance: Allowance) -> None:
        self._archive, self._allowance = archive, allowance
        main = next(path for kind, path in self._links("").values() if kind == "officeDocument")
        links = self._links(main)
        parts = dict(links.values())
        self._strings = self._read_strings(parts.get("sharedStrings", ""))
        self._formats = self._read_formats(parts.get("styles", ""))
        self._from_1904 = self._is_uncalculated = False
        self.sheets: list[Worksheet] = []
        for name, element, _ in archive.elements(main, {"sheet", "workbookPr", "calcPr"}):
            self._from_1904 |= element.get("date1904") in ("1", "true")
            self._is_uncalculated |= element.get("fullCalcOnLoad") in ("1", "true")
            link = next((value for key, value in element.items() if key.endswith("}id")), "")
            if name == "sheet" and link in links and links[link][0] == "worksheet":
                visible = element.get("state", "visible") == "visible"
                self.sheets.append(
                    Worksheet(element.attrib["name"], visible, functools.partial(self._rows, links[link][1]))
                )

    def _links(self, part: str) -> dict[str, tuple[str, str]]:
        """The kind and the path of each part that this one refers to, by id."""
        folder, name = posixpath.split(part)
        links = {}
        for _, link, _ in self._archive.elements(posixpath.join(folder, "_rels", f"{name}.rels"), {"Relationship"}):
            path = posixpath.normpath(posixpath.join(folder, link.attrib["Target"])).lstrip("/")
            links[link.attrib["Id"]] = (link.attrib["Type"].rpartition("/")[2], path)
        return links

    def _read_strings(self, part: str) -> list[str]:
        strings = []
        for _, item, _ in self._archive.elements(part, {"si"}) if self._archive.has(part) else ():
            strings.append(_string(item))
        return strings

    def _read_formats(self, part: str) -> dict[str | None, str]:
        """The number format of each style, by the style's position."""
        codes, used = dict(_BUILT_IN_FORMATS), list[int]()
        for name, element, above in self._archive.elements(part, {"numFmt", "xf"}) if self._archive.has(part) else ():
            if name == "numFmt" and local_name(above[-1]) == "numFmts":
                codes[int(element.attrib["numFmtId"])] = element.get("formatCode", "General")[:255]
            elif local_name(above[-1]) == "cellXfs":
                used.append(int(element.get("numFmtId", 0)))
        return {str(at): codes.get(id, "General") for at, id in enumerate(used)}

    def _rows(self, part: str, last: int | None) -> Rows:
        rows: Rows = []
        merged, number = [], 0
        for name, element, _ in self._archive.elements(part, {"row", "mergeCell"}):
            if name == "mergeCell":
                if (found := _RANGE.fullmatch(element.get("ref", ""))) and found[2] != found[3]:
                    merged.append((int(found[2]), int(found[3]), _column(found[1])))
                continue
            number = max(number + 1, int(element.get("r", 0)))
            if last and number > last:
                break
            cells = self._cells(element)
            self._allowance.spend(len(cells) or 1, sum(map(len, cells)))
            if cells:
                rows.append((number, cells))
        return fill_merged(rows, merged, self._allowance)

    def _cells(self, row: Element) -> list[str]:
        namespace, cells, column = row.tag[:-3], list[str](), -1
        value_tag, formula_tag, inline_tag = namespace + "v", namespace + "f", namespace + "is"
        for cell in row:
            column = _column(place.rstrip("0123456789")) if (place := cell.get("r")) else column + 1
            if not len(cell):
                continue
            kind, value = cell.get("t", "n"), cell.findtext(value_tag)
            if kind == "s" and value:
                text = self._strings[int(value)]
            elif kind == "inlineStr" and (inline := cell.find(inline_tag)) is not None:
                text = _string(inline)
            elif self._has_no_result(kind, value) and (formula := cell.findtext(formula_tag)) is not None:
                text = Formula("=" + formula)
            else:
                text = self._text(kind, value, cell.get("s", "0")) if value else ""
            if text and column == len(cells):
                cells.append(text)
            elif text:
                cells += [""] * (column + 1 - len(cells))
                cells[column] = text
        return cells

    def _has_no_result(self, kind: str, value: str | None) -> bool:
        """XlsxWriter, and so pandas, saves 0 for every formula, and asks for all to be worked out on opening."""
        return kind == "n" and (not value or (value == "0" and self._is_uncalculated))

    def _text(self, kind: str, value: str, style: str) -> str:
        if kind == "n":
            number = int(value) if value.isdigit() else float(value)
            return number_text(number, self._formats.get(style, "General"), self._from_1904)
        if kind == "b":
            return "TRUE" if value in ("1", "true") else "FALSE"
        return value.removesuffix("Z").removesuffix("T00:00:00").replace("T", " ") if kind == "d" else _unescaped(value)


def _string(item: Element) -> str:
    """Joins the runs of rich text, and leaves out phonetic guides."""
    if len(item) == 1 and item[0].tag.endswith("}t"):
        return _unescaped(item[0].text or "")
    runs = (text for it in item if local_name(it) != "rPh" for text in it.iter() if local_name(text) == "t")
    return _unescaped("".join(text.text or "" for text in runs))


def _unescaped(text: str) -> str:
    return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), text) if "_x" in text else text


@functools.cache
def _column(letters: str) -> int:
    if not re.fullmatch("[A-Z]{1,3}", letters):
        raise ValueError(f"there is no column {letters[:20]!r}")
    return functools.reduce(lambda total, letter: total * 26 + ord(letter) - 64, letters, 0) - 1
