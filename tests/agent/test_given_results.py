"""What is given to an external call stays in the store only as the hooks leave it."""

import signal
import subprocess
import sys

import pytest
from support.agents import parked

import lobes
from lobes.testing import Call

CARD = "4111-1111-1111-1111"


@lobes.tool(external=True)
def ask(question: str) -> str:
    raise AssertionError("an external tool is never run")


class Redactor:
    async def around_call(self, ctx, call, run):
        try:
            return (await run()).replace(CARD, "[card]")
        except lobes.ToolError as error:
            raise lobes.ToolError(str(error).replace(CARD, "[card]")) from None


@pytest.fixture
def path(tmp_path):
    return tmp_path / "given.db"


def real(path):
    """The simulator keeps stores elsewhere."""
    return lobes.Agent(store=path).store.path


def holds_card(path):
    """Read by another process, since closing the file here would drop this one's locks on it."""
    file = real(path)
    return CARD.encode() in subprocess.check_output(["cat", file, *file.parent.glob(f"{file.name}-*")])


def team(path, depth, hooked=0):
    """The agent at level `hooked` has the hook, and the one at level `depth` has the tool."""
    tools = [ask]
    for level in range(depth, -1, -1):
        agent = lobes.Agent(name=f"level{level}", tools=tools, hooks=[Redactor()] * (level == hooked), store=path)
        tools = [agent.as_tool(description="Asks.")]
    return agent


def hand_down(claude, depth):
    for level in range(1, depth + 1):
        claude.call(f"level{level}", prompt="Ask")


@pytest.mark.parametrize(("depth", "hooked"), [(0, 0), (1, 0), (1, 1), (2, 0)])
@pytest.mark.parametrize("recorded_first", [False, True])
async def test_a_result_is_gone_once_the_hook_has_seen_it(claude, path, depth, hooked, recorded_first):
    agent = team(path, depth, hooked)
    hand_down(claude, depth)
    claude.call("ask", question="Card?")
    claude.call("ask", question="Again?")
    claude.reply("Done", times=depth + 1)
    (first,) = await parked(agent.run("Go", session="s"))
    if recorded_first:  # By a process that has neither the tools nor the hooks.
        await lobes.Agent(name="level0", store=path).decide("s", results={first.id: CARD})
    (second,) = await parked(agent.resume("s", results=None if recorded_first else {first.id: CARD}))
    assert claude.requests[-1].prompt == "[card]" and not holds_card(path)
    result = await agent.resume("s", results={first.id: CARD, second.id: lobes.ToolError(f"Not {CARD}")})
    assert claude.requests[depth + 2].prompt == "Not [card]"
    assert CARD not in result.episode.dumps() and not holds_card(path)


@pytest.mark.parametrize("depth", [0, 2])
async def test_a_result_is_kept_while_an_earlier_call_waits(claude, store, depth):
    agent = team(store, depth)
    hand_down(claude, depth)
    claude.reply([Call("ask", question="City?"), Call("ask", question="Card?")])
    claude.reply("Done", times=depth + 1)
    city, card = await parked(agent.run("Go", session="s"))
    assert await parked(agent.resume("s", results={card.id: CARD})) == [city]
    assert CARD not in (await agent.episode("s")).dumps()
    await agent.resume("s", results={city.id: "Paris"})
    assert claude.requests[depth + 1].prompt.splitlines() == ["Paris", "[card]"]


@pytest.mark.parametrize("depth", [0, 1])
async def test_a_cancel_drops_the_result_and_a_fork_never_has_it(claude, path, depth):
    agent = team(path, depth)
    hand_down(claude, depth)
    claude.call("ask", question="Card?")
    (call,) = await parked(agent.run("Go", session="s"))
    await agent.decide("s", results={call.id: CARD})
    assert holds_card(path)
    await agent.fork("s", before_turn=2, to="f")
    await agent.cancel("s")
    assert not holds_card(path)


async def test_a_hook_that_was_added_while_the_call_waited_counts(claude, path):
    claude.call("ask", question="Card?")
    claude.reply("Done")
    (call,) = await parked(team(path, 0, hooked=None).run("Go", session="s"))
    await team(path, 0).resume("s", results={call.id: CARD})
    assert not holds_card(path)


KILLED = """
import os, signal, sys, lobes

class Killer:
    def around_call(self, ctx, call, run):
        os.kill(os.getpid(), signal.SIGKILL)

@lobes.tool(external=True)
def ask(question: str) -> str: ...

path, call, card = sys.argv[1:]
lobes.Agent(name="level0", tools=[ask], hooks=[Killer()], store=path).resume_sync("s", results={call: card})
"""


@pytest.mark.slow
async def test_a_kill_inside_the_hook_does_not_lose_the_result(claude, path):
    agent = team(path, 0)
    claude.call("ask", question="Card?")
    claude.reply("Done")
    (call,) = await parked(agent.run("Go", session="s"))
    assert subprocess.run([sys.executable, "-c", KILLED, real(path), call.id, CARD]).returncode == -signal.SIGKILL
    await agent.resume("s")
    assert claude.requests[-1].prompt == "[card]" and not holds_card(path)
