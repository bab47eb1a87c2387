"""Word files and workbooks as text, with their tables."""

import contextlib
import io
import re
import zipfile
from collections.abc import Callable, Generator

from ..core.blocks import OLD_OFFICE
from ..errors import ConfigError
from .markup import MAX_CELLS, too_many_cells
from .word import word_lines
from .workbook import workbook_lines

MAX_XML_BYTES = 32 * 2**20  # Unpacked. That much markup holds about as much text as the largest context.
MAX_CHARS = 16_000_000

_MEDIA = re.compile(r"/(media|embeddings|fonts)/(?!.*\.(xml|rels)$)")
_SPAN = re.compile(rb"gridSpan\s[^>]*?val\s*=\s*[\"']\s*\+?(\d{1,18})")


def office_text(data: bytes, name: str, notice: Callable[[str], None]) -> str:
    """The text of a docx, xlsx, xls or ods file."""
    try:
        lines, pictures = _lines(data, name, notice)
        text = io.StringIO()
        with contextlib.closing(lines):
            for line in lines:
                text.write(line + "\n")
                if text.tell() > MAX_CHARS:
                    raise ConfigError(f"{name} holds more than {MAX_CHARS:,} characters")
    except ConfigError:
        raise
    except Exception as error:  # A damaged file can fail anywhere in the zip and XML readers.
        raise ConfigError(f"{name} is damaged, or is not a Word file or a workbook ({error})") from None
    if pictures and not text.getvalue().strip():
        raise ConfigError(f"{name} holds only pictures: save it as PDF")
    notice(f"{name} was converted to text" + (", without its pictures" if pictures else ""))
    return text.getvalue().strip()


def _lines(data: bytes, name: str, notice: Callable[[str], None]) -> tuple[Generator[str, None, None], bool]:
    """The file's lines, and whether it has pictures."""
    if data.startswith(OLD_OFFICE):
        streams = [it for it in ("Workbook", "WordDocument", "PowerPoint Document") if it.encode("utf-16-le") in data]
        if streams != ["Workbook"]:
            raise ConfigError(f"{name} has a password, or is in an old Office format: save it as docx, xlsx or PDF")
        return workbook_lines(data, name, notice), False
    archive = zipfile.ZipFile(io.BytesIO(data))
    folders = {part.partition("/")[0] for part in archive.namelist()}
    if not folders & {"word", "xl"} and b"opendocument.spreadsheet" not in data[:100]:
        raise ConfigError(f"{name} is not a Word file or an xlsx workbook: unpack it, or save it as PDF")
    markup, pictures = _markup(archive, name)
    return word_lines(markup, name) if "word" in folders else workbook_lines(markup.getvalue(), name, notice), pictures


def _markup(archive: zipfile.ZipFile, name: str) -> tuple[io.BytesIO, bool]:
    """The archive with its media emptied, so that all that a reader can unpack is counted. Also whether it had any."""
    left, pictures = MAX_XML_BYTES, False
    with zipfile.ZipFile(markup := io.BytesIO(), "w") as copy:
        for part in dict.fromkeys(archive.namelist()):
            content = b""
            if _MEDIA.search(part):
                pictures |= "/media/" in part
            elif archive.getinfo(part).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ConfigError(f"{name} is packed in a way that Office does not use")
            else:
                with archive.open(part) as file:
                    content = file.read(left + 1)
            if (left := left - len(content)) < 0:
                raise ConfigError(f"{name} unpacks to more than the limit of {MAX_XML_BYTES // 2**20} MiB")
            if part.endswith((".xml", ".rels")) and b"<!ENTITY" in content.replace(b"\0", b""):
                raise ConfigError(f"{name} defines XML entities, which Office never does")
            if sum(map(int, _SPAN.findall(content))) > MAX_CELLS:
                raise too_many_cells(name)
            copy.writestr(part, content)
    return markup, pictures
