"""Fixtures for tests that use a store."""

import subprocess
from pathlib import Path

import pytest

from support.postgres import Postgres, why_unavailable


@pytest.fixture(scope="session")
def postgres():
    """A running server. A test that stops it starts it again. Mark such tests `cluster`."""
    if reason := why_unavailable():
        pytest.skip(reason)
    with Postgres() as server:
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
