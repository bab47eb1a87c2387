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

_PARAGRAPH = re.compile(rb"<(?:\w{1,20}:)?p[\s/>]")


def word_lines(markup: io.BytesIO, name: str) -> Generator[str, None, None]:
    """`markup` is the file with its parts unpacked."""
    xml = markup.getvalue()
    if xml.count(b"<") - xml.count(b"</") > MAX_TAGS or len(_PARAGRAPH.findall(xml)) > MAX_PARAGRAPHS:
        raise ConfigError(f"{name} has more than {MAX_PARAGRAPHS:,} paragraphs or {MAX_TAGS:,} XML tags: split it")
    require("documents", "docx2python", "lxml")
    from docx2python import docx2python
    from docx2python.iterators import is_tbl, iter_at_depth

    from .word_markup import simplified

    with docx2python(simplified(markup), duplicate_merged_cells=False) as word:
        for part in (word.header_pars, word.body_pars, word.footer_pars, word.footnotes_pars, word.endnotes_pars):
            for table in part:
                if is_tbl(table):
                    yield from (table_row(" ".join(map(_paragraph, cell)) for cell in row) for row in table)
                    yield ""
                else:
                    yield from (text + "\n" for it in iter_at_depth(table, 3) if (text := _paragraph(it)).strip())


def _paragraph(paragraph: Any) -> str:
    return "".join("[picture]" if run.startswith("----media/") else run for run in paragraph.run_strings)
