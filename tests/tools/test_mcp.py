import asyncio
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support.tooling import CTX, run, said

from lobes import MCP, ConfigError, LobesError, ToolError
from lobes.core.blocks import text_of
from lobes.tools import Toolbox, connection

SUPPORT = Path(__file__).parents[1] / "support"
OFFICIAL = SUPPORT / "mcp_server.py"


@pytest.fixture
def plain(tmp_path):
    return lambda *args, **options: MCP(sys.executable, [SUPPORT / "mcp_plain.py", *args], cwd=tmp_path, **options)


@pytest.fixture
def url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        child = subprocess.Popen([sys.executable, OFFICIAL, str(listener.fileno())], pass_fds=[listener.fileno()])
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
    yield address
    child.kill()
    child.wait()


def assert_gone(pid):
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


async def enter(*sources):
    async with Toolbox(sources).open() as box:
        return [tool.name for tool in box]


async def exercise(box):
    tools = {tool.name.removeprefix("shop_"): tool for tool in box}
    assert box.get("shop_add").definition["description"] == "Add two numbers."
    assert await said(tools["add"], a=2, b=3) == "5"
    with pytest.raises(ToolError, match="a: 'x' is not of type 'integer'"):
        tools["add"].parse({"a": "x", "b": 1})

    # `add` calls itself read-only, and only `about` is allowed.
    assert not tools["add"].read_only
    assert await tools["add"].needs_approval(CTX, {})
    assert not await tools["about"].needs_approval(CTX, {})

    assert [block["type"] for block in (await run(tools["fs.picture"])).content] == ["text", "image"]
    refused = await run(tools["refuse"])
    assert (refused.is_error, refused.unknown) == (True, False)
    assert "out of stock" in text_of(refused.content)

    about = json.loads(await said(tools["about"]))
    for _ in range(2):
        lost = await run(tools["die"])
        assert lost.unknown
        assert "timed out" not in text_of(lost.content)
    return about


async def test_a_stdio_server_works_and_inherits_no_secret(monkeypatch, tmp_path):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-made-up")
    monkeypatch.setenv("DATABASE_PASSWORD", "made-up")
    server = MCP(sys.executable, [OFFICIAL], env={"GIVEN": "yes"}, cwd=tmp_path, name="shop", allow=["about"])
    async with Toolbox([server]).open() as box:
        about = await exercise(box)
    assert about["env"]["GIVEN"] == "yes"
    assert not [name for name in about["env"] if name.startswith(("ANTHROPIC", "DATABASE"))]
    assert about["cwd"] == str(tmp_path)
    assert_gone(about["pid"])


async def test_an_http_server_works_with_the_right_header(url):
    with pytest.raises(LobesError, match="HTTP 401") as raised:
        await enter(MCP(url=url + "?key=query-secret", headers={"Authorization": "Bearer wrong-token"}))
    assert "wrong-token" not in str(raised.value) and "query-secret" not in str(raised.value)

    headers = {"Authorization": "Bearer right-token"}
    async with Toolbox([MCP(url=url, headers=headers, timeout=1)]).open() as box:
        assert (await run(box.get("hang"))).unknown
        assert await said(box.get("add"), a=1, b=1) == "2"
    async with Toolbox([MCP(url=url, headers=headers, name="shop", allow=["about"])]).open() as box:
        await exercise(box)


def test_one_server_survives_many_event_loops_and_leaves_no_process(plain, tmp_path):
    server = plain()
    for _ in range(3):
        assert asyncio.run(enter(server)) == ["echo", "either"]
        assert_gone((tmp_path / "pid").read_text())


async def test_the_callers_exception_passes_through_unwrapped(plain, tmp_path):
    error = KeyError("mine")
    with pytest.raises(KeyError) as raised:
        async with Toolbox([plain()]).open():
            raise error
    assert raised.value is error
    assert_gone((tmp_path / "pid").read_text())


@pytest.mark.slow
async def test_cancelling_again_and_again_still_stops_a_stubborn_server(plain, tmp_path):
    task = asyncio.create_task(enter(plain("mute", "stubborn")))
    while not (tmp_path / "pid").exists() or not (tmp_path / "pid").read_text():
        await asyncio.sleep(0.01)
    while task.cancel():
        await asyncio.sleep(0.05)
    assert task.cancelled()
    assert_gone((tmp_path / "pid").read_text())


@pytest.mark.slow
def test_a_loop_that_ends_with_the_toolbox_open_leaves_no_process(plain, tmp_path):
    async def main():
        opened = asyncio.Event()

        async def hold():
            async with Toolbox([plain("stubborn")]).open():
                opened.set()
                await asyncio.sleep(60)

        task = asyncio.create_task(hold())
        await opened.wait()
        return task

    assert asyncio.run(main()).cancelled()
    assert_gone((tmp_path / "pid").read_text())


async def test_a_server_that_fails_to_start_is_a_clear_error(plain, tmp_path, monkeypatch):
    with pytest.raises(LobesError, match=r"no-such-program.*No such file"):
        await enter(plain(), MCP(tmp_path / "no-such-program"))
    assert_gone((tmp_path / "pid").read_text())

    complain = "import os, sys; sys.exit('bad token ' + os.environ['TOKEN'])"
    with pytest.raises(LobesError, match=r"bad token \[hidden\]"):
        await enter(MCP(sys.executable, ["-c", complain], env={"TOKEN": "env-secret"}))

    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(LobesError, match=r"cannot connect to the MCP server 127\.0\.0\.1:\d+: "):
            await enter(MCP(url=f"http://127.0.0.1:{unheard.getsockname()[1]}/mcp"))

    monkeypatch.setattr(connection, "START_SECONDS", 0.2)
    with pytest.raises(LobesError, match="did not answer"):
        await enter(plain("mute"))


async def test_names_are_checked_once_the_server_has_listed_them(plain):
    with pytest.raises(ConfigError, match="no tool ecko to allow; it has echo, either"):
        await enter(plain(allow=["ecko"]))
    with pytest.raises(ConfigError, match="two tools are named echo"):
        await enter(plain(), plain())
    assert await enter(plain(), plain(name="b")) == ["b_echo", "b_either", "echo", "either"]


async def test_every_kind_of_reply_becomes_sendable(plain):
    async with Toolbox([plain()]).open() as box:
        echo, either = box
        assert "anyOf" not in either.definition["input_schema"]
        assert "anyOf" in either.definition["input_schema"]["description"]

        assert await said(echo, result={"content": []}) == "(no output)"
        assert await said(echo, result={"content": [], "structuredContent": {"n": 1}}) == '{"n":1}'
        content = [
            {"type": "text", "text": " "},
            {"type": "resource", "resource": {"uri": "file:///a", "text": "inside"}},
            {"type": "resource_link", "uri": "file:///b", "name": "b"},
            {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
            {"type": "image", "data": "A", "mimeType": "image/png"},
        ]
        inside, link, audio, image = (await said(echo, result={"content": content})).splitlines()
        assert inside == "inside" and "file:///b" in link and "not shown" in audio and "not shown" in image

        rejected = await run(echo, error={"code": -32602, "message": "no such order"})
        assert (text_of(rejected.content), rejected.is_error, rejected.unknown) == ("no such order", True, False)
        assert (await run(echo, error={"code": -32603, "message": "who knows"})).unknown
    late = await run(echo)
    assert late.is_error and not late.unknown


def test_reprs_hold_no_secret():
    servers = [
        MCP("/bin/server", ["--key", "secret"], env={"KEY": "secret"}, name="files"),
        MCP(url="https://me:secret@example.com/secret?key=secret", headers={"Authorization": "secret"}),
    ]
    assert repr(Toolbox(servers)) == "<Toolbox [<MCP files (server)>, <MCP example.com>]>"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"command": "a", "url": "http://localhost"},
        {"command": ["a", "secret"]},
        {"command": "https://localhost/secret"},
        {"command": "a", "args": "secret"},
        {"command": "a", "allow": "read"},
        {"command": "a", "env": {"KEY": None}},
        {"command": "a", "headers": {"a": "secret"}},
        {"command": "a", "timeout": 0},
        {"command": "a", "only": "read"},
        {"command": "a", "only": ["read"], "allow": ["write"]},
        {"command": "a", "deferred": "yes"},
        {"url": "http://localhost", "auth": "secret"},
        {"url": "localhost/secret"},
        {"url": "http://localhost:secret"},
        {"url": "http://localhost", "headers": {"a": "secret\n"}},
    ],
)
def test_bad_settings_are_refused_without_being_quoted(options):
    with pytest.raises(ConfigError) as raised:
        MCP(**options)
    assert "secret" not in str(raised.value)
