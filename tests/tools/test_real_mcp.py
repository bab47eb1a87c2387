"""The reference MCP servers, each through an agent. Set LOBES_TEST_MCP_PATH to the folders of their programs.

pip install mcp-server-time mcp-server-git
npm install @modelcontextprotocol/server-{filesystem,everything,memory}
"""

import json
import os
import shutil

import pytest
from jsonschema import Draft202012Validator
from support.repls import git, write
from support.tooling import PNG

import lobes
from lobes.core.blocks import text_of
from lobes.testing import Call
from lobes.tools import Toolbox

PATH = os.environ.get("LOBES_TEST_MCP_PATH")

pytestmark = pytest.mark.skipif(not PATH, reason="set LOBES_TEST_MCP_PATH to run real MCP servers")


def server(name, *args, **options):
    program = shutil.which(f"mcp-server-{name}", path=PATH)
    assert program, f"mcp-server-{name} is not in LOBES_TEST_MCP_PATH"
    return lobes.MCP(program, args, **options)


@pytest.fixture
def use(claude):
    """The `tool_result` blocks of these calls, once the simulator has accepted all of the server's tools."""

    async def results(source, *calls, left_out=()):
        claude.reply(list(calls))
        claude.reply("Done.")
        result = await lobes.Agent(tools=[source], approver=lambda call: True).run("Go")
        assert (result.output, claude.rejected) == ("Done.", [])
        assert {notice.split("'")[1] for notice in result.notices} <= set(left_out)
        for tool in claude.requests[0]["tools"]:
            Draft202012Validator.check_schema(tool.get("input_schema", {}))
        return claude.requests[-1].results

    return results


def text(result):
    return text_of(result["content"], "\n")


def kinds(result):
    return [block["type"] for block in result["content"]]


async def test_time(use):
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    converted, unknown, invalid = await use(
        server("time"),
        Call("convert_time", time="12:00", **zones),
        Call("get_current_time", timezone="Mars/Olympus"),
        Call("convert_time", **zones),
    )
    assert "T21:00" in json.loads(text(converted))["target"]["datetime"]
    assert unknown["is_error"] and "Mars/Olympus" in text(unknown)
    assert "did not run" in text(invalid) and "'time' is a required property" in text(invalid)


async def test_git(use, tmp_path):
    git(tmp_path, "init")
    git(tmp_path, "commit", "--allow-empty", "-m", "first")
    write(tmp_path / "größe.txt", "42\n")
    where = {"repo_path": str(tmp_path)}
    _, diff, _, log = await use(
        server("git", "--repository", tmp_path),
        Call("git_add", files=["größe.txt"], **where),
        Call("git_diff_staged", **where),
        Call("git_commit", message="Add a size 🍕", **where),
        Call("git_log", start_timestamp=None, **where),
    )
    assert "+42" in text(diff) and "Add a size 🍕" in text(log)


async def test_filesystem(use, tmp_path):
    (tmp_path / "chart.png").write_bytes(PNG)
    note = str(tmp_path / "note.txt")
    _, read, picture, as_media, missing = await use(
        server("filesystem", tmp_path),
        Call("write_file", path=note, content="Lunch 🍕"),
        Call("read_text_file", path=note),
        Call("read_media_file", path=str(tmp_path / "chart.png")),
        Call("read_media_file", path=note),
        Call("read_text_file", path=str(tmp_path / "absent.txt")),
    )
    assert text(read) == text(as_media) == "Lunch 🍕"
    assert kinds(picture) == ["image"]
    assert missing["is_error"] and "ENOENT" in text(missing)


async def test_everything(use):
    echo, image, structured, links, blob, annotated = await use(
        server("everything", deferred=True),
        Call("echo", message="hello"),
        Call("get-tiny-image"),
        Call("get-structured-content", location="Chicago"),
        Call("get-resource-links", count=2),
        Call("get-resource-reference", resourceType="Blob", resourceId=2),
        Call("get-annotated-message", messageType="success", includeImage=True),
        left_out=["simulate-research-query"],  # It runs only as a task.
    )
    assert text(echo) == "Echo: hello"
    assert "image" in kinds(image) and "image" in kinds(annotated)
    assert "temperature" in json.loads(text(structured))
    assert text(links).count('"uri"') == 2
    assert "base64 blob" in text(blob)


async def test_everything_reports_progress():
    heard = []
    ctx = lobes.Context(None, None, None, "call", heard.append)
    async with Toolbox([server("everything", only=["trigger-long-running-operation"])]).open() as box:
        [tool] = box
        assert not (await tool.run(ctx, tool.parse({"duration": 0.3, "steps": 3}))).is_error
    assert heard[:2] == ["1 of 3", "2 of 3"]


async def test_memory(use, tmp_path):
    ada = {"name": "Ada", "entityType": "person", "observations": ["Likes tea"]}
    created, found, invalid = await use(
        server("memory", env={"MEMORY_FILE_PATH": str(tmp_path / "memory.jsonl")}),
        Call("create_entities", entities=[ada]),
        Call("search_nodes", query="tea"),
        Call("create_entities", entities=[{"name": "Bob"}]),
    )
    assert json.loads(text(created)) == [ada]
    assert json.loads(text(found))["entities"] == [ada]
    assert "entities.0" in text(invalid) and "Bob" not in (tmp_path / "memory.jsonl").read_text()
