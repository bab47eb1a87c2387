"""A Word file as lines of text."""

import io
import re
from collections.abc import Generator
from typing import Any

from .._util.extras import require
from ..errors import ConfigError
from .markup import table_row

MAX_PARAGRAPHS = 50_000
MAX_TAGS = 1_000_000

_MAX_STYLE_DEPTH = 20
_PARAGRAPH = re.compile(rb"<(?:\w{1,20}:)?p[\s/>]")


def word_lines(markup: io.BytesIO, name: str) -> Generator[str, None, None]:
    """`markup` is the file with its parts unpacked."""
    xml = markup.getvalue()
    if xml.count(b"<") - xml.count(b"</") > MAX_TAGS or len(_PARAGRAPH.findall(xml)) > MAX_PARAGRAPHS:
        raise ConfigError(f"{name} has more than {MAX_PARAGRAPHS:,} paragraphs or {MAX_TAGS:,} XML tags: split it")
    require("documents", "docx2python")
    from docx2python import docx2python
    from docx2python.iterators import is_tbl, iter_at_depth

    with docx2python(markup, duplicate_merged_cells=False) as word:
        styles = [style for it in word.docx_reader.files_of_type("styles") for style in it.root_element]
        for file in word.docx_reader.content_files():
            _drop_repeats(file.root_element)
            _number_by_style(file.root_element, styles)
        for part in (word.header_pars, word.body_pars, word.footer_pars, word.footnotes_pars, word.endnotes_pars):
            for table in part:
                if is_tbl(table):
                    yield from (table_row(" ".join(map(_paragraph, cell)) for cell in row) for row in table)
                    yield ""
                else:
                    yield from (text + "\n" for it in iter_at_depth(table, 3) if (text := _paragraph(it)).strip())


def _drop_repeats(root: Any) -> None:
    """Word keeps a second copy of each text box for old readers, and of moved text in the place that it left."""
    for element in list(root.iter("{*}Fallback", "{*}moveFrom")):
        element.getparent().remove(element)


def _number_by_style(root: Any, styles: list[Any]) -> None:
    """A contract's clauses often get their numbers from a style, and the reader looks only at the paragraph."""
    w = root.tag[: root.tag.index("}") + 1]
    by_id = {style.get(f"{w}styleId"): style for style in styles}
    for named in list(root.iter(f"{w}pStyle")):
        properties, style = named.getparent(), by_id.get(named.get(f"{w}val"))
        for _ in range(_MAX_STYLE_DEPTH):
            if style is None or properties.find(f"{w}numPr") is not None:
                break
            if (numbering := style.find(f"{w}pPr/{w}numPr")) is not None:
                properties.append(own := root.makeelement(f"{w}numPr"))
                for tag in (f"{w}ilvl", f"{w}numId"):
                    given = numbering.find(tag)
                    own.append(root.makeelement(tag, {f"{w}val": "0" if given is None else given.get(f"{w}val")}))
            base = style.find(f"{w}basedOn")
            style = None if base is None else by_id.get(base.get(f"{w}val"))


def _paragraph(paragraph: Any) -> str:
    return "".join("[picture]" if run.startswith("----media/") else run for run in paragraph.run_strings)
