"""`lobes store`."""

import click

from .._util.sync import run
from ..store import Store
from ..store.copy import copy_store
from ..store.upgrade import upgrade_store_sync
from .common import json_option, remark, say_json, say_table, store_option
from .settings import existing_store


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


@store.command()
@store_option
@json_option
def upgrade(store: str | None, as_json: bool) -> None:
    """Migrate a store to this release's format. Older releases cannot write to it afterwards, so stop them first.

    A SQLite file is also migrated when it is opened. A PostgreSQL store is migrated only by this command.
    """
    opened = existing_store(store)
    before, after = upgrade_store_sync(opened)
    if as_json:
        say_json({"from": before, "to": after})
    elif before == after:
        remark(f"{opened.name} already has format {after}.")
    else:
        remark(f"Upgraded {opened.name} from format {before} to format {after}.")
