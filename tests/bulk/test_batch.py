import asyncio

import pytest
from support.bulk import collect, echo, outputs

import lobes
from lobes.testing import Failure

atom = lobes.Atom()
PROMPTS, ANSWERS = list("abcdef"), list("ABCDEF")


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr("lobes.bulk.submissions.FIRST_POLL_SECONDS", 0.01)


async def run(store, prompts=PROMPTS, atom=atom, **options):
    return outputs(await collect(atom.map(iter(prompts), job="j", store=store, batch=True, **options)))


async def test_shuffled_batch_rows_are_joined_by_id_at_half_price(api, store):
    echo(api)
    rows = await collect(atom.map(PROMPTS, job="j", store=store, batch=True, max_tokens=64_000))
    assert outputs(rows) == ANSWERS
    assert sum(row.result.cost.total for row in rows) == api.bill
    assert (await atom.ask("a")).cost.total == 2 * rows[0].result.cost.total


@pytest.mark.parametrize(("limit", "value"), [("MAX_BATCH_REQUESTS", 2), ("MAX_BATCH_BYTES", 400)])
async def test_a_job_is_split_at_the_limits(api, store, monkeypatch, limit, value):
    monkeypatch.setattr(f"lobes.bulk.batches.{limit}", value)
    echo(api)
    assert await run(store) == ANSWERS
    assert len(api.batches) == 3


async def test_expired_errored_and_invalid_rows_go_again_and_cut_ones_fail(api, store):
    echo(api)
    api.batching.expire = lambda request: request.prompt == "a" and len(api.batches) == 1
    api.fail(529, when="b")
    api.reply("?", when="c")
    api.reply("C", when="not accepted")
    api.reply("D", when=lambda request: request.prompt == "d", stop_reason="max_tokens")
    api.fail(400, when=lambda request: request.prompt == "e")
    assert await run(store, check=str.isalpha) == ["A", "B", "C", lobes.TruncatedError, lobes.APIError, "F"]
    assert len(api.batches) == 2


async def test_a_row_that_always_expires_fails_in_the_end(api, store):
    api.batching.expire = "a"
    assert await run(store, ["a"], lobes.Atom(lobes.Claude(max_retries=1))) == [lobes.APIError]
    assert len(api.batches) == 2


async def test_an_interrupt_while_polling_reattaches(api, store):
    echo(api)
    api.batching.delay = 1000
    waiting = asyncio.create_task(run(store))
    while not api.batches:
        await asyncio.sleep(0.01)
    waiting.cancel()
    await asyncio.wait([waiting])
    api.advance(1000)
    assert await run(store) == ANSWERS
    assert len(api.batches) == 1


async def test_a_job_is_submitted_without_waiting(api, store):
    echo(api)
    api.batching.delay = 1000
    assert [await atom.submit(PROMPTS[:count], job="j", store=store) for count in (4, 4, 6)] == [4, 4, 6]
    for refused in (collect(atom.map(PROMPTS, job="j", store=store)), atom.erase("j", store=store)):
        with pytest.raises(lobes.ConfigError, match="batches under way"):
            await refused
    api.advance(1000)
    assert await atom.submit(PROMPTS, job="j", store=store) == 0
    assert await run(store) == ANSWERS
    assert (len(api.batches), api.count) == (2, 6)


async def test_cancelling_keeps_the_answers_that_were_done(api, store):
    echo(api)
    api.batching.delay = 1000
    await atom.submit(PROMPTS, job="j", store=store)
    api.advance(510)
    await atom.cancel("j", store=store)
    assert api.count == 3
    assert outputs(await collect(atom.map(PROMPTS, job="j", store=store))) == ANSWERS
    assert api.count == 6


async def test_a_new_batch_that_answers_404_is_not_submitted_again(api, store):
    echo(api)
    api.batching.hidden_reads = 3
    assert await run(store) == ANSWERS
    assert len(api.batches) == 1


async def test_results_that_are_gone_are_asked_again_only_after_a_cancel(api, store, monkeypatch):
    monkeypatch.setattr("lobes.bulk.submissions.UNSEEN_SECONDS", 0)
    echo(api)
    await atom.submit(PROMPTS, job="j", store=store)
    api.advance(30 * 86_400)
    with pytest.raises(lobes.NotFoundError, match="29 days"):
        await run(store)
    await atom.cancel("j", store=store)
    assert await run(store) == ANSWERS


async def test_a_batch_whose_creation_went_unanswered_is_found_among_others(api, store):
    echo(api)
    api.batching.delay = 0.1
    api.batching.creation_faults = ["response_lost"]
    await atom.submit(PROMPTS, job="j", store=store)
    await atom.submit(list("uvwxyz"), job="other", store=store)
    assert await run(store) == ANSWERS
    assert len(api.batches) == 2


async def test_a_submission_of_unknown_fate_stops_the_job_until_it_is_cancelled(api, store):
    echo(api)
    await atom.submit(list("uvwxyz"), job="other", store=store)
    api.batching.creation_faults = [Failure(500)]
    for _ in range(2):
        with pytest.raises(lobes.NotFoundError, match="not sent again"):
            await run(store)
    assert len(api.batches) == 1
    await atom.cancel("j", store=store)
    assert await run(store) == ANSWERS


async def test_a_refused_creation_leaves_nothing_in_doubt(api, store):
    echo(api)
    api.batching.creation_faults = [Failure(402)]
    with pytest.raises(lobes.APIError, match="402"):
        await run(store)
    assert await run(store) == ANSWERS


async def test_waves_that_the_budget_forces_are_announced_first(api, store, caplog):
    echo(api)
    api.batching.delay = 1000
    assert 0 < await atom.submit(PROMPTS, job="j", store=store, budget="0.3") < 6
    assert "several waves" in caplog.text and "lower max_tokens" in caplog.text
    api.batching.delay = 0
    api.advance(1000)
    assert await run(store, budget="0.3") == ANSWERS
    assert len(api.batches) > 1


@pytest.mark.parametrize("batch_size", [2, 100])
async def test_a_job_larger_than_the_queue_waits_for_room_and_asks_each_row_once(
    api, store, monkeypatch, caplog, batch_size
):
    monkeypatch.setattr("lobes.bulk.batches.MAX_BATCH_REQUESTS", batch_size)
    echo(api)
    api.batching.queue_limit, api.batching.delay = 3, 0.1
    assert await run(store, atom=lobes.Atom(lobes.Claude(max_retries=0))) == ANSWERS
    assert api.count == len(PROMPTS) and "waits for room" in caplog.text


async def test_a_spend_cap_is_not_waited_out_like_a_full_queue(api, store):
    api.batching.creation_faults = [Failure(429, code="enforced_spend_limit_reached")]
    with pytest.raises(lobes.APIError, match="429"):
        await run(store)
