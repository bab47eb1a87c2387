import enum
import pickle
import shutil
import traceback

import pytest

from lobes import ConfigError, LobesError, StoreError, upgrade_store
from lobes._util import redirect
from lobes.store import NO_SCOPE, check_key, format, need_store, open_store, scope_key
from lobes.store.keys import MAX_KEY_BYTES


def mark(tx):
    tx.run("CREATE TABLE marked (id INTEGER)")


def is_marked(tx):
    return "marked" in tx.tables()


def test_no_store_unless_one_is_named(monkeypatch, tmp_path):
    with pytest.raises(ConfigError, match=r"a panel needs a store.*LOBES_STORE"):
        need_store(open_store(None), "a panel")
    monkeypatch.setenv("LOBES_STORE", str(tmp_path / "a.db"))
    db = open_store(None)
    assert db.path == tmp_path / "a.db" and open_store(db) is db
    assert not list(tmp_path.iterdir())


async def test_a_relative_path_is_fixed_when_it_is_named(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    db = open_store("data/a.db")
    monkeypatch.chdir(tmp_path.parent)
    await db.write(mark)
    assert open_store(tmp_path / "data" / ".." / "data" / "a.db").pool is db.pool
    assert await pickle.loads(pickle.dumps(db)).read(is_marked)


async def test_each_memory_store_is_its_own():
    one, other = open_store(":memory:"), open_store(":memory:")
    await one.write(mark)
    assert await one.read(is_marked) and not await other.read(is_marked)


@pytest.mark.parametrize("spec", ["real.db", ":memory:", "postgresql://u:p@127.0.0.1:9/real"])
async def test_a_redirect_is_honoured_at_each_use(spec, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    db, other = open_store(spec), open_store("other.db")
    for sandbox in ("first", "second"):
        monkeypatch.setattr(redirect, "current", redirect.Redirect("", "", tmp_path / sandbox))
        assert not await db.read(is_marked)
        await db.write(mark)
        assert await db.read(is_marked) and not await other.read(is_marked)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["first", "second"]


@pytest.mark.parametrize("spec", ["", " ", "a\0b", 7, b"a.db", "sqlite:///a.db", "postgresql+psycopg://u@h/d"])
def test_what_names_no_store_is_refused(spec):
    with pytest.raises(ConfigError):
        open_store(spec)


@pytest.mark.parametrize(
    "spec",
    [
        "postgresql://dana:hunter2@127.0.0.1:9/app",
        "postgres://127.0.0.1:9/app?password=hunter2",
        "postgresql://127.0.0.1:9/app?password=x@hunter2",
        "postgresql://dana:x@hunter2@127.0.0.1:9/app",
        "postgresql://localhost:9/hunter2@127.0.0.1:9/app",
        "postgresql://dana:hunter2?x@127.0.0.1:9/app",
        "postgresql://dana:hunter2%zz@127.0.0.1:9/app",
        "postgresql://localhost:hunter2/app",
        "postgresql:/dana:hunter2@127.0.0.1:9/app",
        "host=127.0.0.1 password=hunter2",
    ],
)
async def test_a_password_reaches_no_repr_and_no_error(spec):
    pytest.importorskip("psycopg")
    shown = ""
    with pytest.raises(LobesError) as caught:
        db = open_store(spec)
        shown = repr(db)
        await db.read(is_marked)
    assert "hunter2" not in shown + "".join(traceback.format_exception(caught.value))


async def test_a_newer_store_is_refused_untouched(store):
    db = open_store(store)
    await db.write(lambda tx: tx.run("UPDATE lobes_format SET version = 99"))
    db.disconnect()
    before = db.path and db.path.read_bytes()
    with pytest.raises(StoreError, match=r"format 99.*upgrade lobes"):
        await db.write(mark)
    assert before == (db.path and db.path.read_bytes())


async def test_migrations_apply_in_order_and_whole_or_not_at_all(store, monkeypatch, tmp_path):
    db = open_store(store)
    await db.write(mark)
    db.disconnect()
    folder, current = shutil.copytree(format.FOLDER, tmp_path / "formats"), format.FORMAT
    scripts = [folder / str(current + step) / "next.sql" for step in (1, 2)]
    for script, text in zip(scripts, ["ALTER TABLE marked ADD body TEXT;", "NONSENSE;"], strict=True):
        script.parent.mkdir()
        script.write_text(text)
    monkeypatch.setattr(format, "FOLDER", folder)
    monkeypatch.setattr(format, "FORMAT", current + 2)
    with pytest.raises(StoreError, match="NONSENSE"):
        await upgrade_store(db)
    scripts[1].write_text("-- A comment; with a semicolon.\nINSERT INTO marked VALUES (1, 'a;b');\n")
    assert await upgrade_store(db) == (current, current + 2)
    assert await db.read(lambda tx: tx.all("SELECT * FROM marked, lobes_format")) == [(1, "a;b", current + 2)]


@pytest.mark.parametrize("key", ["", None, 7, "a\0b", "a\nb", "a\x1fb", "\x9b", "\ud800", "é" * MAX_KEY_BYTES])
def test_unfit_keys_are_refused(key):
    with pytest.raises(ConfigError, match="the session id"):
        check_key(key, "session id")


def test_fit_keys_are_unchanged():
    for key in ["Ticket 42", " a ", "é\U0001f600", "x" * MAX_KEY_BYTES, "%'?"]:
        assert check_key(key, "session id") == key
    plain = check_key(enum.Enum("Tenant", {"ACME": "acme"}, type=str).ACME, "scope")
    assert (plain, type(plain)) == ("acme", str)


def test_no_real_scope_is_stored_like_no_scope():
    assert scope_key(None) == NO_SCOPE
    with pytest.raises(ConfigError):
        scope_key(NO_SCOPE)
