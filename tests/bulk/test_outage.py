"""A passing fault is never a row's outcome."""

import pytest
from support.bulk import collect, echo, outputs

import lobes
from lobes.bulk import outage
from lobes.testing import Failure

PROMPTS = [f"row {n}" for n in range(60)]


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr(outage, "MAX_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr("lobes.wire.retry.wait_before_retry", lambda *_: 0)


async def run(store, prompts=PROMPTS, claude="claude/sonnet", **options):
    return outputs(await collect(lobes.Atom(claude).map(prompts, job="j", store=store, **options)))


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize("failure", [529, 503, "drop"])
async def test_a_job_waits_an_outage_out_within_its_budget_and_says_so(api, store, caplog, failure, concurrency):
    api.reply(lambda request: request.prompt.upper(), times=5)
    api.reply(Failure(failure), times=70)
    echo(api)
    assert await run(store, budget=2, concurrency=concurrency) == [prompt.upper() for prompt in PROMPTS]
    assert "waiting for the API, for up to 15 more minutes" in caplog.text


async def test_a_job_stops_when_the_outage_goes_on_and_replays_none_of_it(api, store, monkeypatch):
    monkeypatch.setattr(outage, "OUTAGE_SECONDS", 0.2)
    down = [True]
    api.reply(lambda request: Failure(529) if down else request.prompt.upper(), times=None)
    with pytest.raises(lobes.APIError, match="529"):
        await run(store)
    down.clear()
    assert await run(store) == [prompt.upper() for prompt in PROMPTS]


@pytest.mark.parametrize("position", [1, 59])
async def test_a_server_error_that_one_row_meets_is_that_rows(api, store, position):
    api.fail(500, when=lambda request: request.prompt == PROMPTS[position], times=None)
    echo(api)
    got = await run(store)
    assert got.pop(position) is lobes.APIError and all(isinstance(it, str) for it in got)


async def test_a_stored_answer_is_given_whatever_retries_it_took(api, store):
    api.fail(529, times=5)
    api.reply("Paid once")
    assert await run(store, ["a"], lobes.Claude(fallback=["claude/haiku"])) == ["Paid once"]
    assert await run(store, ["a"], lobes.Claude(max_retries=0)) == ["Paid once"]


async def test_a_check_that_asks_a_model_waits_the_outage_out_too_and_is_on_the_jobs_bill(api, store):
    api.fail(529, when="Judge", times=12)
    echo(api)
    got = await run(store, PROMPTS[:20], check=lambda _: lobes.Atom().ask_sync("Judge").output == "JUDGE")
    assert got == [prompt.upper() for prompt in PROMPTS[:20]]
    assert (api.count, (await lobes.costs(store)).total.cost.total) == (52, api.bill)
