"""`lobes costs`."""

from decimal import Decimal

import click

from ..core.cost import dollars
from ..store.report import GROUPS, Spend, costs_sync
from .common import json_option, remark, say_json, say_table, store_option
from .settings import existing_store

_NUMBERS = ("requests", "tokens in", "tokens out", "cost", "cache saved", "batch saved")


@click.command()
@click.option("--by", type=click.Choice(GROUPS), multiple=True, default=["day"], help="Repeatable. Default: day.")
@click.option("--since", metavar="YYYY-MM-DD", help="The first day, in UTC.")
@click.option("--until", metavar="YYYY-MM-DD", help="The last day, in UTC.")
@store_option
@json_option
def costs(by: tuple[str, ...], since: str | None, until: str | None, store: str | None, as_json: bool) -> None:
    """Show what the store's agents, panels and jobs have spent, and what caching and batches saved."""
    opened = existing_store(store)
    report = costs_sync(opened, by=by, since=since, until=until)
    if as_json:
        return say_json(report.to_json())
    if not report.rows:
        return remark(f"No spend is recorded in {opened.name}{' for those days' if since or until else ''}.")
    rows = [(*(name or "-" for name in row.key.values()), *_numbers(row)) for row in report.rows]
    total = ("total", *[""] * (len(report.by) - 1), *_numbers(report.total))
    return say_table((*report.by, *_NUMBERS), [*rows, total], right=_NUMBERS)


def _numbers(row: Spend) -> tuple[str, ...]:
    counts = (row.usage.requests, row.usage.prompt_tokens, row.usage.output_tokens)
    savings = (_saving(amount, row.cost.complete) for amount in (row.cache_saved, row.batch_saved))
    return *(f"{count:,}" for count in counts), str(row.cost), *savings


def _saving(amount: Decimal, complete: bool) -> str:
    text = ("-" if amount < 0 else "") + dollars(abs(amount))
    if complete:
        return text
    return f"{text} known" if amount else "unknown"
