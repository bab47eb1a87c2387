import asyncio
import re
import subprocess
import sys

from support.repls import results, said

import lobes
from lobes.testing import Call


async def test_contract_injected_history_goes_out_as_real_messages(claude, repo):
    """If this fails after an upgrade, Claude Code has changed its session format: mend `repl/history.py`."""
    call = {"type": "tool_use", "id": "toolu_1", "name": "lookup", "input": {"q": "code"}}
    found = {"type": "tool_result", "tool_use_id": "toolu_1", "content": [{"type": "text", "text": "MANGO77"}]}
    pdf = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Notes"}}
    messages = [
        {"role": "user", "content": [pdf, {"type": "text", "text": "Find the code"}]},
        {"role": "assistant", "content": [{"type": "text", "text": "Looking."}, call]},
        {"role": "user", "content": [found]},
        {"role": "assistant", "content": [{"type": "text", "text": "Found it."}]},
    ]
    claude.reply("MANGO77")
    await lobes.Repl(lobes.Claude(cache=False), cwd=repo).ask("Which?", on=lobes.Episode.from_messages(messages))
    sent = [message for message in claude.requests[0]["messages"] if message["role"] != "system"]
    assert sent[:4] == messages
    assert len(sent) == 5


async def test_typed_output_after_a_resume_on_another_machine(claude, repo, tmp_path):
    claude.call("Read", file_path="app.py")
    claude.reply([1])
    first = await lobes.Repl(cwd=repo, briefs="Be terse.").ask("List the numbers", output=list[int])
    assert re.fullmatch(r"anthropic/claude-agent-sdk/[0-9a-f]{12}/[0-9a-f-]{36}", first.episode.exid)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    code = """import sys, lobes
result = lobes.Repl("claude/code/haiku").ask_sync("Sum?", output=int, on=lobes.Episode.loads(sys.stdin.read()))
print(result.output, result.cost.total)"""
    claude.reply(1)
    environment = {"HOME": elsewhere, "ANTHROPIC_BASE_URL": claude.url, "ANTHROPIC_API_KEY": "another-key"}
    options = {"input": first.episode.dumps(), "cwd": elsewhere, "env": environment}
    output, cost = subprocess.check_output([sys.executable, "-c", code], text=True, **options).split()
    request = claude.requests[-1]
    assert (output, float(cost)) == ("1", float(request.cost))
    assert "print(1)" in results(request)[0][0]
    assert "Be terse." in request.system
    assert "No response requested" not in said(request)


async def test_one_episode_continued_twice_gives_two_branches(claude, repo):
    claude.reply("Fine.", times=None)
    repl = lobes.Repl(cwd=repo, briefs="Old brief.")
    root = await repl.act("Root")
    left, right = await asyncio.gather(
        repl.ask("Left", on=root.episode), repl.ask("Right", on=root.series, briefs="New brief.")
    )
    assert [it.input for it in left.episode.exchanges] == ["Root", "Left"]
    assert [it.input for it in right.episode.exchanges] == ["Root", "Right"]
    assert len({root.episode.exid, left.episode.exid, right.episode.exid}) == 3
    [request] = [request for request in claude.requests if "Right" in said(request)]
    assert ("Root" in said(request), "Left" in said(request), "Write" in request.tools) == (True, False, False)
    assert ("New brief." in request.system, "Old brief." in request.system) == (True, False)
    assert right.cost.total == request.cost


async def test_an_atoms_episode_continues_in_a_repl_and_back(claude, repo):
    claude.reply("Noted.", thinking="Private thought.")
    claude.call("Read", file_path="app.py")
    claude.reply([1])
    claude.reply("It prints 1.")
    first = await lobes.Atom().ask("Remember MANGO77")
    second = await lobes.Repl(cwd=repo).ask("What is printed?", output=list[int], on=first.episode)
    third = await lobes.Atom().ask("Explain", on=second.episode)
    assert "Private thought." not in said(claude.requests[1])
    assert "thinking is left out" in second.notices[0]
    assert all("MANGO77" in said(request) for request in claude.requests)
    assert "print(1)" in said(claude.requests[-1])
    assert [it.output for it in third.episode.exchanges] == ["Noted.", "[1]", "It prints 1."]


async def test_an_agents_episode_continues_in_a_repl_and_back(claude, repo):
    @lobes.tool(read_only=True)
    def lookup() -> str:
        return "MANGO77"

    for answer in ("One.", "Two.", "Three."):
        claude.call(lookup)
        claude.reply(answer)
    agent = lobes.Agent(tools=[lookup])
    first = await agent.run("First")
    second = await lobes.Repl(cwd=repo, tools=[lookup]).ask("Second", on=first.episode)
    third = await agent.run("Third", on=second.episode)
    assert results(claude.requests[-1]) == [("MANGO77", False)] * 3
    assert [it.output for it in third.episode.exchanges] == ["One.", "Two.", "Three."]


async def test_a_full_context_window_adds_an_episode_to_the_series(claude, repo):
    claude.call("Glob", pattern="early-*")
    claude.reply(Call("Glob", pattern="late-*"), usage={"input_tokens": 990_000})
    claude.reply("<summary>The story so far.</summary>")
    claude.reply("Done.", times=2)
    repl = lobes.Repl(cwd=repo)
    result = await repl.ask("Search")
    assert (result.cost.total, result.usage.requests) == (claude.bill, 4)
    assert len(result.series) == 2
    assert result.series[-1] is result.episode
    await repl.ask("Go on", on=result.series)
    assert [text in said(claude.requests[-1]) for text in ("story so far", "late-*", "early-*")] == [True, True, False]
