"""Fixtures for tests that use a store."""

import asyncio
import subprocess
import threading
from pathlib import Path

import pytest
from support.postgres import Postgres, why_unavailable

from lobes.store import open_store


@pytest.fixture(scope="session")
def postgres():
    """A running server. A test that stops it starts it again. Mark such tests `cluster`."""
    if reason := why_unavailable():
        pytest.skip(reason)
    with Postgres(fsync=False) as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.cluster)])
def store(request, tmp_path):
    """The spec of an empty store, on each backend in turn."""
    if request.param == "sqlite":
        return str(tmp_path / "store.db")
    return request.getfixturevalue("postgres").new_database()


def bytes_on_disk(path):
    """All that a SQLite store's files hold. Another process reads them, since closing one here would drop our locks."""
    files = sorted(Path(path).parent.glob(Path(path).name + "*"))
    return subprocess.run(["cat", *files], stdin=subprocess.DEVNULL, capture_output=True).stdout


def everything(tx):
    """Work that reads every row of every table."""
    return repr([tx.all(f"SELECT * FROM {table}") for table in tx.tables()]).encode()


async def traces(spec, marker):
    """How often these bytes are in the store's rows, on either backend, and in its files if it is SQLite."""
    store = open_store(spec)
    return (await store.read(everything) + (bytes_on_disk(store.path) if store.path else b"")).count(marker)


def add_note(body):
    """Work for the `notes` table of the store's own tests."""
    return lambda tx: tx.value("INSERT INTO notes (body) VALUES (?) RETURNING id", body)


def notes(tx):
    return [body for (body,) in tx.all("SELECT body FROM notes ORDER BY id")]


class Gate:
    """Called from a store's thread, it stops that thread until it is opened."""

    def __init__(self):
        self._reached, self._open = threading.Event(), threading.Event()

    def __call__(self, *_):
        self._reached.set()
        assert self._open.wait(30)

    async def reached(self):
        assert await asyncio.to_thread(self._reached.wait, 30)

    def open(self):
        self._open.set()
