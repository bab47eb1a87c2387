import json
import struct

import pytest
from aiohttp import web
from pydantic import BaseModel, field_validator
from support.wire import claude_on, message, png, serving, streamed

import lobes
from lobes.core.blocks import MAX_IMAGE_BYTES
from lobes.events import Text
from lobes.loop.partials import with_partials

PDF = b"%PDF-1.4\n1 0 obj << /Type /Page >> endobj\n%%EOF"


class Review(BaseModel):
    score: int
    issues: list[str]

    @field_validator("score")
    @classmethod
    def is_even(cls, score):
        if score % 2:
            raise ValueError("the score must be even")
        return score


async def test_an_invalid_answer_is_sent_back_with_its_errors(claude):
    claude.reply({"score": 3, "issues": []})
    claude.reply({"score": 4, "issues": []})
    result = await lobes.Atom().ask("Review", output=Review)
    assert "score" in claude.requests[1].prompt and "must be even" in claude.requests[1].prompt
    assert (result.output.score, result.usage.requests, result.cost.total) == (4, 2, claude.bill)
    assert [(it.input, json.loads(it.output)["score"]) for it in result.episode.exchanges] == [("Review", 4)]
    assert json.loads(json.dumps(result.to_json()))["output"] == {"score": 4, "issues": []}


async def test_re_asks_are_bounded(claude):
    claude.reply({"score": 3, "issues": []}, times=None)
    with pytest.raises(lobes.InvalidOutputError, match="3 tries") as caught:
        await lobes.Atom().ask("Review", output=Review)
    assert json.loads(caught.value.text)["score"] == 3 and "even" in caught.value.errors[0]
    assert (claude.count, caught.value.cost.total) == (3, claude.bill)


def raising(number):
    if number < 2:
        raise ValueError("too small")


async def awaited(number):
    return "too small" if number < 2 else None


@pytest.mark.parametrize(
    ("check", "says"),
    [
        (raising, "too small"),
        (awaited, "too small"),
        (lambda number: number >= 2, "did not pass"),
        (lambda number: __import__("numpy").int64(number) >= 2, "did not pass"),
    ],
)
async def test_a_checks_complaint_triggers_the_re_ask(claude, check, says):
    claude.reply(1)
    claude.reply(2)
    assert (await lobes.Atom().ask("Pick", output=int, check=check)).output == 2
    assert says in claude.requests[1].prompt


async def test_a_bug_in_a_check_is_not_blamed_on_the_model(claude):
    claude.reply(1)
    with pytest.raises(ZeroDivisionError):
        await lobes.Atom().ask("Pick", output=int, check=lambda number: number / 0)


async def test_a_schema_that_the_api_refuses_goes_in_the_prompt(claude):
    claude.fail(400, "Schema is too complex for compilation.")
    claude.reply([1])
    result = await lobes.Atom().ask("Count", output=list[int])
    assert result.output == [1] and "schema" in result.notices[0]
    assert claude.requests[1].schema is None and "JSON Schema" in claude.requests[1].prompt


@pytest.mark.parametrize("blind", ["One and two.", "[1, 2]", '{"numbers": [1, 2]}'])
async def test_an_endpoint_that_ignores_the_schema_is_shown_it_in_the_re_ask(blind):
    async def handler(request):
        shown = "JSON Schema" in str((await request.json())["messages"])
        return web.json_response(message('```json\n{"score": 2, "issues": []}\n```' if shown else blind))

    async with serving(handler) as url:
        result = await lobes.Atom(claude_on("default", url)).ask("Review", output=Review)
    assert (result.output.score, result.usage.requests) == (2, 2)


async def test_partials_grow_and_start_again_after_a_reset(claude):
    claude.reply({"score": 3, "issues": ["wrong"]}, chunk=4)
    claude.reply(answer := {"score": 4, "issues": ["first", "second"]}, chunk=4)
    events, result = await streamed(lobes.Atom(), output=Review)
    after = events[[event.type for event in events].index("reset") :]
    partials = [event.value for event in after if event.type == "partial"]
    assert partials[-1] == answer == result.output.model_dump() and "wrong" not in str(partials)
    assert any(len(partial.get("issues", ())) == 1 for partial in partials)
    assert all(json.loads(json.dumps(event.to_json()))["type"] == event.type for event in events)


def test_partials_parse_text_in_proportion_to_the_reply():
    def parsed(deltas):
        lengths = []
        relay = with_partials(lambda _: None, lambda text: lengths.append(len(text)))
        for _ in range(deltas):
            relay(Text("0123456789"))
        return sum(lengths) / (10 * deltas)

    assert parsed(5_000) < 25 and parsed(50_000) < 25


async def test_a_failed_stream_does_not_look_like_one_that_ended(claude):
    claude.reply("Half", stop_reason="max_tokens")
    with pytest.raises(lobes.TruncatedError):
        async with lobes.Atom().stream("Hi") as stream:
            async for _ in stream:
                pass
    with pytest.raises(lobes.ConfigError, match="enter the stream first"):
        await anext(lobes.Atom().stream("Hi"))


async def test_no_linked_brief_is_silently_left_out(claude, tmp_path):
    for name in ("briefs", "team"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.md").write_text(name)
    (tmp_path / "briefs/shared").symlink_to("../team")
    atom = lobes.Atom(briefs=tmp_path / "briefs")
    claude.reply("ok")
    await atom.ask("Hello")
    assert claude.requests[0].system == "briefs\n\nteam"
    for target in ("nowhere", "."):
        (link := tmp_path / "briefs/link").symlink_to(target)
        with pytest.raises(lobes.ConfigError, match=r"cannot read .*link"):
            await atom.ask("Hello")
        link.unlink()


async def test_briefs_are_text_files_and_folders_in_order(claude, tmp_path):
    files = {
        "one.md": "\ufeffFile\r\nend\r\n",
        "all/b.md": "B",
        "all/a/z.md": "Z",
        "all/.git/x": "\0",
        "all/.DS_Store": "\0",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
    claude.reply("ok")
    await lobes.Atom(briefs=["Text", " ", tmp_path / "one.md", tmp_path / "all"]).ask("Hi")
    assert claude.requests[0].system == "Text\n\nFile\nend\n\nZ\n\nB"


async def test_attachments_are_told_by_content_and_come_first(claude, tmp_path):
    (tmp_path / "misnamed.jpg").write_bytes(png(8000, 1))
    (tmp_path / "notes.csv").write_text("a,b")
    claude.reply("ok")
    await lobes.Atom().ask("Read", attach=[tmp_path / "misnamed.jpg", PDF, str(tmp_path / "notes.csv")])
    *attached, text = claude.requests[0]["messages"][0]["content"]
    assert [block["source"]["media_type"] for block in attached] == ["image/png", "application/pdf", "text/plain"]
    assert (attached[2]["title"], text["text"]) == ("notes.csv", "Read")


TALL = {
    "png": png(1, 8001)[:33],
    "gif": b"GIF89a" + struct.pack("<HH", 1, 8001) + bytes(30),
    "jpg": b"\xff\xd8\xff\xc0\x00\x11\x08" + struct.pack(">HH", 8001, 1) + b"\x03" + bytes(30),
    "webp": b"RIFF\x30\0\0\0WEBPVP8X\x0a\0\0\0" + bytes(7) + (8000).to_bytes(3, "little") + bytes(30),
}


@pytest.mark.parametrize(
    ("option", "name", "content", "says"),
    [
        ("briefs", "missing.md", None, "cannot read .*missing.md: No such file"),
        ("briefs", "logo.md", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "logo.md is not text"),
        ("briefs", "", None, "holds no briefs"),
        ("attach", "missing.png", None, "cannot read"),
        ("attach", "", None, "Is a directory"),
        ("attach", "empty.txt", b"", "is empty"),
        ("attach", "page.pdf", b"<html>", "page.pdf is not a PNG"),
        ("attach", "sheet.xlsx", b"PK\x03\x04\0\xff", "sheet.xlsx is damaged"),
        ("attach", "huge.png", png()[:33] + bytes(MAX_IMAGE_BYTES), "larger than the limit of 7.5 MiB"),
        *(("attach", f"tall.{kind}", data, "1 by 8001 pixels") for kind, data in TALL.items()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_file_is_named_before_any_request(claude, tmp_path, option, name, content, says):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(lobes.ConfigError, match=says):
        await lobes.Atom().ask("Hi", **{option: tmp_path / name})


async def test_a_tool_result_says_that_its_image_is_too_large_in_place_of_holding_it():
    tool = lobes.tool(name="shot")(lambda: TALL["png"])
    outcome = await tool.run(lobes.Context(None, None, None, "call"), tool.parse({}))
    assert [block["type"] for block in outcome.content] == ["text"] and "8001" in outcome.content[0]["text"]


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"prompt": " \n"}, "prompt is empty"),
        ({"prompt": None}, "must be text"),
        ({"on": "yesterday"}, "takes an Episode"),
        ({"briefs": [3]}, "a brief is text or a Path"),
        ({"briefs": 3}, "a brief is text or a Path"),
        ({"attach": [3]}, "a path or bytes"),
        ({"attach": 3}, "a path or bytes"),
        ({"max_tokens": 10**6}, "at most"),
        ({"check": "short"}, "check must be a function"),
    ],
)
async def test_a_bad_argument_is_named_before_any_request(claude, options, says):
    with pytest.raises(lobes.ConfigError, match=says):
        await lobes.Atom().ask(**{"prompt": "Hi", **options})
