"""The commands that ask the reviewers: `lobes panel process` and `learn`."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from decimal import Decimal
from pathlib import Path
from typing import Any

import click

from ...core.cost import NO_COST, dollars
from ...errors import ConfigError, LobesError
from ...loop.recording import remembered
from ...panel import Learnt, Panel
from ...panel.estimate import Estimate
from ...panel.files import Layout, read_items, read_rulings
from ...panel.seats import OUTPUT_TOKENS
from ...tables import Table
from ...tables.template import names_in
from ..common import FILE, remark, say, say_json, say_table
from ..main import WAITING
from .shared import ask_option, bound_advice, encoding_option, load, notices, on_a_panel, progress_bar, show

_OPTIONS = (
    click.option("--id", default="id", metavar="COLUMN", help="The column that names each item. Default: id."),
    click.option("--columns", multiple=True, metavar="A,B", help="The columns that reviewers see. Default: all."),
    click.option("--attach", multiple=True, metavar="TEMPLATE", help="A file for each item, as in 'scans/{file}'."),
    click.option("--cite", is_flag=True, help="Have the reviewers cite the attachments."),
    click.option("--budget", metavar="DOLLARS", help="The most that this run may cost."),
    click.option("--dry-run", is_flag=True, help="Estimate the bill, and ask nothing."),
    click.option(
        "--concurrency", type=click.IntRange(min=1), default=8, metavar="N", help="Items at a time. Default: 8."
    ),
    encoding_option,
    click.option("--sheet", metavar="NAME", help="The sheet of an xlsx file."),
    ask_option,
)


def _on_a_table(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@click.command()
@on_a_panel
@click.argument("items", type=click.Path(path_type=Path))
@click.option("--record/--no-record", default=True, help="With --no-record, ask afresh and store nothing.")
@_on_a_table
def process(path: Path, items: Path, store: str | None, as_json: bool, record: bool, id: str, **flags: Any) -> None:
    """Decide each row of ITEMS (CSV, TSV, JSON Lines or xlsx), which needs an id column.

    With --id file, ITEMS can be a folder or a glob, and each file is an item.

    Prints a line for each item, and exits with 3 if any waits for a person. Run it again to carry on after a stop.
    """
    panel = load(path, store, ask=flags["ask"], budget=flags["budget"])
    table = _table(items, id, flags)
    layout = _layout(table, id, flags)
    # A bad row, or a clash with a stored item, is found before any money is spent.
    estimate = panel.estimate_sync(read_items(table, layout), record=record)
    notices(table)
    if flags["dry_run"]:
        return _say_estimate(estimate, as_json)
    count, done, waiting, unheard, cost = estimate.items, 0, 0, 0, NO_COST
    notes = remembered(panel.store, f"lobes panel {panel.name}", with_messages=False) if record else nullcontext()
    errors: list[LobesError] = []

    def pass_over(id: str, error: LobesError) -> None:
        errors.append(error)
        remark(f"note: {id} is left undecided: {error}")

    options = {"concurrency": flags["concurrency"], "record": record, "on_error": pass_over}
    with _saying_how_far(lambda: (done, count), record), notes:
        for decision in panel.map_sync(read_items(table, layout), **options):
            done, waiting, cost = done + 1, waiting + (decision.position is None), cost + decision.cost
            failures = [review for review in decision.votes if review.abstained not in (None, "not_asked")]
            if failures and not unheard:
                remark(f"note: {failures[0].reviewer} did not vote on {decision.id}: {failures[0].reasoning}")
            unheard += len(failures)
            show(decision, as_json)
        if errors:
            raise errors[0]
    abstentions = f" · {unheard:,} abstentions" if unheard else ""
    remark(f"{count - waiting:,} resolved · {waiting:,} for a person{abstentions} · {cost} in all", dim=True)
    if waiting:
        raise SystemExit(WAITING)
    return None


@click.command()
@on_a_panel
@click.argument("file", type=FILE, required=False)
@click.option("--truth", metavar="COLUMN", help="The column with the rulings. No reviewer sees it.")
@click.option("--fair-sample", is_flag=True, help="The rows were not picked by difficulty or by their ruling.")
@_on_a_table
def learn(
    path: Path, file: Path | None, store: str | None, as_json: bool, truth: str | None, id: str, **flags: Any
) -> None:
    """Have the reviewers vote on the past rulings in FILE, learn from them, and say what to expect.

    Without FILE, reviewers whose model or prompt has changed vote on the stored rulings. The rulings set the
    reviewers' weights, and count as proof of max_error only with --fair-sample. Run it again to carry on after a stop.
    """
    if (file is None) != (truth is None):
        raise click.UsageError("FILE and --truth go together")
    if file is None and (flags["fair_sample"] or flags["columns"] or flags["attach"] or flags["cite"]):
        raise click.UsageError("--fair-sample, --columns, --attach and --cite need FILE")
    panel, rulings = load(path, store, ask=flags["ask"], budget=flags["budget"]), None
    if file and truth is not None:
        table = _table(file, id, flags, truth)
        rulings = read_rulings(table, _layout(table, id, flags), truth, panel.positions)
        notices(table)
    if flags["dry_run"]:
        return _say_estimate(panel.estimate_learning_sync(rulings), as_json)
    reached = [0, len(rulings or ())]
    with _saying_how_far(lambda: reached), progress_bar() as bar:

        def progress(*step: int) -> None:
            reached[:] = step
            if bar:
                bar(*step)

        options = {name: flags[name] for name in ("fair_sample", "concurrency")}
        learnt = panel.learn_sync(rulings, progress=progress, **options)
    for reviewer, count in Counter(it.reviewer for it in learnt.failures).items():
        reason = next(it.reasoning for it in learnt.failures if it.reviewer == reviewer)
        remark(f"note: {reviewer} did not vote on {count:,} items. The first time: {reason}")
    if left := learnt.not_taken:
        remark(
            f"note: {len(left):,} rulings were not taken in, such as that on {left[0]!r}, since the panel has dealt "
            "with those items itself. `lobes panel resolve` rules on them."
        )
    remark(f"{learnt.new:,} rulings taken in · {learnt.known:,} known already · {learnt.cost}", dim=True)
    return say_json(learnt.to_json()) if as_json else _say_outlook(panel, learnt, file and not flags["fair_sample"])


@contextmanager
def _saying_how_far(reached: Callable[[], Sequence[int]], is_stored: bool = True) -> Iterator[None]:
    """`reached` gives the items done, and the items in all if that is known."""
    try:
        yield
    except LobesError as error:
        (done, count), goes_on = reached(), is_stored and not isinstance(error, ConfigError)
        kept = " The votes that came are kept: the same command goes on from here." if goes_on else ""
        remark(f"Stopped after {done:,}{f' of {count:,}' if count else ''} items.{kept}")
        raise


def _table(path: Path, id: str, flags: dict[str, Any], *needs: str) -> Table:
    named = [name for template in flags["attach"] for name in names_in(template)]
    try:
        table = Table(path, needs=[id, *needs, *named], encoding=flags["encoding"], sheet=flags["sheet"])
        table.column(id)
    except ConfigError as error:
        if f"no column {id!r}" in str(error):
            raise ConfigError(f"{error}. Give --id the column that names each item") from None
        raise
    return table


def _layout(table: Table, id: str, flags: dict[str, Any]) -> Layout:
    """A name with a comma in it is one column, if the file has it."""
    if flags["cite"] and not (flags["attach"] or table.is_folder):
        raise click.UsageError("--cite needs a file to cite: add --attach")
    names = (name for it in flags["columns"] for name in ([it] if table.find(it) else it.split(",")))
    return Layout(id, [table.column(name.strip()) for name in names], flags["attach"], flags["cite"])


def _say_estimate(estimate: Estimate, as_json: bool) -> None:
    if as_json:
        return say_json(asdict(estimate))
    say(f"{estimate.items:,} items: {estimate.reviews:,} reviews to ask for, if every reviewer is asked")
    if estimate.likely is None or estimate.at_most is None:
        say("a model's price is unknown")
    elif estimate.reviews:
        say(f"about {dollars(estimate.likely)} if a reply, with its thinking, is {OUTPUT_TOKENS} tokens")
        say(f"up to {dollars(estimate.at_most)} if every reply runs to its reviewer's max_tokens")
    return None


def _say_outlook(panel: Panel, learnt: Learnt, unproven: object) -> None:
    if (outlook := learnt.outlook) is None:
        return remark("This panel has no rulings yet. Give it a file of past ones, with --truth.")
    columns = ("max_error", "to a person", "wrong", "cost of 1,000 items")
    rows = [
        (
            f"{it.max_error:g}",
            f"{it.workload:.0%}",
            "-" if it.error is None else f"{it.error:.1%}",
            "unknown" if learnt.unpriced else dollars(Decimal(f"{1000 * it.cost:.2f}")),
        )
        for it in outlook.forecasts
    ]
    say("What to expect of the calibrated strategy, on more items like these:")
    say_table(columns, rows, right=columns)
    asked = getattr(panel.strategy, "max_error", None)
    if asked and asked < (outlook.lowest_bound or 1):
        say(bound_advice(asked, outlook.lowest_bound))
    if outlook.redundant:
        say(f"These reviewers add nothing to the others: {', '.join(outlook.redundant)}.")
    if unproven:
        remark("The panel will prove its bound on new rulings first. If these are a fair sample, add --fair-sample.")
    return None
