"""Templates in which `{name}` stands for a row's cell, and `{{` and `}}` for braces."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from .cells import Record

_FIELD = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")


def names_in(template: str) -> list[str]:
    return [name for name in _FIELD.findall(template) if name]


def fill(template: str, record: Record, columns: Mapping[str, str]) -> str:
    """The template with the row's cells in it. `columns` has the file's spelling of each name."""
    return _FIELD.sub(lambda found: record.text(columns[found[1]]) if found[1] else found[0][0], template)


def path_fault(template: str, path: str) -> str | None:
    """The complaint, if a cell has led the path out of the folder that its template starts with."""
    folder = os.path.dirname(template.partition("{")[0])
    if folder and not Path(os.path.abspath(path)).is_relative_to(os.path.abspath(folder)):
        return f"{path} is outside {folder}"
    return None
