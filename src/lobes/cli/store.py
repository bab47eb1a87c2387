"""`lobes store`."""

import click

from .._util.sync import run
from ..store import Store
from ..store.copy import copy_store
from .common import json_option, remark, say_json, say_table


@click.group()
def store() -> None:
    """Look after a store."""


@store.command()
@click.argument("source", metavar="FROM")
@click.argument("target", metavar="TO")
@json_option
def copy(source: str, target: str, as_json: bool) -> None:
    """Copy one snapshot of a store into an empty one, and verify it. Each is a path or a postgresql:// URL.

    What is written to FROM after the copy has begun is not copied, so stop its writers first.
    """
    origin, destination = Store(source), Store(target)
    counts = run(copy_store(origin, destination))
    if as_json:
        say_json(counts)
    else:
        say_table(("table", "rows"), [(table, f"{rows:,}") for table, rows in counts.items()], right=["rows"])
    remark(f"Copied {origin.name} to {destination.name}, and verified every row.")
