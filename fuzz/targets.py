"""Each target hands bytes to one parser, and uses what comes out. It raises nothing unless lobes has a fault."""

import asyncio
import contextlib
import io
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

import lobes
from lobes._util.jsonio import decode, encode
from lobes.core.models import StrictLimits
from lobes.core.schema import Invalid, shape_of
from lobes.core.turns import read_turns
from lobes.documents.spreadsheet.cells import number_text
from lobes.panel.files import read_history, read_items
from lobes.repl import history as repl_history
from lobes.tables import Table
from lobes.wire.refusals import Refusals

from . import seeds

TARGETS = {}


def target(*examples):
    def register(function):
        def guarded(data):
            with contextlib.suppress(lobes.LobesError):
                function(data)

        TARGETS[function.__name__] = guarded, examples
        return function

    return register


class Canned:
    """A transport that gives one response, and then a plain answer."""

    platform, region, secrets = "anthropic", "", ()

    def __init__(self, *first):
        self.responses = [first] if first else []
        self.refusals = Refusals()

    async def post(self, request, parser):
        status, headers, body = self.responses.pop() if self.responses else (200, {}, encode(seeds.ANSWER))
        parser.begin(status, headers)
        for start in range(0, len(body), 100):
            parser.feed(body[start : start + 100])


@lobes.tool(read_only=True)
def look(item: str) -> str:
    return "in stock"


def converse(transport, on=None):
    claude = lobes.Claude("claude/sonnet", api_key="made-up-key", max_retries=0)
    claude.route.transport = lambda: transport
    agent = lobes.Agent(claude, name="clerk", tools=[look], budget=1000)

    async def twice():
        async with agent.stream("Go on", on=on) as stream:
            assert all([encode(event.to_json()) async for event in stream])
            result = await stream.result()
        assert result.cost.known >= 0 and type(result.usage.prompt_tokens) is int
        encode(result.to_json())
        try:
            stored = lobes.Episode.loads(result.episode.dumps())
        except lobes.ConfigError as error:
            raise AssertionError("lobes wrote an episode that it cannot read") from error
        await agent.run("And then?", on=stored)

    try:
        asyncio.run(twice())
    except lobes.APIError as error:
        assert all(isinstance(fact, str | None) for fact in (error.type, error.code, error.request_id))
        raise


def carry_on(episode):
    repr(episode)
    encode(episode.redacted().to_messages())
    [turn.to_json() for turn in read_turns(episode.log)]
    repl_history.series_of(episode.log, "session")
    converse(Canned(), on=episode)


def values(data):
    try:
        return [decode(line) for line in data.splitlines()] or [None]
    except ValueError as error:
        raise lobes.ConfigError("not JSON lines") from error


@contextlib.contextmanager
def saved(data, name):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(data)
        yield Path(folder, name)


@target(*seeds.REPLIES)
def reply(data):
    converse(Canned(200, {}, data))


@target(seeds.STREAM)
def stream(data):
    body = b"".join(b"data: %b\n\n" % line for line in data.split(b"\n"))
    converse(Canned(200, {"content-type": "text/event-stream"}, body))


@target(*seeds.FAILURES)
def failure(data):
    from lobes.wire.failures import retry_after
    from lobes.wire.retry import wait_before_retry

    assert 0 <= wait_before_retry(1, retry_after({"retry-after": data.split(b"\n")[0].decode("latin-1")})) <= 60
    converse(Canned((200, 400, 404, 529)[len(data) % 4], {}, data))


@target(seeds.EPISODE)
def episode(data):
    carry_on(lobes.Episode.loads(data))


@target(seeds.MESSAGES)
def messages(data):
    carry_on(lobes.Episode.from_messages(values(data)))


@target(*seeds.SCHEMAS)
def schema(data):
    """The first line is a schema, and the others are answers."""
    first, *answers = data.splitlines() or [b""]
    shape = shape_of(values(first)[0])
    for form in filter(None, (shape.strict(StrictLimits(20, 24, 16)), shape.loose, shape.prompted)):
        for answer in answers:
            read(form, answer.decode(errors="replace"))


@target(*seeds.ANSWERS)
def answer(data):
    shape = shape_of(seeds.Order)
    for form in (shape.strict(StrictLimits(20, 24, 16)), shape.loose, shape.prompted):
        read(form, data.decode(errors="replace"))


def read(form, text):
    encode([form.partial(text), form.partial(text[: len(text) // 2])])
    with contextlib.suppress(Invalid):
        form.read(text)


@target(seeds.AGENT)
def agent_file(data):
    # A name that the fuzzer makes up could be that of a real module.
    with saved(data, "clerk.md") as path, mock.patch("lobes.agent.file._imported", return_value=look):
        lobes.Agent.load(path, store=":memory:")


@target(*seeds.PANELS)
def panel_file(data):
    with saved(data, "panel.toml") as path:
        lobes.Panel.load(path, store=":memory:")


def rows(data, name):
    with saved(data, name) as path:
        table = Table(path, needs=["id"])
        encode([record.text(column) for record in table for column in table.columns])
        list(read_items(table))
        read_history(table, table)


@target(*seeds.CSV)
def csv_rows(data):
    rows(data, "rows.csv")


@target(seeds.JSON_LINES)
def json_rows(data):
    rows(data, "rows.jsonl")


@target(seeds.JSON_ARRAY)
def json_array(data):
    rows(data, "rows.json")


@target(seeds.SHEET)
def sheet_rows(data):
    with saved(b"", "rows.xlsx") as path:
        with lobes.write_table(path, []):
            pass
        with zipfile.ZipFile(path) as empty, zipfile.ZipFile(book := io.BytesIO(), "w") as archive:
            for name in empty.namelist():
                archive.writestr(name, data if name.endswith("sheet1.xml") else empty.read(name))
    rows(book.getvalue(), "rows.xlsx")


@target(*seeds.NUMBER_FORMATS)
def number_format(data):
    for value in (0, 42, -1.5, 46400.25, 1e300):
        assert number_text(value, data.decode(errors="replace"))


@target(seeds.CLAUDE_CODE)
def claude_code(data):
    lines = iter([value for value in values(data) if isinstance(value, dict)])

    @contextlib.asynccontextmanager
    async def supervised():
        with tempfile.TemporaryDirectory() as scratch:
            yield Recited(Path(scratch), lines)

    repl = lobes.Repl(lobes.Claude("claude/sonnet", api_key="made-up-key", max_retries=0), tools=[look])
    with mock.patch("lobes.repl.claude_code.supervised", supervised):
        result = asyncio.run(repl.ask("Is it in stock?"))
    encode(result.to_json())
    carry_on(result.episode)


class Recited:
    """In place of the Claude Code process."""

    def __init__(self, scratch, lines):
        self.scratch, self.lines = scratch, lines

    async def start(self, *command):
        pass

    def send(self, message):
        encode(message)

    async def receive(self):
        return next(self.lines, None)

    def last_words(self):
        return ""
