"""The bill stays near that of the best marks that could have been set by hand, with hindsight."""

import pytest

from benchmarks import workloads
from benchmarks.billing import best_by_hand, billed, with_lobes
from lobes.wire.caching.memory import MEMORY

LISTED = workloads.listed()
STORED = [name for name, workload in LISTED.items() if workload.kind in ("chat", "approvals", "team")]
QUICK = ("A chat with ten minutes between messages", "Twenty questions on one document, mapped")


async def over_the_best(workload, *settings):
    bill, sent = await billed(with_lobes, workload, *settings)
    return bill / best_by_hand(sent)


@pytest.mark.parametrize("name", [pytest.param(it, marks=() if it in QUICK else pytest.mark.slow) for it in LISTED])
async def test_an_everyday_workload(name):
    assert await over_the_best(LISTED[name]) < 1.4


@pytest.mark.slow
@pytest.mark.parametrize("name", STORED)
async def test_a_stored_agent_needs_nothing_but_its_store(name):
    assert await over_the_best(LISTED[name], True, MEMORY.clear) < 1.3


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1000, 1020))
async def test_a_random_workload(seed):
    assert await over_the_best(workloads.drawn(seed)) < 1.5
