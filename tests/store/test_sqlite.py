import asyncio
import contextlib
import random
import re
import sqlite3
import stat

import pytest
from support.stores import Gate, add_note, bytes_on_disk, notes

from lobes import StoreError
from lobes.store import claims, engine, is_held, open_store, pool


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


async def test_only_a_commit_of_claims_alone_does_not_wait_for_the_disk(db):
    def synchronous(tx):
        return tx.value("PRAGMA synchronous")

    assert [await db.write_claim(synchronous), await db.write(synchronous)] == [1, 2]
    together = await asyncio.gather(*(write(synchronous) for write in [db.write_claim, db.write] * 20))
    assert set(together[1::2]) == {2}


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
    size = await db.read(lambda tx: tx.value("PRAGMA page_size"))
    db.disconnect()
    with store.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    with pytest.raises(StoreError, match=r"store\.db is damaged"):
        await db.read(notes)
    assert await db.read(lambda tx: tx.all("SELECT * FROM spend")) == []


async def test_a_full_disk_fails_only_the_write_that_does_not_fit(db):
    await db.write(lambda tx: tx.value(f"PRAGMA max_page_count = {tx.value('PRAGMA page_count') + 10}"))
    bodies = [b"before", b"x" * 10**6, b"after"]
    results = await asyncio.gather(*(db.write(add_note(body)) for body in bodies), return_exceptions=True)
    assert isinstance(results[1], StoreError) and "no room" in str(results[1]) and not results[1].retryable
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


async def test_a_shielded_write_outlasts_a_lock_unless_it_is_cancelled(db, store, monkeypatch):
    monkeypatch.setattr(pool, "PATIENCE_SECONDS", 0.05)
    with contextlib.closing(sqlite3.connect(store, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        kept, cancelled = (asyncio.create_task(db.write(add_note(it), shield=True)) for it in (b"kept", b"cancelled"))
        with pytest.raises(StoreError, match="locked") as caught:
            await db.write(add_note(b"ordinary"))
        assert caught.value.retryable
        cancelled.cancel()
        with pytest.raises(StoreError, match="locked"):
            await cancelled
    await kept
    assert await db.read(notes) == [b"kept"]


async def test_a_lease_that_ran_out_behind_a_lock_stands_until_it_could_have_been_renewed(db, store, monkeypatch):
    monkeypatch.setattr(pool, "AWAY_SECONDS", 0)
    monkeypatch.setattr(pool, "PATIENCE_SECONDS", 0)
    with contextlib.closing(sqlite3.connect(store, isolation_level=None)) as other:
        other.execute("INSERT INTO claims VALUES ('it', 1, 0, 'another container', 1, 1)")
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="locked"):
            await db.write(notes)
    assert await db.write(lambda tx: is_held(tx, "it"))
    monkeypatch.setattr(claims, "LEASE_SECONDS", 0)
    assert not await db.write(lambda tx: is_held(tx, "it"))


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


CHURNS = """
import asyncio, random, select, sys
from lobes.store import open_store
db, draw = open_store(sys.argv[1]), random.Random(0)
def churn(tx):
    tx.run("INSERT INTO mixed VALUES (?, ?, ?)", -1, draw.random(), b"others" * draw.randrange(2, 900))
    tx.run("UPDATE mixed SET body = body || 'x' WHERE rowid = ? AND owner < 0", draw.randrange(3000))
writes = 0
while not select.select([sys.stdin], [], [], 0.001)[0]:
    asyncio.run(db.write(churn))
    writes += 1
    if writes == 1:
        print(flush=True)
print(writes)
"""


async def test_purges_amid_another_process_writes_leave_no_trace_and_no_damage(store, spawn):
    db, draw = open_store(store), random.Random(0)
    await db.write(lambda tx: tx.define("CREATE TABLE mixed (owner, n, body);\nCREATE INDEX by_n ON mixed (n, body);"))
    rows = [(draw.randrange(-12, 12), draw.random(), draw.choice([3, 20, 60, 700])) for _ in range(3000)]
    rows = [(owner, n, b"<%03d>" % owner * size) for owner, n, size in rows]
    await db.write(lambda tx: tx.many("INSERT INTO mixed VALUES (?, ?, ?)", rows))
    other = spawn(CHURNS, store)
    other.stdout.readline()
    for owner in range(12):
        await db.write(lambda tx, owner=owner: tx.run("DELETE FROM mixed WHERE owner = ?", owner))
        await db.purge()
        assert b"<%03d>" % owner not in bytes_on_disk(store)
    kept = int(other.communicate("\n")[0]) + sum(owner < 0 for owner, _, _ in rows)
    assert not re.search(rb"<0\d\d>", bytes_on_disk(store))
    assert await db.read(lambda tx: tx.all("PRAGMA integrity_check")) == [("ok",)]
    assert await db.read(lambda tx: tx.value("SELECT count(*) FROM mixed")) == kept


async def test_a_purge_with_nothing_to_remove_writes_nothing(db, store):
    await db.write(add_note(b"kept"))
    await db.purge()
    before = store.stat().st_mtime_ns
    await db.purge()
    assert store.stat().st_mtime_ns == before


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
