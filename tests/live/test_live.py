"""The library from end to end. Against the real API it needs your key, and costs some cents."""

import pytest
from pydantic import BaseModel, Field
from support.wire import png, shown_text, streamed

import lobes
from lobes.agent.probing import probe
from lobes.testing import Call, Cited, Reply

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


async def test_a_file_outlives_its_turn_and_comes_back(script):
    script("Written.", files={})
    script(lambda request: Reply("Copied.", files={"note.txt": "4817" if request.container else ""}))
    agent = lobes.Agent(MODEL, tools=[CODE])
    first = await agent.run("In bash, write a random number of four digits to /tmp/note.txt. Do not print it.")
    second = await agent.run("Copy /tmp/note.txt to $OUTPUT_DIR. If it is missing, do nothing.", on=first.episode)
    [note] = second.files
    assert note.name == "note.txt" and (await note.read()).strip().isdigit()


async def test_web_search_works_beside_a_function(script):
    script(Call(locker_code), from_code=True)
    script(["The code is 4817. ", Cited("It is cold.", url="https://example.com/oslo")])
    agent = lobes.Agent("claude/sonnet", tools=[WEB, locker_code])
    result = await agent.run("Give me the locker's code, and search the web for today's weather in Oslo.")
    assert "4817" in result.output and result.usage.web_searches == 1
    assert any(citation.url for citation in result.citations)


async def test_odd_argument_names_are_mapped_and_back(script):
    seen = []

    def list_rows(args):
        seen.append(args)
        return "No rows."

    schema = {"type": "object", "properties": {"$top": {"type": "integer"}}, "required": ["$top"]}
    script(lambda request: Call(list_rows, **dict.fromkeys(request.tools["list_rows"]["input_schema"]["required"], 3)))
    script("There are none.")
    rows = lobes.tool(list_rows, description="Lists rows.", read_only=True, definition={"input_schema": schema})
    await lobes.Agent(MODEL, tools=[rows]).run("List the top 3 rows.")
    assert seen[0] == {"$top": 3}


async def test_a_deferred_tool_is_found_and_called(script):
    script(Call(locker_code))
    script(4817)
    agent = lobes.Agent(MODEL, tools=[lobes.tool(locker_code, deferred=True)])
    assert (await agent.run("Find the tool for the locker's code. What is the code?", output=int)).output == 4817


async def test_a_function_serves_the_memory_tool(script):
    def memory(args):
        return "/memories/locker.txt holds: the locker's code is 4817" if args["command"] == "view" else "Done."

    script(Call("memory", command="view", path="/memories"))
    script(lambda request: int(request.prompt[-4:]))
    served = lobes.tool(memory, read_only=True, definition={"type": "memory_20250818", "name": "memory"})
    agent = lobes.Agent(MODEL, tools=[served])
    assert (await agent.run("Check your memory. What is the locker's code?", output=int)).output == 4817
