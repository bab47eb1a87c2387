"""A file that is gone from the Files API ends no session and no job."""

import json

import pytest

import lobes
from lobes import Document
from lobes.testing import Simulator

CODE = {"type": "code_execution_20260120", "name": "code_execution"}
MONTH = 31 * 86_400


@pytest.mark.parametrize("container", [True, False])
@pytest.mark.parametrize("how", ["deleted", "expired", "with its container"])
async def test_a_session_goes_on_without_an_earlier_file(claude, tmp_path, container, how):
    agent, account = lobes.Agent(tools=[CODE], store=tmp_path / "a.db"), lobes.Claude()
    lost, kept = await account.upload(b"1,2", expires=3600), await account.upload(b"3,4")
    claude.reply("Read.", files={})
    await agent.run("Read", attach=[Document(file_id=id, container=container) for id in (lost, kept)], session="s")
    if how == "deleted":
        await account.delete_file(lost)
    else:
        claude.advance(7200 if how == "expired" else MONTH)
    claude.reply("Fine.", times=2)
    assert any(lost in notice for notice in (await agent.run("More", session="s")).notices)
    sent = claude.count
    await agent.run("And more", session="s")
    assert claude.count == sent + 1
    assert kept in (last := json.dumps(claude.requests[-1])) and lost not in last


async def test_a_message_whose_own_file_is_gone_fails_and_is_withdrawn(claude, tmp_path):
    agent = lobes.Agent(store=tmp_path / "a.db")
    claude.reply("Fine.", times=2)
    await agent.run("Hi", session="s")
    with pytest.raises(lobes.APIError, match="file_typo"):
        await agent.run("Read", attach=Document(file_id="file_typo"), session="s")
    await agent.run("Never mind", session="s")
    assert [it.status for it in claude.requests] == [200, 404, 200]
    assert "Read" not in json.dumps(claude.requests[-1])


async def test_a_tool_that_returns_a_lost_file_keeps_the_rest_of_its_result(claude):
    tool = lobes.tool(lambda: ["Found:", Document(file_id="file_old")], name="find", description="Find.")
    claude.call("find")
    claude.reply("Gone.")
    await lobes.Agent(tools=[tool]).run("Find it")
    found, mark = claude.requests[-1].results[0]["content"]
    assert found["text"] == "Found:" and "deleted" in mark["text"]


@pytest.mark.parametrize("batch", [False, True])
async def test_a_lost_file_fails_only_its_own_row(claude, tmp_path, batch):
    claude.reply("Fine.", times=None)
    prompts = [lobes.Prompt("Read", attach=Document(file_id="file_old")), "One", "Two"]
    rows = lobes.Atom().map(prompts, job="j", store=tmp_path / "j.db", batch=batch, concurrency=1)
    assert [row.error is None async for row in rows] == [False, True, True]


async def test_a_file_is_not_given_up_because_a_fallback_lacks_it(tmp_path):
    with Simulator() as first, Simulator() as second:
        other = lobes.Claude(api_key="k", base_url=second.url)
        claude = lobes.Claude(api_key="k", base_url=first.url, max_retries=0, fallback=other)
        agent, id = lobes.Agent(claude, store=tmp_path / "a.db"), first.upload("a.txt", b"Hi")
        first.reply("Read.")
        first.fail(529)
        first.reply("Fine.")
        await agent.run("Read", attach=Document(file_id=id), session="s")
        with pytest.raises(lobes.APIError):
            await agent.run("More", session="s")
        await agent.resume("s")
    assert id in json.dumps(first.requests[-1])


@pytest.mark.parametrize("located", [True, False])
async def test_a_conversation_goes_on_when_an_earlier_url_stops_answering(claude, located):
    live, dead = "https://example.com/a.pdf", "https://example.com/b.png?signed"
    claude.reply("Read.")
    first = await lobes.Atom().ask("Read", attach=[Document(url=live), Document(url=dead, title="Plan")])
    details = {"paths": ["messages.0.content.2"]} if located else {}
    claude.fail(400, "No luck.", code="media_download_failed", details=details)
    claude.reply("Fine.")
    await lobes.Atom().ask("More", on=first.episode)
    sent = json.dumps(claude.requests[-1])
    assert dead not in sent and (live in sent) == located and "Read." in sent
