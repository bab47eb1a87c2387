"""`lobes demo`: a short tour."""

import asyncio
import contextlib
import tempfile
from importlib import import_module
from pathlib import Path

import click

from ..core.cost import NO_COST
from ..testing import simulated
from ..wire import Claude
from .common import say
from .settings import claude_for
from .tour import Tour

STEPS = ("atom", "agent", "bulk", "repl", "panel")
"""Modules in `tour/`, each with `async def step(tour)`."""


@click.command()
@click.option("--live", is_flag=True, help="Run on the real API, with your key, for a few cents.")
@click.option("--serve", is_flag=True, help="Serve the console on a simulated example.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="For --serve. Default: any.")
def demo(live: bool, serve: bool, port: int) -> None:
    """Take a short tour. Without --live it runs on the simulator, and needs no key."""
    if serve:
        if live:
            raise click.UsageError("--serve runs only on the simulator: use `lobes serve` for the real API")
        from .tour.console import serve_example

        return serve_example(port)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lobes-demo-")))
        if live:
            tour = Tour(claude_for(), None, folder, NO_COST)
            tour.claude.route.transport()  # Without credentials, say so before anything else.
            say("This tour runs on the real API, and is billed.")
        else:
            tour = Tour(Claude(), stack.enter_context(simulated()), folder, NO_COST)
            say("This tour runs on the simulator: the replies are scripted, no model is called and nothing is billed.")
        for name in STEPS:
            asyncio.run(import_module(f"lobes.cli.tour.{name}").step(tour))
    say(f"\nBilled: {tour.cost}" if live else f"\nSimulated bill: {tour.cost}. `lobes demo --live` uses the real API.")
