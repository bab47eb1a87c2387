"""The library from end to end. Against the real API it needs your key, and costs some cents."""

import pytest
from pydantic import BaseModel, Field
from support.wire import png, shown_text, streamed

import lobes
from lobes.agent.probing import probe
from lobes.testing import Call, Cited

MODEL = "claude/haiku"
WEB = {"type": "web_search_20260209", "name": "web_search", "max_uses": 1}
CODE = {"type": "code_execution_20260120", "name": "code_execution"}
LEASE = "The lease ends in May. No pets are allowed."


@lobes.tool(read_only=True)
def locker_code() -> int:
    """The code of the locker."""
    return 4817


class Order(BaseModel):
    quantities: dict[str, int] = Field(description="By fruit, in the plural and in lower case")
    total: int = Field(ge=1)


@pytest.mark.parametrize("model", [MODEL, "claude/sonnet", "claude/haiku/v4.5"])
async def test_a_typed_answer_with_a_map_is_priced_and_continued(script, model):
    script(Order(quantities={"apples": 2, "pears": 3}, total=5))
    script(3)
    atom = lobes.Atom(model)
    first = await atom.ask("I want 2 apples and 3 pears.", output=Order)
    again = await atom.ask("How many pears was that?", output=int, on=lobes.Episode.loads(first.episode.dumps()))
    assert (first.output, again.output) == (Order(quantities={"apples": 2, "pears": 3}, total=5), 3)
    assert first.cost.total > 0 and first.notices == again.notices == ()


async def test_streaming_with_an_image(script):
    script("Black")
    events, result = await streamed(lobes.Atom(MODEL), "Name this image's colour in one word.", attach=png(64, 64))
    assert shown_text(events) == result.output and "black" in result.output.lower()


async def test_the_sdk_transport(script):
    import anthropic

    script(42)
    atom = lobes.Atom(lobes.Claude(MODEL, client=anthropic.Anthropic()))
    assert (await atom.ask("What is 6 times 7?", output=int)).output == 42


async def test_briefs_are_read_from_the_cache(script):
    script("Hello.", times=3)
    atom = lobes.Atom(MODEL, briefs=[f"Rule {number}: keep the answer short." for number in range(200)])
    *_, third = [await atom.ask("Say hello.") for _ in range(3)]
    assert third.usage.cache_read_tokens > 1000


async def test_a_cut_reply_is_an_error(script):
    script("Once upon a time. " * 10)
    with pytest.raises(lobes.TruncatedError):
        await lobes.Atom(MODEL).ask("Tell a long story.", max_tokens=10)


async def test_an_agent_calls_a_tool_and_replays_its_thinking(script):
    script(Call(locker_code))
    script(4817)
    agent = lobes.Agent(lobes.Claude("claude/sonnet", on_mismatch="error"), tools=[locker_code])
    result = await agent.run("What is the locker's code?", output=int)
    assert (result.output, result.notices) == (4817, ())


async def test_the_probe_finds_everything_working(script):
    script({"city_name": "Paris", "letters_in_name": 5})
    script(Call("locker_code", locker=12))
    script(lambda request: request.prompt, times=3)
    report = await probe()
    assert [finding.status for finding in report.findings] == ["ok"] * 4, report


async def test_a_document_is_cited_and_a_typed_answer_still_comes(script):
    script(Cited("In May.", quote="ends in May"))
    script(False)
    atom, lease = lobes.Atom(MODEL), lobes.Document(text=LEASE, title="Lease", cite=True)
    first = await atom.ask("When does the lease end?", attach=[lease])
    assert any("May" in citation.quote and citation.title == "Lease" for citation in first.citations)
    assert (await atom.ask("Are pets allowed?", output=bool, on=first.episode)).output is False


async def test_a_tools_documents_are_cited(script):
    @lobes.tool(read_only=True)
    def find_lease() -> list[lobes.Document]:
        """The text of the lease."""
        return [lobes.Document(text=LEASE, title="Lease", cite=True)]

    script(Call(find_lease))
    script(Cited("In May.", quote="ends in May"))
    result = await lobes.Agent(MODEL, tools=[find_lease]).run("When does the lease end? Cite it.")
    assert {citation.title for citation in result.citations} == {"Lease"}
