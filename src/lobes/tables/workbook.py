"""The table in a workbook."""

from collections.abc import Iterator
from itertools import islice

from ..documents.spreadsheet import Allowance, Formula, Worksheet, open_workbook
from ..errors import ConfigError
from .cells import MAX_HEADER_ROW, column_letters, folded
from .file import InputFile
from .grid import Grid
from .header import Line, find_header, matches

MAX_CELLS = 10_000_000


def workbook_rows(file: InputFile, title: str | None, needs: set[str], notices: list[str]) -> Grid:
    advice, where = "save the sheet as CSV", f"{file.name}, row"
    with open_workbook(file.whole(advice), Allowance(file.name, MAX_CELLS, advice)) as sheets:
        rows = _choose(sheets, file.name, title, needs, notices).read(None)
    header = find_header({"": list(islice(_with_blanks(rows), MAX_HEADER_ROW))}, needs, where, notices)
    grid = Grid(lambda: _with_blanks(rows), header, needs, where, notices)
    used = {at for at, name in enumerate(header.names) if folded(name) in needs}
    unsaved = False
    for line, cells in rows:
        if Formula in map(type, cells) and not grid.skips(line):
            unsaved = True
            if places := [at for at in used if at < len(cells) and isinstance(cells[at], Formula)]:
                raise ConfigError(
                    f"{file.name}, cell {column_letters(min(places))}{line}: the formula has no saved result; "
                    "open the file in a spreadsheet and save it"
                )
    if unsaved:
        notices.append(f"{file.name} has formulas with no saved result, which are read as they are written")
    return grid


def _with_blanks(rows: list[Line]) -> Iterator[Line]:
    """One blank row stands for each gap."""
    previous = 0
    for row in rows:
        if row[0] > previous + 1:
            yield previous + 1, []
        previous = row[0]
        yield row


def _choose(sheets: list[Worksheet], name: str, title: str | None, needs: set[str], notices: list[str]) -> Worksheet:
    """The sheet that was named, or else the one visible sheet that has the needed columns."""
    if title is not None:
        chosen = [sheet for sheet in sheets if folded(sheet.title) == folded(title)]
    elif len(visible := [sheet for sheet in sheets if sheet.visible]) > 1:
        heads = [(sheet, head) for sheet in visible if (head := sheet.read(MAX_HEADER_ROW))]
        chosen = [sheet for sheet, head in heads if any(matches(cells, needs) == len(needs) for _, cells in head)]
        chosen = chosen or [sheet for sheet, _ in heads[:1]] or visible[:1]
        if len(chosen) == 1 and len(heads) > 1:
            notices.append(f"of the sheets in {name}, {chosen[0].title!r} is read")
    else:
        chosen = visible or sheets[:1]
    if len(chosen) != 1:
        titles = ", ".join(repr(sheet.title) for sheet in (chosen or sheets)[:50])
        raise ConfigError(f"{name} has the sheets {titles}: choose one of them with --sheet")
    return chosen[0]
