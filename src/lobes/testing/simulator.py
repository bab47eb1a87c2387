"""The handle that a test holds: it runs the server, takes the script and shows what was sent."""

import asyncio
import os
import socket
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, Self, get_args
from urllib.request import getproxies_environment

from aiohttp import web

from .._util import clock, redirect
from .._util.checks import one_of
from ..wire.caching.memory import MEMORY
from .scripting import Call
from .server.api import Api
from .server.app import Routes
from .server.files import File
from .server.script import Failure, Reply, Request, When
from .server.settings import Platform, Settings

API_KEY = "simulated-key"
BACKLOG = 2048


@dataclass(kw_only=True, eq=False, repr=False)
class Simulator(Settings):
    """The Claude API on a loopback port, served from its own thread for the length of a `with` block."""

    port: int = 0

    def __post_init__(self) -> None:
        one_of("platform", self.platform, get_args(Platform))
        self._api = Api(self)
        self._routes = Routes(self._api)
        self._clock_file: Path | None = None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def reply(self, value: Any = ..., when: When = None, *, times: int | None = 1, **options: Any) -> None:
        """Answer with text, typed data, calls, or what a function makes of the request. The options are `Reply`'s."""
        answer = replace(value, **options) if isinstance(value, Reply | Failure) else Reply(value, **options)
        self._api.script.add(answer, when, times)

    def call(self, tool: object, /, *, when: When = None, **args: Any) -> None:
        """Answer with one tool call."""
        self.reply(Call(tool, **args), when)

    def fail(
        self,
        status: int | Literal["drop", "stall"] = 529,
        message: str | None = None,
        *,
        when: When = None,
        times: int | None = 1,
        **options: Any,
    ) -> None:
        """Answer with an error. The options are `Failure`'s."""
        self.reply(Failure(status, message, **options), when, times=times)

    def upload(self, name: str, data: bytes | str) -> str:
        """Put a file in the Files API, as a client's upload would, and return its id."""
        return self._api.files.add(name, data, made=False).id

    @property
    def files(self) -> dict[str, File]:
        """What the Files API holds, by id. Each has a `name`, `data` and a `media_type`."""
        return self._api.files

    def advance(self, seconds: float) -> None:
        """Move the clock on: caches, files and containers expire, rate limits refill and batches end.

        lobes chooses its cache marks by the same clock.
        """
        self._api.skipped += seconds
        clock.skipped += seconds
        if self._clock_file:
            (draft := self._clock_file.with_suffix(".new")).write_text(repr(clock.skipped))
            draft.replace(self._clock_file)

    @property
    def requests(self) -> list[Request]:
        """Each request for a message, batch rows too, in order of arrival."""
        return self._api.requests

    @property
    def count(self) -> int:
        """How many requests there were, recorded or not."""
        return self._api.count

    @property
    def statuses(self) -> Counter[int]:
        """How many requests got each HTTP status, recorded or not."""
        return self._api.statuses

    @property
    def batches(self) -> list[str]:
        """The ids of the batches created, oldest first."""
        return list(self._routes.queue.batches)

    @property
    def rejected(self) -> list[Request]:
        """The requests that broke a rule of the API."""
        return self._api.rejected

    @property
    def problems(self) -> list[str]:
        """The requests that the script did not answer. `simulated` fails on any that are left here."""
        return self._api.problems

    @property
    def unused(self) -> int:
        """How many scripted answers are still to be given."""
        return sum(step.times or 0 for step in self._api.script.steps)

    @property
    def bill(self) -> Decimal:
        """Dollars for all the usage reported so far."""
        return self._api.bill

    def __enter__(self) -> Self:
        listener = socket.create_server(("127.0.0.1", self.port), backlog=BACKLOG)
        self.port = listener.getsockname()[1]
        self._stop: Future[None] = Future()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(listener)], name="simulator", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stop.set_result(None)
        self._thread.join()
        clock.skipped -= self._api.skipped
        MEMORY.clear()  # The cache that it describes is gone, and another simulator may get the port.

    async def _serve(self, listener: socket.socket) -> None:
        runner = web.AppRunner(
            self._routes.application(), access_log=None, handler_cancellation=True, shutdown_timeout=0.01
        )
        with listener:
            await runner.setup()
            await web.SockSite(runner, listener, backlog=BACKLOG).start()
            await asyncio.wrap_future(self._stop)
            await runner.cleanup()


@contextmanager
def simulated(**settings: Any) -> Iterator[Simulator]:
    """Run a `Simulator`, and point every `Claude`, every store and the environment of child processes at it."""
    with Simulator(**settings) as simulator, tempfile.TemporaryDirectory(prefix="lobes-") as stores:
        key = simulator.api_key or API_KEY
        outer, redirect.current = redirect.current, redirect.Redirect(simulator.url, key, Path(stores))
        simulator._clock_file = Path(stores, "clock")
        others = {clock.SKIPPED_FILE: str(simulator._clock_file), **_past_any_proxy()}
        try:
            with _environment(ANTHROPIC_BASE_URL=simulator.url, ANTHROPIC_API_KEY=key, **others):
                yield simulator
        finally:
            redirect.current = outer
    if simulator.problems:
        raise AssertionError("\n".join(simulator.problems))


def _past_any_proxy() -> dict[str, str]:
    proxies = getproxies_environment()
    if not proxies.keys() & {"http", "all"}:
        return {}
    return dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join(filter(None, (proxies.get("no"), "127.0.0.1"))))


@contextmanager
def _environment(**values: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)
