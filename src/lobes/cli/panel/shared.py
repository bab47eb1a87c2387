"""What the commands of a panel have in common."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from ...panel import Decision, Panel
from ...panel.backtest import OnProgress
from ...tables import Table
from ...tables.write import Writer
from ..common import FILE, json_option, remark, say, say_json, store_option
from ..settings import claude_for, store_for

encoding_option = click.option("--encoding", metavar="NAME", help="Of CSV and TSV files: cp1252, utf-16, ...")
ask_option = click.option(
    "--ask",
    type=click.Choice(["all", "as_needed"]),
    help="With as_needed, reviewers are asked only while an item is in doubt.",
)


def on_a_panel(command: Callable[..., None]) -> Callable[..., None]:
    return click.argument("path", metavar="PANEL", type=FILE)(store_option(json_option(command)))


def load(path: Path, store: str | None, **options: Any) -> Panel:
    return Panel.load(path, store=store_for(store), claude=claude_for(), **options)


def show(decision: Decision, as_json: bool) -> None:
    if as_json:
        say_json(decision.to_json())
    else:
        say("\t".join((decision.id, decision.status, decision.position or "-", why(decision))))


def is_blind(decision: Decision) -> bool:
    """Whoever rules on an audit must not know how the panel leans, or the measured error is too low."""
    return decision.audit and not decision.rulings


def why(decision: Decision) -> str:
    return "drawn at random for an audit" if is_blind(decision) else line(decision.why)


def line(text: str) -> str:
    return " ".join(text.split())


def notices(*tables: Table | Writer) -> None:
    for notice in dict.fromkeys(notice for table in tables for notice in table.notices):
        remark(f"note: {notice}")


def bound_advice(asked: float, lowest: float | None) -> str:
    """For a `max_error` that the reviewers cannot be shown to meet."""
    advice = f"{lowest:g} could be" if lowest else "it takes more of them, or better reviewers"
    return f"max_error = {asked:g} cannot be met on these rulings; {advice}."


@contextlib.contextmanager
def progress_bar() -> Iterator[OnProgress | None]:
    """On a terminal only."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (bars.BarColumn(), bars.TaskProgressColumn(), bars.TimeRemainingColumn())
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
