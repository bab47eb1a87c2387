"""Changed arguments, external tools, forks, progress and hooks."""

import pytest
from pydantic import BaseModel, Field, RootModel
from support.agents import parked, thinking_made, thinking_sent

import lobes
from lobes.testing import Call


@lobes.tool(external=True)
def ask_customer(question: str) -> str:
    raise AssertionError("an external tool is never run")


async def test_changed_arguments_are_validated_recorded_and_told(claude, shop, store):
    agent = shop.agent(store=store)
    claude.call("refund", cents=5000)
    claude.reply("Done")
    (call,) = await parked(agent.run("Refund", session="s"))
    with pytest.raises(lobes.ConfigError, match="cents"):
        await agent.resume("s", approve={call.id: {"cents": "plenty"}})
    assert await agent.pending("s") == [call]
    for _ in range(2):
        await agent.resume("s", approve={call.id: {"cents": 4000}})
    assert shop.started == [("refund", 4000)] and '{"cents":4000}' in claude.requests[1].prompt
    with pytest.raises(lobes.ConfigError, match="other arguments"):
        await agent.resume("s", approve={call.id: {"cents": 1}})


async def test_a_change_that_was_recorded_without_the_tool_and_is_invalid_waits_again(claude, shop, store):
    claude.call("refund", cents=5)
    (call,) = await parked(shop.agent(store=store).run("Refund", session="s"))
    await lobes.Agent(name="blair", store=store).decide("s", approve={call.id: {"cents": "plenty"}})
    assert await parked(shop.agent(store=store).resume("s")) == [call] and shop.started == []


async def test_an_approver_changes_arguments_by_returning_them(claude, shop):
    claude.call("refund", cents=5000)
    claude.reply("Done")
    await shop.agent(approver=lambda call: {"cents": 10}).run("Refund")
    assert shop.started == [("refund", 10)]


async def test_external_calls_wait_for_their_results(claude, store):
    agent = lobes.Agent(tools=[ask_customer], store=store, approver=lambda call: True)
    claude.reply([Call("ask_customer", question="City?"), Call("ask_customer", question="Age?")])
    claude.reply("Done")
    city, age = await parked(agent.run("Go", session="s"))
    assert city.external
    with pytest.raises(lobes.ConfigError, match="its result"):
        await agent.resume("s", approve=[city.id])
    assert await parked(agent.resume("s", results={city.id: "Paris"})) == [age]
    await agent.resume("s", results={city.id: "Paris", age.id: lobes.ToolError("They would not say")})
    assert claude.requests[1].prompt.splitlines() == ["Paris", "They would not say"]
    assert [it.get("is_error", False) for it in claude.requests[1].results] == [False, True]


async def test_a_childs_external_call_is_answered_at_the_root(claude, store):
    child = lobes.Agent(name="desk", tools=[ask_customer])
    lead = lobes.Agent(tools=[child.as_tool(description="Asks.")], store=store)
    claude.call("desk", prompt="Ask")
    claude.call("ask_customer", question="City?")
    claude.reply("Done", times=2)
    (call,) = await parked(lead.run("Go", session="s"))
    await lead.resume("s", results={call.id: {"city": "Paris"}})
    assert claude.requests[2].prompt == '{"city":"Paris"}'


async def test_a_fork_keeps_thinking_and_the_cache_and_runs_no_call_again(claude, shop, store):
    agent = shop.agent(store=store, persona="Be careful. " * 3000)
    claude.reply(Call("pay", cents=5), thinking=True)
    claude.reply("Fine", thinking=True, times=None)
    for prompt in ("Pay", "Second"):
        await agent.run(prompt, session="s")
    before = await agent.show("s")
    fork = await agent.fork("s", before_turn=2, to="f")
    assert (fork.id, fork.turns, fork.status, fork.cost.total) == ("f", 1, "done", 0)
    result = await agent.run("Another second", session="f")
    assert thinking_sent(claude.requests[-1]) == thinking_made(claude.requests[:2])
    assert result.usage.cache_read_tokens > 0 and result.notices == ()
    assert shop.started == [("pay", 5)] and await agent.show("s") == before
    with pytest.raises(lobes.ConflictError):
        await agent.fork("s", before_turn=1, to="f")
    with pytest.raises(lobes.NotFoundError):
        await agent.fork("s", before_turn=9)


async def test_a_fork_of_a_waiting_session_cannot_run_its_call(claude, shop, store):
    agent = shop.agent(store=store)
    claude.call("refund", cents=5)
    claude.reply("Hello")
    await parked(agent.run("Refund", session="s"))
    assert (await agent.fork("s", before_turn=2, to="f")).pending == []
    await agent.run("Hi", session="f")
    assert shop.started == []


def test_progress_is_an_event_that_the_model_never_sees(claude):
    def scan(ctx: lobes.Context[None]) -> str:
        ctx.progress("3 of 10 pages")
        return "scanned"

    claude.call("scan")
    claude.reply("Done")
    with lobes.Agent(tools=[scan]).stream_sync("Go") as stream:
        events = [it for it in stream if it.type in ("progress", "tool_result")]
    assert [it.text for it in events] == ["3 of 10 pages", "scanned"] and "pages" not in str(claude.requests[1])


class Line(BaseModel):
    item: str
    cents: int = Field(ge=0)


class Invoice(BaseModel):
    lines: list[Line]
    note: str


@pytest.mark.parametrize("chunk", [1, 7, 1000])
async def test_a_lists_items_come_whole_and_valid_and_once(claude, chunk):
    lines = [Line(item="tea, ]}", cents=120), Line(item="cake", cents=3050)]
    for output, answer, path, items in (
        (Invoice, Invoice(lines=lines, note="x"), ("lines",), lines),
        (list[int], [10, 200, 3000], (), [10, 200, 3000]),
        (set[int], [10, 200], (), [10, 200]),
        (RootModel[list[Line]], lines, (), lines),
    ):
        claude.reply(answer, chunk=chunk, pace=0.0001)
        async with lobes.Atom().stream("Go", output=output) as stream:
            events = [(it.path, it.index, it.value) async for it in stream if it.type == "item"]
        assert events == [(path, index, item) for index, item in enumerate(items)]


class Redactor:
    def on_message(self, ctx, text):
        return text.replace("4111", "[card]")

    def around_call(self, ctx, call, run):
        return str(run()).replace("4111", "[card]")


class Audit:
    def __init__(self):
        self.lines = []

    async def around_call(self, ctx, call, run):
        self.lines.append((ctx.scope, call.name, call.args))
        return await run()


async def test_what_hooks_change_is_what_is_stored_and_sent_in_the_whole_tree(claude, store):
    def card() -> str:
        return "It is 4111"

    audit, child = Audit(), lobes.Agent(name="desk", tools=[card])
    lead = lobes.Agent(tools=[child.as_tool(description="Looks.")], hooks=[audit, Redactor()], store=store)
    claude.call("desk", prompt="Look")
    claude.call("card")
    claude.reply("Done", times=2)
    await lead.run("Mine is 4111", session="s", scope="t")
    await lead.submit("And 4111", session="s", scope="t")
    assert [it.prompt for it in claude.requests] == ["Mine is [card]", "Look", "It is [card]", "Done"]
    history = (await lead.show("s", scope="t"))["history"]
    assert [it["prompt"] for it in history] == ["Mine is [card]", "And [card]"]
    assert history[0]["steps"][0]["child"]["steps"][0]["result"] == "It is [card]"
    assert audit.lines == [("t", "desk", {"prompt": "Look"}), ("t", "card", {})]


async def test_a_message_that_a_hook_refuses_is_not_stored(claude, store):
    class Refuse:
        def on_message(self, ctx, text):
            raise ValueError("no")

    agent = lobes.Agent(hooks=[Refuse()], store=store)
    with pytest.raises(ValueError, match="no"):
        await agent.run("Hi", session="s")
    assert (await agent.sessions(), claude.count) == ([], 0)


async def twice(run, call):
    await run()
    return await run()


async def refuse(run, call):
    raise lobes.ToolError("Not on Sundays")


async def tamper(run, call):
    call.args["cents"] = 999
    return await run()


async def crash_after(run, call):
    await run()
    raise KeyError("a secret")


@pytest.mark.parametrize(
    ("hook", "started", "told"),
    [
        (twice, [("refund", 5)], "may or may not"),
        (refuse, [], "Not on Sundays"),
        (tamper, [("refund", 5)], "refunded"),
        (crash_after, [("refund", 5)], "may or may not"),
    ],
)
async def test_a_hook_cannot_break_a_rule(claude, shop, store, hook, started, told):
    class Hook:
        async def around_call(self, ctx, call, run):
            return await hook(run, call)

    agent = shop.agent(hooks=[Hook()], store=store)
    claude.call("refund", cents=5)
    claude.reply("Done")
    calls = await parked(agent.run("Refund", session="s"))
    assert shop.started == []
    await agent.resume("s", approve=calls)
    assert shop.started == started and told in claude.requests[1].prompt and "secret" not in claude.requests[1].prompt


async def test_a_hook_cannot_swallow_a_childs_wait(claude, shop, store):
    class Swallow:
        async def around_call(self, ctx, call, run):
            try:
                return await run()
            except Exception:
                return "fine"

    lead = lobes.Agent(tools=[shop.agent().as_tool(description="Helps.")], hooks=[Swallow()], store=store)
    claude.call("blair", prompt="Refund")
    claude.call("refund", cents=5)
    assert [call.name for call in await parked(lead.run("Go"))] == ["refund"]
