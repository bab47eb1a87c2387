"""Stores of format 1 are migrated whole, and the release that wrote them is shut out."""

import contextlib
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.bulk import collect, outputs
from support.panels import respond
from support.stores import everything

import lobes
from lobes.cli.main import main
from lobes.store import format, open_store
from lobes.store.copy import copy_store

HERE = Path(__file__).parent
RELEASE = "e695ab5"
TURNS = "SELECT name, number, seq, idempotency_key FROM turns JOIN sessions ON id = session ORDER BY name, number"


@pytest.fixture
def frozen(tmp_path):
    return shutil.copyfile(HERE / "1" / "store.db", tmp_path / "old.db")


def connect(path):
    return contextlib.closing(sqlite3.connect(path, isolation_level=None))


async def test_a_damaged_entry_or_record_of_spend_does_not_stop_a_migration(frozen):
    with connect(frozen) as old:
        old.execute("UPDATE entries SET entry = substr(entry, 1, 30) WHERE session = 2")
        old.execute("UPDATE entries SET entry = CAST(x'ff00' AS TEXT) WHERE session = 2 AND seq = 1")
        old.execute("UPDATE spend SET figures = x'00', day = '2020-01-01' WHERE session = 'parked'")
    assert await open_store(frozen).read(lambda tx: tx.all(TURNS)) == [("done", 1, 0, "first"), ("parked", 1, 0, "")]
    assert (await lobes.costs(frozen, since="2021-01-01")).total.usage.requests == 10
    with pytest.raises(lobes.StoreError, match="record of spend is damaged"):
        await lobes.costs(frozen)


async def test_an_entry_on_a_damaged_page_does_not_stop_a_migration(frozen):
    with connect(frozen) as old:
        old.execute("INSERT INTO entries VALUES (2, 99, ?)", [b'{"kind":"user"' + b"~" * 20_000])
    content = bytearray(frozen.read_bytes())
    page = next(
        at for at in range(0, len(content), 4096) if content[at + 4 : at + 4096] == b"~" * 4092 and content[at + 3]
    )
    content[page : page + 4096] = b"\xff" * 4096
    frozen.write_bytes(content)
    db = open_store(frozen)
    assert await db.read(lambda tx: tx.all(TURNS)) == [("done", 1, 0, "first"), ("parked", 1, 0, "")]
    with pytest.raises(lobes.StoreError, match="is damaged"):
        await db.read(lambda tx: tx.all("SELECT entry FROM entries"))


async def test_a_live_claim_stops_a_migration_and_an_open_connection_writes_nothing_after_one(frozen):
    with connect(frozen) as old:
        old.execute(write := "UPDATE sessions SET status = status")
        old.execute("INSERT INTO claims VALUES ('it', 1, 1 << 62, 'elsewhere', 7)")
        with pytest.raises(lobes.StoreError, match=r"older lobes \(process 7\) is at work") as caught:
            await lobes.upgrade_store(frozen)
        assert caught.value.retryable and old.execute("SELECT * FROM lobes_format").fetchall() == [(1,)]
        old.execute("UPDATE claims SET expires = 0")
        assert await lobes.upgrade_store(frozen) == (1, format.FORMAT)
        for statement in (write, "DELETE FROM entries", "INSERT INTO job_outputs VALUES ('j', x'00')"):
            with pytest.raises(sqlite3.OperationalError, match="upgrade_lobes"):
                old.execute(statement)


async def test_a_copy_of_an_older_store_is_migrated_and_its_source_is_not(frozen, store):
    assert (await copy_store(open_store(frozen), open_store(store)))["sessions"] == 2
    with connect(frozen) as old:
        assert old.execute("SELECT * FROM lobes_format").fetchall() == [(1,)]
    for query in (TURNS, "SELECT * FROM lobes_format", "SELECT * FROM entries ORDER BY session, seq"):
        copied, migrated = [await open_store(it).read(lambda tx, query=query: tx.all(query)) for it in (store, frozen)]
        assert copied == migrated != []
    assert await lobes.costs(store) == await lobes.costs(frozen)


@pytest.fixture(scope="session")
def released_source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    archive = ["git", "archive", "-o", folder / "src.tar", RELEASE, "src"]
    if not shutil.which("git") or subprocess.run(archive, cwd=HERE.parents[1], capture_output=True).returncode:
        pytest.skip("the release of format 1 is not in this checkout's history")
    subprocess.run(["tar", "xf", "src.tar"], cwd=folder, check=True)
    return folder / "src"


@pytest.fixture
def released(released_source, store, api):
    """`released(command)` gives a command to one process of the released lobes, and returns its answer."""
    api.reply(respond("approve"), when=lambda request: '"id"' in request.prompt, times=None)
    api.call("refund", cents=5, when="Refund")
    api.reply(lambda request: request.prompt[:6].upper(), times=None)
    api.batching.delay = 1000
    command, env = [sys.executable, HERE / "released.py", store], {**os.environ, "PYTHONPATH": str(released_source)}
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def tell(line):
            print(line, file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        yield tell
        process.kill()


def upgrade(store):
    return CliRunner().invoke(main, ["store", "upgrade", "--store", store, "--json"], catch_exceptions=False)


@pytest.mark.slow
def test_the_released_lobes_holds_up_an_upgrade_and_writes_nothing_after_it(released, store):
    assert [released(command) for command in ("fill", "write", "take")] == ["ok"] * 3
    refused = upgrade(store)
    assert refused.exit_code == 1 and "is at work" in refused.stderr
    assert released("release") == "ok"
    if "://" in store:
        with pytest.raises(lobes.StoreError, match="lobes store upgrade"):
            lobes.costs_sync(store)
        assert released("write") == "ok"
        assert json.loads(upgrade(store).stdout) == {"from": 1, "to": format.FORMAT}
    before = open_store(store).pool.wait_for(everything, "read")
    for command in ("write", "submit", "erase", "take"):
        assert "upgrade_lobes" in released(command)
    assert re.search("upgrade_lobes|table panels has", released("rule"))  # SQLite counts the columns first.
    assert open_store(store).pool.wait_for(everything, "read") == before
    assert json.loads(upgrade(store).stdout) == {"from": format.FORMAT, "to": format.FORMAT}


@pytest.mark.slow
async def test_work_that_the_released_lobes_left_unfinished_goes_on(released, store, api):
    assert released("fill") == "ok"
    assert await lobes.upgrade_store(store) == (1, format.FORMAT)
    asked, refunds, told = api.count, [], []
    assert (await lobes.costs(store)).total.usage.requests == asked
    assert await open_store(store).read(lambda tx: tx.all(TURNS)) == [
        ("parked", 1, 0, ""),
        ("queued", 1, 0, ""),
        ("talk", 1, 0, "first"),
        ("talk", 2, 3, "zweite-ü"),
        ("talk", 3, 5, ""),
    ]

    @lobes.tool(approval=True)
    def refund(cents: int) -> str:
        """Pay back."""
        refunds.append(cents)
        return "Refunded."

    agent = lobes.Agent(name="blair", tools=[refund], store=store)
    reviewers, tell = [lobes.Reviewer("risk")], lambda decision: told.append(decision.id)
    panel = lobes.Panel(reviewers, name="deals", strategy=lobes.Unanimous(), store=store, on_resolve=tell)
    assert (await agent.run("One", session="talk", idempotency_key="first")).output == "ONE"
    assert outputs(await collect(lobes.Atom().map(["a", "b"], job="answered", store=store))) == ["A", "B"]
    for id in ("told", "owed", "owed"):
        assert (await panel.process({"id": id})).position == "approve"
    assert (told, api.count) == (["owed"], asked)

    assert (await agent.resume("queued")).output == "QUEUED"
    [call] = await agent.pending("parked")
    await agent.resume("parked", approve=[call.id])
    assert refunds == [5]
    api.advance(1000)
    assert outputs(await collect(lobes.Atom().map(["c", "d"], job="batched", store=store, batch=True))) == ["C", "D"]
    assert len(api.batches) == 1
