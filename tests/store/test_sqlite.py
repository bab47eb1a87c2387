import asyncio
import contextlib
import random
import sqlite3
import stat

import pytest
from support.stores import Gate, add_note, bytes_on_disk, notes

from lobes import StoreError
from lobes.store import engine, open_store, pool


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store.db"


@pytest.mark.parametrize("made_beforehand", [False, True])
async def test_the_files_are_owner_only_and_durable(store, made_beforehand):
    if made_beforehand:
        store.touch(0o644)
    settings = ("journal_mode", "synchronous", "secure_delete")
    assert await open_store(store).write(lambda tx: [tx.value(f"PRAGMA {name}") for name in settings]) == ["wal", 2, 1]
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in store.parent.iterdir()}
    assert modes == {"store.db": 0o600, "store.db-wal": 0o600, "store.db-shm": 0o600}


@pytest.mark.parametrize("content", [None, b"id,name\n1,Dana\n" * 20, b"x"])
async def test_another_programs_file_is_refused_untouched(store, content):
    if content:
        store.write_bytes(content)
    else:
        with contextlib.closing(sqlite3.connect(store)) as theirs:
            theirs.execute("CREATE TABLE orders (id)")
    before = store.read_bytes(), store.stat().st_mode
    with pytest.raises(StoreError, match="no database" if content else "another program's database"):
        await open_store(store).write(lambda tx: None)
    assert (store.read_bytes(), store.stat().st_mode) == before
    assert list(store.parent.iterdir()) == [store]


async def test_a_path_that_cannot_be_a_file_is_explained(store):
    with pytest.raises(StoreError, match="is a folder"):
        await open_store(store.parent).read(notes)
    store.touch()
    with pytest.raises(StoreError, match="cannot be opened"):
        await open_store(store / "a.db").read(notes)


async def test_damage_is_named_and_the_rest_is_still_there(db, store):
    await db.write(add_note(b"x"))
    page = await db.read(lambda tx: tx.value("SELECT rootpage FROM sqlite_master WHERE name = 'notes'"))
    db.disconnect()
    with store.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    with pytest.raises(StoreError, match=r"store\.db is damaged"):
        await db.read(notes)
    assert await db.read(lambda tx: tx.all("SELECT * FROM spend")) == []


async def test_a_full_disk_fails_only_the_write_that_does_not_fit(db):
    await db.write(lambda tx: tx.value(f"PRAGMA max_page_count = {tx.value('PRAGMA page_count') + 10}"))
    bodies = [b"before", b"x" * 10**6, b"after"]
    results = await asyncio.gather(*(db.write(add_note(body)) for body in bodies), return_exceptions=True)
    assert isinstance(results[1], StoreError) and "no room" in str(results[1])
    assert await db.read(notes) == [b"before", b"after"]


FILLS = """
import asyncio, resource, sys
from lobes import StoreError
from lobes.store import open_store
db = open_store(sys.argv[1])
def add():
    return asyncio.run(db.write(lambda tx: tx.value("INSERT INTO notes (body) VALUES (zeroblob(9000)) RETURNING id")))
resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, resource.RLIM_INFINITY))
try:
    while True:
        last = add()
except StoreError as error:
    print(last, error)
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
add()
"""


async def test_writes_go_on_once_there_is_room_again(db, store, spawn):
    child = spawn(FILLS, store)
    last, message = child.stdout.read().split(" ", 1)
    assert child.wait() == 0 and "full or failing disk" in message
    assert len(await db.read(notes)) == int(last) + 1


async def test_a_lock_is_waited_for_off_the_loop_and_not_for_ever(db, store, monkeypatch):
    with contextlib.closing(sqlite3.connect(store, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with monkeypatch.context() as patch, pytest.raises(StoreError, match="locked by another process"):
            patch.setattr(pool, "PATIENCE_SECONDS", 0.1)
            await db.write(add_note(b"no"))
        asyncio.get_running_loop().call_later(0.2, other.rollback)
        await db.write(add_note(b"yes"))
    assert await db.read(notes) == [b"yes"]


async def test_writes_do_not_go_to_a_file_that_was_deleted(db, store):
    await db.read(notes)
    store.unlink()
    await db.write(lambda tx: tx.run("CREATE TABLE notes AS SELECT 1 AS id, 'new' AS body"))
    db.disconnect()
    assert store.exists() and await db.read(notes) == ["new"]


@pytest.mark.parametrize("seed", [1, 3, 4])  # With these, secure_delete alone leaves a marker behind.
async def test_a_purge_leaves_no_trace(store, seed):
    db, draw = open_store(store), random.Random(seed)
    owners = [draw.randrange(10) for _ in range(600)]
    rows = [(owner, n, (b"others" if owner else b"MARKER") * draw.randrange(2, 60)) for n, owner in enumerate(owners)]
    await db.write(lambda tx: tx.run("CREATE TABLE mixed (owner, n, body, PRIMARY KEY (owner, n)) WITHOUT ROWID"))
    await db.write(lambda tx: tx.many("INSERT INTO mixed VALUES (?, ?, ?)", rows))
    await db.write(lambda tx: tx.run("DELETE FROM mixed WHERE owner = 0"))
    assert b"MARKER" in bytes_on_disk(store)
    await db.purge()
    left = bytes_on_disk(store)
    assert b"MARKER" not in left and b"others" in left


async def test_a_purge_that_a_reader_holds_up_says_so(db, store, monkeypatch):
    await db.write(add_note(b"MARKER"))
    gate = Gate()
    read = asyncio.create_task(db.read(lambda tx: (notes(tx), gate())))
    await gate.reached()
    await db.write(lambda tx: tx.run("DELETE FROM notes"))
    with monkeypatch.context() as patch, pytest.raises(StoreError, match="a long read"):
        patch.setattr(engine, "PATIENCE_SECONDS", 0)
        await db.purge()
    asyncio.get_running_loop().call_later(0.1, gate.open)
    await asyncio.gather(db.purge(), read)
    assert b"MARKER" not in bytes_on_disk(store)
