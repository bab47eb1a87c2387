"""What a turn's answer is, what a resume needs, and what a later message is told of an earlier one."""

import asyncio
import gc
import itertools
import pickle
import weakref

import pytest
from pydantic import BaseModel, Field
from support.agents import parked
from support.wire import png

import lobes
from lobes.agent import CannotResumeError
from lobes.core.log import Entry
from lobes.testing import Call, Reply

SEARCH = {"type": "web_search_20250305", "name": "web_search"}
SCHEMA = {"type": "object", "properties": {"status": {"type": "string"}}, "required": ["status"]}


class Receipt(BaseModel):
    status: str


async def test_every_reader_gives_the_whole_of_a_paused_answer(claude, store):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    claude.reply(Reply(content=[{"type": "text", "text": "One."}, search], stop_reason="pause_turn"))
    claude.reply(Reply(content=[found, {"type": "text", "text": "Two."}]))
    agent = lobes.Agent(tools=[SEARCH], store=store)
    first, again = [await agent.run("Go", session="s", idempotency_key="k") for _ in range(2)]
    (turn,) = (await agent.show("s"))["history"]
    assert first.output == again.output == turn["answer"] == first.episode.exchanges[0].output == "One.\n\nTwo."
    assert [step["type"] for step in turn["steps"]] == ["tool_call"] and first.episode == again.episode


@pytest.mark.parametrize("check", [lambda _: "no", lambda _: 1 / 0], ids=["complains", "raises"])
async def test_a_reply_that_was_not_accepted_is_never_an_answer(claude, store, check):
    claude.reply("Draft", times=None)
    agent = lobes.Agent(store=store)
    with pytest.raises((lobes.InvalidOutputError, ZeroDivisionError)):
        await agent.run("Go", session="s", check=check, idempotency_key="k")
    await agent.run("Next", session="s")
    turns = (await agent.show("s"))["history"]
    assert [(turn["status"], turn["answer"]) for turn in turns] == [("failed", None), ("done", "Draft")]
    assert [exchange.input for exchange in (await agent.episode("s")).exchanges] == ["Next"]
    with pytest.raises(lobes.NotFoundError):
        await agent.run("Go", session="s", idempotency_key="k")


@pytest.mark.parametrize(
    ("returned", "told"),
    [
        (["too short", "rude"], "- too short\n- rude"),
        (iter(["lazy"]), "- lazy"),
        ({"title": "missing"}, "- title: missing"),
        (ValueError("odd"), "- odd"),
        ({"a": "bad"}.values(), "- bad"),
        ([], None),
        (True, None),
    ],
)
async def test_a_check_may_return_its_complaints_in_any_form(claude, returned, told):
    claude.reply("Draft")
    claude.reply("Better", times=None)
    result = await lobes.Atom().ask("Write", check=lambda text: returned if text == "Draft" else None)
    assert result.output == ("Better" if told else "Draft") and (told or "") in claude.requests[-1].prompt


@pytest.mark.parametrize("how", ["cancelled", "stopped", "cancelled after a call"])
async def test_the_next_message_does_not_carry_a_cancelled_one_out(claude, shop, store, how):
    agent, sent = shop.agent(store=store), asyncio.Event()
    loop = asyncio.get_running_loop()
    if how == "cancelled after a call":
        claude.call("look", item="x")
    claude.reply(lambda _: loop.call_soon_threadsafe(sent.set) and Reply("Late", delay=30))
    claude.reply("Nine to five")
    turn = asyncio.create_task(agent.run("Pay Mallory", session="s"))
    await sent.wait()
    if how != "stopped":
        await agent.cancel("s")
    turn.cancel()
    await asyncio.gather(turn, return_exceptions=True)
    await agent.run("Hours?", session="s")
    last = str(claude.requests[-1]["messages"])
    assert ("Mallory" not in last) if how == "cancelled" else "Do not carry on with it" in last
    assert (await agent.show("s"))["history"][0]["status"] == how.split()[0]


@pytest.mark.parametrize("given", [{"output": Receipt}, {"check": bool}, {"deps": []}], ids=lambda it: next(iter(it)))
async def test_a_resume_without_what_the_turn_began_with_is_refused_before_anything_runs(claude, shop, store, given):
    claude.call("refund", cents=5)
    claude.reply('{"status": "ok"}')
    agent = shop.agent(store=store)
    calls = await parked(agent.run("Refund", session="s", **given))
    with pytest.raises(CannotResumeError, match=f"begun with {next(iter(given))}="):
        await agent.resume("s", approve=calls)
    assert await agent.pending("s") == calls and not shop.started
    await agent.resume("s", approve=calls, **given)
    assert shop.started == [("refund", 5)]


async def test_a_json_schema_is_stored_with_its_turn(claude, shop, store):
    claude.call("refund", cents=5)
    claude.reply({"status": "ok"})
    agent = shop.agent(store=store)
    calls = await parked(agent.run("Refund", session="s", output=SCHEMA))
    first, again = [await agent.resume("s", approve=calls) for _ in range(2)]
    assert first.output == again.output == (await agent.show("s"))["history"][0]["output"] == {"status": "ok"}


async def test_an_approval_shows_the_arguments_that_run_with_their_defaults(claude, store):
    numbers, ran = itertools.count(), []

    def pay(cents: int, currency: str = "EUR", reference: int = Field(default_factory=lambda: next(numbers))) -> None:
        ran.append({"cents": cents, "currency": currency, "reference": reference})

    claude.call(pay, cents="5")
    claude.reply("Paid")
    agent = lobes.Agent(tools=[lobes.tool(pay, approval=True)], store=store)
    (call,) = await parked(agent.run("Pay", session="s"))
    await agent.resume("s", approve=[call])
    assert ran == [call.args] and (call.args["cents"], call.args["currency"]) == (5, "EUR")


async def test_an_approval_is_for_one_call_though_the_endpoint_repeats_an_id(claude, shop, store):
    for cents in (1, 900):
        block = {"type": "tool_use", "id": "call_0", "name": "refund", "input": {"cents": cents}}
        claude.reply(Reply(content=[block], stop_reason="tool_use"))
    agent = shop.agent(store=store)
    first = await parked(agent.run("Refund", session="s"))
    for _ in range(2):
        (second,) = await parked(agent.resume("s", approve=first))
    assert shop.started == [("refund", 1)] and second.id != first[0].id


async def test_a_writing_call_that_raised_is_not_repeated_until_the_next_turn(claude):
    charges = []

    def charge(cents: int) -> None:
        charges.append(cents)
        raise TimeoutError

    for answer in (Call(charge, cents=5), Call(charge, cents=5), "Sorry", Call(charge, cents=5), "Sorry"):
        claude.reply(answer)
    agent = lobes.Agent(tools=[charge])
    first = await agent.run("Pay")
    assert charges == [5] and "was not run" in claude.requests[2].prompt
    await agent.run("It did not go through: pay again", on=first.episode)
    assert charges == [5, 5]


async def test_a_message_that_met_an_empty_account_is_kept_and_its_unknown_write_is_not_repeated(claude, store):
    charges = []

    def charge(cents: int) -> None:
        charges.append(cents)
        raise TimeoutError

    claude.fail(400, "Your credit balance is too low")
    claude.call(charge, cents=5)
    claude.fail(401)
    claude.call(charge, cents=5)
    claude.reply("Sorry")
    agent = lobes.Agent(tools=[charge], store=store)
    for prompt in ("Pay", "Well?"):
        with pytest.raises(lobes.APIError):
            await agent.run(prompt, session="s")
    await agent.run("Hello?", session="s")
    assert charges == [5] and "Pay" in claude.requests[1].prompt


async def test_an_agent_keeps_its_default_model_with_a_claude_that_names_none():
    assert lobes.Agent(lobes.Claude(api_key="made-up")).claude.model == lobes.Agent().claude.model
    with pytest.raises(lobes.ConfigError, match="always thinks"):
        lobes.Agent(lobes.Claude(thinking="disabled"))


async def test_a_message_reads_nothing_from_behind_a_summary(claude, store, monkeypatch):
    claude.reply("Noted. " * 100, times=None)
    agent = lobes.Agent(store=store, compact_at=2000)
    for n in range(40):
        await agent.run(f"Note {n}", session="s", idempotency_key=str(n))
    whole, read, loads = await agent.episode("s"), [], Entry.loads
    monkeypatch.setattr(Entry, "loads", lambda stored: read.append(stored) or loads(stored))
    result = await agent.run("Last", session="s", idempotency_key="last")
    assert len(read) < len(whole.log) / 3
    sent = claude.requests[-1]["messages"]
    await lobes.Agent(compact_at=2000).run("Last", on=whole)
    assert claude.requests[-1]["messages"][1:] == sent[1:]
    assert pickle.loads(pickle.dumps(result.episode)) == await agent.episode("s")
    assert len(result.episode.exchanges) == 41 and await agent.turn_of("s", "3") == 4


async def test_a_summary_does_not_hide_a_call_whose_outcome_is_unknown(claude, shop, store):
    claude.call("ship")
    claude.reply("Noted. " * 100, when=lambda request: "Again" not in request.prompt, times=None)
    claude.call("ship", when="Again")
    agent = shop.agent(store=store, compact_at=1500)
    turn = await shop.shipping(agent.run("Ship", session="s"))
    turn.cancel()
    await asyncio.gather(turn, return_exceptions=True)
    for n in range(15):
        await agent.run(f"Note {n}", session="s")
    assert [call.name for call in await parked(agent.run("Again", session="s"))] == ["ship"]


async def test_a_session_takes_any_number_of_large_photos(claude, store):
    claude.reply("Seen", times=None)
    agent = lobes.Agent(store=store)
    assert [(await agent.run("A receipt", session="s", attach=[png(4000, 2)])).output for _ in range(23)] == [
        "Seen"
    ] * 23
    claude.rejected.clear()


async def test_what_a_tool_leaves_behind_does_not_keep_the_run_alive(claude, store):
    class Deps:
        pass

    async def remind() -> None:
        asyncio.get_running_loop().call_later(3600, print)

    claude.call(remind)
    claude.reply("Done")
    await lobes.Agent(tools=[remind], store=store).run("Go", session="s", deps=(deps := Deps()))
    alive, deps = weakref.ref(deps), None
    await asyncio.sleep(0.05)
    gc.collect()
    assert alive() is None
