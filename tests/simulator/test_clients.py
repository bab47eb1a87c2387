"""Other people's clients against the simulator: the official SDK, pydantic-ai and Claude Code."""

import anthropic
import pydantic_ai
import pytest
from pydantic import BaseModel
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from support.raw import MODEL, body

from lobes.testing import Call, Failure


class Review(BaseModel):
    score: int
    notes: list[str]


REVIEW = Review(score=3, notes=["terse", "naïve"])


@pytest.fixture
def sdk(claude):
    with anthropic.Anthropic(api_key="key", base_url=claude.url, max_retries=0) as client:
        yield client


def test_the_sdk_reads_the_same_message_streamed_or_not(claude, sdk):
    claude.reply("Héllo, wörld. " * 5, thinking="Let me see. " * 3, times=2)
    whole = sdk.messages.create(**body())
    with sdk.messages.stream(**body()) as stream:
        assert "".join(stream.text_stream) == "Héllo, wörld. " * 5
        streamed = stream.get_final_message()
    assert streamed.to_dict(exclude_none=True) == whole.to_dict(exclude_none=True) | {"id": streamed.id}


def test_the_sdk_parses_retries_and_sees_stream_errors(claude, sdk):
    claude.fail(529, headers={"retry-after-ms": "1"})
    claude.reply(REVIEW)
    assert sdk.with_options(max_retries=1).messages.parse(**body(), output_format=Review).parsed_output == REVIEW
    claude.reply("Hello", fault="error")
    with pytest.raises(anthropic.APIStatusError) as caught:
        list(sdk.messages.create(**body(), stream=True))
    assert (caught.value.status_code, caught.value.type) == (200, "overloaded_error")


@pytest.mark.parametrize("stream", [False, True])
def test_the_sdks_tool_runner_replays_thinking(claude, sdk, stream):
    @anthropic.beta_tool
    def add(a: int, b: int) -> str:
        """Add two numbers."""
        return str(a + b)

    claude.reply(["Adding.", Call(add, a=1, b=2), Call(add, a=3, b=4)])
    claude.call(add, a=3, b=7)
    claude.reply(lambda request: f"It is {request.prompt}.")
    assert (
        sdk.beta.messages.tool_runner(**body(), tools=[add], stream=stream).until_done().content[-1].text == "It is 10."
    )


def test_the_sdk_lists_models_and_counts_tokens(sdk):
    listed = [model.id for model in sdk.models.list(limit=5)]
    assert MODEL in listed and "claude-sonnet-4-20250514" not in listed
    assert len(listed) == len(set(listed)) > 5
    haiku = sdk.models.retrieve("claude-haiku-4-5")
    assert (haiku.max_tokens, haiku.line, haiku.capabilities.thinking.types.adaptive.supported) == (
        64000,
        "haiku",
        False,
    )
    assert sdk.messages.count_tokens(model=MODEL, messages=body("x" * 40)["messages"]).input_tokens == 10


def submit(sdk, *prompts, **fields):
    return sdk.messages.batches.create(
        requests=[{"custom_id": each, "params": body(each, **fields)} for each in prompts]
    )


def outcomes(sdk, batch):
    return {row.custom_id: row.result for row in sdk.messages.batches.results(batch.id)}


def test_a_batch_ends_with_shuffled_rows_at_half_price(claude, sdk):
    prompts = [f"row{number}" for number in range(8)]
    claude.batching.delay, claude.batching.expire = 600, "row1"
    claude.fail(529, when="row2")
    claude.reply(lambda request: request.prompt.upper(), times=None)
    batch = submit(sdk, *prompts)
    waiting = sdk.messages.batches.retrieve(batch.id)
    assert (waiting.processing_status, waiting.request_counts.processing, claude.bill) == ("in_progress", 8, 0)
    claude.advance(600)
    results = outcomes(sdk, batch)
    assert list(results) != sorted(results) == prompts
    assert (results["row1"].type, results["row2"].error.error.type) == ("expired", "overloaded_error")
    assert results["row7"].message.content[-1].text == "ROW7"
    counts = sdk.messages.batches.retrieve(batch.id).request_counts
    assert (counts.processing, counts.succeeded, counts.errored, counts.expired) == (0, 6, 1, 1)
    sdk.messages.create(**body("row7"))
    assert claude.requests[-2].cost * 2 == claude.requests[-1].cost > 0


def test_bad_rows_show_at_the_end_and_bad_ids_at_once(claude, sdk):
    assert "not supported in a batch" in outcomes(sdk, submit(sdk, "a", stream=True))["a"].error.error.message
    for ids in (["a", "a"], ["a.pdf"]):
        with pytest.raises(anthropic.BadRequestError, match="custom_id"):
            submit(sdk, *ids)


def test_a_cancelled_batch_keeps_what_was_done(claude, sdk):
    claude.batching.delay = 4000
    claude.reply("Done")
    batch = submit(sdk, "a", "b", "c", "d")
    claude.advance(1000)
    assert sdk.messages.batches.cancel(batch.id).processing_status == "canceling"
    assert sorted(row.type for row in outcomes(sdk, batch).values()) == ["canceled"] * 3 + ["succeeded"]


def test_a_lost_creation_may_or_may_not_have_made_a_batch(claude, sdk):
    claude.batching.creation_faults += [Failure("drop"), "response_lost"]
    claude.batching.hidden_reads = 1
    claude.reply("Done")
    for made in (0, 1):
        with pytest.raises(anthropic.APIConnectionError):
            submit(sdk, "a")
        assert len(claude.batches) == made
    assert [batch.id for batch in sdk.messages.batches.list()] == claude.batches
    with pytest.raises(anthropic.NotFoundError):
        sdk.messages.batches.retrieve(claude.batches[0])
    assert sdk.messages.batches.retrieve(claude.batches[0]).request_counts.succeeded == 1


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.slow
async def test_pydantic_ai_runs_a_tool_and_gets_a_typed_answer(claude, stream):
    def look(name: str) -> str:
        return f"{name} is fine"

    claude.call(look, name="design")
    claude.reply(REVIEW, when="design is fine")
    async with anthropic.AsyncAnthropic(api_key="key", base_url=claude.url) as client:
        model = AnthropicModel(MODEL, provider=AnthropicProvider(anthropic_client=client))
        agent = pydantic_ai.Agent(model, output_type=pydantic_ai.NativeOutput(Review), tools=[look])
        if stream:
            async with agent.run_stream("Review it") as run:
                assert await run.get_output() == REVIEW
        else:
            assert (await agent.run("Review it")).output == REVIEW
    assert claude.statuses == {200: 2}


@pytest.mark.slow
async def test_claude_code_runs_a_tool_and_gets_a_typed_answer(claude, tmp_path):
    code = pytest.importorskip("claude_agent_sdk")
    (tmp_path / "design.md").write_text("A design")
    claude.call("Glob", pattern="*.md")
    claude.reply(REVIEW, when="design.md")
    options = code.ClaudeAgentOptions(
        model=MODEL,
        cwd=tmp_path,
        tools=["Glob"],
        setting_sources=[],
        output_format={"type": "json_schema", "schema": Review.model_json_schema()},
    )
    *_, last = [message async for message in code.query(prompt="Review it", options=options)]
    assert last.structured_output == REVIEW.model_dump()
    assert claude.statuses == {200: 2}
    assert last.total_cost_usd == pytest.approx(float(claude.bill))
