"""Thinking and the cache across waits, changes and compaction."""

import pytest
from support.agents import blocks, parked, thinking_made, thinking_sent

import lobes
from lobes.testing import Call

PERSONA = "You keep a shop, and you keep it well. " * 200


async def test_streamed_thinking_with_no_text_is_replayed_verbatim_across_a_wait(claude, shop, store):
    claude.reply(["Checking.", Call("look", item="tea")])
    claude.call("refund", cents=1)
    claude.reply("Done", times=2)
    async with shop.agent(store=store).stream("Go", session="s") as stream:
        calls = await parked(stream.result())
    await shop.agent(store=store).resume("s", approve=calls)
    await shop.agent(store=store).run("Again", session="s")
    replayed = [message["content"] for message in claude.requests[-1]["messages"] if message["role"] == "assistant"]
    assert replayed == [request.response["content"] for request in claude.requests[:-1]]
    assert [content[0]["thinking"] for content in replayed] == [""] * 3


async def test_changing_persona_memory_and_tools_loses_no_thinking_and_no_cache(claude, shop, store):
    claude.reply("Hello", times=None)

    async def turn(**changes):
        options = {"persona": PERSONA, "tools": [shop.look], "memory": True, "store": store} | changes
        result = await shop.agent(**options).run("Hi", session="s", scope="t")
        *earlier, request = claude.requests
        assert not result.notices and thinking_sent(request) == thinking_made(earlier)
        if earlier:
            before = earlier[-1].usage
            assert (
                result.usage.cache_read_tokens
                == before["cache_read_input_tokens"] + before["cache_creation_input_tokens"]
            )
        return request

    memory = shop.agent(store=store).memory
    await turn()
    fact = await memory.add("We close at six.", scope="t")
    request = await turn()
    assert "We close at six." in request.system and request.system.count(PERSONA.strip()) == 1
    assert {"pay", "look"} & (await turn(tools=[shop.pay])).tools.keys() == {"pay"}
    await memory.delete(fact.id, scope="t")
    assert (await turn()).system.endswith(f"no longer use them: [{fact.id}]")
    assert "You are a pirate." in (await turn(persona="You are a pirate.")).system
    assert (await turn(persona="You are a pirate.")).system == claude.requests[-2].system


async def test_a_first_tool_can_join_a_session_that_had_none(claude, shop, store):
    claude.reply("Hello", times=3)
    for tools in ([], [shop.pay], []):
        result = await lobes.Agent(tools=tools, store=store).run("Hi", session="s")
        assert len(claude.requests[-1].tools) == len(tools) and not result.notices


@pytest.mark.parametrize("model", ["claude-sonnet-5", lobes.Claude("claude-haiku-4-5", thinking=2048)], ids=str)
async def test_without_system_messages_the_prompt_is_rewritten_and_the_loss_reported(claude, store, model):
    claude.reply("Hello", thinking=True, times=3)
    results = [await lobes.Agent(model, persona=it, store=store).run("Hi", session="s") for it in ("Old", "New", "New")]
    assert claude.requests[1].system == "New" and not thinking_sent(claude.requests[1])
    assert [len(result.notices) for result in results] == [0, 1, 0]
    assert thinking_sent(claude.requests[2]) == thinking_made(claude.requests[1:2])


MISMATCH = (
    "messages.1.content.0: Invalid `signature` in `thinking` block. The block is bound to a different conversation."
)


async def test_a_real_mismatch_is_recovered_from_reported_and_remembered(claude, store):
    claude.reply("Hello")
    claude.fail(400, MISMATCH)
    claude.reply("Hello", times=3)
    results = [await lobes.Agent(store=store).run("Hi", session=session) for session in ("s", "s", "s", "other")]
    assert "another conversation" in results[1].notices[0]
    assert ["drop_block" in str(request.get("thinking")) for request in claude.requests] == [
        False,
        False,
        True,
        True,
        False,
    ]


async def test_modified_thinking_does_not_fail_every_later_message(claude, store):
    claude.reply("Hello")
    claude.fail(400, "`thinking` blocks in the latest assistant message cannot be modified.")
    claude.reply("Hello", times=2)
    results = [await lobes.Agent(store=store).run("Hi", session="s") for _ in range(3)]
    assert "left out" in results[1].notices[0]
    assert thinking_sent(claude.requests[3]) == thinking_made(claude.requests[2:3])


async def test_an_endpoint_that_refuses_tool_changes_gets_a_rewritten_prompt_from_then_on(claude, shop, store):
    claude.reply("Hello")
    claude.fail(400, "Unexpected value for the anthropic-beta header")
    claude.reply("Hello", times=2)
    for tools in ([shop.look], [shop.pay], [shop.ship]):
        await lobes.Agent(tools=tools, store=store).run("Hi", session="s")
    assert [(it.betas, [tool["name"] for tool in it["tools"]]) for it in claude.requests[2:]] == [
        ([], ["pay"]),
        ([], ["ship"]),
    ]


@lobes.tool(read_only=True)
def page(number: int) -> str:
    return f"page {number} " + "word " * 400


def reader(claude, batches):
    """Reads ten pages at a time."""
    left = iter(range(batches))

    def reply(request):
        if "your summary of it" in request.prompt:
            return "Some pages were read."
        batch = next(left, None)
        return "Done" if batch is None else [Call(page, number=batch * 10 + n) for n in range(10)]

    claude.reply(reply, times=None)


@pytest.mark.parametrize(("model", "on_server"), [("claude-opus-5-5", True), ("claude-haiku-4-5", False)])
async def test_compaction_in_a_long_turn_keeps_calls_with_results_and_the_log_whole(claude, store, model, on_server):
    reader(claude, 7)
    claude.context_window = 25_000
    agent = lobes.Agent(model, tools=[page], store=store, compact_at=12_000)
    result = await agent.run("Read on", session="s")
    assert result.output == "Done" and "summary" in result.notices[0] and result.cost.total == claude.bill
    assert any("compaction" in request for request in claude.requests) == on_server
    assert bool(blocks(claude.requests[-1], "compaction")) == on_server
    assert sum(entry.kind == "result" for entry in (await agent.episode("s")).log) == 70
    assert (await agent.run("And now?", session="s")).output == "Done"


@pytest.mark.parametrize("model", ["claude-opus-5-5", "claude-haiku-4-5"])
async def test_an_overflow_that_nothing_foretold_is_cured_by_compaction(claude, model):
    reader(claude, 6)
    claude.context_window = 14_000
    assert (await lobes.Agent(model, tools=[page]).run("Read on")).output == "Done"
    assert claude.rejected and all("too long" in request.error for request in claude.rejected)
    claude.rejected.clear()


async def test_compaction_at_a_turns_edge_keeps_the_new_message_the_latest_tools_and_the_notes(claude, shop, store):
    options = {"memory": True, "store": store, "compact_at": 2000}
    claude.call("remember", fact="Likes green tea")
    claude.reply("word " * 3000)
    claude.reply("Hello", times=2)
    await shop.agent(**options).run("First", session="s", scope="t")
    for _ in range(2):
        await shop.agent(**options, tools=[shop.pay]).run("Second", session="s", scope="t")
        sent = str(claude.requests[-1]["messages"])
        assert "Second" in sent and "First" not in sent and sent.count("Likes green tea") == 1
    assert "look" not in claude.requests[-1].tools and thinking_sent(claude.requests[-1]) == thinking_made(
        claude.requests[-2:-1]
    )


@pytest.mark.parametrize("model", ["claude-opus-5-5", "claude-haiku-4-5"])
async def test_a_refused_message_is_not_summarised(claude, store, model):
    claude.reply("Hello")
    claude.reply("", stop_reason="refusal")
    claude.reply("Hello", times=None)
    await lobes.Agent(model, store=store).run("Hi", session="s")
    with pytest.raises(lobes.RefusedError):
        await lobes.Agent(model, store=store).run("Something bad", session="s")
    result = await lobes.Agent(model, store=store, compact_at=1).run("Sorry", session="s")
    assert "summary" in result.notices[0] and "Something bad" not in str(claude.requests[2:])


@pytest.mark.parametrize("model", ["claude-opus-5-5", "claude-haiku-4-5"])
async def test_a_paused_turn_that_a_new_message_cut_short_can_be_summarised(claude, store, model):
    options = {"tools": [{"type": "web_search_20250305", "name": "web_search"}], "store": store}
    use = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tea"}}
    claude.reply(content=[{"type": "text", "text": "Searching."}, use], stop_reason="pause_turn")
    claude.reply("Hello", times=None)
    with pytest.raises(lobes.LimitError):
        await lobes.Agent(model, **options, max_turns=1).run("Search", session="s")
    assert "summary" in (await lobes.Agent(model, **options, compact_at=1).run("Never mind", session="s")).notices[0]
