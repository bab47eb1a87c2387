"""A real model behind an independent Messages API: set LOBES_TEST_LOCAL_MODEL to the URL of a llama.cpp server.

A small model will do, since this tests the plumbing and not its judgement. Its chat template must show it the tools.
"""

import os

import pytest
from pydantic import BaseModel
from support.wire import shown_text, streamed

import lobes

URL = os.environ.get("LOBES_TEST_LOCAL_MODEL")
pytestmark = [pytest.mark.local_model, pytest.mark.skipif(not URL, reason="LOBES_TEST_LOCAL_MODEL is not set")]


def local(model="local", max_tokens=120):
    return lobes.Claude(model, api_key="made-up", base_url=URL, max_tokens=max_tokens, extra_body={"temperature": 0})


async def test_text_and_its_continuation():
    atom = lobes.Atom(local(), briefs="Answer in one short sentence.")
    first = await atom.ask("What is the capital of France?")
    again = await atom.ask("And of Italy?", on=first.episode)
    assert "Paris" in first.output and "Rome" in again.output
    assert again.usage.prompt_tokens > first.usage.prompt_tokens > 0 and again.cost.total is None


async def test_streaming():
    events, result = await streamed(lobes.Atom(local()), "What is the capital of Spain? Answer in one sentence.")
    assert len(events) > 2 and shown_text(events) == result.output and "Madrid" in result.output


async def test_a_cut_reply_is_an_error():
    with pytest.raises(lobes.TruncatedError) as caught:
        await lobes.Atom(local(max_tokens=3)).ask("Tell a long story.")
    assert caught.value.usage.output_tokens == 3


class Person(BaseModel):
    name: str
    age: int


@pytest.mark.parametrize("model", ["local", "claude/sonnet"], ids=["schema in the prompt", "schema ignored"])
async def test_a_typed_answer(model):
    atom = lobes.Atom(local(model), briefs='You turn text into JSON, such as {"name": "Bob", "age": 20}.')
    assert (await atom.ask("Alice is 31 years old.", output=Person)).output == Person(name="Alice", age=31)


async def test_a_tool_call():
    asked = []

    @lobes.tool(read_only=True)
    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        asked.append(city)
        return "Sunny, 21 C"

    agent = lobes.Agent(local(), tools=[get_weather], max_turns=3)
    try:
        usage = (await agent.run("What is the weather in Paris?")).usage
    except lobes.LimitError as error:  # A small model often repeats its call for ever.
        usage = error.usage
    assert asked[0] == "Paris" and usage.requests > 1
