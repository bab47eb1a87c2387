import subprocess
import sys

import pytest

from lobes.store import open_store


@pytest.fixture
async def db(store):
    """The store, with a table of notes."""
    opened = open_store(store)
    await opened.write(lambda tx: tx.define("CREATE TABLE notes (id INTEGER PRIMARY KEY, body BLOB);"))
    yield opened
    opened.disconnect()


@pytest.fixture
def spawn():
    """`spawn(code, *args)` starts Python, with pipes, and kills it when the test ends."""
    children = []

    def start(code, *args):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        children.append(subprocess.Popen([sys.executable, "-c", code, *map(str, args)], text=True, **pipes))
        return children[-1]

    yield start
    for child in children:
        with child:
            child.kill()
