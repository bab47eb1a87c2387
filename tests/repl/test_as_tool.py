"""Claude Code as an agent's tool."""

import asyncio

import pytest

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
    assert ("may or may not" in str(claude.requests[2]["messages"])) == (where == "at a write")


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
