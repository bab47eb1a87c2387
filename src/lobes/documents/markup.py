"""What the readers of Word files and workbooks share."""

from collections.abc import Iterable

from ..errors import ConfigError

MAX_CELLS = 1_000_000


def table_row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"


def too_many_cells(name: str) -> ConfigError:
    return ConfigError(f"{name} has more than {MAX_CELLS:,} cells: ask about its rows one by one, with `lobes map`")
