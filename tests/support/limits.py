"""`python -m support.limits CASE` meets one limit under a cap on memory, and fails unless it holds.

Each case takes a size, and either does the work or raises the refusal.
"""

import asyncio
import itertools
import json
import os
import re
import resource
import sys
from pathlib import Path

from aiohttp import web

import lobes
from lobes.testing import simulated

from .command import lobes as command
from .panels import Says
from .serving import serving as lobes_serve
from .serving import session_path, shop
from .wire import KEY, message, png, serving

MIB = 2**20
ENDLESS = 2**36
CASES = {}
PAGE = (Path(__file__).parents[2] / "docs/limits.md").read_text(encoding="utf-8")


class Refused(Exception):
    """A refusal that does not reach the caller as a `LobesError`."""


def value_of(what):
    """The figure that docs/limits.md gives in the first row that begins so."""
    figure, unit = re.search(rf"^\| {re.escape(what)}.*?\| ([\d,.]+) (\w+)", PAGE, re.MULTILINE).groups()
    return int(float(figure.replace(",", "")) * {"MiB": MIB, "GiB": 2**30}.get(unit, 1))


def case(row, refusal, far=None, memory=768 * MIB):
    """`far` is a size that would break the cap if the input were taken in whole."""
    return lambda function: CASES.setdefault(function.__name__, (function, row, refusal, far, memory))


def sparse(name, start, size):
    Path(name).write_bytes(start)
    os.truncate(name, size)
    return name


async def ask(chunks=None, content_type="application/json", prompt="Hi", **options):
    """Against a server that keeps nothing, so that the memory is the client's."""

    async def handler(request):
        while await request.content.readany():
            pass
        response = web.StreamResponse(headers={"content-type": content_type})
        await response.prepare(request)
        for chunk in chunks or [json.dumps(message()).encode()]:
            await response.write(chunk)
        return response

    async with serving(handler) as url:
        return await lobes.Atom(lobes.Claude(api_key=KEY, base_url=url, max_retries=0)).ask(prompt, **options)


def padded(around, size):
    """`around` with its @ stretched to this size in all."""
    before, after = around.encode().split(b"@")
    whole, rest = divmod(size - len(before + after), MIB)
    return itertools.chain([before], itertools.repeat(b"a" * MIB, whole), [b"a" * rest + after])


@case("an attachment, a brief,", "big.pdf is larger than the limit of 90 MiB", ENDLESS, 1280 * MIB)
async def attachment(size):
    await ask(attach=sparse("big.pdf", b"%PDF-", size))


def without_the_documents_extra():
    """With it, an image past a limit is scaled down."""
    sys.modules["PIL"] = None


@case("an image", "big.png is larger than the limit", ENDLESS)
async def image(size):
    without_the_documents_extra()
    await ask(attach=sparse("big.png", png(), size))


@case("an image's side", "pixels, over the limit of 8000")
async def image_side(size):
    without_the_documents_extra()
    await ask(attach=png(size, 1))


@case("a request, with its", "over the API's limit of 128 MiB", memory=1280 * MIB)
async def request(size):
    body = {"model": lobes.Claude().model.id, "max_tokens": 16000, "messages": [{"role": "user", "content": []}]}
    body["messages"][0]["content"] = [{"type": "text", "text": ""}]
    await ask(prompt="a" * (size - len(json.dumps(body, separators=(",", ":")))))


@case("a schema's depth", "nested more than 64 levels", 100_000)
async def schema_depth(size):
    schema, answer = {"type": "integer"}, "1"
    for _ in range(size - 1):
        schema = {"type": "array", "items": schema}
    answer = "[" * (size - 1) + answer + "]" * (size - 1)
    result = await ask([json.dumps(message(f'{{"value": {answer}}}')).encode()], output=schema)
    assert json.dumps(result.output) == answer


@case("the nesting of a", "nested more than 150 levels")
async def nesting(size):
    deep = json.loads("[" * (size - 1) + "]" * (size - 1))
    content = [{"type": "server_tool_use", "id": "s", "input": deep}, {"type": "text", "text": "Hello"}]
    result = await ask([json.dumps(message(content=content)).encode()])
    assert lobes.Episode.loads(result.episode.dumps()) == result.episode


@case("a reply, and so", "reply is larger than the limit of 128 MiB", ENDLESS, 1280 * MIB)
async def reply(size):
    assert len((await ask(padded(json.dumps(message("@")), size))).output) > size - 1000


@case("a reply, and so", "reply is larger than the limit of 128 MiB", ENDLESS, 1280 * MIB)
async def stream_line(size):
    events = {"type": "message_start", "message": message("@")}, {"type": "message_stop"}
    stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    assert len((await ask(padded(stream, size), "text/event-stream")).output) > size - 1000


@case("a line from Claude", "over the limit of 256 MiB", ENDLESS, 1536 * MIB)
async def claude_code_line(size):
    from lobes.repl.process import supervised

    script = f"""printf '{{"a":"'; head -c {size - 8} /dev/zero | tr '\\0' a; echo '"}}'"""
    async with supervised() as process:
        await process.start(["sh", "-c", script], {"PATH": os.defpath}, Path.cwd())
        assert len((await process.receive())["a"]) == size - 8


async def returned(value):
    def fetch():
        return value

    with simulated() as claude:
        claude.call(fetch)
        claude.reply("Seen.")
        await lobes.Agent(name="clerk", tools=[fetch]).run("Fetch it")
        last = claude.requests[-1]["messages"][-1]["content"][0]["content"][-1]
    if last.get("text", "").startswith("[Cut"):
        raise Refused(last["text"])


@case("a tool result's text", "the first 100,000 of", 300 * MIB)
async def tool_text(size):
    await returned("a" * size)


@case("a tool result's files", "at most 20 files", 1_000_000)
async def tool_files(size):
    await returned([png()] * size)


@case("those files together", "and 12 MiB", 80 * MIB)
async def tool_file_bytes(size):
    await returned(b"%PDF- /Type /Page".ljust(size))


async def from_mcp(tools=1, event_bytes=1000):
    async def handler(request):
        asked = await request.json() if request.method == "POST" else {}
        if "id" not in asked:
            return web.Response(status=202 if asked else 405)
        info = {"name": "plain", "version": "1"}
        result = {
            "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info},
            "tools/list": {"tools": [{"name": f"t{n}", "inputSchema": {"type": "object"}} for n in range(tools)]},
            "tools/call": {"content": [{"type": "text", "text": "@"}]},
        }.get(asked["method"])
        answer = {"jsonrpc": "2.0", "id": asked["id"]}
        answer |= {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
        if asked["method"] != "tools/call":
            return web.json_response(answer)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for chunk in padded(f"data: {json.dumps(answer)}", event_bytes):
            await response.write(chunk)
        await response.write(b"\n\n")
        return response

    from lobes.tools import Toolbox

    async with serving(handler) as url, Toolbox([lobes.MCP(url=url)]).open() as toolbox:
        assert len(toolbox.definitions) == tools
        outcome = await next(iter(toolbox)).run(lobes.Context(None, None, None, "call"), {})
    if outcome.is_error:
        raise Refused(outcome.content[0]["text"])


@case("an MCP server's tools", "more than 10,000 tools")
async def mcp_tools(size):
    await from_mcp(tools=size)


@case("an event from an", "limit", ENDLESS, 1280 * MIB)
async def mcp_event(size):
    await from_mcp(event_bytes=size)


def remembering():
    return lobes.Agent(name="clerk", memory=True, store=":memory:")


@case("a fact in memory", "at most 2,000 characters", 100 * MIB)
async def fact(size):
    assert len((await remembering().memory.add(("ab " * (size // 3 + 1))[: size - 1] + "c", scope="s")).text) == size


@case("a name: of an", "longer than 800 bytes", 300 * MIB)
async def name(size):
    await remembering().memory.add("A fact", scope="s" * size)


@case("a page of sessions", "at most 1,000", ENDLESS)
async def page(size):
    assert await remembering().sessions(limit=size) == []


def panel(reviewers=1, **options):
    return lobes.Panel([Says(f"r{number}") for number in range(reviewers)], store="panel.db", **options)


@case("a panel's item, as", "larger than the limit of 8 MiB", 100 * MIB)
async def item(size):
    text = "a" * (size - len('{"id":"i","text":""}'))
    await panel().process({"id": "i", "text": text})
    assert (await panel().get("i")).item["text"] == text


@case("a panel's positions", "from 2 to 500 positions", 1_000_000)
async def positions(size):
    decision = await panel(positions=["approve", *map(str, range(size - 1))]).process({"id": "i"})
    assert len(decision.positions) == size


@case("a panel's reviewers", "from 1 to 500 reviewers", 100_000)
async def reviewers(size):
    assert len((await panel(size).process({"id": "i"})).votes) == size


@case("a page of a", "at most 1000", ENDLESS)
async def queue(size):
    assert await panel().queue(limit=size) == []


def read_rows(name, head, row, size):
    from lobes.tables import Table

    if size == ENDLESS:
        sparse(name, head.encode(), size)
    else:
        Path(name).write_bytes(head.encode() + b"".join(padded(row, size)))
    [record] = Table(name, needs=["text"])
    assert len(record.text("text")) > size - 20


@case("a line or a", "line 2: the line is over the limit of 32,000,000", ENDLESS)
async def csv_row(size):
    read_rows("rows.csv", "id,text\n", "1,@\n", size)


@case("a line or a", "line 1: the line is over the limit of 32,000,000", ENDLESS)
async def json_row(size):
    read_rows("rows.jsonl", "", '{"text": "@"}\n', size)


@case("a line or a", "line 2: the cell is over the limit of 32,000,000")
async def csv_cell(size):
    from lobes.tables import Table

    Path("rows.csv").write_text('id,text\n1,"' + (("a" * 999 + "\n") * (size // 1000)).ljust(size, "a") + '"\n')
    assert [len(record.text("text")) for record in Table("rows.csv")] == [size]


@case("the rows that are", "has no column 'text'", 1_000_000)
async def header_row(size):
    from lobes.tables import Table

    Path("rows.csv").write_text("Title\n" * (size - 1) + "id,text\n1,a\n")
    assert len(list(Table("rows.csv", needs=["text"]))) == 1


@case("a file given to", "larger than the limit of 1024 MiB", ENDLESS, 4096 * MIB)
async def episode_file(size):
    sparse("talk.json", b"", size)
    if size <= value_of("a file given to"):
        with open("talk.json", "wb") as file:
            file.writelines(padded('{"format": 1, "log": [], "unread": "@"}', size))
    with simulated() as claude:
        claude.reply("Hello", times=None)
        run = await asyncio.to_thread(command, "ask", "Hi", "--episode", "talk.json")
    if run.exit_code:
        raise Refused(run.stderr)


def served(method, path, **options):
    with simulated() as claude, lobes_serve(shop(Path("shop").resolve())) as server:
        claude.reply("Hello", times=None, usage={"input_tokens": 1})
        claude.context_window = ENDLESS
        response = server.request(method, path, {"content-type": "application/json"}, **options)
    if not response.ok:
        raise Refused(response.text)


@case("a request's body to", "at most 4,194,304 bytes", memory=1280 * MIB)
async def body(size):
    served("POST", session_path("s") + "/messages", data=b"".join(padded('{"prompt": "@"}', size)))


@case("a page from `lobes", "limit.*200", memory=1280 * MIB)
async def served_page(size):
    served("GET", f"/v1/agents/blair/sessions?limit={size}")


def main(name):
    function, row, refusal, far, memory = CASES[name]
    limit = value_of(row)
    resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    asyncio.run(function(limit))
    for size in filter(None, (limit + 1, far)):
        try:
            asyncio.run(function(size))
        except (lobes.LobesError, Refused) as error:
            assert re.search(refusal, str(error)), error
        else:
            raise AssertionError(f"{size:,} was taken")


if __name__ == "__main__":
    main(sys.argv[1])
