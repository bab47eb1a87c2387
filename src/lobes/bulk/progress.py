"""A progress bar, for a terminal or a notebook."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from ..core.cost import NO_COST
from .rows import Row

Advance: TypeAlias = Callable[[Row[Any]], None]

NOTEBOOK_SECONDS = 0.25


def has_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


@contextlib.contextmanager
def in_terminal(total: int) -> Iterator[Advance]:
    if not has_terminal():
        yield lambda row: None
        return
    from rich import progress as bars
    from rich.console import Console

    class Rate(bars.ProgressColumn):
        def render(self, task: bars.Task) -> str:
            return f"{task.speed or 0:,.1f} rows/s"

    columns = (bars.BarColumn(), bars.MofNCompleteColumn(), Rate(), bars.TimeRemainingColumn(), "{task.fields[cost]}")
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=total, cost=(cost := NO_COST))

        def advance(row: Row[Any]) -> None:
            nonlocal cost
            cost += getattr(row.result or row.error, "cost", NO_COST)
            bar.update(task, advance=1, cost=cost)

        yield advance


@contextlib.contextmanager
def in_notebook(total: int) -> Iterator[Advance]:
    """Plain HTML, which needs no widgets."""
    ipython = sys.modules.get("IPython")
    if not (ipython and hasattr(ipython.get_ipython(), "kernel")):
        yield lambda row: None
        return
    done, cost, shown = 0, NO_COST, time.monotonic()

    def bar() -> dict[str, str]:
        text = f"{done:,} of {total:,} rows · {cost}"
        return {"text/plain": text, "text/html": f'<progress value="{done}" max="{total}"></progress> {text}'}

    def advance(row: Row[Any]) -> None:
        nonlocal done, cost, shown
        done, cost = done + 1, cost + getattr(row.result or row.error, "cost", NO_COST)
        if time.monotonic() > shown + NOTEBOOK_SECONDS:
            handle.update(bar(), raw=True)
            shown = time.monotonic()

    handle = ipython.display.display(bar(), raw=True, display_id=True)
    try:
        yield advance
    finally:
        handle.update(bar(), raw=True)
