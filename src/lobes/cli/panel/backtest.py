"""`lobes panel backtest`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from ...errors import ConfigError
from ...panel import Ballot, Calibrated, Strategy
from ...panel import backtest as replaying
from ...panel.backtest import Trial
from ...panel.files import read_history
from ...panel.outlook import outlook
from ...tables import Table
from ..common import FILE, json_option, remark, say, say_json, say_table, store_option
from .shared import ask_option, bound_advice, encoding_option, load, notices, progress_bar

CHART_WIDTH, CHART_HEIGHT = 50, 10
HARDLY_ANY = 0.05
"""A bound under which a smaller share of the items is decided alone is not met in any useful sense."""


@click.command()
@click.argument("votes", metavar="PANEL|VOTES", type=FILE)
@click.argument("truth", type=FILE, required=False)
@click.option("--max-error", type=float, metavar="SHARE", help="The bound that you want. Default: the panel's, or 0.1.")
@ask_option
@click.option(
    "--price",
    "prices",
    type=(str, click.FloatRange(0, min_open=True)),
    multiple=True,
    metavar="VOTER AMOUNT",
    help="Of one vote. Default: what a PANEL's votes have cost, or else 1.",
)
@encoding_option
@click.option("--sheet", "sheets", multiple=True, metavar="NAME", help="Of an xlsx file. Twice: VOTES', then TRUTH's.")
@store_option
@json_option
def backtest(votes: Path, truth: Path | None, max_error: float | None, as_json: bool, **flags: Any) -> None:
    """Replay past votes through each strategy, and draw wrong decisions against human workload.

    Give a PANEL to replay its own rulings, or two files. VOTES has the columns item, voter and position, and may have
    confidence and category. TRUTH has item and position. Items are taken in the order of VOTES, and a strategy is told
    the truth only about those that it escalates.
    """
    own: Strategy = Calibrated()
    ask, prices = flags["ask"], dict(flags["prices"])
    if truth is not None:
        ballots, answers = _read(votes, truth, flags["encoding"], flags["sheets"])
    elif votes.suffix.lower() != ".toml":
        raise click.UsageError("give a panel's .toml file, or both VOTES and TRUTH")
    else:
        panel = load(votes, flags["store"])
        (ballots, answers), own, ask = panel.history_sync(), panel.strategy, ask or panel.ask
        prices = panel.prices_sync() | prices
        if not ballots:
            raise ConfigError(f"{votes} has no rulings that today's reviewers voted on: see `lobes panel learn`")
        remark(f"note: these are {len(ballots):,} rulings; items that were escalated are harder than the rest")
    if unknown := dict(flags["prices"]).keys() - {voter for ballot in ballots for voter in ballot.votes}:
        raise ConfigError(f"--price names {min(unknown)!r}, who has no vote")
    bound = getattr(own, "max_error", None) if max_error is None else max_error
    wanted = own if bound is None else Calibrated(bound, seed=0)
    with progress_bar() as progress:
        options: dict[str, Any] = {"ask": ask or "all", "prices": prices, "progress": progress}
        trials = list(replaying.backtest(ballots, answers, **options))
        if wanted not in (it.strategy for it in trials):
            trials += replaying.backtest(ballots, answers, [wanted], **options)
        found, advice = next(it for it in trials if it.strategy == wanted), None
        if bound and (found.automatic < HARDLY_ANY * found.items or (found.error or 0) > bound):
            lowest = outlook(ballots, answers, []).lowest_bound
            advice = bound_advice(bound, lowest) if bound < (lowest or 1) else None
    if as_json:
        say_json([trial.to_json() for trial in trials])
    else:
        _say(trials, sum(prices.get(it, 1) for ballot in ballots for it in ballot.votes) if ask == "as_needed" else 0)
    if advice:
        (remark if as_json else say)(advice)


def _read(votes: Path, truth: Path, encoding: str | None, sheets: Sequence[str]) -> tuple[list[Ballot], dict[str, str]]:
    first, last = (sheets[0], sheets[-1]) if sheets else (None, None)
    cast = Table(votes, needs=["item", "voter", "position"], encoding=encoding, sheet=first)
    answers = Table(truth, needs=["item", "position"], encoding=encoding, sheet=last)
    history = read_history(cast, answers)
    notices(cast, answers)
    return history


def _say(trials: Sequence[Trial], full_spend: float) -> None:
    """With `full_spend`, the price of asking everyone, each strategy's share of that is shown too."""
    columns = ["", "strategy", "to a person", "automatic", "wrong", "share wrong", *(["spend"] if full_spend else [])]
    rows = []
    for at, it in enumerate(trials):
        error, spend = "-" if it.error is None else f"{it.error:.1%}", f"{it.spend / (full_spend or 1):.0%}"
        rows.append(
            (_mark(at), it.strategy, f"{it.workload:.1%}", it.automatic, it.wrong, error, spend)[: len(columns)]
        )
    say_table(columns, rows, right=columns[2:])
    say("\n" + _chart(trials))


def _chart(trials: Sequence[Trial]) -> str:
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
