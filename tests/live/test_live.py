"""The real API, with your key, for a few cents. Set LOBES_TEST_LIVE=1 to run it."""

import os

import pytest
from pydantic import BaseModel, Field
from support.wire import png, shown_text, streamed

import lobes

pytestmark = [
    pytest.mark.live,
    pytest.mark.skipif(os.environ.get("LOBES_TEST_LIVE") != "1", reason="LOBES_TEST_LIVE is not 1"),
]
MODEL = "claude/haiku"


class Order(BaseModel):
    quantities: dict[str, int] = Field(description="By fruit, in the plural and in lower case")
    total: int = Field(ge=1)


@pytest.mark.parametrize("model", [MODEL, "claude/sonnet", "claude/haiku/v4.5"])
async def test_a_typed_answer_with_a_map_is_priced_and_continued(model):
    atom = lobes.Atom(model)
    first = await atom.ask("I want 2 apples and 3 pears.", output=Order)
    again = await atom.ask("How many pears was that?", output=int, on=lobes.Episode.loads(first.episode.dumps()))
    assert (first.output, again.output) == (Order(quantities={"apples": 2, "pears": 3}, total=5), 3)
    assert first.cost.total > 0 and first.notices == again.notices == ()


async def test_streaming_with_an_image():
    events, result = await streamed(lobes.Atom(MODEL), "Name this image's colour in one word.", attach=png(64, 64))
    assert shown_text(events) == result.output and "black" in result.output.lower()


async def test_the_sdk_transport():
    import anthropic

    atom = lobes.Atom(lobes.Claude(MODEL, client=anthropic.Anthropic()))
    assert (await atom.ask("What is 6 times 7?", output=int)).output == 42


async def test_briefs_are_read_from_the_cache():
    atom = lobes.Atom(MODEL, briefs=[f"Rule {number}: keep the answer short." for number in range(200)])
    *_, third = [await atom.ask("Say hello.") for _ in range(3)]
    assert third.usage.cache_read_tokens > 1000


async def test_a_cut_reply_is_an_error():
    with pytest.raises(lobes.TruncatedError):
        await lobes.Atom(MODEL).ask("Tell a long story.", max_tokens=10)


async def test_an_agent_calls_a_tool_and_replays_its_thinking():
    @lobes.tool(read_only=True)
    def locker_code() -> int:
        """The code of the locker."""
        return 4817

    agent = lobes.Agent(lobes.Claude("claude/sonnet", on_mismatch="error"), tools=[locker_code])
    result = await agent.run("What is the locker's code?", output=int)
    assert (result.output, result.notices) == (4817, ())
