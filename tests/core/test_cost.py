import asyncio
import decimal
from decimal import Decimal

import pytest
from opentelemetry import trace
from support.wire import streamed

import lobes
from lobes.loop import Budget

M = 1_000_000
BRIEF = "A long house style. " * 400


def usage(input=0, output=0, read=0, short=0, long=0, **more):
    return {
        "input_tokens": input,
        "output_tokens": output,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": short + long,
        "cache_creation": {"ephemeral_5m_input_tokens": short, "ephemeral_1h_input_tokens": long},
        **more,
    }


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("model", "reported", "parts"),
    [
        pytest.param("claude/sonnet", usage(M, M, M, M, M), "2 10 0.1 6.5 0", id="each bucket once"),
        pytest.param("claude/sonnet/v4.6", usage(3, 550, short=12_304), "0.000009 0.00825 0 0.04614 0", id="one write"),
        pytest.param("claude/opus", usage(long=M), "0 0 0 8 0", id="one-hour writes"),
        pytest.param("claude/haiku", usage(100_000, M), "0.01 0.5 0 0 0", id="at the long-prompt threshold"),
        pytest.param("claude/haiku", usage(1, M, read=100_000), "0.0000005 2.5 0.005 0 0", id="past it"),
        pytest.param("claude/sonnet", usage(M, M, M, inference_geo="us"), "2.2 11 0.11 0 0", id="in the US"),
        pytest.param("claude/sonnet", usage(M, M, M, service_tier="batch"), "1 5 0.05 0 0", id="batch"),
        pytest.param("claude/opus", usage(M, M, speed="fast"), "8 40 0 0 0", id="fast"),
        pytest.param("claude/sonnet", usage(server_tool_use={"web_search_requests": 3}), "0 0 0 0 0.03", id="search"),
        pytest.param(
            "claude/sonnet",
            usage(23_000, iterations=[usage(180_000, 1000, type="compaction"), usage(23_000, type="message")]),
            "0.406 0.01 0 0 0",
            id="compaction is only in the iterations",
        ),
        pytest.param(
            "claude/sonnet",
            usage(M, iterations=[usage(M, type="message"), usage(M, type="advisor_message", model="claude-opus-5-6")]),
            "6 0 0 0 0",
            id="an advisor has its own price",
        ),
    ],
)
async def test_cost_is_exact_by_bucket(claude, model, reported, parts, stream):
    claude.reply("ok", usage=reported)
    atom = lobes.Atom(model)
    result = (await streamed(atom))[1] if stream else await atom.ask("Hi")
    assert result.cost.parts == tuple(map(Decimal, parts.split()))
    assert result.cost.total == sum(result.cost.parts) and result.usage.requests == 1


async def test_the_model_that_answered_sets_the_price(claude):
    claude.reply("ok", model="claude-opus-4-8", usage=usage(M))
    result = await lobes.Atom().ask("Hi")
    assert (result.model, result.cost.total) == ("claude-opus-4-8", 5)


@pytest.mark.parametrize(
    ("reply", "price", "known"),
    [
        ({"model": "mystery", "usage": usage(M)}, None, 0),
        ({"usage": usage(M, server_tool_use={"future_tool_requests": 1})}, None, 2),
        ({"usage": usage(M, read=M)}, lobes.Price(input=7, output=7), 7),
    ],
)
async def test_unknown_is_never_zero(claude, reply, price, known):
    claude.reply("ok", **reply)
    cost = (await lobes.Atom(lobes.Claude(price=price)).ask("Hi")).cost
    assert (cost.total, cost.known, cost.to_json()["total"]) == (None, known, None)
    assert str(cost) == (f"at least ${known}.00" if known else "cost unknown")


async def test_one_unpriced_reply_makes_the_whole_call_incomplete(claude):
    claude.reply("no", usage=usage(M))
    claude.reply("yes", model="mystery")
    result = await lobes.Atom().ask("Hi", check=lambda text: text == "yes")
    assert (result.cost.total, result.cost.known, result.usage.requests) == (None, 2, 2)


async def test_the_callers_price_is_for_its_model_and_not_for_a_fallback(claude):
    claude.reply("ok", usage=usage(M))
    claude.fail(529)
    claude.reply("ok", usage=usage(M))
    atom = lobes.Atom(lobes.Claude(price={"input": 0.7, "output": 1}, fallback="claude/opus", max_retries=0))
    assert [(await atom.ask("Hi")).cost.total for _ in range(2)] == [Decimal("0.7"), 4]


async def test_the_callers_decimal_context_rounds_nothing(claude):
    claude.reply("no", usage=usage(123_456, 7))
    claude.reply("yes", usage=usage(1, 1))
    with decimal.localcontext(prec=2):
        cost = (await lobes.Atom().ask("Hi", check=lambda text: text == "yes")).cost
        total, written = cost.total, cost.to_json()
    assert (total, written["total"], lobes.Cost.from_json(written)) == (Decimal("0.246994"), "0.246994", cost)


async def test_briefs_are_written_to_the_cache_once_and_then_read(api):
    api.reply("ok", times=None)
    atom = lobes.Atom(api.atom().claude, briefs=BRIEF)
    once, twice = [await atom.ask(f"Question {number}") for number in range(2)]
    assert twice.usage.cache_read_tokens == once.usage.cache_write_5m_tokens > 1000
    assert twice.usage.cache_write_tokens == 0 and twice.cost.total < once.cost.total / 5
    assert once.cost.total + twice.cost.total == api.bill


@pytest.mark.parametrize("cache", ["5m", "1h", False])
async def test_history_is_cached_once_it_is_continued(claude, cache):
    claude.reply("ok", times=None)
    atom = lobes.Atom(lobes.Claude(cache=cache), briefs="Be terse.")
    results = [await atom.ask(BRIEF)]
    for _ in range(4):
        results.append(await atom.ask("More", on=lobes.Episode.loads(results[-1].episode.dumps())))
    first, second, *_, previous, last = (result.usage for result in results)
    assert first.cache_write_tokens == 0 and sum(result.cost.total for result in results) == claude.bill
    assert (bool(second.cache_write_5m_tokens), bool(second.cache_write_1h_tokens)) == (cache == "5m", cache == "1h")
    assert last.cache_read_tokens == (previous.prompt_tokens - previous.input_tokens if cache else 0)
    assert not cache or last.input_tokens < 20


async def test_a_budget_waits_for_attempts_in_flight_and_refuses_what_can_never_fit():
    budget, (nothing, one, five, six, nine) = Budget(Decimal(10)), map(Decimal, (0, 1, 5, 6, 9))
    await budget.reserve(six, nothing)
    cancelled, fits, never = (asyncio.create_task(budget.reserve(amount, nothing)) for amount in (five, five, nine))
    await asyncio.sleep(0)
    assert not fits.done()
    budget.settle(six, nothing, one)
    cancelled.cancel()
    await asyncio.sleep(0.01)
    assert fits.done() and budget.reserved == 5
    budget.settle(five, nothing, one)
    with pytest.raises(lobes.LimitError, match=r"\$8.00 left"):
        await never


def test_each_request_has_one_span_without_content(api, spans):
    api.fail(529, "private error", retry_after=0)
    api.reply("private answer", thinking="private thought", usage=usage(10, 5, read=100))
    with trace.get_tracer("app").start_as_current_span("outer"):
        api.atom().ask_sync("private question", briefs="private brief")
    failed, answered, outer = spans()
    assert failed.parent == answered.parent == outer.context and answered.name == "chat claude-sonnet-5-6"
    assert failed.attributes["error.type"] == "overloaded_error" and not failed.status.is_ok
    assert answered.attributes["gen_ai.usage.input_tokens"] == 110
    assert answered.attributes["lobes.cost.usd"] == float(api.bill)
    assert "private" not in failed.to_json() + answered.to_json()


@pytest.mark.parametrize("with_content", [False, True])
def test_a_run_is_one_trace_through_its_children(api, spans, monkeypatch, tmp_path, with_content):
    def look(item: str) -> str:
        return "private result"

    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", str(with_content))
    claude = api.atom().claude
    child = lobes.Agent(claude, name="finder", tools=[look])
    lead = lobes.Agent(claude, name="lead", tools=[child.as_tool(description="Finds.")], store=tmp_path / "s.db")
    api.call("finder", prompt="private task")
    api.call("look", item="private item")
    api.reply("private answer", times=2)
    lead.run_sync("private question", session="s")
    names = {it.context.span_id: it.name for it in spans()}
    assert {(it.name.split(" claude")[0], it.parent and names[it.parent.span_id]) for it in spans()} == {
        ("invoke_agent lead", None),
        ("chat", "invoke_agent lead"),
        ("execute_tool finder", "invoke_agent lead"),
        ("invoke_agent finder", "execute_tool finder"),
        ("chat", "invoke_agent finder"),
        ("execute_tool look", "invoke_agent finder"),
    }
    assert {it.attributes["gen_ai.conversation.id"] for it in spans()} == {"s"}
    assert any("private" in it.to_json() for it in spans()) == with_content


def test_whoever_resumes_a_queued_turn_continues_its_trace(api, spans, tmp_path):
    agent = lobes.Agent(api.atom().claude, store=tmp_path / "s.db")
    api.reply("Hello")
    with trace.get_tracer("app").start_as_current_span("request"):
        agent.submit_sync("Hi", session="s")
    agent.resume_sync("s")
    assert len(spans()) == 3 and len({it.context.trace_id for it in spans()}) == 1
