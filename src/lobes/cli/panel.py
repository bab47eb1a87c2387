"""`lobes panel`."""

from collections.abc import Callable, Sequence
from pathlib import Path

import click

from .._util.jsonio import encode
from ..core.cost import NO_COST
from ..panel import Decision, Panel, Trust
from ..panel import backtest as replaying
from ..panel.files import read_history, read_items
from ..panel.panel import MAX_PAGE
from ..tables import Table
from .common import FILE, json_option, remark, say, say_json, say_table, store_option, user_name
from .main import WAITING
from .settings import claude_for, store_for

CHART_WIDTH, CHART_HEIGHT = 50, 10

encoding_option = click.option("--encoding", metavar="NAME", help="Of CSV and TSV files. Default: UTF-8.")


def on_a_panel(command: Callable[..., None]) -> Callable[..., None]:
    return click.argument("path", metavar="PANEL", type=FILE)(store_option(json_option(command)))


def _load(path: Path, store: str | None) -> Panel:
    return Panel.load(path, store=store_for(store), claude=claude_for())


@click.group()
def panel() -> None:
    """Have reviewers vote on items, and rule on those that they are unsure of. PANEL is a TOML file."""


@panel.command()
@on_a_panel
@click.argument("items", type=FILE)
@click.option("--concurrency", type=click.IntRange(min=1), default=8, metavar="N", help="Items at a time. Default: 8.")
@click.option("--record/--no-record", default=True, help="With --no-record, ask afresh and store nothing.")
@encoding_option
def process(
    path: Path, items: Path, store: str | None, as_json: bool, concurrency: int, record: bool, encoding: str | None
) -> None:
    """Decide each row of ITEMS (CSV, TSV, JSON Lines or xlsx), which needs an id column.

    Prints a line for each item, and exits with 3 if any waits for a person. Run it again to carry on after a stop.
    """
    loaded, table = _load(path, store), Table(items, needs=["id"], encoding=encoding)
    count = sum(1 for _ in read_items(table))  # A bad row is found before any money is spent.
    _notices(table)
    waiting, unheard, cost = 0, 0, NO_COST
    for decision in loaded.map_sync(read_items(table), concurrency=concurrency, record=record):
        waiting, cost = waiting + (decision.position is None), cost + decision.cost
        failures = [review for review in decision.votes if review.abstained]
        if failures and not unheard:
            remark(f"note: {failures[0].reviewer} did not vote on {decision.id}: {failures[0].reasoning}")
        unheard += len(failures)
        _show(decision, as_json)
    abstentions = f" · {unheard:,} abstentions" if unheard else ""
    remark(f"{count - waiting:,} resolved · {waiting:,} for a person{abstentions} · {cost} in all", dim=True)
    if waiting:
        raise SystemExit(WAITING)


@panel.command()
@on_a_panel
@click.option("--limit", type=click.IntRange(1, MAX_PAGE), default=50, metavar="N", help="Default: 50.")
@click.option("--after", type=click.IntRange(min=0), default=0, metavar="NUMBER", help="Where the last page ended.")
def queue(path: Path, store: str | None, as_json: bool, limit: int, after: int) -> None:
    """Show the items that wait for a person, oldest first, with each vote."""
    loaded = _load(path, store)
    page = loaded.queue_sync(after=after, limit=limit)
    if as_json:
        say_json([decision.to_json() for decision in page])
    elif not page:
        remark("Nothing waits for a person.")
    else:
        for decision in page:
            say(f"{decision.id}: {_line(decision.why)}\n  {encode(decision.item).decode()}")
            for it in decision.votes:
                vote = f"abstained ({it.abstained})" if it.abstained else f"{it.position} ({it.confidence:.0%})"
                say(f"  {it.reviewer}: {vote} {_line(it.reasoning)}".rstrip())
    if page and loaded.queue_sync(after=page[-1].number, limit=1):
        remark(f"More are waiting: add --after {page[-1].number}")


@panel.command()
@on_a_panel
@click.argument("id")
@click.argument("position")
@click.option("--by", metavar="NAME", help="Who rules. Default: your user name.")
@click.option("--note", default="", metavar="TEXT", help="Why.")
def resolve(path: Path, id: str, position: str, store: str | None, as_json: bool, by: str | None, note: str) -> None:
    """Rule on an item. This can overturn an automatic decision or an earlier ruling."""
    _show(_load(path, store).resolve_sync(id, position, by=by or user_name(), note=note), as_json)


@panel.command()
@on_a_panel
def trust(path: Path, store: str | None, as_json: bool) -> None:
    """Show how often each reviewer has agreed with people's rulings."""
    loaded = _load(path, store)
    records = loaded.trust_sync()
    if as_json:
        return say_json({reviewer: record.to_json() for reviewer, record in records.items()})
    rows = []
    for reviewer, record in records.items():
        parts: dict[str, Trust] = {} if list(record.categories) == [""] else record.categories
        for category, it in (("(all)", record), *parts.items()):
            rows.append((reviewer, category or "(none)", it.agreed, it.ruled, f"{it.trust:.2f}"))
    say_table(("reviewer", "category", "agreed", "ruled", "trust"), rows, right=("agreed", "ruled", "trust"))
    total = loaded.report_sync().total
    error = "" if total.error is None else f" · {total.error:.1%} wrong, going by {total.audited:,} audits"
    return remark(
        f"{total.decided:,} items · {total.automatic:,} automatic{error} · {total.waiting:,} waiting", dim=True
    )


@panel.command()
@click.argument("votes", type=FILE)
@click.argument("truth", type=FILE)
@encoding_option
@json_option
def backtest(votes: Path, truth: Path, encoding: str | None, as_json: bool) -> None:
    """Replay past votes through each strategy, and draw wrong decisions against human workload.

    VOTES has the columns item, voter and position, and may have confidence and category. TRUTH has item and position.
    Items are taken in the order of VOTES, and a strategy is told the truth only about those that it escalates.
    """
    cast = Table(votes, needs=["item", "voter", "position"], encoding=encoding)
    answers = Table(truth, needs=["item", "position"], encoding=encoding)
    history = read_history(cast, answers)
    _notices(cast, answers)
    trials = list(replaying.backtest(*history))
    if as_json:
        return say_json([trial.to_json() for trial in trials])
    columns = ("", "strategy", "to a person", "automatic", "wrong", "share wrong")
    rows = [
        (
            _mark(at),
            it.strategy,
            f"{it.workload:.1%}",
            it.automatic,
            it.wrong,
            f"{it.error:.1%}" if it.automatic else "-",
        )
        for at, it in enumerate(trials)
    ]
    say_table(columns, rows, right=columns[2:])
    return say("\n" + _chart(trials))


def _chart(trials: Sequence[replaying.Trial]) -> str:
    points = [(_mark(at), trial.workload, trial.error) for at, trial in enumerate(trials) if trial.error is not None]
    top = (int(max((error for *_, error in points), default=0) * 10) + 1) / 10
    grid = [[" "] * (CHART_WIDTH + len(points) + 1) for _ in range(CHART_HEIGHT + 1)]
    for mark, workload, error in points:
        row = grid[round(CHART_HEIGHT * (1 - error / top))]
        row[row.index(" ", round(workload * CHART_WIDTH))] = mark  # Beside one that is already there.
    lines = (f"{top * (1 - at / CHART_HEIGHT):4.0%} |{''.join(row)}".rstrip() for at, row in enumerate(grid))
    axis = f"     +{'-' * (CHART_WIDTH + 1)}\n      0%{'sent to a person':^{CHART_WIDTH - 5}}100%"
    return "\n".join(("wrong, of the automatic decisions", *lines, axis))


def _mark(index: int) -> str:
    return chr(ord("A") + index)


def _show(decision: Decision, as_json: bool) -> None:
    if as_json:
        say_json(decision.to_json())
    else:
        say("\t".join((decision.id, decision.status, decision.position or "-", _line(decision.why))))


def _line(text: str) -> str:
    return " ".join(text.split())


def _notices(*tables: Table) -> None:
    for notice in dict.fromkeys(notice for table in tables for notice in table.notices):
        remark(f"note: {notice}")
