"""What the readers of workbooks give, and how much they may read."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from ...errors import ConfigError

MAX_CHARACTERS = 500_000_000

Rows: TypeAlias = list[tuple[int, list[str]]]
"""The rows that have something in them, each with its number."""


@dataclass(frozen=True, slots=True)
class Worksheet:
    title: str
    visible: bool
    read: Callable[[int | None], Rows]
    """Takes the number of the last row that is wanted, or None for all."""


class Allowance:
    """Counts what is read, since a few bytes can stand for any number of cells, each with the same long text."""

    def __init__(self, name: str, cells: int, advice: str) -> None:
        self.name = name
        self._limit, self._advice = cells, advice
        self._cells = self._characters = 0

    def spend(self, cells: int, characters: int = 0) -> None:
        self._cells += cells
        self._characters += characters
        if self._cells > self._limit:
            raise self.over(f"has more than {self._limit:,} cells")
        if self._characters > MAX_CHARACTERS:
            raise self.over(f"holds more than {MAX_CHARACTERS:,} characters")

    def over(self, what: str) -> ConfigError:
        return ConfigError(f"{self.name} {what}: {self._advice}")


def fill_merged(rows: Rows, merged: Iterable[tuple[int, int, int]], allowance: Allowance) -> Rows:
    """Gives a merged cell's text to each row that it spans. Each range is its first row, last row and column."""
    numbers = [number for number, _ in rows]
    for first, last, column in merged:
        spanned = rows[bisect_left(numbers, first) : bisect_right(numbers, last)]
        allowance.spend(len(spanned) or 1)
        if spanned and spanned[0][0] == first and (text := "".join(spanned[0][1][column : column + 1])):
            for _, cells in spanned[1:]:
                allowance.spend(gap := max(0, column + 1 - len(cells)), len(text))
                cells += [""] * gap
                cells[column] = spanned[0][1][column]
    return rows
