"""`Sheet`: a file's rows as prompts, and their answers as further columns."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from .._util.jsonio import Json
from ..documents import Document
from ..errors import ConfigError
from ..tables import Record, Source, Table, folded
from ..tables.folder import is_blank
from ..tables.template import fill, names_in, path_fault
from .answers import resolved
from .rows import Prompt, Row

logger = logging.getLogger("lobes.bulk")

MAX_SHOWN_NOTICES = 5

_OTHER_FIELDS = ("additionalProperties", "patternProperties", "anyOf", "oneOf", "allOf", "$ref", "if")


class Sheet:
    """Reads the whole input once to begin with, so that a fault in it shows before any money is spent.

    Each file of a folder is attached, unless the prompt has its {text}. `exclude` names files that are not input, and
    `explode` names a list in the answer whose items each get a row of the output.
    """

    def __init__(
        self,
        source: Source,
        prompt: str,
        attach: Sequence[str] = (),
        schema: Json | type[str] = str,
        encoding: str | None = None,
        sheet: str | None = None,
        cite: bool = False,
        *,
        explode: str | None = None,
        exclude: Iterable[Path] = (),
        needs: Iterable[str] = (),
    ) -> None:
        self._prompt, self._attach, self._cite, self._explode = prompt, attach, cite, explode
        self._shown_notices = 0
        names = [name for template in (prompt, *attach) for name in names_in(template)]
        if literal := next((name for name in names if re.match(r"""\s*["'].*["']\s*:""", name)), None):
            raise ConfigError(f"the prompt's {{{literal}}} would be a column: for a brace itself, write it twice")
        self.table = Table(source, needs=[*names, *needs], encoding=encoding, sheet=sheet, exclude=exclude)
        if not names and not self.table.is_folder:
            raise ConfigError("the prompt names no column, so every row would get the same answer: add one, as {text}")
        self.notices = list(self.table.notices)
        self.count = self.table.count
        self._inputs = {name: self.table.column(name) for name in names}
        self._attaches_file = self.table.is_folder and ("text" not in self._inputs.values() or "{file}" in attach)
        if self.table.is_folder:
            self._attach = [template for template in attach if template != "{file}"]
        self.columns = ["file"] if self.table.is_folder else list(self.table.columns)
        self._fields = {field: self._new_column(field, "answer") for field in _fields(schema) if field != explode}
        items = _item_fields(schema, explode) if explode else []
        self._item_fields = {field: self._new_column(field, explode or "") for field in items}
        self._item_column = self._new_column(explode, "answer") if explode and not items else ""
        self._is_object = bool(_fields(schema))
        self._answer_column = "" if self._is_object or explode else self._new_column("answer", "lobes")
        self._citations_column = self._new_column("citations", "lobes") if cite else ""
        self.error_column = self._new_column("error", "lobes")

    def prompts(self) -> Iterator[Prompt]:
        """Each carries its record as its key, so that no later edit of the file can misalign the output.

        A row that is not to be asked has an empty prompt, which keeps its place and is never sent.
        """
        for record in self.table.records():
            if self.skipped(record) or self._fault(record):
                yield Prompt("", key=record)
            else:
                paths = [fill(template, record, self._inputs).strip() for template in self._attach]
                paths += [str(record.file)] * self._attaches_file
                attach = [Document(path, cite=True) if self._cite else path for path in paths]
                yield Prompt(fill(self._prompt, record, self._inputs), attach=attach, key=record)
        self._show([notice for notice in self.table.notices if notice not in self.notices])

    def skipped(self, record: Record) -> str | None:
        """Why the row is not asked, if that is no failure. Asked about nothing, a model would still give an answer."""
        if record.skipped or record.fault:
            return record.skipped
        empty = [name for name, column in self._inputs.items() if not record.text(column).strip()]
        if empty and len(empty) < len(self._inputs) and not self.table.is_folder:
            empty = [name for template in self._attach for name in names_in(template) if name in empty]
        if self._attaches_file and record.file and _is_empty(record.file):
            return "the file is empty"
        return f"its {self._inputs[empty[0]]!r} is empty" if empty else None

    def failed(self, row: Row[Any]) -> bool:
        """A skipped row also comes back with an error, and has not failed."""
        return row.error is not None and not self.skipped(row.key)

    def cells(self, row: Row[Any]) -> Json:
        """The row of the output: the input's cells, the answer's, and the error or the reason for a skip."""
        answer = row.result.output if row.result else None
        cells = {"file": row.key.cells["file"]} if self.table.is_folder else dict(row.key.cells)
        cells.update({column: (answer or {}).get(field) for field, column in self._fields.items()})
        if self._answer_column:
            cells[self._answer_column] = answer
        if self._cite:
            cells[self._citations_column] = [it.to_json() for it in row.result.citations] if row.result else None
        if (self._attach or self._attaches_file) and row.result:
            self._show(row.result.notices)
        reason = row.error and (self.skipped(row.key) or self._fault(row.key))
        error = row.error and (str(row.error) or type(row.error).__name__)
        cells[self.error_column] = f"not asked: {reason}" if reason else error
        return cells

    def rows(self, row: Row[Any]) -> list[Json]:
        """As `cells`, but with `explode` one for each item. A row with no items is still kept."""
        cells = self.cells(row)
        if not self._explode:
            return [cells]
        answer = row.result.output if row.result else None
        rows = []
        for item in ((answer or {}).get(self._explode) if self._is_object else answer) or [None]:
            added = {column: (item or {}).get(field) for field, column in self._item_fields.items()}
            whole = cells | (added or {self._item_column: item})
            rows.append({column: whole[column] for column in self.columns if column in whole})
        return rows

    def _show(self, notices: Sequence[str]) -> None:
        """What was converted, for the first few files."""
        for notice in notices:
            self._shown_notices += 1
            if self._shown_notices <= MAX_SHOWN_NOTICES + 1:
                logger.info("note: %s", notice if self._shown_notices <= MAX_SHOWN_NOTICES else "there are more")

    def _fault(self, record: Record) -> str | None:
        """Why the row cannot be asked. A cell may not send just any file."""
        for template in self._attach:
            if fault := path_fault(template, fill(template, record, self._inputs).strip()):
                return fault
        return record.fault

    def _new_column(self, wanted: str, prefix: str) -> str:
        name, taken = wanted, set(map(folded, self.columns))
        while folded(name) in taken:
            name = f"{prefix}_{name}"
        if name != wanted:
            self.notices.append(f"there is a column {wanted!r} already, so the new one is {name!r}")
        self.columns.append(name)
        return name


def _is_empty(file: Path) -> bool:
    try:
        return file.stat().st_size < 1000 and is_blank(file.read_bytes())
    except OSError:  # Attaching it will say what is wrong.
        return False


def _fields(schema: Json | type[str]) -> list[str]:
    """None where the schema does not list them all. The answer then goes into one column."""
    if not isinstance(schema, dict) or schema.get("type") != "object":
        return []
    if any(schema.get(keyword, False) is not False for keyword in _OTHER_FIELDS):
        return []
    return list(dict.fromkeys([*schema.get("properties", ()), *schema.get("required", ())]))


def _item_fields(schema: Json | type[str], name: str) -> list[str]:
    """The fields of the items of the list `name`, which is "answer" if the whole answer is the list."""
    root = schema if isinstance(schema, dict) else {}
    fields = root.get("properties", {}) if _fields(root) else {"answer": root}
    lists = {field: found for field, it in fields.items() if "items" in (found := resolved(it, root))}
    if name not in lists:
        known = f"it has {', '.join(map(repr, lists))}" if lists else "it has none"
        raise ConfigError(f"the answer has no list called {name!r} to make rows of; {known}")
    return _fields(resolved(lists[name]["items"], root))
