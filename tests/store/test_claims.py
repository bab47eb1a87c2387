import asyncio
import signal
import sys
import time

import pytest
from support.stores import add_note, notes

from lobes import SessionBusyError, StoreError
from lobes.store import Claim, ClaimLostError, claims, holders, is_held, revoke


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(claims, "BEAT_SECONDS", 0.03)
    monkeypatch.setattr(claims, "LEASE_SECONDS", 0.8)


def claim_on(db, *name):
    return Claim(db, *(name or ["it"]), what="session 'it'")


async def test_one_of_many_takers_wins(db):
    rivals = [claim_on(db) for _ in range(20)]
    results = await asyncio.gather(*(db.write(rival.take) for rival in rivals), return_exceptions=True)
    assert sum(isinstance(result, SessionBusyError) for result in results) == 19
    assert [rival.held for rival in rivals] == [result is None for result in results]


async def test_taking_and_releasing_share_the_fate_of_their_write(db):
    claim = claim_on(db)
    with pytest.raises(ZeroDivisionError):
        await db.write(lambda tx: (claim.take(tx), 1 / 0))
    assert not claim.held
    await db.write(claim.take)
    with pytest.raises(ZeroDivisionError):
        await db.write(lambda tx: (claim.release(tx), 1 / 0))
    assert claim.held and await db.read(lambda tx: is_held(tx, "it"))
    await db.write(claim.release)
    assert not claim.held and not await db.read(lambda tx: is_held(tx, "it"))


async def test_a_holder_cancelled_again_and_again_leaves_the_name_free(db):
    async def hold():
        async with claim_on(db) as claim:
            await db.write(claim.take)
            await asyncio.sleep(60)

    for step in range(30):
        task = asyncio.create_task(hold())
        await asyncio.sleep(step / 10_000)
        while not task.done():
            task.cancel()
            await asyncio.sleep(0)
        assert task.cancelled() and not await db.read(lambda tx: is_held(tx, "it"))


async def test_the_heartbeat_outlasts_a_blocked_event_loop(db, quick):
    held = [claim_on(db, str(number)) for number in range(claims.RENEWALS_PER_STATEMENT + 1)]
    await db.write(lambda tx: [claim.take(tx) for claim in held])
    time.sleep(1.5 * claims.LEASE_SECONDS)
    assert await db.read(lambda tx: tx.value("SELECT count(*) FROM claims WHERE expires > ?", tx.now)) == len(held)


async def test_a_revoked_holder_is_interrupted_and_commits_nothing(db, quick):
    with pytest.raises(ClaimLostError, match="session 'it' was cancelled"):
        async with claim_on(db) as claim, claim.interrupting():
            await db.write(claim.take)
            await db.write(lambda tx: revoke(tx, "it"))
            await asyncio.sleep(60)
    assert claim.lost
    await db.write((successor := claim_on(db)).take)
    for step in (claim.check, claim.release):
        with pytest.raises(ClaimLostError):
            await db.write(lambda tx, step=step: (add_note(b"late")(tx), step(tx)))
    assert await db.read(notes) == [] and successor.held


async def test_a_release_is_no_loss_and_other_time_outs_pass_through(db, quick):
    with pytest.raises(TimeoutError):
        async with claim_on(db) as claim, claim.interrupting():
            await db.write(claim.take)
            await db.write(claim.release)
            await asyncio.wait_for(asyncio.sleep(60), 0.1)
    assert not claim.lost


async def test_revoking_goes_by_whole_parts(db):
    names = [("a", "s", "1"), ("a", "s", "2"), ("a", "s 2", "1"), ("a", "s2", "1"), ("a", "", "s"), ("b", "s", "1")]
    held = [claim_on(db, *name) for name in names]
    await db.write(lambda tx: [claim.take(tx) for claim in held])
    assert await db.write(lambda tx: revoke(tx, "a", "s")) == 2
    assert await db.write(lambda tx: revoke(tx, "a", "")) == 1
    assert await db.read(lambda tx: [name for name in names if is_held(tx, *name)]) == [*names[2:4], names[5]]


HOLDER = """
import asyncio, sys
from lobes.store import Claim, ClaimLostError, claims, open_store
claims.LEASE_SECONDS, claims.BEAT_SECONDS = float(sys.argv[2]), 60
db = open_store(sys.argv[1])
claim = Claim(db, "it", what="it")
asyncio.run(db.write(claim.take))
print("held", flush=True)
input()
try:
    asyncio.run(db.write(lambda tx: (claim.check(tx), tx.run("INSERT INTO notes (body) VALUES (?)", b"stale"))))
except ClaimLostError:
    print("lost")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the lease has to run out")
async def test_a_killed_holder_on_this_machine_is_replaced_at_once(db, store, spawn):
    holder = spawn(HOLDER, store, 600)
    assert holder.stdout.readline() == "held\n"
    with pytest.raises(SessionBusyError, match="session 'it' is in use"):
        await db.write(claim_on(db).take)
    holder.kill()
    holder.wait()
    machine = await db.read(lambda tx: tx.value("SELECT machine FROM claims"))
    await db.write(lambda tx: tx.run("UPDATE claims SET machine = 'another'"))
    assert await db.read(lambda tx: is_held(tx, "it"))
    await db.write(lambda tx: tx.run("UPDATE claims SET machine = ?", machine))
    await db.write(claim_on(db).take)


async def test_a_frozen_holder_lapses_and_wakes_to_commit_nothing(db, store, spawn):
    holder = spawn(HOLDER, store, 0.3)
    assert holder.stdout.readline() == "held\n"
    holder.send_signal(signal.SIGSTOP)
    await asyncio.sleep(0.35)
    await db.write(claim_on(db).take)
    holder.send_signal(signal.SIGCONT)
    assert holder.communicate("\n")[0] == "lost\n"
    assert await db.read(notes) == []


async def test_a_running_holder_that_cannot_renew_keeps_its_claim_but_not_for_ever(db, store, spawn, monkeypatch):
    monkeypatch.setattr(claims, "LEASE_SECONDS", 0.05)
    holder = spawn(HOLDER, store, 0)
    assert holder.stdout.readline() == "held\n"
    await asyncio.sleep(0.1)
    with pytest.raises(SessionBusyError):
        await db.write(claim_on(db).take)
    monkeypatch.setattr(holders, "LEASES_OF_GRACE", 1)
    await db.write(claim_on(db).take)
    assert holder.communicate("\n")[0] == "lost\n"


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the lease has to run out")
async def test_a_process_that_got_a_dead_holders_id_is_not_taken_for_it(db):
    claim = claim_on(db)
    await db.write(lambda tx: (claim.take(tx), tx.run("UPDATE claims SET started = started - 1")))
    assert not await db.read(lambda tx: is_held(tx, "it"))


async def test_a_claim_that_a_live_process_has_abandoned_or_forgotten_is_deleted(db, quick):
    with pytest.raises(StoreError):
        async with claim_on(db) as claim:
            await db.write(claim.take)
            raise StoreError("away", retryable=True)
    assert not await db.read(lambda tx: is_held(tx, "it"))
    await db.write(claim_on(db, "forgotten").take)
    async with asyncio.timeout(20):
        while await db.read(lambda tx: tx.all("SELECT * FROM claims")):
            await asyncio.sleep(0.02)
