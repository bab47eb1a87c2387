"""Finding the row of column names, below any title."""

import re
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from ..errors import ConfigError
from .cells import folded
from .layout import filled, is_number

Line: TypeAlias = tuple[int, list[str]]
"""A row's number and its cells."""


MAX_NAME_CHARACTERS = 40

_DIGIT = re.compile(r"\d").search
_ADDRESS = re.compile(r"\w@\w|://").search
_NO_VALUE = re.compile(r"\W*(?:n\W?[ad]|nan|nil|no|none|null|tb[acd]|unknown|missing|pending|free|not .*)?\W*", re.I)


class Header(NamedTuple):
    line: int
    names: list[str]
    delimiter: str


def find_header(heads: Mapping[str, list[Line]], needs: set[str], where: str, notices: list[str]) -> Header:
    """The first row that has the most needed columns, under the delimiter that splits it furthest.

    `heads` has the first rows as each delimiter splits them, and `where` lacks only a row's number.
    """
    found = [Header(line, cells, mark) for mark, rows in heads.items() for line, cells in rows if filled(cells)]
    if not found:
        return Header(0, [], ",")
    header = max(found, key=lambda it: (matches(it.names, needs), -it.line, len(it.names)))
    if not matches(header.names, needs):
        later = [it for mark, rows in heads.items() if (it := _below_title(rows, mark))]
        widest = [it for it in later if len(header.names) == 1 or it.delimiter == header.delimiter]
        header = max(widest, key=lambda it: filled(it.names), default=header)
    else:
        later = [it for mark, rows in heads.items() if (it := _below_namesake(header.line, rows, mark, needs))]
        later = [it for it in later if matches(it.names, needs) == matches(header.names, needs)]
        header = max(later, key=lambda it: filled(it.names), default=header)
    above = [cells for at, cells in heads[header.delimiter] if at < header.line]
    if titles := [cells for cells in above if filled(cells)]:
        # A title is narrower than the table, set apart from it, or a few labels. Anything else may be data.
        labels = len(titles) <= 4 and all(filled(cells) <= 2 and not is_number(cells[0]) for cells in titles)
        apart = not filled(above[-1]) or max(map(filled, titles)) < filled(header.names)
        below = [cells for at, cells in heads[header.delimiter] if at > header.line and cells != header.names]
        is_data = not apart and (not labels or any(map(is_number, header.names)))
        if is_data or _is_among_data(titles, header.names, below, needs, apart):
            raise ConfigError(
                f"{where} {header.line} has the column names, but what stands above it looks like data; "
                "delete it, or correct the names in the first row"
            )
        notices.append(f"{where} {header.line} is the header; what stands above it was skipped")
    return header


def matches(names: list[str], needs: set[str]) -> int:
    return len(needs.intersection(map(folded, names)))


def could_be_names(cells: list[str]) -> bool:
    return not any(len(cell) > MAX_NAME_CHARACTERS or is_number(cell) or _ADDRESS(cell) for cell in cells)


def is_another_header(cells: list[str], names: list[str], above: Iterable[list[str]], below: list[list[str]]) -> bool:
    """Whether a row that `could_be_names` names columns of its own. One odd value is not evidence enough."""
    words = {at: folded(cell) for at, cell in enumerate(cells) if cell.strip()}
    if len(set(words.values())) < len(words):
        return False
    known = [folded(name) for name in names]
    signs, above = sum(word in known for word in words.values()), list(above)
    width = _width(cells)
    signs += width == max(map(_width, below)) and all(width != _width(it) for it in (names, *above))
    for at, word in words.items():
        if _is_figure(word) or _NO_VALUE.fullmatch(word):
            continue
        before, after = _column(above, at), _column(below, at)
        if len(before) >= 2 and all(map(_is_figure, before)):  # A word among figures.
            ends_ids = at == 0 and bool(after) and not any(_DIGIT(it) or _NO_VALUE.fullmatch(it) for it in after)
            signs += 1 + ends_ids
        elif after and all(map(is_number, after)) and (before or at >= len(names)) and not _DIGIT("".join(before)):
            signs += 1 + (len(before) > 1 and len(after) > 1)  # The column turns from words to numbers, or is new.
    return signs >= 2


def _width(cells: list[str]) -> int:
    return max((at for at, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _column(rows: list[list[str]], at: int) -> list[str]:
    return [cell for cells in rows if at < len(cells) and (cell := cells[at].strip())]


def _is_figure(cell: str) -> bool:
    """A number, a date or a code such as INV-0042, and not a text that mentions one."""
    return is_number(cell) or (bool(_DIGIT(cell)) and not re.search(r"[^\W\d]{4} | [^\W\d]{4}", cell))


def _is_among_data(
    above: list[list[str]], names: list[str], below: list[list[str]], needs: set[str], apart: bool
) -> bool:
    """Whether a column that the file lacks, such as "email", was found as a value in one that it has.

    The row then has an id like the rows around it, or that column has the same values above it and below it.
    """
    at = next((at for at, name in enumerate(names) if folded(name) in needs), None)
    if at is None or filled(above[0]) < 2:
        return False
    around = [*above[1:][-1:], names, *below[:1]]
    if any(all(is_number("".join(cells[id : id + 1])) for cells in around) for id in range(at)):
        return True
    earlier = [names] if apart else [*above[1:], names]
    values = {cells[at] for cells in earlier if at < len(cells) and cells[at].strip()}
    return filled(above[0]) >= filled(names) and any(values.intersection(cells[at : at + 1]) for cells in below)


def _below_namesake(first: int, rows: list[Line], delimiter: str, needs: set[str]) -> Header | None:
    """A title, or the upper row of a header, can have a needed name in it. The header is then the wider row below."""
    rows, widest = [row for row in rows if row[0] >= first][:11], 0
    for at, (line, cells) in enumerate(rows[:-1]):
        if at and matches(cells, needs) and not any(map(is_number, cells)):
            is_next, is_apart = at == 1, not filled(rows[at - 1][1])
            is_wider = filled(cells) > widest and filled(rows[at + 1][1]) > 1
            follows_label = is_apart and at == 2 and filled(cells) == widest == 2 and cells != rows[0][1]
            return Header(line, cells, delimiter) if (is_wider and (is_next or is_apart)) or follows_label else None
        if at and filled(cells) > 2:
            return None
        widest = max(widest, filled(cells))
    return None


def _below_title(rows: list[Line], delimiter: str) -> Header | None:
    """With no names to go by: the first row of words that is wider than the short ones above it, and fits the next."""
    widest, apart = 0, False
    for (line, cells), (_, following) in pairwise(rows[:11]):
        if widest and filled(cells) > widest:
            fits = filled(following) > widest and not any(map(is_number, cells))
            return Header(line, cells, delimiter) if fits and (apart or filled(cells) > widest + 1) else None
        if filled(cells) > 2 or any(map(is_number, cells[:1])):
            return None
        widest = max(widest, filled(cells))
        is_padded = len(cells) > 1 or not delimiter  # Not the one heading of a list whose lines have commas.
        apart = not filled(cells) or (filled(cells) == 1 and bool(cells[0].strip()) and is_padded)
    return None
