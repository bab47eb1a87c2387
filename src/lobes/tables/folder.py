"""A folder or a glob as a table, with one row a file."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from .._util.jsonio import clean
from ..core.blocks import OLD_OFFICE, ZIP
from ..documents.convert import file_blocks, read_source
from ..errors import ConfigError
from .cells import Record

WILDCARD = re.compile(r"[*?\[]")
_CLUTTER = re.compile(r"\.|~\$|(Thumbs\.db|desktop\.ini|__MACOSX)$")  # What systems and Office leave in folders.


class Folder:
    """Its rows are in the order of their names. `text` is read as each row is, so that memory stays flat."""

    def __init__(
        self, source: Path, with_text: bool, encoding: str | None, exclude: Iterable[Path], notices: list[str]
    ) -> None:
        if source.is_dir():
            self._root, found = source, list(_walk(source))
        else:
            self._root, found = expand(source)
        left_out = {(path.name, path.resolve()) for path in exclude}
        names_left_out = {name for name, _ in left_out}
        self.files = sorted(
            path
            for path in set(found)
            if path.is_file() and not (path.name in names_left_out and (path.name, path.resolve()) in left_out)
        )
        if not self.files:
            raise ConfigError(f"{source} holds no files" if source.is_dir() else f"no file matches {source}")
        self.columns = ["file", "text"] if with_text else ["file"]
        self.count = len(self.files)
        self._with_text, self._encoding, self._notices = with_text, encoding, notices

    def records(self) -> Iterator[Record]:
        for at, path in enumerate(self.files, 1):
            record = Record(at, {"file": clean(path.relative_to(self._root).as_posix())}, file=path)
            if self._with_text:
                try:
                    record.cells["text"] = self._text(path)
                except ConfigError as error:
                    record.fault = str(error)
            yield record

    def where(self, line: int) -> str:
        return str(clean(str(self.files[line - 1])))

    def _text(self, path: Path) -> str:
        data, name = read_source(path)
        if is_blank(data):
            return ""
        if self._encoding and not data.startswith((ZIP, OLD_OFFICE, b"%PDF")):
            try:
                data = data.decode(self._encoding).encode()
            except (LookupError, UnicodeError):
                raise ConfigError(f"{name} is not {self._encoding} text") from None
        source = file_blocks(data, name, self._notice)[0]["source"]
        if source["type"] != "text":
            raise ConfigError(f"{name} is not text: leave {{text}} out of the prompt, and the file is attached")
        return str(source["data"])

    def _notice(self, notice: str) -> None:
        if len(self._notices) < 5 and notice not in self._notices:
            self._notices.append(notice)


def expand(pattern: Path) -> tuple[Path, list[Path]]:
    """The folder in which a glob begins, and what it matches."""
    # A folder that exists is meant as it is spelled, even with brackets in its name.
    root = next(it for it in pattern.parents if it.is_dir() or not WILDCARD.search(str(it)))
    names = glob.iglob(str(pattern.relative_to(root)), root_dir=root, recursive=True)
    return root, [root / name for name in names if not any(map(_CLUTTER.match, Path(name).parts))]


def is_blank(data: bytes) -> bool:
    """An editor may save a line break or a byte-order mark in an empty file."""
    return not data.removeprefix(b"\xef\xbb\xbf").strip() or data == b"\xff\xfe"


def _walk(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise ConfigError(f"cannot read {error.filename}: {error.strerror}")

    for folder, folders, names in os.walk(root, onerror=refuse):
        folders[:] = [name for name in folders if not _CLUTTER.match(name)]
        yield from (Path(folder, name) for name in names if not _CLUTTER.match(name))
