"""`Channel`: messages between the processes on a PostgreSQL store, by LISTEN and NOTIFY. Any of them may be lost."""

import asyncio
import hashlib
import json
import logging
import os
from collections.abc import Callable
from typing import Any

import psycopg
from psycopg import sql

from .._util.jsonio import Json
from . import tokens
from .engine import Store
from .postgres import PostgresDriver

logger = logging.getLogger("lobes")

PIECE_CHARS = 7900  # A notification holds under 8,000 bytes.
MAX_UNSENT = 10_000
RECONNECT_SECONDS = 1
GATHER_SECONDS = 0.005

_SEND = "SELECT pg_notify(name, piece) FROM unnest(%s::text[], %s::text[]) AS pieces (name, piece)"


class Channel:
    def __init__(self, store: Store, hear: Callable[[Json], None]) -> None:
        self.address = f"lobes_{os.urandom(16).hex()}"
        """Where others reach this process alone."""
        self.connected = asyncio.Event()
        self._store, self._hear = store, hear
        self._unsent: asyncio.Queue[tuple[str | None, Json]] = asyncio.Queue()

    def send(self, message: Json, to: str | None = None) -> None:
        """To one address, or to every process, this one included."""
        if self.connected.is_set() and self._unsent.qsize() < MAX_UNSENT:
            self._unsent.put_nowait((to, message))

    async def run(self) -> None:
        """Send and listen until cancelled, connecting again whenever that is needed."""
        while True:
            try:
                await self._connected()
            except Exception as error:
                if self.connected.is_set():
                    logger.warning("live events from other processes are interrupted: %s", type(error).__name__)
            self.connected.clear()
            await asyncio.sleep(RECONNECT_SECONDS)

    async def _connected(self) -> None:
        # Any user of the database may listen on a name that it knows, so ours comes from a key in our tables.
        key = await self._store.write(lambda tx: tokens.make_key(tx, "channel"))
        everyone = f"lobes_{hashlib.sha256(key.encode()).hexdigest()[:32]}"
        async with await self._connect() as listener, await self._connect() as sender:
            for name in (everyone, self.address):
                await listener.execute(sql.SQL("LISTEN {}").format(sql.Identifier(name)))
            await sender.execute("SET synchronous_commit = off")
            self.connected.set()
            async with asyncio.TaskGroup() as both:
                both.create_task(self._listen(listener))
                both.create_task(self._send(sender, everyone))

    async def _connect(self) -> psycopg.AsyncConnection[Any]:
        driver = self._store.pool.driver
        assert isinstance(driver, PostgresDriver)
        return await psycopg.AsyncConnection.connect(**driver.options, autocommit=True)

    async def _listen(self, listener: psycopg.AsyncConnection[Any]) -> None:
        pieces: list[str] = []
        async for notification in listener.notifies():
            _, left, piece = notification.payload.split(" ", 2)
            pieces.append(piece)
            if left == "0":  # One transaction's notifications arrive together, and in order.
                for message in json.loads("".join(pieces)):
                    self._hear(message)
                pieces.clear()

    async def _send(self, sender: psycopg.AsyncConnection[Any], everyone: str) -> None:
        while True:
            waiting = [await self._unsent.get()]
            waiting += [self._unsent.get_nowait() for _ in range(self._unsent.qsize())]
            by_name: dict[str, list[Json]] = {}
            for to, message in waiting:
                by_name.setdefault(to or everyone, []).append(message)
            names, pieces = list[str](), list[str]()
            for name in sorted(by_name, key=everyone.__eq__):  # A turn's last events go before the news of its end.
                text = json.dumps(by_name[name], separators=(",", ":"))
                for at in range(0, len(text), PIECE_CHARS):
                    names.append(name)  # The number keeps the server from merging pieces that are alike.
                    pieces.append(f"{at} {int(at + PIECE_CHARS < len(text))} {text[at : at + PIECE_CHARS]}")
            await sender.execute(_SEND, (names, pieces))
            await asyncio.sleep(GATHER_SECONDS)
