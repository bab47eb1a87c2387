import asyncio
from decimal import Decimal

import pytest
from support.bulk import collect, echo, outputs
from support.stores import traces

import lobes
from lobes.store import open_store, spend

atom = lobes.Atom()
either_way = pytest.mark.parametrize("batch", [False, True], ids=["live", "batch"])


async def run(store, prompts, atom=atom, **options):
    return outputs(await collect(atom.map(prompts, job="j", store=store, **options)))


@either_way
async def test_a_rerun_asks_only_for_what_is_missing_or_failed(api, store, batch):
    echo(api)
    api.reply("no", when="b", stop_reason="refusal")
    assert await run(store, ["a", "b", "c"], batch=batch) == ["A", lobes.RefusedError, "C"]
    assert (await atom.estimate(["new", "a", "b", "c"], job="j", store=store)).requests == 2
    assert await run(store, ["new", "a", "b", "c"], batch=batch) == ["NEW", "A", "B", "C"]
    assert sorted(request.prompt for request in api.requests[3:]) == ["b", "new"]
    assert await open_store(store).read(lambda tx: spend.spent(tx, spend.Account(job="j"))) == api.bill


@either_way
async def test_equal_rows_are_asked_once(api, store, batch):
    echo(api)
    api.fail(400, when="x")
    assert await run(store, ["a", "x"] * 20, batch=batch) == ["A", lobes.APIError] * 20
    assert api.count == 2


async def test_a_stored_answer_is_the_result_that_it_was(api, store):
    api.reply(-1), api.reply(1)
    options = {"output": int, "check": lambda number: number > 0, "job": "j", "store": store}
    [first], [again] = [await collect(atom.map(["a"], **options)) for _ in range(2)]
    assert api.count == again.result.usage.requests == 2
    assert (again.result.output, again.result.cost, again.result.episode) == (
        1,
        first.result.cost,
        first.result.episode,
    )


async def test_whatever_shapes_an_answer_is_part_of_its_match(api, store, tmp_path):
    api.reply("7", times=None)
    brief, file = tmp_path / "brief.md", tmp_path / "file.txt"

    async def asks(atom=atom, **options):
        before = api.count
        await run(store, [lobes.Prompt("a", attach=[file])], atom, briefs=[brief], **options)
        return api.count > before

    brief.write_text("one"), file.write_text("one")
    assert await asks()
    assert not await asks(lobes.Atom(atom.claude.model.id), max_tokens=20_000)
    assert await asks(lobes.Atom("claude/haiku"))
    assert await asks(lobes.Atom(lobes.Claude(effort="low")))
    assert await asks(output={"type": "string", "description": "A digit"})
    file.write_text("two")
    assert await asks()
    brief.write_text("two")
    assert await asks()


async def test_a_fault_in_a_check_does_not_cost_the_answer(api, store):
    echo(api)
    assert await run(store, ["a"], check=lambda text: {}[text]) == [KeyError]
    assert await run(store, ["a"]) == ["A"]
    assert api.count == 1


@either_way
async def test_the_budget_covers_the_job_across_reruns(api, store, batch):
    api.reply("ok", usage={"output_tokens": 500}, times=None)
    prompts, options = list(map(str, range(20))), {"max_tokens": 500, "batch": batch}
    bills = []
    for _ in range(2):
        with pytest.raises(lobes.LimitError):
            await run(store, prompts, budget="0.02", **options)
        bills.append(api.bill)
    assert Decimal("0.01") < bills[0] == bills[1] <= Decimal("0.02")
    assert await run(store, prompts, budget=5, **options) == ["ok"] * 20
    assert api.count == 20


async def test_what_a_budget_reserves_is_given_back(api, store):
    api.fail(529, retry_after=0)
    api.fail(400, when="bad")
    api.reply("not a number", when="1")
    api.reply(7, times=None)
    assert await run(store, ["1", "bad", "3"], output=int, budget=5) == [7, lobes.APIError, 7]
    assert await open_store(store).read(lambda tx: spend.spent(tx, spend.Account(job="j"))) == api.bill


async def test_a_job_can_be_run_again_straight_after_a_break(api, store):
    echo(api)
    async for _ in atom.map(list("abcdef"), job="j", store=store):
        break
    assert await run(store, list("abcdef")) == list("ABCDEF")


async def test_a_job_has_one_runner_and_cancel_stops_it(api, store, monkeypatch):
    monkeypatch.setattr("lobes.bulk.job.CLAIM_SECONDS", 0)
    api.reply("ok", delay=0.02, times=None)
    first = asyncio.create_task(run(store, map(str, range(10**6)), concurrency=2))
    while api.count < 4:
        await asyncio.sleep(0.01)
    with pytest.raises(lobes.SessionBusyError, match="the job 'j'"):
        await run(store, ["a"])
    await atom.cancel("j", store=store)
    with pytest.raises(lobes.SessionBusyError, match="cancelled"):
        await first
    assert await open_store(store).read(lambda tx: spend.spent(tx, spend.Account(job="j"))) == api.bill


async def test_cancelling_a_misspelt_job_is_an_error(api, store):
    with pytest.raises(lobes.NotFoundError, match="no job 'jj'"):
        await atom.cancel("jj", store=store)


async def test_an_erased_job_leaves_no_answer(api, store):
    echo(api)
    await run(store, ["a private matter"])
    await atom.erase("j", store=store)
    assert await traces(store, b"PRIVATE MATTER") == 0
    with pytest.raises(lobes.NotFoundError):
        await atom.erase("j", store=store)
    await run(store, ["a private matter"])
    assert api.count == 2
