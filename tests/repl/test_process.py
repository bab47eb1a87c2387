"""Who pays, and what is left when a call ends."""

import asyncio
import os
import signal
import subprocess
import sys
import tomllib
from importlib.metadata import version

import pytest
from support.repls import disk, processes_in, until, write

import lobes
from lobes.repl import process
from lobes.testing import Simulator

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

LONG_COMMAND = "trap '' TERM HUP; setsid sleep 600 & touch started; sleep 600"


async def test_a_call_leaves_no_transcript_and_no_process(claude, repo, tmp_path, scratch):
    before = disk(tmp_path)
    claude.reply("Hello", times=2)
    repl = lobes.Repl(cwd=repo)
    await repl.ask("Again", on=(await repl.ask("Hi")).episode)
    assert (disk(tmp_path), list(scratch.iterdir()), processes_in(repo)) == (before, [], [])
    assert not os.path.exists(os.environ["CLAUDE_CONFIG_DIR"])


async def test_a_stream_that_sends_nothing_ends_at_the_deadline_though_sigterm_is_ignored(claude, repo, scratch):
    def freeze(request):
        children = subprocess.check_output(["pgrep", "-P", str(os.getpid()), "-x", "claude"])
        os.kill(int(children), signal.SIGSTOP)
        return True

    claude.reply("Never", when=freeze, fault="stall", after=0)
    with pytest.raises(lobes.LimitError) as caught:
        await lobes.Repl(cwd=repo, timeout=2).ask("Hi")
    assert (caught.value.limit, processes_in(repo), list(scratch.iterdir())) == ("timeout", [], [])


async def test_a_cancel_stops_a_running_command(claude, repo, sandbox, scratch):
    claude.call("Bash", command=LONG_COMMAND)
    task = asyncio.create_task(lobes.Repl(cwd=repo, shell=True).act("Wait"))
    await asyncio.to_thread(until, (repo / "started").exists)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    until(lambda: not processes_in(repo), seconds=2)
    assert (sorted(disk(repo)), list(scratch.iterdir())) == (["app.py", "started"], [])


def test_sigkill_of_the_caller_stops_everything_even_after_a_fork(claude, repo, sandbox, scratch):
    claude.call("fork")
    claude.call("Bash", command=LONG_COMMAND)
    code = """import os, sys, lobes
def fork():
    if os.fork() == 0:
        os.read(0, 1)
        os._exit(0)
lobes.Repl(cwd=sys.argv[1], shell=True, tools=[fork]).act_sync("Wait")"""
    with subprocess.Popen([sys.executable, "-c", code, repo], stdin=subprocess.PIPE) as caller:
        try:
            until((repo / "started").exists)
            assert "claude" in processes_in(repo)
        finally:
            caller.kill()
        until(lambda: not processes_in(repo) and not list(scratch.iterdir()))
    assert sorted(disk(repo)) == ["app.py", "started"]


@pytest.fixture
def api(monkeypatch, home):
    """No redirect, so the credential is the one that a user's run would pick. Every kind is on offer."""
    signed_in = {"accessToken": "sk-ant-oat01-stored", "expiresAt": 2**43, "scopes": ["user:inference"]}
    write(home / ".claude" / ".credentials.json", {"claudeAiOauth": signed_in})
    monkeypatch.delenv("CLAUDE_CONFIG_DIR")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the-api-key")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "the-auth-token")
    monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", "sk-ant-oat01-variable")
    with Simulator() as simulator:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", simulator.url)
        simulator.reply("Hello")
        yield simulator


@pytest.mark.parametrize(
    ("options", "unset", "sent"),
    [
        ({}, None, ("the-api-key", None)),
        ({}, "ANTHROPIC_API_KEY", (None, "Bearer the-auth-token")),
        ({"billing": "subscription"}, None, (None, "Bearer sk-ant-oat01-variable")),
        ({"billing": "subscription"}, "CLAUDE_CODE_OAUTH_TOKEN", (None, "Bearer sk-ant-oat01-stored")),
    ],
)
async def test_the_billing_source_is_explicit_and_reported(api, repo, home, monkeypatch, options, unset, sent):
    if unset:
        monkeypatch.delenv(unset)
    before = disk(home)
    result = await lobes.Repl(cwd=repo, **options).ask("Hi")
    assert (api.requests[0].headers.get("x-api-key"), api.requests[0].headers.get("authorization")) == sent
    assert any("subscription" in notice for notice in result.notices) == bool(options)
    assert disk(home) == before


async def test_neither_way_to_pay_stands_in_for_the_other(api, repo, home, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("ANTHROPIC_API_KEY")
        patch.delenv("ANTHROPIC_AUTH_TOKEN")
        with pytest.raises(lobes.ConfigError, match="no API key"):
            await lobes.Repl(cwd=repo).ask("Hi")
    monkeypatch.delenv("CLAUDE_CODE_OAUTH_TOKEN")
    (home / ".claude" / ".credentials.json").unlink()
    with pytest.raises(lobes.ConfigError, match="not signed in"):
        await lobes.Repl(cwd=repo, billing="subscription").ask("Hi")
    assert not api.requests


async def test_only_the_claude_code_that_these_tests_run_on_is_installed_or_started(claude, repo, request, monkeypatch):
    project = tomllib.loads((request.config.rootpath / "pyproject.toml").read_text())["project"]
    assert project["optional-dependencies"]["code"] == [f"claude-agent-sdk=={version('claude-agent-sdk')}"]
    assert subprocess.check_output([process.find_binary(), "--version"], text=True).split()[0] == (
        process.CLAUDE_CODE_VERSION
    )
    monkeypatch.setattr(process, "CLAUDE_CODE_VERSION", "2.1.35")
    with pytest.raises(lobes.ConfigError, match=r"tested only on Claude Code 2\.1\.35,"):
        await lobes.Repl(cwd=repo).ask("Hi")
