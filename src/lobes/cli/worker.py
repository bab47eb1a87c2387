"""`lobes worker`."""

import asyncio
from pathlib import Path

import click

from ..store import Store
from ..workers.roster import Roster
from .common import remark, store_option
from .serve import drain_option, roster_of, tool_timeout_option
from .settings import claude_for, shared_store

MAX_RUNNING = 100


@click.command()
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(True, file_okay=False, path_type=Path))
@click.option("--temporal", required=True, metavar="ADDRESS", help="The Temporal server, such as localhost:7233.")
@click.option(
    "--max-running",
    type=click.IntRange(min=1),
    default=MAX_RUNNING,
    metavar="N",
    help=f"Turns and items at a time, and as many shards. Default: {MAX_RUNNING}.",
)
@tool_timeout_option
@drain_option
@store_option
def worker(
    folder: Path | None, temporal: str, max_running: int, tool_timeout: int, drain: int, store: str | None
) -> None:
    """Do the work that `lobes serve` and `lobes map` hand to Temporal.

    That is the turns and items of the agents and panels in DIR, and the shards of any job.
    """
    shared = Store(shared_store(store))
    claude_for().route.transport()  # A missing or unusable credential is reported now, not to the first client.
    roster = roster_of(folder, shared, tool_timeout) if folder else Roster(shared)
    from ..workers.worker import Worker

    def ready() -> None:
        remark(f"Working for {', '.join([*roster.agents, *roster.panels, 'jobs'])}, in {shared.name}.")

    asyncio.run(Worker(roster, claude_for).run(temporal, max_running, drain, ready))
