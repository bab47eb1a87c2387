"""What the model is given of a tool's result."""

import collections
import dataclasses
import io
import json
import sqlite3

import numpy as np
import pydantic
import pytest
from PIL import Image
from support.wire import png

import lobes
from lobes import Document


@pytest.fixture
def sent(claude, tmp_path):
    async def sent(value):
        def look() -> object:
            """Look it up."""
            return value

        claude.call("look")
        claude.reply("ok")
        await lobes.Agent(tools=[look], store=tmp_path / "a.db").run("Go")
        result = claude.requests[-1]["messages"][-1]["content"][0]
        assert not result.get("is_error") and not claude.rejected
        return result["content"]

    return sent


class Client:
    def __init__(self):
        self.key = "secret"


class Account(pydantic.BaseModel):
    name: str
    extra: object
    token: pydantic.SecretStr
    hidden: str = pydantic.Field("secret", exclude=True)


@dataclasses.dataclass
class Reading:
    value: object


@pytest.mark.parametrize(("odd", "shown"), [("fine", "fine"), ("half \ud83d", "half \ufffd")])
async def test_no_part_is_lost_because_another_is_odd(sent, odd, shown):
    with sqlite3.connect(":memory:") as db:
        db.row_factory = sqlite3.Row
        row = db.execute("SELECT 1 AS id").fetchone()
    value = {
        "numbers": [np.int64(3), np.float32(0.1), np.bool_(True), np.arange(4).reshape(2, 2)],
        "day": np.array(["2027-01-02"], "datetime64[ns]"),
        "deep": [{"reading": Reading(Client())}],
        "account": Account(name=odd, extra=np.int8(1), token="secret"),
        "others": collections.deque([row, range(2), {"a": 1}.keys()]),
        np.int64(7): odd,
    }
    (block,) = await sent(value)
    assert json.loads(block["text"]) == {
        "numbers": [3, 0.1, True, [[0, 1], [2, 3]]],
        "day": ["2027-01-02T00:00:00.000000000"],
        "deep": [{"reading": {"value": "<Client>"}}],
        "account": {"name": shown, "extra": 1, "token": "**********"},
        "others": [{"id": 1}, [0, 1], ["a"]],
        "7": shown,
    }


async def test_a_value_that_holds_itself_is_shown_once(sent):
    value = {"a": 1}
    value["again"] = value
    assert json.loads((await sent(value))[0]["text"]) == {"a": 1, "again": "[itself]"}


async def test_a_data_frame_is_shown_whole(sent):
    import pandas
    import polars

    sales = pandas.DataFrame({"shop": ["a", "b"], "sold": [1.5, None], "on": pandas.to_datetime(["2027-01-02", None])})
    value = [sales, sales.groupby("shop")["sold"].sum(), polars.DataFrame({"n": range(500)}), pandas.NaT]
    assert json.loads((await sent(value))[0]["text"]) == [
        {"columns": ["shop", "sold", "on"], "rows": [["a", 1.5, "2027-01-02T00:00:00"], ["b", None, None]]},
        {"columns": ["shop", "sold"], "rows": [["a", 1.5], ["b", 0]]},
        {"columns": ["n"], "rows": [[n] for n in range(500)]},
        None,
    ]


async def test_bytes_are_text_or_a_file_wherever_they_are(sent):
    Image.new("RGB", (8, 8)).save(bitmap := io.BytesIO(), "BMP")
    blocks = await sent(["café".encode(), bitmap.getvalue(), {"shot": png(), "n": 1}, bytes(range(256))])
    assert [block.get("text", block["type"]) for block in blocks] == [
        "café",
        "image",
        '{"shot":"[file 1, below]","n":1}',
        "image",
        "[Returned, but not shown: a file of 256 bytes is not text in any common encoding (it holds NUL bytes).]",
    ]


async def test_documents_of_text_are_search_results_by_paragraph(sent):
    found = [Document(text="One.\n\nTwo.\n", title="FAQ", url="https://example.com/faq", cite=True)]
    found += [Document(text="x" * 60_000, title="Log", cite=True)] * 2
    first, _, last = await sent(iter(found))
    assert (first["type"], first["source"], first["title"]) == ("search_result", "https://example.com/faq", "FAQ")
    assert [it["text"] for it in first["content"]] == ["One.\n\n", "Two.\n"]
    assert last["type"] == "search_result" and last["content"][-1]["text"].startswith("[Cut: these are the first")


async def test_documents_beside_anything_else_stay_documents(sent, tmp_path):
    blocks = await sent({"total": 3, "hits": [Document(text="One."), Document(b"%PDF-1.4"), Document(tmp_path / "no")]})
    assert [block["type"] for block in blocks] == ["text", "document", "document", "text"]
    assert "cannot read" in blocks[-1]["text"]


async def test_a_person_sees_a_tools_documents_alike_in_events_and_in_show(claude, tmp_path):
    found = [lobes.Document(text="Free.\n\nAlways.", title="FAQ", url="https://example.com/faq")]
    agent = lobes.Agent(tools=[lobes.tool(lambda: found, name="find", description="Find.")], store=tmp_path / "a.db")
    claude.call("find")
    claude.reply("Free.")
    async with agent.stream("Returns?", session="s") as stream:
        (event,) = [it.to_json() async for it in stream if isinstance(it, lobes.events.ToolResult)]
    (step,) = (await agent.show("s"))["history"][0]["steps"]
    assert step["result"] == "[document: FAQ https://example.com/faq]\nFree.\n\nAlways."
    assert step["result"] in event.values()


async def test_an_images_title_goes_in_front_of_it_and_is_no_part_of_the_prompt(claude, tmp_path):
    agent = lobes.Agent(store=tmp_path / "a.db")
    claude.reply("The second.")
    await agent.run("Which?", attach=[lobes.Document(png(), title=it) for it in ("Before", "After")], session="s")
    sent = [block.get("text", block["type"]) for block in claude.requests[0].blocks]
    assert sent == ["Before:", "image", "After:", "image", "Which?"]
    (turn,) = (await agent.show("s"))["history"]
    assert (turn["prompt"], turn["attachments"]) == ("Which?", ["Before", "After"])


class PassingOn:
    async def around_call(self, ctx, call, run):
        return await run()


@pytest.mark.parametrize("hooks", [[], [PassingOn()]])
async def test_a_notice_says_how_a_tools_document_was_converted(claude, tmp_path, hooks):
    (tmp_path / "a.txt").write_text("Price: £5", "utf-16")

    def look() -> Document:
        return Document(tmp_path / "a.txt")

    claude.call("look")
    claude.reply("ok")
    (notice,) = (await lobes.Agent(tools=[look], hooks=hooks).run("Go")).notices
    assert "a.txt was read as utf-16" in notice.lower()
