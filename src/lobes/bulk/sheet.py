"""`Sheet`: a file's rows as prompts, and their answers as further columns."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .._util.jsonio import Json
from ..documents import Document
from ..errors import ConfigError
from ..tables import Record, Table, folded
from .rows import Prompt, Row

logger = logging.getLogger("lobes.bulk")

MAX_SHOWN_NOTICES = 5

_FIELD = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")
_OTHER_FIELDS = ("additionalProperties", "patternProperties", "anyOf", "oneOf", "allOf", "$ref", "if")


class Sheet:
    """Reads the whole file once to begin with, so that a fault in it shows before any money is spent."""

    def __init__(
        self,
        path: Path,
        prompt: str,
        attach: Sequence[str],
        schema: Json | type[str],
        encoding: str | None,
        sheet: str | None,
        cite: bool = False,
    ) -> None:
        self._prompt, self._attach, self._cite = prompt, attach, cite
        self._shown_notices = 0
        names = [name for template in (prompt, *attach) for name in _names(template)]
        if not names:
            raise ConfigError("the prompt names no column, so every row would get the same answer: add one, as {text}")
        if literal := next((name for name in names if re.match(r"""\s*["'].*["']\s*:""", name)), None):
            raise ConfigError(f"the prompt's {{{literal}}} would be a column: for a brace itself, write it twice")
        self.table = Table(path, needs=names, encoding=encoding, sheet=sheet)
        self.notices = list(self.table.notices)
        self.count = sum(1 for _ in self.table)
        self._inputs = {name: self.table.column(name) for name in names}
        self.columns = list(self.table.columns)
        self._fields = {field: self._new_column(field, "answer") for field in _fields(schema)}
        self._answer_column = "" if self._fields else self._new_column("answer", "lobes")
        self._citations_column = self._new_column("citations", "lobes") if cite else ""
        self.error_column = self._new_column("error", "lobes")

    def prompts(self) -> Iterator[Prompt]:
        """Each carries its record as its key, so that no later edit of the file can misalign the output."""
        for record in self.table:
            if self._fault(record):
                yield Prompt("", key=record)
            else:
                paths = [self._filled(template, record).strip() for template in self._attach]
                attach = [Document(path, cite=True) if self._cite else path for path in paths]
                yield Prompt(self._filled(self._prompt, record), attach=attach, key=record)

    def cells(self, row: Row[Any]) -> Json:
        answer = row.result.output if row.result else None
        answers = {column: (answer or {}).get(field) for field, column in self._fields.items()}
        error = row.error and (self._fault(row.key) or str(row.error) or type(row.error).__name__)
        cells = {**row.key.cells, **(answers or {self._answer_column: answer})}
        if self._cite:
            cells[self._citations_column] = [it.to_json() for it in row.result.citations] if row.result else None
        if self._attach and row.result:
            self._show(row.result.notices)
        cells[self.error_column] = error
        return cells

    def _show(self, notices: Sequence[str]) -> None:
        """What was converted, for the first few files."""
        for notice in notices:
            self._shown_notices += 1
            if self._shown_notices <= MAX_SHOWN_NOTICES + 1:
                logger.info("note: %s", notice if self._shown_notices <= MAX_SHOWN_NOTICES else "there are more")

    def _filled(self, template: str, record: Record) -> str:
        return _FIELD.sub(lambda found: record.text(self._inputs[found[1]]) if found[1] else found[0][0], template)

    def _fault(self, record: Record) -> str | None:
        """Asked about nothing, a model would still give an answer. And a cell may not send just any file."""
        empty = [name for name, column in self._inputs.items() if not record.text(column).strip()]
        if empty and len(empty) < len(self._inputs):
            empty = [name for template in self._attach for name in _names(template) if name in empty]
        if empty:
            return f"not asked: its {self._inputs[empty[0]]!r} is empty"
        for template in self._attach:
            folder, path = os.path.dirname(template.partition("{")[0]), self._filled(template, record).strip()
            if folder and not Path(os.path.abspath(path)).is_relative_to(os.path.abspath(folder)):
                return f"not asked: {path} is outside {folder}"
        return None

    def _new_column(self, wanted: str, prefix: str) -> str:
        name, taken = wanted, set(map(folded, self.columns))
        while folded(name) in taken:
            name = f"{prefix}_{name}"
        if name != wanted:
            self.notices.append(f"there is a column {wanted!r} already, so the new one is {name!r}")
        self.columns.append(name)
        return name


def _names(template: str) -> list[str]:
    return [name for name in _FIELD.findall(template) if name]


def _fields(schema: Json | type[str]) -> list[str]:
    """None where the schema does not list them all. The answer then goes into one column."""
    if not isinstance(schema, dict) or schema.get("type") != "object":
        return []
    if any(schema.get(keyword, False) is not False for keyword in _OTHER_FIELDS):
        return []
    return list(dict.fromkeys([*schema.get("properties", ()), *schema.get("required", ())]))
