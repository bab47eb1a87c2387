import asyncio

from lobes.workers import isolation
from lobes.workers.isolation import Isolation


async def run(place, name, running, seen):
    async with place:
        running.add(name)
        for _ in range(5):
            seen.add(frozenset(running))
            await asyncio.sleep(0)
        running.remove(name)


async def test_an_isolated_turn_overlaps_no_other_and_the_rest_run_together():
    lock, running, seen = Isolation(), set(), set()
    names = ["a", "b", "alone 1", "c", "alone 2", "d"]
    await asyncio.gather(*(run(lock.alone() if "alone" in it else lock.together(), it, running, seen) for it in names))
    assert {frozenset(it) for it in (["alone 1"], ["alone 2"], "ab", "cd")} <= seen
    assert all(len(it) == 1 for it in seen if it & {"alone 1", "alone 2"})


async def test_a_turn_that_never_ends_stalls_neither_side(monkeypatch):
    monkeypatch.setattr(isolation, "PATIENCE_SECONDS", 0.01)
    lock = Isolation()
    async with lock.together(), lock.alone(), lock.together():
        assert lock.in_force
    assert not lock.in_force
