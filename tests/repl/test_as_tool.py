"""Claude Code as an agent's tool."""

import asyncio

import pytest
from support.agents import parked

import lobes


def lead_of(repl, store, **options):
    return lobes.Agent(tools=[repl.as_tool(description="Codes.", **options)], store=store)


async def test_it_writes_answers_in_a_type_and_is_billed_to_the_root(claude, repo, tmp_path):
    lead = lead_of(lobes.Repl(cwd=repo), tmp_path / "s.db", act=True, output=list[str])
    claude.call("repl", prompt="Add a file")
    claude.call("Write", file_path="new.txt", content="x")
    claude.reply(["new.txt"])
    claude.reply("Done")
    result = await lead.run("Go", session="s")
    assert ((repo / "new.txt").read_text(), claude.requests[-1].prompt) == ("x", '["new.txt"]')
    assert result.cost.total == (await lead.session("s")).cost.total == claude.bill
    child = (await lead.show("s"))["history"][0]["steps"][0]["child"]
    assert (child["steps"][0]["name"], child["output"]) == ("Write", ["new.txt"])


@pytest.mark.slow
@pytest.mark.parametrize("where", ["at a write", "at the answer"])
async def test_an_interrupted_one_goes_on_from_its_log(claude, repo, tmp_path, where):
    stops = [where]

    async def stop_once(here):
        if here in stops:
            stops.clear()
            running.cancel()
            await asyncio.Event().wait()

    async def approver(call):
        await stop_once("at a write")
        return True

    async def check(text):
        await stop_once("at the answer")

    lead = lead_of(lobes.Repl(cwd=repo, approval=True, approver=approver), tmp_path / "s.db", act=True, check=check)
    claude.call("repl", prompt="Add a file")
    claude.call("Write", file_path="new.txt", content="x")
    claude.reply("Finished")
    claude.reply("Done")
    running = asyncio.ensure_future(lead.run("Go", session="s"))
    with pytest.raises(asyncio.CancelledError):
        await running
    assert (await lead.resume("s")).output == "Done" and claude.count == 4
    assert ("was not run" in str(claude.requests[2]["messages"])) == (where == "at a write")


async def test_a_reviewers_repl_does_not_write_again_after_an_outage(api, repo):
    api.call("repl", prompt="Write it.")
    api.call("Write", file_path=str(repo / "a.txt"), content="x")
    outage = [True]
    api.fail(401, when=lambda request: outage, times=None)
    tool = lobes.Repl(lobes.Claude(max_retries=0), cwd=repo).as_tool(description="Writes.", act=True)
    panel = lobes.Panel([lobes.Reviewer("risk", tools=[tool])], store=":memory:", strategy=lobes.Unanimous())
    with pytest.raises(lobes.APIError):
        await panel.process({"id": 1})
    outage.clear()
    api.reply("Done.")
    api.call("respond", position="approve", confidence=0.9, explanation="Fine.")
    assert (await panel.process({"id": 1})).position == "approve"
    assert "a.txt" in str(api.requests[-2]["messages"])


async def cut_off_in_a_command(claude, repo, lead):
    """The command notes each start, and hangs the first time."""
    command = "echo x >> starts.txt; test -e second || sleep 600"
    claude.call("repl", prompt="Deploy")
    claude.call("Bash", command=command, description="Deploy")
    running = asyncio.ensure_future(lead.run("Go", session="s"))
    while not ((repo / "starts.txt").exists() and (repo / "starts.txt").read_text()):
        assert not running.done()
        await asyncio.sleep(0.02)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    (repo / "second").touch()
    return command


@pytest.mark.slow
@pytest.mark.parametrize("how", ["approve", "deny", "new message"])
async def test_the_repeat_of_an_interrupted_command_waits_for_approval(claude, repo, tmp_path, sandbox, how):
    lead = lead_of(lobes.Repl(cwd=repo, shell=True), tmp_path / "s.db", act=True)
    command = await cut_off_in_a_command(claude, repo, lead)
    if how == "new message":
        await lead.cancel("s")
        claude.call("repl", prompt="Deploy after all")
    claude.call("Bash", command="touch other.txt")
    claude.call("Bash", command=command, description="Try again")
    (call,) = await parked(lead.run("Again", session="s") if how == "new message" else lead.resume("s"))
    assert (call.name, call.args["command"], call.source) == ("Bash", command, ("repl",))
    assert await parked(lead.resume("s")) == [call]
    assert (repo / "other.txt").exists() and (repo / "starts.txt").read_text() == "x\n"
    if how != "deny":
        claude.call("Bash", command=command)
    claude.reply("Finished")
    claude.reply("Done")
    assert (await lead.resume("s", **{"deny" if how == "deny" else "approve": [call]})).output == "Done"
    assert (repo / "starts.txt").read_text() == "x\n" * (1 if how == "deny" else 2)
    assert ("denied" if how == "deny" else "same call again") in str(claude.requests[-2]["messages"])


@pytest.mark.slow
@pytest.mark.parametrize("answer", [True, "It went out already"])
async def test_an_approver_is_asked_about_that_repeat_alone(claude, repo, tmp_path, sandbox, answer):
    asked = []
    repl = lobes.Repl(cwd=repo, shell=True, approver=lambda call: asked.append(call.args["command"]) or answer)
    lead = lead_of(repl, tmp_path / "s.db", act=True)
    command = await cut_off_in_a_command(claude, repo, lead)
    claude.call("Bash", command=command)
    claude.reply("Finished")
    claude.reply("Done")
    await lead.resume("s")
    assert asked == [command] and (repo / "starts.txt").read_text() == "x\n" * (2 if answer is True else 1)
