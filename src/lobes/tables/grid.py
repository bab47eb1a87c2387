"""`Grid`: rows of cells under a header, from a CSV file or a sheet."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import dropwhile, islice, takewhile

from ..documents.spreadsheet import ERRORS, Formula
from ..errors import ConfigError
from .cells import Record, folded
from .header import Header, Line, could_be_names, is_another_header
from .layout import FOOTER, TOTAL, are_units, could_be_total, filled, find_totals, is_sum_formula

MAX_FOOTER_ROWS = 10
MAX_NAMED_ROWS = 3
ROWS_COMPARED = 20
"""How many rows show what a table's columns hold, when another table may follow."""

_SUM = "it is the sum of rows above"
_DIGIT = re.compile(r"\d").search
_UNDERLINE = re.compile(r"[ :+]*-[- :+]*").fullmatch


class Grid:
    """Goes through the rows once to find the columns, the faults, and the rows that are not data.

    `rows` gives the rows with the blank ones, and `where` lacks only a row's number. A sheet has no delimiter.
    """

    def __init__(
        self, rows: Callable[[], Iterator[Line]], header: Header, needs: set[str], where: str, notices: list[str]
    ) -> None:
        self._rows, self._header, self._where = rows, header, where
        self._names = [name.strip() for name in header.names]
        self._width = max((at for at, name in enumerate(self._names, 1) if name), default=0)
        self._start = next((at for at, name in enumerate(self._names) if name), 0)
        self._used = [at for at, name in enumerate(self._names) if name and folded(name) in needs]
        self._margins = [at for at, name in enumerate(self._names) if not name]
        self._kept = {at for at, name in enumerate(self._names) if name or f"column {at + 1}" in needs}
        self._skipped: dict[int, str] = {}
        self._totals: set[int] = set()
        self._short: list[int] = []
        self._has_ids, self._is_ragged = True, False
        self._overflow: Line | None = None
        self.count = 0
        self._survey()
        self._places = sorted(self._kept)
        self.columns = self._name_columns(needs, notices)
        self._report(notices)

    def records(self) -> Iterator[Record]:
        columns, places, skipped = self.columns, self._places, self._skipped
        width, has_gaps = len(places), places != list(range(len(places)))
        for line, cells in self._data():
            if line in skipped and self._header.delimiter and filled(cells[width:]) and not has_gaps:
                cells = [*cells[: width - 1], self._header.delimiter.join(cells[width - 1 :])]  # A footer's commas.
            if has_gaps or len(cells) < width:
                cells = [cells[at] if at < len(cells) else "" for at in places]
            yield Record(line, dict(zip(columns, cells, strict=False)), skipped.get(line))

    def skips(self, line: int) -> bool:
        return line in self._skipped

    def where(self, line: int) -> str:
        return f"{self._where} {line}"

    def _data(self) -> Iterator[Line]:
        return (row for row in self._rows() if row[0] > self._header.line and "".join(row[1]).strip())

    def _survey(self) -> None:
        tail: deque[Line] = deque()  # Held back, since a footer need not fit the columns.
        after_blanks: list[int] = []
        above: deque[Line] = deque(maxlen=ROWS_COMPARED)
        blank, gaps = False, 0
        for row in self._rows():
            if row[0] <= self._header.line:
                continue
            if not "".join(row[1]).strip():
                blank = bool(tail)
                continue
            if blank:
                after_blanks, gaps, blank = [*after_blanks[-MAX_FOOTER_ROWS:], row[0]], gaps + 1, False
            tail.append(row)
            if len(tail) > MAX_FOOTER_ROWS:
                if tail[0][0] in after_blanks:
                    self._refuse_second_table(above, tail, after_blanks)
                above.append(row := tail.popleft())
                self._check(*row)
        # Blank lines set a footer apart only if the rows above it have none between them.
        apart = set(after_blanks) if tail and gaps == sum(line >= tail[0][0] for line in after_blanks) else set()
        last = None
        while tail:
            if self.count and self._is_footer(list(tail), apart):
                self._skipped.update((line, "it is a footer") for line, _ in tail if line not in self._totals)
                self.count += len(tail)
                break
            if tail[0][0] in after_blanks:
                self._refuse_second_table(above, tail, after_blanks)
            above.append(last := tail.popleft())
            self._check(*last)
        if last and self._width > filled(last[1]) < self._fewest_cells_above(last[0]) and could_be_total(last[1]):
            self._totals.add(last[0])
        first = list(islice(self._data(), 20))
        if first and self._width > 1 and _UNDERLINE("".join(first[0][1])):
            self._skipped[first[0][0]] = "it underlines the header"
        elif first and are_units(first[0][1], [cells for line, cells in first[1:] if line not in self._skipped]):
            self._skipped[first[0][0]] = "it gives the columns' units"
        if self._totals:
            rows = (row for row in self._data() if row[0] in self._totals or row[0] not in self._skipped)
            self._skipped.update((line, _SUM) for line in find_totals(rows, self._totals))

    def _refuse_second_table(self, above: Iterable[Line], rest: Iterable[Line], after_blanks: list[int]) -> None:
        """`rest` begins below a blank row, perhaps with a title."""
        rows = dropwhile(lambda row: filled(row[1]) < 2, rest)
        line, cells = next(rows, (0, []))
        if not could_be_names(cells):
            return
        below = [cells for _, cells in takewhile(lambda row: row[0] not in after_blanks, rows)]
        data = (cells for line, cells in above if line not in self._skipped and line not in self._totals)
        if below and is_another_header(cells, self._names, data, below) and not self._repeats_header(line, cells):
            names = ", ".join(repr(cell.strip()) for cell in cells if cell.strip())
            raise ConfigError(
                f"{self.where(line)} looks like the header of a second table ({names[:100]}); move that table to "
                f"a {'file' if self._header.delimiter else 'sheet'} of its own or, if the row is data, "
                "delete the blank row above it"
            )

    def _fewest_cells_above(self, line: int) -> int:
        return min((filled(cells) for at, cells in islice(self._data(), 100) if at < line), default=0)

    def _check(self, line: int, cells: list[str]) -> None:
        self.count += 1
        first = cells[0] or next(filter(None, cells))
        if isinstance(first, Formula) and is_sum_formula(first):
            self._skipped[line] = _SUM
        elif len(first) < 50 and TOTAL.match(first):
            if any(is_sum_formula(cell) for cell in cells if cell != first):
                self._skipped[line] = _SUM
            elif could_be_total(cells):
                self._totals.add(line)
        if not len(cells) == self._width == len(self._names):
            self._check_width(line, cells)
        if self._has_ids and not _DIGIT(self._lead(cells)):
            self._has_ids = False
        for at in self._margins:
            if at < len(cells) and cells[at].strip():
                self._kept.add(at)
        for at in self._used:
            if at < len(cells) and cells[at] in ERRORS:
                self._skipped[line] = f"its {self._names[at]!r} is {cells[at]}"
        if first.strip() in self._names and self._repeats_header(line, cells):
            self._skipped[line] = "it repeats the header"

    def _lead(self, cells: list[str]) -> str:
        """The row's first cell, past any margin to the left of the table."""
        return cells[0] or next(filter(None, cells[: self._start + 1]), "")

    def _repeats_header(self, line: int, cells: list[str]) -> bool:
        """In a header of two rows, the names that are merged over both stand in the second too."""
        same = sum(cell.strip() == name for cell, name in zip(cells, self._names, strict=False) if name)
        if line == self._header.line + 1 and not self._header.delimiter:
            return same > 1
        return self._width > 1 and same == filled(self._names)

    def _check_width(self, line: int, cells: list[str]) -> None:
        delimiter, written = self._header.delimiter, len(self._names)
        if not delimiter:
            self._kept.update(at for at in range(written, len(cells)) if cells[at].strip())
            return
        if len(cells) >= self._width:
            # Past the last name, a cell is a column of its own only if the header and all the rows have room for it.
            self._is_ragged |= len(cells) != written
            if filled(cells[self._width :]) and (not self._overflow or len(cells) > written):
                self._overflow = (line, cells)
            fits = not (self._overflow and self._is_ragged)
            line, cells = self._overflow or (line, cells)
        else:  # Among rows that start with an id, a short one that does not is the rest of a cell with a line break.
            fits = not (self._has_ids and self.count > 1 and not _DIGIT(cells[0]) and not TOTAL.match(cells[0]))
            if len(self._short) <= MAX_NAMED_ROWS:
                self._short.append(line)
        if not fits:
            raise ConfigError(
                f"{self.where(line)}: the row has {len(cells)} cells, and the header has {self._width}; "
                f"put quotes around a cell that holds {delimiter!r} or a line break"
            )

    def _is_footer(self, rows: list[Line], apart: set[int]) -> bool:
        """Whether these last rows are all remarks: worded as such, or alone in their row with nothing to ask."""
        is_apart = rows[0][0] in apart
        for _, cells in rows:
            lead = self._lead(cells).strip()
            lone = filled(cells) == 1 and bool(lead) and self._width > self._start + 1
            askable = not self._used or any(at < len(cells) and cells[at].strip() for at in self._used)
            unlike_above = self._has_ids and not _DIGIT(lead[:8])
            if worded := FOOTER.match(lead[:200]):
                # A row that fills the columns is data, unless it is a label and its value, or a sentence with commas.
                is_prose = worded[0] == lead.rstrip(":") or lead.endswith(":") or all(it[:1] == " " for it in cells[1:])
                is_loose = filled(cells) <= 3 and (is_prose or filled(cells) < filled(self._names))
                is_remark = (is_apart and is_loose) or (lone and (unlike_above or not askable))
                is_remark |= lone and len(cells) == 1 and bool(self._header.delimiter) and not self._short
            else:
                is_remark = is_apart and lone and (unlike_above or (not askable and " " in lead))
            if not is_remark:
                return False
        return is_apart or len(rows) <= 3

    def _name_columns(self, needs: set[str], notices: list[str]) -> list[str]:
        """An unnamed column is called by its position, and a repeated name gets a number."""
        written = [self._names[at] if at < len(self._names) else "" for at in self._places]
        columns: dict[str, None] = {}
        taken, numbers = set(written), dict[str, int]()
        for at, name in zip(self._places, written, strict=True):
            if name in columns and folded(name) in needs:
                raise ConfigError(f"{self.where(self._header.line)}: two columns are named {name!r}; rename one")
            column = stem = name or f"column {at + 1}"
            while column in columns or (column != name and column in taken):
                numbers[stem] = numbers.get(stem, 1) + 1
                column = f"{stem} {numbers[stem]}"
            if name and numbers.get(name) == 2 and column != name:
                notices.append(f"two columns are named {name!r}, so the second is called {column!r}")
            columns[column] = None
        return list(columns)

    def _report(self, notices: list[str]) -> None:
        if short := [line for line in self._short if line not in self._skipped]:
            more = ", as do later rows" if len(short) > 1 else ""
            notices.append(f"{self.where(short[0])} lacks its last cells{more}; they count as empty")
        lines = sorted(self._skipped)
        notices.extend(f"{self.where(line)} is skipped: {self._skipped[line]}" for line in lines[:MAX_NAMED_ROWS])
        if len(lines) > MAX_NAMED_ROWS:
            notices.append(f"{len(lines) - MAX_NAMED_ROWS:,} more rows are skipped")
        if doubtful := sorted(self._totals.difference(lines)):
            notices.append(f"{self.where(doubtful[0])} counts as data, since it is not clearly a sum of the rows above")
