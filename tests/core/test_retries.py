import asyncio
import email.utils
import time

import pytest
from aiohttp import web
from support.wire import claude_on, message, serving, shown_text, streamed

import lobes
from lobes.testing import Failure

pytestmark = pytest.mark.usefixtures("waits")
LONG = "one two three four five six seven eight nine ten eleven twelve"


async def test_transient_faults_are_retried_with_the_same_request(api, waits):
    for status in (408, 409, 429, 500, 504, 529, "drop"):
        api.fail(status)
    api.reply("ok")
    assert (await api.atom(max_retries=7).ask("Hi")).output == "ok"
    assert api.requests == [api.requests[0]] * 8
    assert all(0.75 * most <= wait <= most for wait, most in zip(waits, (0.5, 1, 2, 4, 8, 8, 8), strict=True))


async def test_retries_are_bounded_and_the_sdk_adds_none(api):
    api.fail(529, times=None)
    with pytest.raises(lobes.APIError, match="529 overloaded_error") as caught:
        await api.atom().ask("Hi")
    assert api.count == 4 and caught.value.retryable and caught.value.request_id.startswith("req_")
    assert caught.value.cost.total == 0


@pytest.mark.parametrize(
    "failure",
    [
        *(Failure(status) for status in (400, 401, 402, 403, 413)),
        Failure(429, code="enforced_spend_limit_reached"),
        Failure(429, code="contract_spend_limit_reached"),
        Failure(500, headers={"x-should-retry": "false"}),
    ],
    ids=lambda failure: f"{failure.status}-{failure.code}",
)
async def test_a_lasting_failure_or_a_spend_cap_is_not_retried(api, failure):
    api.reply(failure)
    with pytest.raises(lobes.APIError) as caught:
        await api.atom().ask("Hi")
    assert (api.count, caught.value.status, caught.value.retryable) == (1, failure.status, False)


async def test_retry_after_is_obeyed_up_to_a_cap(api, waits):
    date = email.utils.formatdate(time.time() + 40, usegmt=True)
    for name, value in [("", "3"), ("", "86400"), ("-ms", "250"), ("", date), ("", "soon"), ("", "nan")]:
        api.fail(429, headers={f"retry-after{name}": value})
    api.reply("ok")
    await api.atom(max_retries=6).ask("Hi")
    assert waits[:3] == [3, 60, 0.25] and 20 < waits[3] <= 40 and all(6 <= wait <= 8 for wait in waits[4:])


@pytest.mark.parametrize("fault", ["error", "cut", "drop", "stall"])
async def test_an_overload_a_cut_or_a_stall_inside_a_stream_resets_it_and_is_retried(api, fault):
    api.reply(LONG, fault=fault, pace=0.005)
    api.reply("whole")
    events, result = await streamed(api.atom(idle_timeout=0.5 if fault == "stall" else 60))
    assert [event.type for event in events].count("reset") == 1
    assert shown_text(events) == result.output == "whole" and "one two" not in result.episode.dumps()
    assert (result.usage.requests, result.cost.total, result.cost.known) == (2, None, api.bill)


@pytest.mark.parametrize("after", [0, 2, 99])
async def test_a_stream_cut_anywhere_is_never_an_answer(api, after):
    api.reply(LONG, fault="cut", after=after)
    with pytest.raises(lobes.APIError, match="ended before") as caught:
        await streamed(api.atom(max_retries=0))
    assert caught.value.retryable


async def test_a_stream_that_breaks_before_its_first_block_has_an_unknown_cost(claude):
    claude.reply(content=[], fault="cut")
    with pytest.raises(lobes.APIError) as caught:
        await streamed(lobes.Atom(lobes.Claude(max_retries=0)))
    assert (caught.value.cost.total, caught.value.cost.known) == (None, claude.bill)


async def test_an_error_event_is_judged_by_its_type(api):
    api.reply(LONG, fault=Failure(400, "No."))
    with pytest.raises(lobes.APIError) as caught:
        await streamed(api.atom())
    assert (api.count, caught.value.status) == (1, 400)


async def test_pings_hold_off_the_idle_timer_but_not_the_deadline(api):
    api.reply(LONG, fault="pings")
    with pytest.raises(lobes.APIError, match=r"no whole reply in 0\.8 s"):
        await streamed(api.atom(idle_timeout=0.5, timeout=0.8, max_retries=0))


async def test_a_silent_server_times_out_at_an_unknown_cost(api):
    api.fail("stall")
    with pytest.raises(lobes.APIError, match="timed out") as caught:
        await api.atom(timeout=0.3, max_retries=0).ask("Hi")
    assert (caught.value.status, caught.value.retryable, caught.value.cost.total) == (None, True, None)


@pytest.mark.parametrize("fault", ["cut", "drop"])
async def test_half_a_json_reply_is_retried(api, fault):
    api.reply(LONG, fault=fault)
    api.reply("whole")
    result = await api.atom().ask("Hi")
    assert (result.output, result.cost.total) == ("whole", None)


async def test_a_request_that_never_arrived_costs_nothing(transport):
    with pytest.raises(lobes.APIError, match=r"cannot reach .*127.0.0.1:9") as caught:
        await lobes.Atom(claude_on(transport, "http://127.0.0.1:9")).ask("Hi")
    assert (caught.value.retryable, caught.value.cost.total) == (True, 0)


async def test_fallbacks_follow_in_order_and_each_prices_its_own_answer(api):
    api.fail(529, times=2)
    api.reply(LONG, fault="error", times=2)
    api.reply("ok")
    atom = api.atom("claude/opus", effort="max", fallback=["claude/sonnet", "claude/haiku/v4.5"], max_retries=1)
    events, result = await streamed(atom, max_tokens=100_000)
    assert [request["model"].split("-")[1] for request in api.requests] == ["opus"] * 2 + ["sonnet"] * 2 + ["haiku"]
    assert (shown_text(events), result.model, len(result.notices)) == ("ok", "claude-haiku-4-5-20251001", 2)
    assert result.cost.known == api.bill


@pytest.mark.parametrize("status", [400, 401, 429])
async def test_only_overload_and_outage_fall_back(claude, status):
    claude.fail(status)
    with pytest.raises(lobes.APIError):
        await lobes.Atom(lobes.Claude(fallback="claude/haiku", max_retries=0)).ask("Hi")
    assert claude.count == 1


async def test_a_fallback_can_be_another_endpoint(api, transport):
    api.reply("ok")
    spare = claude_on(transport, api.url, "claude/haiku")
    assert (await lobes.Atom(claude_on(transport, "http://127.0.0.1:9", fallback=spare)).ask("Hi")).output == "ok"


@pytest.mark.parametrize(
    "body",
    [
        "<html>Sign in</html>",
        [],
        {"choices": []},
        message(content=[{"type": "text"}]),
        message(content=[None]),
        message(stop_reason=None),
        {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}},
    ],
)
async def test_a_200_that_is_no_message_is_an_api_error(body):
    async def handler(_):
        return web.Response(text=body) if isinstance(body, str) else web.json_response(body)

    async with serving(handler) as url:
        with pytest.raises(lobes.APIError):
            await lobes.Atom(claude_on("default", url)).ask("Hi")


@pytest.mark.parametrize(
    "fields",
    [
        {"usage": None},
        {"usage": "lots"},
        {"usage": {"input_tokens": "7"}},
        {"usage": {"iterations": 3}},
        {"model": 5},
        {"id": 5},
        {"usage": []},
    ],
)
async def test_an_answer_with_odd_metadata_is_kept_and_can_be_continued(fields):
    async def handler(_):
        return web.json_response(message(**fields))

    async with serving(handler) as url:
        atom = lobes.Atom(claude_on("default", url))
        result = await atom.ask("More", on=lobes.Episode.loads((await atom.ask("Hi")).episode.dumps()))
    assert (result.output, result.model) == ("Hello", "claude-sonnet-5-6")
    assert (result.cost.total is None) == ("usage" in fields)


async def test_leaving_a_stream_closes_its_connection(transport):
    closed = asyncio.Event()

    async def handler(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b'data: {"type":"message_start","message":{}}\n\n')
        await response.write(b'data: {"type":"content_block_start","index":0,"content_block":{"type":"thinking"}}\n\n')
        try:
            while True:
                await asyncio.sleep(0.01)
                await response.write(b'data: {"type":"ping"}\n\n')
        finally:
            closed.set()

    async with serving(handler) as url:
        async with lobes.Atom(claude_on(transport, url)).stream("Hi") as stream:
            await anext(stream)
        await asyncio.wait_for(closed.wait(), 10)
    with pytest.raises(lobes.ConfigError, match="left before"):
        await stream.result()
