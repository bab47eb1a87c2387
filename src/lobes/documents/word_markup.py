"""Rewrites what docx2python would lose or garble as the plain runs, paragraphs and tables that it reads well."""

import io
import zipfile
from typing import Any

from lxml import etree

from .numbering import Numbering, is_on, setting

_TEXT_PARTS = ("document", "hdr", "ftr", "footnotes", "endnotes")
_CHARACTERS = {"noBreakHyphen": "-", "cr": "\n", "ptab": "\t"}
_RAISED = str.maketrans("0123456789+-\u2212", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻")
_MAX_COLUMNS = 63


def simplified(markup: io.BytesIO) -> io.BytesIO:
    with zipfile.ZipFile(markup) as source, zipfile.ZipFile(result := io.BytesIO(), "w") as copy:
        parts = {name: source.read(name) for name in source.namelist()}
        names = [name for name in parts if name.startswith("word/") and name.count("/") == 1 and name.endswith(".xml")]
        roots = {name: etree.fromstring(parts[name]) for name in names if parts[name]}
        kinds = {etree.QName(root).localname: root for root in roots.values()}
        numbering = Numbering(kinds.get("styles"), kinds.get("numbering"))
        for name, root in sorted(roots.items()):
            if etree.QName(root).localname in _TEXT_PARTS:
                _drop_unseen(root)
                _spell_out(root, numbering)
                _unnest(root)
                parts[name] = etree.tostring(root, encoding="utf-8")
        for name, content in parts.items():
            copy.writestr(name, content)
    return result


def _drop_unseen(root: Any) -> None:
    """Word keeps a second copy of each text box for old readers, and what a tracked change has moved or deleted."""
    gone = [it for it in root.iter("{*}tr") if setting(it, "trPr/del") is not None]
    for paragraph in list(root.iter("{*}p")):
        if any(setting(paragraph, f"pPr/rPr/{change}") is not None for change in ("del", "moveFrom")):
            etree.strip_elements(paragraph, "{*}pPr")  # Without its end, it takes no number.
    for element in gone:
        element.getparent().remove(element)
    etree.strip_elements(root, "{*}Fallback", "{*}moveFrom", "{*}del", "{*}sdtPr", "{*}sdtEndPr", "{*}tabs")
    etree.strip_tags(root, "{*}sdt", "{*}sdtContent", "{*}customXml")  # A form's fields, around any cell or row.


def _spell_out(root: Any, numbering: Numbering) -> None:
    """Turns what carries meaning into text: a minus sign, a power, a price that is struck out, a clause's number."""
    for run in root.iter("{*}r"):
        for child in run:
            if isinstance(child.tag, str) and (character := _CHARACTERS.get(etree.QName(child).localname)):
                child.tag, child.text = _tag(run, "t"), character
        for text in run.iterfind("{*}t") if run.find("{*}rPr") is not None else ():
            if text.text and setting(run, "rPr/vertAlign") == "superscript":
                text.text = text.text.translate(_RAISED)
            if text.text and (is_on(run, "rPr/strike") or is_on(run, "rPr/dstrike")):
                text.text = f"~~{text.text}~~"
    for paragraph in list(root.iter("{*}p")):
        if label := numbering.label(paragraph):
            paragraph.insert(1 if setting(paragraph, "pPr") is not None else 0, _run(paragraph, label))
    etree.strip_elements(root, "{*}numPr")


def _unnest(root: Any) -> None:
    """A text box or a table inside a cell would end the table around it, so each moves behind what held it."""
    for box in reversed(list(root.iter("{*}txbxContent"))):
        for anchor in list(box.iterancestors("{*}p"))[:1]:
            for block in reversed(box):
                anchor.addnext(block)
    inner = [(it, outer[-1]) for it in root.iter("{*}tbl") if (outer := list(it.iterancestors("{*}tbl")))]
    for number, (table, outermost) in reversed(list(enumerate(inner, 1))):
        table.addprevious(_line(table, f"[inner table {number}]"))
        outermost.addnext(table)
        table.addprevious(_line(table, f"Inner table {number}:"))
    for row in list(root.iter("{*}tr")):
        if skipped := min(int(setting(row, "trPr/gridBefore") or 0), _MAX_COLUMNS):
            row.insert(0, cell := row.makeelement(_tag(row, "tc")))
            span = {_tag(row, "val"): str(skipped)}
            etree.SubElement(etree.SubElement(cell, _tag(row, "tcPr")), _tag(row, "gridSpan"), span)
            cell.append(_line(row, ""))


def _tag(like: Any, name: str) -> str:
    return str(etree.QName(etree.QName(like).namespace, name))


def _run(like: Any, text: str) -> Any:
    run = like.makeelement(_tag(like, "r"))
    etree.SubElement(run, _tag(like, "t")).text = text
    return run


def _line(like: Any, text: str) -> Any:
    paragraph = like.makeelement(_tag(like, "p"))
    paragraph.append(_run(like, text))
    return paragraph
