"""The rules that the simulator has from documents and field reports, put to the API through the official SDK."""

import base64

import anthropic
import pytest
from support.raw import assistant, closed, output, result, system, text, tool, use, user
from support.wire import png

from lobes.testing import Call, Cited, ServerCall

MODEL = "claude-haiku-5-5"
ON = {"citations": {"enabled": True}}
WORDS = "The lease ends in May. No pets are allowed."
LEASE = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": WORDS}}
FOUND = {"type": "search_result", "source": "kb/1", "title": "Lease", "content": [text(WORDS)]}
CODE = {"type": "code_execution_20260120", "name": "code_execution"}
WEB = {"type": "web_search_20250305", "name": "web_search", "max_uses": 1}
LOOK = tool(description="Returns the secret number.")


@pytest.fixture
def client(script):
    with anthropic.Anthropic() as client:
        yield client


@pytest.fixture
def send(client):
    def send(*messages, **fields):
        listed = [user(message) if isinstance(message, str) else message for message in messages]
        with client.messages.stream(model=MODEL, max_tokens=4096, messages=listed, **fields) as stream:
            opening = next(iter(stream)).message.usage.input_tokens
            message = stream.get_final_message().to_dict(mode="json", exclude_none=True)
        return message | {"opening": opening, "turn": {"role": "assistant", "content": message["content"]}}

    return send


def image(side=8):
    data = base64.b64encode(png(side, 8)).decode()
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}


def returning(*content, id="toolu_1", **fields):
    return ["Hi", assistant(use(id)), user(result(id, content=list(content), **fields))]


def taking(**properties):
    return {"tools": [tool(input_schema=closed(**properties))]}


def blocks(message, kind):
    return [block for block in message["content"] if block["type"] == kind]


def results(message):
    return [result(call["id"], content="4817") for call in blocks(message, "tool_use")]


TOOLS = {"tools": [LOOK]}
REFUSED = {
    "an image in an error": ("must be type `text`", returning(text("Broke"), image(), is_error=True), TOOLS),
    "an odd argument name": ("should match pattern", ["Hi"], taking(**{"$top": {"type": "string"}})),
    "a draft 4 bound": ("draft 2020-12", ["Hi"], taking(a={"type": "integer", "minimum": 0, "exclusiveMinimum": True})),
    "a draft 7 tuple": ("draft 2020-12", ["Hi"], taking(a={"type": "array", "items": [{"type": "string"}]})),
    "a gateway's call id": ("should match pattern", returning(text("Done"), id="functions.look:0"), TOOLS),
    "a call id used twice": ("unique", returning(text("Done")) + returning(text("Done"))[1:], TOOLS),
    "a wide image": ("image_dimensions_too_large", [user(image(8001), "Hi")], {}),
    "citations on some documents": ("(?i)citations", [user(LEASE | ON, LEASE, "Hi")], {}),
    "citations on some search results": ("(?i)citations", [user(FOUND | ON, FOUND, "Hi")], {}),
    "citations with a schema": ("(?i)citations", [user(LEASE | ON, "Hi")], output(closed(a={"type": "string"}))),
    "a search result beside text": ("search.result", returning(FOUND, text("More")), TOOLS),
    "every tool deferred": ("defer", ["Hi"], {"tools": [LOOK | {"defer_loading": True}]}),
    "a cache mark on a deferred tool": (
        "defer",
        ["Hi"],
        {"tools": [LOOK, tool("rare", defer_loading=True, cache_control={"type": "ephemeral"})]},
    ),
    "a strict tool for code": ("strict", ["Hi"], {"tools": [CODE, tool(strict=True, allowed_callers=[CODE["type"]])]}),
}
ACCEPTED = {
    "blank text between sentences": (["Hi", assistant("One.", " ", "Two."), "Thanks"], {}),
    "an odd name below the top": (["Hi"], taking(a=closed(**{"$top": {"type": "string"}}))),
    "an image in a result": (returning(text("Here"), image()), TOOLS),
    "cited search results beside an uncited document": ([user(FOUND | ON, LEASE, "Hi")], {}),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refused(send, case):
    words, messages, fields = REFUSED[case]
    with pytest.raises(anthropic.BadRequestError, match=words):
        send(*messages, **fields)


@pytest.mark.parametrize("case", ACCEPTED)
def test_accepted(script, send, case):
    script("Hello.")
    messages, fields = ACCEPTED[case]
    assert send(*messages, **fields)["content"]


def test_a_container_is_named_by_a_string_and_only_beside_code(script, send):
    script("It is 4.", files={}, times=2)
    id = send("Run `echo $((2+2))` in bash.", tools=[CODE])["container"]["id"]
    for fields in ({"container": {"id": id}, "tools": [CODE]}, {"container": id}):
        with pytest.raises(anthropic.BadRequestError, match="container"):
            send("Hi", **fields)
    with pytest.raises(anthropic.NotFoundError, match="Container not found"):
        send("Run `ls` in bash.", tools=[CODE], container=id[:-4] + "AAAA")
    assert send("Run `ls` in bash.", tools=[CODE], container=id)["container"]["id"] == id


def test_a_call_from_code_is_answered_with_text_and_its_container(script, send):
    script(Call("look"))
    script("4817")
    asked, tools = "Call look from code, and tell me the number.", [CODE, LOOK | {"allowed_callers": [CODE["type"]]}]
    first = send(asked, tools=tools)
    [call], container = blocks(first, "tool_use"), first["container"]["id"]
    with pytest.raises(anthropic.BadRequestError, match="container_id is required"):
        send(asked, first["turn"], user(*results(first)), tools=tools)
    with pytest.raises(anthropic.BadRequestError):
        send(asked, first["turn"], user(result(call["id"], content=[image()])), tools=tools, container=container)
    second = send(asked, first["turn"], user(*results(first)), tools=tools, container=container)
    assert second["content"][0]["tool_use_id"] == call["caller"]["tool_id"]


def test_only_results_follow_an_open_server_call(script, send):
    script([ServerCall("web_search", query="Oslo weather"), Call("look")])
    script("Cold, and 4817.")
    asked, tools = "In one step, in parallel: search the web for Oslo's weather, and call look.", [WEB, LOOK]
    first = send(asked, tools=tools)
    if blocks(first, "web_search_tool_result") or not (blocks(first, "server_tool_use") and results(first)):
        pytest.skip("the model did not make the two calls together")
    history = [asked, first["turn"], user(*results(first))]
    for later, declared in ((["Be brief."], tools), ([system("Be brief.")], tools), ([], [LOOK])):
        with pytest.raises(anthropic.BadRequestError):
            send(*history, *later, tools=declared)
    assert send(*history, tools=tools)["content"][0]["type"] == "web_search_tool_result"


def test_usage_sums_the_passes_and_a_cited_reply_goes_back_as_it_came(script, send):
    script([Cited("It is cold.", url="https://example.com/a"), " ", Cited("It snows.", url="https://example.com/b")])
    script("Goodbye.")
    asked = "Search the web for today's weather in Oslo, and answer in two sentences."
    first = send(asked, tools=[WEB])
    assert first["usage"]["input_tokens"] > 2 * first["opening"] and not first["usage"].get("iterations")
    kinds = {each["type"] for block in first["content"] for each in block.get("citations", ())}
    assert kinds == {"web_search_result_location"}
    assert send(asked, first["turn"], "Thanks.", tools=[WEB])["content"]


def test_a_deferred_tool_is_billed_only_once_it_is_found(script, send):
    script(Call("look"))
    search = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    others = [tool(f"paint_{n}", description="Paints a wall. " * 200, defer_loading=True) for n in range(20)]
    tools = [search, LOOK | {"defer_loading": True}, *others]
    first = send("Find the tool that gives the secret number, and call it.", tools=tools)
    assert first["opening"] < 3000 and blocks(first, "tool_search_tool_result")
    assert [call["name"] for call in blocks(first, "tool_use")] == ["look"]


def test_an_upload_is_cited_by_its_id_and_cannot_be_downloaded(script, client, send):
    script(Cited("In May.", quote="ends in May"))
    id = client.files.upload(file=("lease.txt", WORDS.encode(), "text/plain"), expires_in_seconds=3600).id
    try:
        reply = send(user({"type": "document", "source": {"type": "file", "file_id": id}, **ON}, "When does it end?"))
        with pytest.raises(anthropic.APIStatusError, match="file_not_downloadable"):
            client.files.download(id)
    finally:
        client.files.delete(id)
    cited = next(each for block in reply["content"] for each in block.get("citations", ()))
    assert "May" in WORDS[cited["start_char_index"] : cited["end_char_index"]]


@pytest.mark.parametrize("for_code", [False, True])
def test_a_deleted_file_is_a_404_that_names_it(client, send, for_code):
    id = client.files.upload(file=("lease.txt", WORDS.encode(), "text/plain")).id
    client.files.delete(id)
    read = {"type": "document", "source": {"type": "file", "file_id": id}}
    with pytest.raises(anthropic.NotFoundError, match=id):
        send(user({"type": "container_upload", "file_id": id} if for_code else read, "Read it."), tools=[CODE])
