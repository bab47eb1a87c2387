"""`lobes panel`."""

import click

from .backtest import backtest
from .record import erase, export, list_decisions, queue, resolve, trust, undecided
from .reviewing import learn, process


@click.group(commands=[process, learn, queue, resolve, list_decisions, undecided, export, erase, trust, backtest])
def panel() -> None:
    """Have reviewers vote on items, and rule on those that they are unsure of. PANEL is a TOML file."""
