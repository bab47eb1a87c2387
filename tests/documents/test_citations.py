"""Citations and made files: their values, wherever they are read."""

import json

import anthropic
import httpx2
import pytest
from aiohttp import web
from support.command import lobes as command
from support.wire import KEY, serving

import lobes
from lobes import Document
from lobes.events import Citation
from lobes.testing import Call, Cited

TERMS = Document(text="Fees are fixed. It ends in May.", title="Terms", cite=True)
SCAN = Document(b"%PDF-1.4", title="Scan", cite=True)
ANSWER = [
    "Well: ",
    Cited("in May 🌍", quote="It ends in May."),
    ", ",
    Cited("signed", quote="Signed", page=2, title="Scan"),
]
CITATIONS = (Citation("It ends in May.", "Terms", None, (), (6, 14)), Citation("Signed", "Scan", None, (2,), (16, 22)))


async def test_a_turn_has_the_same_citations_in_its_result_its_json_and_its_store(claude, tmp_path):
    claude.reply(ANSWER)
    result = await lobes.Agent(store=tmp_path / "a.db").run("When?", attach=[TERMS, SCAN], session="s")
    assert result.citations == CITATIONS
    assert [result.output[slice(*it.span)] for it in result.citations] == ["in May 🌍", "signed"]
    (turn,) = (await lobes.Agent(store=tmp_path / "a.db").show("s"))["history"]
    assert turn["citations"] == result.to_json()["citations"] == [it.to_json() for it in CITATIONS]


def test_the_command_shows_a_stored_turns_sources(claude, tmp_path):
    (tmp_path / "a.txt").write_text("It ends in May.")
    claude.reply(Cited("May.", quote="in May"))
    command("run", "When?", "--attach", tmp_path / "a.txt", "--cite", "--session", "s")
    assert command("sessions", "show", "s").stdout.splitlines()[-1] == "[1] a.txt: “in May”"


@pytest.mark.parametrize("batch", [False, True])
async def test_a_stored_row_keeps_its_citations(claude, tmp_path, batch):
    claude.reply(ANSWER)
    for _ in range(2):
        prompts = [lobes.Prompt("When?", attach=[TERMS, SCAN])]
        (row,) = [it async for it in lobes.Atom().map(prompts, job="j", store=tmp_path / "j.db", batch=batch)]
        assert row.result.citations == CITATIONS


async def test_a_tools_documents_are_cited(claude, tmp_path):
    def search(query: str) -> list[Document]:
        """Search the help pages."""
        return [Document(text="Hello.\n\nReturns are free.", title="FAQ", url="https://example.com/faq", cite=True)]

    claude.call("search", query="returns")
    claude.reply(Cited("Free.", quote="Returns are free."))
    result = await lobes.Agent(tools=[search], store=tmp_path / "a.db").run("Returns?")
    assert result.citations == (Citation("Returns are free.", "FAQ", "https://example.com/faq", (), (0, 5)),)


async def test_a_citation_has_the_url_of_its_document_in_later_turns_too(claude, tmp_path):
    agent = lobes.Agent(store=tmp_path / "a.db")
    report = Document(url="https://example.com/report.pdf", title="Report", cite=True)
    twins = [Document(text=f"Plan {it}.", title="Plan", url=f"https://example.com/{it}", cite=True) for it in "AB"]
    claude.reply("Read.")
    await agent.run("Read", attach=[TERMS, report, *twins], session="s")
    claude.reply([Cited("Up", quote="Sales rose", page=1, title="Report"), Cited(" by B.", quote="Plan B.")])
    result = await agent.run("And?", session="s")
    assert [it.url for it in result.citations] == [report.url, "https://example.com/B"]
    assert (await agent.show("s"))["history"][1]["citations"] == result.to_json()["citations"]
    claude.reply("Fine.")
    await agent.run("Thanks", session="s")
    texts = [block for block in claude.requests[-1].blocks if block["type"] == "text"]
    sent_back = [it for block in texts for it in block.get("citations", ())]
    assert len(sent_back) == 2 and not any("url" in it for it in sent_back)


async def test_a_citation_of_a_fetched_page_has_its_url(claude):
    page = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Hi"}, "title": "Home"}
    fetched = {"type": "web_fetch_result", "url": "https://example.com/", "content": page}
    cited = {"type": "char_location", "cited_text": "Hi", "document_index": 1, "document_title": "Home"}
    claude.reply(
        content=[
            {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_fetch", "input": {}},
            {"type": "web_fetch_tool_result", "tool_use_id": "srvtoolu_1", "content": fetched},
            {"type": "text", "text": "A greeting.", "citations": [cited]},
        ]
    )
    result = await lobes.Atom().ask("What is there?", attach=TERMS)
    assert result.citations == (Citation("Hi", "Home", "https://example.com/", (), (0, 11)),)


def test_the_command_maps_with_citations_and_saves_made_files(claude, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_bytes("It ends in May.".encode("utf-16"))
    (tmp_path / "in.csv").write_text("path\na.txt\n")
    claude.reply(Cited("May.", quote="in May"))
    done = command("map", "in.csv", "--prompt", "When?", "--attach", "{path}", "--cite", "--out", "out.jsonl")
    assert "note: a.txt was read as" in done.stderr
    (citation,) = json.loads((tmp_path / "out.jsonl").read_text())["citations"]
    assert (citation["quote"], citation["title"], citation["span"]) == ("in May", "a.txt", [0, 4])
    claude.reply(Cited("May.", quote="in May"), files={"../chart.png": b"a chart"})
    done = command("run", "Draw", "--attach", "a.txt", "--cite", "--save", "made", "--json")
    assert json.loads(done.stdout)["citations"][0]["quote"] == "in May"
    assert (tmp_path / "made/chart.png").read_bytes() == b"a chart"


TOOLS = [
    {"type": "web_search_20250305", "name": "web_search"},
    {"type": "code_execution_20260120", "name": "code_execution"},
]
SUNNY = Cited("Sunny.", quote="Sun all day", url="https://example.com/", title="Weather")
SUN = Citation("Sun all day", "Weather", "https://example.com/")


@pytest.mark.parametrize("compact_at", [None, 1])
async def test_sources_from_before_a_call_outlive_a_summary_and_a_wait(claude, tmp_path, compact_at):
    book = lobes.tool(lambda: "Booked.", name="book", description="Book.", approval=True)
    look = lobes.tool(lambda: "Free.", name="look", description="Look.")
    agent = lobes.Agent(tools=[*TOOLS, book, look], store=tmp_path / "a.db", compact_at=compact_at)
    claude.reply([SUNNY, Call("look")], files={"map.png": b"a map"})
    claude.call("look")
    claude.call("book")
    claude.reply("Booked.")
    with pytest.raises(lobes.ApprovalRequired) as parked:
        await agent.run("Book if it is sunny", session="s")
    result = await lobes.Agent(tools=[*TOOLS, book, look], store=tmp_path / "a.db").resume(
        "s", approve=[parked.value.calls[0].id]
    )
    assert (result.citations, [file.name for file in result.files]) == ((SUN,), ["map.png"])
    assert (await agent.show("s"))["history"][0]["citations"] == [SUN.to_json()]


async def test_an_answer_that_was_not_accepted_leaves_no_citation(claude):
    claude.reply(SUNNY)
    claude.reply("Rain.")
    assert (await lobes.Atom().ask("Weather?", check=lambda text: text == "Rain.")).citations == ()


async def test_a_childs_sources_are_its_parents_too(claude, tmp_path):
    child = lobes.Agent(tools=TOOLS, name="scout").as_tool(description="Finds out.")
    claude.call("scout", prompt="Weather?")
    claude.reply(SUNNY, files={"map.png": b"a map"})
    claude.reply("Go.")
    for _ in range(2):
        agent = lobes.Agent(tools=[child], store=tmp_path / "a.db")
        result = await agent.run("Shall I go?", session="s", idempotency_key="k")
        assert (result.citations, [await file.read() for file in result.files]) == ((SUN,), [b"a map"])


async def test_a_file_for_code_is_refused_where_no_code_runs(claude):
    with pytest.raises(lobes.ConfigError, match="code_execution"):
        await lobes.Atom().ask("Sum it", attach=Document(file_id=claude.upload("a.csv", b"1"), container=True))


def official(row):
    response = httpx2.Response(200, headers={"content-type": row["content_type"]}, text=row["response"])
    client = anthropic.Anthropic(
        api_key=KEY, http_client=httpx2.Client(transport=httpx2.MockTransport(lambda _: response))
    )
    asked = {"model": "any", "max_tokens": 1, "messages": []}
    if "event-stream" not in row["content_type"]:
        return client.beta.messages.create(**asked)
    with client.beta.messages.stream(**asked) as stream:
        return stream.get_final_message()


async def test_recorded_replies_give_the_citations_and_files_that_the_sdk_reads(shared):
    files = (shared(f"data/recorded/{name}.jsonl") for name in ("exchanges", "server-tools"))
    rows = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    rows = [it for it in rows if "cited_text" in it["response"] or "file_id" in it["response"]]

    async def handler(request):
        if request.method == "GET":
            return web.json_response({"filename": "made"})
        return web.Response(body=row["response"], headers={"content-type": row["content_type"]})

    citations = made = 0
    async with serving(handler) as url:
        atom = lobes.Atom(lobes.Claude(api_key=KEY, base_url=url, max_retries=0))
        for row in rows:
            if row["status"] != 200 or (message := official(row)).stop_reason != "end_turn":
                continue
            result = await atom.ask("Hi")
            cited = [
                (block.text, it) for block in message.content if block.type == "text" for it in block.citations or ()
            ]
            assert [(result.output[slice(*it.span)], it.quote, it.title) for it in result.citations] == [
                (text, it.cited_text, getattr(it, "title", None) or getattr(it, "document_title", None))
                for text, it in cited
            ], row["id"]
            assert all(
                it.url == theirs.url
                for it, (_, theirs) in zip(result.citations, cited, strict=True)
                if hasattr(theirs, "url")
            )
            results = [it.content for it in message.content if it.type.endswith("code_execution_tool_result")]
            outputs = [it.content for it in results if isinstance(getattr(it, "content", None), list)]
            ids = [it.file_id for output in outputs for it in output]
            assert [file.id for file in result.files] == list(dict.fromkeys(ids)), row["id"]
            citations, made = citations + len(cited), made + len(ids)
    assert citations > 50 and made > 2
