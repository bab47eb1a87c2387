import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.stores import Gate, add_note, notes

from lobes import StoreError
from lobes.store import open_store, pool


async def test_values_come_back_exactly(db):
    row = (2**63 - 1, 0.1 + 0.2, "100% ? $1 '; é\U0001f600", bytes(range(256)) * 3, None)

    def work(tx):
        tx.define("CREATE TABLE kinds (i INTEGER, r REAL, t TEXT, b BLOB, n TEXT);")
        tx.many("INSERT INTO kinds VALUES (?, ?, ?, ?, ?)", [row, (True, 1.0, "Z", b"", None)])

    await db.write(work)
    found = await db.read(lambda tx: list(tx.each("SELECT * FROM kinds WHERE i > ? ORDER BY t", 0)))
    assert repr(found) == repr([row, (1, 1.0, "Z", b"", None)])
    assert repr(await db.read(lambda tx: tx.value("SELECT sum(i) FROM kinds WHERE i = ?", True))) == "1"


async def test_the_clock_is_in_milliseconds(db):
    assert await db.read(lambda tx: tx.now) / 1000 == pytest.approx(time.time(), abs=30)
    assert await db.write(lambda tx: tx.now) / 1000 == pytest.approx(time.time(), abs=30)


async def test_a_failing_write_takes_nothing_from_its_neighbours(db):
    committed = []

    def work(number):
        def run(tx):
            tx.run("INSERT INTO notes VALUES (?, ?)", number, b"%d" % number)
            tx.on_commit(lambda: committed.append(number))
            if number % 10 == 3:
                raise KeyError(number)
            if number == 55:
                tx.run("INSERT INTO notes VALUES (?, ?)", number, b"twice")
            return number

        return run

    results = await asyncio.gather(*(db.write(work(number)) for number in range(100)), return_exceptions=True)
    good = [number for number in range(100) if number % 10 != 3 and number != 55]
    assert [result for result in results if isinstance(result, int)] == good == sorted(committed)
    assert await db.read(notes) == [b"%d" % number for number in good]
    assert isinstance(results[3], KeyError) and isinstance(results[55], StoreError)


async def test_a_statement_that_is_not_waited_for_still_decides_the_write(db):
    insert = "INSERT INTO notes VALUES (?, ?)"
    with pytest.raises(StoreError, match=r"(?i)unique"):
        await db.write(lambda tx: (tx.send(insert, 1, b"a"), tx.send(insert, 1, b"b"), tx.send(insert + " ", 2, b"c")))
    with pytest.raises(KeyError):
        await db.write(lambda tx: (tx.send(insert, tx.now, b"d"), tx.require(KeyError, "SELECT 1 FROM claims")))
    with pytest.raises(ZeroDivisionError):
        await db.write(lambda tx: (tx.send(insert, 4, b"e"), 1 / 0))
    rows = await db.write(lambda tx: tx.send(insert + " RETURNING id", 5, b"kept")())
    await db.write(lambda tx: tx.send(insert + " ", 6, b"too"))
    assert rows == [(5,)] and await db.read(notes) == [b"kept", b"too"]


async def test_a_write_may_be_larger_than_any_buffer(db):
    bodies = [b"%d" % number for number in range(3000)] + [bytes(range(256)) * 40_000, b"last"]
    await db.write(lambda tx: tx.many("INSERT INTO notes VALUES (?, ?)", enumerate(bodies)))
    assert await db.read(notes) == bodies


async def test_waiting_writes_share_a_commit(tmp_path):
    db, gate, statements = open_store(tmp_path / "a.db"), Gate(), []
    first = asyncio.create_task(db.write(lambda tx: (tx.db.set_trace_callback(statements.append), gate())))
    await gate.reached()
    rest = asyncio.gather(*(db.write(lambda tx: None) for _ in range(100)))
    await asyncio.sleep(0)
    gate.open()
    await asyncio.gather(first, rest)
    assert statements.count("COMMIT") == 2


async def test_a_read_neither_waits_for_a_write_nor_sees_it(db):
    gate = Gate()
    write = asyncio.create_task(db.write(lambda tx: (add_note(b"new")(tx), gate())))
    await gate.reached()
    assert await db.read(notes) == []
    gate.open()
    await write
    assert await db.read(notes) == [b"new"]


async def test_a_read_sees_one_snapshot(db):
    gate = Gate()
    read = asyncio.create_task(db.read(lambda tx: (notes(tx), gate(), notes(tx))))
    await gate.reached()
    await db.write(add_note(b"new"))
    gate.open()
    assert await read == ([], None, [])


async def test_a_read_cannot_write(db):
    with pytest.raises(StoreError, match=r"read.?only"):
        await db.read(add_note(b"x"))
    assert await db.read(notes) == []


@pytest.mark.parametrize("how", ["row", "name"])
async def test_locks_lose_no_update(db, how):
    await db.write(add_note(b"0"))

    def increment(tx):
        if how == "name":
            tx.lock("notes", "1")
        (body,) = (tx.locked if how == "row" else tx.one)("SELECT body FROM notes")
        tx.run("UPDATE notes SET body = ?", b"%d" % (int(body) + 1))

    await asyncio.gather(*(db.write(increment) for _ in range(100)))
    assert await db.read(notes) == [b"100"]


async def test_a_write_that_raises_cancelled_wrote_nothing(db):
    gate = Gate()
    write = asyncio.create_task(db.write(lambda tx: (add_note(b"no")(tx), gate())))
    await gate.reached()
    write.cancel()
    with pytest.raises(asyncio.CancelledError):
        await write
    gate.open()
    await db.write(add_note(b"yes"))
    db.disconnect()
    assert await db.read(notes) == [b"yes"]


async def test_a_late_cancellation_lets_the_write_return_and_strikes_next(db):
    gate, seen = Gate(), []

    async def caller():
        seen.append(await db.write(lambda tx: (tx.on_commit(gate), add_note(b"kept")(tx))[1]))
        seen.append(await db.write(add_note(b"never")))

    task = asyncio.create_task(caller())
    await gate.reached()
    task.cancel()
    await asyncio.sleep(0)
    gate.open()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert seen == [1] and await db.read(notes) == [b"kept"]


async def test_a_time_out_that_came_too_late_leaves_no_stray_cancellation(db):
    async with asyncio.timeout(0):
        await db.write(lambda tx: (time.sleep(0.02), add_note(b"kept")(tx)), shield=True)
    await asyncio.sleep(0.01)
    assert await db.read(notes) == [b"kept"]


async def test_callers_cancelled_at_any_moment_know_what_was_written(db):
    returned = []

    async def caller(name):
        for number in range(10**6):
            body = b"%d-%d" % (name, number)
            await db.write(add_note(body))
            returned.append(body)

    tasks = [asyncio.create_task(caller(name)) for name in range(60)]
    for task in tasks:
        await asyncio.sleep(0.002)
        task.cancel()
    await asyncio.wait(tasks)
    db.disconnect()
    assert all(task.cancelled() for task in tasks)
    assert returned and sorted(await db.read(notes)) == sorted(returned)


def test_one_store_serves_many_loops_and_threads(db):
    with ThreadPoolExecutor(4) as threads:
        ids = list(threads.map(lambda _: asyncio.run(db.write(add_note(b"x"))), range(40)))
    assert sorted(ids) == list(range(1, 41))


@pytest.mark.parametrize("memory", [False, True])
async def test_idle_threads_end_and_come_back(tmp_path, monkeypatch, memory):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.01)
    db = open_store(":memory:" if memory else tmp_path / "a.db")
    await db.write(lambda tx: tx.run("CREATE TABLE notes AS SELECT 1 AS id, 'kept' AS body"))
    while db.pool.writes.workers:
        await asyncio.sleep(0.01)
    assert [path.name for path in tmp_path.iterdir()] == ([] if memory else ["a.db"])
    assert await db.read(notes) == ["kept"]


FORKS = """
import asyncio, os, sys, threading
from lobes.store import open_store
db = open_store(sys.argv[1])
def add(times):
    for _ in range(times):
        asyncio.run(db.write(lambda tx: tx.run("INSERT INTO notes (body) VALUES (?)", b"x")))
add(1)
busy = threading.Thread(target=add, args=(99,))
busy.start()
children = []
for _ in range(4):
    children.append(os.fork())
    if not children[-1]:
        add(25)
        os._exit(0)
busy.join()
db.disconnect()
sys.exit(any([os.waitpid(child, 0)[1] for child in children]))
"""


async def test_forking_while_writing_loses_nothing(db, store, spawn):
    db.disconnect()
    assert spawn(FORKS, store).wait(60) == 0
    assert len(await db.read(notes)) == 200


FIRST_USE = """
import asyncio, os, sys
from lobes.store import Claim, open_store
db = open_store(sys.argv[1])
db.pool
print(flush=True)
input()
asyncio.run(db.write(Claim(db, str(os.getpid()), what="it").take))
"""


async def test_many_processes_create_one_store_at_once(store, spawn):
    children = [spawn(FIRST_USE, store) for _ in range(6)]
    for child in children:
        child.stdout.readline()
    for child in children:
        print(file=child.stdin, flush=True)
    assert [child.wait(60) for child in children] == [0] * 6
    assert await open_store(store).read(lambda tx: tx.value("SELECT count(*) FROM claims")) == 6


async def test_a_faulty_callback_does_not_stop_the_store(db):
    with pytest.raises(ZeroDivisionError):
        await db.write(lambda tx: tx.on_commit(lambda: 1 / 0))
    assert await db.write(add_note(b"next")) == 1
