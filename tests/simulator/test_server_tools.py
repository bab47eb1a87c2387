"""Citations, files, containers and tool search, as the official SDK reads them."""

import base64

import anthropic
import pytest
from support.raw import MODEL, result, send, text, tool, user

from lobes.testing import Call, Cited, ServerCall

ON = {"citations": {"enabled": True}}
CODE = {"type": "code_execution_20260120", "name": "code_execution"}
WEB = {"type": "web_search_20250305", "name": "web_search"}
SEARCH = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
DAY = 86_400


@pytest.fixture
def client(claude):
    with anthropic.Anthropic(base_url=claude.url, api_key="key", max_retries=0) as client:
        yield client


def streamed(client, *content, **fields):
    with client.messages.stream(model=MODEL, max_tokens=4096, messages=[user(*content)], **fields) as stream:
        return stream.get_final_message()


def document(title, **source):
    return {"type": "document", "title": title, "source": source, **ON}


def kinds(answer):
    return [block["type"] for block in answer.turn["content"] if block["type"] != "thinking"]


def answered(answer):
    return user(*[result(block["id"]) for block in answer.turn["content"] if block["type"] == "tool_use"])


def test_each_kind_of_citation_finds_its_source(claude, client):
    pdf = base64.b64encode(b"%PDF-1.4").decode()
    sources = [
        document("Scan", type="base64", media_type="application/pdf", data=pdf),
        document("Lease", type="text", media_type="text/plain", data="It ends in May."),
        document("List", type="content", content=[text("First."), text("No pets.")]),
        document("Stored", type="file", file_id=claude.upload("rent.txt", "Rent is 900.")),
        {"type": "search_result", "source": "kb/7", "title": "Keys", "content": [text("Two keys.")], **ON},
    ]
    quotes = [Cited("a", quote=quote) for quote in ("in May", "pets", "900", "keys")]
    claude.reply([*quotes, " ", Cited("b", page=3), Cited("c", quote="Sun", url="https://example.com", title="Sky")])
    message = streamed(client, *sources, "Well?", tools=[WEB])
    chars, blocks, stored, found, pages, web = (
        each for block in message.content if block.type == "text" for each in block.citations or ()
    )
    assert (chars.document_index, chars.start_char_index, chars.end_char_index) == (1, 8, 14)
    assert (blocks.document_title, blocks.cited_text, blocks.start_block_index) == ("List", "No pets.", 1)
    assert (stored.type, stored.file_id) == ("char_location", *claude.files)
    assert (found.search_result_index, found.source) == (0, "kb/7")
    assert (pages.document_index, pages.start_page_number, pages.end_page_number) == (0, 3, 4)
    assert (web.url, web.title, web.cited_text) == ("https://example.com", "Sky", "Sun")
    assert message.usage.server_tool_use.web_search_requests == 1
    claude.reply("Yes.")
    turn = {"role": "assistant", "content": claude.requests[0].response["content"]}
    assert send(claude, user(*sources, "Well?"), turn, "Sure?", tools=[WEB]).status == 200


def test_a_quote_that_no_citable_source_holds_fails_the_test(claude):
    claude.reply(Cited("a", quote="May"))
    uncited = document("Lease", type="text", media_type="text/plain", data="May") | {"citations": None}
    assert send(claude, user(uncited)).status == 400
    assert "holds 'May'" in claude.problems.pop()


def test_code_makes_a_file_in_a_container_that_lasts_30_days(claude, client):
    upload = client.files.upload(file=("sales.csv", b"a,b", "text/csv"))
    skill = {"type": "anthropic", "skill_id": "xlsx"}
    claude.reply("Done.", files={"chart.png": b"drawn"}, times=None)
    given = {"type": "container_upload", "file_id": upload.id}
    message = streamed(client, given, "Plot it", tools=[CODE], container={"skills": [skill]})
    [made] = message.content[-2].content.content
    assert client.files.retrieve_metadata(made.file_id).filename == "chart.png"
    assert client.files.download(made.file_id).read() == b"drawn"
    assert message.container.skills[0].skill_id == "xlsx"
    id = message.container.id
    assert send(claude, tools=[CODE], container=id).json["container"]["id"] == id
    assert send(claude, tools=[CODE]).json["container"]["id"] != id
    claude.advance(30 * DAY)
    gone = send(claude, tools=[CODE], container=id)
    assert (gone.status, gone.error) == (404, f"Container not found: {id}")


def test_uploads_are_listed_and_deleted_but_not_downloaded(claude, client):
    ids = [client.files.upload(file=(f"größe {n}.txt", b"abc")).id for n in range(3)]
    assert [file.id for file in client.files.list(limit=2)] == ids[::-1]
    assert (claude.files[ids[0]].name, claude.files[ids[0]].data) == ("größe 0.txt", b"abc")
    with pytest.raises(anthropic.BadRequestError, match="file_not_downloadable"):
        client.files.download(ids[0])
    with pytest.raises(anthropic.BadRequestError, match="expires_in_seconds"):
        client.files.upload(file=("a.txt", b"a"), expires_in_seconds=5)
    client.files.delete(ids[0])
    with pytest.raises(anthropic.NotFoundError):
        client.files.retrieve_metadata(ids[0])


def test_a_deferred_tool_is_billed_once_it_is_found(claude):
    tools = [SEARCH, *(tool(f"t{n}", description="x" * 4000, defer_loading=True) for n in range(5))]
    claude.reply("Hello.")
    assert send(claude, tools=tools).json["usage"]["input_tokens"] < 100
    claude.reply(Call("t3"), times=2)
    first = send(claude, "Go", tools=tools)
    assert kinds(first) == ["server_tool_use", "tool_search_tool_result", "tool_use"]
    second = send(claude, "Go", first.turn, answered(first), tools=tools)
    assert kinds(second) == ["tool_use"]
    assert list(claude.requests[-1].tools) == [SEARCH["name"], "t3"]
    assert 1000 < second.json["usage"]["input_tokens"] < 2000


def test_code_calls_a_tool_twice_and_then_ends(claude):
    tools, history, seen = [CODE, tool(allowed_callers=[CODE["type"]])], ["Go"], []
    claude.reply(Call("look"), times=2)
    claude.reply("Done.")
    for _ in range(3):
        container = {"container": seen[0].json["container"]["id"]} if seen else {}
        seen.append(send(claude, *history, tools=tools, **container))
        history += [seen[-1].turn, answered(seen[-1])]
    assert list(map(kinds, seen)) == [
        ["server_tool_use", "tool_use"],
        ["tool_use"],
        ["code_execution_tool_result", "text"],
    ]
    code = seen[0].json["content"][-2]["id"]
    assert seen[1].json["content"][0]["caller"] == {"type": CODE["type"], "tool_id": code}
    assert seen[2].json["content"][0]["tool_use_id"] == code


def test_an_open_server_call_ends_in_the_next_reply(claude):
    claude.reply([ServerCall("web_search", query="x"), Call("look")])
    claude.reply(ServerCall("web_search", query="y"))
    first = send(claude, "Go", tools=[WEB, tool()])
    second = send(claude, "Go", first.turn, answered(first), tools=[WEB, tool()])
    assert (first.json["stop_reason"], second.json["stop_reason"]) == ("tool_use", "pause_turn")
    assert second.json["content"][0]["tool_use_id"] == first.json["content"][-2]["id"]


def test_usage_is_the_sum_of_the_passes_and_a_stream_opens_with_the_first(claude):
    claude.reply(Cited("Sun.", url="https://example.com"), files={})
    events = send(claude, "x" * 40_000, tools=[WEB, CODE], stream=True).events
    first, total = events[0]["message"]["usage"]["input_tokens"], events[-2]["usage"]["input_tokens"]
    assert 10_000 < first < 10_100 and 3 * first < total < 3 * first + 1000


def test_a_thread_keeps_its_settings_and_lapses(claude):
    def go_on(id, **fields):
        return send(claude, thread={"type": "continue", "previous_message_id": id}, betas=betas, **fields).json

    betas = ["message-threads-2026-08-12"]
    claude.reply("Hello.", times=None)
    id = send(claude, thread={"type": "create"}, betas=betas).json["id"]
    assert go_on(id, output_config={"effort": "low"})["error"]["details"]["error_code"] == "thread_fingerprint_mismatch"
    id = go_on(id)["id"]
    claude.advance(300)
    assert go_on(id)["error"]["details"]["error_code"] == "thread_not_found"
