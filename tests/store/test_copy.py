import pytest
from support.stores import add_note, notes

from lobes import ConfigError, StoreError
from lobes.store import Claim, open_store
from lobes.store.copy import copy_store

NOTES = "CREATE TABLE notes (id INTEGER PRIMARY KEY AUTOINCREMENT, body BLOB, weight REAL, title TEXT);"
ROWS = [(b"\0\xff\\N%d" % number, 1 / (number + 1), "é\t\\N" if number % 2 else None) for number in range(1000)]


async def with_notes(spec, rows=()):
    db = open_store(spec)
    await db.write(lambda tx: tx.define(NOTES))
    await db.write(lambda tx: tx.many("INSERT INTO notes (body, weight, title) VALUES (?, ?, ?)", rows))
    return db


async def test_there_and_back_again(store, tmp_path):
    first = await with_notes(tmp_path / "first.db", ROWS)
    await first.write(lambda tx: (tx.run("DELETE FROM notes WHERE id = 1000"), Claim(first, "it", what="it").take(tx)))
    middle, last = await with_notes(store), await with_notes(tmp_path / "last.db")
    assert (await copy_store(first, middle))["notes"] == 999
    assert (await copy_store(middle, last))["notes"] == 999
    assert await last.read(lambda tx: tx.all("SELECT body, weight, title FROM notes ORDER BY id")) == ROWS[:-1]
    for db in (middle, last):
        assert await db.write(add_note(b"next")) == 1001
        assert await db.read(lambda tx: tx.all("SELECT * FROM claims")) == []


async def test_a_target_that_holds_data_is_left_alone(store, tmp_path):
    source, target = await with_notes(tmp_path / "source.db", ROWS), await with_notes(store, ROWS[:1])
    with pytest.raises(ConfigError, match="already holds data"):
        await copy_store(source, target)
    assert await target.read(notes) == [ROWS[0][0]]


async def test_a_copy_that_differs_is_not_committed(tmp_path):
    source, target = await with_notes(tmp_path / "source.db", ROWS), await with_notes(tmp_path / "target.db")
    spoil = "CREATE TRIGGER spoil AFTER INSERT ON notes BEGIN UPDATE notes SET title = 'x' WHERE id = 7; END"
    await target.write(lambda tx: tx.run(spoil))
    with pytest.raises(StoreError, match="notes did not read back"):
        await copy_store(source, target)
    assert await target.read(notes) == []


async def test_a_damaged_source_is_blamed_and_nothing_is_copied(store, tmp_path):
    source, target = await with_notes(tmp_path / "source.db", ROWS), await with_notes(store)
    source.disconnect()
    source.path.write_bytes(source.path.read_bytes()[:-4096] + b"\xff" * 4096)
    with pytest.raises(StoreError, match=r"source\.db is damaged"):
        await copy_store(source, target)
    assert await target.read(notes) == []


async def test_a_missing_source_makes_no_files(tmp_path):
    with pytest.raises(ConfigError, match="there is no store"):
        await copy_store(open_store(tmp_path / "typo.db"), open_store(tmp_path / "target.db"))
    assert not list(tmp_path.iterdir())
