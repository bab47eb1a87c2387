"""The process: its socket, its token and its orderly end."""

import asyncio
import contextlib
import ipaddress
import os
import secrets
import signal
import socket
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import uvicorn

from .._util.files import read_text
from ..errors import ConfigError
from ..workers.roster import Roster
from .app import application
from .dispatch import Dispatcher
from .notify import Notifier

MIN_TOKEN_CHARS = 16
BACKLOG = 2048
STALLED_SECONDS = 60
"""A client that reads nothing for this long is dropped."""
FAREWELL_SECONDS = 3
"""For the last responses, once the work has been drained."""


def token_from(path: Path) -> tuple[str, str]:
    """`LOBES_TOKEN`, or else the token in this file, which is made if it is missing. Also says which."""
    token, source = os.environ.get("LOBES_TOKEN", "").strip(), "LOBES_TOKEN"
    if not token:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, contextlib.suppress(FileExistsError):
                print(secrets.token_urlsafe(32), file=draft, flush=True)
                os.link(draft.name, path)  # Of two servers that start together, both get the first one's.
        if os.name == "posix" and path.stat().st_mode & 0o077:
            raise ConfigError(f"others can read or change {path}: delete it, and a new token will be made")
        token, source = read_text(path).strip(), str(path)
    if token.startswith("sk-ant-"):
        raise ConfigError(f"{source} holds an Anthropic credential: the server's token must be a secret of its own")
    if len(token) < MIN_TOKEN_CHARS or not all("!" <= character <= "~" for character in token):
        raise ConfigError(f"{source} must hold {MIN_TOKEN_CHARS} or more ASCII characters, without spaces")
    return token, source


def listen(host: str, port: int, exposed: bool) -> socket.socket:
    try:
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host.strip("[]"))
    except ValueError:
        raise ConfigError(f"--host takes an IP address, not {host!r}") from None
    if not (address.is_loopback or exposed):
        raise ConfigError(f"other machines could reach {address}: add --expose, and each name with --allow-host")
    family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
    try:
        listener = socket.create_server((str(address), port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise ConfigError(f"cannot listen on {host} port {port}: {os.strerror(error.errno or 0)}") from None
    # Connections inherit both.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STALLED_SECONDS * 1000)
    return listener


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, dispatcher: Dispatcher, drain: float, ready: Callable[[], None]) -> None:
        super().__init__(config)
        self._dispatcher, self._drain, self._ready = dispatcher, drain, ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._sweeping = asyncio.create_task(self._dispatcher.keep_sweeping())
        self._ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._sweeping.cancel()
        for server in self.servers:
            server.close()
        draining = asyncio.create_task(self._dispatcher.drain(self._drain))
        while not (draining.done() or self.force_exit):
            await asyncio.wait([draining], timeout=0.1)
        if draining.cancel():
            await self._dispatcher.drain(0)
        await super().shutdown(sockets)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        with super().capture_signals():
            yield
            if signal.SIGTERM in self._captured_signals:  # A drain that was asked for is a success.
                self._captured_signals.clear()


async def host(
    roster: Roster,
    dispatcher: Dispatcher,
    listener: socket.socket,
    token: str,
    hosts: Iterable[str],
    origins: Sequence[str],
    notifier: Notifier | None,
    drain: float,
    ready: Callable[[], None],
) -> None:
    """Serve until SIGTERM or Ctrl-C."""
    await roster.store.read(lambda tx: None)  # A store that cannot be opened is reported now.
    _allow_many_files()
    config = uvicorn.Config(
        application(roster, dispatcher, token, hosts, origins),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        backlog=BACKLOG,
        timeout_graceful_shutdown=FAREWELL_SECONDS,
    )
    if notifier:
        await notifier.watch()
    notifying = asyncio.create_task(notifier.keep_sending()) if notifier else None
    try:
        async with dispatcher.relay.running():
            await _Server(config, dispatcher, drain, ready).serve([listener])
    finally:
        if notifying:
            notifying.cancel()


def _allow_many_files() -> None:
    """A streaming turn holds two sockets, and the usual soft limit is 1,024 or less."""
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 10_240 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
