"""Replies as LiteLLM, vLLM, Ollama and OpenRouter are reported to send them: used if whole, and refused if not."""

import json

import pytest
from support.wire import answering, message, png, shown_text, streamed

import lobes

START = {"type": "message_start", "message": message(model="local", content=[], stop_reason=None)}
STOP = {"type": "message_stop"}
TEXT, THINKING = {"type": "text", "text": ""}, {"type": "thinking", "thinking": ""}


def use(**fields):
    return {"type": "tool_use", "id": "call_1", "name": "count", "input": {"item": "nut"}} | fields


def local(*content, stop="tool_use", **fields):
    return message(model="local", content=list(content), stop_reason=stop, **fields)


def start(block, index=0):
    return {"type": "content_block_start", "index": index, "content_block": block}


def piece(index=0, **field):
    kind = "input_json" if "partial_json" in field else next(iter(field))
    return {"type": "content_block_delta", "index": index, "delta": {"type": f"{kind}_delta", **field}}


def close(index=0):
    return {"type": "content_block_stop", "index": index}


def end(reason="end_turn", **usage):
    return {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 5} | usage}


@pytest.fixture
def counted():
    return []


@pytest.fixture
def count(counted):
    def count(item: str = "all") -> int:
        """Count."""
        counted.append(item)
        return 4

    return count


@pytest.mark.parametrize(
    ("first", "items"),
    [
        (local(use(), stop="end_turn"), ["nut"]),
        (local(use(), stop="tool_calls"), ["nut"]),
        (local({"type": "text", "text": None}, use(input='{"item": "nut"}')), ["nut"]),
        (local(use(input=None)), ["all"]),
        (local(use(id="")), ["nut"]),
        (local(use(), use(id="b", name=""), use(id="c", name="count(" * 50)), ["nut"]),
        (message(content=[use(provider_specific_fields=None)], stop_reason="tool_use"), ["nut"]),
        ([START, start(use()), start(use(id="b")), end("tool_use"), STOP], ["nut", "nut"]),
        (local(use(id="functions.count:0"), use(id="functions:count.0")), ["nut", "nut"]),
        (local(use(), use(input={"item": "bolt"})), ["nut", "bolt"]),
        (local(THINKING | {"thinking": "Hm."}, use(provider_specific_fields={"a": 1})), ["nut"]),
        (
            [
                START,
                start(TEXT),
                close(),
                start(use(input={}), 1),
                piece(1, partial_json='{"item":"nut"}'),
                end(),
                STOP,
            ],
            ["nut"],
        ),
    ],
)
async def test_a_whole_call_runs_and_its_history_continues_on_claude(count, counted, first, items):
    async with answering(first, local(TEXT | {"text": "Four."}, stop="stop"), model="local") as (gateway, sent):
        result = await lobes.Agent(gateway, tools=[count]).run("How many?")
    assert (result.output, counted) == ("Four.", items)
    assert "functions." not in json.dumps(first) or "functions.count:0" in json.dumps(sent[1])
    with lobes.testing.simulated() as claude:
        claude.reply("Yes.")
        await lobes.Agent(tools=[count]).run("Sure?", on=result.episode)
    assert claude.statuses == {200: 1}


@pytest.mark.parametrize(
    "events",
    [
        [START, START, start(TEXT), piece(text="Hello"), close(), close(), end(), STOP, "[DONE]"],
        [START, start(TEXT), piece(text="Hello"), end("stop"), "[DONE]"],
        [START, start(TEXT), piece(thinking="Secret"), piece(text="Hello"), close(), end(), STOP],
        [START, start(THINKING), piece(thinking="Secret"), piece(text="Hello"), close(), end(), STOP],
        [START, start(THINKING), close(), start(TEXT), piece(text="Hello"), close(), end(), STOP],
        [START, start(TEXT), piece(text="Hello"), close(), end(input_tokens=0), {"type": "message_delta"}, STOP],
    ],
)
async def test_a_whole_stream_in_another_dialect_is_the_answer(events):
    async with answering(events, model="local", price=lobes.Price(1, 1)) as (gateway, _):
        shown, result = await streamed(lobes.Atom(gateway))
    assert (result.output, shown_text(shown), result.usage.input_tokens, result.cost.complete) == (
        "Hello",
        "Hello",
        10,
        True,
    )


@pytest.mark.parametrize(
    ("answer", "says"),
    [
        (local(use(input='{"item": "n')), "not a whole JSON object"),
        (local(use(), stop="length"), "cut at max_tokens"),
        (local(use(), stop="end_turn", usage={"input_tokens": 9, "output_tokens": 16_000}), "cut at max_tokens"),
        (local(use(), stop=None), "no stop reason"),
        (local(use(), stop="content_filter"), "declined"),
        (local(use(), use()), "unusable"),
        (
            [START, start(use(input={})), piece(partial_json='{"item": "n'), close(), end(), STOP],
            "arguments of a tool call are cut",
        ),
        ([START, start(use(input={})), end("tool_use"), STOP], "arguments of a tool call are cut"),
        ([START, start(use(input={})), close(), end("length"), end("tool_use"), STOP], "cut at max_tokens"),
        ([START, start(TEXT), piece(text="Ha"), close(), end("refusal"), end(), STOP], "declined"),
        ([START, start(use()), close(), "[DONE]"], "no stop reason"),
        ([START, start(use()), close(), end()], "no message_stop"),
        ([START, start(use(), 1), close(1), end(), STOP], "a block is missing"),
        ([START, start(use()), close(), START, end(), STOP], "a second message"),
        ([START, {"error": {"code": 402, "message": "No credit"}}], "402 error: No credit"),
        ((422, {"detail": "No such field"}), "No such field"),
    ],
)
async def test_what_may_be_cut_runs_nothing_and_says_why(count, counted, answer, says):
    async with answering(answer, model="local") as (gateway, _):
        with pytest.raises(lobes.LobesError, match=says):
            await lobes.Agent(gateway, tools=[count]).run("How many?")
    assert not counted


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 0, "output_tokens": 0},
        {"input_tokens": 0, "output_tokens": 7},
        {"input_tokens": 9, "output_tokens": 0},
        {"input_tokens": -40, "output_tokens": 7, "cache_read_input_tokens": 50},
        {
            "input_tokens": 9,
            "output_tokens": 7,
            "cache_creation_input_tokens": 0,
            "cache_creation": {"ephemeral_5m_input_tokens": 50},
        },
    ],
)
async def test_counts_that_cannot_be_true_leave_the_answer_and_make_the_cost_unknown(usage):
    async with answering(message(model="local", usage=usage), model="local", price=lobes.Price(1, 1, 1, 1, 1)) as (
        gateway,
        _,
    ):
        result = await lobes.Atom(gateway).ask("Hi")
    assert (result.output, result.cost.total) == ("Hello", None)


@pytest.mark.parametrize(
    ("status", "body", "refusals"),
    [
        (404, {"error": {"code": 404, "message": "No endpoints found that support image input"}}, 1),
        (500, {"error": {"type": "server_error", "message": "image input is not supported - hint: an mmproj"}}, 1),
        (403, "<html>Sorry, you have been blocked</html>", 2),
        (451, {"error": {"message": "Blocked by policy"}}, 2),
    ],
)
async def test_a_gateway_may_refuse_a_result_under_another_status(status, body, refusals):
    answers = [local(use(name="photo", input={})), *[(status, body)] * refusals, message("Done")]
    async with answering(*answers, max_retries=2) as (model, sent):
        result = await lobes.Agent(model, tools=[lobes.tool(lambda: png(), name="photo")]).run("Look")
    assert result.output == "Done" and "a mark stands in" in result.notices[0]
    assert ["base64" in str(request) for request in sent] == [False, *[True] * refusals, False]


async def test_a_clouds_403_for_the_key_costs_the_session_nothing(tmp_path):
    store = tmp_path / "app.db"
    denied = (403, {"message": "The security token included in the request is expired"})
    async with answering(message(), denied) as (model, sent):
        await lobes.Agent(model, store=store).run("Hi", session="s")
        with pytest.raises(lobes.APIError, match="security token"):
            await lobes.Agent(model, store=store).run("Precious", session="s")
    async with answering(message()) as (model, sent):
        assert (await lobes.Agent(model, store=store).run("Well?", session="s")).notices == ()
    assert all(words in str(sent[0]) for words in ("Hi", "Hello", "Precious", "Well?"))
