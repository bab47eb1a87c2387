"""`lobes serve`."""

import asyncio
import contextlib
import os
import re
import socket
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import click

from .._util import extras
from ..agent import DEFAULT_AGENT_MODEL
from ..errors import ConfigError
from ..store import Store
from ..workers.roster import Roster
from .common import remark, say, store_option, temporal_option
from .settings import claude_for, home, shared_store, store_for

PORT = 8420
MAX_RUNNING = 1000
DRAIN_SECONDS = 25
TOOL_TIMEOUT_SECONDS = 600


class Webhook(NamedTuple):
    url: str
    console: str | None
    with_content: bool


drain_option = click.option(
    "--drain",
    type=click.IntRange(min=0),
    default=DRAIN_SECONDS,
    metavar="SECONDS",
    help=f"How long work may go on after SIGTERM. Default: {DRAIN_SECONDS}.",
)

tool_timeout_option = click.option(
    "--tool-timeout",
    type=click.IntRange(min=1),
    default=TOOL_TIMEOUT_SECONDS,
    metavar="SECONDS",
    help=f"For tools that set no time-out of their own. Default: {TOOL_TIMEOUT_SECONDS}.",
)


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--port", type=click.IntRange(0, 65535), default=PORT, metavar="N", help=f"Default: {PORT}. 0: any.")
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="Where to listen. Default: 127.0.0.1.")
@click.option("--expose", is_flag=True, help="Allow a --host that other machines can reach. Needs --allow-host.")
@click.option("--allow-host", "hosts", multiple=True, metavar="NAME", help="A name that clients use. Repeatable.")
@click.option(
    "--allow-origin", "origins", multiple=True, metavar="ORIGIN", help="A site whose pages may call it. Repeatable."
)
@click.option("--notify", metavar="URL", help="A webhook to tell of what waits or fails. Default: LOBES_NOTIFY.")
@click.option("--notify-content", is_flag=True, help="Put calls' arguments, errors and items in notifications.")
@click.option("--public-url", metavar="URL", help="Where their links lead. Default: https:// and the --allow-host.")
@click.option(
    "--max-running",
    type=click.IntRange(min=1),
    default=MAX_RUNNING,
    metavar="N",
    help=f"Turns and items at a time. Default: {MAX_RUNNING}.",
)
@tool_timeout_option
@drain_option
@temporal_option
@store_option
def serve(
    folder: Path,
    port: int,
    host: str,
    expose: bool,
    hosts: Sequence[str],
    origins: Sequence[str],
    notify: str | None,
    notify_content: bool,
    public_url: str | None,
    max_running: int,
    tool_timeout: int,
    drain: int,
    temporal: str | None,
    store: str | None,
) -> None:
    """Serve the agents (.md) and panels (.toml) in DIR over HTTP, with a console for people.

    A back end's requests need the token in LOBES_TOKEN or, without that, the one that is kept under LOBES_HOME.
    `lobes token` makes those of people and customers.
    """
    if expose and not hosts:
        raise ConfigError("--expose needs --allow-host, with each name that clients will use")
    for name in hosts:
        if not name or set(name) & set("*/ ,"):
            raise ConfigError(f"--allow-host takes one name, such as lobes.example.com, not {name!r}")
    origins = [*map(_origin, origins)]
    notify = notify or os.environ.get("LOBES_NOTIFY", "").strip() or None
    if notify is None and (notify_content or public_url):
        raise ConfigError("--notify-content and --public-url are for --notify, which is missing")
    webhook = Webhook(notify, public_url, notify_content) if notify else None
    with listener_on(host, port, expose) as listener:
        if temporal is None:
            claude_for().route.transport()  # A missing or unusable credential is reported now, not to the first client.
        roster = roster_of(folder, Store(store_for(store) if temporal is None else shared_store(store)), tool_timeout)
        run(roster, listener, hosts, max_running, drain, temporal, origins=origins, webhook=webhook)


def _origin(given: str) -> str:
    """As a browser sends it."""
    if not (found := re.fullmatch(r"(https?)://([a-z0-9.-]+|\[[0-9a-f:]+\])(:[0-9]+)?/?", given.strip().lower())):
        raise ConfigError(f"--allow-origin takes one site, such as https://shop.example.com, not {given!r}")
    scheme, name, port = found.groups("")
    return f"{scheme}://{name}{'' if (scheme, port) in (('http', ':80'), ('https', ':443')) else port}"


def roster_of(folder: Path, store: Store, tool_timeout: float) -> Roster:
    with contextlib.redirect_stdout(sys.stderr):  # Importing tools may print.
        roster = Roster.load(folder, store, claude_for(default=DEFAULT_AGENT_MODEL), claude_for())
    for agent in roster.agents.values():
        agent.tool_timeout = agent.tool_timeout or tool_timeout  # Or a hung tool would hold its place for ever.
    for path in roster.skipped:
        remark(f"note: {path.name} is not served: an agent has front matter, and a panel has reviewers")
    return roster


def listener_on(host: str, port: int, exposed: bool = False) -> socket.socket:
    extras.require("serve", "fastapi", "uvicorn", "jwt")
    from ..server.hosting import listen

    return listen(host, port, exposed)


def run(
    roster: Roster,
    listener: socket.socket,
    hosts: Sequence[str] = (),
    max_running: int = MAX_RUNNING,
    drain: int = DRAIN_SECONDS,
    temporal: str | None = None,
    browse: Callable[[str], None] | None = None,
    origins: Sequence[str] = (),
    webhook: Webhook | None = None,
) -> None:
    """The address goes to stdout once requests are taken. The token is shown only on a terminal."""
    from ..server.dispatch import Dispatcher
    from ..server.hosting import host, token_from
    from ..server.notify import Notifier, check_url

    token, source = token_from(home() / "token")
    address, port = listener.getsockname()[:2]
    name = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(address, f"[{address}]" if ":" in address else address)
    url = f"http://{name}:{port}"
    notifier = None
    if webhook:
        console = check_url(webhook.console or (f"https://{hosts[0]}" if hosts else url), "--public-url")
        notifier = Notifier(roster, check_url(webhook.url, "--notify"), console, webhook.with_content)

    def ready() -> None:
        for kind, names in (("Agents", roster.agents), ("Panels", roster.panels)):
            if names:
                remark(f"{kind}: {', '.join(names)}")
        remark(f"The token is in {source}.")
        if sys.stderr.isatty():
            link = f"{url}/#token={quote(token, safe='')}"
            remark(f"Console: {link}")
            if browse:
                browse(link)
        say(url)

    async def main() -> None:
        if temporal is None:
            dispatcher = Dispatcher(roster, max_running)
        else:
            from ..server.remote import TemporalDispatcher
            from ..workers.temporal import Temporal

            dispatcher = TemporalDispatcher(roster, max_running, await Temporal.connect(temporal))
        await host(roster, dispatcher, listener, token, [name, *hosts], origins, notifier, drain, ready)

    asyncio.run(main())
