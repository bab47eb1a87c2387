import asyncio
import contextlib
import time

import pytest
from support.postgres import PASSWORD
from support.stores import Gate, add_note, notes

import lobes
from lobes import StoreError
from lobes.store import Claim, claims, is_held, open_store, pool

pytestmark = pytest.mark.cluster
psycopg = pytest.importorskip("psycopg")
pipeline = pytest.importorskip("lobes.store.pipeline")


@pytest.fixture
def store(postgres):
    yield postgres.new_database()
    postgres.start()


@pytest.mark.parametrize("mode", ["fast", "immediate"])
async def test_each_write_lands_once_across_a_restart(db, postgres, mode):
    claim, written = Claim(db, "it", what="it"), []
    await db.write(claim.take)
    restart = asyncio.create_task(asyncio.to_thread(lambda: (time.sleep(0.2), postgres.restart(mode))))

    async def writer(name):
        while not restart.done():
            written.append(body := b"%d-%d" % (name, len(written)))
            await db.write(add_note(body))

    await asyncio.gather(restart, *map(writer, range(12)))
    assert sorted(await db.read(notes)) == sorted(written)
    await db.write(claim.release)


class Relay:
    """Passes connections on to the server, and cuts one at its next COMMIT."""

    def __init__(self, port):
        self.port = port
        self.cut = None
        self.then_refuse = False

    async def serve(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self.port)
        answers = asyncio.create_task(self.pass_on(from_server, to_client))
        with contextlib.closing(to_client), contextlib.closing(to_server):
            while data := await from_client.read(65536):
                if self.cut and b"COMMIT\0" in data:
                    answers.cancel()
                    if self.cut == "after":
                        to_server.write(data)
                    if self.then_refuse:
                        self.server.close()
                    self.cut = None
                    break
                to_server.write(data)

    async def pass_on(self, reader, writer):
        while data := await reader.read(65536):
            writer.write(data)


@pytest.fixture
async def relay(db, store, postgres):
    relay = Relay(postgres.port)
    relay.server = await asyncio.start_server(relay.serve, "127.0.0.1", 0)
    relay.db = open_store(store.replace(f":{postgres.port}/", f":{relay.server.sockets[0].getsockname()[1]}/"))
    await relay.db.write(add_note(b"first"))
    yield relay
    relay.db.disconnect()
    relay.server.close()


@pytest.mark.parametrize(("cut", "runs"), [("before", 2), ("after", 1)])
async def test_a_commit_that_got_no_answer_is_settled(db, relay, cut, runs):
    ids, committed = [], []
    relay.cut = cut
    await relay.db.write(lambda tx: (ids.append(add_note(b"once")(tx)), tx.on_commit(lambda: committed.append(1))))
    assert (len(ids), committed) == (runs, [1])
    await relay.db.write(add_note(b"last"))
    assert await db.read(notes) == [b"first", b"once", b"last"]


async def test_a_commit_that_cannot_be_settled_is_reported(relay, monkeypatch):
    monkeypatch.setattr(pool, "PATIENCE_SECONDS", 0.3)
    relay.cut, relay.then_refuse = "after", True
    with pytest.raises(StoreError, match="may or may not have been committed"):
        await relay.db.write(add_note(b"unsure"))


async def test_an_outage_is_an_error_and_the_store_works_after_it(db, postgres, monkeypatch):
    monkeypatch.setattr(pool, "PATIENCE_SECONDS", 0.3)
    postgres.stop()
    with pytest.raises(StoreError, match=r"cannot be reached.*refused") as caught:
        await db.write(add_note(b"no"))
    assert caught.value.retryable and PASSWORD not in str(caught.value)
    postgres.start()
    await db.write(add_note(b"yes"))
    assert await db.read(notes) == [b"yes"]


async def test_a_write_that_reads_nothing_can_be_withdrawn_during_an_outage(db, postgres):
    postgres.stop()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(db.write(lambda tx: tx.send("INSERT INTO notes (body) VALUES (?)", b"no")), 0.3)
    postgres.start()
    assert await db.read(notes) == []


async def test_prepared_statements_do_not_pile_up(db, monkeypatch):
    monkeypatch.setattr(pipeline, "MAX_PREPARED", 5)
    for number in range(30):
        assert await db.read(lambda tx, number=number: tx.value(f"SELECT {number} + ?", 1)) == number + 1
    assert await db.read(lambda tx: tx.value("SELECT count(*) FROM pg_prepared_statements")) <= 5


async def test_a_wrong_password_is_named(store):
    with pytest.raises(StoreError, match="password authentication failed") as caught:
        await open_store(store.replace(PASSWORD, "wrong")).read(notes)
    assert not caught.value.retryable


async def test_a_failover_is_waited_out(db, postgres):
    postgres.stop()
    postgres.start(standby=True)
    write = asyncio.create_task(db.write(add_note(b"once")))
    await asyncio.sleep(0.5)
    postgres.promote()
    await write
    assert await db.read(notes) == [b"once"]


async def test_shielded_writes_outlast_an_outage_and_keep_no_other_waiting(db, postgres, monkeypatch):
    monkeypatch.setattr(pool, "PATIENCE_SECONDS", 0.2)
    postgres.stop()
    results = asyncio.gather(*(db.write(add_note(b"result"), shield=True) for _ in range(20)))
    await asyncio.sleep(0.5)
    with pytest.raises(StoreError, match="cannot be reached"):
        await db.write(add_note(b"no"))
    postgres.start()
    await results
    assert await db.read(notes) == [b"result"] * 20


async def test_a_long_outage_does_not_cut_a_tool_that_calls_an_atom(api, store, postgres, monkeypatch):
    monkeypatch.setattr(pool, "PATIENCE_SECONDS", 0.2)

    async def advise():
        postgres.stop()
        asking = asyncio.create_task(lobes.Atom().ask("Well?"))
        with pytest.raises(StoreError):  # An ordinary write has run out of patience by then.
            await asyncio.wait([asking], timeout=0.5)
            await open_store(store).write(add_note(b"no"))
        postgres.start()
        monkeypatch.setattr(pool, "PATIENCE_SECONDS", 30)
        return (await asking).output

    api.call("advise")
    api.reply("Go ahead.", when="Well?")
    api.reply(lambda request: request.prompt)
    result = await lobes.Agent(tools=[advise], store=store).run("Ask", session="s")
    assert (result.output, result.cost.total) == ("Go ahead.", api.bill)


ELSEWHERE = """
import asyncio, sys
from lobes.store import Claim, claims, holders, open_store, postgres
claims.this_process = postgres.this_process = lambda: holders.Process("elsewhere", 1, 1)
claims.LEASE_SECONDS, claims.BEAT_SECONDS = 0, 60
claim = Claim(open_store(sys.argv[1]), "it", what="it")
asyncio.run(claim.store.write(claim.take))
print("held", flush=True)
input()
"""


async def test_a_silent_holder_on_another_machine_keeps_its_claim_while_it_is_connected(db, store, spawn, monkeypatch):
    monkeypatch.setattr(claims, "LEASE_SECONDS", 0.1)
    holder = spawn(ELSEWHERE, store)
    assert holder.stdout.readline() == "held\n"
    await asyncio.sleep(0.2)
    assert await db.read(lambda tx: is_held(tx, "it"))
    holder.communicate("\n")
    await db.write(lambda tx: tx.lock("process", "elsewhere 1 1"))  # Waits until the server has seen it go.
    assert not await db.read(lambda tx: is_held(tx, "it"))


async def test_a_lease_that_ran_out_during_an_outage_stands_until_it_could_have_been_renewed(db, postgres, monkeypatch):
    await db.write(lambda tx: tx.run("INSERT INTO claims VALUES ('it', 1, 0, 'elsewhere', 1, 1)"))
    postgres.restart()
    assert await db.read(lambda tx: is_held(tx, "it"))
    monkeypatch.setattr(claims, "LEASE_SECONDS", 0.001)
    assert not await db.read(lambda tx: is_held(tx, "it"))


async def test_a_frozen_write_loses_its_locks_and_runs_again(db):
    gate = Gate()
    frozen = asyncio.create_task(db.write(lambda tx: (tx.lock("it"), add_note(b"thawed")(tx), gate())))
    await gate.reached()
    await db.write(lambda tx: (tx.lock("it"), add_note(b"other")(tx)))
    gate.open()
    await frozen
    assert await db.read(notes) == [b"other", b"thawed"]


async def test_a_deadlock_is_retried(db):
    def work(first, second):
        return lambda tx: (tx.lock(first), notes(tx), time.sleep(0.2), tx.lock(second), add_note(first.encode())(tx))

    await asyncio.gather(db.write(work("a", "b")), db.write(work("b", "a")))
    assert sorted(await db.read(notes)) == [b"a", b"b"]


async def test_the_database_may_be_shared_but_not_the_schema(store):
    with psycopg.connect(store, autocommit=True) as theirs:
        theirs.execute("CREATE TABLE spend (x int); CREATE SCHEMA lobes; CREATE TABLE lobes.orders (x int)")
        with pytest.raises(StoreError, match="another program's"):
            await open_store(store).read(notes)
        theirs.execute("DROP TABLE lobes.orders")
    assert await open_store(store).read(lambda tx: tx.all("SELECT figures FROM spend")) == []
