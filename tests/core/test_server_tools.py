"""Tools that the API runs: containers, open calls, summed usage, and what they cost."""

import json
import socket
from decimal import Decimal

import pytest
from aiohttp import web
from support.wire import answering, claude_on, message, png, serving

import lobes
from lobes.core.blocks import media_block, text_block
from lobes.core.log import Entry
from lobes.testing import Call, Cited, ServerCall
from lobes.wire import ReplySource, RequestOptions, Reuse, direct
from lobes.wire.size import measure

CODE = {"type": "code_execution_20260120", "name": "code_execution"}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
ASKED = Entry("user", content=[text_block("Hi")])
MONTH = 31 * 86_400


@lobes.tool(approval=True)
def pay() -> str:
    """Pay."""
    return "Paid."


@pytest.fixture
def agent(claude, tmp_path):
    """Makes a new agent each time, as a restart would, on one store."""
    yield lambda model="claude/sonnet", **settings: lobes.Agent(model, store=tmp_path / "s.db", **settings)
    assert not claude.unused


async def sent_for(*log, **options):
    """The request that a log makes, which the simulator must accept."""
    return json.loads((await ReplySource(lobes.Claude()).reply(log, RequestOptions(**options))).request.body)


def reply(*content, stop="tool_use"):
    return Entry("reply", message={"content": list(content), "stop_reason": stop})


async def test_the_container_outlives_restarts_and_replies_that_omit_it(claude, agent):
    claude.reply("Saved.", files={})
    claude.reply("Fine.", times=3)
    for tools in ([CODE], [CODE], [SEARCH], [CODE]):
        await agent(tools=tools).run("Go", session="s")
    id = claude.requests[0].response["container"]["id"]
    assert [it.get("container") for it in claude.requests] == [None, id, None, id]
    assert all(it["stream"] for it in claude.requests)


async def test_the_container_outlives_summaries(claude, agent):
    claude.reply("Saved.", files={})
    claude.reply("Fine.", times=4)
    for _ in range(5):
        await agent(tools=[CODE], compact_at=1).run("Go", session="s")
    assert "Saved." not in json.dumps(claude.requests[-1])
    assert claude.requests[-1]["container"] == claude.requests[0].response["container"]["id"]


async def test_an_expired_container_is_replaced_once_and_gets_the_uploads_again(claude, agent):
    upload = lobes.Document(file_id=claude.upload("a.csv", "1,2"), container=True)
    claude.reply("Read.", files={})
    claude.reply("Fine.", times=3)
    episode = (await agent(tools=[CODE]).run("Read it", attach=[upload])).episode
    claude.advance(MONTH)
    second = await agent(tools=[CODE]).run("Again", on=episode)
    assert any("container" in notice for notice in second.notices)
    assert claude.requests[-1]["messages"][-1]["content"][-1]["file_id"] == upload.file_id
    await agent(tools=[CODE]).run("More", on=second.episode)
    await agent().run("Without code", on=second.episode)
    assert [it.status for it in claude.requests] == [200, 404, 200, 200, 200]
    assert "container_upload" not in json.dumps(claude.requests[-1])


@pytest.mark.parametrize("wait", [0, MONTH])
async def test_a_call_from_code_is_answered_after_a_wait_for_approval(claude, agent, wait):
    claude.reply(Call("pay"), from_code=True)
    claude.reply("Done.")
    tools = [
        CODE,
        lobes.tool(lambda: "Paid.", name="pay", approval=True, definition={"allowed_callers": [CODE["type"]]}),
    ]
    with pytest.raises(lobes.ApprovalRequired) as parked:
        await agent(tools=tools).run("Go", session="s")
    claude.advance(wait)
    assert (await agent(tools=tools).resume("s", approve=[parked.value.calls[0].id])).output == "Done."
    assert ("container" in claude.requests[-1]) == (not wait) and claude.requests[-1].prompt.startswith("Paid.")


async def test_skills_go_with_the_containers_id_and_need_code_execution(claude, agent):
    claude.reply("Made.", files={}, times=2)
    skilled = lobes.Claude(skills=["xlsx", "skill_01", {"skill_id": "pptx", "version": "latest"}])
    for _ in range(2):
        await agent(skilled, tools=[CODE]).run("Go", session="s")
    first, second = (it["container"] for it in claude.requests)
    assert [skill["type"] for skill in first["skills"]] == ["anthropic", "custom", "anthropic"]
    assert second == first | {"id": claude.requests[0].response["container"]["id"]}
    with pytest.raises(lobes.ConfigError, match="code execution"):
        await lobes.Atom(skilled).ask("Go")
    with pytest.raises(lobes.ConfigError, match="a skill is"):
        lobes.Claude(skills=[3])


@pytest.mark.parametrize("model", ["claude/haiku", "claude/opus", "claude/haiku/v4.5"])
@pytest.mark.parametrize("change", ["persona", "tool gone", "message"])
async def test_whatever_changes_while_a_server_call_is_open_the_session_goes_on(claude, agent, model, change):
    claude.reply([ServerCall("web_search", query="x"), Call("pay")])
    claude.reply("Done.", times=2)
    with pytest.raises(lobes.ApprovalRequired) as parked:
        await agent(model, tools=[pay, SEARCH], persona="Be brief.").run("Go", session="s")
    changed = agent(model, tools=[pay] if change == "tool gone" else [pay, SEARCH], persona="Be kind.")
    if change == "message":
        await changed.cancel("s")
        await changed.run("Never mind", session="s")
    else:
        await changed.resume("s", approve=[parked.value.calls[0].id])
    assert ("server_tool_use" in json.dumps(claude.requests[-1]["messages"])) == (change == "persona")
    await changed.run("Thanks", session="s")
    assert not claude.rejected and "Be kind." in claude.requests[-1].system


async def test_a_note_ends_an_open_call_and_a_summary_takes_a_result_with_its_call(claude):
    claude.reply("Fine.", times=None)
    setup = Entry("setup", system="", tools=[SEARCH])
    call = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "x"}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    log = [setup, ASKED, reply(text_block("Looking."), call, stop="pause_turn")]
    noted = await sent_for(*log, Entry("note", content=[text_block("Hurry.")]))
    done = reply(found, text_block("None."), stop="end_turn")
    summarised = await sent_for(*log, done, Entry("compaction", keep=3, summary="We looked."), ASKED)
    assert "srvtoolu_1" not in json.dumps([noted, summarised])


async def test_usage_summed_over_passes_is_not_the_contexts_size():
    ran = [
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []},
        text_block("Found."),
    ]
    async with answering(message(content=ran, usage={"input_tokens": 900_000, "output_tokens": 9})) as (claude, sent):
        agent = lobes.Agent(claude, tools=[SEARCH])
        second = await agent.run("More", on=(await agent.run("Look")).episode)
    assert len(sent) == 2 and not second.notices


async def test_the_size_after_server_tools_is_near_the_next_requests_count(claude):
    claude.reply(
        [
            Cited("Sunny.", quote="Sun", url="https://example.com"),
            " ",
            Cited("Dry.", quote="Dry", url="https://example.org"),
        ]
    )
    claude.reply("Fine.")
    agent = lobes.Agent(tools=[SEARCH], system="Be exact. " * 4000)
    first = await agent.run("Weather?")
    size = measure(ReplySource(lobes.Claude()).transcript(first.episode.log))
    second = await agent.run("Thanks", on=first.episode)
    assert first.usage.prompt_tokens > 1.9 * second.usage.prompt_tokens
    assert 0.95 < size.likely / second.usage.prompt_tokens < 1.1
    assert claude.requests[1]["messages"][1]["content"] == claude.requests[0].response["content"]


async def test_server_calls_and_results_are_events(claude):
    claude.reply(Cited("Sunny.", quote="Sun", url="https://example.com", title="Weather"))
    async with lobes.Agent(tools=[SEARCH]).stream("Weather?") as stream:
        call, result = [event async for event in stream if event.type.startswith("tool_")]
    assert (call.name, call.server, list(call.args)) == ("web_search", True, ["query"])
    assert (result.id, result.name, result.text) == (call.id, "web_search", "Weather https://example.com")


async def test_time_in_a_container_has_an_unknown_price_unless_it_is_free(claude):
    claude.reply("Done.", files={}, times=None)
    paid = await lobes.Agent(tools=[CODE]).run("Go")
    assert (paid.cost.total, paid.cost.known) == (None, claude.bill)
    free = await lobes.Agent(tools=[CODE, {"type": "web_search_20260209", "name": "web_search"}]).run("Go")
    assert free.cost.total == claude.requests[1].cost


async def test_a_budget_counts_the_containers_time_and_not_the_whole_worst_case(claude):
    claude.reply(Call("pay"), files={}, times=5)
    claude.reply("Done.")
    agent = lobes.Agent("claude/sonnet", tools=[CODE, pay], approver=lambda _: True, budget="0.50")
    assert (await agent.run("Go")).output == "Done."


@pytest.mark.parametrize(("asked", "factor"), [({"speed": "fast"}, "2"), ({"inference_geo": "us"}, "1.1")])
async def test_the_worst_case_allows_for_premiums(asked, factor):
    worst = []
    for extra_body in ({}, asked):
        async with answering(message(), extra_body=extra_body) as (claude, _):
            worst.append((await ReplySource(claude).reply([ASKED], RequestOptions())).worst_case)
    assert worst[1] == worst[0] * Decimal(factor)


async def test_deferred_tools_take_no_mark_and_add_nothing_to_the_size(claude):
    claude.reply("Fine.", times=None)
    search = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    rare = [
        {"name": f"t{n}", "description": "Rare. " * 50, "input_schema": {"type": "object"}, "defer_loading": True}
        for n in range(300)
    ]
    usual = {"name": "usual", "description": "Usual. " * 500, "input_schema": {"type": "object"}}
    few, many = [
        await ReplySource(lobes.Claude()).reply(
            [Entry("setup", system="", tools=[usual, *tools]), ASKED], RequestOptions(reuse=Reuse("test"))
        )
        for tools in ([search, rare[0]], [search, *rare])
    ]
    assert few.worst_case == many.worst_case
    assert [tool["name"] for tool in claude.requests[1]["tools"] if "cache_control" in tool] == [search["name"]]


FOUND = {
    "type": "search_result",
    "source": "s",
    "title": "t",
    "content": [text_block("Fact.")],
    "citations": {"enabled": True},
}
PLAIN = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Fact."}}


@pytest.mark.parametrize("is_error", [False, True])
@pytest.mark.parametrize(
    "content",
    [
        [text_block("Fact."), media_block(png(), "shot")],
        [FOUND],
        [FOUND, text_block("More.")],
        [FOUND, FOUND | {"citations": {"enabled": False}}],
        [PLAIN | {"citations": {"enabled": True}}],
    ],
)
async def test_any_mix_of_blocks_in_a_result_is_sent_whole(claude, content, is_error):
    claude.reply("Fine.")
    call = reply({"type": "tool_use", "id": "t1", "name": "look", "input": {}})
    await sent_for(Entry("user", content=[PLAIN]), call, Entry("result", id="t1", content=content, is_error=is_error))
    (result,) = claude.requests[0].results
    assert len(result["content"]) == len(content) + is_error and "Fact." in json.dumps(result)


async def test_blocks_before_a_fallback_and_thinking_left_side_by_side_are_not_sent_back():
    first, second = ({"type": "thinking", "thinking": "", "signature": it} for it in "ab")
    hop, said = {"type": "fallback"}, text_block("Hello.")
    void = [
        {"type": "connector_text"},
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}},
    ]
    async with answering(message(content=[*void, hop, first, text_block(""), second, said])) as (claude, sent):
        await lobes.Atom(claude).ask("More", on=(await lobes.Atom(claude).ask("Hi")).episode)
    assert sent[1]["messages"][1]["content"] == [hop, first, said]


async def test_connections_are_kept_alive(monkeypatch):
    made, real, flags = [], direct._kept_alive, []
    monkeypatch.setattr(direct, "_kept_alive", lambda address: made.append(real(address)) or made[-1])

    async def handler(_):
        flags.extend(it.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE) for it in made)
        return web.json_response(message())

    async with serving(handler) as url:
        await lobes.Atom(claude_on("default", url)).ask("Hi")
    assert len(flags) == 1 and flags[0]


async def test_a_fork_gets_a_container_of_its_own_with_the_uploads(claude, agent):
    upload = lobes.Document(file_id=claude.upload("a.csv", "1,2"), container=True)
    claude.reply("Done.", files={}, times=5)
    await agent(tools=[CODE]).run("Read it", attach=[upload], session="s")
    await agent(tools=[CODE]).run("Delete a row", session="s")
    await agent(tools=[CODE]).fork("s", before_turn=2, to="t")
    for session in "tts":
        await agent(tools=[CODE]).run("Count the rows", session=session)
    first, _, forked, again, original = claude.requests
    told, given, _ = forked["messages"][-1]["content"]
    assert "container" not in forked and "new container" in told["text"] and given["file_id"] == upload.file_id
    assert again["container"] == forked.response["container"]["id"]
    assert original["container"] == first.response["container"]["id"]
    assert [turn["status"] for turn in (await agent().show("t"))["history"]] == ["done"] * 3
