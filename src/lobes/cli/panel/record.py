"""The commands that read, rule on and erase what a panel has stored."""

from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from ..._util.jsonio import Json, encode
from ...errors import ConfigError
from ...panel import Decision, Panel, Review, Trust
from ...panel.items import abridged
from ...panel.reading import MAX_PAGE
from ...tables import check_writable, write_table
from ..common import FILE, numbered_sources, remark, say, say_json, say_table, user_name
from .shared import is_blind, line, load, notices, on_a_panel, show, why

EXPORT_PAGE = 100
COLUMNS = ("id", "status", "position", "automatic", "why", "category", "at", "by", "note", "cost", "votes", "item")


def _filtered(command: Callable[..., None]) -> Callable[..., None]:
    status = click.option("--status", type=click.Choice(["resolved", "escalated"]))
    search = click.option("--search", metavar="WORDS", help="Each must be in the item or in a ruling on it.")
    since = click.option("--since", type=click.DateTime(), metavar="DATE", help="Such as 2027-01-31, in local time.")
    return status(search(since(command)))


@click.command()
@on_a_panel
@click.option("--limit", type=click.IntRange(1, MAX_PAGE), default=50, metavar="N", help="Default: 50.")
@click.option("--after", type=click.IntRange(min=0), default=0, metavar="NUMBER", help="Where the last page ended.")
def queue(path: Path, store: str | None, as_json: bool, limit: int, after: int) -> None:
    """Show the items that wait for a person, oldest first, with each vote."""
    loaded = load(path, store)
    page = loaded.queue_sync(after=after, limit=limit)
    if as_json:
        say_json([decision.to_json() for decision in page])
    elif not page:
        remark("Nothing waits for a person.")
    else:
        for decision in page:
            say(f"{decision.id}: {why(decision)}\n  {encode(abridged(decision.item)).decode()}")
            for it in () if is_blind(decision) else decision.votes:
                say(f"  {it.reviewer}: {_vote(it)} {line(it.reasoning)}".rstrip())
                for source in numbered_sources(it.citations)[0]:
                    say(f"    {source}")
    if page and loaded.queue_sync(after=page[-1].number, limit=1):
        remark(f"More are waiting: add --after {page[-1].number}")
    if loaded.undecided_sync(limit=1):
        remark("Some items have no decision yet: `lobes panel undecided` lists them.")


@click.command()
@on_a_panel
@click.option("--limit", type=click.IntRange(1, MAX_PAGE), default=50, metavar="N", help="Default: 50.")
@click.option("--after", metavar="ID", help="Where the last page ended.")
def undecided(path: Path, store: str | None, as_json: bool, limit: int, after: str | None) -> None:
    """Show the items that a fault or a budget left without a decision, and those under review."""
    panel = load(path, store)
    page = panel.undecided_sync(after=after, limit=limit)
    if as_json:
        say_json([it.to_json() for it in page])
    elif page:
        say_table(("id", "voted", "cost"), ((it.id, ", ".join(it.voted) or "-", it.cost) for it in page))
    else:
        remark("Every item has a decision.")
    if page and panel.undecided_sync(after=page[-1].id, limit=1):
        remark(f"There are more: add --after {page[-1].id}")


@click.command()
@on_a_panel
@click.argument("id")
@click.argument("position")
@click.option("--by", metavar="NAME", help="Who rules. Default: your user name.")
@click.option("--note", default="", metavar="TEXT", help="Why.")
def resolve(path: Path, id: str, position: str, store: str | None, as_json: bool, by: str | None, note: str) -> None:
    """Rule on an item. This can overturn an automatic decision or an earlier ruling."""
    show(load(path, store).resolve_sync(id, position, by=by or user_name(), note=note), as_json)


@click.command()
@on_a_panel
def trust(path: Path, store: str | None, as_json: bool) -> None:
    """Show how often each reviewer has agreed with people's rulings."""
    loaded = load(path, store)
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


@click.command("list")
@on_a_panel
@_filtered
@click.option("--limit", type=click.IntRange(1, MAX_PAGE), default=50, metavar="N", help="Default: 50.")
@click.option("--before", type=click.IntRange(min=0), metavar="NUMBER", help="Where the last page ended.")
def list_decisions(path: Path, store: str | None, as_json: bool, limit: int, before: int | None, **only: Any) -> None:
    """Show decisions, newest first."""
    panel = load(path, store)
    page = panel.decisions_sync(limit=limit, before=before, **only)
    if as_json:
        say_json([decision.to_json() for decision in page])
    elif page:
        rows = ((it.id, _local(it.at), it.status, it.position or "-", why(it)) for it in page)
        say_table(("id", "decided", "status", "position", "why"), rows)
    else:
        remark("No decision was found.")
    if page and panel.decisions_sync(limit=1, before=page[-1].number, **only):
        remark(f"There are more: add --before {page[-1].number}")


@click.command()
@on_a_panel
@_filtered
@click.option("--out", "--output", "-o", type=FILE, help="A .csv, .tsv, .xlsx or .jsonl file to write.")
@click.option("--force", is_flag=True, help="Replace --out if it exists.")
def export(path: Path, store: str | None, as_json: bool, out: Path | None, force: bool, **only: Any) -> None:
    """Print each decision with its item, votes and rulings as a line of JSON, newest first, or write a file."""
    decisions = _every(load(path, store), only)
    if out is None:
        for decision in decisions:
            say(encode(decision.to_json()).decode())
        return
    check_writable(out)
    if out.exists() and not force:
        raise ConfigError(f"{out} exists: choose another name, or pass --force")
    count, is_flat = 0, out.suffix.lower() in (".csv", ".tsv", ".xlsx")
    with write_table(out, COLUMNS) as writer:
        for decision in decisions:
            writer.write(_cells(decision) if is_flat else decision.to_json())
            count += 1
    notices(writer)
    remark(f"wrote {count:,} decisions to {out}")
    if as_json:
        say_json({"exported": count})


@click.command()
@on_a_panel
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--everything", is_flag=True, help="In place of ids: every item of the panel.")
def erase(path: Path, ids: tuple[str, ...], store: str | None, as_json: bool, everything: bool) -> None:
    """Erase items for good, with their votes and rulings, and all that those taught."""
    if bool(ids) == everything:
        raise click.UsageError("give either the ids of items, or --everything")
    erased = load(path, store).erase_sync(*ids, everything=everything)
    remark(f"Erased {erased:,} {'item' if erased == 1 else 'items'}.")
    if as_json:
        say_json({"erased": erased})


def _every(panel: Panel, only: dict[str, Any]) -> Iterator[Decision]:
    before = None
    while page := panel.decisions_sync(limit=EXPORT_PAGE, before=before, **only):
        yield from page
        before = page[-1].number


def _cells(decision: Decision) -> Json:
    last = decision.rulings[-1] if decision.rulings else None
    return decision.to_json() | {
        "item": abridged(decision.item),
        "by": last and last.by,
        "note": last and last.note,
        "cost": float(decision.cost.known) if decision.cost.complete else None,
        "votes": "; ".join(f"{it.reviewer}: {_vote(it)}" for it in decision.votes if not it.later),
    }


def _vote(review: Review) -> str:
    if review.abstained == "not_asked":
        return "not asked"
    return f"abstained ({review.abstained})" if review.abstained else f"{review.position} ({review.confidence:.0%})"


def _local(at: datetime) -> str:
    return at.astimezone().strftime("%Y-%m-%d %H:%M")
