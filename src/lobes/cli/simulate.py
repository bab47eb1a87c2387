"""`lobes simulate`: the simulator as a process, for any client."""

import os
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import click

from ..errors import ConfigError


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="The loopback port. By default, a free one.")
@click.option("--script", type=click.Path(path_type=Path), metavar="FILE", help="A JSON list of answers to give.")
def simulate(port: int, script: Path | None) -> None:
    """Serve a simulated Claude API on this machine.

    It calls no model and needs no key. Without a script, every request gets a placeholder that fits its schema.
    """
    from ..testing import Simulator, plausible
    from ..testing.script_file import load_script
    from ..testing.simulator import API_KEY

    claude = Simulator(port=port, record=False)
    if script:
        try:
            load_script(claude, script)
        except ConfigError as error:
            raise click.BadParameter(str(error), param_hint="--script") from None
    else:
        claude.reply(plausible, times=None)
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        try:
            stack.enter_context(claude)
        except OSError as error:
            raise click.ClickException(f"cannot listen on port {port}: {os.strerror(error.errno or 0)}") from None
        click.echo(claude.url)
        click.echo("This is a simulator: no model is called. Ctrl-C stops it. To point a client at it:", err=True)
        click.echo(f"  export ANTHROPIC_BASE_URL={claude.url} ANTHROPIC_API_KEY={API_KEY}", err=True)
        while True:
            time.sleep(0.2)
            while claude.problems:
                click.echo(claude.problems.pop(0), err=True)
            while claude.rejected:
                click.echo(f"refused: {claude.rejected.pop(0).error!r}", err=True)
