"""A workbook as lines of text."""

from collections.abc import Callable, Generator

from .markup import MAX_CELLS, table_row
from .spreadsheet import Allowance, open_workbook


def workbook_lines(data: bytes, name: str, notice: Callable[[str], None]) -> Generator[str, None, None]:
    with open_workbook(data, Allowance(name, MAX_CELLS, "ask about its rows one by one, with `lobes map`")) as sheets:
        for sheet in sheets:
            if not sheet.visible:
                notice(f"{name} has a hidden sheet, {sheet.title!r}, which was left out")
                continue
            heading = [f"\n# {sheet.title}"]
            for _, cells in sheet.read(None):
                while cells and not cells[-1].strip():
                    cells.pop()
                if cells:
                    yield from (*heading, table_row(cells))
                    heading = []
