"""A damaged store or episode file: a clear error, never a wrong answer, and the rest is still there."""

import contextlib
import os
import sqlite3

import pytest
from support.agents import Shop, parked
from support.command import lobes as command
from support.panels import Says

import lobes


def change(store, table, column, old, new, where="1"):
    """As a flipped bit would: the record keeps its length, and stays JSON."""
    with contextlib.closing(sqlite3.connect(store.path, isolation_level=None)) as db:
        rows = db.execute(f"SELECT rowid, {column} FROM {table} WHERE {where}").fetchall()
        rowid, record = next(row for row in rows if old in row[1])
        db.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (record.replace(old, new, 1), rowid))


@pytest.fixture
async def shop(claude):
    shop = Shop()
    shop.clerk = shop.agent(store="app.db")
    claude.call("refund", cents=100)
    [shop.call] = await parked(shop.clerk.run("Refund it", session="hurt"))
    claude.reply("Hello.", times=None)
    await shop.clerk.run("Hi", session="whole")
    return shop


@pytest.mark.parametrize(("table", "column"), [("entries", "entry"), ("sessions", "about")])
async def test_a_changed_amount_is_never_paid(shop, table, column):
    change(shop.clerk.store, table, column, b'"cents":100', b'"cents":900')
    with pytest.raises(lobes.StoreError, match="session 'hurt' is damaged"):
        await shop.clerk.resume("hurt", approve=[shop.call.id])
    assert shop.started == []
    assert len((await shop.clerk.run("Again", session="whole")).episode.exchanges) == 2
    assert await shop.clerk.erase("hurt") == 1
    assert [it.id for it in await shop.clerk.sessions()] == ["whole"]


async def test_a_lost_entry_is_noticed(shop):
    await shop.clerk.store.write(lambda tx: tx.run("DELETE FROM entries WHERE session = 1 AND seq = 1"))
    with pytest.raises(lobes.StoreError, match="session 'hurt' is damaged"):
        await shop.clerk.episode("hurt")


async def test_a_changed_cost_is_never_reported(shop):
    change(shop.clerk.store, "spend", "figures", b" 0 ", b" 8 ", "session = 'hurt'")
    with pytest.raises(lobes.StoreError, match="spend is damaged"):
        await lobes.costs(store="app.db")
    assert (await shop.clerk.session("whole")).cost.total > 0


async def test_a_damaged_fact_is_named_and_can_be_deleted(claude):
    agent = lobes.Agent(name="clerk", memory=True, store="app.db")
    hurt, whole = [await agent.memory.add(text, scope="s") for text in ("Owes 100", "Likes tea")]
    change(agent.store, "facts", "body", b"100", b"900")
    with pytest.raises(lobes.StoreError, match=f"fact {hurt.id} is damaged"):
        await agent.run("Hi", scope="s")
    await agent.memory.delete(hurt.id, scope="s")
    assert await agent.memory.list(scope="s") == [whole]
    assert b"owe" not in agent.store.path.read_bytes().lower().replace(b"owed", b"")


@pytest.mark.parametrize(("column", "old"), [("trail", b"0."), ("item", b"0."), ("summary", b"0.")])
async def test_a_damaged_item_is_named_and_can_be_erased(claude, column, old):
    def panel():
        return lobes.Panel([Says("a", lobes.Vote("approve", 0.5))], store="app.db")

    _, whole = [await panel().process({"id": id, "share": 0.5}) for id in ("hurt", "whole")]
    change(panel().store, "panel_items", column, old, b"1.", "id = 'hurt'")
    with pytest.raises(lobes.StoreError, match="item 'hurt' is damaged"):
        await panel().process({"id": "new"} if column == "summary" else {"id": "hurt", "share": 0.5})
    assert await panel().get("whole") == whole
    await panel().erase("hurt")
    assert (await panel().process({"id": "new"})).status == "escalated"


async def test_a_damaged_answer_of_a_job_is_asked_again(claude, caplog):
    claude.reply(lambda request: request.prompt, times=None)

    async def run():
        return [row.result.output async for row in lobes.Atom().map(["pay 100", "pay 5"], job="j", store="app.db")]

    await run()
    change(lobes.Agent(name="clerk", store="app.db").store, "job_rows", "tape", b"pay 100", b"pay 900")
    assert await run() == ["pay 100", "pay 5"]
    assert claude.count == 3 and "damaged" in caplog.text


@pytest.mark.parametrize("harm", ["cut", "header", "pages", "schema"])
def test_the_commands_name_a_damaged_file_and_leave_it_as_it_is(claude, tmp_path, harm):
    claude.reply("Hello.")
    agent = lobes.Agent(name="clerk", store=tmp_path / "app.db")
    agent.run_sync("Hi", session="s")
    agent.store.disconnect()
    path, size = agent.store.path, agent.store.path.stat().st_size
    if harm == "cut":
        os.truncate(path, size // 2)
    elif harm == "schema":
        path.write_bytes(path.read_bytes().replace(b"CREATE TABLE facts", b"CREATE T\xffBLE facts"))
    else:
        with path.open("r+b") as file:
            file.seek(0 if harm == "header" else 4096)
            file.write(b"\xff" * (100 if harm == "header" else size - 4096))
    before = path.read_bytes()
    for args in (["sessions", "list"], ["sessions", "show", "s"], ["costs"], ["run", "Hi", "--session", "s"]):
        run = command(*args, "--store", tmp_path / "app.db")
        assert run.exit_code == 1 and "is damaged" in run.stderr, run.stderr
    assert path.read_bytes() == before


def test_a_cut_or_overwritten_episode_file_is_named_and_left_as_it_is(claude, tmp_path):
    claude.reply("Hello.")
    path = tmp_path / "talk.json"
    command("ask", "Hi", "--episode", path)
    whole = path.read_bytes().strip()
    for end in range(1, len(whole)):
        with pytest.raises(lobes.ConfigError, match="damaged"):
            lobes.Episode.loads(whole[:end])
    for damaged in (whole[:-9], bytes(len(whole)), whole[:50] + b"\xff" * 20 + whole[70:]):
        path.write_bytes(damaged)
        run = command("ask", "More", "--episode", path)
        assert run.exit_code == 2 and "talk.json" in run.stderr and "damaged" in run.stderr
        assert path.read_bytes() == damaged and claude.count == 1
